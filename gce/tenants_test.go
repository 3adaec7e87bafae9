package gce_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/flags"
	ct "github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/proof"
)

const tenant = "tenant/other"

var mistake = ct.Annotation(proof.MistakeKey, "yes")

func dropFinalizers(s *v1.Service) { s.Finalizers = nil }

// wantTenantRefused creates the tenant's Service, and sees that it costs "web" nothing, through a resync and a restart.
func (w watched) wantTenantRefused(phrase string, edits ...ct.Edit) {
	w.Helper()
	before := w.Condition("web")
	w.Sim.ResetCalls()
	w.Create(tenant, edits...)
	wantPhrases(w.T, w.AwaitReason(tenant, "ResourceConflict"), "default/web", phrase)
	w.awaitResync()
	w.Start()
	w.awaitResync()
	w.wantOnlyWrites()
	if after := w.Condition("web"); after != before {
		w.Errorf("the holder's condition went from %v to %v", before, after)
	}
}

func TestAnotherNamespaceNeedsConsentToJoinAnAddress(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving(ct.TCP(80, 443))
		ip := w.ip("web")
		w.wantTenantRefused(proof.ShareAddressKey, askForIP(ip), ct.TCP(8080))

		w.change("web", ct.Annotation(proof.ShareAddressKey, "ops, tenant"))
		w.wantIP(tenant, ip)

		w.change("web", ct.Without(proof.ShareAddressKey))
		w.Start()
		w.awaitResync()
		w.wantReady(tenant)
	})
}

func TestAnotherNamespaceNeedsConsentToMakeARuleGiveWay(t *testing.T) {
	users := askForIP(proof.UsersExternalIP)
	watch(t, proof.Options{}, func(w watched) {
		w.serving(users, ct.TCP(80, 443))
		w.add("tenant/free", users, ct.TCP(8080))
		w.wantTenantRefused(proof.ShareAddressKey, users, ct.TCP(100))

		w.change("web", ct.Annotation(proof.ShareAddressKey, "*"))
		w.wantReady(tenant)
		w.wantEvent("TrafficInterrupted", tenant)
	})
}

func TestRefusedNewcomerCostsTheHolderNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		holder, newcomer ct.Edit
		phrase           string
	}{
		"one of its ports is the holder's":     {ct.TCP(80, 443), ct.TCP(80, 100), "ports 80,100"},
		"the holder would need too many rules": {ct.TCP(10, 20, 30, 40, 50), ct.TCP(15, 25, 35, 45), "5 forwarding rules"},
	} {
		watchCase(t, name, proof.Options{}, func(w watched) {
			w.serving(tc.holder, ct.Annotation(proof.ShareAddressKey, "*"))
			w.wantTenantRefused(tc.phrase, askForIP(w.ip("web")), tc.newcomer)
		})
	}
}

func TestPortStaysItsHoldersWhileItsRuleIsMissing(t *testing.T) {
	users := askForIP(proof.UsersExternalIP)
	for name, state := range map[string]ct.Edit{"failing": ct.External, "paused": ct.Annotation(proof.PausedKey, "true"), "invalid": mistake} {
		watchCase(t, name, proof.Options{}, func(w watched) {
			lb := w.serving(users, ct.TCP(443))
			w.Edit("web", state)
			other := w.Create(tenant, users, ct.TCP(443))
			w.AwaitReason(tenant, "ResourceConflict")

			w.Sabotage(func(call gcesim.Call) (fault gcesim.Fault) {
				if call.String() == "forwardingRules.insert "+lb {
					fault.Refuse = gcesim.Unavailable()
				}
				return fault
			})
			w.Console(http.MethodDelete, inRegion+"forwardingRules/"+lb, "")
			w.awaitResync()
			w.Start()
			w.awaitResync()
			if i := slices.IndexFunc(w.Writes(), func(write string) bool { return strings.Contains(write, other) }); i >= 0 {
				w.Errorf("the Service that waits for the port got %s", w.Writes()[i])
			}

			w.Sabotage(nil)
			w.Edit("web", ct.Without(proof.PausedKey), ct.Without(proof.MistakeKey))
			w.remove(tenant)
			w.wantReady("web")
		})
	}
}

func TestNothingIsOpenedOnANodesOwnAddress(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		nodeIP := w.Sim.Snapshot().Instances[0].NetworkInterfaces[0].NetworkIP
		lb := w.Create(tenant, ct.Internal, askForIP(nodeIP), ct.TCP(22, 10250))
		w.Start()
		w.awaitResync()
		if !w.wrote("addresses.insert") || w.exists(gcesim.Firewalls, "k8s-fw-"+lb) {
			w.Errorf("want a reservation that fails, and no firewall rule for clients\n\n%s", w.Journal())
		}
	})
}

func TestRefusedEditStillClosesWhatItDrops(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		lb := w.serving(ct.TCP(80, 10250))
		w.Edit("web", ct.TCP(80, 443), ct.Sources("192.0.2.0/24"), mistake)
		w.Settle()
		w.wantOnlyWrites("firewalls.patch k8s-fw-" + lb)
		if f := w.firewall("k8s-fw-" + lb); fmt.Sprint(f.Allowed[0].Ports, f.SourceRanges) != "[80] [192.0.2.0/24]" {
			w.Errorf("the rule admits ports %v from %v", f.Allowed[0].Ports, f.SourceRanges)
		}
		w.change("web", ct.Without(proof.MistakeKey))
	})
}

func TestNothingStaysOpenAfterItsService(t *testing.T) {
	for name, edit := range map[string]ct.Edit{
		"handed back": ct.Annotation("gcelb.io/handed-back", "x"),
		"paused":      ct.Annotation(proof.PausedKey, "true"),
	} {
		watchCase(t, name, noResync, func(w watched) {
			w.serving()
			w.Edit("web", edit)
			w.AwaitQuiet()
			w.Start()
			w.AwaitQuiet()
			w.Delete("web")
			w.Edit("web", dropFinalizers)
			w.Settle()
			w.wantResources()
		})
	}
}

func TestNothingStaysOpenAfterAServiceThatGoesBeforeTheFirstListing(t *testing.T) {
	handedBack := ct.Annotation("gcelb.io/handed-back", "x")
	for name, edits := range map[string][]ct.Edit{
		"released by this controller":     {handedBack},
		"released already":                {handedBack, dropFinalizers},
		"released, and now of other type": {handedBack, dropFinalizers, func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeNodePort }},
	} {
		watchCase(t, name, noResync, func(w watched) {
			w.serving()
			w.Stop()
			w.Edit("web", edits...)
			w.Sabotage(proof.OnEvery("forwardingRules.list", gcesim.Fault{Refuse: gcesim.Unavailable()}))
			w.Start()
			w.AwaitQuiet()
			w.Delete("web")
			w.AwaitQuiet()
			w.Sabotage(nil)
			w.Settle()
			w.wantResources()
		})
	}
}

func TestDroppedFinalizerIsPutBackAtOnce(t *testing.T) {
	watch(t, noResync, func(w watched) {
		w.serving()
		w.change("web", dropFinalizers)
	})
}

func TestFailingEditsDoNotPileUpAddresses(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.Sim.SetQuota(gcesim.QuotaFirewalls, 0)
		w.Create("web", ct.Internal)
		w.Start()
		for i := range 5 {
			w.Edit("web", askForIP(fmt.Sprint("10.128.7.", 10+i)))
			w.AwaitQuiet()
		}
		if addresses := w.Ours().Addresses; len(addresses) != 2 {
			w.Errorf("got %d addresses, want only the last two\n\n%s", len(addresses), w.Journal())
		}
	})
}

func TestNamedAddressOutlivesItsService(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		lb := w.serving()
		ip := w.ip("web")
		w.change("web", askForIP(ip))
		w.remove("web")
		w.wantEvent("AddressKept", ip)
		if !w.exists(gcesim.Addresses, lb) || len(w.resources()) != 1 {
			w.Fatalf("want only the address, got %v", w.resources())
		}

		w.Create(tenant, askForIP(ip))
		w.AwaitReason(tenant, "ResourceConflict")
		w.remove(tenant)
		w.add("web", askForIP(ip))
		w.wantIP("web", ip)

		w.Edit("web", ct.Annotation(proof.KeepKey, "false"))
		w.remove("web")
		w.wantResources()
	})
}

func TestKeptAddressReturnsUnasked(t *testing.T) {
	keep := ct.Annotation(proof.KeepKey, "true")
	for name, adopted := range map[string]string{"external": "external-cluster", "internal": "internal-cluster"} {
		watchCase(t, name, proof.Options{}, func(w watched) {
			w.Adopt(adopted)
			w.startAndSettle()
			ip := w.ip(adopted)
			w.change(adopted, keep)
			w.remove(adopted)
			w.Start()
			w.add(adopted, schemes[name])
			w.wantIP(adopted, ip)
			w.remove(adopted)
			w.wantResources()
		})
	}
}

func TestFlagKeepsEveryAddress(t *testing.T) {
	watch(t, proof.Options{Flags: func(f *flags.LoadBalancers) { f.DefaultKeepAddress = true }}, func(w watched) {
		lb := w.serving()
		w.Delete("web")
		w.Await("the Service to go", func() bool { return w.Service("web") == nil })
		if !w.exists(gcesim.Addresses, lb) {
			w.Error("the address was released")
		}
	})
}

func TestRefusedJoinerIsServedAsSoonAsItMayBe(t *testing.T) {
	for name, tc := range map[string]struct {
		joiner string
		port   int32
		act    func(watched)
	}{
		"consent is given":    {tenant, 8080, func(w watched) { w.Edit("web", ct.Annotation(proof.ShareAddressKey, "tenant")) }},
		"the port is dropped": {"other", 443, func(w watched) { w.Edit("web", ct.TCP(80)) }},
		"the holder goes":     {"other", 443, func(w watched) { w.Edit("web", ct.Annotation(proof.KeepKey, "true")); w.Delete("web") }},
	} {
		watchCase(t, name, noResync, func(w watched) {
			w.serving(ct.TCP(80, 443))
			w.Create(tc.joiner, askForIP(w.ip("web")), ct.TCP(tc.port))
			w.wantExplained(tc.joiner, "ResourceConflict")
			tc.act(w)
			w.awaitReady(tc.joiner)
		})
	}
}

func TestServiceThatWaitsForARefusedHolderDoesNotPoll(t *testing.T) {
	watch(t, noResync, func(w watched) {
		users := askForIP(proof.UsersExternalIP)
		w.serving(users, ct.TCP(80, 443))
		w.add("third", users, ct.TCP(9000))
		w.Edit("web", ct.TCP(80, 9000))
		w.wantExplained("web", "ResourceConflict", "default/third")
		lb := w.Create("waiter", users, ct.TCP(443))
		w.wantExplained("waiter", "ResourceConflict", "waiting for", "default/web")

		// Any further reconcile would put back the condition that this removes.
		w.Edit("waiter", func(s *v1.Service) { s.Status.Conditions = nil })
		w.awaitResync()
		if condition := w.Condition("waiter"); condition.Reason != "" {
			w.Errorf("the Service was reconciled although nothing changed: %v", condition)
		}

		w.Delete("third")
		w.awaitReady("web", "waiter")
		if !w.exists(gcesim.ForwardingRules, lb) {
			w.Error("the Service that waited has no forwarding rule")
		}
	})
}

func TestGuestOnAKeptAddressCannotLetOthersIn(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving(ct.Annotation(proof.KeepKey, "true"), ct.Annotation(proof.ShareAddressKey, "tenant"))
		ip := w.ip("web")
		w.add("tenant/guest", askForIP(ip), ct.TCP(8080), ct.Annotation(proof.ShareAddressKey, "*"))
		w.remove("web")
		w.Create(tenant, askForIP(ip), ct.TCP(80))
		w.wantExplained(tenant, "ResourceConflict", "default/web")

		w.Create("web", ct.TCP(443))
		w.awaitResync()
		w.wantIP("web", ip)
		w.wantExplained(tenant, "ResourceConflict", "default/web")
	})
}

func TestAddressThatIsOnlyAskedForHoldsUpNobody(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		const ip = "10.128.7.7"
		other := w.Create(tenant, ct.Internal, askForIP(ip))
		w.Sabotage(func(call gcesim.Call) (fault gcesim.Fault) {
			if call.String() == "addresses.insert "+other {
				fault.Refuse = gcesim.Unavailable()
			}
			return fault
		})
		w.Start()
		w.AwaitReason(tenant, "CloudError")
		w.Create("web", ct.Internal, askForIP(ip))
		w.AwaitReason("web", "Ready")
	})
}

func TestReturnedAddressIsReleasedAfterACrash(t *testing.T) {
	for name, edit := range map[string]ct.Edit{
		"in a move":           ct.Annotation(proof.TierKey, "Standard"),
		"in a change of type": func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeClusterIP },
	} {
		watchCase(t, name, proof.Options{}, func(w watched) {
			kept := w.serving(ct.Annotation(proof.KeepKey, "true"))
			w.remove("web")
			w.add("web")
			w.Sabotage(proof.OnEvery("addresses.delete", gcesim.Fault{Refuse: gcesim.Unavailable()}))
			w.Edit("web", edit)
			time.Sleep(oneResync)
			w.Stop()
			w.Sabotage(nil)
			w.startAndSettle()
			if w.exists(gcesim.Addresses, kept) {
				w.Error("the address is left as an orphan")
			}
		})
	}
}

func TestHalfBuiltLoadBalancerGoesWithItsHandedBackService(t *testing.T) {
	watch(t, noResync, func(w watched) {
		w.Create(tenant, ct.Internal, askForIP(w.Sim.Snapshot().Instances[0].NetworkInterfaces[0].NetworkIP))
		w.Start()
		w.AwaitReason(tenant, "ResourceConflict")
		w.Edit(tenant, ct.Annotation("gcelb.io/handed-back", "x"))
		w.AwaitQuiet()
		w.remove(tenant)
		w.wantResources()
	})
}

func TestLoneAddressGoesWithItsHandedBackService(t *testing.T) {
	watch(t, noResync, func(w watched) {
		w.Sabotage(func(call gcesim.Call) (fault gcesim.Fault) {
			if call.Type == gcesim.Write && call.Resource.Kind != gcesim.Addresses {
				fault.Refuse = gcesim.Unavailable()
			}
			return fault
		})
		w.Create(tenant)
		w.Start()
		w.AwaitReason(tenant, "CloudError")
		w.Edit(tenant, ct.Annotation("gcelb.io/handed-back", "x"))
		w.AwaitQuiet()
		w.remove(tenant)
	})
}

func TestFirewallOfAReleasedAddressClosesThoughTheNextCannotBeHad(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.Sabotage(proof.OnEvery("forwardingRules.insert", gcesim.Fault{Refuse: gcesim.Unavailable()}))
		lb := w.Create("web")
		w.Start()
		w.AwaitReason("web", "CloudError")
		w.Edit("web", ct.Internal, askForIP(w.Sim.Snapshot().Instances[0].NetworkInterfaces[0].NetworkIP))
		w.AwaitReason("web", "ResourceConflict")
		w.wantFirewall("k8s-fw-"+lb, "absent")
	})
}

func TestHolderHasRoomToRepairItsRule(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		users := askForIP(proof.UsersExternalIP)
		lb := w.serving(users, ct.TCP(10, 20, 30, 40, 50))
		w.Edit("web", ct.Annotation(proof.PausedKey, "true"))
		w.Create(tenant, users, ct.TCP(15, 25, 35, 45))
		w.AwaitReason(tenant, "ResourceConflict")
		w.Console(http.MethodDelete, inRegion+"forwardingRules/"+lb, "")
		w.awaitResync()
		w.Start()
		w.awaitResync()

		w.Edit("web", ct.Without(proof.PausedKey))
		w.awaitReady("web")
		w.wantRules("EXTERNAL PREMIUM TCP 10-50")
	})
}
