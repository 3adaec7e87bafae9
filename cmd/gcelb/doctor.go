package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/ui"
	"github.com/gcelb/gcelb/cmd/gcelb/internal/workload"
	"github.com/gcelb/gcelb/internal/admin"
)

func (a *app) doctorCommand() *cobra.Command {
	var others admin.OtherControllers
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check all that the controller needs, and say how to fix what is missing",
		Long: `Check all that the controller needs, in one run: credentials, permissions, node
tags, subnets, quotas, its own flags, the node proxy, and that each Service has
one controller to serve it.
Run it before installing, or when Services stay pending. It writes nothing.

Permissions are those of the credentials that this command has. To check the
controller's, impersonate its service account.`,
		Example: `  gcloud auth application-default login --impersonate-service-account=ACCOUNT
  gcelb doctor --cloud-config gce.conf`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return a.doctor(cmd.Context(), others) },
	}
	cmd.Flags().BoolVar(&others.Routes, "routes", false,
		"Check what gcelb-ccm needs to keep routes to pods, even if no such controller is found.")
	return cmd
}

func (a *app) doctor(ctx context.Context, others admin.OtherControllers) error {
	checks, err := during(a, "Checking", func() ([]admin.Check, error) { return a.runChecks(ctx, others) })
	if err != nil {
		return err
	}
	if countGrade(checks, admin.Fail) > 0 {
		a.exit = exitProblem
	}
	return show(a, list[admin.Check]{checks}, a.printChecks)
}

func (a *app) runChecks(ctx context.Context, others admin.OtherControllers) ([]admin.Check, error) {
	if err := a.readCloudConfig(); err != nil {
		return nil, err
	}
	others.Nodes = others.Routes
	reached := findings{topic: "cluster"}
	var workloads []admin.Check
	c, err := a.dial(ctx)
	if err != nil {
		reached.add(admin.Fail, err.Error(), "see that kubectl works with the same --kubeconfig and --context")
	} else {
		reached.add(admin.Pass, fmt.Sprintf("Kubernetes %s at %s", c.version, c.host), "")
		flagsErr := a.inheritSettings(ctx, c)
		workloads = slices.Concat(a.checkController(ctx, c, flagsErr), a.checkRivals(ctx, c), checkProxies(ctx, c))
		c.addOtherControllers(ctx, &others)
	}
	return slices.Concat(reached.checks, workloads, a.newCloud(c).RunChecks(ctx, others)), ctx.Err()
}

var gradeMarks = map[admin.Grade]ui.Span{
	admin.Pass: ui.Green.Of("ok"), admin.Warn: ui.Yellow.Of("warn"), admin.Fail: ui.Red.Of("FAIL"), admin.Skip: ui.Faint.Of("skip"),
}

func (a *app) printChecks(checks list[admin.Check]) {
	var rows [][]ui.Span
	for _, check := range checks.Items {
		rows = append(rows, []ui.Span{gradeMarks[check.Grade], ui.Bold.Of(check.Topic), ui.Plain.Of(check.Finding)})
		if check.Fix != "" {
			rows = append(rows, []ui.Span{{}, {}, ui.Plain.Of("fix: " + check.Fix)})
		}
	}
	a.out.Table(rows)
	a.out.Line()
	a.out.Linef("%s, %s.", ui.Count(countGrade(checks.Items, admin.Fail), "failure"),
		ui.Count(countGrade(checks.Items, admin.Warn), "warning"))
}

func countGrade(checks []admin.Check, grade admin.Grade) int {
	return count(checks, func(check admin.Check) bool { return check.Grade == grade })
}

// findings are the checks of one topic.
type findings struct {
	topic  string
	checks []admin.Check
}

func (f *findings) add(grade admin.Grade, finding, fix string) {
	f.checks = append(f.checks, admin.Check{Topic: f.topic, Grade: grade, Finding: finding, Fix: fix})
}

// addPods grades w by how many of its pods are ready.
func (f *findings) addPods(ctx context.Context, c *cluster, w workload.Workload) {
	finding := fmt.Sprintf("%s has %d of %d pods ready", w, w.Ready, w.Wanted)
	grade := admin.Warn
	switch {
	case w.Ready == 0 && w.Wanted > 0:
		grade = admin.Fail
	case w.Unavailable > 0 && w.Ready >= w.Wanted:
		finding += ", and others that are not"
	case w.Unavailable == 0:
		f.add(admin.Pass, finding, "")
		return
	}
	logsOf := w.Kind + "/" + w.Name
	if pod, line := w.LastFailure(ctx, c.kube); pod != "" {
		finding += fmt.Sprintf("; %s ended with %.200q", pod, line)
		logsOf = "--previous " + pod
	}
	f.add(grade, finding, fmt.Sprintf("kubectl -n %s logs %s", w.Namespace, logsOf))
}
