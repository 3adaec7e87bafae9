// Package l4 plans passthrough load balancers. It does no I/O.
//
//	Spec --resolve--> Model --diff--> steps
//
// The resolve_*.go files make every decision, and give the Model. The diff*.go files and prune.go compare the
// Model with what exists, and order.go says which step waits for which.
package l4

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/l4/legacy"
	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
)

// Service is the planner for one reconcile of one Service's load balancer, with the shared resources that it
// needs and without those that nothing needs any more.
type Service struct {
	Cluster *Cluster
	Name    naming.LoadBalancer
	Key     types.NamespacedName
	// Spec is nil for an orphan. Invalid says what is wrong with it, if anything.
	Spec    *spec.Spec
	Invalid error
	// Delete is set if the Service should have no load balancer.
	Delete   bool
	Upstream legacy.Reading
	// OnlyIfBuilt leaves the Service to ingress-gce unless it has resources of ours.
	OnlyIfBuilt bool
	// NodesOnly keeps what exists as it is, and only has its backends follow the nodes.
	NodesOnly bool
	// Published are the addresses in the Service's status.
	Published []netip.Addr
	// WasReady is set if its status says that the load balancer has been as this version asks.
	WasReady bool
	// PodNodes are the nodes that run the Service's pods, or nil if that is not known.
	PodNodes sets.Set[string]
	// UnmetPublicSelector is --public-namespaces if the Service's namespace does not match that, and otherwise empty.
	UnmetPublicSelector string
	// PropagationTime is how long a resource that has been replaced stays. The plan then asks to be made again.
	PropagationTime time.Duration
	// Predecessors are the load balancers that it takes over, chosen from FindPredecessors.
	Predecessors []naming.LoadBalancer

	// Model and Status are those of the last plan.
	Model  *Model
	Status Status

	// These two remember what a plan learnt from resources that its own steps then delete. The load
	// balancer's safety does not depend on them.

	// ownedByReference are the resources that only their references showed to be the Service's own.
	ownedByReference sets.Set[resource.Ref]
	// moved are the families whose address is being changed on purpose.
	moved sets.Set[spec.Family]
}

// Status is what is true of a load balancer before the steps of its plan.
type Status struct {
	// Addresses are those that the Service's status should show.
	Addresses []netip.Addr
	// Serving is set once every address has its forwarding rules and firewall rules.
	Serving bool
	// Reshaping is set if steps remain that do more than clean up and follow the nodes.
	Reshaping bool
	// Backend is the target pool or backend service of the first protocol.
	Backend resource.Ref
	// Waiting says which ports other Services, those in WaitingFor, have yet to give up.
	Waiting    error
	WaitingFor []string
	// BlockedBy are the other Services on its addresses, if it waits or is refused for a conflict.
	BlockedBy []types.NamespacedName
	// Elsewhere is set if the load balancer belongs to ingress-gce.
	Elsewhere bool
}

// ForService returns the planner that gives service the load balancer that it asks for.
func (c *Cluster) ForService(service *v1.Service, defaults spec.Defaults) *Service {
	s := &Service{
		Cluster:   c,
		Name:      naming.ForUID(service.UID),
		Key:       types.NamespacedName{Namespace: service.Namespace, Name: service.Name},
		Upstream:  legacy.Read(service),
		Published: reconcile.Published(service),
		WasReady: reconcile.Observed(service) == reconcile.DigestOf(service) &&
			meta.IsStatusConditionTrue(service.Status.Conditions, reconcile.ReadyCondition),
	}
	s.Spec, s.Invalid = spec.Parse(service, defaults)
	return s
}

// ForRemoval returns the planner that deletes the load balancer of service.
func (c *Cluster) ForRemoval(service *v1.Service, defaults spec.Defaults) *Service {
	s := c.ForService(service, defaults)
	s.Delete = true
	return s
}

// Owner implements plan.Planner.
func (s *Service) Owner() plan.Owner { return OwnerFor(s.Name) }

// Plan implements plan.Planner.
func (s *Service) Plan(in plan.Input) plan.Plan {
	e := findExisting(in, s)
	s.Model, s.Status = &Model{}, Status{}
	switch {
	case s.belongsToIngressGCE(e):
		s.Status.Elsewhere = true
		return plan.Plan{}
	case s.Spec == nil:
		return diff(e, s.Model, plan.Findings{})
	case s.Delete:
		return s.planRemoval(e)
	case s.Invalid != nil:
		return s.planUnchanged(e, s.Invalid)
	}
	return s.planSpec(e)
}

func (s *Service) belongsToIngressGCE(e *existing) bool {
	rule := e.get(resource.ForwardingRule, string(s.Name))
	return rule != nil && legacy.IsIngressGCEs(s.Name, rule) || s.OnlyIfBuilt && len(e.own) == 0
}

func (s *Service) planRemoval(e *existing) plan.Plan {
	for _, rule := range e.rules() {
		if !slices.Contains(s.Status.Addresses, rule.IP) {
			s.Status.Addresses = append(s.Status.Addresses, rule.IP)
		}
	}
	r := newResolver(e, s)
	r.Findings = plan.Findings{} // Warnings about the Spec no longer matter.
	s.Model = r.resolveRemoval()
	p := diff(e, s.Model, r.Findings)
	p.Refusal = cmp.Or(p.Refusal, e.checkIDUnchanged())
	return p
}

// planSpec plans what the Spec asks for, unless that is refused.
func (s *Service) planSpec(e *existing) plan.Plan {
	r := newResolver(e, s)
	m, refusal := r.resolve()
	if refusal != nil {
		// Under a changed ID the Service seems to have no load balancer, so any other refusal would mislead.
		return s.planUnchanged(e, cmp.Or(e.checkIDUnchanged(), refusal))
	}
	p := diff(e, e.withDrainingNodes(m), r.Findings)
	// An update of nodes comes this far only to learn whether the Spec would be refused.
	if p.Refusal != nil || s.NodesOnly {
		return s.planUnchanged(e, p.Refusal)
	}
	if refusal := r.checkDependents(m, &p); refusal != nil {
		return s.planUnchanged(e, refusal)
	}
	s.Model, s.moved, s.Status = m, r.moved, statusOf(e, m, p.Steps)
	if s.Status.Waiting != nil {
		s.Status.BlockedBy = r.otherServicesOnAddresses()
	}
	p.NeedsFreshCache, p.Repairs = r.leavesBackend, s.WasReady && s.Status.Reshaping
	r.claimPorts(&p.Claim, m.Frontends)
	return p
}

// planUnchanged keeps what the Service has, with backends that follow the nodes, so that no edit is made by half.
// refusal is nil for an update of nodes whose Spec could be applied.
func (s *Service) planUnchanged(e *existing, refusal error) plan.Plan {
	r := newResolver(e, s)
	s.Model, s.Status.Addresses = r.resolveUnchanged(refusal != nil, s.NodesOnly), s.Published
	p := diff(e, e.withDrainingNodes(s.Model), r.Findings)
	r.claimHeldPorts(&p.Claim, refusal)
	if diag.CodeOf(refusal) == diag.ResourceConflict {
		s.Status.BlockedBy = r.otherServicesOnAddresses()
	}
	if refusal != nil && !s.NodesOnly || s.Invalid != nil {
		p.Refusal = refusal
	}
	return p
}

// HasResources reports whether anything that gcelb made or adopted for the Service still exists. An address that
// stays on purpose does not count. Neither does what upstream built, while that may be running.
func (s *Service) HasResources(in plan.Input) bool {
	return slices.ContainsFunc(findExisting(in, s).own, func(o *resource.Object) bool {
		if o.Address != nil {
			return naming.DescriptionOf(o).ByGCELB() && !IsKept(o) && len(in.State.WithIP(resource.ForwardingRule, o.IP)) == 0
		}
		return naming.DescriptionOf(o).ByGCELB() || !s.Cluster.BesideUpstream
	})
}
