package controller

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/xslices"
)

// leftoversSettleTime lets the Services of a resync prune first.
const leftoversSettleTime = 5 * time.Second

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
