package l4

import (
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/xslices"
)

// A Service that is restored from a backup has a new UID, and so its load balancer has a new name. The one that was
// built for the same namespace and name is its predecessor. The Service takes over that one's address, and the rest is deleted.

// Predecessor is a load balancer that a Service could take over.
type Predecessor struct {
	Name naming.LoadBalancer
	// VMs are its backends. They tell whether it serves a copy of this cluster.
	VMs sets.Set[resource.VM]
	// HasNodes is set if one of them is a node that may be a backend.
	HasNodes bool
	// Unread is set if VMs lacks those of a group that could not be read.
	Unread bool
}

// FindPredecessors returns the load balancers that the Service could take over. One that serves, or is being deleted,
// only finishes with the one whose address it is on: an orphan is otherwise left to gcelb gc.
func (s *Service) FindPredecessors(in plan.Input) []Predecessor {
	e := findExisting(in, s)
	traces := e.ownOfKind(resource.Address)
	if !s.Delete {
		traces = append(traces, e.namesakesToReplace(s.Spec.Families)...)
	}
	names := sets.New(xslices.Map(traces, func(o *resource.Object) naming.LoadBalancer { return naming.LoadBalancerOf(o.Ref) })...)
	var found []Predecessor
	for _, name := range sets.List(names.Delete("", s.Name)) {
		// A Service that the controller has seen go keeps its claim until its load balancer is deleted.
		if _, claimed := in.Claims.Of(OwnerFor(name)); claimed {
			continue
		}
		old := s.findExistingOf(in, name)
		vms := BackendVMs(in.State, old.backends()...)
		hasNodes := slices.ContainsFunc(in.Nodes.Nodes, func(node nodes.Node) bool { return vms.Has(node.VM) })
		// What upstream builds under policy Local shares nothing with the cluster but its VMs.
		if slices.ContainsFunc(old.own, e.cluster.isTiedToCluster) || hasNodes {
			unread := slices.ContainsFunc(old.backends(), func(backend *resource.Object) bool {
				return slices.ContainsFunc(groupsOf(backend), func(ref resource.Ref) bool { return in.State.Get(ref) == nil })
			})
			found = append(found, Predecessor{name, vms, hasNodes, unread})
		}
	}
	return found
}

// namesakesToReplace returns the forwarding rules and backends of the Service's namespace and name, or none if it serves
// all of families. If it serves one, only a rule of the other counts: the takeover may have stopped half-way.
func (e *existing) namesakesToReplace(families []spec.Family) []*resource.Object {
	unserved := xslices.Filter(families, func(family spec.Family) bool {
		return !slices.ContainsFunc(e.rules(), func(rule *resource.Object) bool { return spec.FamilyOf(rule.IP) == family })
	})
	if len(unserved) == 0 {
		return nil
	}
	quotedKey, isNew := `"`+e.key.String()+`"`, len(e.rules()) == 0
	var found []*resource.Object
	for _, kind := range []resource.Kind{resource.ForwardingRule, resource.TargetPool, resource.BackendService} {
		for o := range e.State.OfKind(kind) {
			inTheWay := isNew || o.ForwardingRule != nil && slices.Contains(unserved, spec.FamilyOf(o.IP))
			if inTheWay && strings.Contains(o.Description, quotedKey) {
				found = append(found, o)
			}
		}
	}
	return found
}

// findExistingOf returns what exists of another load balancer that was built for the Service's namespace and name.
func (s *Service) findExistingOf(in plan.Input, name naming.LoadBalancer) *existing {
	return findExisting(in, &Service{Cluster: s.Cluster, Name: name, Key: s.Key})
}

// inheritLoadBalancers lets the Service delete the resources of its predecessors. They do not count as its own, so
// that nothing new is built on them.
func (e *existing) inheritLoadBalancers(s *Service) {
	e.hasPredecessor = len(s.Predecessors) > 0
	for _, name := range s.Predecessors {
		for _, o := range s.findExistingOf(e.Input, name).own {
			if !e.ownRefs.Has(o.Ref) {
				e.inherited = append(e.inherited, o)
				e.ownRefs.Insert(o.Ref)
			}
		}
	}
}

func (e *existing) inheritedOfKind(kinds ...resource.Kind) []*resource.Object {
	return xslices.Filter(e.inherited, func(o *resource.Object) bool { return slices.Contains(kinds, o.Kind) })
}

// inheritedOn returns the predecessors' resources of kind that have an address of family.
func (e *existing) inheritedOn(family spec.Family, kind resource.Kind) []*resource.Object {
	return xslices.Filter(e.inheritedOfKind(kind), func(o *resource.Object) bool { return o.IP.IsValid() && spec.FamilyOf(o.IP) == family })
}

// takesOver reports whether a predecessor is on ip. Between the deletion of its forwarding rules and the creation of
// the Service's, only the Service's firewall rule shows that.
func (e *existing) takesOver(ip netip.Addr) bool {
	isOnIP := func(rule *resource.Object) bool { return rule.IP == ip }
	return e.hasPredecessor && (slices.ContainsFunc(e.inheritedOfKind(resource.ForwardingRule), isOnIP) || e.portRecord(ip) != nil)
}

// retireInheritedRules has the predecessors' forwarding rules make way. A rule cannot be renamed, and upstream
// would not find one under the old name.
func (r *resolver) retireInheritedRules(f *Frontend) {
	for _, rule := range r.inheritedOn(f.Family, resource.ForwardingRule) {
		f.Retired = append(f.Retired, RetiredRule{Ref: rule.Ref, Cause: ServiceRestored})
		f.Live = f.Live || rule.IP == f.IP
	}
}
