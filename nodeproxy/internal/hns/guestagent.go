package hns

import (
	"context"
	"net/netip"
	"slices"

	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// checkInterfaces reports a VIP that the host takes for its own. GCE's guest agent adds each
// one to the interface, and that has broken pods' networking (kubernetes/kubernetes#75561).
// Removing it would not last, since the agent puts it back.
func (b *Backend) checkInterfaces(ctx context.Context, update backend.Update) {
	addresses, err := b.api.Addresses()
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot check the host's interfaces for load balancer addresses")
		return
	}
	var assigned []netip.Addr
	for _, service := range update.Services {
		for _, vip := range service.VIPs {
			if slices.Contains(addresses, vip) && !slices.Contains(update.Node.IPs, vip) {
				assigned = append(assigned, vip)
			}
		}
	}
	if len(assigned) > 0 {
		// The same example each time keeps the event from being raised again.
		b.reporter.Warn(state.Problemf(nil, reasonVIPOnInterface,
			"Load balancer address %s is on an interface of the host, which can break its pods' networking. "+
				"GCE's guest agent puts it there; set disable-address-manager=true in the VM's metadata, and restart the VM",
			slices.MinFunc(assigned, netip.Addr.Compare)))
	}
}
