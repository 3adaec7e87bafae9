package apply

import (
	"context"
	"errors"
	"time"

	"github.com/gcelb/gcelb/gce/internal/cache"
	"github.com/gcelb/gcelb/gce/internal/plan"
)

// This file decides what a run does not wait for.

// cleanupRetry is how soon to look again at cleanup that has to wait.
const cleanupRetry = 30 * time.Second

// ErrInterrupted ends an Apply that gave way to newer work. Options.Interrupt causes it, and BeforeStep may return it.
var ErrInterrupted = errors.New("interrupted by newer work")

// findObstacles notes the steps that cannot be taken for a long time. The run goes on without them.
func (r *run) findObstacles(v cache.View) {
	r.obstacles = map[*plan.Step]error{}
	for _, step := range r.plan.Steps {
		if len(step.After) > 0 {
			continue
		}
		if err := r.guard.Obstacle(v, step, r.unreachable, r.mustPruneAll(v)); err != nil {
			r.obstacles[step] = err
		}
	}
}

// mustPruneAll reports whether no later run can be counted on to prune the shared resources.
func (r *run) mustPruneAll(v cache.View) bool {
	owner := r.planner.Owner()
	if owner.IsCluster() {
		return !r.options.LatestNodes && !r.options.Resyncs
	}
	othersFollow := r.options.Resyncs && (r.engine.claims.HasOthers(owner) || r.guard.OthersAreDue(v))
	return r.options.Purpose == cache.Removal && !othersFollow
}

// isPostponed reports whether step is left to a later run, which is no failure of this one.
func (r *run) isPostponed(step *plan.Step) bool {
	if step.FollowsNodes && r.options.PostponeNodes {
		return true
	}
	return step.Optional && r.obstacles[step] != nil && (r.options.Resyncs || r.options.Purpose != cache.Removal)
}

// finalPlan returns the last plan without its postponed steps, and with a time to come back for them.
func (r *run) finalPlan() plan.Plan {
	p, postponed := r.plan, r.plan.Steps.Filter(r.isPostponed)
	p.Steps = p.Steps.Without(postponed)
	if r.options.PostponeNodes {
		p.Recheck(time.Nanosecond)
	} else if len(postponed) > 0 && r.options.Resyncs {
		p.Recheck(cleanupRetry)
	}
	return p
}

// isIdle reports whether the run waits only for what another run could take over: nodes being added and
// removed, and operations that were found running.
func (r *run) isIdle() bool {
	for op := range r.started.Union(r.awaited) {
		if op.Step != nil && !op.Step.FollowsNodes {
			return false
		}
	}
	return !r.guard.IsStale()
}

// leaveNodeSteps lets the run end before the operations that follow the nodes. Those of their writes that still wait
// for their turn are not made.
func (r *run) leaveNodeSteps() {
	for op := range r.started {
		if op.Step.FollowsNodes {
			op.Withdraw()
			r.started.Delete(op)
		}
	}
}

// tellWaiting returns the channel that may interrupt the wait that the run is about to begin.
func (r *run) tellWaiting(ctx context.Context) (interrupt <-chan struct{}) {
	if r.options.Progress != nil {
		r.options.Progress(ctx, r.plan)
	}
	idle := r.isIdle()
	if r.options.Waiting != nil {
		r.options.Waiting(idle)
	}
	if !idle {
		return nil
	}
	return r.options.Interrupt
}
