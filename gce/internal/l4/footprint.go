package l4

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
)

// Footprint is where the load balancers that the cluster would take for its own send traffic.
type Footprint struct {
	VMs sets.Set[resource.VM]
	// Unread are the groups that they use and that the state lacks, as when a zone is down.
	Unread sets.Set[resource.Ref]
	// HasGlobal is set if one of them has a health check or a firewall rule, which a cluster in any region would see.
	HasGlobal bool
}

// Footprint covers the shared groups, and the backends that have the cluster's ID or are named after one of services.
func (c *Cluster) Footprint(state *resource.State, services sets.Set[naming.LoadBalancer]) Footprint {
	f := Footprint{VMs: sets.New[resource.VM](), Unread: sets.New[resource.Ref]()}
	seen := sets.New[resource.Ref]()
	add := func(ref resource.Ref) {
		if o := state.Get(ref); o == nil {
			f.Unread.Insert(ref)
		} else if !seen.Has(ref) {
			seen.Insert(ref)
			f.VMs.Insert(o.Members.UnsortedList()...)
		}
	}
	looksOurs := func(o *resource.Object) bool {
		tied := c.IsShared(o.Ref) || c.isTiedToCluster(o) || services.Has(naming.LoadBalancerOf(o.Ref))
		return tied && !naming.DescriptionOf(o).Excludes(c.ID)
	}
	for o := range state.All() {
		switch kind := o.Kind; {
		case kind == resource.TargetPool, kind == resource.BackendService, kind == resource.InstanceGroup, kind == resource.EndpointGroup:
			if looksOurs(o) {
				for _, ref := range append(groupsOf(o), o.Ref) {
					add(ref)
				}
			}
		case kind == resource.HealthCheck, kind == resource.HTTPHealthCheck, kind == resource.Firewall && !c.IsShared(o.Ref):
			f.HasGlobal = f.HasGlobal || looksOurs(o)
		}
	}
	return f
}

// isTiedToCluster reports whether o has the cluster's ID in its description, or uses a resource that is named after it.
func (c *Cluster) isTiedToCluster(o *resource.Object) bool {
	d := naming.DescriptionOf(o)
	return !d.Excludes(c.ID) && (d.ByGCELB() || slices.ContainsFunc(o.Uses, c.IsShared))
}

// IsBuiltUnderUID reports whether the cloud has anything that was built for the Service under its present UID.
func (s *Service) IsBuiltUnderUID(in plan.Input) bool {
	return slices.ContainsFunc(findExisting(in, s).own, func(o *resource.Object) bool { return s.Name.Covers(o.Ref) })
}

// checkIDUnchanged returns an error if the load balancer only looks absent, because the cluster's ID has changed.
func (e *existing) checkIDUnchanged() error {
	for _, rule := range e.State.NamedAfter(resource.ForwardingRule, string(e.name)) {
		if d := naming.DescriptionOf(rule); d.Service == e.key.String() && d.ByGCELB() && *d.Cluster != e.cluster.ID {
			return diag.Errorf(diag.ResourceConflict, "%s was built for this Service under cluster ID %.80q, but the ID is now %q",
				rule.Ref, *d.Cluster, e.cluster.ID).
				WithFix("restore the ID in ConfigMap kube-system/ingress-uid and restart the controller; " +
					"or, if this cluster is a copy of that one, remove the Service's finalizers")
		}
	}
	return nil
}
