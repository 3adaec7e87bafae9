package hostnet

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/gcelb/gcelb/nodeproxy/internal/nfnetlink"
)

// LocalRoutes follows the destinations that the kernel delivers to the node
// itself: the addresses of its interfaces, and routes of type local such as
// Google's guest agent adds. IPv6 link-local addresses are left out, because
// every pod brings one and no Service uses them.
type LocalRoutes struct {
	handle  *netlink.Handle
	changes *nl.NetlinkSocket
}

// WatchLocalRoutes starts to follow the calling thread's network namespace.
func WatchLocalRoutes() (*LocalRoutes, error) {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("opening a routing socket: %w", err)
	}
	changes, err := nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE)
	if err != nil {
		handle.Close()
		return nil, fmt.Errorf("subscribing to changes in routes: %w", err)
	}
	return &LocalRoutes{handle: handle, changes: changes}, nil
}

// Close releases the sockets, and interrupts AwaitChange.
func (r *LocalRoutes) Close() error {
	r.changes.Close()
	r.handle.Close()
	return nil
}

// Interrupt makes AwaitChange return an error, now and from now on.
func (r *LocalRoutes) Interrupt() { r.changes.Close() }

// List returns the local destinations, in order.
func (r *LocalRoutes) List() ([]netip.Prefix, error) {
	filter := &netlink.Route{Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL}
	routes, err := r.handle.RouteListFiltered(netlink.FAMILY_ALL, filter, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_TYPE)
	if err != nil {
		return nil, fmt.Errorf("listing the node's local routes: %w", err)
	}
	var prefixes []netip.Prefix
	for _, route := range routes {
		if prefix, err := netip.ParsePrefix(route.Dst.String()); err == nil && !isIPv6LinkLocal(prefix.Addr()) {
			prefixes = append(prefixes, prefix)
		}
	}
	slices.SortFunc(prefixes, netip.Prefix.Compare)
	return slices.Compact(prefixes), nil
}

// AwaitChange returns when List may give something new.
func (r *LocalRoutes) AwaitChange() error {
	for {
		messages, _, err := r.changes.Receive()
		switch {
		case errors.Is(err, unix.ENOBUFS): // Some notifications were lost.
			return nil
		case err != nil:
			return fmt.Errorf("watching routes: %w", err)
		case slices.ContainsFunc(messages, concernsLocalRoute):
			return nil
		}
	}
}

func concernsLocalRoute(message syscall.NetlinkMessage) bool {
	if len(message.Data) < unix.SizeofRtMsg || nl.DeserializeRtMsg(message.Data).Type != unix.RTN_LOCAL {
		return false
	}
	// A route without a valid destination counts as a change.
	destination, _ := netip.AddrFromSlice(nfnetlink.Attrs(message.Data[unix.SizeofRtMsg:]).Get(unix.RTA_DST))
	return !isIPv6LinkLocal(destination)
}

func isIPv6LinkLocal(addr netip.Addr) bool { return addr.Is6() && addr.IsLinkLocalUnicast() }
