package gce_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/flags"
	ct "github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/proof"
)

var weighted = ct.Annotation("networking.gke.io/weighted-load-balancing", "pods-per-node")

func usesNEGs(state gcesim.State) bool {
	return len(state.NetworkEndpointGroups) > 0 && len(state.TargetPools) == 0
}

// addManyNodes adds so many nodes that only some can be backends, and returns their short names.
func (w watched) addManyNodes(count int) []string {
	w.Waive(proof.MembersMatch, proof.NodesAddedFirst) // The checker expects every node to be a backend.
	names := proof.NodeNames(count)
	w.AddNode(names...)
	return names
}

func addNodeInSecondSubnet(w watched) {
	w.Register(w.AddVM("a3", gcesim.Instance{Subnet: proof.InnerSubnet}))
}

// balanceNodeElsewhere puts a node behind another load balancer, as an installer does for the API server.
func balanceNodeElsewhere(w watched) { w.balanceAPIServer(w.makeGroupByHand("api", "demo-node-a1")) }

func TestNEGsAreChosenWhereClassicCannotServe(t *testing.T) {
	t.Parallel()
	internal := []ct.Edit{ct.Internal}
	for name, tc := range map[string]struct {
		edits   []ct.Edit
		cluster func(watched)
		because string
	}{
		"IPv6":            {edits: []ct.Edit{ct.Families(v1.IPv6Protocol)}, because: "IPv6"},
		"mixed protocols": {edits: []ct.Edit{ct.Also(v1.ProtocolUDP, 80)}, because: "UDP"},
		"draining":        {edits: []ct.Edit{ct.Annotation(proof.DrainingKey, "1m")}, because: "draining-timeout"},
		"weights":         {edits: []ct.Edit{ct.Local, weighted}, because: "weighted-load-balancing"},
		"node selector":   {edits: []ct.Edit{ct.Internal, ct.Annotation(proof.SelectorKey, "!gpu")}, because: "node-selector"},
		"several subnets": {edits: internal, cluster: addNodeInSecondSubnet, because: "demo-node-a3"},
		"balanced node":   {edits: internal, cluster: balanceNodeElsewhere, because: "demo-node-a1"},
		"many nodes":      {edits: internal, cluster: func(w watched) { w.addManyNodes(245) }, because: "250 nodes"},
	} {
		watchCase(t, name, proof.Options{}, func(w watched) {
			if tc.cluster != nil {
				tc.cluster(w)
			}
			w.serving(tc.edits...)
			w.wantEvent("BackendChosen", tc.because)
			if !usesNEGs(w.Ours()) {
				w.Errorf("got %v", w.resources())
			}
			w.wantSettled("web")
		})
	}
}

func TestDefaultBackendAppliesOnlyToNewLoadBalancers(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving()
		w.RestartWith(func(f *flags.LoadBalancers) { f.DefaultBackend = flags.NEGBackend })
		w.wantSettled("web")
		w.add("young")
		if state := w.Ours(); len(state.TargetPools) != 1 || len(state.BackendServices) != 1 {
			w.Errorf("got %v", state.Leftovers())
		}
		w.RestartWith(func(f *flags.LoadBalancers) { f.DefaultBackend = flags.ClassicBackend })
		w.wantSettled("web", "young")
	})
}

func TestGKEClassesAreServedOnlyOnRequest(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		edit   ct.Edit
		scheme string
	}{
		"external class": {ct.Class("networking.gke.io/l4-regional-external"), "EXTERNAL"},
		"internal class": {ct.Class("networking.gke.io/l4-regional-internal"), "INTERNAL"},
		"annotation":     {ct.Annotation("cloud.google.com/l4-rbs", "enabled"), "EXTERNAL"},
	} {
		watchCase(t, name, proof.Options{}, func(w watched) {
			w.Create("web", tc.edit)
			w.Start()
			w.AwaitQuiet()
			w.wantEvent("LeftToIngressGCE", "--serve-gke-classes")
			w.wantOnlyWrites()

			w.RestartWith(func(f *flags.LoadBalancers) { f.ServeGKEClasses = true })
			w.Settle()
			if state := w.Ours(); !usesNEGs(state) || state.ForwardingRules[0].LoadBalancingScheme != tc.scheme {
				w.Errorf("got %v", state.Leftovers())
			}
		})
	}
}

func TestNodeChangeCostsOneWriteForAllNEGServices(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.Create("internal", ct.NEG, ct.Internal)
		w.Create("local", ct.NEG, ct.Local)
		w.serving(ct.NEG)
		w.AddNode("a3")
		w.Settle()
		if writes := w.Writes(); len(writes) != 1 || !w.wrote("networkEndpointGroups.attach") {
			w.Errorf("wrote %v", writes)
		}
	})
}

func TestLargeClusterGetsAStableBalancedSubset(t *testing.T) {
	watch(t, noResync, func(w watched) {
		w.addManyNodes(600)
		w.serving(ct.Internal)
		for _, group := range w.Ours().NetworkEndpointGroups {
			if n := len(group.Endpoints); n != 83 && n != 84 {
				w.Errorf("zone %s has %d of the 250 backends", group.Zone, n)
			}
		}
		before := sets.New(w.Backends()...)
		w.RemoveNode(sets.List(before)[0])
		w.AddNode("a3")
		w.Settle()
		after := sets.New(w.Backends()...)
		if added := after.Difference(before); after.Len() != 250 || added.Len() < 1 || added.Len() > 2 {
			w.Errorf("%d backends, of which %v are new", after.Len(), sets.List(added))
		}
		w.wantSettled("web")
	})
}

func TestLocalBackendsFollowThePodsInALargeCluster(t *testing.T) {
	t.Parallel()
	for name, scheme := range schemes {
		watchCase(t, name, noResync, func(w watched) {
			nodes := w.addManyNodes(1001)
			w.serving(scheme, ct.Local, ct.NEG)
			for _, step := range []struct {
				pods []string
				want int
			}{{nil, 250}, {nodes[1000:], 1}, {nodes[:2], 2}, {nodes[:240], 240}, {nil, 250}} {
				w.SetPods("web", step.pods...)
				w.awaitReady("web")
				if got := w.Backends(); len(got) != step.want || !sets.New(got...).HasAll(step.pods...) {
					w.Fatalf("with pods on %d nodes the backends are %v", len(step.pods), got)
				}
			}
			w.remove("web")
			w.wantResources()
		})
	}
}

func TestAddingUDPLeavesTCPAlone(t *testing.T) {
	t.Parallel()
	for name, scheme := range schemes {
		watchCase(t, name, proof.Options{}, func(w watched) {
			lb := w.serving(scheme, ct.NEG, ct.TCP(443))
			before := w.Ours()
			w.change("web", ct.Also(v1.ProtocolUDP, 443, 53))
			after := w.Ours()
			if len(after.ForwardingRules) != 2 || after.ForwardingRules[1].IPAddress != w.ip("web") ||
				after.ForwardingRules[0].Id != before.ForwardingRules[0].Id ||
				after.BackendServices[0].Fingerprint != before.BackendServices[0].Fingerprint {
				w.Errorf("after %v the rules are %+v", w.Writes(), after.ForwardingRules)
			}
			wantPhrases(w.T, w.firewallSummary("k8s-fw-"+lb), "allow tcp:443 allow udp:53,443 from")
			w.change("web", ct.TCP(443))
			w.wantResources(before.Leftovers()...)
		})
	}
}

func TestWeightsAndZonalAffinityComeAndGo(t *testing.T) {
	t.Parallel()
	sameZone := func(s *v1.Service) { s.Spec.TrafficDistribution = new("PreferSameZone") }
	for name, tc := range map[string]struct {
		scheme                       ct.Edit
		policy, affinity, unweighted string
	}{
		"external": {ct.External, "WEIGHTED_MAGLEV", "", "MAGLEV"},
		"internal": {ct.Internal, "WEIGHTED_GCP_RENDEZVOUS", "ZONAL_AFFINITY_SPILL_CROSS_ZONE", ""},
	} {
		watchCase(t, name, proof.Options{}, func(w watched) {
			settings := func() (policy, affinity string) {
				service := w.Ours().BackendServices[0]
				if p := service.NetworkPassThroughLbTrafficPolicy; p != nil {
					affinity = strings.TrimPrefix(p.ZonalAffinity.Spillover, "ZONAL_AFFINITY_DISABLED")
				}
				return service.LocalityLbPolicy, affinity
			}
			w.serving(tc.scheme, ct.Local, weighted, sameZone)
			if policy, affinity := settings(); policy != tc.policy || affinity != tc.affinity {
				w.Errorf("got policy %q and zonal affinity %q", policy, affinity)
			}
			w.change("web", ct.Without(proof.WeightedKey), func(s *v1.Service) { s.Spec.TrafficDistribution = nil })
			if policy, affinity := settings(); policy != tc.unweighted || affinity != "" {
				w.Errorf("policy %q and zonal affinity %q remain", policy, affinity)
			}
			w.wantSettled("web")
		})
	}
}

func TestGroupIsEmptiedAndDrainedBeforeItIsDetached(t *testing.T) {
	t.Parallel()
	for name, groups := range map[string]ct.Edit{"shared groups": ct.NEG, "own groups": ct.Annotation(proof.SelectorKey, "!gpu")} {
		watchCase(t, name, noResync, func(w watched) {
			wantGroups := func(want int) {
				w.Helper()
				if state := w.Ours(); len(state.BackendServices[0].Backends) != want || len(state.NetworkEndpointGroups) != want {
					w.Errorf("want %d groups, all attached, in %v\n\n%s", want, state.Leftovers(), w.Journal())
				}
			}
			w.serving(groups, ct.Annotation(proof.DrainingKey, "10m"))
			if timeout := w.Ours().BackendServices[0].ConnectionDraining.DrainingTimeoutSec; timeout != 600 {
				w.Errorf("the draining timeout is %d", timeout)
			}
			w.RemoveNode("c1", "c2")
			time.Sleep(9 * time.Minute)
			w.wantBackends("a1 a2 b1 b2")
			wantGroups(3)
			time.Sleep(3 * time.Minute) // A detached group stays for the propagation time.
			wantGroups(2)

			// Without the annotation the timeout that is there stays.
			w.RemoveNode("b1", "b2")
			time.Sleep(time.Minute)
			w.Sim.ResetCalls()
			w.Edit("web", ct.Without(proof.DrainingKey))
			w.Start()
			time.Sleep(time.Minute)
			w.wantOnlyWrites()
			wantGroups(2)
			w.Edit("web", ct.Annotation(proof.DrainingKey, "0"))
			time.Sleep(time.Minute)
			if backends := w.Ours().BackendServices[0].Backends; len(backends) != 1 {
				w.Errorf("%d groups are attached", len(backends))
			}
			w.Settle()
			wantGroups(1)
		})
	}
}

func TestMigrationKeepsTheAddressBothWays(t *testing.T) {
	everyShape(t, func(w watched, shape ct.Edit) {
		w.serving(shape)
		original, isExternal := w.resources(), !netip.MustParseAddr(w.ip("web")).IsPrivate()
		for range 2 {
			toNEG, move := true, ct.NEG
			if usesNEGs(w.Ours()) {
				toNEG, move = false, ct.Classic
			}
			earlier := len(w.Events("TrafficInterrupted"))
			w.changeKeepingAddress("web", move)
			// Only a rule that is going back to a target pool cannot be kept.
			wantGap := !toNEG && isExternal
			warning := strings.Join(w.Events("TrafficInterrupted")[earlier:], " ")
			gap, warned := w.wrote("forwardingRules.delete"), strings.Contains(warning, proof.BackendKey)
			if usesNEGs(w.Ours()) != toNEG || gap != wantGap || warned != wantGap {
				w.Fatalf("got warning %q, after %v", warning, w.Writes())
			}
			w.wantSettled("web")
		}
		w.wantResources(original...)
	})
}

func TestEditThatNeedsNEGsLeavesALiveClassicServiceAlone(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]ct.Edit{
		"IPv6":     dualStack,
		"UDP":      ct.Also(v1.ProtocolUDP, 80),
		"draining": ct.Annotation(proof.DrainingKey, "30s"),
		"weights":  weighted,
	} {
		watchCase(t, name, proof.Options{}, func(w watched) {
			w.serving(ct.Local)
			ip := w.ip("web")
			w.Edit("web", edit, ct.Also(v1.ProtocolTCP, 443))
			w.wantRefused("web", proof.BackendKey, "neg")
			w.change("web", ct.NEG)
			w.wantIP("web", ip)
		})
	}
}
