package l4

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/firewall"
	"github.com/gcelb/gcelb/gce/internal/l4/legacy"
	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

// existing is what exists, as one owner sees it. It does not change once made.
type existing struct {
	plan.Input
	cluster *Cluster
	owner   plan.Owner
	// propagationTime is how long a resource that has been replaced stays.
	propagationTime time.Duration
	// The rest is zero if the owner is the cluster.
	name      naming.LoadBalancer
	key       types.NamespacedName
	published []netip.Addr
	// own are the resources that belong to the Service alone, whatever it asks for today.
	own []*resource.Object
	// inherited are those of its predecessors. ownRefs has both.
	inherited []*resource.Object
	ownRefs   sets.Set[resource.Ref]
	// hasPredecessor stays set for the rest of a reconcile when the last of inherited has gone.
	hasPredecessor bool
}

// ownKinds are the kinds that are named after a load balancer, firewall rules aside. Referrers come before
// what they refer to, because a reference from an own resource can prove ownership.
var ownKinds = []resource.Kind{
	resource.ForwardingRule, resource.Address, resource.TargetPool, resource.BackendService, resource.EndpointGroup,
	resource.HTTPHealthCheck, resource.HealthCheck, resource.RegionHealthCheck,
}

func findExisting(in plan.Input, s *Service) *existing {
	e := &existing{
		Input: in, cluster: s.Cluster, owner: s.Owner(), name: s.Name, key: s.Key, published: s.Published,
		ownRefs: sets.New[resource.Ref](), propagationTime: s.PropagationTime,
	}
	var candidates []*resource.Object
	for _, kind := range ownKinds {
		candidates = append(candidates, in.State.NamedAfter(kind, string(s.Name))...)
	}
	for _, name := range s.Name.Firewalls() {
		if o := e.get(resource.Firewall, name); o != nil {
			candidates = append(candidates, o)
		}
	}
	for _, o := range candidates {
		switch d := naming.DescriptionOf(o); {
		case d.Excludes(e.cluster.ID), d.Service != "" && d.Service != e.key.String() && d.Service != o.Name:
			continue
		case d.Service != "", d.ByGCELB(), legacy.IsUndescribed(e.name, o):
		case s.ownedByReference.Has(o.Ref), e.isOwnedByReference(o):
			s.ownedByReference = sets.New(o.Ref).Union(s.ownedByReference)
		default:
			continue
		}
		e.own = append(e.own, o)
		e.ownRefs.Insert(o.Ref)
	}
	e.inheritAddresses(s)
	e.inheritLoadBalancers(s)
	return e
}

// isOwnedByReference recognises a resource whose description someone has overwritten, by its place in the
// load balancer.
func (e *existing) isOwnedByReference(o *resource.Object) bool {
	usedByOwn := slices.ContainsFunc(slices.Collect(e.State.Users(o.Ref)), func(user *resource.Object) bool {
		return e.ownRefs.Has(user.Ref)
	})
	switch o.Kind {
	case resource.Firewall:
		isFor := func(ip netip.Addr) bool { return firewall.IsOnlyFor(o.Firewall, ip) }
		return slices.ContainsFunc(e.published, isFor) ||
			slices.ContainsFunc(e.own, func(holder *resource.Object) bool { return isFor(holder.IP) })
	case resource.BackendService:
		return usedByOwn || slices.ContainsFunc(groupsOf(o), e.cluster.IsShared)
	default:
		return usedByOwn && isHealthCheck(o.Ref) // Descriptions of the other kinds cannot be changed.
	}
}

// isOurs decides whether we may change or delete o: it is either the Service's own, or shared by the cluster.
// The name has to be one that we would give, and the description must not contradict it.
func (e *existing) isOurs(o *resource.Object) bool {
	if !e.cluster.IsShared(o.Ref) {
		return e.ownRefs.Has(o.Ref)
	}
	d := naming.DescriptionOf(o)
	namesNoService := d != naming.Description{} && (d.Service == "" || d.Service == o.Name)
	return !d.Excludes(e.cluster.ID) && (o.Description == "" || namesNoService)
}

// mayWrite is the ownership check that every step passes.
func (e *existing) mayWrite(ref resource.Ref) error {
	if o := e.State.Get(ref); o != nil && !e.isOurs(o) {
		owner := naming.WithOwner(o)
		if id := naming.ClusterOf(o); id != "" && id != e.cluster.ID {
			owner += fmt.Sprintf(" in cluster %.80q", id)
		}
		return diag.Errorf(diag.ResourceConflict, "%s has a name that this load balancer needs, but its description "+
			"does not show it to belong to this Service in cluster %q", owner, e.cluster.ID,
		).WithFix("delete it if it is not in use, or restore ConfigMap kube-system/ingress-uid if the cluster's ID has changed")
	}
	if len(ref.Name) > naming.MaxLength {
		return diag.Invalidf("the cluster ID %q is too long for the name of %s; the limit is %d characters in all",
			e.cluster.ID, ref, naming.MaxLength)
	}
	return nil
}

// describe returns the description for a new resource.
func (e *existing) describe(ref resource.Ref) string {
	switch {
	case ref.Kind == resource.HTTPHealthCheck:
		return e.cluster.ID.Describe(naming.Description{Service: ref.Name}) // As upstream does.
	case e.cluster.IsShared(ref):
		return e.cluster.ID.Describe(naming.Description{})
	}
	return e.cluster.ID.Describe(naming.Description{Service: e.key.String()})
}

func (e *existing) get(kind resource.Kind, name string) *resource.Object {
	return e.State.Get(e.cluster.ref(kind, name))
}

func (e *existing) ownOfKind(kinds ...resource.Kind) []*resource.Object {
	return slices.DeleteFunc(slices.Clone(e.own), func(o *resource.Object) bool { return !slices.Contains(kinds, o.Kind) })
}

func (e *existing) rules() []*resource.Object { return e.ownOfKind(resource.ForwardingRule) }

// backends returns the Service's own target pools and backend services, and the shared ones that its rules use.
func (e *existing) backends() []*resource.Object {
	backends := e.ownOfKind(resource.TargetPool, resource.BackendService)
	for _, rule := range e.rules() {
		target := e.State.Get(rule.Target())
		if target != nil && e.cluster.IsShared(target.Ref) && !slices.Contains(backends, target) {
			backends = append(backends, target)
		}
	}
	return backends
}

// hasServed tells a load balancer that clients may know from one whose creation never finished.
func (e *existing) hasServed() bool { return len(e.published) > 0 || len(e.rules()) > 0 }

// usedIPs returns the addresses of the Service's status and forwarding rules. One may be there twice.
func (e *existing) usedIPs() []netip.Addr {
	return slices.Concat(e.published, xslices.Map(e.rules(), func(rule *resource.Object) netip.Addr { return rule.IP }))
}

// holds reports whether a forwarding rule or an address of the Service has ip.
func (e *existing) holds(ip netip.Addr) bool {
	return slices.ContainsFunc(e.own, func(o *resource.Object) bool { return o.IP == ip })
}

// deletesSpareAddress reports whether the address of step has no forwarding rule, and is not one that clients know.
func (e *existing) deletesSpareAddress(step *plan.Step) bool {
	ip := e.State.Get(step.Ref).IP
	return len(e.State.WithIP(resource.ForwardingRule, ip)) == 0 && !slices.Contains(e.published, ip)
}

func (e *existing) publishedIP(family spec.Family) netip.Addr {
	for _, ip := range e.published {
		if spec.FamilyOf(ip) == family {
			return ip
		}
	}
	return netip.Addr{}
}

// reservationOf returns the reservation of ip, whoever made it, or nil.
func (e *existing) reservationOf(ip netip.Addr) *resource.Object {
	for _, o := range e.State.WithIP(resource.Address, ip) {
		if e.inOurNetwork(o) {
			return o
		}
	}
	return nil
}

// othersRules returns the forwarding rules on ip that are not the Service's.
func (e *existing) othersRules(ip netip.Addr) []*resource.Object {
	return slices.DeleteFunc(e.State.WithIP(resource.ForwardingRule, ip), func(rule *resource.Object) bool {
		return e.isOurs(rule) || !e.inOurNetwork(rule)
	})
}

// inOurNetwork is needed because other networks of the project may use the same internal addresses.
func (e *existing) inOurNetwork(o *resource.Object) bool {
	subnet := subnetOf(o)
	if placementOf(o).Scheme == spec.External || subnet.Name == "" {
		return true
	}
	// On a Shared VPC, the cluster's own project may have a subnet with the name of one of the host's.
	_, known := e.subnetNamed(subnet.Name)
	return subnet.Project == e.cluster.Network.Project && (known || e.Subnets == nil)
}

func (e *existing) subnetNamed(name string) (resource.Subnet, bool) {
	return e.findSubnet(func(s resource.Subnet) bool { return s.Ref.Name == name })
}

func (e *existing) findSubnet(match func(resource.Subnet) bool) (resource.Subnet, bool) {
	if i := slices.IndexFunc(e.Subnets, match); i >= 0 {
		return e.Subnets[i], true
	}
	return resource.Subnet{}, false
}

// isLocal reports whether backend is probed on a Service's own health port, as under policy Local.
func (e *existing) isLocal(backend *resource.Object) bool {
	check := e.State.Get(healthCheckOf(backend))
	return check != nil && probeOf(check).port != nodeHealthPort
}
