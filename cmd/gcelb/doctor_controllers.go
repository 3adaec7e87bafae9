package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/workload"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

// checkController is given the error from reading the controller's flags, if there was one.
func (a *app) checkController(ctx context.Context, c *cluster, flagsErr error) []admin.Check {
	f := findings{topic: "controller"}
	switch leader := c.leader; {
	case leader == nil:
	case leader.Live:
		f.add(admin.Pass, fmt.Sprintf("%s (version %s) leads, and the checks below use the settings that it has published",
			leader.Program, leader.Version), "")
	default:
		f.add(admin.Warn, fmt.Sprintf("%s has let Lease %s expire", leader, leader.Lease), "start it again, or check this machine's clock")
	}
	ours := c.ownController()
	switch {
	case ours != nil && ours.Wanted == 0:
		f.add(admin.Warn, fmt.Sprintf("%s has 0 of 0 pods ready", ours), "scale it up; until then no load balancer follows its Service or the nodes")
	case ours != nil:
		f.addPods(ctx, c, *ours)
	case c.leader != nil:
	case len(c.controllers) > 0 && c.controllers[0].Program != workload.Foreign:
		f.add(admin.Warn, fmt.Sprintf("%s is outside %s, so the checks below lack its options", c.controllers[0], a.controllerNamespace),
			"if it is this cluster's controller, add --controller-namespace="+c.controllers[0].Namespace)
	case c.runsGCELB(ctx):
		f.add(admin.Pass, "gcelb-controller holds its lease; give its flags here, since it publishes none and has no Deployment", "")
	default:
		f.add(admin.Warn, "gcelb was not found in the cluster", "install it as docs/install.md says")
	}
	var mistakes []workload.Mistake
	if ours != nil {
		mistakes = ours.Mistakes()
	}
	for _, mistake := range mistakes {
		f.add(admin.Fail, mistake.Finding, mistake.Fix+"; until then no new pod can start")
	}
	if flagsErr != nil && len(mistakes) == 0 {
		f.add(admin.Warn, "the checks below lack some of the controller's options", diag.OneLine(flagsErr))
	}
	return f.checks
}

// ownController returns the workload whose options are used or, in any namespace, the one that runs the leader's program.
func (c *cluster) ownController() *workload.Workload {
	if c.followed != nil && c.followed.Program != workload.Foreign {
		return c.followed
	}
	for _, w := range c.controllers {
		if c.leader != nil && string(w.Program) == c.leader.Program {
			return &w
		}
	}
	return nil
}

// foreignManagerLeads reports whether the lease of cloud-controller-manager is held, and not by one that says it is ours.
func (c *cluster) foreignManagerLeads(ctx context.Context) (bool, error) {
	if slices.ContainsFunc(c.leaders, func(l workload.Leader) bool { return l.Lease == workload.DefaultLease(workload.Foreign) }) {
		return false, nil
	}
	return workload.Leads(ctx, c.kube, workload.Foreign)
}

// checkRivals looks for a controller that would undo our writes, and we its.
func (a *app) checkRivals(ctx context.Context, c *cluster) []admin.Check {
	f := findings{topic: "rivals"}
	const stopIt = "add -service to its --controllers (such as --controllers=*,-service), " +
		"or run gcelb-controller without --serve-unclassed"
	var ours []string
	var ccmFound bool
	for _, controller := range c.controllers {
		ccmFound = ccmFound || controller.Program != workload.Standalone
		switch {
		case !controller.ServesServices():
		case controller.Program != workload.Foreign:
			ours = append(ours, controller.String())
		case a.options.ServeUnclassed:
			f.add(admin.Fail, controller.String()+" also serves the Services that have no class",
				"replace it with gcelb-ccm as docs/installers.md says, or "+stopIt)
		}
	}
	if len(ours) < 2 {
		serving := xslices.Filter(c.leaders, func(l workload.Leader) bool { return l.Live && l.Controllers.Services })
		ours = xslices.Map(serving, workload.Leader.String)
	}
	if len(ours) > 1 {
		f.add(admin.Fail, fmt.Sprintf("%s and %s both run gcelb's Service controller", ours[0], ours[1]), "remove one of them")
	}
	ingressErr := a.checkIngressGCE(ctx, c, &f)
	switch leads, err := c.foreignManagerLeads(ctx); {
	case cmp.Or(err, ingressErr, c.workloadsErr) != nil:
		f.add(admin.Warn, "cannot look for other controllers",
			"run this as a user who may list Deployments and DaemonSets, and read Leases")
	case leads && !ccmFound && a.options.ServeUnclassed:
		f.add(admin.Warn, "a cloud-controller-manager holds its lease, and its flags cannot be seen", "unless it is gcelb-ccm, "+stopIt)
	case len(f.checks) == 0:
		f.add(admin.Pass, "no other controller serves the same Services", "")
	}
	return f.checks
}

// checkIngressGCE goes by the leases that ingress-gce has for each of its controllers, since it often runs as a static pod.
func (a *app) checkIngressGCE(ctx context.Context, c *cluster, f *findings) error {
	for _, overlap := range []struct {
		on                bool
		flag, lease, does string
		grade             admin.Grade
	}{
		{a.options.ServeNEGs, "--serve-negs", "ingress-gce-neg-lock", "also keeps standalone NEGs", admin.Fail},
		// Its controllers for instance groups and Private Service Connect take this lease too.
		{a.options.ServeGKEClasses, "--serve-gke-classes", "l4-lb-controller-gce-lock", "may also serve GKE's classes", admin.Warn},
	} {
		if !overlap.on {
			continue
		}
		lease := types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: overlap.lease}
		held, err := workload.IsHeld(ctx, c.kube, lease)
		if err != nil {
			return err
		}
		if held {
			f.add(overlap.grade, fmt.Sprintf("ingress-gce %s: it holds Lease %s", overlap.does, lease),
				"turn that part of ingress-gce off, or run gcelb's controller without "+overlap.flag)
		}
	}
	return nil
}

// addOtherControllers completes others with what the cluster shows.
func (c *cluster) addOtherControllers(ctx context.Context, others *admin.OtherControllers) {
	for _, leader := range c.leaders {
		others.Nodes, others.Routes = others.Nodes || leader.Controllers.Nodes, others.Routes || leader.Controllers.Routes
	}
	if c.leader == nil && c.followed != nil && c.followed.Program == workload.CCM {
		others.Nodes, others.Routes = true, others.Routes || c.followed.KeepsRoutes()
	}
	leads, err := c.foreignManagerLeads(ctx)
	others.Services = leads || err != nil || c.workloadsErr != nil ||
		slices.ContainsFunc(c.controllers, func(w workload.Workload) bool { return w.Program == workload.Foreign && w.ServesServices() })
}
