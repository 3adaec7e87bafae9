package admin_test

import (
	"regexp"
	"strings"
	"testing"

	computev1 "google.golang.org/api/compute/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
)

func forgetNetwork(r *cloudtest.Provider) {
	r.Conf = regexp.MustCompile(`(?m)^network-name.*$`).ReplaceAllString(r.Conf, "")
}

func wantNoFinding(t *testing.T, cloud admin.Cloud, text string) {
	t.Helper()
	for _, check := range cloud.RunChecks(t.Context(), admin.OtherControllers{}) {
		if strings.Contains(check.Finding, text) {
			t.Errorf("a check says %q: %+v", text, check)
		}
	}
}

func TestTheNetworkIsFoundWhenAZoneHasLostItsVMs(t *testing.T) {
	r := newProvider(t, cloudtest.Options{})
	forgetNetwork(r)
	if err := r.Sim.DeleteInstance("node-a"); err != nil {
		t.Fatal(err)
	}
	wantCheck(t, cloudOf(t, r), "location", admin.Pass, "network demo-network")
}

func TestDoctorFollowsGCEConfWhenItCannotFindTheNetwork(t *testing.T) {
	t.Run("no firewall rules", func(t *testing.T) {
		r := newProvider(t, cloudtest.Options{Conf: "firewall-rules-management = Disabled"})
		forgetNetwork(r)
		r.Sim.Deny(r.Sim.Config().Project, "compute.instances.list", "compute.firewalls.create")
		wantCheck(t, cloudOf(t, r), "permissions", admin.Fail, "compute.instances.list")
		wantNoFinding(t, cloudOf(t, r), "compute.firewalls.create")
	})
	t.Run("Shared VPC", func(t *testing.T) {
		r := newProvider(t, cloudtest.Options{Sim: func(c *gcesim.Config) { c.HostProject = "host" }})
		forgetNetwork(r)
		r.Sim.Deny(r.Sim.Config().Project, "compute.instances.list", "compute.firewalls.create")
		wantCheck(t, cloudOf(t, r), "permissions", admin.Fail, "compute.instances.list")
		wantNoFinding(t, cloudOf(t, r), "compute.firewalls.create")
	})
}

func TestDoctorNamesAControlPlaneNodeThatIsInNoGroup(t *testing.T) {
	r := newProvider(t, cloudtest.Options{Conf: "external-instance-groups-prefix = demo"})
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	addNode(t, r, gcesim.Instance{Name: "third-master", Zone: zoneA, Tags: []string{cloudtest.NodeTag}})
	_, err := cloudtest.ControlPlane(t).Client.CoreV1().Nodes().Patch(t.Context(), "third-master", types.MergePatchType,
		[]byte(`{"metadata":{"labels":{"node-role.kubernetes.io/control-plane":""}}}`), metav1.PatchOptions{})
	must(err)
	config, groups := r.Sim.Config(), r.Sim.Console().InstanceGroups
	_, err = groups.Insert(config.Project, zoneA, &computev1.InstanceGroup{Name: "demo-masters", Network: "global/networks/" + config.Network}).Do()
	must(err)
	wantCheck(t, cloudOf(t, r), "nodes", admin.Warn, "third-master")

	_, err = groups.AddInstances(config.Project, zoneA, "demo-masters", &computev1.InstanceGroupsAddInstancesRequest{
		Instances: []*computev1.InstanceReference{{Instance: "zones/" + zoneA + "/instances/third-master"}},
	}).Do()
	must(err)
	wantNoFinding(t, cloudOf(t, r), "third-master")
}
