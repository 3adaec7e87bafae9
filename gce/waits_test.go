package gce_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/flags"
	ct "github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/proof"
)

// These tests hold that work waits only for what it needs. Their times are those of the fake clock.

const (
	// toNoticeAHang bounds the first task after a zone has stopped answering.
	toNoticeAHang = 15 * time.Second
	// promptly bounds a task that takes one or two operations.
	promptly = 3 * proof.OperationTime
)

var (
	hang          = gcesim.Fault{Hang: true}
	drainsAnHour  = ct.Annotation(proof.DrainingKey, "1h")
	ownGroups     = func(s *v1.Service) { ct.Apply(s, ct.NEG, ct.Annotation(proof.SelectorKey, "!gpu")) }
	backendShapes = map[string]ct.Edit{
		"target pool": ct.External, "instance groups": ct.Internal, "shared NEGs": ct.NEG, "own NEGs": ownGroups,
	}
)

// idleTimes is how long each of the everyday tasks takes for a shape of Service when nothing is wrong.
type idleTimes struct {
	shape ct.Edit
	times []time.Duration
}

func (w watched) measureIdle(shape ct.Edit) idleTimes {
	idle := idleTimes{shape: shape}
	for _, task := range w.EverydayTasks("idle", "a7", shape) {
		idle.times = append(idle.times, w.Time(task, time.Minute))
		w.AwaitQuiet()
	}
	return idle
}

// wantTwiceIdle does the everyday tasks with a new node. The first may take up to atFirst, if that is longer.
func (w watched) wantTwiceIdle(idle idleTimes, node string, atFirst time.Duration) {
	for i, task := range w.EverydayTasks("with-"+node, node, idle.shape) {
		w.Time(task, max(atFirst, 2*idle.times[i]))
		atFirst = 0
		time.Sleep(15 * time.Second) // Rounds of node changes that follow each other are spaced out.
	}
}

func forEachBackend(t *testing.T, options proof.Options, test func(watched, ct.Edit)) {
	t.Parallel()
	for name, shape := range backendShapes {
		watchCase(t, name, options, func(w watched) { test(w, shape) })
	}
}

func TestZoneThatHangsHoldsUpNothingElse(t *testing.T) {
	forEachBackend(t, proof.Options{}, func(w watched, shape ct.Edit) {
		w.serving(shape)
		idle := w.measureIdle(shape)
		w.Sabotage(w.InZone("c", hang))
		w.Time(proof.Task{Name: "repairing", Done: func() bool { return w.Serves("web") }, Do: func() {
			w.Console(http.MethodDelete, "global/firewalls/k8s-fw-"+w.lb("web"), "")
		}}, time.Minute+toNoticeAHang)
		w.wantTwiceIdle(idle, "a3", 0)
		w.AddNode("c3")
		w.wantTwiceIdle(idle, "b3", 0)

		w.Sabotage(nil)
		w.Settle()
	})
}

func TestFirstTaskAfterAZoneHangsWaitsOnlyBriefly(t *testing.T) {
	forEachBackend(t, proof.Options{}, func(w watched, shape ct.Edit) {
		w.serving(shape)
		for i := range 4 {
			for j, task := range w.EverydayTasks(fmt.Sprint("new-", i), fmt.Sprint("a", 3+i), shape) {
				if j == i {
					w.Sabotage(w.InZone("c", hang))
				}
				w.Time(task, toNoticeAHang)
			}
			w.Sabotage(nil)
			w.Settle()
			w.awaitResync()
		}
	})
}

func TestStartDuringAZonalOutageKeepsThatZoneAndServesTheOthers(t *testing.T) {
	for outage, fault := range map[string]gcesim.Fault{"hang": hang, "503": {Refuse: gcesim.Unavailable()}} {
		t.Run(outage, func(t *testing.T) {
			forEachBackend(t, proof.Options{}, func(w watched, shape ct.Edit) {
				// Only this VM has its tag, so a controller that cannot read it knows no reason to keep that.
				w.Register(w.AddVM("c-spot-1", gcesim.Instance{Tags: []string{"demo-node-c-spot"}}))
				w.serving(shape)
				idle := w.measureIdle(shape)
				w.Sabotage(w.InZone("c", fault))
				w.Sim.ResetCalls()
				w.Start()
				w.awaitResync()
				w.wantSettled("web")
				if fault.Hang {
					w.Start()
					w.wantTwiceIdle(idle, "a3", toNoticeAHang)
				}
				w.Time(w.Editing("web", ct.TCP(80, 443)), promptly)
				w.Create("later", shape)
				w.AwaitReason("later", "Ready")
				if !w.HasBackend("web", "c1") {
					w.Errorf("the zone's nodes were removed\n\n%s", w.Journal())
				}

				w.Sabotage(nil)
				w.Settle()
				if drift := w.Events("DriftRepaired"); len(drift) > 0 {
					w.Errorf("catching up was reported as drift: %q", drift)
				}
			})
		})
	}
}

func TestLiveServiceIsNotMovedToBackendsThatLackAZone(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		w.Sabotage(w.InZone("c", hang))
		w.Start()
		w.Edit("web", ct.NEG)
		wantPhrases(w.T, w.AwaitReason("web", "CloudError"), zoneC)
		time.Sleep(5 * time.Minute)
		w.wantNoWrite("forwardingRules.")
		w.Sabotage(nil)
		w.Settle()
	})
}

func TestSlowZoneIsStillRead(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.Sabotage(func(call gcesim.Call) gcesim.Fault {
			if call.Resource.Location == zoneC && call.Type == gcesim.Read {
				time.Sleep(20 * time.Second)
			}
			return gcesim.Fault{}
		})
		w.serving(ct.NEG)
		w.Sabotage(nil)
		time.Sleep(time.Minute)
	})
}

// slowPools has each of count target pools take two minutes over a new node. That is more operations than
// the controller may run, and more Services than it has workers.
func (w watched) slowPools(count int) (pools []string) {
	pools = w.addServices(0, count, []ct.Edit{ct.External})
	w.Sabotage(func(call gcesim.Call) gcesim.Fault {
		if call.Method != "targetPools.addInstance" {
			return gcesim.Fault{}
		}
		return gcesim.Fault{HoldOperation: proof.After(2 * time.Minute)}
	})
	return pools
}

func TestSlowNodeChangesHoldUpNoService(t *testing.T) {
	t.Parallel()
	fewOperations := proof.Options{Flags: func(f *flags.LoadBalancers) { f.MaxOperations = 16 }}
	for name, restart := range map[string]bool{"running": false, "restarted": true} {
		watchCase(t, name, fewOperations, func(w watched) {
			w.serving(ct.Internal)
			idle := w.measureIdle(ct.Internal)
			pools := w.slowPools(20)
			w.AddNode("b3")
			time.Sleep(5 * time.Second)
			if restart {
				w.Start()
			}
			// Some of these have an operation running, and some are waiting for their turn.
			for _, pool := range pools {
				w.Time(w.Editing(pool, ct.TCP(80, 443)), promptly)
			}
			w.wantTwiceIdle(idle, "a3", 0)
			w.Settle()
		})
	}
}

func TestRestartWaitsOnlyForOperationsThatAServiceNeeds(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		idle := w.measureIdle(ct.External)
		release := w.Hold("healthChecks.insert", func() { w.Create("internal", ct.Internal) })
		w.Start()
		w.wantTwiceIdle(idle, "a3", 0)
		release()
		w.Settle()
		if inserts := strings.Count(strings.Join(w.Writes(), " "), "healthChecks.insert"); inserts != 1 {
			w.Errorf("the health check was inserted %d times", inserts)
		}
	})
}

// drainA1 serves with a draining timeout of an hour, and has node a1 leave.
func (w watched) drainA1(shape ct.Edit) idleTimes {
	lb := w.serving(shape)
	w.Console(http.MethodPatch, inRegion+"backendServices/"+w.Ours().BackendServices[0].Name,
		`{"connectionDraining": {"drainingTimeoutSec": 3600}}`)
	w.Settle()
	idle := w.measureIdle(shape)
	w.Sim.ResetCalls()
	w.EditNode("a1", func(n *v1.Node) { n.Labels[v1.LabelNodeExcludeBalancers] = "" })
	w.Await("a1 to leave "+lb, func() bool { return w.IsDraining("a1") })
	return idle
}

func forEachGroup(t *testing.T, test func(w watched, shape ct.Edit, restart bool)) {
	t.Parallel()
	for name, shape := range backendShapes {
		for _, restart := range []bool{false, true} {
			if name != "target pool" {
				watchCase(t, fmt.Sprint(name, ", restart ", restart), proof.Options{ResyncPeriod: 5 * time.Minute},
					func(w watched) { test(w, shape, restart) })
			}
		}
	}
}

func TestDrainOfAnHourHoldsUpNothing(t *testing.T) {
	forEachGroup(t, func(w watched, shape ct.Edit, restart bool) {
		idle := w.drainA1(shape)
		if restart {
			w.Start()
		}
		w.wantTwiceIdle(idle, "a3", 0)
		w.Time(w.Editing("web", ct.TCP(80, 443)), promptly)
		w.Time(w.AddingNode("web", "a4"), promptly)
		w.Time(proof.Task{
			Name: "removing a2", Do: func() { w.RemoveNode("a2") }, Done: func() bool { return w.IsDraining("a2") },
		}, promptly)

		time.Sleep(55 * time.Minute)
		if !w.IsDraining("a1") {
			w.Errorf("the drain was cut short\n\n%s", w.Journal())
		}
		w.Settle()
		w.wantNoWarning()
	})
}

func TestNodeThatReturnsWhileItDrainsIsABackendAtOnce(t *testing.T) {
	forEachGroup(t, func(w watched, shape ct.Edit, restart bool) {
		w.drainA1(shape)
		if restart {
			w.Start()
			time.Sleep(time.Minute)
		}
		w.Time(proof.Task{Name: "taking a1 back", Done: func() bool { return w.HasBackend("web", "a1") }, Do: func() {
			w.EditNode("a1", func(n *v1.Node) { delete(n.Labels, v1.LabelNodeExcludeBalancers) })
		}}, promptly)
		w.Settle()
	})
}

func TestDeletionLeavesADrainingGroupForLater(t *testing.T) {
	forEachGroup(t, func(w watched, shape ct.Edit, restart bool) {
		w.drainA1(shape)
		w.Time(proof.Task{
			Name: "deleting", Do: func() { w.Delete("web") }, Done: func() bool { return w.Service("web") == nil },
		}, 2*promptly)
		if restart {
			w.Start()
		}
		time.Sleep(time.Hour)
		w.Settle()
	})
}

func TestRemovalThatFailsInItsOperationIsReported(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving(ownGroups, drainsAnHour)
		forbidden := gcesim.PolicyViolated("compute.example")
		w.Sabotage(proof.OnEvery("networkEndpointGroups.detachNetworkEndpoints", gcesim.Fault{FailOperation: forbidden}))
		w.RemoveNode("a1")
		w.AwaitReason("web", "PermissionDenied")
		w.Sabotage(nil)
		w.Await("a1 to leave", func() bool { return w.IsDraining("a1") })
	})
}

func TestOperationOfOverAnHourIsWaitedFor(t *testing.T) {
	watch(t, noResync, func(w watched) {
		w.Start()
		release := w.Hold("targetPools.insert", func() { w.Create("web") })
		time.Sleep(time.Minute)
		w.Sim.ResetCalls()
		time.Sleep(65 * time.Minute)
		if reads := w.Sim.Calls(gcesim.Read); len(reads) > 0 {
			w.Errorf("the controller gave up waiting, and read %v", reads)
		}
		release()
		w.Settle()
		w.wantNoWarning()
	})
}

func TestServiceThatKeepsBeingRefusedCostsOthersNothing(t *testing.T) {
	t.Parallel()
	for refuser, mistake := range map[string]ct.Edit{
		"the planner": func(s *v1.Service) { ct.Apply(s, ct.Internal, ct.Annotation(proof.SubnetKey, "missing")) },
		"the cloud":   func(s *v1.Service) { ct.Apply(s, ct.Internal, askForIP("10.128.0.2")) },
	} {
		watchCase(t, refuser, proof.Options{}, func(w watched) {
			w.serving()
			idle := w.measureIdle(ct.External)
			w.Create("refused", mistake)
			w.Await("the refusal", func() bool {
				return !slices.Contains([]string{"", "Provisioning", "Ready"}, w.Condition("refused").Reason)
			})
			w.Sim.ResetCalls()
			stop := w.keepEditing("refused", func(nth int) ct.Edit { return ct.Annotation("example.com/edit", fmt.Sprint(nth)) })
			time.Sleep(time.Minute)
			if calls := len(w.Sim.Calls(gcesim.Read, gcesim.Write)); calls > 500 {
				w.Errorf("300 edits took %d calls", calls)
			}
			w.wantTwiceIdle(idle, "a3", 0)
			stop()
			w.change("refused", askForIP(""), ct.Without(proof.SubnetKey))
		})
	}
}

func TestRecreatedVMIsABackendAgainAtOnce(t *testing.T) {
	for how, register := range map[string]func(watched, *v1.Node){
		"new Node": func(w watched, node *v1.Node) {
			w.RemoveNode("a1")
			node.UID = "another"
			w.Register(node)
		},
		"same Node": func(w watched, _ *v1.Node) {
			w.EditNode("a1", func(n *v1.Node) { n.Status.NodeInfo.BootID = "another" })
		},
	} {
		t.Run(how, func(t *testing.T) {
			forEachBackend(t, noResync, func(w watched, shape ct.Edit) {
				w.serving(shape)
				w.must(w.Sim.DeleteInstance("demo-node-a1"))
				node := w.AddVM("a1", gcesim.Instance{})
				w.Time(proof.Task{
					Name: "taking a1 back", Do: func() { register(w, node) },
					Done: func() bool { return slices.Contains(w.Backends(), "a1") },
				}, promptly)
				w.Settle()
			})
		})
	}
}

func TestEditsThatSupersedeEachOtherPayForTheirListings(t *testing.T) {
	watch(t, noResync, func(w watched) {
		w.serving()
		w.Create("refused", ct.Internal, askForIP("10.128.0.2"))
		w.AwaitQuiet()
		w.Sabotage(slowLists)
		w.Sim.ResetCalls()
		stop := w.keepEditing("refused", otherSources)
		time.Sleep(time.Minute)
		stop()
		if calls := len(w.Sim.Calls(gcesim.Read, gcesim.Write)); calls > 500 {
			w.Errorf("300 edits took %d calls", calls)
		}
		w.change("refused", askForIP(""))
	})
}

func TestEditThatSupersedesAnotherDoesNotWaitForNodes(t *testing.T) {
	watch(t, noResync, func(w watched) {
		w.serving(ct.TCP(80))
		w.change("web", ct.TCP(80, 443))
		w.slowPools(0)
		w.Stop()
		w.AddNode("b3")
		w.Edit("web", ct.TCP(80))
		w.Start()
		time.Sleep(proof.OperationTime / 2)
		w.Time(w.Editing("web", ct.TCP(80, 8080)), 2*promptly)
		w.Settle()
	})
}

func TestStopDoesNotWaitForADeletionThatWaitsForNodes(t *testing.T) {
	watch(t, noResync, func(w watched) {
		w.serving()
		w.slowPools(0)
		w.AddNode("b3")
		time.Sleep(promptly)
		w.Delete("web")
		time.Sleep(2 * promptly)
		began := time.Now()
		if w.Drain(); time.Since(began) > promptly {
			w.Errorf("stopping took %v", time.Since(began))
		}
		w.startAndSettle()
	})
}

// addServicesForFirewalls adds external Services, and returns the names of their firewall rules for clients.
func (w watched) addServicesForFirewalls(count int) (firewalls []string) {
	for _, service := range w.addServices(0, count, []ct.Edit{ct.External}) {
		firewalls = append(firewalls, "k8s-fw-"+w.lb(service))
	}
	return firewalls
}

// holdWritesTo keeps each operation on one of the named resources running until its channel is closed.
func (w watched) holdWritesTo(names []string, until func() <-chan struct{}) {
	w.Sabotage(func(call gcesim.Call) gcesim.Fault {
		if call.Type != gcesim.Write || !slices.Contains(names, call.Resource.Name) {
			return gcesim.Fault{}
		}
		return gcesim.Fault{HoldOperation: until()}
	})
}

func TestSlowRepairsAfterARestartHoldUpNoService(t *testing.T) {
	watch(t, proof.Options{Flags: func(f *flags.LoadBalancers) { f.MaxOperations = 32 }}, func(w watched) {
		w.serving(ct.Internal)
		idle := w.measureIdle(ct.Internal)
		firewalls := w.addServicesForFirewalls(40)
		w.Stop()
		w.Register(w.AddVM("c-spot-1", gcesim.Instance{Tags: []string{"demo-node-c-spot"}})) // Each firewall rule needs this tag.
		w.holdWritesTo(firewalls, func() <-chan struct{} { return proof.After(2 * time.Minute) })
		w.Start()
		time.Sleep(10 * time.Second)
		w.wantTwiceIdle(idle, "a3", 0)
		w.Settle()
	})
}

func TestRepairOfASharedResourceDoesNotQueueBehindOtherRepairs(t *testing.T) {
	watch(t, proof.Options{Flags: func(f *flags.LoadBalancers) { f.MaxOperations = 32 }}, func(w watched) {
		w.serving(ct.Internal)
		idle := w.measureIdle(ct.Internal)
		firewalls := w.addServicesForFirewalls(30)
		for _, name := range firewalls {
			w.Console(http.MethodPatch, "global/firewalls/"+name, `{"disabled": true}`)
		}
		held := proof.After(4 * oneResync)
		w.holdWritesTo(firewalls, func() <-chan struct{} { return held })
		time.Sleep(oneResync)
		w.Console(http.MethodPatch, "global/firewalls/"+clusterPrefix+"-node-hc", `{"disabled": true}`)
		time.Sleep(oneResync)
		w.Time(w.EverydayTasks("new", "a3", ct.Internal)[0], 2*idle.times[0])
		w.Settle()
	})
}

func TestStuckOperationOfThePreviousLeaderHoldsUpOnlyItsService(t *testing.T) {
	t.Parallel()
	watchCase(t, "a deletion", noResync, func(w watched) {
		w.serving(ct.Internal)
		release := w.Hold("addresses.insert", func() { w.Create("stuck", ct.Local) })
		w.Start()
		w.Time(proof.Task{Name: "deleting", Do: func() { w.Delete("web") }, Done: func() bool { return w.Service("web") == nil }}, 2*promptly)
		release()
		w.Settle()
	})
	watchCase(t, "closing the last load balancer", noResync, func(w watched) {
		w.serving()
		release := w.Hold("healthChecks.insert", func() { w.Create("stuck", ct.Internal) })
		w.Stop()
		w.Delete("stuck")
		w.Delete("web")
		w.Time(proof.Task{Name: "closing", Do: w.Start, Done: func() bool { return len(w.rulePorts()) == 0 }}, promptly)
		release()
		w.Settle()
	})
	watchCase(t, "the layer 7 rule", noResync, func(w watched) {
		w.serving()
		release := w.Hold("healthChecks.insert", func() { w.Create("stuck", ct.Internal) })
		w.Start()
		time.Sleep(promptly)
		w.Time(proof.Task{
			Name: "admitting proxies", Done: func() bool { return w.exists(gcesim.Firewalls, clusterPrefix+"-gcelb-l7") },
			Do: func() {
				w.Edit("web", ct.Annotation("gcelb.io/allow-l7-proxies", "true"), func(s *v1.Service) { s.Spec.Ports[0].NodePort = 30080 })
			},
		}, promptly)
		release()
		w.Settle()
	})
}

func TestZoneThatFallsSilentUnderAnOperationIsNoticed(t *testing.T) {
	watch(t, noResync, func(w watched) {
		w.serving()
		var silent atomic.Bool
		recovered := make(chan struct{})
		w.Sabotage(func(call gcesim.Call) gcesim.Fault {
			switch {
			case call.Resource.Location != zoneC:
				return gcesim.Fault{}
			case call.Type == gcesim.Write && !silent.Swap(true):
				return gcesim.Fault{HoldOperation: recovered}
			}
			return gcesim.Fault{Hang: silent.Load()}
		})
		w.Time(w.EverydayTasks("new", "a3", ownGroups)[0], toNoticeAHang+promptly)
		w.Sabotage(nil)
		close(recovered)
		w.Settle()
	})
}
