package health

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
)

// Health ports can be reached through the VIP, so no client may hold a
// connection for long. GCE gives a probe a few seconds at most.
const (
	requestTimeout = 5 * time.Second
	idleTimeout    = 5 * time.Second
	maxHeaderBytes = 8 << 10
)

// NewServer returns a server that bounds slow and idle clients.
func NewServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler:        handler,
		ReadTimeout:    requestTimeout,
		WriteTimeout:   requestTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
	}
}

type connKey struct{}

// connOf returns the connection of a request to a server from NewServer.
func connOf(r *http.Request) net.Conn { return r.Context().Value(connKey{}).(net.Conn) }

// AnyAddress returns a port on every address of the node.
func AnyAddress(port uint16) string { return ":" + strconv.Itoa(int(port)) }

// OriginalDestinationFunc returns the address that the client of a connection dialled, before any translation.
type OriginalDestinationFunc func(net.Conn) (netip.AddrPort, error)

// RestrictTo makes a server that listens on every address hang up on clients
// that dialled neither addr nor a VIP.
func RestrictTo(server *http.Server, addr netip.Addr, checks *Checks, original OriginalDestinationFunc) {
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if state != http.StateNew || LocalAddress(conn).Addr() == addr {
			return
		}
		if to, err := original(conn); err != nil || !checks.IsVIP(to.Addr()) {
			conn.Close()
		}
	}
}

// RestrictToNode makes a server that listens on every address hang up on clients that dialled
// neither loopback nor one of nodeIPs. That keeps it closed at the VIPs that the node routes locally.
func RestrictToNode(server *http.Server, nodeIPs func() []netip.Addr) {
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if state != http.StateNew {
			return
		}
		if local := LocalAddress(conn).Addr(); !local.IsLoopback() && !slices.Contains(nodeIPs(), local) {
			conn.Close()
		}
	}
}

// LocalAddress returns the address at which a TCP connection was accepted, with IPv4 in its own form.
func LocalAddress(conn net.Conn) netip.AddrPort {
	local := conn.LocalAddr().(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(local.Addr().Unmap(), local.Port())
}

func requestFamily(r *http.Request) v1.IPFamily {
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); ok && local.IP.To4() == nil {
		return v1.IPv6Protocol
	}
	return v1.IPv4Protocol
}
