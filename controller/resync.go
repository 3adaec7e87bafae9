package controller

import (
	"cmp"
	"context"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/xslices"
)

// leftoversSettleTime lets the Services of a resync prune first.
const leftoversSettleTime = 5 * time.Second

// reported remembers the warnings about nodes and the firewall rules for layer 7, so that each is raised once.
type reported struct {
	// nodes belongs to the node task.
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
	orphans.Set(float64(c.cloud.ReportOrphans(ctx, c.liveServices())))
	resyncs.Inc()
	return nil
}

func (c *Controller) deleteLeftovers(ctx context.Context) (time.Duration, error) {
	return 0, c.cloud.DeleteLeftovers(ctx, c.liveServices)
}

// liveServices returns those that may have a load balancer.
func (c *Controller) liveServices() []types.UID {
	listed := xslices.Map(c.servicesThat(eligible.Live), (*v1.Service).GetUID)
	return append(listed, c.tracked.all()...)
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
