//go:build linux

package conntrack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

const (
	retryDelay = time.Second
	// pauseFactor makes the pause after a sweep a multiple of its length, so
	// that a large table and steady changes cannot occupy a core.
	pauseFactor = 4
)

// Run sweeps when asked, until ctx ends.
func (t *Tracker) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-t.wake:
		}
		start := time.Now()
		err := t.sweepAll()
		pause := pauseFactor * time.Since(start)
		if err != nil {
			klog.FromContext(ctx).Error(err, "Cannot delete stale UDP flows, and will try again")
			t.requestSweep()
			pause += retryDelay
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

func (t *Tracker) sweepAll() error {
	t.mu.Lock()
	t.sweeping = t.sweeping.Union(t.removed)
	clear(t.removed)
	t.mu.Unlock()

	var err error
	for _, family := range t.families {
		err = errors.Join(err, t.sweep(family))
	}
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.sweeping)
	return nil
}

func (t *Tracker) sweep(family v1.IPFamily) error {
	defer prometheus.NewTimer(t.duration.WithLabelValues(string(family))).ObserveDuration()
	nodePortDestinations := t.nodePortDestinations(family)
	deleted := t.deleted.WithLabelValues(string(family))
	var deleteErr error
	err := eachFlow(t.dumper, family, v1.ProtocolUDP, func(f flow) {
		if !t.stale(f, nodePortDestinations) {
			return
		}
		if err := deleteFlow(t.deleter, f); err != nil {
			deleteErr = err
		} else {
			deleted.Inc()
		}
	})
	if err := cmp.Or(err, deleteErr); err != nil {
		return fmt.Errorf("%s: %w", family, err)
	}
	return nil
}

// stale says that a flow to a frontend goes to none of its endpoints, which includes
// one that began before there were rules, or that its frontend has gone.
func (t *Tracker) stale(f flow, nodePortDestinations []netip.Prefix) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	to := f.destination()
	direct := socket{to, v1.ProtocolUDP}
	nodePort := socket{netip.AddrPortFrom(state.Unspecified(state.FamilyOf(to.Addr())), to.Port()), v1.ProtocolUDP}
	candidates := [2]socket{direct, direct}
	// The port is tested first, since there may be a destination for every VIP.
	if _, served := t.frontends[nodePort]; (served || t.sweeping.Has(nodePort)) && covers(nodePortDestinations, to.Addr()) {
		candidates[1] = nodePort
	}
	for _, s := range candidates {
		if target, ok := t.frontends[s]; ok {
			return !target.has(f.server())
		}
	}
	// A flow that is not translated belongs to whatever has the address now.
	return t.sweeping.HasAny(candidates[:]...) && f.server() != to
}

func covers(prefixes []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// nodePortDestinations returns the addresses at which the rules serve NodePorts.
func (t *Tracker) nodePortDestinations(family v1.IPFamily) (destinations []netip.Prefix) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	ranges, onPrimary := t.config.NodePortsIn(family)
	if ip, ok := t.node.IP(family); ok && onPrimary {
		destinations = append(destinations, netip.PrefixFrom(ip, ip.BitLen()))
	}
	for _, selected := range ranges {
		for _, route := range t.localRoutes {
			switch {
			case !selected.Overlaps(route):
			case route.Bits() >= selected.Bits():
				destinations = append(destinations, route)
			default:
				destinations = append(destinations, selected)
			}
		}
	}
	return destinations
}
