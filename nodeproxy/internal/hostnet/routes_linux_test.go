package hostnet

import (
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// FuzzRouteMessage holds that the only change of a local route to be ignored is one for an IPv6 link-local address.
func FuzzRouteMessage(f *testing.F) {
	for _, destination := range []string{"198.18.0.1", "169.254.20.10", "fd00::1", "fe80::1"} {
		f.Add(uint8(unix.RTN_LOCAL), netip.MustParseAddr(destination).AsSlice())
		f.Add(uint8(unix.RTN_UNICAST), netip.MustParseAddr(destination).AsSlice())
	}
	f.Fuzz(func(t *testing.T, routeType uint8, data []byte) {
		concernsLocalRoute(syscall.NetlinkMessage{Data: data}) // As a whole message, it must not crash the proxy.

		header := nl.RtMsg{RtMsg: unix.RtMsg{Type: routeType}}
		destination := data[:min(len(data), 16)]
		message := slices.Concat(header.Serialize(), nl.NewRtAttr(unix.RTA_DST, destination).Serialize(), data)
		addr, _ := netip.AddrFromSlice(destination)
		want := routeType == unix.RTN_LOCAL && !netip.MustParsePrefix("fe80::/10").Contains(addr)
		// The kernel has no route to an IPv4 address in IPv6 form.
		if got := concernsLocalRoute(syscall.NetlinkMessage{Data: message}); got != want && !addr.Is4In6() {
			t.Errorf("a route of type %d to %x: got %v, want %v", routeType, destination, got, want)
		}
	})
}
