package controller

import (
	"cmp"
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/internal/eligible"
)

// leftoversSettleTime lets the Services of a resync prune first.
const leftoversSettleTime = 5 * time.Second

// reported remembers the warnings about nodes and the layer 7 rule, so that each is raised once.
// Each field belongs to one goroutine.
type reported struct {
	nodes map[string]string
	// l7 and negs are about the rules for layer 7 proxies. They share a metric, and so are written under firewalls.
	l7, negs  firewallReport
	firewalls sync.Mutex
}

// resyncPeriodically reads the cloud and reconciles every Service, which writes only where there is drift.
func (c *Controller) resyncPeriodically(ctx context.Context) {
	ticker := time.NewTicker(c.options.ResyncPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if err := c.resync(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Failed to read the cloud, so drift is not repaired until the next resync")
		}
	}
}

func (c *Controller) resync(ctx context.Context) error {
	if err := c.cloud.Refresh(ctx); err != nil {
		return err
	}
	for _, uid := range c.tracked.notBackingOff() {
		c.queue.Add(uid)
	}
	c.nodeTask.trigger()
	c.membersTask.trigger()
	c.l7Task.trigger()
	c.zonesTask.trigger()
	c.leftoversTask.trigger()
	err := c.reportOrphans(ctx)
	resyncs.Inc()
	return err
}

func (c *Controller) reportOrphans(ctx context.Context) error {
	live, err := c.liveServices()
	if err == nil {
		orphans.Set(float64(c.cloud.ReportOrphans(ctx, live)))
	}
	return err
}

func (c *Controller) deleteLeftovers(ctx context.Context) (time.Duration, error) {
	return 0, c.cloud.DeleteLeftovers(ctx, c.liveServices)
}

// liveServices returns those that may have a load balancer.
func (c *Controller) liveServices() ([]types.UID, error) {
	services, err := c.services.List(labels.Everything())
	if err != nil {
		return nil, err
	}
	live := c.tracked.all()
	for _, service := range services {
		if eligible.Live(service) {
			live = append(live, service.UID)
		}
	}
	return live, nil
}

func (c *Controller) syncMembers(ctx context.Context) (time.Duration, error) {
	nodes := c.nodeSet.generation()
	result := c.cloud.ReconcileMembers(ctx)
	if len(result.Changes) > 0 && nodes == c.membersInSync && nodes == c.nodeSet.generation() {
		c.reportSharedDrift(result.Changes)
	}
	if result.Err == nil && result.RecheckAfter == 0 {
		c.membersInSync = nodes
	}
	return result.RecheckAfter, cmp.Or(result.RetryErr, result.Err)
}

// reportSharedDrift raises one event for a resource that belongs to no single Service.
// It goes on the ConfigMap of the cluster's ID, which those resources are named after.
func (c *Controller) reportSharedDrift(changes []string) {
	driftRepairs.Inc()
	cluster := &v1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: "kube-system", Name: "ingress-uid"}
	message := "Shared backends had drifted, and we had to " + listChanges(changes)
	c.events.Event(cluster, v1.EventTypeWarning, "DriftRepaired", message)
}
