package status

import (
	"net/netip"
	"slices"

	"github.com/gcelb/gcelb/gce/internal/firewall"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

func (r *frontend) isInternal() bool {
	return r.rule.ForwardingRule.LoadBalancingScheme == string(spec.Internal)
}

// sources returns the ranges that may connect to ip. Those that cannot be read are a refusal, which is reported as such.
func (t *trace) sources(ip netip.Addr) []netip.Prefix {
	if t.spec.Sources == nil {
		return []netip.Prefix{spec.FamilyOf(ip).Everyone()}
	}
	return spec.FamilyOf(ip).Filter(t.spec.Sources)
}

// addressesForClients keeps the addresses that the client, or any client, is meant to use. It returns a fault if none is.
func (t *trace) addressesForClients(addresses []netip.Addr) ([]netip.Addr, fault) {
	if t.From.IsValid() {
		family := spec.FamilyOf(t.From)
		addresses = xslices.Filter(addresses, func(ip netip.Addr) bool { return spec.FamilyOf(ip) == family })
		if len(addresses) == 0 {
			return nil, fatalf(admin.NoAddressOfFamily, "It has no %s address. See spec.ipFamilies.", family)
		}
		return addresses, fault{}
	}
	addresses = xslices.Filter(addresses, func(ip netip.Addr) bool { return len(t.sources(ip)) > 0 })
	if len(addresses) == 0 {
		return nil, fatalf(admin.SourceRanges, "Its source ranges admit no client of its IP family; add a range.")
	}
	return addresses, fault{}
}

// clientsOf returns the ranges of which each should have some clients that get through to g.
func (t *trace) clientsOf(g target) []netip.Prefix {
	if t.From.IsValid() {
		return []netip.Prefix{netip.PrefixFrom(t.From, t.From.BitLen())}
	}
	sources := t.sources(g.ip)
	// Most of "everyone" cannot reach an internal address, so its own subnet stands for those who can.
	if g.isInternal() && g.ip.Is4() && slices.Contains(sources, spec.IPv4.Everyone()) {
		if i := slices.IndexFunc(t.Subnets, func(s resource.Subnet) bool { return s.Contains(g.ip) }); i >= 0 {
			return []netip.Prefix{t.Subnets[i].IPv4}
		}
	}
	return sources
}

// checkClient finds what keeps the one client that was asked about from g, firewall rules aside.
func (t *trace) checkClient(g target) fault {
	if !t.From.IsValid() {
		return fault{}
	}
	switch private := isPrivate(t.From); {
	case !g.isInternal():
		if private {
			t.warnf("It is external, so it sees a client's public address. Give that to --from, in place of %s.", t.From)
		}
	case t.isInRegion(t.From):
	case !private:
		return fatalf(admin.ClientOutsideNetwork, "It is internal, and %s is a public address. "+
			"Connect from the network, or set annotation %s to External.", t.From, spec.TypeKey)
	case g.rule.ForwardingRule.AllowGlobalAccess:
	case t.Subnets == nil:
		t.warnf("It has no global access, so check that %s is in %s: the subnets could not be listed.", t.From, t.Cluster.Region)
	default:
		return fatalf(admin.NoGlobalAccess, "It takes clients only from %s, where no subnet of the network has %s. "+
			"Unless that is in a peered network or behind a VPN there, set annotation %s to true.", t.Cluster.Region, t.From, spec.GlobalAccessKey)
	}
	if sources := t.sources(g.ip); !firewall.Covers(sources, t.clientsOf(g)[0]) {
		return fatalf(admin.SourceRanges, "Its source ranges (%s) leave out %s; add it to spec.loadBalancerSourceRanges.",
			diag.List(xslices.Map(t.spec.Sources, netip.Prefix.String)), t.From)
	}
	return fault{}
}

// isInRegion reports whether ip is in one of the region's subnets, or is a pod's.
func (t *trace) isInRegion(ip netip.Addr) bool {
	for _, node := range t.nodes {
		if slices.ContainsFunc(node.Spec.PodCIDRs, func(text string) bool { return firewall.ParseRange(text).Contains(ip) }) {
			return true
		}
	}
	return slices.ContainsFunc(t.Subnets, func(s resource.Subnet) bool { return s.Contains(ip) })
}

// otherPrivateRanges are those outside RFC 1918 that VPC networks commonly use.
var otherPrivateRanges = []netip.Prefix{netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("240.0.0.0/4")}

func isPrivate(ip netip.Addr) bool {
	return ip.IsPrivate() || slices.ContainsFunc(otherPrivateRanges, func(p netip.Prefix) bool { return p.Contains(ip) })
}
