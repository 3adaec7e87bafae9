package provider

import (
	"context"
	"maps"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/gce/internal/apply"
	"github.com/gcelb/gcelb/gce/internal/cache"
	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/xslices"
)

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
