package ipam

import (
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	utilnet "k8s.io/utils/net"

	"github.com/gcelb/gcelb/internal/xslices"
)

// podRanges returns the ranges that node has.
func podRanges(node *v1.Node) []netip.Prefix {
	var ranges []netip.Prefix
	for _, text := range node.Spec.PodCIDRs {
		if prefix, err := parsePrefix(text); err == nil { // The API server has validated it with the same parser.
			ranges = append(ranges, prefix)
		}
	}
	return ranges
}

// parsePrefix accepts what Kubernetes does, which includes leading zeros and host bits.
func parsePrefix(text string) (netip.Prefix, error) {
	_, network, err := utilnet.ParseCIDRSloppy(text)
	if err != nil {
		return netip.Prefix{}, err
	}
	return netip.ParsePrefix(network.String())
}

func familyOf(prefix netip.Prefix) v1.IPFamily {
	if prefix.Addr().Is4() {
		return v1.IPv4Protocol
	}
	return v1.IPv6Protocol
}

// contains reports whether all of inner is in outer.
func contains(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

func listed(ranges []netip.Prefix) string {
	return strings.Join(xslices.Map(ranges, netip.Prefix.String), " and ")
}

func ofFamily(ranges []netip.Prefix, families ...v1.IPFamily) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(ranges), func(prefix netip.Prefix) bool {
		return !slices.Contains(families, familyOf(prefix))
	})
}

// within reports whether one of ranges has all of prefix.
func within(ranges []netip.Prefix, prefix netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(outer netip.Prefix) bool { return contains(outer, prefix) })
}
