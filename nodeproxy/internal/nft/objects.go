//go:build linux

// Package nft reads and writes nftables objects over netlink.
//
// Expressions and data types come from github.com/google/nftables. Its
// connection is not used, because it cannot make a table that ends with its
// process, try a batch without committing it, or say who made a change, and
// because it silently cuts long lists of elements short.
package nft

import (
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

// Table names a table.
type Table struct {
	Family nftables.TableFamily
	Name   string
}

// TableFamily returns the family of the tables that see the packets of an IP family.
func TableFamily(family v1.IPFamily) nftables.TableFamily {
	if family == v1.IPv4Protocol {
		return nftables.TableFamilyIPv4
	}
	return nftables.TableFamilyIPv6
}

// String gives the table as nft's commands name it, as in "ip6 gcelb".
func (t Table) String() string {
	if t.Family == nftables.TableFamilyIPv6 {
		return "ip6 " + t.Name
	}
	return "ip " + t.Name
}

// Chain is a chain with its rules.
type Chain struct {
	Name string
	// Hook makes it a base chain. It is nil for a chain that is only reached from others.
	Hook  *NATHook
	Rules []Rule
}

// NATHook attaches a chain to the first packet of each connection.
type NATHook struct {
	Point    uint32
	Priority int32
}

// Rule is a list of expressions, which run until one does not match.
type Rule []expr.Any

// Set describes a set or a map.
type Set struct {
	Name string
	Key  []nftables.SetDatatype
	// Value is empty for a set, and nftables.TypeVerdict alone for a verdict map.
	Value []nftables.SetDatatype
	// Ranges says that each element has a KeyEnd. The key must have several fields.
	Ranges bool
	// DynamicSize, if not zero, lets rules add that many elements, which time out.
	DynamicSize uint32
}

func (s *Set) holdsVerdicts() bool {
	return len(s.Value) == 1 && s.Value[0] == nftables.TypeVerdict
}

func (s *Set) keyType() nftables.SetDatatype { return nftables.MustConcatSetType(s.Key...) }

func (s *Set) valueType() nftables.SetDatatype { return nftables.MustConcatSetType(s.Value...) }

func (s *Set) flags() (flags uint32) {
	if len(s.Value) > 0 {
		flags |= unix.NFT_SET_MAP
	}
	if s.Ranges {
		flags |= unix.NFT_SET_INTERVAL | nftables.NFT_SET_CONCAT
	}
	if s.DynamicSize > 0 {
		flags |= unix.NFT_SET_EVAL | unix.NFT_SET_TIMEOUT
	}
	return flags
}

// Element is an element of a set. Its strings hold raw bytes, with each field
// padded to four, so that elements can be compared and used as map keys.
type Element struct {
	Key, KeyEnd string
	// Value is, in a verdict map, the name of the chain to go to.
	Value   string
	Timeout time.Duration
}
