package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/sandbox"
	"github.com/gcelb/gcelb/internal/version"
	"github.com/gcelb/gcelb/internal/xslices"
)

// Progress hears of a run as it goes. Its methods are called concurrently.
type Progress interface {
	// Doing is told of work that is no step.
	Doing(what string)
	Began(check, step string)
	Ended(Step)
}

// run is what the trials of one run share.
type run struct {
	*Plan
	progress     Progress
	podsHaveIPv6 bool
	// planning keeps the calls of Plan.cloud apart.
	planning sync.Mutex
}

// Run carries the Plan out, and then cleans up, even if ctx has ended. The Report has what was found until any error.
func (p *Plan) Run(ctx context.Context, progress Progress) (Report, error) {
	r := &run{Plan: p, progress: progress}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	alive, stopHeartbeat := context.WithCancel(ctx)
	defer stopHeartbeat()

	if total, _ := p.LoadBalancers(); total > 0 {
		progress.Doing("Starting the echo pods")
		err := p.sandbox.Create(ctx, p.options.Image)
		if err == nil {
			go func() {
				if err := p.sandbox.KeepAlive(alive); err != nil && alive.Err() == nil {
					fail(err)
				}
			}()
			r.podsHaveIPv6, err = p.sandbox.AwaitPods(ctx)
		}
		if err != nil {
			fail(err)
		}
	}
	report := newReport(p.setting(), r.tryAll(ctx))
	stopHeartbeat()
	return report, errors.Join(context.Cause(ctx), r.cleanUp(context.WithoutCancel(ctx)))
}

func (r *run) tryAll(ctx context.Context) []Step {
	steps := make([][]Step, len(r.checks))
	var group errgroup.Group
	group.SetLimit(r.options.Parallel)
	for i, c := range r.checks {
		group.Go(func() error {
			steps[i] = (&trial{run: r, check: c}).runSteps(ctx)
			return nil
		})
	}
	_ = group.Wait() // The steps say what went wrong.
	return slices.Concat(steps...)
}

func (r *run) cleanUp(ctx context.Context) error {
	if r.sandbox.Namespace.UID == "" {
		return nil
	}
	r.progress.Doing("Deleting namespace " + r.Namespace())
	ctx, cancel := context.WithTimeout(ctx, r.options.StepTimeout)
	defer cancel()
	if err := sandbox.Remove(ctx, r.kube, r.sandbox.Namespace); err != nil {
		return fmt.Errorf("%w\nRun gcelb verify --cleanup, if kubectl still lists that namespace as Active", err)
	}
	return nil
}

func (p *Plan) setting() Setting {
	return Setting{
		Command: shareable(version.Number()), Controller: shareable(p.options.ControllerVersion),
		Kubernetes: shareable(p.options.KubernetesVersion),
		Nodes:      len(p.nodes), WindowsNodes: len(xslices.Filter(p.nodes, isWindows)),
		ServesUnclassed: p.options.Controller.ServeUnclassed, InsideVPC: p.Caller.Internal,
		Settle: seconds(p.options.Settle), Propagation: seconds(p.propagation()),
	}
}
