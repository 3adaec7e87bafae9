package provider

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/gce/internal/apply"
	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/ports"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/xslices"
)

// Refresh lists the cloud again in the background, so that the reconciles that follow see drift.
func (r *Reconciler) Refresh(ctx context.Context) error {
	return r.RefreshIfOlder(compute.Background(ctx), 0)
}

// RefreshIfOlder lists the cloud again unless the cache is younger than maxAge.
func (r *Reconciler) RefreshIfOlder(ctx context.Context, maxAge time.Duration) error {
	e, err := r.started(ctx)
	if err != nil {
		return err
	}
	return e.Refresh(ctx, maxAge)
}

// RetryZones reads the zones that were unreachable. It reports whether one has come back, so that every Service
// has to be reconciled.
func (r *Reconciler) RetryZones(ctx context.Context) (recovered bool, err error) {
	e, err := r.started(ctx)
	if err != nil {
		return false, err
	}
	return e.RetryZones(compute.Background(ctx))
}

// ReconcileMembers updates the groups that Services share to match the nodes.
// Call it after SetNodes, Refresh and Reconcile.
func (r *Reconciler) ReconcileMembers(ctx context.Context) reconcile.Result {
	return r.applyForCluster(ctx, r.Cluster.SharedMembers, apply.Options{LatestNodes: true})
}

// ReconcileL7 admits Google's layer 7 proxies to the node ports of the Services that ask for it, and to no others.
func (r *Reconciler) ReconcileL7(ctx context.Context, services []*v1.Service) reconcile.Result {
	return r.applyForCluster(ctx, func() plan.Planner { return r.L7Firewall(services) }, apply.Options{Resyncs: true})
}

// applyForCluster applies a planner that no Service owns. It makes that only once the cluster's ID is known.
func (r *Reconciler) applyForCluster(ctx context.Context, newPlanner func() plan.Planner, options apply.Options) reconcile.Result {
	e, err := r.startedAsOwner(ctx)
	if err != nil {
		return failed(err)
	}
	return resultOf(e.Apply(ctx, newPlanner(), options), l4.Status{})
}

// L7Firewall returns the planner for the rules that admit the proxies to the L7Ports of services.
func (p *Provider) L7Firewall(services []*v1.Service) plan.Planner {
	hasIPv6 := func(service *v1.Service) bool { return slices.Contains(service.Spec.IPFamilies, v1.IPv6Protocol) }
	return p.Cluster.L7Firewall(L7Ports(services), L7Ports(xslices.Filter(services, hasIPv6)))
}

// L7Ports returns the node ports that any of services opens to Google's layer 7 proxies.
func L7Ports(services []*v1.Service) ports.Set {
	var open ports.Set
	for _, service := range services {
		if wanted := spec.L7Ports(service); len(wanted) > 0 {
			open = open.Union(wanted)
		}
	}
	return open
}
