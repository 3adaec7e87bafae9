package l4

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
)

// maxGroupSize is the most VMs that an unmanaged instance group can hold.
const maxGroupSize = 2000

var controlPlaneLabels = []string{"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}

// ExcludedNode is a node that no instance group can take.
type ExcludedNode struct{ Node, Why string }

func (x ExcludedNode) String() string { return x.Node + " " + x.Why }

// ExcludedNodes returns the nodes that no classic internal load balancer can send traffic to.
func ExcludedNodes(cluster *Cluster, in plan.Input) []ExcludedNode {
	_, excluded := (&existing{Input: in, cluster: cluster}).instanceGroups()
	return excluded
}

// AwaitingInstallersGroup returns the control-plane nodes that are left for the installer to put in a group.
func AwaitingInstallersGroup(cluster *Cluster, in plan.Input) []nodes.Node {
	return nodes.Filter(in.Nodes.Nodes, (&existing{Input: in, cluster: cluster}).awaitsInstallersGroup)
}

// instanceGroups returns the instance groups that internal backend services use, and the nodes that are in none.
func (e *existing) instanceGroups() (groups []Group, excluded []ExcludedNode) {
	// A VM can be in only one load-balanced instance group.
	borrowed, elsewhere := sets.New[resource.VM](), map[resource.VM]string{}
	for vm := range e.BalancedElsewhere {
		elsewhere[vm] = "is in another load-balanced instance group, as Compute Engine says"
	}
	for _, kind := range []resource.Kind{resource.InstanceGroup, resource.RegionInstanceGroup} {
		for o := range e.State.OfKind(kind) {
			switch zonal := kind == resource.InstanceGroup; {
			case zonal && e.cluster.IsShared(o.Ref) && e.cluster.managesGroups():
			case zonal && e.cluster.mayBorrow(o.Name) && e.holdsOnlyNodes(o):
				groups = append(groups, Group{Ref: o.Ref, Management: Unmanaged, Members: VMs(o.Members)})
				borrowed = borrowed.Union(o.Members)
			case e.State.Used(o.Ref):
				why := fmt.Sprintf("is in balanced %s", o.Ref)
				for vm := range o.Members {
					elsewhere[vm] = why
				}
			}
		}
	}
	byZone := map[string][]nodes.Node{}
	for _, node := range e.Nodes.Nodes {
		switch why, taken := elsewhere[node.VM]; {
		case borrowed.Has(node.VM):
		case taken:
			excluded = append(excluded, ExcludedNode{node.Name, why})
		case e.cluster.managesGroups() && !e.awaitsInstallersGroup(node):
			byZone[node.VM.Zone] = append(byZone[node.VM.Zone], node)
		}
	}
	for zone, candidates := range byZone {
		group, rest := e.fillGroup(e.cluster.Collection(resource.InstanceGroup, zone).Ref(e.cluster.ID.InstanceGroup()), candidates)
		excluded = append(excluded, rest...)
		if len(group.Members) > 0 {
			groups = append(groups, group)
		}
	}
	slices.SortFunc(groups, func(a, b Group) int { return a.Ref.Compare(b.Ref) })
	slices.SortFunc(excluded, func(a, b ExcludedNode) int { return cmp.Compare(a.Node, b.Node) })
	return groups, excluded
}

// awaitsInstallersGroup reports whether node is a new one of a control plane whose installer keeps groups for
// the API server's load balancer. Once in our group, its VM could not join theirs.
func (e *existing) awaitsInstallersGroup(node nodes.Node) bool {
	prefix := e.cluster.ExternalGroupsPrefix
	if prefix == "" || !slices.ContainsFunc(controlPlaneLabels, node.Labels.Has) {
		return false
	}
	installerHasGroups := false
	for o := range e.State.OfKind(resource.InstanceGroup) {
		isInstallers := strings.HasPrefix(o.Name, prefix) && !e.cluster.IsShared(o.Ref)
		if o.Members.Has(node.VM) && (isInstallers || e.cluster.IsShared(o.Ref)) {
			return false // It is placed already, and taking it out of our group would drop its connections.
		}
		installerHasGroups = installerHasGroups || isInstallers
	}
	return installerHasGroups
}

// holdsOnlyNodes reports whether traffic for a Service may be sent to all of a group.
// OpenShift's control plane group also holds a bootstrap VM that never becomes a node.
func (e *existing) holdsOnlyNodes(o *resource.Object) bool {
	if e.cluster.isClusterGroup(o.Name) {
		return true
	}
	notNodes := o.Members.Difference(nodes.VMs(e.Nodes.Nodes))
	for vm := range notNodes {
		if prefix := e.cluster.NodeInstancePrefix; prefix == "" || !strings.HasPrefix(vm.Name, prefix) {
			return false
		}
	}
	return notNodes.Len() < o.Members.Len()
}

// fillGroup chooses a group's members. All must be in one subnet, and present members go first.
func (e *existing) fillGroup(ref resource.Ref, candidates []nodes.Node) (Group, []ExcludedNode) {
	group := Group{Ref: ref, Subnet: nodes.CommonestSubnet(candidates, e.cluster.DefaultSubnet), Management: Exact, Members: VMs{}}
	var present sets.Set[resource.VM]
	if o := e.State.Get(ref); o != nil && o.Members.Len() > 0 {
		present = o.Members
		group.Subnet = cmp.Or(resource.ParseRef(o.InstanceGroup.Subnetwork).Name, group.Subnet)
	}
	var excluded []ExcludedNode
	for _, node := range slices.Concat(
		nodes.Filter(candidates, func(node nodes.Node) bool { return present.Has(node.VM) }),
		nodes.Filter(candidates, func(node nodes.Node) bool { return !present.Has(node.VM) }),
	) {
		var why string
		switch {
		case node.Subnet != group.Subnet:
			why = fmt.Sprintf("is not in subnet %s like the rest of its zone", group.Subnet)
		case len(group.Members) == maxGroupSize:
			why = fmt.Sprintf("is beyond the %d VMs that an instance group holds", maxGroupSize)
		default:
			group.Members[node.VM] = sets.Empty{}
			continue
		}
		excluded = append(excluded, ExcludedNode{node.Name, why})
	}
	return group, excluded
}
