package doctor

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/provider"
	"github.com/gcelb/gcelb/gce/internal/session"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

// maxSkippedNodes is how many skipped nodes are listed.
const maxSkippedNodes = 5

func (c *checker) checkNodes(set *nodes.Set) {
	if len(set.Nodes) == 0 {
		c.add(topicNodes, admin.Fail, fmt.Sprintf("none of the %d nodes can be a backend", len(c.nodes)),
			"add a node that has a VM and no label "+v1.LabelNodeExcludeBalancers)
	} else {
		c.passf(topicNodes, "%d of %d can be backends", len(set.Nodes), len(c.nodes))
	}
	skipped := xslices.Filter(set.Problems, func(p nodes.Problem) bool {
		return !slices.ContainsFunc(set.Nodes, func(node nodes.Node) bool { return node.Name == p.Node })
	})
	for _, p := range skipped[:min(len(skipped), maxSkippedNodes)] {
		c.add(topicNodes, admin.Warn, p.Node+": "+p.Message, "correct the Node, or delete it if its VM is gone")
	}
	if more := len(skipped) - maxSkippedNodes; more > 0 {
		c.add(topicNodes, admin.Warn, fmt.Sprintf("%d more nodes are skipped", more),
			"fix those above, and run this again")
	}
}

// checkInstallersGroups names the nodes that the controller waits for. That raises no event, since it is normal for a new node.
func (c *checker) checkInstallersGroups(s *session.Session) {
	waiting := l4.AwaitingInstallersGroup(&s.Cluster, s.Engine.Snapshot())
	if len(waiting) == 0 {
		return
	}
	names := diag.List(xslices.Map(waiting, func(node nodes.Node) string { return node.Name }))
	c.add(topicNodes, admin.Warn, "these control-plane nodes are in no instance group, so no classic internal load balancer reaches them: "+names,
		fmt.Sprintf("unless the installer is about to, add each VM to a group whose name begins with %s, or give its Node the label %s",
			s.Cluster.ExternalGroupsPrefix, v1.LabelNodeExcludeBalancers))
}

func (c *checker) checkTags(site provider.Site, set *nodes.Set) {
	grade := admin.Warn
	if len(set.Untagged) == len(set.Nodes) {
		grade = admin.Fail
	}
	configured, untagged := site.Locator.Tags, diag.List(set.Untagged)
	switch {
	case !site.Cluster.ManageFirewalls:
		c.passf(topicTags, "not needed, since firewall-rules-management is Disabled")
	case len(set.Nodes) == 0:
	case len(set.Untagged) == 0:
		c.passf(topicTags, "firewall rules target the VMs tagged %s", diag.List(set.Tags))
	case len(configured) == 0:
		c.add(topicTags, grade, "firewall rules cannot reach "+untagged+": no network tag begins the VM's name",
			"set node-tags in gce.conf to a tag that all nodes have, and no other VM")
	default:
		first := slices.IndexFunc(set.Nodes, func(node nodes.Node) bool { return node.VM.Name == set.Untagged[0] })
		vm := set.Nodes[first].VM
		command := fmt.Sprintf("gcloud compute instances add-tags %s --project=%s --zone=%s --tags=%s",
			vm.Name, site.Cluster.Project, vm.Zone, configured[0])
		c.add(topicTags, grade, "firewall rules do not reach "+untagged+": node-tags lists only "+diag.List(configured),
			"correct node-tags, or tag each VM: "+command)
	}
}

// checkSubnets asks the planner where it would put a new internal load balancer.
func (c *checker) checkSubnets(s *session.Session) {
	sample := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{
			UID:         uuid.NewUUID(),
			Annotations: map[string]string{string(spec.TypeKey): "Internal"},
		},
		Spec: v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 80}}},
	}
	planner, _ := s.PlannerFor(sample)
	planner.OnlyIfBuilt = false
	cluster := s.Cluster
	cluster.ManageFirewalls = false // Tags have a check of their own.
	planner.Cluster = &cluster
	switch p := planner.Plan(s.Engine.Snapshot()); {
	case p.Refusal != nil:
		c.addError(topicSubnets, admin.Warn, fmt.Errorf("internal load balancers will fail: %w", p.Refusal),
			"correct that before you create one")
	case cluster.LegacyNetwork:
		c.passf(topicSubnets, "a legacy network has none")
	default:
		c.passf(topicSubnets, "internal addresses come from %s", planner.Model.Subnet.Ref)
	}
}
