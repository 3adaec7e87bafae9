package provider

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/apply"
	"github.com/gcelb/gcelb/gce/internal/cache"
	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/xslices"
)

// Reconcile takes a Service's load balancer to its desired state, using the nodes of the last SetNodes.
// It creates, edits, repairs and deletes.
func (r *Reconciler) Reconcile(ctx context.Context, req reconcile.Request) reconcile.Result {
	if req.Background {
		ctx = compute.Background(ctx)
	}
	planner := r.Planner(req)
	e, err := r.startedAsOwner(ctx, req.Service)
	if diag.CodeOf(err) == diag.ClusterIDInUse && req.Delete && !isBuiltUnderUID(e, planner) {
		return reconcile.Result{} // A copy's Service with a UID of its own has nothing to wait for.
	}
	if err != nil {
		return failed(err)
	}
	unlock, err := r.locks.lock(ctx, planner.Key)
	if err != nil {
		return failed(err)
	}
	defer unlock()
	// To a Service that is gone, its successor would look like a predecessor.
	if !req.Gone && !req.NodesOnly {
		if err := r.AddPredecessors(ctx, e, planner, func() Objects { return r.objects() }); err != nil {
			return failed(err)
		}
	}

	options := r.applyOptions(e, planner, req)
	if spec.Paused(req.Service) && !req.Gone {
		e.Claim(r.heldPorts(req.Service))
		return r.previewOnly(ctx, e, planner, options.Purpose)
	}
	return r.serviceResult(e, planner, e.Apply(ctx, planner, options))
}

func (r *Reconciler) applyOptions(e *apply.Engine, planner *l4.Service, req reconcile.Request) apply.Options {
	options := apply.Options{
		Resyncs:       req.Resyncs,
		PostponeNodes: req.PostponeNodes && !mayBeEditingMembers(planner),
		Interrupt:     req.Interrupt,
		Waiting:       req.Waiting,
		BeforeWrites:  beforeWrites(planner, req),
		BeforeStep:    r.beforeStep(req, planner),
		Announce:      req.Announce,
		Progress:      r.progress(e, planner, req),
	}
	switch {
	case req.Delete:
		options.Purpose = cache.Removal
	case !req.Background && planner.Invalid == nil:
		options.Purpose = cache.Edit
	}
	return options
}

// serviceResult adds to resultOf what the Service's status and annotations should be.
func (r *Reconciler) serviceResult(e *apply.Engine, planner *l4.Service, applied apply.Result) reconcile.Result {
	if errors.Is(applied.Err, apply.ErrInterrupted) {
		return reconcile.Result{Interrupted: true, Listings: applied.Listings}
	}
	result := resultOf(applied, planner.Status)
	switch {
	case planner.Delete:
		// A firewall rule that we may not delete does not hold up the Service's deletion.
		if result.Err = errors.Join(applied.Plan.Refusal, applied.Err); result.Err == nil && !result.Elsewhere {
			result.Status, result.Annotations = &v1.LoadBalancerStatus{}, map[string]string{}
		}
	case applied.Final && !result.Elsewhere: // A reconcile that was cut short may not have seen its last writes.
		result.Status = reconcile.StatusOf(planner.Status.Addresses)
	}
	result.NoBackends = result.Ready && r.lacksBackends(e, planner)
	if r.annotate && result.Ready {
		result.Annotations = annotationsOf(planner.Status.Backend)
	}
	return result
}

func isBuiltUnderUID(e *apply.Engine, planner *l4.Service) (built bool) {
	e.WithInput(func(in plan.Input) { built = planner.IsBuiltUnderUID(in) })
	return built
}

// mayBeEditingMembers reports whether a change of members can be what the Service's edit asks for.
func mayBeEditingMembers(planner *l4.Service) bool { return planner.Spec.NodeSelector != nil }

// lacksBackends reports whether a target has none of the cluster's Nodes. An excluded Node counts, since it goes on
// serving where it is the last.
func (r *Reconciler) lacksBackends(e *apply.Engine, planner *l4.Service) bool {
	var doubtful []sets.Set[resource.VM]
	e.WithInput(func(in plan.Input) { doubtful = planner.WithoutNodes(in) })
	return slices.ContainsFunc(doubtful, func(vms sets.Set[resource.VM]) bool { return !nodes.AnyMayBe(r.objects().Nodes, vms) })
}

// beforeWrites returns the function that calls req.BeforeWrite when that is due.
func beforeWrites(planner *l4.Service, req reconcile.Request) func() func(context.Context) error {
	var called, reshaping bool
	return func() func(context.Context) error {
		if req.BeforeWrite == nil || called && (reshaping || !planner.Status.Reshaping) {
			return nil
		}
		called, reshaping = true, planner.Status.Reshaping
		return func(ctx context.Context) error { return req.BeforeWrite(ctx, reshaping) }
	}
}

// progress returns the function that tells the caller what is true already, while other steps remain.
func (r *Reconciler) progress(e *apply.Engine, planner *l4.Service, req reconcile.Request) func(context.Context, plan.Plan) {
	published, toldReady := planner.Published, false
	return func(ctx context.Context, p plan.Plan) {
		status := planner.Status
		if req.Publish != nil && status.Serving && !slices.Equal(status.Addresses, published) {
			published = status.Addresses
			req.Publish(ctx, published)
		}
		nodeSteps := p.Steps.Filter(func(step *plan.Step) bool { return step.FollowsNodes })
		if req.ReadyButForNodes == nil || toldReady || len(nodeSteps) == 0 || mayBeEditingMembers(planner) {
			return
		}
		p.Steps = p.Steps.Without(nodeSteps)
		if result := resultOf(apply.Result{Plan: p}, status); result.Ready && !r.lacksBackends(e, planner) {
			toldReady = true
			req.ReadyButForNodes(ctx, result)
		}
	}
}

func (r *Reconciler) previewOnly(ctx context.Context, e *apply.Engine, planner *l4.Service, purpose cache.Purpose) reconcile.Result {
	p, err := e.Preview(ctx, planner, purpose)
	if err != nil {
		return failed(err)
	}
	result := resultOf(apply.Result{Plan: p, Done: p.Steps}, planner.Status)
	result.Paused, result.NoBackends = true, result.Ready && r.lacksBackends(e, planner)
	return result
}

// Remains lists the cloud, and returns the status of the load balancer of service, and whether
// anything of it is left to delete.
func (r *Reconciler) Remains(ctx context.Context, service *v1.Service) (*v1.LoadBalancerStatus, bool, error) {
	e, err := r.started(ctx)
	if err != nil {
		return nil, false, err
	}
	removal := r.Cluster.ForRemoval(service, r.defaults)
	remains, err := e.HasRemains(ctx, removal)
	return reconcile.StatusOf(removal.Status.Addresses), remains, err
}

// ClaimHeldPorts claims for each of services the ports that it has today. Call it between Start and the first
// Reconcile, so that the order in which Services are reconciled decides nothing.
func (r *Reconciler) ClaimHeldPorts(services []*v1.Service) {
	e, planners := r.engine.Load(), xslices.Map(services, r.heldPorts)
	e.Claim(planners...)
	e.ExpectOnly(xslices.Map(planners, plan.Planner.Owner)...)
}

func (r *Reconciler) heldPorts(service *v1.Service) plan.Planner {
	return r.Cluster.ForService(service, r.defaults).HeldPorts()
}

// MayHaveResources is HasResources without a request. Until the cloud has been listed, it goes by the Service alone.
func (r *Reconciler) MayHaveResources(service *v1.Service) bool {
	if e := r.engine.Load(); e != nil && e.IsFilled() {
		return r.cacheHasResources(e, service)
	}
	return service.Spec.Type == v1.ServiceTypeLoadBalancer || r.Classify(service).Exclusion == reconcile.HandedBack
}

// HasResources reports whether anything is left that gcelb made or adopted for service. It lists the cloud only
// if the cache has no valid listing.
func (r *Reconciler) HasResources(ctx context.Context, service *v1.Service) (bool, error) {
	e, err := r.started(ctx)
	if err != nil {
		return false, err
	}
	if err := e.Fill(ctx, cache.Removal); err != nil {
		return false, err
	}
	return r.cacheHasResources(e, service), nil
}

func (r *Reconciler) cacheHasResources(e *apply.Engine, service *v1.Service) (has bool) {
	e.Locked(func(v cache.View) { has = r.Cluster.ForRemoval(service, r.defaults).HasResources(v.Input()) })
	return has
}

// Forget drops the claims of a Service that is no longer ours.
func (r *Reconciler) Forget(uid types.UID) {
	if e := r.engine.Load(); e != nil {
		e.Forget(l4.OwnerFor(naming.ForUID(uid)))
	}
}
