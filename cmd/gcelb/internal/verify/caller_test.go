package verify

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/gcelb/gcelb/internal/admin"
)

func TestParseSource(t *testing.T) {
	for text, want := range map[string]string{
		"  198.51.100.7  ":        "198.51.100.7/32",
		"198.51.100.7/28":         "198.51.100.0/28",
		"::ffff:198.51.100.7":     "198.51.100.7/32",
		"2001:db8::7/64":          "2001:db8::/64",
		"0.0.0.0/0":               "more than one caller",
		"198.51.100.0/23":         "more than one caller",
		"::/0":                    "more than one caller",
		"127.0.0.1":               "no connection can come from",
		"::ffff:198.51.100.0/100": "neither an address nor a range",
		"example.com":             "neither an address nor a range",
		"":                        "neither an address nor a range",
	} {
		source, err := ParseSource(text)
		if err == nil && source.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, %v; want %s", text, source, err, want)
		}
	}
}

func TestLocateCaller(t *testing.T) {
	subnets := []admin.Subnet{
		{IPv4: netip.MustParsePrefix("10.128.0.0/20"), IPv6: netip.MustParsePrefix("fd20::/64"), InternalIPv6: true},
		{IPv4: netip.MustParsePrefix("203.0.113.0/24")},
	}
	for name, c := range map[string]struct{ ipv4, ipv6, given, want string }{
		"on the internet":     {ipv4: "198.51.100.7", ipv6: "3fff::7", want: "[198.51.100.7/32 3fff::7/128] external"},
		"behind a NAT":        {ipv4: "192.168.1.5", want: "[192.0.2.1/32]"},
		"with only IPv6":      {ipv4: "192.168.1.5", ipv6: "3fff::7", want: "[192.0.2.1/32 3fff::7/128]"},
		"a carrier's NAT":     {ipv4: "100.64.3.4", want: "[192.0.2.1/32]"},
		"with no route":       {want: "[192.0.2.1/32]"},
		"given its address":   {ipv4: "198.51.100.7", given: "198.51.100.9/32", want: "[198.51.100.9/32] external"},
		"in the VPC":          {ipv4: "10.128.0.9", ipv6: "fd20::9", want: "[10.128.0.9/32 fd20::9/128] internal"},
		"in a public subnet":  {ipv4: "203.0.113.9", want: "[203.0.113.9/32] internal"},
		"in the VPC, and out": {ipv4: "10.128.0.9", given: "198.51.100.9/32", want: "[10.128.0.9/32 198.51.100.9/32] external internal"},
		"on a node":           {ipv4: "10.128.0.2", given: "198.51.100.9/32", want: "[192.0.2.1/32] in the cluster"},
	} {
		var given []netip.Prefix
		if c.given != "" {
			given = append(given, netip.MustParsePrefix(c.given))
		}
		sourceFor := func(to netip.Addr) netip.Addr {
			ip, _ := netip.ParseAddr(map[bool]string{true: c.ipv4, false: c.ipv6}[to.Is4()]) // Empty is no route.
			return ip
		}
		caller := locateCaller(given, subnets, sourceFor, func(ip netip.Addr) bool { return ip.String() == "10.128.0.2" })
		got := fmt.Sprint(caller.Sources) + when(caller.External, " external") + when(caller.Internal, " internal") +
			when(caller.InCluster, " in the cluster")
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

// FuzzParseSource checks that nothing opens the load balancers to more than a /24, or a /48 of IPv6.
func FuzzParseSource(f *testing.F) {
	for _, text := range []string{" 198.51.100.7", "198.51.100.7/28", "::ffff:198.51.100.0/120", "2001:db8::7%eth0", "::/0"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		source, err := ParseSource(text)
		if err != nil {
			return
		}
		if source != source.Masked() || source.Addr().Is4In6() || source.Bits() < 24 || source.Addr().Is6() && source.Bits() < 48 {
			t.Errorf("%q gives %s", text, source)
		}
	})
}
