package gce_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	ct "github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/proof"
)

// This file is about nodes whose VMs are in instance groups of the cluster's installer.

// setServers makes the VMs of these nodes a regional managed group, and returns its link.
func (w watched) setServers(nodes ...string) string {
	w.Helper()
	var vms []string
	for _, node := range nodes {
		vms = append(vms, "demo-node-"+node)
	}
	link, err := w.Sim.SetRegionalGroup("servers", vms...)
	w.must(err)
	return link
}

// wantInOurGroups compares the members of the cluster's instance groups.
func (w watched) wantInOurGroups(want string) {
	w.Helper()
	var got []string
	for _, summary := range groupSummaries(w.Ours()) {
		_, vms, _ := strings.Cut(summary, " ")
		got = append(got, strings.FieldsFunc(vms, func(r rune) bool { return r == ',' })...)
	}
	wantSameItems(w.T, "VMs in our groups", got, strings.Fields(want)...)
}

func (w watched) refusedWrites() int {
	accepted := func(call gcesim.Call) bool { return call.Err == nil }
	return len(slices.DeleteFunc(w.Sim.Calls(gcesim.Write), accepted))
}

func TestNodesInABalancedRegionalGroupGetEndpointGroups(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.balanceAPIServer(w.setServers("a1", "b1"))
		w.Start()
		w.add("web", ct.Internal)
		w.wantEvent("BackendChosen", "regional instance group servers")
		w.wantBackends(sixNodes)
		if refused := w.refusedWrites(); refused > 0 {
			w.Errorf("%d writes were refused", refused)
		}
		w.remove("web")
	})
}

func TestRegionalGroupThatIsNoBackendCostsNoRead(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.setServers("a1", "b1")
		w.serving(ct.Internal)
		w.wantInOurGroups(sixNodes)
		w.awaitResync()
		for _, call := range w.Sim.Calls(gcesim.Read) {
			if call.Resource.Kind == gcesim.RegionInstanceGroups {
				w.Errorf("a resync calls %s", call)
			}
		}
	})
}

func TestVMThatReplacesOneOfARegionalGroupHoldsUpNoOther(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.Waive(proof.MembersMatch) // The checker expects every node to be a backend.
		w.balanceAPIServer(w.setServers("a1"))
		w.serving(ct.Internal, ct.Classic)
		w.wantWarned("web", "NodesSkipped", "demo-node-a1", "regional instance group servers")

		// The group's size stays the same, so its members are not read again.
		server, worker := w.AddVM("a3", gcesim.Instance{}), w.AddVM("a4", gcesim.Instance{})
		w.RemoveNode("a1")
		w.setServers("a3")
		w.Register(server, worker)
		w.awaitReady("web")
		w.wantInOurGroups("a2 a4 b1 b2 c1 c2")
		time.Sleep(time.Hour)
		if refused := w.refusedWrites(); refused != 1 {
			w.Errorf("%d writes were refused in an hour, want one", refused)
		}
	})
}

func TestVMOfAGroupThatWeMayNotSeeHoldsUpNoOther(t *testing.T) {
	hideGroup := func(w watched) {
		w.Foreign("global/backendServices", `{"name": "ingress", "backends": [{"group": "`+w.setServers("a1", "b1")+`"}]}`)
		w.deny("compute.backendServices.list")
		w.Start()
	}
	watchCase(t, "either kind", proof.Options{}, func(w watched) {
		hideGroup(w)
		w.add("web", ct.Internal)
		w.wantBackends(sixNodes)
	})
	watchCase(t, "in a group of ours that is not attached yet", proof.Options{}, func(w watched) {
		const groups, ours = "zones/us-central1-a/instanceGroups", "k8s-ig--" + ct.ClusterID
		hideGroup(w)
		w.Console(http.MethodPost, groups, `{"name": "`+ours+`"}`)
		w.Console(http.MethodPost, groups+"/"+ours+"/addInstances",
			`{"instances": [{"instance": "zones/us-central1-a/instances/demo-node-a1"}]}`)
		w.Create("web", ct.Internal, ct.Classic)
		w.awaitReady("web")
		w.wantInOurGroups("a2 b2 c1 c2")
		w.wantNoRetry()
	})
	watchCase(t, "classic", proof.Options{}, func(w watched) {
		hideGroup(w)
		w.Create("web", ct.Internal, ct.Classic)
		w.awaitReady("web")
		w.wantInOurGroups("a2 b2 c1 c2")

		// The other load balancer goes, and the VMs are tried again.
		w.Console(http.MethodDelete, "global/backendServices/ingress", "")
		time.Sleep(15 * time.Minute)
		w.wantInOurGroups(sixNodes)
	})
}

func TestNewControlPlaneNodeIsLeftForTheInstallersGroup(t *testing.T) {
	const conf = "node-tags = demo-node\nexternal-instance-groups-prefix = demo"
	controlPlane := func(node *v1.Node) { node.Labels["node-role.kubernetes.io/control-plane"] = "" }
	watch(t, proof.Options{NoNodes: true, Conf: conf}, func(w watched) {
		w.AddNode("a-first", "a-worker")
		w.balanceAPIServer(w.makeGroupByHand("demo-masters", "demo-node-a-first"))
		w.serving(ct.Internal)

		second := w.AddVM("a-second", gcesim.Instance{})
		controlPlane(second)
		w.Register(second)
		w.awaitResync()
		w.Console(http.MethodPost, "zones/us-central1-a/instanceGroups/demo-masters/addInstances",
			`{"instances": [{"instance": "zones/us-central1-a/instances/demo-node-a-second"}]}`)
		w.awaitResync()
		w.wantBackends("a-first a-second", "a-first a-second a-worker")
		w.wantNoWarning()

		// One that is in our group already, as after an upgrade, keeps its connections.
		w.EditNode("a-worker", controlPlane)
		w.awaitResync()
		w.wantOnlyWrites()
	})
	watchCase(t, "an installer without groups", proof.Options{Conf: conf}, func(w watched) {
		w.EditNode("a1", controlPlane)
		w.serving(ct.Internal)
		w.wantInOurGroups(sixNodes)
	})
}
