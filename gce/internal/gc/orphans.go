package gc

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/xslices"
)

// findOrphans returns the load balancers whose Services are gone, as yet without their resources. For a cluster that
// is gone it also returns those of its VMs that still exist.
func (s *inventory) findOrphans() (orphans []admin.Orphan, liveVMs []string) {
	live := sets.New[naming.LoadBalancer]()
	for _, service := range xslices.Filter(s.services, eligible.Live) {
		live.Insert(naming.ForUID(service.UID))
	}
	orphans = s.describedOrphans(live)
	if s.gone {
		liveVMs = s.inferClusterVMs(orphans)
	}
	for _, orphan := range orphans {
		live.Insert(naming.LoadBalancer(orphan.Name))
	}
	return append(slices.DeleteFunc(orphans, s.belongsToCopy), s.orphanedPools(live)...), liveVMs
}

// describedOrphans returns those that the controller would report.
func (s *inventory) describedOrphans(live sets.Set[naming.LoadBalancer]) []admin.Orphan {
	var orphans []admin.Orphan
	for _, found := range s.Cluster.Orphans(s.State, live) {
		orphan := admin.Orphan{Name: string(found.Name), Service: found.Service}
		orphan.Evidence = "its description has the cluster's ID"
		for _, ref := range found.Resources {
			o := s.State.Get(ref)
			if i := slices.IndexFunc(o.Uses, s.Cluster.IsShared); i >= 0 && !naming.DescriptionOf(o).ByGCELB() {
				orphan.Evidence = "it uses the cluster's " + o.Uses[i].String()
			}
		}
		orphans = append(orphans, orphan)
	}
	return orphans
}

// orphanedPools finds what upstream built for external Services with policy Local. Those share
// nothing with the cluster but its VMs, and a VM is in only one cluster.
func (s *inventory) orphanedPools(known sets.Set[naming.LoadBalancer]) []admin.Orphan {
	var orphans []admin.Orphan
	for pool := range s.State.OfKind(resource.TargetPool) {
		name, description := naming.LoadBalancerOf(pool.Ref), naming.DescriptionOf(pool)
		ownCheck := slices.ContainsFunc(pool.Uses, name.Covers)
		byUpstream := string(name) == pool.Name && description.Service != "" && !description.ByGCELB()
		if !byUpstream || !ownCheck || known.Has(name) {
			continue
		}
		switch ours := pool.Members.Intersection(s.clusterVMs); {
		case pool.Members.Difference(ours).Intersection(s.existingVMs).Len() > 0:
		case ours.Len() > 0:
			evidence := "it sends traffic to the cluster's VM " + slices.MinFunc(ours.UnsortedList(),
				resource.VM.Compare).Name
			orphans = append(orphans, admin.Orphan{Name: pool.Name, Service: description.Service, Evidence: evidence})
		default:
			s.keepf("load balancer %s (%s) has no VM left, but nothing ties it to this cluster", name,
				description.Service)
		}
	}
	slices.SortFunc(orphans, func(a, b admin.Orphan) int { return cmp.Compare(a.Name, b.Name) })
	return orphans
}

// inferClusterVMs learns the VMs of a cluster that is gone from its load balancers, and returns those that still exist.
func (s *inventory) inferClusterVMs(orphans []admin.Orphan) (existing []string) {
	vms := sets.New[resource.VM]()
	for _, orphan := range orphans {
		vms = vms.Union(s.vmsBehind(orphan))
	}
	for o := range s.State.All() {
		if s.Cluster.IsShared(o.Ref) {
			vms = vms.Union(o.Members)
		}
	}
	for _, groups := range s.standaloneNEGs() {
		vms = vms.Union(vmsIn(groups))
	}
	// A VM that exists may be another of the same name, in a cluster that was built in this one's place.
	s.clusterVMs = vms.Difference(s.existingVMs)
	for vm := range vms.Intersection(s.existingVMs) {
		existing = append(existing, vm.Name)
	}
	slices.Sort(existing)
	return existing
}

func (s *inventory) vmsBehind(orphan admin.Orphan) sets.Set[resource.VM] {
	vms := sets.New[resource.VM]()
	for _, kind := range []resource.Kind{resource.TargetPool, resource.BackendService} {
		for _, backend := range s.State.NamedAfter(kind, orphan.Name) {
			vms = vms.Union(l4.BackendVMs(s.State, backend))
		}
	}
	return vms
}

// belongsToCopy recognises the load balancer of another cluster with the same ID, as one restored from a backup has.
func (s *inventory) belongsToCopy(orphan admin.Orphan) bool {
	isCopy := s.servesOnlyOthers(s.vmsBehind(orphan))
	if isCopy {
		s.keepf("load balancer %s (%s) has this cluster's ID, but its VMs are not this cluster's nodes", orphan.Name,
			orphan.Service)
	}
	return isCopy
}

// servesOnlyOthers reports whether some of vms exist, and none of those is the cluster's.
func (s *inventory) servesOnlyOthers(vms sets.Set[resource.VM]) bool {
	vms = vms.Intersection(s.existingVMs)
	return !s.gone && vms.Len() > 0 && vms.Intersection(s.clusterVMs).Len() == 0
}
