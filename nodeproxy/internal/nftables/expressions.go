//go:build linux

package nftables

import (
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/nodeproxy/internal/nft"
)

// Each function in this file gives one clause of a rule, and its
// comment shows how nft prints it.

const (
	// firstRegister is where every clause keeps its data.
	firstRegister = unix.NFT_REG32_00
	// savedRegister lies beyond the longest key.
	savedRegister = unix.NFT_REG32_15
)

// field is something about a packet that can be compared or looked up.
type field struct {
	datatype nftables.SetDatatype
	load     func(register uint32) nft.Rule
}

// family is what differs between IPv4 and IPv6.
type family struct {
	name         v1.IPFamily
	number       nftables.TableFamily
	saddr, daddr field
	loopback     netip.Prefix
	// portUnreachable is the ICMP code.
	portUnreachable uint8
}

func newFamily(name v1.IPFamily) family {
	if name == v1.IPv4Protocol {
		return family{
			name: name, number: nft.TableFamily(name), loopback: netip.MustParsePrefix("127.0.0.0/8"), portUnreachable: 3,
			saddr: header(nftables.TypeIPAddr, expr.PayloadBaseNetworkHeader, 12),
			daddr: header(nftables.TypeIPAddr, expr.PayloadBaseNetworkHeader, 16),
		}
	}
	return family{
		name: name, number: nft.TableFamily(name), loopback: netip.MustParsePrefix("::1/128"), portUnreachable: 4,
		saddr: header(nftables.TypeIP6Addr, expr.PayloadBaseNetworkHeader, 8),
		daddr: header(nftables.TypeIP6Addr, expr.PayloadBaseNetworkHeader, 24),
	}
}

// addressKey identifies a frontend other than a NodePort.
func (f family) addressKey() key { return key{f.daddr, l4proto, dport} }

var (
	l4proto  = meta(nftables.TypeInetProto, expr.MetaKeyL4PROTO)
	dport    = header(nftables.TypeInetService, expr.PayloadBaseTransportHeader, 2)
	mark     = meta(nftables.TypeMark, expr.MetaKeyMARK)
	priority = meta(nftables.TypeClassID, expr.MetaKeyPRIORITY)
	iifname  = meta(nftables.TypeIFName, expr.MetaKeyIIFNAME)
)

func header(datatype nftables.SetDatatype, base expr.PayloadBase, offset uint32) field {
	return field{datatype, func(register uint32) nft.Rule {
		return nft.Rule{&expr.Payload{DestRegister: register, Base: base, Offset: offset, Len: datatype.Bytes}}
	}}
}

func meta(datatype nftables.SetDatatype, key expr.MetaKey) field {
	return field{datatype, func(register uint32) nft.Rule { return nft.Rule{&expr.Meta{Key: key, Register: register}} }}
}

// random is "numgen random mod count".
func random(count int) field {
	return field{nftables.TypeInteger, func(register uint32) nft.Rule {
		return nft.Rule{&expr.Numgen{Register: register, Type: unix.NFT_NG_RANDOM, Modulus: uint32(count)}}
	}}
}

func constant(n int) field {
	return field{nftables.TypeInteger, func(register uint32) nft.Rule {
		return nft.Rule{&expr.Immediate{Register: register, Data: []byte(numberField(uint32(n)))}}
	}}
}

// mapped is "key map @set", for a map of numbers.
func mapped(k key, set *nft.Set) field {
	return field{nftables.TypeInteger, func(register uint32) nft.Rule { return k.lookUp(register, set, register) }}
}

// number makes a computed number fit to be part of a key.
//
// The kernel would take it as it is, but nft would then crash on listing the
// ruleset, or refuse to load what it listed, and host firewalls do both. So the
// number is copied through the packet's priority, which is restored at once.
// nft shows "meta priority set n meta priority set meta priority", and then
// "meta priority" in the key.
func number(n field) field {
	return field{priority.datatype, func(register uint32) nft.Rule {
		return rule(
			n.load(register),
			priority.load(savedRegister),
			setMeta(expr.MetaKeyPRIORITY, register),
			priority.load(register),
			setMeta(expr.MetaKeyPRIORITY, savedRegister),
		)
	}}
}

// key is fields joined together: "a . b".
type key []field

func (k key) and(f field) key { return append(slices.Clip(k), f) }

func (k key) types() []nftables.SetDatatype {
	types := make([]nftables.SetDatatype, len(k))
	for i, f := range k {
		types[i] = f.datatype
	}
	return types
}

func (k key) load(register uint32) nft.Rule {
	var loads nft.Rule
	for _, f := range k {
		loads = append(loads, f.load(register)...)
		register += f.registers()
	}
	return loads
}

func (f field) registers() uint32 { return (f.datatype.Bytes + 3) / 4 }

func rule(clauses ...nft.Rule) nft.Rule { return slices.Concat(clauses...) }

// in is "key @set".
func (k key) in(set *nft.Set) nft.Rule {
	return append(k.load(firstRegister), &expr.Lookup{SourceRegister: firstRegister, SetName: set.Name})
}

// notIn is "key != @set".
func (k key) notIn(set *nft.Set) nft.Rule {
	return append(k.load(firstRegister), &expr.Lookup{SourceRegister: firstRegister, SetName: set.Name, Invert: true})
}

// dispatch is "key vmap @set".
func (k key) dispatch(set *nft.Set) nft.Rule {
	return k.lookUp(firstRegister, set, unix.NFT_REG_VERDICT)
}

func (k key) lookUp(register uint32, set *nft.Set, result uint32) nft.Rule {
	return append(k.load(register), &expr.Lookup{
		SourceRegister: register, SetName: set.Name, DestRegister: result, IsDestRegSet: true,
	})
}

// remember is "update @set { key timeout t : value }". A key that is there keeps its value.
func (k key) remember(set *nft.Set, value field, timeout time.Duration) nft.Rule {
	return k.changeMap(value, &expr.Dynset{SetName: set.Name, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: timeout})
}

// forget is "delete @set { key : meta priority }". The kernel demands a value, and ignores it.
func (k key) forget(set *nft.Set) nft.Rule {
	const deleteOperation = 2 // NFT_DYNSET_OP_DELETE
	return k.changeMap(priority, &expr.Dynset{SetName: set.Name, Operation: deleteOperation})
}

func (k key) changeMap(value field, change *expr.Dynset) nft.Rule {
	change.SrcRegKey, change.SrcRegData = firstRegister, firstRegister
	for _, f := range k {
		change.SrcRegData += f.registers()
	}
	return append(k.and(value).load(firstRegister), change)
}

// compare is "field == value" or "field != value". A short value is compared
// with the start of the field.
func (f field) compare(op expr.CmpOp, value string) nft.Rule {
	return append(f.load(firstRegister), &expr.Cmp{Op: op, Register: firstRegister, Data: []byte(value)})
}

// inRange is "field prefix" or "field != prefix".
func (f field) inRange(op expr.CmpOp, prefix netip.Prefix) nft.Rule {
	mask := net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())
	return f.masked(string(mask), "").compare(op, addrField(prefix.Addr()))
}

// hasBits is "field & bits != 0".
func (f field) hasBits(bits uint32) nft.Rule {
	return f.masked(numberField(bits), "").compare(expr.CmpOpNeq, numberField(0))
}

// masked is "field & mask ^ xor". An empty xor is zero.
func (f field) masked(mask, xor string) field {
	padded := make([]byte, len(mask))
	copy(padded, xor)
	return field{f.datatype, func(register uint32) nft.Rule {
		return append(f.load(register), &expr.Bitwise{
			SourceRegister: register, DestRegister: register, Len: uint32(len(mask)), Mask: []byte(mask), Xor: padded,
		})
	}}
}

// isProtocol is "meta l4proto protocol".
func isProtocol(protocol v1.Protocol) nft.Rule {
	return l4proto.compare(expr.CmpOpEq, protocolField(protocol)[:1])
}

// translated is "ct status dnat".
func translated() nft.Rule {
	const destinationNAT = 1 << 5 // IPS_DST_NAT
	status := field{nftables.TypeCTStatus, func(register uint32) nft.Rule {
		return nft.Rule{&expr.Ct{Register: register, Key: expr.CtKeySTATUS}}
	}}
	return status.hasBits(destinationNAT)
}

// changeMark is "meta mark set meta mark & ~bits | to".
func changeMark(bits, to uint32) nft.Rule {
	changed := mark.masked(numberField(^bits), numberField(to))
	return rule(changed.load(firstRegister), setMeta(expr.MetaKeyMARK, firstRegister))
}

func setMeta(key expr.MetaKey, register uint32) nft.Rule {
	return nft.Rule{&expr.Meta{Key: key, SourceRegister: true, Register: register}}
}

// dnat is "dnat to key map @set".
func (f family) dnat(k key, set *nft.Set) nft.Rule {
	return f.dnatTo(k.lookUp(firstRegister, set, firstRegister))
}

// dnatTo translates to the address and port that load puts in the first registers.
func (f family) dnatTo(load nft.Rule) nft.Rule {
	return append(load, &expr.NAT{
		Type: expr.NATTypeDestNAT, Family: uint32(f.number),
		RegAddrMin: firstRegister, RegProtoMin: firstRegister + f.daddr.registers(),
	})
}

// redirect is "redirect to :port", or "redirect" for port 0.
func redirect(port uint16) nft.Rule {
	if port == 0 {
		return nft.Rule{&expr.Redir{}}
	}
	return nft.Rule{
		&expr.Immediate{Register: firstRegister, Data: []byte(portField(port)[:2])},
		&expr.Redir{RegisterProtoMin: firstRegister},
	}
}

// masquerade is "masquerade fully-random".
func masquerade() nft.Rule { return nft.Rule{&expr.Masq{FullyRandom: true}} }

// reject is "reject", which clients see as a refused connection.
func (f family) reject() nft.Rule {
	return nft.Rule{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: f.portUnreachable}}
}

func drop() nft.Rule { return nft.Rule{&expr.Verdict{Kind: expr.VerdictDrop}} }

// jump is "jump chain".
func jump(chain string) nft.Rule {
	return nft.Rule{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}}
}
