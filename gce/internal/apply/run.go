package apply

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/cache"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/internal/diag"
)

// run is one call of Apply.
type run struct {
	engine  *Engine
	planner plan.Planner
	options Options
	guard   *cache.Guard
	history

	plan    plan.Plan
	lookups plan.Lookups
	nodes   *nodes.Set
	// unreachable are the zones that plan had to do without, and obstacles keep some of its steps from starting.
	unreachable map[string]error
	obstacles   map[*plan.Step]error
	// newerNodes ends a wait under Options.LatestNodes, so that one zone's slow operation holds up no
	// other zone's new nodes.
	newerNodes <-chan struct{}
	// started are the pending operations of this run, and awaited those of others that it waits for.
	started, awaited sets.Set[*cache.Operation]
	wake             chan struct{}
	announced        sets.Set[topic]
}

// topic is what an announcement is about.
type topic struct {
	code    diag.Code
	subject string
}

// action is something that a run does between two plans, without the lock.
type action func(context.Context) error

func newRun(e *Engine, planner plan.Planner, options Options) *run {
	guard := e.Guard(planner.Owner(), options.Purpose)
	guard.LeavesGroups = options.Resyncs
	return &run{
		engine: e, planner: planner, options: options,
		guard:     guard,
		history:   history{tries: map[plan.StepID]int{}, failures: map[plan.StepID]error{}},
		lookups:   plan.Lookups{},
		started:   sets.New[*cache.Operation](),
		awaited:   sets.New[*cache.Operation](),
		wake:      make(chan struct{}, 1),
		announced: sets.New[topic](),
	}
}

func (r *run) apply(ctx context.Context) Result {
	err := r.loop(ctx)
	if err != nil && ctx.Err() == nil && r.options.Interrupt != nil {
		r.leaveNodeSteps()
	}
	// No other write may outlive the run. They end soon after ctx does.
	_ = r.waitUntil(context.WithoutCancel(ctx), nil, func() bool { return len(r.started) == 0 })
	r.engine.Locked(func(cache.View) { r.engine.undeletable.Insert(r.undeletable...) })
	return Result{
		Plan: r.finalPlan(), Final: err == nil, Done: r.done, Err: cmp.Or(err, r.remainingFailures()), Listings: r.guard.Listings,
	}
}

func (r *run) loop(ctx context.Context) error {
	if err := r.engine.Fill(ctx, r.options.Purpose); err != nil {
		return err
	}
	for {
		var next action
		r.engine.Locked(func(v cache.View) { next = r.advance(ctx, v) })
		if next == nil {
			return nil
		}
		if err := cmp.Or(next(ctx), ctx.Err()); err != nil {
			return err
		}
		relistedVMs, err := r.guard.RelistIfStale(ctx)
		if err != nil {
			return err
		}
		if relistedVMs {
			r.nodes = nil
		}
	}
}

// advance plans, starts what it can, and returns what to do before the next plan, or nil at the end.
// It holds the lock throughout, so that no other run can claim a resource between our seeing it unused
// and our starting to delete it.
func (r *run) advance(ctx context.Context, v cache.View) action {
	r.collectEnded() // Operations may have ended during the last action.
	clear(r.awaited) // What the last plan had to wait for, this one may not.
	if r.guard.IsStale() || r.await(r.guard.BeforePlan(v)) {
		return r.wait
	}
	r.replan(v)
	if r.await(r.guard.BeforeUse(v, r.plan)) {
		return r.wait
	}
	if missing := r.lookups.Missing(r.plan); len(missing) > 0 {
		return func(ctx context.Context) error { return r.engine.LookUp(ctx, r.lookups, missing) }
	}
	r.findObstacles(v)
	ready := r.readySteps()
	if read := r.guard.NeededRead(v, r.plan, ready); read != nil {
		return read
	}
	if r.options.BeforeWrites != nil && len(ready) > 0 {
		if first := r.options.BeforeWrites(); first != nil {
			return first
		}
	}
	for _, step := range ready {
		if r.await(r.guard.BeforeStep(v, step)) {
			continue
		}
		if err := r.start(ctx, v, step); err != nil {
			return func(context.Context) error { return err }
		}
	}
	if !r.options.PostponeNodes && (r.options.LatestNodes || !r.planner.Owner().IsCluster()) {
		r.await(r.guard.BeforeEnd(v, r.plan))
	}
	if r.mustPruneAll(v) {
		r.await(r.guard.BeforeAllIsPruned(v))
	}
	if len(r.started)+len(r.awaited) > 0 {
		return r.wait
	}
	return nil
}

func (r *run) replan(v cache.View) {
	if r.options.LatestNodes {
		r.nodes, r.newerNodes = r.engine.Nodes.Current()
	}
	r.engine.settleClaims(v)
	in := r.engine.input(v)
	r.nodes = cmp.Or(r.nodes, in.Nodes)
	in.Nodes, in.Rejected, in.Lookups = r.nodes, r.rejected, r.lookups
	r.unreachable = v.Unreachable(r.nodes)
	in.Unreachable = sets.KeySet(r.unreachable)
	r.plan = r.planner.Plan(in)
	r.engine.claims.Set(r.planner.Owner(), r.plan.Claim)
}

func (r *run) start(ctx context.Context, v cache.View, step *plan.Step) error {
	if r.options.BeforeStep != nil {
		if err := r.options.BeforeStep(step); err != nil {
			return err
		}
	}
	about := topic{step.Announcement.Code, step.Subject}
	if about.code != "" && r.options.Announce != nil && !r.announced.Has(about) {
		r.announced.Insert(about)
		r.options.Announce(step.Announcement)
	}
	op := v.Start(ctx, r.planner.Owner(), step)
	op.Notify(r.wake)
	r.started.Insert(op)
	return nil
}

// await adds ops to those that the run waits for, and reports whether there are any.
func (r *run) await(ops []*cache.Operation) bool {
	for _, op := range ops {
		if !r.started.Has(op) && !r.awaited.Has(op) {
			op.Notify(r.wake)
			r.awaited.Insert(op)
		}
	}
	return len(ops) > 0
}

// wait returns when it is worth planning again.
func (r *run) wait(ctx context.Context) error {
	interrupt := r.tellWaiting(ctx)
	before, followingNodes := len(r.started)+len(r.awaited), r.newerNodes != nil
	return r.waitUntil(ctx, interrupt, func() bool {
		ops := slices.Collect(maps.Keys(r.started.Union(r.awaited)))
		news := len(ops) < before || r.guard.IsStale() || followingNodes && r.newerNodes == nil
		return news && !slices.ContainsFunc(ops, func(op *cache.Operation) bool { return op.Step != nil && op.Step.DelaysPlanning })
	})
}

func (r *run) waitUntil(ctx context.Context, interrupt <-chan struct{}, enough func() bool) error {
	for {
		r.engine.Locked(func(cache.View) { r.collectEnded() })
		if enough() {
			return nil
		}
		select {
		case <-r.wake:
		case <-r.newerNodes:
			r.newerNodes = nil
		case <-interrupt:
			return ErrInterrupted
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
