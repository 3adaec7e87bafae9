package nodeproxy

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/gcelb/gcelb/nodeproxy/internal/health"
)

// originalDestination asks conntrack, through SO_ORIGINAL_DST.
func (linux) originalDestination(conn net.Conn) (netip.AddrPort, error) {
	local := health.LocalAddress(conn)
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return netip.AddrPort{}, err
	}
	level := unix.SOL_IPV6
	if local.Addr().Is4() {
		level = unix.SOL_IP
	}
	// Package unix has no call for this option, but IPv6MTUInfo begins with a socket address.
	var original *unix.IPv6MTUInfo
	if closed := raw.Control(func(fd uintptr) {
		original, err = unix.GetsockoptIPv6MTUInfo(int(fd), level, unix.SO_ORIGINAL_DST)
	}); closed != nil {
		return netip.AddrPort{}, closed
	}
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOPROTOOPT) {
		return local, nil // Not tracked, so not redirected.
	} else if err != nil {
		return netip.AddrPort{}, err
	}
	addr := netip.AddrFrom16(original.Addr.Addr)
	if local.Addr().Is4() {
		// An IPv4 socket address has its IP where an IPv6 one has its flow label.
		addr = netip.AddrFrom4([4]byte(binary.NativeEndian.AppendUint32(nil, original.Addr.Flowinfo)))
	}
	port := binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, original.Addr.Port))
	return netip.AddrPortFrom(addr, port), nil
}
