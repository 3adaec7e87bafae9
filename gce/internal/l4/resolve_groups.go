package l4

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

const (
	// maxExternalEndpoints bounds the nodes of an external Service with policy Local.
	maxExternalEndpoints = 3000
	// drainPoll is how soon to look again at a group that has yet to be emptied.
	drainPoll = time.Second
)

// groupChoice is what decides the groups of a backend service.
type groupChoice struct {
	kind     spec.Backend
	selected []nodes.Node
	// own asks for endpoint groups that no other Service uses.
	own, local, external bool
}

// desiredGroups returns the groups that hold the nodes of a backend service.
func (r *resolver) desiredGroups(choice groupChoice) []Group {
	var groups []Group
	switch {
	case choice.kind == spec.Classic:
		var excluded []ExcludedNode
		groups, excluded = r.instanceGroups()
		r.reportInstanceGroups(groups, excluded, choice.selected)
	case choice.own || choice.local && len(r.Nodes.Nodes) > nodes.MaxEligible:
		return r.groupsDuringOutage(r.endpointGroups(string(r.name), r.ownMembers(choice)), choice, true)
	default:
		groups = r.sharedEndpointGroups()
	}
	groups = r.groupsDuringOutage(groups, choice, false)
	// Keeping a shared group up to date is the cluster's job, so that no Service waits out a long run of node
	// changes. A Service only sees that the group is of some use, and that it is complete before another is detached.
	detaches := slices.ContainsFunc(r.backends(), func(o *resource.Object) bool {
		return slices.ContainsFunc(groupsOf(o), func(ref resource.Ref) bool { return !hasGroup(groups, ref) })
	})
	for i, group := range groups {
		switch have := r.State.Get(group.Ref); {
		case group.Management == Unmanaged:
		case r.cannotBeAttached(have): // It serves nobody yet, so the Service may take VMs out.
		case detaches || have == nil || len(group.Members.except(VMs(have.Members))) == len(group.Members):
			groups[i].Management = AddOnly
		default:
			groups[i].Management, groups[i].Members = ExistenceOnly, nil
		}
	}
	return groups
}

// cannotBeAttached reports whether an unused instance group has a VM that the cloud says another load balancer has.
func (e *existing) cannotBeAttached(group *resource.Object) bool {
	return group != nil && group.Kind == resource.InstanceGroup && !e.State.Used(group.Ref) &&
		group.Members.HasAny(slices.Collect(maps.Keys(e.BalancedElsewhere))...)
}

func hasGroup(groups []Group, ref resource.Ref) bool {
	return slices.ContainsFunc(groups, func(g Group) bool { return g.Ref == ref })
}

// ownMembers chooses the nodes for the Service's own endpoint groups. Under policy Local in a large cluster,
// those are the nodes that have its pods.
func (r *resolver) ownMembers(choice groupChoice) []nodes.Node {
	selected, limit := choice.selected, nodes.MaxEligible
	if !choice.local || len(selected) <= nodes.MaxEligible {
		return nodes.Subset(selected, limit)
	}
	if choice.external {
		limit = maxExternalEndpoints
	}
	if withPods := nodes.Filter(selected, func(node nodes.Node) bool { return r.podNodes.Has(node.Name) }); len(withPods) > 0 {
		return nodes.Subset(withPods, limit)
	}
	if r.podNodes != nil {
		return nodes.Subset(selected, nodes.MaxEligible) // Wherever the first pod lands, the groups will follow.
	}
	// Where the pods are is not known, and the present members may be the only nodes that have one.
	present := membersOf(r.ownOfKind(resource.EndpointGroup))
	kept := nodes.Filter(selected, func(node nodes.Node) bool { return present.Has(node.VM) })
	if len(kept) > 0 && len(selected) > limit {
		return kept
	}
	return nodes.Subset(selected, limit)
}

func (e *existing) sharedEndpointGroups() []Group {
	return e.endpointGroups(e.cluster.ID.Prefix(), e.Nodes.Shared)
}

// endpointGroups sorts nodes into one group for each zone and subnet.
func (e *existing) endpointGroups(prefix string, members []nodes.Node) []Group {
	var groups []Group
	for _, node := range members {
		i := slices.IndexFunc(groups, func(g Group) bool { return g.Ref.Location == node.VM.Zone && g.Subnet == node.Subnet })
		if i < 0 {
			i = len(groups)
			ref := e.cluster.Collection(resource.EndpointGroup, node.VM.Zone).Ref(naming.EndpointGroup(prefix, node.Subnet))
			groups = append(groups, Group{Ref: ref, Subnet: node.Subnet, Management: Exact, Members: VMs{}})
		}
		groups[i].Members[node.VM] = sets.Empty{}
	}
	slices.SortFunc(groups, func(a, b Group) int { return a.Ref.Compare(b.Ref) })
	return groups
}

// attachGroups adds to the Model the groups of a backend service, and returns them: those that are desired,
// and those that have to stay for now. service is nil if it does not exist yet.
func (r *resolver) attachGroups(m *Model, service *resource.Object, desired []Group) []resource.Ref {
	groups := slices.Clone(desired)
	if service != nil {
		for _, ref := range groupsOf(service) {
			switch {
			case hasGroup(desired, ref):
			case len(desired) == 0:
				groups = append(groups, Group{Ref: ref, Management: Unmanaged})
			case !r.isDraining(service, ref, desired[0].Ref):
			case r.ownRefs.Has(ref):
				groups = append(groups, Group{Ref: ref, Management: Exact})
			default:
				groups = append(groups, Group{Ref: ref, Management: Unmanaged}) // The cluster's plan empties it.
			}
		}
	}
	for _, group := range groups {
		if !hasGroup(m.Groups, group.Ref) { // The backend services for TCP and UDP use the same groups.
			m.Groups = append(m.Groups, group)
		}
	}
	return xslices.Map(groups, func(g Group) resource.Ref { return g.Ref })
}

// isDraining reports whether a group that is no longer desired has to stay attached for now. Connections drain
// when a VM leaves a group, but not when a group leaves the backend service.
func (r *resolver) isDraining(service *resource.Object, ref, successor resource.Ref) bool {
	group, timeout := r.State.Get(ref), time.Duration(drainingSecondsOf(service.BackendService))*time.Second
	// A change of kind, or between shared and own groups, moves the same VMs.
	sameVMs := ref.Kind != successor.Kind ||
		ref.Kind == resource.EndpointGroup && r.cluster.IsShared(ref) != r.cluster.IsShared(successor)
	switch {
	case group == nil || !r.isOurs(group) || sameVMs:
		return false
	case r.drainingIn(group).Len() > 0:
		return true // The end of that is a change of nodes, so it needs no recheck.
	case timeout == 0:
		return false
	}
	left := group.EmptySince.Add(timeout).Sub(r.Now)
	if group.Members.Len() > 0 {
		left = drainPoll
	}
	if left > 0 {
		r.Recheck(left)
	}
	return left > 0
}

func (r *resolver) reportInstanceGroups(groups []Group, excluded []ExcludedNode, selected []nodes.Node) {
	const fix = "To use them, set %s to neg."
	if len(excluded) > 0 {
		list := diag.List(xslices.Map(excluded, ExcludedNode.String))
		r.Report(diag.Warningf(diag.NodesSkipped, "Some nodes are not backends: %s.", list).WithFix(fix, spec.BackendKey))
	}
	backends := 0
	for _, group := range groups {
		backends += len(group.Members)
	}
	if backends > nodes.MaxEligible {
		r.Report(diag.Warningf(diag.NodesSkipped,
			"An internal load balancer sends traffic to only %d of its nodes, which may not be those with pods.", nodes.MaxEligible,
		).WithFix(fix, spec.BackendKey))
	}
	if len(groups) == 0 && len(selected) > 0 && !r.cluster.managesGroups() {
		r.Report(diag.Warningf(diag.NoNodes,
			"There is no instance group %s to use, and with SkipIGsManagement, or without --serve-unclassed, we make none.",
			r.cluster.ID.InstanceGroup(),
		).WithFix("Have ingress-gce make them, or set %s to neg.", spec.BackendKey))
	}
}
