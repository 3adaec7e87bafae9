//go:build linux

package nftables

import (
	"slices"

	"github.com/google/nftables/expr"

	"github.com/gcelb/gcelb/nodeproxy/internal/nft"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// These rules are for packets to a Service's address that no program on the node has translated.

// unusedClusterIPRules spares a cluster IP that another program has made local,
// as a node's DNS cache does.
func (l *fullLayout) unusedClusterIPRules() []nft.Rule {
	rules := []nft.Rule{rule(key{l.daddr}.in(l.clusterIPs.Set), l.local.excludes(), l.reject())}
	for _, cidr := range state.Disjoint(l.serviceCIDRs, l.name) {
		rules = append(rules, rule(l.daddr.inRange(expr.CmpOpEq, cidr), l.local.excludes(), drop()))
	}
	return rules
}

func (l *fullLayout) clusterIPKeys(service *state.Service) (keys []string) {
	for port := range l.ports(service) {
		for _, frontend := range port.Frontends {
			if frontend.Kind == state.ClusterIP {
				keys = append(keys, addrField(frontend.Addr()))
			}
		}
	}
	return keys
}

// closedVIPRules refuses the unused ports of VIPs. A pod's packet that would
// leave the node is let go, since the VIP may lead to something else from there.
func (l *fullLayout) closedVIPRules() []nft.Rule {
	if !l.RejectUnusedVIPPorts {
		return nil
	}
	arriving := append(l.fromPod(expr.CmpOpNeq), l.local.matches()...)
	var rules []nft.Rule
	for _, protocol := range state.Protocols {
		for _, clause := range arriving {
			rules = append(rules, rule(isProtocol(protocol), key{l.daddr}.in(l.closedVIPs.Set), clause, l.reject()))
		}
	}
	return rules
}

func (l *fullLayout) closedVIPKeys(service *state.Service) (keys []string) {
	for _, vip := range service.VIPs {
		if l.RejectUnusedVIPPorts && state.FamilyOf(vip) == l.name && !slices.Contains(l.ownAddrs, vip) {
			keys = append(keys, addrField(vip))
		}
	}
	return keys
}
