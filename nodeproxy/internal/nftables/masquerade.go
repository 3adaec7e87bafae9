//go:build linux

package nftables

import (
	"github.com/google/nftables/expr"

	"github.com/gcelb/gcelb/nodeproxy/internal/nft"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// masquerading says whose source address is replaced. It is part of a chain's name.
type masquerading string

const (
	masqueradeNone    masquerading = "keep-source"
	masqueradeAll     masquerading = "masquerade"
	masqueradeNonPods masquerading = "masquerade-non-pods"
)

func (l *fullLayout) clusterIPMasquerading() masquerading {
	switch {
	case l.MasqueradeAll:
		return masqueradeAll
	case l.knowsPods && l.LocalTraffic.IsSet(l.name): // A wrong guess would hide every pod's address.
		return masqueradeNonPods
	default:
		return masqueradeNone
	}
}

// markRules marks the packets that are to be masqueraded on their way out.
func (l *fullLayout) markRules(m masquerading) []nft.Rule {
	set := changeMark(l.MasqueradeMark, l.MasqueradeMark)
	switch {
	case m == masqueradeNone:
		return nil
	case m == masqueradeNonPods && l.knowsPods:
		return []nft.Rule{rule(l.fromPod(expr.CmpOpNeq)[0], set)}
	default:
		return []nft.Rule{set}
	}
}

func (l *fullLayout) masqueradeRules() []nft.Rule {
	return []nft.Rule{
		// The mark is cleared so that a tunnel's outer packet is not masqueraded too.
		rule(mark.hasBits(l.MasqueradeMark), changeMark(l.MasqueradeMark, 0), masquerade()),
		// A pod that was sent to itself must see another source, or it would not reply through the node.
		rule(translated(), key{l.saddr, l.daddr}.in(l.hairpins.Set), masquerade()),
	}
}

func (l *fullLayout) hairpinKeys(service *state.Service) (keys []string) {
	for port := range l.ports(service) {
		for _, endpoint := range port.Serving {
			if endpoint.Local || endpoint.Unplaced {
				keys = append(keys, addrField(endpoint.Addr())+addrField(endpoint.Addr()))
			}
		}
	}
	return keys
}
