package hns_test

import (
	"net/netip"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/nodeproxy/internal/hns"
	"github.com/gcelb/gcelb/nodeproxy/internal/hns/hnstest"
	"github.com/gcelb/gcelb/test/proxycases"
)

const unsupported = "UnsupportedOnThisHost"

func preserveDestination(s *v1.Service) {
	s.Annotations = map[string]string{"preserve-destination": "true"}
}

// The numbers are those that kube-proxy gives HNS.
func TestPoliciesHaveKubeProxysFlags(t *testing.T) {
	type flags struct {
		balancer hns.Flags
		mapping  hns.MappingFlags
	}
	f := newFixture(t, hnstest.Latest, l2bridge)
	f.dualStack, f.config.Windows.EnableDSR = true, true
	f.set(1, described{Balanced: true, ExternalIP: true, Pods: pods("local1")})
	f.set(2, described{ExternalLocal: true, ExternalIP: true, Pods: pods("local1")})
	f.set(3, described{Balanced: true, ExternalIP: true, Pods: pods("local1")}, preserveDestination)
	f.sync()
	for address, want := range map[netip.AddrPort]flags{
		at("cluster1", 80): {1, 0}, at("node", 30001): {0, 18}, at("external1", 80): {0, 16}, at("vip1", 80): {0, 16},
		at("cluster2", 80): {1, 0}, at("node", 30002): {1, 18}, at("external2", 80): {1, 16}, at("vip2", 80): {1, 16},
		at("cluster3", 80): {1, 0}, at("node", 30003): {0, 18}, at("external3", 80): {0, 16}, at("vip3", 80): {1, 28},
		at6("cluster1", 80): {3, 0}, at6("node", 30001): {2, 18}, at("vip2", 32002): {0, 0}, at6("vip2", 32002): {2, 0},
	} {
		policy := f.PolicyAt(address)
		expect(t, "flags of "+address.String(), want, flags{policy.Flags, policy.Mappings[0].Flags})
		expect(t, "source of "+address.String(), hnstest.Addr("node", address.Addr().Is6()), policy.SourceVIP)
	}
	f.expectNoEvent()
}

func TestPreserveDestinationKeepsTrafficOnTheNode(t *testing.T) {
	f := newFixture(t, hnstest.Server2022, l2bridge)
	f.set(1, described{Balanced: true, ExternalIP: true, Pods: pods("local1", "remote1")}, preserveDestination)
	f.sync()
	f.expectRoute(at("vip1", 80), "local1")
	f.expectRoute(at("node", 30001), "local1*")
	f.expectRoute(at("external1", 80), "local1* remote1*")
	expect(t, "the pod sees the VIP", true, f.Route(hns.TCP, at("vip1", 80))[0].KeepsDestination)
}

func TestAffinityCoversEveryFrontendButNotProbes(t *testing.T) {
	f := newFixture(t, hnstest.Server2022, l2bridge)
	f.set(1, described{Balanced: true, AffinitySeconds: v1.DefaultClientIPServiceAffinitySeconds, Pods: pods("remote1")})
	f.sync()
	for address, want := range map[netip.AddrPort]bool{at("cluster1", 80): true, at("node", 30001): true, at("vip1", 80): true, at("vip1", healthzPort): false} {
		expect(t, "affinity at "+address.String(), want, f.Route(hns.TCP, address)[0].Sticky)
	}
	f.expectNoEvent()
}

func TestWhatTheHostCannotDoRaisesAnEvent(t *testing.T) {
	both := pods("local1", "remote1")
	dualStack := func(f *fixture) { f.dualStack = true }
	for name, c := range map[string]struct {
		version  hns.Version
		overlay  bool
		prepare  func(*fixture)
		service  described
		edits    []func(*v1.Service)
		mentions string
		// want is where connections to the IPv4 VIP go all the same.
		want string
	}{
		"Local policy without DSR": {
			version: hnstest.Earliest, service: described{ExternalLocal: true, Pods: both},
			mentions: "no direct server return", want: "local1*",
		},
		"DSR in the releases that lack it": {
			version: hns.Version{Major: 10, Minor: 1}, service: described{Balanced: true, Pods: both}, edits: []func(*v1.Service){preserveDestination},
			mentions: "no direct server return", want: "local1*",
		},
		"--enable-dsr": {
			version: hnstest.Earliest, prepare: func(f *fixture) { f.config.Windows.EnableDSR = true }, service: described{Balanced: true, Pods: both},
			mentions: "--enable-dsr", want: "local1* remote1*",
		},
		"affinity": {
			version: hnstest.Server2019, service: described{Balanced: true, AffinitySeconds: 10800, Pods: both},
			mentions: "no session affinity", want: "local1* remote1*",
		},
		"affinity timeout": {
			version: hnstest.Latest, service: described{Balanced: true, AffinitySeconds: 60, Pods: both},
			mentions: "timeoutSeconds", want: "local1* remote1*",
		},
		"source ranges": {
			version: hnstest.Latest, service: described{Balanced: true, SourceRanges: []string{"192.0.2.0/24"}, Pods: both},
			mentions: "loadBalancerSourceRanges", want: "local1* remote1*",
		},
		"SCTP": {
			version: hnstest.Latest, service: described{Balanced: true, Pods: both},
			edits: []func(*v1.Service){func(s *v1.Service) {
				s.Spec.Ports = append(s.Spec.Ports, v1.ServicePort{Name: "sctp", Port: 80, Protocol: v1.ProtocolSCTP})
			}},
			mentions: "SCTP", want: "local1* remote1*",
		},
		"IPv6 on an old HNS": {
			version: hnstest.Server2019, prepare: dualStack, service: described{Balanced: true, Pods: both},
			mentions: "HNS 9.5 lacks it", want: "local1* remote1*",
		},
		"IPv6 on an overlay": {
			version: hnstest.Latest, overlay: true, prepare: dualStack, service: described{Balanced: true, Pods: both},
			mentions: "overlay network lacks it", want: "local1* remote1*",
		},
		"IPv6 on an IPv4 node": {
			version: hnstest.Latest, prepare: func(f *fixture) { f.dualStack, f.node.IPs = true, f.node.IPs[:1] }, service: described{Balanced: true, Pods: both},
			mentions: "no IPv6 address", want: "local1* remote1*",
		},
		"host-network pod": {
			version: hnstest.Latest, prepare: func(f *fixture) { f.node.IPs[0] = addr("local7") }, service: described{Balanced: true, Pods: pods("local7", "remote1")},
			mentions: "Host-network", want: "remote1*",
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, c.version, c.overlay)
			if c.prepare != nil {
				c.prepare(f)
			}
			f.set(1, c.service, c.edits...)
			f.sync()
			f.expectEvent(unsupported, c.mentions)
			f.expectRoute(at("vip1", 80), c.want)
		})
	}
}

func TestMixedTargetPortsUseTheMostCommon(t *testing.T) {
	f := newFixture(t, hnstest.Latest, l2bridge)
	object := f.object(1, described{})
	old := proxycases.Slices(object, nodeName, hnstest.Addr, pods("remote1"))
	renumbered := proxycases.Slices(object, nodeName, hnstest.Addr, pods("remote2", "remote3"))
	renumbered[0].Ports[0].Port = new(int32(9090))
	f.build(object, slices.Concat(old, renumbered))
	f.sync()
	f.expectRoute(at("cluster1", 80), "remote2* remote3*")
	expect(t, "target port", 9090, f.Route(hns.TCP, at("cluster1", 80))[0].To.Port())
	f.expectEvent(unsupported, "port 9090")
}

func TestRemoteEndpointsAreSharedAndGoWithTheirLastUser(t *testing.T) {
	f := newFixture(t, hnstest.Server2022, l2bridge)
	f.set(1, described{Balanced: true, Pods: pods("local1", "remote1")})
	f.set(2, described{Pods: pods("remote1")})
	expect(t, "endpoints made", 1, f.sync().Operations[hnstest.CreateEndpoint])
	made, err := f.Endpoint(f.EndpointOf("remote1"))
	must(t, err)
	expect(t, "MAC address", "02-11-0a-f4-80-01", made.MAC)

	f.remove(1)
	f.sync()
	f.expectRoute(at("cluster2", 80), "remote1*")
	f.remove(2)
	f.sync()
	f.expectContents(3, 0)
	f.expectNoEvent()
}

func TestLocalPodWaitsForItsEndpoint(t *testing.T) {
	f := newFixture(t, hnstest.Server2022, l2bridge)
	f.set(1, described{Pods: pods("local1", "local3")})
	expect(t, "endpoints made", 0, f.sync().Operations[hnstest.CreateEndpoint])
	f.expectRoute(at("cluster1", 80), "local1*")
	f.expectEvent("HNSEndpointMissing", addr("local3").String())

	f.AddPod("local3")
	f.sync()
	f.expectRoute(at("cluster1", 80), "local1* local3*")
}

func TestPodThatKeepsItsAddressGetsItsNewEndpoint(t *testing.T) {
	f := newFixture(t, hnstest.Latest, l2bridge)
	f.set(1, described{Pods: pods("local1")})
	f.sync()
	f.Remove(f.EndpointOf("local1"))
	f.AddPod("local1")
	f.expectRoute(at("cluster1", 80), "lost")
	f.sync()
	f.expectRoute(at("cluster1", 80), "local1*")
}

func TestLocalEndpointReplacesARemoteOneWithItsAddress(t *testing.T) {
	f := newFixture(t, hnstest.Server2019, l2bridge)
	f.set(1, described{Pods: pods("local3 unplaced")})
	f.sync()
	local := f.AddPod("local3")
	f.set(1, described{Pods: pods("local3")})
	f.sync()
	expect(t, "the policy's endpoint", local, f.PolicyAt(at("cluster1", 80)).Endpoints[0])
	f.expectContents(4, 1)
}
