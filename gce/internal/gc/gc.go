// Package gc does the work of gcelb gc: it finds and deletes the load balancers whose Services are gone.
package gc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/gce/internal/apply"
	"github.com/gcelb/gcelb/gce/internal/clusterid"
	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/neg"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/provider"
	"github.com/gcelb/gcelb/gce/internal/session"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/xslices"
)

// Collector implements the methods of admin.Cloud that are about garbage.
type Collector struct {
	Connector *session.Connector
	// engine is that of the last FindGarbage.
	engine *apply.Engine
}

// FindGarbage implements admin.Cloud.
func (c *Collector) FindGarbage(ctx context.Context, clusterID string, names ...string) (admin.Garbage, error) {
	open := c.readLiveCluster
	if c.Connector.Kube == nil {
		open = c.readDeletedCluster
	}
	s, err := open(ctx, clusterID)
	if err != nil {
		return admin.Garbage{}, err
	}
	return s.garbage(names)
}

// HasID implements admin.Cloud.
func (c *Collector) HasID(ctx context.Context, clusterID string) (bool, error) {
	id, found, err := clusterid.Read(ctx, c.Connector.Kube)
	if found || err != nil {
		return err == nil && id == clusterID, err
	}
	services, err := admin.ListServices(ctx, c.Connector.Kube)
	served := slices.ContainsFunc(services, func(s *v1.Service) bool { return slices.Contains(s.Finalizers, reconcile.Finalizer) })
	return served, err
}

func (c *Collector) readLiveCluster(ctx context.Context, clusterID string) (*inventory, error) {
	s, err := c.Connector.Open(ctx, session.AsSoleController)
	if err != nil {
		return nil, err
	}
	switch lost := string(s.LostID()); {
	case s.HasID:
	case lost == "":
		return nil, errors.New("the cluster has no ID in ConfigMap kube-system/ingress-uid; " +
			"if it once had one, give it with --cluster-id")
	case clusterID != "" && clusterID != lost:
		return nil, fmt.Errorf("the kubeconfig's cluster has lost its ID, which was %s; for another, add --kubeconfig=/dev/null", lost)
	}
	// Whatever one list leaves out by mistake would make all that it uses look unused.
	if err := s.Engine.Relist(ctx); err != nil {
		return nil, err
	}
	// Services are read after the cloud, so that the resources of a new one are never seen without it.
	services, err := admin.ListServices(ctx, c.Connector.Kube)
	if err != nil {
		return nil, err
	}
	// Whoever serves a Service, it claims the shared resources that it is about to use.
	var planners []*l4.Service
	for _, service := range xslices.Filter(services, eligible.Live) {
		planner, _ := s.PlannerFor(service)
		planners = append(planners, planner)
	}
	if _, err := s.Preview(ctx, planners, nil); err != nil {
		return nil, err
	}
	c.engine = s.Engine
	found := &inventory{Input: s.Engine.Snapshot(), Cluster: &s.Cluster, negs: s.NEGs(), services: services}
	_, vms := session.VMsOf(s.Nodes)
	found.clusterVMs = nodes.VMs(found.Nodes.Nodes).Insert(vms...)
	return found, found.listVMs(ctx, s.Client, s.Locator.RegionZones)
}

// readDeletedCluster needs neither the cluster nor its network, which may have been deleted too.
func (c *Collector) readDeletedCluster(ctx context.Context, clusterID string) (*inventory, error) {
	a, err := c.Connector.SignIn(ctx)
	if err != nil {
		return nil, err
	}
	cfg, err := a.LocateRegion(ctx)
	if err != nil {
		return nil, err
	}
	site, err := provider.DiscoverRegion(ctx, a.Client, cfg, c.Connector.Options)
	if err != nil {
		return nil, err
	}
	site.Cluster.ID = naming.ClusterID(clusterID)
	site.Cluster.BesideUpstream = false
	zones := site.Locator.RegionZones
	c.engine = apply.New(ctx, a.Client, &site.Cluster, site.Locator)
	if err := cmp.Or(c.engine.Refresh(ctx, 0), c.engine.Relist(ctx)); err != nil { // Twice, as for a live cluster.
		return nil, err
	}
	found := &inventory{Input: c.engine.Snapshot(), Cluster: &site.Cluster, negs: neg.Cluster{ID: site.Cluster.ID}, gone: true}
	if err := found.listVMs(ctx, a.Client, zones); err != nil {
		return nil, err
	}
	found.findDanglingRoutes(ctx, a.Client, zones)
	return found, nil
}
