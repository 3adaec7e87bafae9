package controller

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
)

// sampleHealthPeriodically exports Compute Engine's view of each Service's backends, until ctx ends.
func (c *Controller) sampleHealthPeriodically(ctx context.Context) {
	if c.options.BackendHealthPeriod == 0 {
		return
	}
	c.pods.start(ctx)
	exported := sets.New[types.NamespacedName]()
	for began := time.Now(); pause(ctx, time.Until(began.Add(c.options.BackendHealthPeriod))); {
		began = time.Now()
		sampled := c.sampleHealth(ctx)
		forgetHealth(exported.Difference(sampled))
		exported = sampled
	}
	forgetHealth(exported)
}

// sampleHealth returns the Services that have a sample. One that fails has none, since an old one would hide an outage.
func (c *Controller) sampleHealth(ctx context.Context) sets.Set[types.NamespacedName] {
	sampled := sets.New[types.NamespacedName]()
	var lastErr error
	for _, service := range c.tracked.services(c.isServed) {
		health, err := c.cloud.SampleHealth(ctx, service, c.pods.nodesOf(service))
		if err != nil {
			lastErr = err
		}
		if health == nil {
			continue
		}
		sampled.Insert(nameOf(service))
		backends.WithLabelValues(service.Namespace, service.Name, "healthy").Set(float64(health.Healthy))
		backends.WithLabelValues(service.Namespace, service.Name, "unhealthy").Set(float64(health.Unhealthy))
		backends.WithLabelValues(service.Namespace, service.Name, "unknown").Set(float64(health.Unknown))
	}
	if lastErr != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(lastErr, "Failed to sample the health of some Services' backends")
	}
	return sampled
}

func forgetHealth(services sets.Set[types.NamespacedName]) {
	for name := range services {
		for _, health := range []string{"healthy", "unhealthy", "unknown"} {
			backends.DeleteLabelValues(name.Namespace, name.Name, health)
		}
	}
}
