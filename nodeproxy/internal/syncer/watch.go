package syncer

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

const (
	labelServiceProxyName = "service.kubernetes.io/service-proxy-name"
	// notHeadless also leaves out a Service that has both the label and a cluster IP, as kube-proxy does.
	notHeadless = "!" + v1.IsHeadlessService
)

// Clients reach the API groups that the proxy watches.
type Clients struct {
	Core, Discovery, Networking cache.Getter
}

// watches keeps the cluster's objects in memory and queues the Services they affect.
type watches struct {
	queue   *queue
	started time.Time

	services   *store[v1.Service, state.Spec]
	slices     *store[discoveryv1.EndpointSlice, state.Slice]
	reflectors []*cache.Reflector
	cidrs      cache.SharedIndexInformer

	// slicesOf lists each Service's slices by name. The lock of the slices' store guards it.
	slicesOf map[types.NamespacedName][]*state.Slice
}

func newWatches(clients Clients, cfg *config.Config, q *queue) (*watches, error) {
	w := &watches{queue: q, started: time.Now(), slicesOf: map[types.NamespacedName][]*state.Slice{}}
	parseSlice := func(slice *discoveryv1.EndpointSlice) *state.Slice { return state.ParseSlice(slice, cfg.NodeName) }
	w.services = newStore(state.ParseService, func(s *state.Spec) types.NamespacedName { return s.Name }, w.serviceChanged)
	w.slices = newStore(parseSlice, func(s *state.Slice) types.NamespacedName { return s.Name }, w.sliceChanged)

	serviceSelector := notHeadless + ",!" + labelServiceProxyName
	if cfg.Scope == config.ScopeHealth {
		serviceSelector = "" // A Service that another proxy serves still needs its probes answered.
	}
	serviceSource := parsingListWatch(clients.Core, "services", serviceSelector, state.ParseService)
	sliceSource := parsingListWatch(clients.Discovery, "endpointslices", notHeadless, parseSlice)
	w.reflectors = []*cache.Reflector{
		cache.NewNamedReflector("services", serviceSource, &v1.Service{}, w.services, 0),
		cache.NewNamedReflector("endpointslices", sliceSource, &discoveryv1.EndpointSlice{}, w.slices, 0),
	}
	if cfg.Scope == config.ScopeHealth {
		return w, nil
	}
	return w, w.watchServiceCIDRs(clients.Networking)
}

func listWatch(client cache.Getter, resource, labelSelector string) *cache.ListWatch {
	return cache.NewFilteredListWatchFromClient(client, resource, metav1.NamespaceAll, func(options *metav1.ListOptions) {
		options.LabelSelector = labelSelector
	})
}

// watchServiceCIDRs is optional, and nothing waits for it: the API came with
// Kubernetes 1.33, and older roles for kube-proxy do not allow it.
func (w *watches) watchServiceCIDRs(client cache.Getter) error {
	w.cidrs = cache.NewSharedIndexInformer(listWatch(client, "servicecidrs", ""), &networkingv1.ServiceCIDR{}, 0, nil)
	wake := func(any) { w.queue.add(func(*work) {}) }
	_, err := w.cidrs.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: wake, UpdateFunc: func(_, obj any) { wake(obj) }, DeleteFunc: wake,
	})
	var once sync.Once
	onError := func(ctx context.Context, r *cache.Reflector, err error) {
		if !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			cache.DefaultWatchErrorHandler(ctx, r, err)
			return
		}
		once.Do(func() {
			klog.FromContext(ctx).Info("Cannot watch ServiceCIDRs, so packets to unallocated cluster IPs are not dropped",
				"err", err)
		})
	}
	return errors.Join(err, w.cidrs.SetWatchErrorHandlerWithContext(onError))
}

// start runs the watches in the background until ctx ends.
func (w *watches) start(ctx context.Context) {
	for _, reflector := range w.reflectors {
		go reflector.RunWithContext(ctx)
	}
	if w.cidrs != nil {
		go w.cidrs.RunWithContext(ctx)
	}
}

// awaitListings returns once the first listings have been queued, since a partial
// listing would remove rules that are in use. It returns false if ctx ends first.
func (w *watches) awaitListings(ctx context.Context) bool {
	for _, listed := range []chan struct{}{w.services.listed, w.slices.listed} {
		select {
		case <-listed:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (w *watches) serviceChanged(old, current *state.Spec) {
	w.queue.addService(cmp.Or(current, old).Name, w.queue.metrics.ServiceChanges)
}

func (w *watches) sliceChanged(old, current *state.Slice) {
	w.indexSlice(old, current)
	if old != nil && (current == nil || old.Service != current.Service) {
		w.queue.addService(old.Service, w.queue.metrics.EndpointChanges)
	}
	if current == nil {
		return
	}
	w.queue.addService(current.Service, w.queue.metrics.EndpointChanges)
	if at := current.TriggerTime; at.After(w.started) && (old == nil || !at.Equal(old.TriggerTime)) {
		w.queue.add(func(pending *work) {
			pending.triggers = append(pending.triggers, trigger{family: current.Family, at: at})
		})
	}
}

func (w *watches) indexSlice(old, current *state.Slice) {
	if old != nil {
		w.slicesOf[old.Service] = slices.DeleteFunc(w.slicesOf[old.Service], func(s *state.Slice) bool { return s == old })
		if len(w.slicesOf[old.Service]) == 0 {
			delete(w.slicesOf, old.Service)
		}
	}
	if current != nil {
		list := w.slicesOf[current.Service]
		byName := func(a, b *state.Slice) int { return cmp.Compare(a.Name.Name, b.Name.Name) }
		i, _ := slices.BinarySearchFunc(list, current, byName)
		w.slicesOf[current.Service] = slices.Insert(list, i, current)
	}
}

// lookUp returns a Service, or nil, and its slices.
func (w *watches) lookUp(name types.NamespacedName) (*state.Spec, []*state.Slice) {
	spec := w.services.get(name)
	w.slices.mu.RLock()
	defer w.slices.mu.RUnlock()
	return spec, slices.Clone(w.slicesOf[name])
}

func (w *watches) serviceCIDRs() []netip.Prefix {
	if w.cidrs == nil {
		return nil
	}
	var prefixes []netip.Prefix
	for _, obj := range w.cidrs.GetStore().List() {
		for _, text := range obj.(*networkingv1.ServiceCIDR).Spec.CIDRs {
			if prefix, ok := state.ParsePrefix(text); ok {
				prefixes = append(prefixes, prefix)
			}
		}
	}
	return prefixes
}
