package state

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/internal/xslices"
)

// Build works out what node should do for a Service, in those of its IP
// families that are listed. It returns nil for a Service that needs no proxy.
// Values that it cannot use are left out and named in the problems. The order of
// the slices decides between entries for one address that are equally good.
func Build(spec *Spec, endpointSlices []*Slice, node Node, families []v1.IPFamily) (*Service, []Problem) {
	b := builder{Spec: spec, slices: endpointSlices, node: node, out: &Service{
		Name:                spec.Name,
		UID:                 spec.uid,
		Created:             spec.created,
		HealthCheckNodePort: spec.healthCheckNodePort,
		AffinityTimeout:     spec.affinityTimeout,
		PreserveDestination: spec.preserveDestination,
	}}
	if spec.healthCheckNodePort != 0 {
		b.out.LocalEndpoints = map[v1.IPFamily]int{}
	}
	for _, clusterIP := range spec.clusterIPs {
		if slices.Contains(families, FamilyOf(clusterIP)) {
			b.addFamily(clusterIP)
		}
	}

	var problems []Problem
	for _, message := range spec.invalid {
		problems = append(problems, Problem{Service: b.out, Reason: "InvalidAddress", Message: message})
	}
	if len(b.out.Ports) == 0 {
		return nil, problems
	}
	return b.out, problems
}

type builder struct {
	*Spec
	slices []*Slice
	node   Node
	out    *Service
}

// addFamily adds the Service's ports in the family of one of its cluster IPs.
func (b *builder) addFamily(clusterIP netip.Addr) {
	family := FamilyOf(clusterIP)
	b.out.VIPs = append(b.out.VIPs, inFamily(b.ingressIPs, family)...)

	all, localPods := candidatesIn(b.slices, family), sets.New[netip.Addr]()
	for _, port := range b.ports {
		candidates := candidatesFor(port, b.slices, all)
		addLocalPods(localPods, candidates)
		built := Port{Name: port.name, Family: family, Protocol: port.protocol, Frontends: b.frontends(clusterIP, port)}
		built.setPools(candidates, b.node)
		b.out.Ports = append(b.out.Ports, built)
	}
	if b.out.LocalEndpoints != nil {
		b.out.LocalEndpoints[family] = localPods.Len()
	}
}

func (b *builder) frontends(clusterIP netip.Addr, port specPort) []Frontend {
	family := FamilyOf(clusterIP)
	frontends := []Frontend{{Kind: ClusterIP, AddrPort: netip.AddrPortFrom(clusterIP, port.port), Local: b.internalLocal}}
	add := func(f Frontend) {
		// An address that is listed twice keeps its first and stricter role.
		if !slices.ContainsFunc(frontends, func(have Frontend) bool { return have.AddrPort == f.AddrPort }) {
			f.Local = b.externalLocal
			frontends = append(frontends, f)
		}
	}
	if port.nodePort != 0 {
		add(Frontend{Kind: NodePort, AddrPort: netip.AddrPortFrom(Unspecified(family), port.nodePort)})
	}
	for _, vip := range inFamily(b.ingressIPs, family) {
		f := Frontend{Kind: LoadBalancerIP, AddrPort: netip.AddrPortFrom(vip, port.port)}
		f.SourceRanges, f.Restricted = b.allowedSources(vip)
		add(f)
	}
	for _, ip := range inFamily(b.externalIPs, family) {
		add(Frontend{Kind: ExternalIP, AddrPort: netip.AddrPortFrom(ip, port.port)})
	}
	return frontends
}

// allowedSources returns the clients that may reach a VIP, and whether there is
// any limit. A Service that lists ranges of one family only is closed in the other.
func (b *builder) allowedSources(vip netip.Addr) (ranges []netip.Prefix, restricted bool) {
	if !b.restricted {
		return nil, false
	}
	family := FamilyOf(vip)
	ranges = Disjoint(b.sourceRanges, family)
	if len(ranges) == 1 && ranges[0].Bits() == 0 {
		return nil, false
	}
	// A node that dials a VIP which it routes locally uses the VIP as its source.
	nodeIP, _ := b.node.IP(family)
	if slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(nodeIP) }) {
		ranges = Disjoint(append(ranges, netip.PrefixFrom(vip, vip.BitLen())), family)
	}
	return ranges, true
}

func inFamily(addrs []netip.Addr, family v1.IPFamily) []netip.Addr {
	return xslices.Filter(addrs, func(a netip.Addr) bool { return FamilyOf(a) == family })
}
