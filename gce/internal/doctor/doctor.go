// Package doctor does the work of gcelb doctor: it checks all that the controller needs, and writes nothing.
package doctor

import (
	"cmp"
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/gce/internal/clusterid"
	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/provider"
	"github.com/gcelb/gcelb/gce/internal/session"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
)

type topic string

const (
	topicClusterID     topic = "cluster ID"
	topicConfiguration topic = "configuration"
	topicCredentials   topic = "credentials"
	topicLocation      topic = "location"
	topicPermissions   topic = "permissions"
	topicQuotas        topic = "quotas"
	topicNodes         topic = "nodes"
	topicTags          topic = "node tags"
	topicSubnets       topic = "subnets"
	topicServices      topic = "Services"
)

// topics are in the order of the report.
var topics = []topic{
	topicClusterID, topicConfiguration, topicCredentials, topicLocation, topicPermissions,
	topicQuotas, topicNodes, topicTags, topicSubnets, topicServices,
}

// Doctor implements RunChecks of admin.Cloud.
type Doctor struct{ Connector *session.Connector }

// checker is one run of the checks.
type checker struct {
	*session.Connector
	controllers admin.OtherControllers
	results     map[topic][]admin.Check

	// clusterID is empty if the cluster has none, or if clusterIDErr is set.
	clusterID    string
	clusterIDErr error
	// nodes is nil if they cannot be listed.
	nodes []*v1.Node
}

// RunChecks implements admin.Cloud.
func (d Doctor) RunChecks(ctx context.Context, controllers admin.OtherControllers) []admin.Check {
	c := &checker{Connector: d.Connector, controllers: controllers, results: map[topic][]admin.Check{}}
	if c.Kube != nil {
		c.checkCluster(ctx)
	}
	if access := c.checkAccess(ctx); access != nil {
		c.checkCloud(ctx, access)
	}
	var checks []admin.Check
	for _, t := range topics {
		if len(c.results[t]) == 0 {
			c.add(t, admin.Skip, "skipped: fix the failures first", "")
		}
		checks = append(checks, c.results[t]...)
	}
	return checks
}

func (c *checker) add(t topic, grade admin.Grade, finding, fix string) {
	c.results[t] = append(c.results[t], admin.Check{Topic: string(t), Grade: grade, Finding: finding, Fix: fix})
}

func (c *checker) passf(t topic, format string, args ...any) {
	c.add(t, admin.Pass, fmt.Sprintf(format, args...), "")
}

// addError prefers the error's own fix to defaultFix.
func (c *checker) addError(t topic, grade admin.Grade, err error, defaultFix string) {
	d := diag.FromError(err)
	c.add(t, grade, d.Message, cmp.Or(d.Fix, defaultFix))
}

// fixNames is the fix for a project, region or network that does not exist.
const fixNames = "correct the name in gce.conf, or in --project or --region"

// fail adds a failure for each of the errors that err joins.
func (c *checker) fail(t topic, err error) {
	joined, isJoined := err.(interface{ Unwrap() []error })
	switch {
	case isJoined:
		for _, err := range joined.Unwrap() {
			c.fail(t, err)
		}
	case diag.CodeOf(err) == diag.PermissionDenied:
		c.addError(t, admin.Fail, err, "grant the missing permissions")
	case t == topicLocation && compute.IsNotFound(err):
		c.addError(t, admin.Fail, err, fixNames)
	case t == topicConfiguration:
		c.addError(t, admin.Fail, err, "correct gce.conf, or the flag")
	default:
		c.addError(t, admin.Fail, err, "fix that first, and run this again")
	}
}

func (c *checker) checkCluster(ctx context.Context) {
	c.clusterID, _, c.clusterIDErr = clusterid.Read(ctx, c.Kube)
	switch {
	case c.clusterIDErr != nil:
		c.fail(topicClusterID, c.clusterIDErr)
	case c.clusterID != "":
		c.passf(topicClusterID, "%s (keep it: gcelb gc --cluster-id needs it once the cluster is gone)", c.clusterID)
	default:
		c.passf(topicClusterID, "none yet; the controller creates one")
	}
	var err error
	if c.nodes, err = admin.ListNodes(ctx, c.Kube); err != nil {
		c.fail(topicNodes, err)
	}
}

// checkAccess returns nil if the cloud cannot be called.
func (c *checker) checkAccess(ctx context.Context) *session.Access {
	access, err := c.Configure(ctx)
	if err != nil {
		c.fail(topicConfiguration, err)
		return nil
	}
	warnings := c.ConfWarnings()
	for _, warning := range warnings {
		c.add(topicConfiguration, admin.Warn, warning, "correct or remove the line")
	}
	if len(c.Settings.Conf) == 0 {
		c.passf(topicConfiguration, "no gce.conf; the settings come from the flags and the nodes")
	} else if len(warnings) == 0 {
		c.passf(topicConfiguration, "gce.conf is valid")
	}
	if _, err := access.Options.TokenSource.Token(); err != nil {
		c.add(topicCredentials, admin.Fail, diag.OneLine(err), session.SignInHint+", or correct token-url in gce.conf")
		return nil
	}
	c.passf(topicCredentials,
		"they give a token; the checks below are of these credentials, which should be the controller's")
	return access
}

func (c *checker) checkCloud(ctx context.Context, access *session.Access) {
	cfg, err := access.Locate(ctx, c.nodes)
	var p *provider.Provider
	if err == nil {
		p, err = provider.New(ctx, access.Client, cfg, c.Options)
	} else {
		cfg = access.PartialConfig() // A missing permission may be the cause of the error.
	}
	if cfg.Project != "" {
		c.checkPermissions(ctx, access, cfg)
		c.checkQuotas(ctx, access.Client, cfg)
	}
	if err != nil {
		c.fail(topicLocation, err)
		return
	}
	c.passf(topicLocation, "project %s, region %s, %s of project %s",
		p.Cluster.Project, p.Cluster.Region, p.Cluster.Network, p.Cluster.Network.Project)
	if c.nodes != nil {
		c.checkLoadBalancers(ctx, c.NewSession(ctx, p, c.clusterID, c.nodes))
	}
}

func (c *checker) checkLoadBalancers(ctx context.Context, s *session.Session) {
	// The VMs are read first, so that they are checked even if load balancers cannot be listed.
	if err := s.ReadVMs(ctx); err != nil {
		c.fail(topicNodes, err)
		return
	}
	set := s.Engine.Snapshot().Nodes
	c.checkNodes(set)
	c.checkTags(s.Site, set)
	if c.clusterIDErr != nil {
		return
	}
	err := s.ReadLoadBalancers(ctx)
	if err == nil {
		c.checkOwnership(s)
		c.checkInstallersGroups(s)
		c.checkSubnets(s)
		err = c.checkServices(ctx, s)
	}
	if err != nil {
		c.addError(topicServices, admin.Fail, err, "fix that first: the controller has to read it too")
	}
}

// checkOwnership corrects what checkCluster said of the ID, now that the cloud has been read.
func (c *checker) checkOwnership(s *session.Session) {
	switch {
	case s.NotOwner != nil:
		c.results[topicClusterID] = nil
		c.fail(topicClusterID, s.NotOwner)
	case s.LostID() != "":
		c.results[topicClusterID] = nil
		c.add(topicClusterID, admin.Warn,
			fmt.Sprintf("ConfigMap kube-system/ingress-uid is missing, and the load balancers were built under ID %s", s.LostID()),
			"restart the controller, which restores it")
	}
}
