// Package node follows the Node on which the proxy runs, and reads other Nodes while that one is leaving.
package node

import (
	"context"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// Watcher follows one Node.
type Watcher struct {
	config   *config.Config
	families []v1.IPFamily
	onChange func(state.Node)

	mu      sync.Mutex
	current state.Node // without IPs until the Node is usable
	// addresses are all of the Node's, where current has one of each family.
	addresses []netip.Addr
	preempted bool
}

// NewWatcher returns a Watcher for a host that supports the given IP families.
// Until the Node exists and has its addresses, and its pod ranges if those are
// needed, onChange is given an ineligible node with no IPs.
func NewWatcher(config *config.Config, families []v1.IPFamily, onChange func(state.Node)) *Watcher {
	return &Watcher{config: config, families: families, onChange: onChange}
}

// IPs returns the node's addresses, or none if they are not yet known.
func (w *Watcher) IPs() []netip.Addr {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.current.IPs
}

// HasAddress reports whether addr is one of the Node's addresses.
func (w *Watcher) HasAddress(addr netip.Addr) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Contains(w.addresses, addr) || slices.Contains(w.current.IPs, addr)
}

// Departure says whether the node is leaving.
func (w *Watcher) Departure() state.Departure {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.departure()
}

func (w *Watcher) departure() state.Departure {
	if w.preempted {
		return state.Departure{Urgency: state.Imminent, Sign: "its VM is being preempted"}
	}
	return w.current.Departure
}

// Run follows the Node until ctx ends. It returns an error if the host cannot
// use the Node's primary address, or if the Node changes in a way that calls for
// a restart.
func (w *Watcher) Run(ctx context.Context, coreClient cache.Getter) error {
	logger := klog.FromContext(ctx).WithValues("node", w.config.NodeName)
	logger.Info("Waiting for the Node and its addresses; if the name is wrong, set --hostname-override")

	watchCtx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	observe := func(obj any) {
		if err := w.observe(logger, obj.(*v1.Node)); err != nil {
			stop(err)
		}
	}
	byName := fields.OneTermEqualSelector("metadata.name", w.config.NodeName)
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(coreClient, "nodes", "", byName),
		ObjectType:    &v1.Node{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    observe,
			UpdateFunc: func(_, obj any) { observe(obj) },
			DeleteFunc: func(any) { w.observeDeletion() },
		},
	})
	go func() {
		if cache.WaitFor(watchCtx, "", informer.HasSyncedChecker()) {
			w.observeFirstListing()
		}
	}()
	informer.RunWithContext(watchCtx)
	if ctx.Err() != nil {
		return nil // The caller asked to stop.
	}
	return context.Cause(watchCtx)
}

func (w *Watcher) observe(logger klog.Logger, node *v1.Node) error {
	if addresses := addressesOf(node); len(addresses) > 0 {
		w.mu.Lock()
		w.addresses = addresses
		w.mu.Unlock()
	}
	// Only the informer's goroutine writes current, so it may read that without the lock.
	old, next := w.current, describe(node, w.config)
	// A Node that registers again has neither addresses nor pod ranges at first.
	if len(next.IPs) == 0 {
		next.IPs = old.IPs
	}
	if len(next.PodCIDRs) == 0 {
		next.PodCIDRs = old.PodCIDRs
	}

	switch {
	case len(next.IPs) == 0:
		logger.Info("The Node has no address yet; the kubelet or the cloud controller manager sets it")
	case len(next.PodCIDRs) == 0 && w.config.Linux.LocalTraffic.NodeCIDRs:
		logger.Info("The Node has no pod range yet, which --detect-local-mode=NodeCIDR needs")
	case !reflect.DeepEqual(old, next):
		if err := w.checkChange(old, next); err != nil {
			return err
		}
		logger.Info("Following the Node", "addresses", next.IPs, "zone", next.Zone, "eligible", next.Eligible,
			"leavingBecause", next.Departure.Sign)
		w.publish(next)
	}
	return nil
}

// checkChange returns an error if this process cannot go on with next. At the start, old is zero.
func (w *Watcher) checkChange(old, next state.Node) error {
	switch primary := next.IPs[0]; {
	case !slices.Contains(w.families, state.FamilyOf(primary)):
		return fmt.Errorf("the node's primary address is %s, but this host supports only %v; "+
			"enable %s or set --bind-address", primary, w.families, state.FamilyOf(primary))
	case len(old.IPs) == 0:
	case !slices.Equal(old.IPs, next.IPs):
		return fmt.Errorf("the node's addresses changed from %v to %v; exiting to start afresh", old.IPs, next.IPs)
	case w.config.Linux.LocalTraffic.NodeCIDRs && !slices.Equal(old.PodCIDRs, next.PodCIDRs):
		return fmt.Errorf("the node's pod ranges changed from %v to %v; exiting to start afresh",
			old.PodCIDRs, next.PodCIDRs)
	}
	return nil
}

// observeFirstListing takes the node out of service if the proxy cannot start,
// since rules that an earlier process left would otherwise pass for current.
func (w *Watcher) observeFirstListing() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.current.IPs) == 0 {
		w.onChange(state.Node{})
	}
}

func (w *Watcher) observeDeletion() {
	if gone := w.current; len(gone.IPs) > 0 {
		gone.Eligible = false
		if gone.Departure.Urgency == state.Staying {
			gone.Departure = state.Departure{Urgency: state.Planned, Sign: "its Node has been deleted"}
		}
		w.publish(gone)
	}
}

func (w *Watcher) publish(node state.Node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.current = node
	w.notify()
}

// notify needs mu held.
func (w *Watcher) notify() {
	node := w.current
	node.Departure = w.departure()
	w.onChange(node)
}
