// Package hostnet reads the addresses and routes of the host, which may be more than its Node lists.
package hostnet

import (
	"net"
	"net/netip"
)

// InterfaceAddrs returns the addresses assigned to the host's interfaces.
func InterfaceAddrs() ([]netip.Addr, error) {
	assigned, err := net.InterfaceAddrs()
	var addrs []netip.Addr
	for _, a := range assigned {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			addrs = append(addrs, prefix.Addr())
		}
	}
	return addrs, err
}
