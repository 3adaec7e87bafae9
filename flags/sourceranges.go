package flags

import (
	"net/netip"
	"slices"

	"github.com/spf13/pflag"
)

// SourceRanges says where the traffic of Google's own infrastructure comes from.
type SourceRanges struct {
	// L4 holds the sources of passthrough load balancers' health probes.
	L4 CIDRs
	// L7 holds the sources of proxy load balancers' traffic and health probes.
	L7 CIDRs
}

// DefaultSourceRanges returns the IPv4 ranges that Google publishes.
func DefaultSourceRanges() SourceRanges {
	shared := []netip.Prefix{
		netip.MustParsePrefix("35.191.0.0/16"),
		netip.MustParsePrefix("130.211.0.0/22"),
	}
	passthroughOnly := []netip.Prefix{
		netip.MustParsePrefix("209.85.152.0/22"),
		netip.MustParsePrefix("209.85.204.0/22"),
	}
	return SourceRanges{
		L4: NewCIDRs(slices.Concat(shared, passthroughOnly)...),
		L7: NewCIDRs(shared...),
	}
}

// AddFlags adds a flag for each set of ranges, with r's values as defaults.
func (r *SourceRanges) AddFlags(fs *pflag.FlagSet) {
	fs.Var(&r.L4, "cloud-provider-gce-lb-src-cidrs",
		"Ranges that firewall rules admit for L4 load balancers' health probes. "+
			"Comma-separated or repeated; replaces the default.")
	fs.Var(&r.L7, "cloud-provider-gce-l7lb-src-cidrs",
		"Ranges that firewall rules admit for L7 load balancers' proxies and health probes. "+
			"Comma-separated or repeated; replaces the default.")
}
