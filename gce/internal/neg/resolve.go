package neg

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/xslices"
)

// resolver makes every decision on the way from the Spec to the Model.
type resolver struct {
	*Service
	plan.Input
	plan.Findings
	model    *Model
	refusals []error

	// own are the Service's groups, oldest first, and published is its status annotation.
	own       []*resource.Object
	published status
	// exposed are the ports that get groups.
	exposed []exposedPort
	// skipped has the endpoints that cannot be attached, by the reason.
	skipped map[skipReason]sets.Set[string]
}

// exposedPort is a port that gets groups.
type exposedPort struct {
	Port
	// name is that of its groups in subnet, which the status annotation lists.
	name, subnet string
}

// place is where one group of a port is. A group takes only the VMs of its zone and subnet.
type place struct{ zone, subnet string }

func (s *Service) resolve(in plan.Input) *resolver {
	r := &resolver{
		Service: s, Input: in, model: &Model{}, refusals: []error{s.Invalid},
		own:       s.cluster.groupsOf(in.State, s.request.Name),
		published: statusOf(s.service),
		skipped:   map[skipReason]sets.Set[string]{},
	}
	r.exposed = r.resolveExposed()
	if r.model.Mode = r.resolveMode(); r.model.Mode == "" {
		r.exposed = nil
	}
	zones, endpoints := r.askedZones(), make([]map[place][]resource.Endpoint, len(r.exposed))
	for i, e := range r.exposed {
		endpoints[i] = r.resolveEndpoints(e)
		for at := range endpoints[i] {
			zones.Insert(at.zone)
		}
	}
	for i, e := range r.exposed {
		r.resolveGroups(e, zones, endpoints[i])
	}
	for _, group := range r.own {
		wanted := slices.ContainsFunc(r.model.Groups, func(g Group) bool { return g.Ref == group.Ref })
		if !wanted && !r.isLeftToIngress(group) {
			r.model.Unwanted = append(r.model.Unwanted, group.Ref)
		}
	}
	r.model.Status = r.resolveStatus(zones)
	r.reportSkipped()
	return r
}

func (r *resolver) refuse(err error) { r.refusals = append(r.refusals, err) }

// resolveExposed gives a port whose name cannot be had, and each port of an invalid Service, the groups that serve it.
func (r *resolver) resolveExposed() []exposedPort {
	serving, ports := r.servingPorts(), []Port{}
	if r.Invalid != nil {
		ports = serving
	}
	for _, port := range r.Spec.Ports {
		if err := r.checkName(port); err != nil {
			r.refuse(err)
			ports = append(ports, xslices.Filter(serving, func(p Port) bool {
				renamed := slices.ContainsFunc(r.Spec.Ports, func(q Port) bool { return q.Name != "" && q.Name == p.Name })
				return p.Number == port.Number && !renamed
			})...)
		} else {
			ports = append(ports, r.withoutGeneratedName(port))
		}
	}
	return xslices.Map(ports, func(port Port) exposedPort {
		name := r.cluster.nameOf(r.request.Name, port, "")
		return exposedPort{port, name, r.subnetFor(name)}
	})
}

// servingPorts returns the ports whose groups the status annotation lists or, should that be lost, have endpoints.
func (r *resolver) servingPorts() []Port {
	names := map[int32]string{}
	for _, group := range r.own {
		number, err := strconv.ParseInt(descriptionOf(group).Port, 10, 32)
		if err == nil && len(r.published.Groups) == 0 && group.Endpoints.Len() > 0 && !isForFurtherSubnet(group) {
			names[int32(number)] = group.Name
		}
	}
	for number, name := range r.published.Groups {
		if r.ownNamed(name) != nil {
			names[number] = name
		}
	}
	var ports []Port
	seen := sets.New[string]()
	for _, number := range slices.Sorted(maps.Keys(names)) {
		if name := names[number]; !seen.Has(name) {
			seen.Insert(name)
			ports = append(ports, r.withoutGeneratedName(Port{number, name}))
		}
	}
	return ports
}

func (r *resolver) withoutGeneratedName(port Port) Port {
	if port.Name == r.cluster.nameOf(r.request.Name, Port{Number: port.Number}, "") {
		port.Name = ""
	}
	return port
}

func (r *resolver) ownNamed(name string) *resource.Object {
	if i := slices.IndexFunc(r.own, func(group *resource.Object) bool { return group.Name == name }); i >= 0 {
		return r.own[i]
	}
	return nil
}

func (r *resolver) checkName(port Port) error {
	if port = r.withoutGeneratedName(port); port.Name != "" && isReserved(port.Name) {
		return diag.Invalidf("the name %s in annotation %s has the form of the generated ones, which another Service may need",
			port.Name, reconcile.NEGAnnotation).WithFix("choose another")
	}
	return r.checkFree(r.cluster.nameOf(r.request.Name, port, ""))
}

// checkFree lets a Service take a name only if nobody has it in any zone, since a load balancer looks for the same name
// in all of them. Whoever has it in one zone keeps it.
func (r *resolver) checkFree(name string) error {
	if r.ownNamed(name) != nil {
		return nil
	}
	for _, ref := range r.cluster.refs(name) {
		if err := r.mayWrite(ref); err != nil {
			return err
		}
		if r.Claims.OthersNeed(r.Owner(), ref) {
			return diag.Errorf(diag.ResourceConflict, "another Service is taking the name %s for its endpoint groups", name).
				WithFix("choose another name in annotation %s", reconcile.NEGAnnotation)
		}
	}
	return nil
}

// mayWrite is the ownership check that every step passes.
func (r *resolver) mayWrite(ref resource.Ref) error {
	if len(ref.Name) > naming.MaxLength {
		return diag.Invalidf("the name of %s, for the nodes of a further subnet, is too long", ref).
			WithFix("choose a name of at most %d characters", naming.MaxLength-subnetDigits-1)
	}
	group := r.State.Get(ref)
	if group == nil || slices.Contains(r.own, group) {
		return nil
	}
	whose := "was not made for a Service of this cluster"
	if service, ours := r.cluster.ServiceOf(group); ours {
		whose = fmt.Sprintf("belongs to Service %.200q", service)
	}
	return diag.Errorf(diag.ResourceConflict, "%s %s", ref, whose).
		WithFix("choose another name in annotation %s, or delete that group", reconcile.NEGAnnotation)
}

// subnetFor returns the subnet of the groups that have name. That cannot change once one exists.
func (r *resolver) subnetFor(name string) string {
	if group := r.ownNamed(name); group != nil {
		return subnetOf(group)
	}
	return nodes.CommonestSubnet(r.Nodes.Nodes, r.cluster.DefaultSubnet)
}

// askedZones returns the zones of the nodes, and those of the annotation.
func (r *resolver) askedZones() sets.Set[string] {
	zones, region := sets.New(r.Spec.Zones...), sets.New(r.cluster.Zones...)
	switch {
	case r.Spec.unreadableZones || !region.Clone().Insert(allZones).IsSuperset(zones):
		r.Report(diag.Warningf("IgnoreZonePreprovisioningAnnotation",
			"The zones in annotation %s are ignored.", reconcile.NEGAnnotation).
			WithFix(`Give a list of zones of region %s, or ["*"].`, r.cluster.Region))
		zones = sets.New[string]()
	case zones.Has(allZones):
		zones = region
	}
	// While the annotation cannot be read, or the cluster has no node, no zone is taken away from the load balancer.
	if r.Invalid != nil || len(r.Nodes.Nodes) == 0 {
		zones = zones.Union(region.Intersection(sets.New(r.published.Zones...)))
	}
	for _, node := range r.Nodes.Nodes {
		zones.Insert(node.VM.Zone)
	}
	return zones
}

// resolveGroups keeps the group of a zone that has lost its nodes, since a load balancer may still name it.
func (r *resolver) resolveGroups(e exposedPort, zones sets.Set[string], endpoints map[place][]resource.Endpoint) {
	places := sets.KeySet(endpoints)
	for zone := range zones {
		places.Insert(place{zone, e.subnet})
	}
	for _, node := range r.Nodes.Nodes {
		places.Insert(place{node.VM.Zone, node.Subnet})
	}
	for _, group := range r.own {
		if at := (place{group.Location, subnetOf(group)}); r.refAt(e, at) == group.Ref {
			places.Insert(at)
		}
	}
	byZone := func(a, b place) int { return cmp.Or(cmp.Compare(a.zone, b.zone), cmp.Compare(a.subnet, b.subnet)) }
	for _, at := range slices.SortedFunc(maps.Keys(places), byZone) {
		ref := r.refAt(e, at)
		if at.subnet == "" {
			r.refuse(diag.Invalidf("there is no subnet for the endpoint groups of port %d", e.Number).
				WithFix("add a node, on a network that is no legacy one"))
			return
		}
		if err := cmp.Or(r.mayWrite(ref), r.checkFree(ref.Name)); err != nil {
			r.refuse(err)
			continue
		}
		if at.subnet != e.subnet {
			r.Report(diag.Warningf("NEGNotListed", "The endpoints of port %d in subnet %s are in the groups named %s, "+
				"which annotation %s has no room for.", e.Number, at.subnet, ref.Name, reconcile.NEGStatusAnnotation).
				WithFix("Add those to the backend service too."))
		}
		slices.SortFunc(endpoints[at], resource.Endpoint.Compare)
		r.model.Groups = append(r.model.Groups, Group{ref, e.Number, at.subnet, slices.Compact(endpoints[at])})
	}
}

func (r *resolver) refAt(e exposedPort, at place) resource.Ref {
	if at.subnet == e.subnet {
		return r.cluster.ref(at.zone, e.name)
	}
	return r.cluster.ref(at.zone, r.cluster.nameOf(r.request.Name, e.Port, at.subnet))
}

// isLeftToIngress recognises a group that ingress-gce may have made for an Ingress, which we do not serve.
func (r *resolver) isLeftToIngress(group *resource.Object) bool {
	return r.Spec.Ingress && descriptionOf(group).Cluster == nil && generatedName.MatchString(group.Name)
}
