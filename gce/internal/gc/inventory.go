package gc

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/neg"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/provider"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/gce/internal/session"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/xslices"
)

// inventory is all that decides what is garbage.
type inventory struct {
	// Input is a copy, from which garbage is removed as it is found.
	plan.Input
	Cluster *l4.Cluster
	negs    neg.Cluster
	// gone is set if the cluster's Services could not be read.
	gone     bool
	services []*v1.Service
	// existingVMs are all of the region's. clusterVMs are known to be, or to have been, the cluster's nodes.
	existingVMs, clusterVMs sets.Set[resource.VM]
	danglingRoutes          []admin.Route
	kept                    []string
}

func (s *inventory) listVMs(ctx context.Context, client *compute.Client, zones []string) error {
	s.existingVMs = sets.New[resource.VM]()
	for _, zone := range zones {
		instances, err := client.Instances(ctx, s.Cluster.Project, zone)
		if err != nil {
			return err
		}
		for _, instance := range instances {
			s.existingVMs.Insert(resource.VM{Zone: zone, Name: instance.Name})
		}
	}
	return nil
}

// garbage returns all of it or, given names, only those load balancers.
func (s *inventory) garbage(names []string) (admin.Garbage, error) {
	g := admin.Garbage{
		Site:          session.SiteOf(s.Cluster),
		Orphans:       []admin.Orphan{},
		Routes:        s.danglingRoutes,
		OtherClusters: s.otherClusters(),
		KeptAddresses: session.KeptAddresses(s.Cluster, s.State),
	}
	orphans, liveVMs := s.findOrphans()
	g.LiveVMs = liveVMs
	negs := s.orphanedNEGs()
	if err := checkNames(slices.Concat(orphans, negs), names); err != nil {
		return admin.Garbage{}, err
	}
	orphans, g.NEGs = onlyNamed(orphans, names), onlyNamed(negs, names)
	for _, r := range g.Resources() {
		s.State.Remove(resource.ParseRef(r.URL))
	}

	s.addOrphans(&g, orphans)
	if len(names) == 0 {
		s.addShared(&g)
	}
	slices.Sort(s.kept)
	g.Kept = slices.Compact(s.kept)
	return g, nil
}

// addOrphans finds the resources of each orphan, and adds it to the part of g that those call for.
func (s *inventory) addOrphans(g *admin.Garbage, orphans []admin.Orphan) {
	for range 2 { // An address that orphans share is free only in the second round.
		for i := range orphans {
			orphans[i].Resources = append(orphans[i].Resources, s.takeDeletions(s.removal(orphans[i]), false)...)
		}
	}
	s.explainKept(orphans)
	for _, orphan := range orphans {
		switch {
		case len(orphan.Resources) == 0:
		case isUnplaced(orphan.Resources):
			g.Unplaced = append(g.Unplaced, orphan.Resources...)
		case onlyAddresses(orphan.Resources):
			g.KeptAddresses = append(g.KeptAddresses, asKept(orphan)...)
		default:
			g.Orphans = append(g.Orphans, orphan)
		}
	}
}

func isNamed(orphan admin.Orphan, name string) bool {
	return name != "" && (name == orphan.Name || name == orphan.Service)
}

func checkNames(orphans []admin.Orphan, names []string) error {
	for _, name := range names {
		if !slices.ContainsFunc(orphans, func(orphan admin.Orphan) bool { return isNamed(orphan, name) }) {
			return fmt.Errorf("the cluster has left no load balancer %.200q behind; "+
				"give a NAMESPACE/NAME that gcelb gc lists, or the name that its resources have", name)
		}
	}
	return nil
}

func onlyNamed(orphans []admin.Orphan, names []string) []admin.Orphan {
	return xslices.Filter(orphans, func(orphan admin.Orphan) bool {
		return len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return isNamed(orphan, name) })
	})
}

// onlyAddresses recognises an address that stayed on purpose without the label of a kept one: because another Service
// was using it, or because it could not be labelled. Deletions that stop half-way leave backends too.
func onlyAddresses(resources []admin.Resource) bool {
	return !slices.ContainsFunc(resources, func(r admin.Resource) bool { return kindOf(r) != resource.Address })
}

func asKept(orphan admin.Orphan) []admin.KeptAddress {
	return xslices.Map(orphan.Resources, func(r admin.Resource) admin.KeptAddress {
		return admin.KeptAddress{Resource: r, Name: resource.ParseRef(r.URL).Name, Service: orphan.Service}
	})
}

// addShared adds the shared resources that nothing uses once the orphans of g are gone.
func (s *inventory) addShared(g *admin.Garbage) {
	g.Shared = s.takeDeletions(s.Cluster.UnusedShared().Plan(s.Input), true)
	if len(provider.L7Ports(s.services)) == 0 {
		g.Shared = append(g.Shared, s.takeDeletions(s.Cluster.L7Firewall(nil, nil).Plan(s.Input), true)...)
	}
	g.Shared = append(g.Shared, s.unusedNEGFirewalls()...)
	if isUnplaced(g.Shared) && (len(g.Unplaced) > 0 || len(g.Orphans)+len(g.NEGs) == 0 && s.mayServeElsewhere()) {
		g.Unplaced, g.Shared = append(g.Unplaced, g.Shared...), nil
	}
}

// isUnplaced recognises all that can be seen of a load balancer from another region, or from another
// project of a Shared VPC. Of those resources, only firewall rules can be deleted while they are in use.
func isUnplaced(resources []admin.Resource) bool {
	return slices.ContainsFunc(resources, func(r admin.Resource) bool { return kindOf(r) == resource.Firewall }) &&
		!slices.ContainsFunc(resources, func(r admin.Resource) bool { return kindOf(r).Scope() != resource.Global })
}

func kindOf(r admin.Resource) resource.Kind { return resource.ParseRef(r.URL).Kind }

// mayServeElsewhere reports whether the cluster may have load balancers, although none is seen here.
func (s *inventory) mayServeElsewhere() bool {
	published := xslices.Filter(s.services, func(service *v1.Service) bool {
		return len(reconcile.Published(service)) > 0
	})
	seen := func(service *v1.Service) bool { return len(session.ForwardingRules(s.State, service)) > 0 }
	return s.gone || len(published) > 0 && !slices.ContainsFunc(published, seen)
}

// explainKept accounts for what is named after an orphan, and stays.
func (s *inventory) explainKept(orphans []admin.Orphan) {
	names := sets.New[naming.LoadBalancer]()
	for _, orphan := range orphans {
		names.Insert(naming.LoadBalancer(orphan.Name))
	}
	for o := range s.State.All() {
		if !names.Has(naming.LoadBalancerOf(o.Ref)) || l4.IsKept(o) {
			continue
		}
		if service := s.serviceAskingFor(o); service != nil {
			s.keepf("%s (%s) is asked for by Service %s", o.Ref, o.IP, admin.NameOf(service))
		} else {
			s.keepf("%s is in use, or its description does not show it to be the orphan's", o.Ref)
		}
	}
}

// removal has the planner remove an orphan, so that its rules of ownership apply.
func (s *inventory) removal(orphan admin.Orphan) plan.Plan {
	namespace, name, _ := strings.Cut(orphan.Service, "/")
	key := types.NamespacedName{Namespace: namespace, Name: name}
	p := (&l4.Service{Cluster: s.Cluster, Name: naming.LoadBalancer(orphan.Name), Key: key}).Plan(s.Input)
	if p.Refusal != nil {
		s.keepf("%s", diag.OneLine(p.Refusal))
	}
	return p
}

// takeDeletions returns the shared or the other resources that p deletes, and removes them from the state.
func (s *inventory) takeDeletions(p plan.Plan, shared bool) []admin.Resource {
	var taken []admin.Resource
	for _, step := range p.Steps {
		o := s.State.Get(step.Ref)
		if step.Verb != resource.Delete || s.Cluster.IsShared(o.Ref) != shared || s.serviceAskingFor(o) != nil {
			continue
		}
		r := admin.Resource{Title: o.String(), URL: o.URL()}
		if o.IP.IsValid() {
			r.IP = o.IP.String()
		}
		taken = append(taken, r)
		s.State.Remove(o.Ref)
	}
	return taken
}

// serviceAskingFor returns a Service that names or publishes o as its address, even if it has no rule on it yet, or nil.
func (s *inventory) serviceAskingFor(o *resource.Object) *v1.Service {
	if o.Address == nil {
		return nil
	}
	for _, service := range xslices.Filter(s.services, eligible.Live) {
		// A mistake elsewhere in the Service does not make the address any less wanted.
		want, _ := spec.Parse(service, spec.Defaults{})
		named := want.IP == o.IP || slices.Contains(want.AddressNames, o.Name)
		if named || slices.Contains(reconcile.Published(service), o.IP) {
			return service
		}
	}
	return nil
}

func (s *inventory) keepf(format string, args ...any) {
	s.kept = append(s.kept, fmt.Sprintf(format, args...))
}

// otherClusters helps an operator who no longer has the cluster to find its ID.
func (s *inventory) otherClusters() []string {
	ids := sets.New[string]()
	for o := range s.State.All() {
		ids.Insert(string(naming.ClusterOf(o)))
	}
	return sets.List(ids.Delete("", string(s.Cluster.ID)))
}
