package provider

import (
	"context"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/gce/internal/apply"
	"github.com/gcelb/gcelb/gce/internal/cache"
	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/ports"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/xslices"
)

// SetNodes sets the nodes that load balancers send traffic to. It returns what is wrong with
// any of them, by node name. After an error the previous nodes stay in force. The draining nodes
// stay wherever they are backends, and are added nowhere.
func (r *Reconciler) SetNodes(ctx context.Context, all []*v1.Node, draining ...*v1.Node) (map[string]string, error) {
	e, err := r.started(ctx)
	if err != nil {
		return nil, err
	}
	if r.servesNEGs {
		e.Nodes.SetExcluded(r.excludedNodes(all))
	}
	problems, err := e.Nodes.Set(ctx, all, draining...)
	byNode := map[string]string{}
	for _, problem := range problems {
		byNode[problem.Node] = problem.Message
	}
	return byNode, err
}

// NeedsPodNodes reports whether a cluster of count nodes is too large for all of them to be backends.
func (*Reconciler) NeedsPodNodes(count int) bool { return count > nodes.MaxEligible }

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

// UnreadNodes returns an error if some nodes are only taken to exist, because their zone could not be read.
func (r *Reconciler) UnreadNodes() error {
	current, _ := r.engine.Load().Nodes.Current()
	return current.UnreadErr()
}

// DeleteLeftovers deletes the groups and shared resources that have outlived their last Service.
// live returns the Services that exist.
func (r *Reconciler) DeleteLeftovers(ctx context.Context, live func() []types.UID) error {
	e, err := r.startedAsOwner(ctx)
	if err != nil {
		return err
	}
	// The groups are found first, so that the Service of each is either listed or gone.
	var ownerless sets.Set[resource.Ref]
	e.Locked(func(v cache.View) { ownerless = r.Cluster.UnusedOwnGroups(v.Input().State) })
	names := sets.New(xslices.Map(live(), naming.ForUID)...)
	maps.DeleteFunc(ownerless, func(ref resource.Ref, _ sets.Empty) bool { return names.Has(naming.LoadBalancerOf(ref)) })
	return e.Apply(compute.Background(ctx), r.Cluster.Leftovers(ownerless, r.propagationTime), apply.Options{Resyncs: true}).Err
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

// ReportOrphans counts the cached load balancers of the cluster that belong to none of live.
// It logs those that its last call did not find.
func (r *Reconciler) ReportOrphans(ctx context.Context, live []types.UID) int {
	e := r.engine.Load()
	if e == nil || r.copyCheck.isCopy() {
		return 0
	}
	found := sets.New[naming.LoadBalancer]()
	for _, orphan := range r.Cluster.Orphans(e.Snapshot().State, sets.New(xslices.Map(live, naming.ForUID)...)) {
		found.Insert(orphan.Name)
		if !r.reportedOrphans.Has(orphan.Name) {
			klog.FromContext(ctx).Info("Found a load balancer whose Service is gone; gcelb gc can delete it",
				"name", orphan.Name, "service", orphan.Service,
				"resources", xslices.Map(orphan.Resources, resource.Ref.String))
		}
	}
	r.reportedOrphans = found
	return found.Len()
}
