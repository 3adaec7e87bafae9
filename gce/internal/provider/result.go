package provider

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gcelb/gcelb/gce/internal/apply"
	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
)

// manualChange is the reason of the event that gives an administrator a command to run.
const manualChange diag.Code = "LoadBalancerManualChange"

// failed asks for a retry, except in a copy of a live cluster, where the next resync is soon enough.
func failed(err error) reconcile.Result {
	if diag.CodeOf(err) == diag.ClusterIDInUse {
		return reconcile.Result{Err: err}
	}
	return reconcile.Result{Err: err, RetryErr: err}
}

func resultOf(applied apply.Result, status l4.Status) reconcile.Result {
	p := applied.Plan
	if applied.Err != nil { // Even a plain error decides the code, ahead of those that it is joined with.
		applied.Err = diag.Wrap(applied.Err)
	}
	manual := commandsError(p.Commands)
	onlyCleanup := !slices.ContainsFunc(p.Steps, func(step *plan.Step) bool { return !step.Optional })
	result := reconcile.Result{
		Err:          errors.Join(p.Refusal, applied.Err, status.Waiting, manual),
		Ready:        status.Serving && onlyCleanup && manual == nil,
		Reshaping:    status.Reshaping,
		RetryErr:     applied.Err,
		RecheckAfter: p.RecheckAfter,
		Listings:     applied.Listings,
		WaitingFor:   status.WaitingFor,
		BlockedBy:    status.BlockedBy,
		Elsewhere:    status.Elsewhere,
		Diagnostics:  slices.Clone(p.Diagnostics),
	}
	// The addresses go with Ready even if the run has not ended, or was cut short: cleanup and nodes do not change them.
	if result.Ready {
		result.Status = reconcile.StatusOf(status.Addresses)
	}
	for _, step := range applied.Done {
		result.Changes = append(result.Changes, fmt.Sprintf("%s (%s)", step.Write, step.Reason))
	}
	if manual != nil {
		result.Diagnostics = append(result.Diagnostics, diag.Infof(manualChange, "%v", manual))
	}
	return result
}

func commandsError(commands []string) error {
	if len(commands) == 0 {
		return nil
	}
	return diag.Errorf(diag.FirewallChangeRequired, "we may not change firewall rules in the Shared VPC's host project").
		WithFix("have an administrator run: %s", strings.Join(commands, " && "))
}

func annotationsOf(backend resource.Ref) map[string]string {
	switch {
	case backend == resource.Ref{}:
		return nil
	case backend.Kind == resource.TargetPool:
		return map[string]string{reconcile.TargetPoolAnnotation: backend.Name}
	}
	return map[string]string{reconcile.BackendServiceAnnotation: backend.Name}
}
