package main

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/sandbox"
	"github.com/gcelb/gcelb/cmd/gcelb/internal/ui"
	"github.com/gcelb/gcelb/internal/xslices"
)

// findAbandoned also says which it has found.
func (a *app) findAbandoned(ctx context.Context, c *cluster) ([]*v1.Namespace, error) {
	abandoned, err := during(a, "Looking for runs that have died", func() ([]*v1.Namespace, error) {
		return sandbox.Abandoned(ctx, c.kube)
	})
	if err != nil {
		return nil, err
	}
	for _, namespace := range abandoned {
		a.notes.Linef("Namespace %s is left from a run that died, and will be deleted.", namespace.Name)
	}
	return abandoned, nil
}

func (a *app) removeAbandoned(ctx context.Context, c *cluster, abandoned []*v1.Namespace, timeout time.Duration) error {
	defer a.notes.Progress("Deleting what earlier runs have left")()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var errs []error
	for _, namespace := range abandoned {
		errs = append(errs, sandbox.Remove(ctx, c.kube, namespace))
	}
	return errors.Join(errs...)
}

// cleanUpRuns needs only the cluster, since the controller deletes the load balancers.
func (a *app) cleanUpRuns(ctx context.Context, opts verifyOptions) error {
	c, err := a.connectCluster(ctx)
	if err != nil {
		return err
	}
	abandoned, err := a.findAbandoned(ctx, c)
	if err == nil && len(abandoned) > 0 && !opts.yes {
		err = a.confirm(ctx, "Go ahead?")
	}
	if err == nil {
		err = a.removeAbandoned(ctx, c, abandoned, opts.StepTimeout)
	}
	if err != nil {
		return err
	}
	deleted := list[string]{append([]string{}, xslices.Map(abandoned, (*v1.Namespace).GetName)...)} // JSON has [], not null.
	return show(a, deleted, func(list[string]) { a.out.Linef("Deleted %s.", ui.Count(len(abandoned), "namespace")) })
}
