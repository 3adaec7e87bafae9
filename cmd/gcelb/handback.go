package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/ui"
	"github.com/gcelb/gcelb/cmd/gcelb/internal/workload"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

type handbackOptions struct {
	*selector
	everything, dryRun, yes bool
	wait                    time.Duration
}

func (a *app) handbackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "handback (SERVICE... | --all | -A | -l SELECTOR)",
		Short: "Return Services to cloud-provider-gcp, keeping their addresses",
		Long: `Return Services to cloud-provider-gcp: take them from gcelb's controller, give
their load balancers the shape that cloud-provider-gcp expects, and remove
gcelb's finalizer. Addresses stay. Merging forwarding rules takes a gap.

It shows the plan and asks first. Start cloud-provider-gcp only afterwards. If
it is interrupted, run it again. It exits with 3 if a Service cannot go back.`,
		Example: "  gcelb handback -A --dry-run\n  gcelb handback -n shop web --yes",
	}
	opts := handbackOptions{selector: a.addSelector(cmd)}
	cmd.Flags().BoolVar(&opts.everything, "all", false, "Hand back every Service of the namespace.")
	cmd.Flags().BoolVar(&opts.dryRun, "dry-run", false, "Only show the plan.")
	cmd.Flags().BoolVarP(&opts.yes, "yes", "y", false, "Do not ask.")
	cmd.Flags().DurationVar(&opts.wait, "wait", 30*time.Second,
		"How long a controller gets to release a Service, before it is assumed that none runs.")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case (len(args) > 0) == (opts.everything || opts.all || strings.TrimSpace(opts.labels) != ""):
			return usagef("name the Services, or else give --all, -A or -l")
		case opts.wait < 0:
			return usagef("--wait cannot be negative")
		}
		return a.handback(cmd.Context(), opts, args)
	}
	return cmd
}

func (a *app) handback(ctx context.Context, opts handbackOptions, args []string) error {
	c, cloud, err := a.connect(ctx)
	if err != nil {
		return err
	}
	services, err := opts.choose(ctx, c, args)
	if err != nil {
		return err
	}
	plans, err := during(a, "Reading the cloud", func() (admin.Plans, error) { return cloud.PlanHandback(ctx, services) })
	if err == nil {
		err = show(a, plans, a.printHandbackPlans)
	}
	if err != nil {
		return err
	}
	a.noteOthers(opts.selector, services, args)
	eligible, blocked := onlyEligible(services, plans), count(plans.Services, hasObstacles)
	if blocked > 0 {
		a.exit = exitProblem
	} else if opts.dryRun && len(eligible.Chosen) > 0 {
		a.exit = exitPending
	}
	if opts.dryRun || len(eligible.Chosen) == 0 {
		return nil
	}
	for _, controller := range c.controllers {
		if controller.Program == workload.Foreign && controller.ServesServices() {
			a.warnf("%s may write to these load balancers meanwhile; stop its service controller until this is done.",
				controller)
		}
	}
	if !opts.yes {
		if err := a.confirm(ctx, fmt.Sprintf("Hand back %s?", ui.Count(len(eligible.Chosen), "Service"))); err != nil {
			return err
		}
	}
	options := admin.HandbackOptions{Timeout: opts.wait, ControllerRuns: c.runsGCELB(ctx)}
	if err := a.runHandback(ctx, cloud, eligible, options); err != nil {
		return err
	}
	if blocked > 0 {
		a.warnf("%s cannot go back. Fix or delete any without a class before you start cloud-provider-gcp, "+
			"which would serve it regardless.", ui.Count(blocked, "Service"))
	} else {
		a.notes.Linef("Done. The load balancers keep serving, but follow no edit or node until cloud-provider-gcp runs. " +
			"Start it once all Services without a class are handed back.")
	}
	return nil
}

func (a *app) printHandbackPlans(plans admin.Plans) {
	a.printPlans(plans, "cannot go back")
	a.printKeptAddresses(plans.KeptAddresses)
	if len(plans.KeptAddresses) > 0 {
		a.out.Linef("They stay reserved. cloud-provider-gcp gives one only to a Service that has it in spec.loadBalancerIP.")
	}
	a.printNEGsThatStay(plans.WithNEGs)
}

// onlyEligible narrows the chosen Services to those that can go back.
func onlyEligible(services admin.Selection, plans admin.Plans) admin.Selection {
	eligible := map[admin.Name]bool{}
	for _, p := range plans.Services {
		eligible[p.Service] = p.Skipped == "" && !hasObstacles(p)
	}
	return admin.Select(slices.Concat(services.Chosen, services.Others), func(service *v1.Service) bool {
		return eligible[admin.NameOf(service)]
	})
}

func (a *app) runHandback(
	ctx context.Context, cloud admin.Cloud, services admin.Selection, options admin.HandbackOptions,
) error {
	defer a.notes.Progress("Handing back")()
	options.Progress = func(service admin.Name, message string) { a.notes.Linef("%s: %s", service, message) }
	if err := cloud.HandBack(ctx, services, options); err != nil {
		return fmt.Errorf("%w\nRun this again to finish. To return a Service to gcelb instead, remove its annotation gcelb.io/handed-back", err)
	}
	return nil
}

func (a *app) printNEGsThatStay(services []admin.Name) {
	if len(services) == 0 {
		return
	}
	a.out.Line()
	a.out.Line(ui.Bold.Of("standalone NEGs"), ui.Plain.Of(": "+diag.List(xslices.Map(services, admin.Name.String))))
	a.out.Linef("cloud-provider-gcp has none. They follow their pods, and pods with the readiness gate become ready, " +
		"only while gcelb's controller runs with --serve-negs, or ingress-gce in its place.")
}
