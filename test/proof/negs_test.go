package proof

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gcelb/gcelb/flags"
	ct "github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
)

const (
	attach = "networkEndpointGroups.attachNetworkEndpoints"
	// podDeadline is how soon a change to a pod has to reach its group.
	podDeadline = OperationTime * 3 / 2
)

func serveNEGs(f *flags.LoadBalancers) { f.ServeNEGs = true }

func withNEGs() Options { return Options{Flags: serveNEGs, AliasRanges: true} }

var toNodes = ct.Annotation(NEGEndpointsKey, "nodes")

// runShop starts with Service shop at rest. Its groups are named shop, and it has a pod on a1 and on b1.
func runShop(t *testing.T, options Options, test func(*testing.T, *World), edits ...ct.Edit) {
	Run(t, options, func(t *testing.T, w *World) {
		w.Create("shop", Exposed(80), NEGNamed("shop"), both(edits...))
		w.RunPods("shop", Pods("a1", "b1")...)
		w.Start()
		w.Settle()
		w.Sim.ResetCalls()
		test(t, w)
	})
}

func (w *World) wantEndpointsOn(name string, nodes ...string) {
	w.t.Helper()
	var got []string
	for _, e := range w.Endpoints(name) {
		got = append(got, strings.Fields(e)[0])
	}
	if !slices.Equal(got, nodes) {
		w.t.Errorf("%s has %q, want endpoints on %q\n\n%s", name, w.Endpoints(name), nodes, w.Journal())
	}
}

func (w *World) wantEvent(reason string, phrases ...string) {
	w.t.Helper()
	if !slices.ContainsFunc(w.Events(reason), func(message string) bool {
		return all(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
	}) {
		w.t.Errorf("no event %s has %q\n\n%s", reason, phrases, w.Journal())
	}
}

func (w *World) wantNoWrites() {
	w.t.Helper()
	if writes := w.Writes(); len(writes) > 0 {
		w.t.Errorf("got writes %q\n\n%s", writes, w.Journal())
	}
}

// changingPods is done when the groups named shop have so many endpoints.
func (w *World) changingPods(count int, pods ...Pod) Task {
	return Task{"changing pods", func() { w.RunPods("shop", pods...) }, func() bool { return len(w.Endpoints("shop")) == count }}
}

func (w *World) admitsProxy(from string, to netip.Addr, number int) bool {
	return w.checker.state().admits(netip.MustParseAddr(from), to, port{"TCP", number})
}

func (w *World) ipOf(node string) netip.Addr {
	return netip.MustParseAddr(w.checker.state().vm(nodePrefix + node).NetworkInterfaces[0].NetworkIP)
}

// ingressGCEMade creates groups for port 80 of shop as ingress-gce does, in the cluster of the given UID.
func (w *World) ingressGCEMade(name, clusterUID string) {
	for _, zone := range "abc" {
		w.Console(http.MethodPost, fmt.Sprintf("zones/us-central1-%c/networkEndpointGroups", zone), fmt.Sprintf(
			`{"name": %q, "networkEndpointType": "GCE_VM_IP_PORT", "network": "global/networks/demo-network",
			"subnetwork": "regions/us-central1/subnetworks/demo-subnet", "description": %q}`,
			name, `{"cluster-uid":"`+clusterUID+`","namespace":"default","service-name":"shop","port":"80"}`))
	}
}

func TestNEGsNeedTheFlag(t *testing.T) {
	Run(t, Options{AliasRanges: true}, func(t *testing.T, w *World) {
		w.Create("shop", Exposed(80))
		w.RunPods("shop", Pod{Name: "a1", Gated: true})
		w.Start()
		w.Settle()
		w.wantNoWrites()
		for _, resource := range []string{"pods", "endpointslices", "namespaces"} {
			if w.api.wasAskedFor(resource) {
				t.Errorf("the controller asked for %s", resource)
			}
		}
		w.RestartWith(serveNEGs)
		w.Settle()
		if !w.api.wasAskedFor("pods") {
			t.Error("the test cannot see what the controller asks for")
		}

		w.Sim.ResetCalls()
		w.RestartWith(func(f *flags.LoadBalancers) { f.ServeNEGs = false })
		w.Resync()
		w.wantNoWrites()
	})
}

func TestNEGStatusIsGKEs(t *testing.T) {
	Run(t, withNEGs(), func(t *testing.T, w *World) {
		w.RemoveNode("c1", "c2")
		w.Create("shop", Exposed(80, 443), func(s *v1.Service) { s.Spec.Type = v1.ServiceTypeLoadBalancer },
			ct.Annotation(NEGKey, `{"exposed_ports": {"443": {"name": "https"}, "80": {"name": "http"}}}`))
		w.Create("chart", Exposed(80), ct.Annotation(NEGKey, `{"ingress": true}`))
		w.Start()
		w.Settle()
		const want = `{"network_endpoint_groups":{"443":"https","80":"http"},"zones":["us-central1-a","us-central1-b"]}`
		if got := w.Service("shop").Annotations[NEGStatusKey]; got != want {
			t.Errorf("got status %s", got)
		}
		if edits := w.Events("EnsuringLoadBalancer"); len(edits) != 1 {
			t.Errorf("the status annotation passed for an edit of the load balancer\n\n%s", w.Journal())
		}

		w.Edit("shop", ct.Annotation(NEGKey, `{"exposed_ports": {"80": {"name": "http"}}, "zones": ["*"]}`))
		w.Settle()
		if got := w.NEGStatus("shop").Zones; !slices.Equal(got, w.Sim.Config().Zones) {
			t.Errorf("got zones %q", got)
		}
		w.Edit("shop", ct.Annotation(NEGKey, `{"exposed_ports": {"80": {"name": "http"}}, "zones": ["europe-west1-b"]}`))
		w.Settle()
		w.wantEvent("IgnoreZonePreprovisioningAnnotation", "us-central1")
	})
}

func TestNEGsOfIngressGCEAreAdoptedWithNoWrite(t *testing.T) {
	Run(t, withNEGs(), func(t *testing.T, w *World) {
		const status = `{"network_endpoint_groups":{"80":"shop"},"zones":["us-central1-c","us-central1-a","us-central1-b"]}`
		w.Create("shop", Exposed(80), NEGNamed("shop"), ct.Annotation(NEGStatusKey, status))
		w.RunPods("shop", Pods("a1")...)
		w.ingressGCEMade("shop", ClusterUID)
		w.Console(http.MethodPost, "zones/us-central1-a/networkEndpointGroups/shop/attachNetworkEndpoints", fmt.Sprintf(
			`{"networkEndpoints": [{"instance": "demo-node-a1", "ipAddress": "%s", "ipv6Address": %q, "port": 8080}]}`,
			w.PodsOf("shop")[0].IP, w.checker.state().vm("demo-node-a1").NetworkInterfaces[0].Ipv6AccessConfigs[0].ExternalIpv6))
		w.Start()
		w.Settle()
		if writes := w.Writes(); !slices.Equal(writes, []string{"firewalls.insert " + podsRule}) || w.api.patchCount() > 0 {
			t.Errorf("got writes %q and %d patches, want only the firewall rule", writes, w.api.patchCount())
		}
		w.RunPods("shop", Pods("b1")...)
		w.Settle()
		w.Stop()
		w.Delete("shop")
		w.Start()
		w.Settle()
	})
}

func TestNEGsOfAnIngressAreLeftAlone(t *testing.T) {
	Run(t, withNEGs(), func(_ *testing.T, w *World) {
		const name = "k8s1-01234567-default-shop-80-0123abcd"
		w.Create("shop", Exposed(80), ct.Annotation(NEGKey, `{"ingress": true}`),
			ct.Annotation(NEGStatusKey, `{"network_endpoint_groups":{"80":"`+name+`"},"zones":["us-central1-a"]}`))
		w.ingressGCEMade(name, ClusterUID)
		w.Start()
		w.Resync()
		w.wantNoWrites()
	})
}

func TestDetachOfADeletedVMIsNoFailureWhileListsLag(t *testing.T) {
	runShop(t, withNEGs(), func(t *testing.T, w *World) {
		w.FreezeLists(15 * time.Second)
		w.must(w.Sim.DeleteInstance(NodeTag + "-a1"))
		w.RemoveNode("a1")
		w.Settle()
		if failures := w.Events("SyncNetworkEndpointGroupFailed"); len(failures) > 0 {
			t.Errorf("got %q\n\n%s", failures, w.Journal())
		}
	}, toNodes)
}

func TestNEGNamesCannotBeTaken(t *testing.T) {
	runShop(t, withNEGs(), func(_ *testing.T, w *World) {
		w.ingressGCEMade("theirs", "another-cluster")
		w.Disown(gcesim.State{NetworkEndpointGroups: filter(w.Sim.Snapshot().NetworkEndpointGroups,
			func(g *gcesim.NetworkEndpointGroup) bool { return g.Name == "theirs" })})
		w.Foreign("zones/us-central1-c/networkEndpointGroups", `{"name": "by-hand", "network": "global/networks/demo-network",
			"subnetwork": "regions/us-central1/subnetworks/demo-subnet"}`)
		w.Resync()
		w.Create("tenant/shop", Exposed(80), NEGNamed("shop"))
		w.RunPods("tenant/shop", Pods("c1")...)
		w.Settle()
		w.wantEvent("SyncNetworkEndpointGroupFailed", "default/shop")
		for _, name := range []string{"theirs", "by-hand"} {
			w.Edit("shop", NEGNamed(name))
			w.Settle()
			w.wantEvent("SyncNetworkEndpointGroupFailed", name, "not made for a Service of this cluster")
		}
		w.Waive(MatchesSpec) // The checker does not know which names are kept free.
		for _, name := range []string{"k8s1-01234567-default-later-80-0123abcd", "k8s-" + ct.ClusterID + "-gcelb-0123ab"} {
			w.Edit("tenant/shop", NEGNamed(name))
			w.Settle()
			w.wantEvent("SyncNetworkEndpointGroupFailed", name)
		}
		w.wantNoWrites()
		w.wantEndpointsOn("shop", "a1", "b1")
	})
}

func TestOnlyOneOfTwoNewServicesGetsANEGName(t *testing.T) {
	Run(t, withNEGs(), func(t *testing.T, w *World) {
		w.Start()
		w.Settle()
		// The first has no group yet when the second comes, and no operation in zone a.
		w.Sabotage(func(call gcesim.Call) gcesim.Fault {
			if call.Method == "networkEndpointGroups.insert" && call.Resource.Location == "us-central1-a" {
				return gcesim.Fault{Refuse: &gcesim.Error{Status: http.StatusForbidden, Reason: "quotaExceeded"}}
			}
			return gcesim.Fault{}
		})
		w.Create("one", Exposed(80), NEGNamed("shop"))
		time.Sleep(OperationTime / 3)
		w.Sabotage(nil)
		w.Create("tenant/two", Exposed(80), NEGNamed("shop"))
		w.Settle()
		if got := w.NEGStatus("one"); len(got.Zones) != 3 {
			t.Errorf("the first has %v", got)
		}
	})
}

func TestKindOfEndpointsIsChosenAndKept(t *testing.T) {
	runShop(t, Options{Flags: serveNEGs}, func(_ *testing.T, w *World) {
		everyNode := []string{"a1", "a2", "b1", "b2", "c1", "c2"}
		w.wantEvent("NEGEndpointsChosen", "are nodes")
		w.wantEndpointsOn("shop", everyNode...)

		for _, node := range everyNode {
			w.must(w.Sim.SetInstanceAliasRanges(nodePrefix+node, w.podRange(nodePrefix+node)))
		}
		w.Start()
		w.Resync()
		w.wantNoWrites()

		w.Create("later", Exposed(80))
		w.Edit("shop", ct.Annotation(NEGEndpointsKey, "pods"))
		w.Settle()
		w.wantEvent("NEGEndpointsChosen", "are pods")
		w.wantEndpointsOn("shop", "a1", "b1")

		w.Sim.ResetCalls()
		w.Edit("shop", ct.Annotation(NEGEndpointsKey, "pod"))
		w.AwaitQuiet()
		w.wantEvent("SyncNetworkEndpointGroupFailed", NEGEndpointsKey)
		w.wantNoWrites()
	})
}

func TestNEGsWithoutAliasRangesNeedNodePorts(t *testing.T) {
	Run(t, Options{Flags: serveNEGs}, func(_ *testing.T, w *World) {
		w.Create("shop", Exposed(80), clusterIP, func(s *v1.Service) { s.Spec.Ports[0].NodePort = 0 })
		w.Start()
		w.AwaitQuiet()
		w.wantEvent("SyncNetworkEndpointGroupFailed", "alias ranges", "NodePort")
		w.wantNoWrites()
	})
}

func TestTenantCannotOpenANodesOwnPorts(t *testing.T) {
	runShop(t, withNEGs(), func(t *testing.T, w *World) {
		const ssh = 22
		w.Create("tenant/evil", Exposed(80), NEGNamed("evil"), ct.Annotation(NEGEndpointsKey, "pods"),
			func(s *v1.Service) { s.Spec.Ports[0].TargetPort = intstr.FromInt32(ssh) })
		w.RunPods("tenant/evil", Pod{Name: "a1"}, Pod{Name: "b1", HostNetwork: true})
		node, victim := []string{w.ipOf("a2").String()}, []string{w.PodsOf("shop")[0].IP.String()}
		w.store(endpointSlices, &discoveryv1.EndpointSlice{
			ObjectMeta:  metav1.ObjectMeta{Namespace: "tenant", Name: "by-hand", Labels: map[string]string{discoveryv1.LabelServiceName: "evil"}},
			AddressType: discoveryv1.AddressTypeIPv4,
			Ports:       []discoveryv1.EndpointPort{{Name: new("p80"), Port: new(int32(ssh))}},
			Endpoints: []discoveryv1.Endpoint{
				{Addresses: node, NodeName: new("demo-node-a2")},
				{Addresses: node, NodeName: new("demo-node-a2"), TargetRef: &v1.ObjectReference{Kind: "Pod", Name: "evil-a1"}},
				{Addresses: victim, TargetRef: &v1.ObjectReference{Kind: "Pod", Namespace: "default", Name: "shop-a1"}},
				{Addresses: victim, TargetRef: &v1.ObjectReference{Kind: "Pod", Name: "shop-a1"}},
			},
		}, "tenant")
		w.Settle()
		w.wantEndpointsOn("evil", "a1")
		w.wantEvent("EndpointsSkipped", node[0], victim[0])
		w.wantEvent("EndpointsSkipped", "evil-b1", "host's network")
		for _, name := range w.Nodes() {
			if w.admitsProxy("35.191.0.1", w.ipOf(name), ssh) {
				t.Errorf("port %d of node %s is open", ssh, name)
			}
		}
	})
}

func TestPodsOfEveryKindOfNodeAreEndpoints(t *testing.T) {
	runShop(t, withNEGs(), func(_ *testing.T, w *World) {
		for _, node := range []string{"c1", "c2"} {
			w.EditNode(node, func(n *v1.Node) { n.Labels[v1.LabelNodeExcludeBalancers] = "" })
		}
		w.RunPods("shop", Pod{Name: "a1", Terminating: true}, Pod{Name: "b2", HostNetwork: true}, Pod{Name: "c1"})
		w.Settle()
		w.wantEndpointsOn("shop", "b2", "c1")
	}, func(s *v1.Service) { s.Spec.Ports[0].TargetPort = intstr.FromString("http") })
}

func TestNodesOfAFurtherSubnetGetTheirOwnNEG(t *testing.T) {
	runShop(t, withNEGs(), func(t *testing.T, w *World) {
		w.Waive(MatchesSpec, NothingLeft) // The checker knows one group in each zone.
		w.Register(w.AddVM("a3", gcesim.Instance{Subnet: InnerSubnet}))
		w.RunPods("shop", Pods("a1", "a3")...)
		w.Settle()
		const name = "shop-33bf6f" // The first digits of the SHA-256 of the subnet's name.
		w.wantEndpointsOn("shop", "a1")
		w.wantEndpointsOn(name, "a3")
		w.wantEvent("NEGNotListed", name)
		w.Resync()
		w.Delete("shop")
		w.Settle()
		if left := w.Ours().NetworkEndpointGroups; len(left) > 0 {
			t.Errorf("%s is left", left[0].Name)
		}
	})
}

func TestProxyOnlySubnetsAndIPv6AreAdmittedOnlyWithTheFlag(t *testing.T) {
	Run(t, Options{AliasRanges: true}, func(t *testing.T, w *World) {
		const regional, ipv6 = "10.200.0.9", "2600:2d00:1:1::9"
		w.must(w.Sim.AddSubnet(gcesim.Subnet{Name: "proxies", Range: netip.MustParsePrefix("10.200.0.0/23"), Proxies: gcesim.RegionalProxies}))
		for name, families := range map[string][]v1.IPFamily{"old": {v1.IPv4Protocol}, "dual": {v1.IPv4Protocol, v1.IPv6Protocol}} {
			w.Create(name, Exposed(80), ct.Without(NEGKey), ct.Annotation(L7Key, "true"), ct.Families(families...))
		}
		admitted := func() string {
			reaches := func(from, service string) bool {
				return w.admitsProxy(from, netip.MustParseAddr(from), int(w.Service(service).Spec.Ports[0].NodePort))
			}
			return fmt.Sprint(reaches(regional, "old"), reaches(ipv6, "old"), reaches(ipv6, "dual"))
		}
		w.Start()
		w.Settle()
		before := admitted()
		w.RestartWith(serveNEGs)
		w.Create("shop", Exposed(80))
		w.RunPods("shop", Pods("a1")...)
		w.Settle()
		if after := admitted(); before != "false false false" || after != "true false true" {
			t.Errorf("admitted %s without the flag, and %s with it", before, after)
		}
		if !w.admitsProxy(regional, w.PodsOf("shop")[0].IP, 8080) {
			t.Error("the pod is closed to the proxy-only subnet")
		}
	})
}

func TestPodsReachTheirNEGsPromptly(t *testing.T) {
	runShop(t, withNEGs(), func(t *testing.T, w *World) {
		w.PutBehindProxy("shop", "abc", 3600)
		w.Resync()
		w.Time(w.changingPods(3, Pods("a1", "b1", "c1")...), podDeadline)
		w.Time(w.changingPods(2, Pods("b1", "c1")...), podDeadline)
		// The first pod of a1 drains for an hour meanwhile.
		w.Time(w.changingPods(3, Pods("a1-new", "b1", "c1")...), podDeadline)
		w.Time(w.changingPods(0), podDeadline)

		w.Sim.ResetCalls()
		var pods []Pod
		began, nodes := time.Now(), w.Nodes()
		for i := range 1000 { // They come over two seconds.
			if pods = append(pods, Pod{Name: fmt.Sprintf("%s-%d", nodes[i%len(nodes)], i)}); i%40 == 39 {
				w.RunPods("shop", pods...)
				time.Sleep(80 * time.Millisecond)
			}
		}
		w.Await("the endpoints", func() bool { return len(w.Endpoints("shop")) == len(pods) })
		if took, writes := time.Since(began), len(w.Writes()); took > 5*time.Second || writes > 20 {
			t.Errorf("1,000 pods took %v and %d writes", took, writes)
		}
	})
}

func TestSlowZoneHoldsUpNoOtherNEG(t *testing.T) {
	for name, fault := range map[string]func() gcesim.Fault{
		"slow operations": func() gcesim.Fault { return gcesim.Fault{HoldOperation: After(10 * time.Minute)} },
		"errors":          func() gcesim.Fault { return gcesim.Fault{Refuse: gcesim.Unavailable()} },
		"no answers":      func() gcesim.Fault { return gcesim.Fault{Hang: true} },
	} {
		t.Run(name, func(t *testing.T) {
			runShop(t, withNEGs(), func(t *testing.T, w *World) {
				status := w.Service("shop").Annotations[NEGStatusKey]
				w.Sabotage(w.InZone("c", fault()))
				pods := Pods("a1", "b1", "c1")
				w.Time(w.changingPods(2, pods...), podDeadline)
				var delays []time.Duration
				for i := range 20 {
					time.Sleep(time.Duration(i) * time.Second)
					pods = append(pods, Pod{Name: fmt.Sprint("a2-", i)})
					if took := w.Time(w.changingPods(len(pods)-1, pods...), 10*time.Second); took > podDeadline {
						delays = append(delays, took)
					}
				}
				// A write of unknown outcome has the cloud listed, which may wait once for the zone to be given up on.
				if len(delays) > 1 || len(delays) > 0 && name == "slow operations" {
					t.Errorf("pods of another zone waited %v", delays)
				}
				w.Start() // A new leader knows nothing of the zone.
				time.Sleep(time.Minute)
				w.Time(w.changingPods(len(pods), append(pods, Pod{Name: "b2"})...), podDeadline)
				if got := w.Service("shop").Annotations[NEGStatusKey]; got != status {
					t.Errorf("the status became %s", got)
				}
				w.Sabotage(nil)
				w.Settle()
			})
		})
	}
}

func TestNEGsCatchUpIfAnAssumptionIsUntrue(t *testing.T) {
	for _, untrue := range []gcesim.Assumption{gcesim.DrainingGroupTakesMembers, gcesim.DrainsCanBeResumed} {
		t.Run(string(untrue), func(t *testing.T) {
			runShop(t, withNEGs(), func(_ *testing.T, w *World) {
				w.PutBehindProxy("shop", "abc", 60)
				w.Resync()
				w.Sim.SetUntrue(untrue)
				w.RunPods("shop", Pods("a2", "b1")...)
				time.Sleep(10 * time.Second)
				w.Start()
				w.Time(w.changingPods(3, Pods("a1-new", "a2", "b1")...), 3*time.Minute)
				w.Settle()
			})
		})
	}
}

func TestOneBadEndpointBlocksNoOther(t *testing.T) {
	runShop(t, withNEGs(), func(t *testing.T, w *World) {
		pods := []Pod{{Name: "a1-overlay", IP: netip.MustParseAddr("192.168.0.1")}, {Name: "a1-bad", IP: netip.MustParseAddr("10.4.3.7")}}
		for i := range 100 {
			pods = append(pods, Pod{Name: fmt.Sprint("a2-", i)})
		}
		w.Sabotage(func(call gcesim.Call) gcesim.Fault {
			if call.Method == attach && strings.Contains(call.Body, `"10.4.3.7"`) {
				return gcesim.Fault{Refuse: &gcesim.Error{Status: http.StatusBadRequest, Reason: "invalid", Message: "Not this one."}}
			}
			return gcesim.Fault{}
		})
		w.Time(w.changingPods(100, pods...), 15*time.Second)
		time.Sleep(time.Minute)
		w.wantEvent("EndpointsSkipped", "shop-a1-overlay", "alias ranges")
		w.wantEvent("EndpointsSkipped", "10.4.3.7", "Not this one.")
		w.Time(w.changingPods(101, append(pods, Pod{Name: "a1-later"})...), podDeadline)

		time.Sleep(20 * time.Minute)
		w.Sim.ResetCalls()
		time.Sleep(10 * time.Minute)
		if tries := len(w.Writes()); tries == 0 || tries > 3 {
			t.Errorf("the bad endpoint was tried %d times in ten minutes", tries)
		}
		w.Sabotage(nil)
		w.Settle()
	})
}

func TestNEGInUseIsEmptiedAndDeletedWhenFree(t *testing.T) {
	for _, listable := range []bool{true, false} {
		t.Run(fmt.Sprint("listable ", listable), func(t *testing.T) {
			runShop(t, withNEGs(), func(t *testing.T, w *World) {
				if !listable {
					w.Sabotage(OnEvery("backendServices.list", gcesim.Fault{Refuse: &gcesim.Error{Status: http.StatusForbidden, Reason: "forbidden"}}))
				}
				w.PutBehindProxy("shop", "abc", 300)
				pod := w.PodsOf("shop")[0].IP
				w.Delete("shop")
				time.Sleep(4 * time.Minute)
				if w.wantEndpointsOn("shop"); w.Service("shop") != nil || !w.admitsProxy("35.191.0.1", pod, 8080) {
					t.Errorf("the Service has to go at once, and its port to stay open while it drains\n\n%s", w.Journal())
				}
				w.wantEvent("NEGInUse", "shop")
				w.Settle()
				w.Console(http.MethodDelete, "global/backendServices/shop", "")
				w.Settle()
			})
		})
	}
}

func TestNewLeaderLeavesADrainRunning(t *testing.T) {
	runShop(t, withNEGs(), func(_ *testing.T, w *World) {
		w.PutBehindProxy("shop", "abc", 3600)
		pods := w.PodsOf("shop")
		w.Time(w.changingPods(1, pods[1]), podDeadline)
		// The backend service has not been listed yet, so the drain comes as a surprise.
		w.Time(w.changingPods(2, pods[1], Pod{Name: "a2"}), 5*time.Second+podDeadline)
		w.Start()
		w.Resync()
		w.Time(w.changingPods(3, append(pods, Pod{Name: "a2"})...), podDeadline) // A pod has the address again.
		w.Settle()
	})
}

func TestCopyOfAClusterLeavesItsNEGs(t *testing.T) {
	runShop(t, withNEGs(), func(_ *testing.T, w *World) {
		for _, from := range []Backup{Etcd, Manifests} {
			c := w.Copy(from)
			c.Start()
			w.Resync()
			c.wantEvent("SyncNetworkEndpointGroupFailed", "copy")
			c.Delete("shop")
			w.Resync()
		}
		// The original is no copy, although its only endpoints are on VMs that are no longer its nodes.
		w.Stop()
		w.RemoveNode("a1", "b1")
		w.Start()
		w.Settle()
	})
}

// With its Service gone, nothing tells such a group from one of a live cluster that this is a copy of.
func TestNEGsOfFormerNodesWaitUntilTheirVMsStop(t *testing.T) {
	runShop(t, withNEGs(), func(_ *testing.T, w *World) {
		w.Stop()
		w.RemoveNode("a1", "b1")
		w.Delete("shop")
		w.Start()
		w.Resync()
		for _, node := range []string{"a1", "b1"} {
			w.must(w.Sim.SetInstanceStatus(nodePrefix+node, gcesim.Terminated))
		}
		w.Settle()
	})
}

func TestNEGsOutliveTheControlPlane(t *testing.T) {
	runShop(t, withNEGs(), func(t *testing.T, w *World) {
		w.SetClusterID("")
		w.Start()
		w.Settle()
		w.Restore(Manifests)
		w.Start()
		w.Resync()
		if w.wantNoWrites(); w.ClusterID() != ct.ClusterID {
			t.Errorf("the cluster's ID became %q", w.ClusterID())
		}
	})
}

func TestNEGStatusIsRetriedAndHoldsUpNoEndpoint(t *testing.T) {
	Run(t, withNEGs(), func(_ *testing.T, w *World) {
		w.RefusePatches(true)
		w.Create("shop", Exposed(80), NEGNamed("shop"))
		w.Start()
		w.Time(w.changingPods(1, Pods("a1")...), 10*time.Second)
		w.AwaitQuiet()
		w.wantEvent("SyncNetworkEndpointGroupFailed", "patches are refused")
		w.RefusePatches(false)
		w.Settle()
	})
}

func TestNEGsWaitForThePodsAndLoadBalancersDoNot(t *testing.T) {
	runShop(t, withNEGs(), func(_ *testing.T, w *World) {
		w.RefuseLists("pods")
		w.Start()
		w.Resync()
		w.Time(w.EverydayTasks("web", "a3")[0], 10*time.Second)
		w.RefuseLists("")
		w.Settle()
	})
}

// probe has every endpoint be healthy once its first probe is due, unless sick is set.
func (w *World) probe() (sick *atomic.Bool) {
	sick = &atomic.Bool{}
	w.Sim.SetEndpointHealthSource(func(gcesim.EndpointProbe) gcesim.EndpointHealth {
		if sick.Load() {
			return gcesim.EndpointUnhealthy
		}
		return gcesim.EndpointHealthy
	})
	return sick
}

// wantGate starts a gated pod, and sees when and why it may be ready.
func (w *World) wantGate(service, pod, reason string, earliest, latest time.Duration) {
	w.t.Helper()
	took := w.Time(Task{
		Name: "the gate of " + pod,
		Do:   func() { w.RunPods(service, append(w.PodsOf(service), Pod{Name: pod, Gated: true})...) },
		Done: func() bool { return w.Gate(service, pod).Status == v1.ConditionTrue },
	}, latest)
	if got := w.Gate(service, pod); got.Reason != reason || took < earliest {
		w.t.Errorf("after %v, %s has %+v; want %s after at least %v\n\n%s", took, pod, got, reason, earliest, w.Journal())
	}
}

func TestReadinessGate(t *testing.T) {
	const (
		healthy, unchecked = "LoadBalancerNegReady", "LoadBalancerNegWithoutHealthCheck"
		firstProbe, soon   = 15 * time.Second, 5 * time.Second
	)
	for name, test := range map[string]func(*testing.T, *World){
		"no Service":         func(_ *testing.T, w *World) { w.wantGate("other", "a1", healthy, 0, time.Second) },
		"no backend service": func(_ *testing.T, w *World) { w.wantGate("shop", "c1", unchecked, OperationTime, soon) },
		"first pod of a zone, behind a backend service that has not been listed": func(_ *testing.T, w *World) {
			w.probe()
			w.PutBehindProxy("shop", "abc", 0)
			w.wantGate("shop", "c1", healthy, firstProbe, firstProbe+soon)
		},
		"a zone that the backend service lacks": func(_ *testing.T, w *World) {
			w.probe()
			w.PutBehindProxy("shop", "ab", 0)
			w.wantGate("shop", "c1", "LoadBalancerNegTimeout", 10*time.Minute, 11*time.Minute)
			w.wantEvent("LoadBalancerNegTimeout", "us-central1-c/shop")
		},
		"a backend service that nothing leads to": func(_ *testing.T, w *World) {
			w.Sim.SetEndpointHealthSource(func(gcesim.EndpointProbe) gcesim.EndpointHealth { return gcesim.NotProbed })
			w.PutBehindProxy("shop", "abc", 0)
			w.wantGate("shop", "a2", unchecked, 2*time.Minute, 3*time.Minute)
		},
		"unhealthy for a while": func(t *testing.T, w *World) {
			sick := w.probe()
			sick.Store(true)
			w.PutBehindProxy("shop", "abc", 0)
			time.AfterFunc(5*time.Minute, func() {
				if got := w.Gate("shop", "a2"); got.Reason != "LoadBalancerNegNotReady" || !strings.Contains(got.Message, "health check") {
					t.Errorf("the waiting pod has %+v", got)
				}
				sick.Store(false)
			})
			w.wantGate("shop", "a2", healthy, 5*time.Minute, 6*time.Minute)
			if reads := len(filter(w.Sim.Calls(), func(c gcesim.Call) bool { return strings.Contains(c.Body, "SHOW") })); reads > 60 {
				t.Errorf("its health was read %d times", reads)
			}
		},
		"another zone does not answer": func(_ *testing.T, w *World) {
			w.probe()
			w.PutBehindProxy("shop", "abc", 0)
			w.RunPods("shop", Pod{Name: "c1", Gated: true})
			time.Sleep(soon)
			w.Sabotage(w.InZone("c", gcesim.Fault{Hang: true}))
			w.wantGate("shop", "a2", healthy, firstProbe, firstProbe+soon)
		},
		"node ports": func(_ *testing.T, w *World) {
			w.PutBehindProxy("shop", "abc", 0)
			w.Edit("shop", toNodes)
			w.Settle()
			w.wantGate("shop", "c1", unchecked, 0, time.Second)
			w.Edit("shop", ct.Local)
			w.Settle()
			w.wantGate("shop", "c2", unchecked, OperationTime, soon)
		},
	} {
		t.Run(name, func(t *testing.T) { runShop(t, withNEGs(), test) })
	}
}
