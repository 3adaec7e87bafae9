package hns

import (
	"context"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
)

// writer changes HNS, and updates the cache and the ownership record to match.
type writer struct {
	api    API
	cache  *cache
	owned  *ownership
	writes *prometheus.CounterVec
}

// newWriter registers its metric unless registry is nil.
func newWriter(api API, owned *ownership, registry prometheus.Registerer) writer {
	writes := promauto.With(registry).NewCounterVec(prometheus.CounterOpts{
		Name: "gcelb_nodeproxy_hns_writes_total",
		Help: "Writes to HNS, by operation and by whether they succeeded.",
	}, []string{"operation", "result"})
	return writer{api: api, cache: &cache{}, owned: owned, writes: writes}
}

func (w writer) record(ctx context.Context, operation string, err error, keysAndValues ...any) {
	result := "success"
	if err != nil {
		result = "error"
	}
	w.writes.WithLabelValues(operation, result).Inc()
	klog.FromContext(ctx).V(3).Info("Wrote to HNS", append(keysAndValues, "operation", operation, "err", err)...)
}

func (w writer) createBalancer(ctx context.Context, wanted LoadBalancer) error {
	listed, err := w.api.CreateLoadBalancer(wanted)
	w.record(ctx, "create_load_balancer", err, "frontends", wanted.Frontends(), "id", listed.ID)
	if err == nil {
		w.storeBalancer(wanted, listed)
	}
	return err
}

func (w writer) updateBalancer(ctx context.Context, wanted LoadBalancer) error {
	listed, err := w.api.UpdateLoadBalancer(wanted)
	w.record(ctx, "update_load_balancer", err, "frontends", wanted.Frontends(), "id", wanted.ID)
	if err == nil {
		w.storeBalancer(wanted, listed)
	}
	return err
}

func (w writer) storeBalancer(wanted, listed LoadBalancer) {
	w.cache.balancers[listed.ID] = listed
	w.owned.recordWrite(wanted, listed)
}

func (w writer) deleteBalancer(ctx context.Context, id ID) error {
	err := w.api.DeleteLoadBalancer(id)
	w.record(ctx, "delete_load_balancer", err, "frontends", w.cache.balancers[id].Frontends(), "id", id)
	if err != nil && !isGone(err) {
		return err
	}
	delete(w.cache.balancers, id)
	w.owned.forget(id)
	return nil
}

func (w writer) createEndpoint(ctx context.Context, wanted Endpoint) (ID, error) {
	listed, err := w.api.CreateEndpoint(wanted)
	w.record(ctx, "create_endpoint", err, "addresses", wanted.IPs, "id", listed.ID)
	if err == nil {
		w.cache.endpoints[listed.ID] = listed
		w.owned.endpoints.Insert(listed.ID)
	}
	return listed.ID, err
}

func (w writer) deleteEndpoint(ctx context.Context, id ID) error {
	err := w.api.DeleteEndpoint(id)
	w.record(ctx, "delete_endpoint", err, "addresses", w.cache.endpoints[id].IPs, "id", id)
	if err != nil && !isGone(err) {
		return err
	}
	delete(w.cache.endpoints, id)
	w.owned.forget(id)
	return nil
}

// unusedEndpoints lists those of ours that no policy names, whoever made it.
func (w writer) unusedEndpoints() []ID {
	unused := w.owned.endpoints.Clone()
	for _, b := range w.cache.balancers {
		unused.Delete(b.Endpoints...)
	}
	return sets.List(unused)
}

// usersOf lists the policies that name an endpoint.
func (w writer) usersOf(endpoint ID) []ID {
	var users []ID
	for _, b := range inOrder(w.cache.balancers) {
		if slices.Contains(b.Endpoints, endpoint) {
			users = append(users, b.ID)
		}
	}
	return users
}
