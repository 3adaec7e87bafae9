package gce_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/internal/reconcile"
	ct "github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/proof"
)

// wantReasons calls act, and checks the reasons that the condition of "web" then goes through until rest.
func (w watched) wantReasons(act func(), want ...string) {
	w.Helper()
	before := len(w.Reasons("web"))
	act()
	w.Settle()
	if got := w.Reasons("web")[before:]; strings.Join(got, " ") != strings.Join(want, " ") {
		w.Errorf("the condition went through %q, want %q\n\n%s", got, want, w.Journal())
	}
}

func (w watched) editing(edits ...ct.Edit) func() { return func() { w.Edit("web", edits...) } }

func exclude(node *v1.Node) { node.Labels[v1.LabelNodeExcludeBalancers] = "" }

// The checker holds that no port opens or closes while the condition is true.
func TestConditionIsUpdatingDuringAnEdit(t *testing.T) {
	everyShape(t, func(w watched, shape ct.Edit) {
		w.serving(shape)
		w.wantReasons(w.editing(ct.Sources("198.51.100.0/24")), "Updating", "Ready")
		w.wantReasons(w.editing(ct.Annotation("example.com/note", "new")))
		w.wantReasons(w.editing(ct.Annotation(proof.KeepKey, "false")))
		if web := w.Service("web"); reconcile.Observed(web) != reconcile.DigestOf(web) {
			w.Errorf("an edit that needs no write is not recorded as seen: %v", web.Status.Conditions)
		}
		w.wantReasons(func() { w.Delete("web") }, "Updating", "")
	})
}

func TestEditOfOnlyTheNodeSelectorIsAnUpdateEvenAcrossARestart(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving(ct.NEG, ct.Annotation(proof.SelectorKey, "pool=odd"))
		w.Stop()
		w.wantReasons(func() { w.Edit("web", ct.Annotation(proof.SelectorKey, "pool!=odd")); w.Start() }, "Updating", "Ready")
	})
}

func TestEditWaitsUntilItsConditionIsWritten(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		lb := w.serving()
		w.RefusePatches(true)
		w.Console(http.MethodDelete, inRegion+"forwardingRules/"+lb, "")
		w.awaitResync()
		w.wantOnlyWrites("forwardingRules.insert " + lb)

		w.Edit("web", ct.TCP(443))
		w.awaitResync()
		w.wantOnlyWrites()
		w.wantReasons(func() { w.RefusePatches(false) }, "Updating", "Ready")
	})
}

func TestCorrectedMistakeIsNotShownWhileTheEditIsMade(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		w.wantReasons(w.editing(ct.Annotation(proof.MistakeKey, "yes")), "InvalidConfiguration")
		w.wantReasons(w.editing(ct.Without(proof.MistakeKey), ct.TCP(443)), "Updating", "Ready")
	})
}

func TestConditionIsNotReadyBetweenTwoEdits(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		w.wantReasons(func() {
			release := w.Hold("firewalls.patch", w.editing(ct.Sources("198.51.100.0/24")))
			w.Edit("web", ct.Sources("192.0.2.0/24"))
			release()
		}, "Updating", "Ready")
	})
}

func TestAddressIsPublishedAgainIfTheTypeChangesForAMoment(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		release := w.Hold("firewalls.patch", w.editing(ct.Sources("198.51.100.0/24")))
		w.clearAddress()
		w.wantReasons(release, "Ready") // The checker wants an address with that.
	})
}

// clearAddress changes the type of "web" for a moment, so that the API server clears its address.
func (w watched) clearAddress() {
	for _, kind := range []v1.ServiceType{v1.ServiceTypeClusterIP, v1.ServiceTypeLoadBalancer} {
		w.Edit("web", func(s *v1.Service) { s.Spec.Type = kind })
	}
}

func TestEditThatIsReadyBeforeItsNodesHasItsAddress(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		ip := w.ip("web")
		w.Stop()
		w.AddNode("a3")
		w.Edit("web", ct.Sources("198.51.100.0/24"))
		w.Sabotage(proof.OnEvery("targetPools.addInstance", gcesim.Fault{HoldOperation: proof.After(time.Minute)}))
		w.Start()
		w.AwaitReason("web", "Updating")
		w.clearAddress()
		w.AwaitReason("web", "Ready")
		w.wantIP("web", ip)
		w.Settle()
	})
}

func TestAddressIsPublishedThoughCleanupCannotReadTheCloud(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.Create("old", ct.Internal)
		w.Start()
		w.Settle()
		finish := w.Hold("firewalls.insert", func() { w.Create("web") })
		// The deletion leaves instance groups, which the next plan of any Service wants to delete.
		w.Sabotage(proof.OnEvery("instanceGroups.delete", gcesim.Fault{Refuse: gcesim.Unavailable()}))
		w.Delete("old")
		w.AwaitReason("old", "CloudError")
		w.Sabotage(func(call gcesim.Call) gcesim.Fault {
			if call.Method == "instanceGroups.delete" || call.Method == "targetPools.list" {
				return gcesim.Fault{Refuse: gcesim.Unavailable()}
			}
			return gcesim.Fault{}
		})
		finish()
		message := w.AwaitReason("web", "Ready")
		if status := w.Service("web").Status.LoadBalancer; len(status.Ingress) != 1 || !strings.Contains(message, "Cleanup failed") {
			w.Errorf("got addresses %v and message %q, want one address and the failed cleanup", status.Ingress, message)
		}
		w.Sabotage(nil)
		w.Settle()
	})
}

func TestPausedServiceThatServesGetsItsAddressBack(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		ip := w.ip("web")
		w.Edit("web", pause, func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeClusterIP })
		w.AwaitReason("web", "Paused")
		w.Edit("web", func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeLoadBalancer })
		w.AwaitReason("web", "Ready")
		w.wantIP("web", ip)
	})
}

func TestConditionIsUpdatingDuringARepair(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		lb := w.serving()
		w.wantReasons(func() { w.Console(http.MethodDelete, inRegion+"forwardingRules/"+lb, "") }, "Updating", "Ready")
	})
}

func TestFollowingNodesLeavesTheConditionAlone(t *testing.T) {
	everyShape(t, func(w watched, shape ct.Edit) {
		w.serving(shape)
		w.wantReasons(func() { w.RemoveNode("c1", "c2") })
		w.wantReasons(func() { w.AddNode("c3") })
		w.wantReasons(func() { w.Stop(); w.AddNode("b3"); w.RemoveNode("a1", "a2"); w.Start() })
		w.wantReasons(func() { old := w.Nodes(); w.AddNode("a5"); w.RemoveNode(old...) })
	})
}

func TestFailureToFollowNodesShowsOnlyIfItLasts(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		failFor := func(d time.Duration, node string) func() {
			return func() {
				w.Sabotage(proof.OnEvery("targetPools.addInstance", gcesim.Fault{Refuse: gcesim.Unavailable()}))
				w.AddNode(node)
				time.Sleep(d)
				w.Sabotage(nil)
			}
		}
		w.wantReasons(failFor(30*time.Second, "a3"))
		w.wantEvent("UpdateLoadBalancerFailed", "503")
		w.wantReasons(failFor(5*time.Minute, "a4"), "CloudError", "Ready")
	})
}

func TestLoadBalancerWithNoNodeIsNotReady(t *testing.T) {
	everyShape(t, func(w watched, shape ct.Edit) {
		for _, node := range w.Nodes() {
			w.EditNode(node, exclude)
		}
		w.Create("web", shape)
		w.wantReasons(func() { w.RestartWithConf("node-tags = " + proof.NodeTag) }, "Provisioning", "NoBackends")
		wantPhrases(w.T, w.Condition("web").Message, v1.LabelNodeExcludeBalancers)
		w.wantReasons(func() { w.AddNode("a3") }, "Ready")

		// The last backend goes on serving while it is only excluded.
		w.wantReasons(func() { w.EditNode("a3", exclude) })
		w.wantReasons(func() { w.RemoveNode("a3") }, "NoBackends")
		w.wantReasons(func() { w.AddNode("b3") }, "Ready")
	})
}

func TestReadyMessageHasOnlyWhatCanBeCured(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving(ct.TCP(80, 443))
		if message := w.Condition("web").Message; message != "The load balancer is ready." {
			w.Errorf("got %q", message)
		}
		w.change("web", ct.TCP(80))
		wantPhrases(w.T, w.Condition("web").Message, "81-443", proof.PortChangeKey)
	})
}
