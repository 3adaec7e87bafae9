//go:build linux

package nftables

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/hostnet"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

const reasonPodRangeUnknown = "PodRangeUnknown"

// nodeInputs is what the base chains depend on, apart from the settings. A
// change to any of it loads the tables again.
type nodeInputs struct {
	nodeIPs                []netip.Addr
	podCIDRs, serviceCIDRs []netip.Prefix
	// ownAddrs are the addresses that --reject-unused-vip-ports spares.
	ownAddrs []netip.Addr
	// localRanges are the local routes for more than one address, except loopback's.
	localRanges []netip.Prefix
}

func (n nodeInputs) equal(o nodeInputs) bool {
	return slices.Equal(n.nodeIPs, o.nodeIPs) &&
		slices.Equal(n.podCIDRs, o.podCIDRs) &&
		slices.Equal(n.serviceCIDRs, o.serviceCIDRs) &&
		slices.Equal(n.ownAddrs, o.ownAddrs) &&
		slices.Equal(n.localRanges, o.localRanges)
}

// readNode updates the inputs that the settings use. It asks the kernel only in a
// resync, which watchRoutes requests when the answer may have changed.
func (b *fullBackend) readNode(update backend.Update) error {
	linux, inputs := b.env.Config.Linux, b.inputs
	inputs.nodeIPs = update.Node.IPs
	inputs.serviceCIDRs = slices.SortedFunc(slices.Values(update.ServiceCIDRs), netip.Prefix.Compare)
	inputs.podCIDRs = linux.LocalTraffic.UsableNodeRanges(update.Node.PodCIDRs)
	if update.Resync {
		routes, err := b.routes.List()
		if err != nil {
			return err
		}
		routes = slices.DeleteFunc(routes, func(route netip.Prefix) bool { return route.Addr().IsLoopback() })
		b.flows.SetLocalRoutes(routes)
		b.localAddrs, inputs.localRanges = splitLocalRoutes(routes)
		if linux.RejectUnusedVIPPorts {
			if inputs.ownAddrs, err = ownAddrs(update.Node.IPs); err != nil {
				return err
			}
		}
	}
	if !inputs.equal(b.inputs) {
		b.inputs = inputs
		b.invalidate()
	}
	return nil
}

// warnOfUnknownPods reports that pods cannot be told from outside clients, once a Service needs that.
func (b *fullBackend) warnOfUnknownPods(update backend.Update) {
	for _, ip := range update.Node.IPs {
		family := state.FamilyOf(ip)
		if b.env.Config.Linux.LocalTraffic.IsSet(family) || len(state.Disjoint(update.Node.PodCIDRs, family)) > 0 {
			continue
		}
		isLocal := func(port state.Port) bool { return port.Family == family && port.ExternalLocal() }
		if slices.ContainsFunc(update.Changes, func(c state.Change) bool {
			return c.New != nil && slices.ContainsFunc(c.New.Ports, isLocal)
		}) {
			b.env.Reporter.Warn(state.Problemf(nil, reasonPodRangeUnknown,
				"The Node has no %s pod range, so its pods reach a Service with externalTrafficPolicy: Local "+
					"at its outside addresses only if it has an endpoint here; "+
					"set --cluster-cidr or --detect-local-mode", family))
		}
	}
}

func splitLocalRoutes(routes []netip.Prefix) (addrs []netip.Addr, ranges []netip.Prefix) {
	for _, route := range routes {
		if route.IsSingleIP() {
			addrs = append(addrs, route.Addr())
		} else {
			ranges = append(ranges, route)
		}
	}
	return addrs, ranges
}

func ownAddrs(nodeIPs []netip.Addr) ([]netip.Addr, error) {
	assigned, err := hostnet.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("listing the node's addresses: %w", err)
	}
	// Each pod brings a link-local address, or repeats its gateway's, which is no reason to reload.
	own := append(slices.DeleteFunc(assigned, netip.Addr.IsLinkLocalUnicast), nodeIPs...)
	slices.SortFunc(own, netip.Addr.Compare)
	return slices.Compact(own), nil
}

func (b *fullBackend) watchRoutes(ctx context.Context) error {
	defer context.AfterFunc(ctx, b.routes.Interrupt)()
	for {
		switch err := b.routes.AwaitChange(); {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		}
		b.env.Reporter.RequestResync()
	}
}
