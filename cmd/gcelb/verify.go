package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/verify"
	"github.com/gcelb/gcelb/cmd/gcelb/internal/workload"
)

type verifyOptions struct {
	verify.Options
	sources      []string
	report       string
	yes, cleanUp bool
}

func (a *app) verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Test gcelb's guarantees on this cluster, with throw-away load balancers",
		Long: `Take throw-away load balancers through creation, edits and deletion, under a
stream of connections, and say which of gcelb's guarantees and assumptions held.
They are in a namespace of their own, and open only to this machine.

It says what it will create, and asks first. It writes a report that has no
project, address or name in it. It exits with 3 if anything is broken, and with
1 if a quota, a permission or an interrupt kept a step from being tried.`,
		Example: "  gcelb verify --source-range=198.51.100.7\n  gcelb verify --checks=internal --yes\n  gcelb verify --cleanup",
		Args:    cobra.NoArgs,
	}
	var opts verifyOptions
	fs := cmd.Flags()
	fs.StringSliceVar(&opts.sources, "source-range", nil, "This machine's public address or range. Needed behind a NAT.")
	fs.StringSliceVar(&opts.Checks, "checks", verify.CheckNames(), "The checks to run. Each has one load balancer.")
	fs.IntVar(&opts.Parallel, "parallel", 5, "Most load balancers at a time.")
	fs.DurationVar(&opts.Settle, "settle", 30*time.Second, "How long traffic has to be steady after each step.")
	fs.DurationVar(&opts.StepTimeout, "step-timeout", 15*time.Minute, "How long one step may take.")
	fs.StringVar(&opts.Image, "image", "", "One of gcelb's Linux images, for the echo pods. By default one that is installed.")
	fs.StringVar(&opts.report, "report", "", "File for the report. By default a new one in this directory.")
	fs.BoolVar(&opts.cleanUp, "cleanup", false, "Only delete what runs that died have left.")
	fs.BoolVarP(&opts.yes, "yes", "y", false, "Do not ask.")
	complete(cmd, "checks", func(context.Context) []string { return verify.CheckNames() })
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := opts.complete(); err != nil {
			return err
		}
		if opts.cleanUp {
			return a.cleanUpRuns(cmd.Context(), opts)
		}
		return a.verify(cmd.Context(), opts)
	}
	return cmd
}

func (o *verifyOptions) complete() error {
	for _, text := range o.sources {
		source, err := verify.ParseSource(text)
		if err != nil {
			return usagef("--source-range: %w", err)
		}
		o.Sources = append(o.Sources, source)
	}
	known := verify.CheckNames()
	for i, name := range o.Checks {
		if o.Checks[i] = strings.ToLower(strings.TrimSpace(name)); !slices.Contains(known, o.Checks[i]) {
			return usagef("--checks has %q; the checks are %s", name, strings.Join(known, ", "))
		}
	}
	switch {
	case len(o.Checks) == 0:
		return usagef("--checks is empty; the checks are %s", strings.Join(known, ", "))
	case o.Parallel < 1:
		return usagef("--parallel is %d; it must be at least 1", o.Parallel)
	case o.Settle < time.Second:
		return usagef("--settle is %v; it must be at least 1s", o.Settle)
	case o.StepTimeout < 2*o.Settle:
		return usagef("--step-timeout is %v; it must be at least twice --settle", o.StepTimeout)
	}
	// A run is too long to find this out at its end.
	if info, err := os.Stat(o.report); err == nil && info.IsDir() {
		return usagef("--report names a directory; name a file")
	}
	if info, err := os.Stat(filepath.Dir(o.report)); err != nil || !info.IsDir() {
		return usagef("--report: there is no directory %s", filepath.Dir(o.report))
	}
	return nil
}

func (a *app) verify(ctx context.Context, opts verifyOptions) error {
	c, cloud, err := a.connect(ctx)
	if err != nil {
		return err
	}
	if !c.runsGCELB(ctx) {
		return errors.New("no controller of gcelb is running; gcelb doctor says why")
	}
	if opts.Image = cmp.Or(opts.Image, c.installedImage(a.controllerNamespace)); opts.Image == "" {
		return usagef("no workload in %s runs an image of gcelb; set --controller-namespace or --image", a.controllerNamespace)
	}
	opts.Controller, opts.KubernetesVersion = a.options, c.version
	if c.leader != nil {
		opts.ControllerVersion = c.leader.Version
	}
	plan, err := during(a, "Reading the cloud", func() (*verify.Plan, error) { return verify.Prepare(ctx, c.kube, cloud, opts.Options) })
	if errors.Is(err, verify.ErrNoSource) {
		return usagef("%w\nGive that with --source-range, or run only --checks=internal", err)
	}
	if err != nil {
		return err
	}
	abandoned, err := a.findAbandoned(ctx, c)
	if err != nil {
		return err
	}
	a.describeVerification(c, plan, opts)
	if total, _ := plan.LoadBalancers(); total+len(abandoned) > 0 && !opts.yes {
		if err := a.confirm(ctx, "Go ahead?"); err != nil {
			return err
		}
	}
	if err := a.removeAbandoned(ctx, c, abandoned, opts.StepTimeout); err != nil {
		return err
	}
	report, err := during(a, "Verifying", func() (verify.Report, error) { return plan.Run(ctx, verifyProgress{a.notes, time.Now()}) })
	if err != nil && report.Count(verify.Held)+report.Count(verify.Broken) == 0 {
		return err
	}
	return errors.Join(err, a.showAndSaveReport(report, cmp.Or(opts.report, plan.Namespace()+".json")))
}

// installedImage prefers the node proxy's, which every node has already. It trusts only one namespace, as for options.
func (c *cluster) installedImage(namespace string) string {
	for _, w := range slices.Concat(c.proxies, c.controllers) {
		isOurs := w.Program == workload.NodeProxy || w.Program == workload.Standalone || w.Program == workload.CCM
		if isOurs && w.Namespace == namespace && !w.Windows && w.Ready > 0 {
			return w.Image()
		}
	}
	return ""
}

// showAndSaveReport prints the report and saves it.
func (a *app) showAndSaveReport(report verify.Report, path string) error {
	showErr := show(a, report, a.printVerification)
	text, err := json.MarshalIndent(report, "", "  ")
	if err == nil {
		err = os.WriteFile(path, append(text, '\n'), 0o644)
	}
	if err != nil {
		return errors.Join(showErr, fmt.Errorf("saving the report: %w", err))
	}
	a.notes.Linef("The report is in %s. It has no project, address or name in it.", path)
	switch {
	case report.Count(verify.Broken) > 0:
		a.exit = exitProblem
	case !report.Complete || report.Count(verify.Held) == 0:
		a.warnf("the run is incomplete: fix what kept its steps from being tried, and run it again")
		a.exit = exitFailed
	}
	return showErr
}
