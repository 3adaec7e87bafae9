//go:build linux

package conntrack

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/nodeproxy/internal/nfnetlink"
)

// From the kernel's ctnetlink; package nl lacks them.
const (
	attrFilter           = 25     // CTA_FILTER
	attrFilterOrigFlags  = 1      // CTA_FILTER_ORIG_FLAGS
	filterProtocolNumber = 1 << 3 // CTA_FILTER_F_CTA_PROTO_NUM
	tcpEstablished       = 3      // TCP_CONNTRACK_ESTABLISHED
)

// flow is an entry of the conntrack table. It is valid only during the call that delivers it.
type flow struct{ nfnetlink.Message }

// destination is what the client dialled.
func (f flow) destination() netip.AddrPort {
	return f.end(nl.CTA_TUPLE_ORIG, nl.CTA_IP_V4_DST, nl.CTA_IP_V6_DST, nl.CTA_PROTO_DST_PORT)
}

// server is where the packets go: the destination, unless that was translated.
func (f flow) server() netip.AddrPort {
	return f.end(nl.CTA_TUPLE_REPLY, nl.CTA_IP_V4_SRC, nl.CTA_IP_V6_SRC, nl.CTA_PROTO_SRC_PORT)
}

func (f flow) end(direction, v4, v6, port uint16) netip.AddrPort {
	tuple, address := f.Get(direction), v4
	if f.Family == unix.AF_INET6 {
		address = v6
	}
	addr, _ := netip.AddrFromSlice(tuple.Get(nl.CTA_TUPLE_IP).Get(address))
	return netip.AddrPortFrom(addr, uint16(tuple.Get(nl.CTA_TUPLE_PROTO).Get(port).Uint()))
}

// closed says that a TCP connection is not, or is no longer, established.
func (f flow) closed() bool {
	tcp := f.Get(nl.CTA_PROTOINFO).Get(nl.CTA_PROTOINFO_TCP)
	return tcp != nil && tcp.Get(nl.CTA_PROTOINFO_TCP_STATE).Uint() != tcpEstablished
}

func request(kind uint8, flags uint16, family uint8) *nfnetlink.Encoder {
	return nfnetlink.NewMessage(nfnetlink.Header{
		Subsystem: unix.NFNL_SUBSYS_CTNETLINK, Type: kind, Flags: flags, Family: family,
	})
}

// eachFlow streams the flows of one family and protocol. The kernel leaves out the rest.
func eachFlow(conn *nfnetlink.Conn, family v1.IPFamily, protocol v1.Protocol, each func(flow)) error {
	addressFamily := uint8(unix.AF_INET)
	if family == v1.IPv6Protocol {
		addressFamily = unix.AF_INET6
	}
	e := request(nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP, addressFamily)
	e.Nested(nl.CTA_TUPLE_ORIG, func() {
		e.Nested(nl.CTA_TUPLE_PROTO, func() { e.Bytes(nl.CTA_PROTO_NUM, []byte{nfnetlink.ProtocolNumber(protocol)}) })
	})
	e.Nested(attrFilter, func() {
		e.Bytes(attrFilterOrigFlags, binary.NativeEndian.AppendUint32(nil, filterProtocolNumber))
	})
	return conn.Query(e, func(m nfnetlink.Message) { each(flow{m}) })
}

// deleteFlow removes that very entry, and not a later one between the same ports.
func deleteFlow(conn *nfnetlink.Conn, f flow) error {
	e := request(nl.IPCTNL_MSG_CT_DELETE, 0, f.Family)
	e.Bytes(nl.CTA_TUPLE_ORIG|unix.NLA_F_NESTED, f.Get(nl.CTA_TUPLE_ORIG)).Bytes(nl.CTA_ID, f.Get(nl.CTA_ID))
	if zone := f.Get(nl.CTA_ZONE); zone != nil {
		e.Bytes(nl.CTA_ZONE, zone)
	}
	if err := conn.Query(e, func(nfnetlink.Message) {}); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}
