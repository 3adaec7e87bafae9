package controller

import (
	"cmp"
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
)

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
