package gce_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	computev1 "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"

	ct "github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/proof"
)

// In these tests it is mostly the World's checker that objects: to a write to anything foreign, and to anything left over.

// orphanKey is in the line that the controller logs for each orphan.
const orphanKey = "resources"

func forceFinalizersOff(s *v1.Service) { s.Finalizers = nil }

func TestUsersAddressIsUsedAndNeverWritten(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving(askForIP(proof.UsersExternalIP), ct.Annotation(proof.LabelsKey, "team=web"))
		w.change("web", ct.UDP(53))
		w.Delete("web")
		w.Settle()
		if w.wantNoWrite("addresses."); !w.exists(gcesim.Addresses, "users-external") {
			w.Errorf("the user's address is gone")
		}
	})
}

func TestResourceWithAClashingNameIsLeftAlone(t *testing.T) {
	const otherCluster = `{\"kubernetes.io/service-name\":\"default/web\",\"gcelb.io/cluster-id\":\"other\"}`
	for name, tc := range map[string]struct{ collection, fields string }{
		"stranger's pool":      {inRegion + "targetPools", `"name": "LB"`},
		"other cluster's pool": {inRegion + "targetPools", `"name": "LB", "description": "` + otherCluster + `"`},
		"stranger's check":     {"global/httpHealthChecks", `"name": "LB", "description": "mine"`},
		"stranger's firewall": {
			"global/firewalls", `"name": "k8s-fw-LB", "network": "global/networks/demo-network", "targetTags": ["db"], "allowed": [{"IPProtocol": "tcp"}]`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			watch(t, proof.Options{}, func(w watched) {
				lb := w.Create("web", ct.Local)
				w.Foreign(tc.collection, "{"+strings.ReplaceAll(tc.fields, "LB", lb)+"}")
				w.Start()
				if message := w.AwaitReason("web", "ResourceConflict"); !strings.Contains(message, lb) {
					w.Errorf("the condition does not name the resource: %q", message)
				}
				w.Delete("web")
				w.Settle()
				w.wantNoWrite("")
			})
		})
	}
}

func TestAddressWithAClashingNameIsNeitherUsedNorReleased(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.Foreign(inRegion+"addresses", `{"name": "`+w.Create("web")+`", "address": "203.0.113.99"}`)
		if w.startAndSettle(); w.ip("web") == "203.0.113.99" {
			w.Errorf("the Service has the stranger's address")
		}
		w.Delete("web")
		w.Settle()
	})
}

// An address that a second Service has named may be in DNS, so only an operator releases it.
func TestAddressThatOutlivesItsServiceEndsAsAnOrphan(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		first := w.serving()
		w.add("secure", askForIP(w.ip("web")), ct.TCP(443))

		w.remove("web")
		w.awaitResync()
		if orphans := w.log.take(orphanKey); len(orphans) > 0 {
			w.Errorf("an address in use is reported as an orphan: %v", orphans)
		}
		w.wantSettled("secure")

		w.Delete("secure")
		w.AwaitQuiet()
		w.awaitResync()
		w.wantResources("addresses/" + first)
		if orphans := w.log.take(orphanKey); len(orphans) != 1 || !strings.Contains(orphans[0], first) {
			w.Errorf("the orphans are %v, want the first Service's address", orphans)
		}
	})
}

func TestFirewallWithAnotherDescriptionGoesEvenAfterACrash(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		lb := w.serving()
		w.Console(http.MethodPatch, "global/firewalls/k8s-fw-"+lb, `{"description": "audited"}`)
		w.Settle()
		w.Delete("web")
		w.Await("the rule's deletion", func() bool { return len(w.Writes()) > 0 })
		w.startAndSettle()
	})
}

func TestNothingIsPrunedBeforeTheCachesHaveSynced(t *testing.T) {
	for _, resource := range []string{"nodes", "services"} {
		t.Run(resource, func(t *testing.T) {
			watch(t, proof.Options{}, func(w watched) {
				w.serving(ct.Internal)
				w.RefuseLists(resource)
				w.Start()
				w.RemoveNode("a1")
				time.Sleep(3 * oneResync)
				w.wantNoWrite("")

				w.RefuseLists("")
				w.Settle()
			})
		})
	}
}

func TestServiceThatVanishesIsCleanedUp(t *testing.T) {
	for name, vanish := range map[string]func(watched){
		"finalizer forced off": func(w watched) { w.Delete("web"); w.Edit("web", forceFinalizersOff) },
		"finalizer forced off first": func(w watched) {
			w.Edit("web", forceFinalizersOff, func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeClusterIP })
		},
		"recreated under its name": func(w watched) {
			w.Delete("web")
			w.Edit("web", forceFinalizersOff)
			w.Create("web", ct.Internal)
		},
	} {
		for moment, after := range map[string]time.Duration{"while it is built": 1500 * time.Millisecond, "at rest": time.Minute / 2} {
			t.Run(name+" "+moment, func(t *testing.T) {
				watch(t, proof.Options{}, func(w watched) {
					lb := w.Create("web")
					w.Start()
					time.Sleep(after)
					vanish(w)
					if w.Settle(); w.exists(gcesim.Addresses, lb) {
						w.Errorf("its address is left")
					}
				})
			})
		}
	}
}

func TestOrphanIsNotDeleted(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		lb := w.serving(ct.Internal)
		w.Stop()
		w.Delete("web")
		w.Edit("web", forceFinalizersOff)

		// Not even by a Service that comes and goes, and takes the shared resources that nothing uses with it.
		w.Start()
		w.Create("tenant/web", ct.Internal)
		w.AwaitQuiet()
		w.Delete("tenant/web")
		time.Sleep(oneResync)
		for _, write := range w.Writes() {
			if strings.Contains(write, lb) || strings.Contains(write, ct.ClusterID) {
				w.Errorf("%s touches the orphan", write)
			}
		}
	})
}

func TestOrphanOnAnInheritedAddressIsCountedOnce(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		address := w.serving(ct.Annotation(proof.KeepKey, "true"))
		w.remove("web")
		lb := w.add("web")
		w.Stop()
		w.Delete("web")
		w.Edit("web", forceFinalizersOff)
		w.Start()
		w.awaitResync()
		orphans := w.log.take(orphanKey)
		if len(orphans) != 1 {
			w.Fatalf("the orphans are %v, want one", orphans)
		}
		wantPhrases(w.T, orphans[0], "forwarding rule "+lb, "address "+address)
	})
}

func TestSharedResourcesGoAfterACrashInTheirLastUsersDeletion(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.Create("classic")
		w.serving(ct.NEG)
		w.Sabotage(proof.OnEvery("regionBackendServices.delete", gcesim.Fault{HoldOperation: proof.After(time.Minute)}))
		w.Delete("web")
		time.Sleep(10 * proof.OperationTime)
		w.startAndSettle()
	})
}

func TestRestartPrunesNothingThatABusyRuleNeeds(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.Create("other")
		w.serving(ct.Internal)
		w.Sabotage(proof.OnEvery("forwardingRules.patch", gcesim.Fault{HoldOperation: proof.After(time.Minute)}))
		w.Edit("web", ct.Annotation(proof.GlobalAccessKey, "true"))
		time.Sleep(10 * proof.OperationTime)
		w.startAndSettle()
	})
}

func TestDeletionGoesOnWhenItsFinalizersAreForcedOff(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		old := w.serving()
		release := w.Hold("forwardingRules.delete", func() { w.Delete("web") })
		w.Edit("web", forceFinalizersOff)
		w.Create("web")
		time.Sleep(time.Second)
		release()
		w.Settle()
		if w.wantReady("web"); w.exists(gcesim.Addresses, old) {
			w.Errorf("the namesake took over an address that was being released\n\n%s", w.Journal())
		}
	})
}

// A dead controller's request can reach the cloud after its successor has deleted the last Service.
func TestSharedResourcesThatAppearAfterTheLastServiceAreDeleted(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		built := w.Ours()
		w.remove("web")
		probes := slices.DeleteFunc(built.Firewalls, func(f *computev1.Firewall) bool { return !strings.HasSuffix(f.Name, "-hc") })
		w.Load(gcesim.State{HTTPHealthChecks: built.HTTPHealthChecks, Firewalls: probes})
		if got := w.resources(); len(got) != 2 {
			w.Fatalf("the test needs a health check and its firewall rule, and has %v", got)
		}
		w.awaitResync()
		w.wantResources()
	})
}
