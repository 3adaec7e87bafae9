//go:build linux

package nftables

import (
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/nodeproxy/internal/nft"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// sourceRanges enforces loadBalancerSourceRanges.
type sourceRanges struct {
	family     family
	chain      string
	restricted *nft.Set
	// Each protocol has its own sets, because nft cannot load a range whose key holds one.
	allowed map[v1.Protocol]*nft.Set
	// incoming holds a frontend's new ranges while they replace its old ones in
	// allowed. A set cannot hold ranges that overlap, and on some kernels it
	// matches neither the old nor the new during the commit that swaps them.
	incoming map[v1.Protocol]*nft.Set
}

func newSourceRanges(f family, g generation) *sourceRanges {
	s := &sourceRanges{
		family: f, chain: g.name("source-ranges"), restricted: newSet(g.name("restricted"), f.addressKey()),
		allowed: map[v1.Protocol]*nft.Set{}, incoming: map[v1.Protocol]*nft.Set{},
	}
	for _, protocol := range state.Protocols {
		name := g.name("allowed-" + strings.ToLower(string(protocol)))
		s.allowed[protocol] = &nft.Set{Name: name, Key: s.key().types(), Ranges: true}
		s.incoming[protocol] = &nft.Set{Name: name + "/incoming", Key: s.key().types(), Ranges: true}
	}
	return s
}

func (s *sourceRanges) key() key { return key{s.family.daddr, dport, s.family.saddr} }

func (s *sourceRanges) create(b *nft.Batch) {
	b.AddSet(s.restricted)
	var rules []nft.Rule
	for _, protocol := range state.Protocols {
		allowed, incoming := s.allowed[protocol], s.incoming[protocol]
		b.AddSet(allowed)
		b.AddSet(incoming)
		rules = append(rules, rule(isProtocol(protocol), s.key().notIn(allowed), s.key().notIn(incoming), drop()))
	}
	b.AddChain(nft.Chain{Name: s.chain, Rules: rules})
}

// enforce drops a packet whose source may not reach its frontend.
func (s *sourceRanges) enforce() nft.Rule {
	return rule(s.family.addressKey().in(s.restricted), jump(s.chain))
}

func (s *sourceRanges) plan(p *plan, id frontendID, old, current frontend) {
	switch {
	case current.Restricted && !old.Restricted:
		p.newOverrides.add(s.restricted, nft.Element{Key: id.key})
	case old.Restricted && !current.Restricted:
		p.goneOverrides.add(s.restricted, nft.Element{Key: id.key})
	}
	if slices.Equal(old.SourceRanges, current.SourceRanges) {
		return
	}

	removed, added := old.rangesNotIn(current), current.rangesNotIn(old)
	replacing := len(removed) > 0 && len(added) > 0
	for _, element := range removed {
		if replacing {
			p.staleSources.add(s.allowed[old.port.Protocol], element)
		} else {
			p.retired.add(s.allowed[old.port.Protocol], element)
		}
	}
	for _, element := range added {
		allowed, incoming := s.allowed[current.port.Protocol], s.incoming[current.port.Protocol]
		if replacing {
			p.newSources.add(incoming, element)
			p.replacingSources.add(allowed, element)
			p.retired.add(incoming, element)
		} else {
			p.newSources.add(allowed, element)
		}
	}
}

// rangesNotIn returns the source ranges that other lacks.
func (f frontend) rangesNotIn(other frontend) (ranges []nft.Element) {
	for _, source := range f.SourceRanges {
		if _, found := slices.BinarySearchFunc(other.SourceRanges, source, netip.Prefix.Compare); !found {
			to := addrPortFields(f.AddrPort)
			first, last := addrField(source.Addr()), addrField(lastAddr(source))
			ranges = append(ranges, nft.Element{Key: to + first, KeyEnd: to + last})
		}
	}
	return ranges
}
