package node

import (
	"net/netip"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// describe returns what the proxy uses of a Node.
func describe(node *v1.Node, cfg *config.Config) state.Node {
	described := state.Node{
		Zone:      node.Labels[v1.LabelTopologyZone],
		Eligible:  isEligible(node),
		Departure: departureOf(node, cfg.DrainTaints),
	}
	addIP := func(ip netip.Addr) {
		if _, have := described.IP(state.FamilyOf(ip)); !have {
			described.IPs = append(described.IPs, ip)
		}
	}
	if cfg.NodeIP.IsValid() {
		addIP(cfg.NodeIP)
	}
	for _, ip := range addressesOf(node) {
		addIP(ip)
	}
	for _, text := range node.Spec.PodCIDRs {
		if cidr, ok := state.ParsePrefix(text); ok {
			described.PodCIDRs = append(described.PodCIDRs, cidr)
		}
	}
	return described
}

// addressesOf puts the internal addresses first.
func addressesOf(node *v1.Node) (ips []netip.Addr) {
	for _, kind := range []v1.NodeAddressType{v1.NodeInternalIP, v1.NodeExternalIP} {
		for _, address := range node.Status.Addresses {
			if ip, ok := state.ParseAddr(address.Address); ok && address.Type == kind {
				ips = append(ips, ip)
			}
		}
	}
	return ips
}

// isEligible is false for a node that is being removed, or that cannot reach pods.
func isEligible(node *v1.Node) bool {
	noNetwork := eligible.Condition(node, v1.NodeNetworkUnavailable).Status == v1.ConditionTrue
	return node.DeletionTimestamp == nil && !eligible.ScalingDown(node) && !noNetwork
}

func departureOf(node *v1.Node, drainTaints []string) state.Departure {
	switch sign, imminent := eligible.Leaving(node, drainTaints); {
	case imminent:
		return state.Departure{Urgency: state.Imminent, Sign: sign}
	case sign != "":
		return state.Departure{Urgency: state.Planned, Sign: sign}
	}
	return state.Departure{}
}
