package l4

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/resource"
)

// Orphan is what is left of a load balancer whose Service is gone.
type Orphan struct {
	Name naming.LoadBalancer
	// Service is the namespace and name that the Service had, if a resource records them.
	Service   string
	Resources []resource.Ref
}

// Orphans returns the load balancers of the cluster that belong to none of live, sorted by name.
// What upstream built has no cluster in its description, and counts if it uses the cluster's shared resources.
func (c *Cluster) Orphans(state *resource.State, live sets.Set[naming.LoadBalancer]) []Orphan {
	found, ours := map[naming.LoadBalancer]*Orphan{}, sets.New[naming.LoadBalancer]()
	for o := range state.All() {
		name := naming.LoadBalancerOf(o.Ref)
		if name == "" || live.Has(name) {
			continue
		}
		d := naming.DescriptionOf(o)
		if d.Excludes(c.ID) || IsKept(o) || o.Address != nil && isInUseByLive(state, o, live) {
			continue
		}
		if c.isTiedToCluster(o) {
			ours.Insert(name)
		}
		if heir := heirOf(state, o); heir != "" {
			name = heir
			ours.Insert(heir)
		}
		if live.Has(name) { // An heir has no forwarding rule while that is being replaced.
			continue
		}
		if found[name] == nil {
			found[name] = &Orphan{Name: name}
		}
		found[name].Resources = append(found[name].Resources, o.Ref)
		if d.Service != o.Name {
			found[name].Service = cmp.Or(found[name].Service, d.Service)
		}
	}
	var orphans []Orphan
	for _, name := range sets.List(ours.Intersection(sets.KeySet(found))) {
		slices.SortFunc(found[name].Resources, resource.Ref.Compare)
		orphans = append(orphans, *found[name])
	}
	return orphans
}

// isInUseByLive recognises an address that outlived its Service because another Service shares it.
func isInUseByLive(state *resource.State, address *resource.Object, live sets.Set[naming.LoadBalancer]) bool {
	return slices.ContainsFunc(state.WithIP(resource.ForwardingRule, address.IP), func(rule *resource.Object) bool {
		return live.Has(naming.LoadBalancerOf(rule.Ref))
	})
}

// heirOf returns the load balancer that has inherited o, if that is an address of an earlier one, and otherwise "".
func heirOf(state *resource.State, o *resource.Object) naming.LoadBalancer {
	if o.Address == nil {
		return ""
	}
	d := naming.DescriptionOf(o)
	if !d.ByGCELB() {
		return ""
	}
	for _, rule := range state.WithIP(resource.ForwardingRule, o.IP) {
		if user := naming.DescriptionOf(rule); user.Service == d.Service && user.ByGCELB() && !user.Excludes(*d.Cluster) {
			return naming.LoadBalancerOf(rule.Ref)
		}
	}
	return naming.LoadBalancerOf(resource.Ref{Name: o.Address.Labels[spec.OwnerLabel]})
}
