package hns_test

import (
	"context"
	"net/netip"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/hns"
	"github.com/gcelb/gcelb/nodeproxy/internal/hns/hnstest"
)

var failure = hnstest.Fault{Code: hnstest.ErrGeneral}

// programmedFixture has three Services, of which the first is balanced.
func programmedFixture(tb testing.TB, version hns.Version) *fixture {
	f := newFixture(tb, version, l2bridge)
	f.set(1, described{Balanced: true, Pods: pods("local1", "remote1")})
	f.set(2, described{Pods: pods("remote2")})
	f.set(3, described{Pods: pods("local2")})
	f.sync()
	return f
}

func TestStartUpChecksHNS(t *testing.T) {
	_, err := hns.Families(hnstest.New(hns.Version{Major: 9, Minor: 1}))
	expectError(t, err, "HNS 9.1 is too old")

	f := newFixture(t, hnstest.Earliest, l2bridge)
	for code, mentions := range map[hns.Code]string{hns.ErrModuleNotFound: "Containers", hns.ErrNotRunning: `service "hns"`} {
		f.FailNext(hnstest.GetVersion, 1, hnstest.Fault{Code: code})
		_, err = hns.Families(f.HNS)
		expectError(t, err, mentions)
	}
	f.config.Scope, f.config.Windows.ForwardHealthCheckVIP = config.ScopeHealth, false
	expectError(t, f.newBackend(), "--forward-healthcheck-vip")
	f.config.Windows.NetworkName = ""
	expectError(t, f.newBackend(), "KUBE_NETWORK")
}

func TestEndpointsChangeInPlaceWhereHNSCan(t *testing.T) {
	for version, inPlace := range map[hns.Version]bool{hnstest.Server2022: false, hnstest.Latest: true} {
		f := programmedFixture(t, version)
		before := f.PolicyAt(at("cluster2", 80)).ID
		f.set(2, described{Pods: pods("remote3")})
		counts := f.sync()
		f.expectRoute(at("cluster2", 80), "remote3*")
		expect(t, "same policy", inPlace, f.PolicyAt(at("cluster2", 80)).ID == before)
		expect(t, "update tried", inPlace, counts.Operations[hnstest.UpdateLoadBalancer] > 0)
	}
}

func TestOtherChangesReplaceThePolicy(t *testing.T) {
	f := programmedFixture(t, hnstest.Latest)
	f.set(1, described{ExternalLocal: true, Pods: pods("local1", "remote1")})
	f.sync()
	f.expectRoute(at("vip1", 80), "local1")
	f.expectRoute(at("vip1", healthzPort), dropped)
}

func TestUnimplementedUpdateIsTriedOnce(t *testing.T) {
	f := programmedFixture(t, hnstest.Latest)
	f.FailNext(hnstest.UpdateLoadBalancer, 100, hnstest.Fault{Code: hns.ErrNotImplemented})
	f.set(1, described{Balanced: true, Pods: pods("remote3")})
	expect(t, "updates", 1, f.sync().Operations[hnstest.UpdateLoadBalancer])
	f.expectRoute(at("vip1", 80), "remote3*")
	f.expectNoEvent()
}

func TestPolicyThatRefusesAnUpdateIsReplaced(t *testing.T) {
	f := programmedFixture(t, hnstest.Latest)
	f.FailNext(hnstest.UpdateLoadBalancer, 100, failure)
	f.set(2, described{Pods: pods("remote3")})
	f.sync()
	f.expectEvent("HNSWriteFailed", at("cluster2", 80).String())
	f.expectRoute(at("cluster2", 80), "remote2*")
	f.resync()
	f.expectRoute(at("cluster2", 80), "remote3*")
}

func TestPolicyRemovedByHandComesBack(t *testing.T) {
	f := programmedFixture(t, hnstest.Server2022)
	f.Remove(f.PolicyAt(at("vip1", 80)).ID)
	expect(t, "writes", 1, f.sync().Writes)
	f.expectRoute(at("vip1", 80), "local1* remote1*")
	expect(t, "times marked unhealthy", 1, f.take().losses)
}

func TestPolicyEditedByHandIsRepaired(t *testing.T) {
	f := programmedFixture(t, hnstest.Server2019)
	edited := f.PolicyAt(at("vip1", 80))
	edited.Flags = hns.FlagDSR
	f.PutLoadBalancer(edited)
	f.resync()
	f.expectRoute(at("vip1", 80), "local1* remote1*")
}

func TestFailedDeletesAreRetriedEvenAfterARestart(t *testing.T) {
	f := programmedFixture(t, hnstest.Server2019)
	f.remove(2)
	f.FailNext(hnstest.DeleteLoadBalancer, 1, failure)
	f.sync()
	f.expectEvent("HNSWriteFailed", "stale policy")
	f.expectRoute(at("cluster2", 80), "remote2*")

	f.restart()
	f.FailNext(hnstest.DeleteEndpoint, 1, failure)
	f.sync()
	f.expectEvent("HNSWriteFailed", "stale endpoint")
	f.expectRoute(at("cluster2", 80), dropped)

	f.sync()
	expect(t, "the pod's endpoint", "", f.EndpointOf("remote2"))
}

func TestRebuiltNetworkIsProgrammedAfresh(t *testing.T) {
	f := programmedFixture(t, hnstest.Server2022)
	f.RemoveNetwork(hnstest.NetworkName)
	f.syncFails("--network-name")
	expect(t, "times marked unhealthy", 1, f.take().losses)

	for range 2 {
		f.BuildNetwork()
		f.sync()
		f.expectRoute(at("vip1", 80), "local1* remote1*")
		f.expectRoute(at("vip1", healthzPort), "host*")
		f.RemoveNetwork(hnstest.NetworkName)
	}
	expect(t, "times marked unhealthy by a rebuild between syncs", 1, f.take().losses)
}

func TestFailedListingIsNotTakenForAbsence(t *testing.T) {
	for _, operation := range []hnstest.Operation{hnstest.GetNetwork, hnstest.EnumerateEndpoints, hnstest.EnumerateLoadBalancers, hnstest.GetEndpoint} {
		f := programmedFixture(t, hnstest.Server2022)
		f.AddPod("local3")
		f.FailNext(operation, 1, hnstest.Fault{Code: hns.ErrNotRunning})
		f.syncFails("0x6b5")
		expect(t, "writes after a failed "+string(operation), 0, f.TakeCounts().Writes+f.sync().Writes)
		expect(t, "times marked unhealthy", 0, f.take().losses)
	}
}

func TestListingSurvivesAnObjectDeletedUnderIt(t *testing.T) {
	f := programmedFixture(t, hnstest.Server2022)
	f.FailNext(hnstest.ListEndpoints, 100, hnstest.Fault{Code: hns.ErrEndpointNotFound})
	expect(t, "writes", 0, f.resync().Writes)
}

func TestSyncStopsWhenHNSDoesAndCatchesUpLater(t *testing.T) {
	f := programmedFixture(t, hnstest.Server2022)
	f.set(1, described{Balanced: true, Pods: pods("remote3", "remote4")})
	f.remove(2)
	f.Inject(func(o hnstest.Operation) hnstest.Fault {
		if o == hnstest.CreateEndpoint {
			return hnstest.Fault{Code: hns.ErrNotRunning, Late: true}
		}
		return hnstest.Fault{}
	})
	f.syncFails("stopped answering")
	expect(t, "endpoints tried", 1, f.TakeCounts().Operations[hnstest.CreateEndpoint])
	f.expectRoute(at("vip1", 80), "local1* remote1*")

	f.Inject(nil)
	f.sync()
	f.expectRoute(at("vip1", 80), "remote3* remote4*")
	f.expectContents(5, 5)
}

func TestPolicyThatHNSRestoresLateIsStillOurs(t *testing.T) {
	f := programmedFixture(t, hnstest.Server2022)
	f.Start(f.PolicyAt(at("cluster3", 80)).ID)
	f.sync()
	f.remove(3)
	f.sync()

	f.Start()
	f.sync()
	f.expectRoute(at("cluster3", 80), dropped)
}

func TestOneRefusedPolicyBlocksNoOther(t *testing.T) {
	f := newFixture(t, hnstest.Server2022, l2bridge)
	for n := range 3 {
		f.set(n, described{Pods: pods("remote1")})
	}
	f.FailNext(hnstest.CreateLoadBalancer, 1, failure)
	f.sync()
	f.expectEvent("HNSWriteFailed", at("cluster0", 80).String())
	f.expectRoute(at("cluster2", 80), "remote1*")
	must(t, testutil.GatherAndCompare(f.registry, strings.NewReader(`
# HELP gcelb_nodeproxy_hns_unprogrammed_frontends Frontends that the last sync could not program in HNS.
# TYPE gcelb_nodeproxy_hns_unprogrammed_frontends gauge
gcelb_nodeproxy_hns_unprogrammed_frontends 1
# HELP gcelb_nodeproxy_hns_writes_total Writes to HNS, by operation and by whether they succeeded.
# TYPE gcelb_nodeproxy_hns_writes_total counter
gcelb_nodeproxy_hns_writes_total{operation="create_endpoint",result="success"} 1
gcelb_nodeproxy_hns_writes_total{operation="create_load_balancer",result="error"} 1
gcelb_nodeproxy_hns_writes_total{operation="create_load_balancer",result="success"} 2
`)))
}

func TestOneRefusedEndpointLeavesTheOtherPodsInUse(t *testing.T) {
	f := newFixture(t, hnstest.Server2022, l2bridge)
	f.set(1, described{Pods: pods("remote1", "remote2")})
	f.FailNext(hnstest.CreateEndpoint, 1, failure)
	f.sync()
	f.expectEvent("HNSWriteFailed", addr("remote1").String())
	f.expectRoute(at("cluster1", 80), "remote2*")
}

func TestNodeIsNotProgrammedWhileHNSRefusesMostServices(t *testing.T) {
	f := newFixture(t, hnstest.Server2022, l2bridge)
	f.sync()
	for n := range 3 {
		f.set(n, described{Pods: pods("remote1")})
	}
	f.FailNext(hnstest.CreateLoadBalancer, 2, failure)
	f.syncFails("most Services (2 of 3)")
	expect(t, "times marked unhealthy", 1, f.take().losses)
	expect(t, "programmed after a restart", false, f.restart())
}

func TestOneRefusedServiceWithManyPoliciesDoesNotFailTheNode(t *testing.T) {
	f := newFixture(t, hnstest.Server2022, l2bridge)
	f.set(1, described{Pods: pods("local1")})
	f.set(2, described{Balanced: true, ExternalIP: true, Pods: pods("remote1")})
	f.FailNext(hnstest.CreateEndpoint, 1, failure)
	f.sync()
	f.expectEvent("HNSWriteFailed", addr("remote1").String())
	f.expectRoute(at("cluster1", 80), "local1*")
}

func TestCancelledSyncStopsWriting(t *testing.T) {
	f := newFixture(t, hnstest.Server2022, l2bridge)
	f.set(1, described{Balanced: true, Pods: pods("local1")})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	f.Inject(func(o hnstest.Operation) hnstest.Fault {
		if o.IsWrite() {
			cancel()
		}
		return hnstest.Fault{}
	})
	expectError(t, f.trySync(ctx), "canceled")
	f.expectContents(3, 1)
}

func TestOtherProgramsObjectsAreLeftAlone(t *testing.T) {
	f := programmedFixture(t, hnstest.Server2022)
	f.AddEndpoint(hnstest.NetworkName, hns.Endpoint{Name: "cni_ep", IPs: []netip.Addr{addr("remote9")}, Remote: true})
	f.foreignPolicy(at("vip1", 443), f.EndpointOf("remote1"), 8443)
	f.set(4, described{Pods: pods("remote9")})
	f.sync()
	clear(f.services)
	f.sync()
	f.expectRoute(at("vip1", 443), "remote1*")
	f.expectContents(5, 1)
	f.expectNoEvent()
}

func TestKubeProxysPoliciesAreTakenOver(t *testing.T) {
	f := newFixture(t, hnstest.Server2022, l2bridge)
	remote := f.AddEndpoint(hnstest.NetworkName, hns.Endpoint{IPs: []netip.Addr{addr("remote1")}, Remote: true, MAC: "02-11-0a-f4-80-01"})
	right := f.foreignPolicy(at("cluster1", 80), remote, 8080)
	for _, name := range []string{"cluster1", "cluster2", "cluster3"} {
		f.foreignPolicy(at(name, 80), f.EndpointOf("local2"), 8080)
	}
	f.set(1, described{Pods: pods("remote1")})
	f.set(2, described{Pods: pods("local1")})
	f.set(3, described{})
	f.sync()
	expect(t, "the policy that was right", right, f.PolicyAt(at("cluster1", 80)).ID)
	f.expectRoute(at("cluster1", 80), "remote1*")
	f.expectRoute(at("cluster2", 80), "local1*")
	f.expectRoute(at("cluster3", 80), dropped)

	clear(f.services)
	f.sync()
	f.expectContents(3, 0)
}

func TestPolicyWithOtherFrontendsIsNotTakenOver(t *testing.T) {
	f := newFixture(t, hnstest.Server2022, l2bridge)
	f.foreignPolicy(at("cluster1", 80), f.EndpointOf("local2"), 8080)
	theirs := f.PolicyAt(at("cluster1", 80))
	theirs.VIPs = append(theirs.VIPs, addr("vip9"))
	f.PutLoadBalancer(theirs)

	f.set(1, described{Pods: pods("local1")})
	expect(t, "writes", 0, f.sync().Writes)
	f.expectEvent("HNSPortInUse", "another program's policy")
}
