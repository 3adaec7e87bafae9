package controller

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/servicepatch"
)

func (s *serviceSync) ensure(ctx context.Context) error {
	h, requested := s.history, s.requested
	nodes := s.nodeSet.generation()
	podNodes := s.pods.nodesOf(requested)
	if s.edited && h.unreadySince.IsZero() {
		h.unreadySince = time.Now()
	}
	blockedAt := s.blocked.now()
	result := s.cloud.Reconcile(ctx, s.request(ctx, podNodes))
	if s.edited && (result.Err != nil || result.Interrupted) {
		h.edits.spend(result.Listings)
	}
	if err := s.interruption(ctx, result); err != nil {
		return err
	}
	backendsChanged := nodes != h.nodes || nodes != s.nodeSet.generation() || !podNodes.Equal(h.podNodes)
	s.raiseEvents(result, backendsChanged)
	if result.Err == nil && !s.edited && nodes != h.nodes {
		nodeLag.Observe(time.Since(nodes.began).Seconds())
	}
	h.reconciled = requested
	h.nodes, h.podNodes = nodes, podNodes
	h.built = !result.Elsewhere
	h.inSync = result.Err == nil && result.RecheckAfter == 0 && !result.Paused
	s.queueFollowUps(result, blockedAt)

	return cmp.Or(result.RetryErr, s.recordResult(ctx, result))
}

func (s *serviceSync) request(ctx context.Context, podNodes sets.Set[string]) reconcile.Request {
	return reconcile.Request{
		Service:    s.requested,
		Namespace:  s.namespaceOf(s.requested),
		Background: s.background,
		Resyncs:    true,
		// The last reconcile may have left backends following the nodes, which the edit's status must not wait for.
		PostponeNodes:    s.history.interruptions > 0,
		PodNodes:         podNodes,
		Latest:           s.latest,
		Interrupt:        s.turn.interrupt,
		Waiting:          s.waiting,
		BeforeWrite:      s.beforeWrite,
		BeforeOutage:     func() error { return s.checkTimeForOutage(ctx) },
		Announce:         s.raise,
		Publish:          s.publish,
		ReadyButForNodes: s.readyEarly,
	}
}

// queueFollowUps queues the work that result calls for. blockedAt is from before the reconcile.
func (s *serviceSync) queueFollowUps(result reconcile.Result, blockedAt uint64) {
	if result.RecheckAfter > 0 {
		s.queue.AddAfter(s.requested.UID, result.RecheckAfter)
	}
	s.membersTask.trigger()
	s.enqueueBlockers(result.WaitingFor)
	if s.blocked.set(s.requested.UID, result.BlockedBy, blockedAt) {
		s.queue.Add(s.requested.UID)
	}
	if s.edited || len(result.Changes) > 0 {
		s.wakeBlocked()
	}
}

// beforeWrite puts our finalizer on the Service before the cloud holds anything for it, and keeps its condition from
// saying Ready while it is not.
func (s *serviceSync) beforeWrite(ctx context.Context, reshaping bool) error {
	if s.edited && !s.writing {
		s.raise(diag.Infof("EnsuringLoadBalancer", "Ensuring load balancer"))
	}
	s.history.built, s.writing = true, true
	reason, message := s.progress(reshaping)
	// Only an edit has to wait for the condition. A repair is more urgent than the news of it.
	mustPatch := s.isNewVersion() || !slices.Contains(s.service.Finalizers, reconcile.Finalizer)
	patched, err := servicepatch.Apply(ctx, s.kube.CoreV1(), s.service, func(service *v1.Service) {
		if s.addFinalizers(service); reason != "" {
			s.setCondition(service, reason, message)
		}
	})
	if s.remember(patched); err != nil && !mustPatch {
		klog.FromContext(ctx).Error(err, "Failed to say that the load balancer is being repaired")
		return nil
	}
	if reason != "" {
		s.setState(reason)
	}
	return err
}

// publish shows new addresses as soon as they serve: the nodes forward only what the status lists.
func (s *serviceSync) publish(ctx context.Context, addresses []netip.Addr) {
	err := s.patch(ctx, func(service *v1.Service) { service.Status.LoadBalancer = *reconcile.StatusOf(addresses) })
	if err != nil {
		klog.FromContext(ctx).Error(err, "Failed to publish the address early; it is published when the reconcile ends")
	}
}

// readyEarly keeps an edit from waiting for a slow change of nodes that has nothing to do with it.
func (s *serviceSync) readyEarly(ctx context.Context, result reconcile.Result) {
	if stateOf(s.service) != updating {
		return
	}
	if err := s.recordResult(ctx, result); err != nil {
		klog.FromContext(ctx).Error(err, "Failed to set the condition early; it is set when the reconcile ends")
	}
}
