package flags

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// CIDRs is a set of IPv4 and IPv6 ranges that serves as a [pflag.Value] or a
// [flag.Value]. The flag may be comma-separated, repeated or both; its first
// use replaces the default. Copies of a CIDRs are independent.
type CIDRs struct {
	prefixes []netip.Prefix // masked, sorted and distinct; never changed in place
	changed  bool
}

var _ pflag.Value = (*CIDRs)(nil)

// NewCIDRs returns a value that holds defaults until it is first set.
func NewCIDRs(defaults ...netip.Prefix) CIDRs {
	return CIDRs{prefixes: canonical(defaults)}
}

// Prefixes returns the ranges in address order, IPv4 first, without host bits
// or duplicates.
func (c CIDRs) Prefixes() []netip.Prefix {
	return slices.Clone(c.prefixes)
}

// String returns the ranges in the form that Set reads.
func (c CIDRs) String() string {
	texts := make([]string, len(c.prefixes))
	for i, prefix := range c.prefixes {
		texts[i] = prefix.String()
	}
	return strings.Join(texts, ",")
}

// Type names the value in usage messages.
func (CIDRs) Type() string {
	return "cidrs"
}

// Set adds the ranges of a comma-separated list. On error it changes nothing.
func (c *CIDRs) Set(list string) error {
	var prefixes []netip.Prefix
	for text := range strings.SplitSeq(list, ",") {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		prefix, err := parseCIDR(text)
		if err != nil {
			return err
		}
		prefixes = append(prefixes, prefix)
	}
	if len(prefixes) == 0 {
		return errors.New("the list is empty, and a GCE firewall rule with no sources admits everyone; " +
			"give at least one CIDR, or leave the flag out to keep its default")
	}
	if c.changed {
		prefixes = append(prefixes, c.prefixes...)
	}
	*c = CIDRs{prefixes: canonical(prefixes), changed: true}
	return nil
}

func parseCIDR(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return netip.Prefix{}, fmt.Errorf("%q has no prefix length; for that one address write %s",
			text, netip.PrefixFrom(addr, addr.BitLen()))
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%q is not a CIDR; "+
			"write ranges such as 192.0.2.0/24 or 2001:db8::/32, separated by commas", text)
	}
	if prefix.Addr().Is4In6() {
		return netip.Prefix{}, fmt.Errorf("%q is an IPv4-mapped IPv6 range; write it as IPv4", text)
	}
	return prefix, nil
}

// canonical returns a masked, sorted copy of prefixes without duplicates.
func canonical(prefixes []netip.Prefix) []netip.Prefix {
	masked := make([]netip.Prefix, len(prefixes))
	for i, prefix := range prefixes {
		masked[i] = prefix.Masked()
	}
	slices.SortFunc(masked, netip.Prefix.Compare)
	return slices.Compact(masked)
}
