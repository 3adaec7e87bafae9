package gce

import (
	"context"
	"net/netip"
	"slices"

	computev1 "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/gce/internal/compute"
)

func (p privateCloud) VMRanges(ctx context.Context, node *v1.Node) ([]netip.Prefix, error) {
	isNew := len(node.Spec.PodCIDRs) == 0
	if !isNew { // No pod is waiting for the answer.
		ctx = compute.Background(ctx)
	}
	m, err := p.cloud.machineOf(ctx, node)
	if err != nil || len(m.Details.NetworkInterfaces) == 0 {
		return nil, err
	}
	nics := m.Details.NetworkInterfaces
	nic := nics[max(0, slices.IndexFunc(nics, func(nic *computev1.NetworkInterface) bool { return nic.Name == "nic0" }))]

	var named, others, ipv6 []netip.Prefix
	if address, err := netip.ParseAddr(ipv6Of(nic)); err == nil {
		ipv6 = append(ipv6, netip.PrefixFrom(address, interfaceIPv6Bits).Masked())
	}
	for _, alias := range nic.AliasIpRanges {
		prefix, err := netip.ParsePrefix(alias.IpCidrRange)
		switch {
		case err != nil || prefix.IsSingleIP(): // A single address is a floating IP, and has no room for pods.
		case p.cloud.podRangeName != "" && alias.SubnetworkRangeName == p.cloud.podRangeName:
			named = append(named, prefix)
		default:
			others = append(others, prefix)
		}
	}
	if len(named) > 0 && isNew {
		others = nil
	}
	return slices.Concat(named, others, ipv6), nil
}
