package gce_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	ct "github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/proof"
)

func TestOddNodesAreFoundOrSkipped(t *testing.T) {
	everyShape(t, func(w watched, shape ct.Edit) {
		w.must(w.Sim.AddSubnet(gcesim.Subnet{Name: "far", Network: "other-network", Range: netip.MustParsePrefix("10.2.0.0/24")}))
		renamed := w.AddVM("a-renamed", gcesim.Instance{})
		renamed.Name, renamed.Labels = "10.128.0.77", nil
		bare := w.AddVM("c-bare", gcesim.Instance{})
		bare.Name, bare.Labels, bare.Spec.ProviderID = "demo-node-c-bare.c.demo-project.internal", nil, ""
		k3s := w.AddVM("a-k3s", gcesim.Instance{})
		k3s.Spec.ProviderID = "k3s://" + k3s.Name
		w.Register(renamed, bare, k3s, w.AddVM("a-far", gcesim.Instance{Subnet: "far"}))
		for name, id := range map[string]string{
			"twin":      "gce://demo-project/us-central1-a/demo-node-a1",
			"on-prem":   "",
			"deleted":   "gce://demo-project/us-central1-a/deleted",
			"abroad":    "gce://demo-project/europe-west1-b/demo-node-a1",
			"strangers": "gce://other-project/us-central1-a/demo-node-a1",
		} {
			w.Register(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.NodeSpec{ProviderID: id}})
		}
		w.Create("web", shape)
		w.Start()
		w.awaitReady("web")
		wantSameItems(w.T, "nodes with problems", slices.Collect(maps.Keys(w.nodeProblems())),
			"demo-node-a-far", "on-prem", "deleted", "abroad", "strangers")
		w.wantBackends(sixNodes, "a-renamed c-bare a-k3s")
	})
}

func TestVMThatVanishesBeforeItsNodeBlocksNobody(t *testing.T) {
	everyShape(t, func(w watched, shape ct.Edit) {
		w.AddNode("a3")
		w.startAndSettle()
		w.must(w.Sim.DeleteInstance("demo-node-a3"))
		w.Create("web", shape)
		w.awaitReady("web")
		w.wantNoRetry()
		w.wantBackends(sixNodes)
	})
}

func TestOnlyTheLocalZoneIsSearchedWithoutMultizone(t *testing.T) {
	watch(t, proof.Options{Conf: "multizone = false"}, func(w watched) {
		for _, node := range []string{"a1", "b1"} {
			w.EditNode(node, func(n *v1.Node) { n.Labels, n.Spec.ProviderID = nil, "" })
		}
		w.RemoveNode("a2", "b2", "c2")
		w.Create("web")
		w.Start()
		w.awaitReady("web")
		wantPhrases(w.T, w.nodeProblems()["demo-node-b1"], "multizone")
		w.wantBackends("a1 c1")
	})
}

func TestZoneThatLosesItsLastNodeKeepsNoGroup(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.RemoveNode("c1", "c2")
		w.adopt(readUpstreamRecording(w.T, "internal-cluster"))
		wantSameItems(w.T, "groups", groupSummaries(w.Ours()), "a/"+clusterGroupName+" a1,a2", "b/"+clusterGroupName+" b1,b2")
	})
}

// groupSummaries reads "a/NAME a1,a2" for each instance group, where a ends the name of its zone.
func groupSummaries(state gcesim.State) []string {
	var lines []string
	for _, group := range state.InstanceGroups {
		var vms []string
		for _, link := range group.Instances {
			vms = append(vms, strings.TrimPrefix(gcesim.KeyOf(link).Name, "demo-node-"))
		}
		lines = append(lines, fmt.Sprintf("%s/%s %s", group.Zone[len(group.Zone)-1:], group.Name, sortedList(vms)))
	}
	return lines
}

func TestLargeClustersAreWrittenInBatches(t *testing.T) {
	watch(t, proof.Options{NoNodes: true, ResyncPeriod: noResync.ResyncPeriod}, func(w watched) {
		var nodes []string
		for i := range 1250 {
			nodes = append(nodes, fmt.Sprint("a", i))
		}
		w.AddNode(nodes...)
		w.Start()
		w.add("external")
		w.add("internal", ct.Internal, ct.Classic)
		w.wantWarned("internal", "NodesSkipped", "250")
		if got := len(w.Backends()); got != 2*1250 {
			w.Errorf("the pool and the group have %d VMs together", got)
		}
		w.RemoveNode(nodes[10:]...)
		w.Settle()

		var batches []string
		for _, call := range w.Sim.Calls(gcesim.Write) {
			var body struct{ Instances []json.RawMessage }
			if json.Unmarshal([]byte(call.Body), &body) == nil && len(body.Instances) > 0 {
				batches = append(batches, fmt.Sprint(call.Method, " ", len(body.Instances)))
			}
		}
		wantSameItems(w.T, "batches", batches,
			"targetPools.insert 200", "targetPools.addInstance 1000", "targetPools.addInstance 50",
			"targetPools.removeInstance 1000", "targetPools.removeInstance 240",
			"instanceGroups.addInstances 1000", "instanceGroups.addInstances 250",
			"instanceGroups.removeInstances 1000", "instanceGroups.removeInstances 240")
	})
}

func TestNodeInAnotherSubnetIsNamedAndLeftOutOfTheGroup(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.serving(ct.Internal)
		w.Register(w.AddVM("a3", gcesim.Instance{Subnet: proof.InnerSubnet}))
		w.AddNode("a4")
		w.awaitReady("web")
		w.wantWarned("web", "NodesSkipped", "demo-node-a3", "subnet")
		w.wantBackends(sixNodes, "a4")
	})
}

// makeGroupByHand makes someone else's instance group in the first zone, and returns its link.
func (w watched) makeGroupByHand(name string, vms ...string) string {
	w.Helper()
	const zone = "zones/us-central1-a/"
	w.Foreign(zone+"instanceGroups", `{"name": "`+name+`"}`)
	for _, vm := range vms {
		w.Console(http.MethodPost, zone+"instanceGroups/"+name+"/addInstances",
			`{"instances": [{"instance": "`+zone+"instances/"+vm+`"}]}`)
	}
	return w.Sim.Config().ZonalKey(gcesim.InstanceGroups, "us-central1-a", name).URL()
}

// balanceAPIServer puts a group behind someone else's backend service.
func (w watched) balanceAPIServer(group string) {
	w.Helper()
	w.Foreign("global/healthChecks", `{"name": "api", "type": "TCP", "tcpHealthCheck": {"port": 6443}}`)
	w.Foreign(inRegion+"backendServices", `{"name": "api", "loadBalancingScheme": "INTERNAL", "protocol": "TCP",
		"healthChecks": ["global/healthChecks/api"], "backends": [{"group": "`+group+`"}]}`)
}

func TestInstallersGroupsAreUsedAndNeverWritten(t *testing.T) {
	const conf = "node-tags = demo-node\nnode-instance-prefix = demo\nexternal-instance-groups-prefix = demo"
	watch(t, proof.Options{NoNodes: true, Conf: conf}, func(w watched) {
		w.AddNode("a-master", "a-worker")
		w.AddVM("a-bootstrap", gcesim.Instance{})
		ct.AddVM(w.T, w.Sim, gcesim.Instance{Name: "database"})
		w.balanceAPIServer(w.makeGroupByHand("demo-masters", "demo-node-a-master", "demo-node-a-bootstrap"))
		w.makeGroupByHand("demo-mixed", "demo-node-a-worker", "database")

		w.Waive(proof.MembersMatch) // The checker expects only nodes to be backends.
		w.serving(ct.Internal)
		w.wantNoWarning()
		wantSameItems(w.T, "groups", groupSummaries(w.Ours()), "a/"+clusterGroupName+" a-worker")
		w.wantBackends("a-master a-bootstrap", "a-master a-bootstrap a-worker")
		w.wantSettled("web")
		w.remove("web")
		w.wantResources()
	})
}

const skipGroupManagement = "alpha-features = SkipIGsManagement"

func TestSkipIGsManagementUsesTheGroupsAsTheyAre(t *testing.T) {
	watch(t, proof.Options{Conf: skipGroupManagement}, func(w watched) {
		w.AddNode("a3")
		w.makeGroupByHand(clusterGroupName, "demo-node-a1")
		w.makeGroupByHand(clusterGroupName+"-1", "demo-node-a2")
		w.Waive(proof.MembersMatch) // The checker expects every node to be a backend.
		w.serving(ct.Internal)
		w.wantBackends("a1 a2")
		w.remove("web")
	})
}

func TestSkipIGsManagementSaysSoIfThereIsNoGroup(t *testing.T) {
	watch(t, proof.Options{Conf: skipGroupManagement}, func(w watched) {
		w.Create("web", ct.Internal)
		w.Start()
		w.AwaitQuiet()
		w.wantWarned("web", "UnAvailableLoadBalancer", "SkipIGsManagement")
	})
}
