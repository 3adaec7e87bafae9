package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/workload"
	"github.com/gcelb/gcelb/internal/diag"
)

// maxConfSize is above the parser's limit, so that the parser reports a file that is too large.
const maxConfSize = 1 << 20

func (a *app) readCloudConfig() error {
	if a.cloudConfig == "" {
		return nil
	}
	file, err := os.Open(a.cloudConfig)
	if err == nil {
		defer file.Close()
		a.settings.Conf, err = io.ReadAll(io.LimitReader(file, maxConfSize))
	}
	if err != nil {
		return fmt.Errorf("--cloud-config: %w", err)
	}
	return nil
}

// inheritSettings takes the flags and the gce.conf that the user has not given from the cluster's controller.
// Before a migration that is cloud-provider-gcp, whose command line gcelb-ccm takes over.
func (a *app) inheritSettings(ctx context.Context, c *cluster) error {
	c.findWorkloads(ctx)
	// Whoever may create a Deployment anywhere must not get to choose the project that gc and handback write to.
	controller, ignored := workload.Choose(c.controllers, a.controllerNamespace)
	c.followed = controller
	var err error
	if c.leaders, err = workload.FindLeaders(ctx, c.kube, controller); err != nil {
		a.detailf("Published settings could not be read: %v", err)
	}
	// Where a leader has gone or serves no Service, a pod's spec says more about the one that will.
	if len(c.leaders) > 0 && (controller == nil || c.leaders[0].Live && c.leaders[0].Controllers.Services) {
		c.leader = &c.leaders[0]
		return a.inheritFromLeader(c.leader)
	}
	if c.workloadsErr != nil {
		a.warnf("cannot look for the controller, so give its flags yourself (gcelb options lists them): %v", c.workloadsErr)
	}
	if ignored != nil {
		a.warnf("%s is outside %s, so its options are not used. If it is this cluster's controller, add --controller-namespace=%s",
			ignored, a.controllerNamespace, ignored.Namespace)
	}
	if controller == nil {
		return nil
	}
	a.detailf("Using the options of %s.", controller)
	if a.cloudConfig == "" {
		a.settings.ConfFromCluster = true
		if a.settings.Conf, err = controller.Conf(ctx, c.kube); err != nil {
			a.warnf("cannot read its gce.conf, so give a copy with --cloud-config: %v", err)
		}
	}
	return controller.InheritFlags(a.optionFlags)
}

func (a *app) inheritFromLeader(leader *workload.Leader) error {
	a.detailf("Using the options that %s has published on Lease %s.", leader, leader.Lease)
	if a.cloudConfig == "" {
		a.settings.ConfFromCluster = true
		a.settings.Conf, a.settings.ConfWarnings = []byte(leader.Text), leader.Warnings
	}
	unknown, err := leader.InheritFlags(a.optionFlags)
	if len(unknown) > 0 {
		a.warnf("%s has options that this command cannot allow for, so update it: %s", leader, diag.List(unknown))
	}
	return err
}
