package controller

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/servicepatch"
)

func (c *Controller) serviceChanged(before, after *v1.Service) {
	if c.affectsL7(before) || c.affectsL7(after) {
		c.l7Task.trigger()
	}
	// A watch that missed a deletion shows it as an update to another UID.
	if before != nil && (after == nil || after.UID != before.UID) {
		// Whatever its annotations and finalizers said, nothing that we built for a Service stays open after it.
		c.tracked.observe(before, c.cloud.HasResources(before))
		if c.tracked.markGone(before) {
			c.queue.addUrgent(before.UID)
		}
		before = nil
	}
	if after == nil {
		return
	}
	// An object that is added is new to us, or comes back with an etcd that was restored from a backup.
	if before == nil || isOlder(after, before) {
		c.tracked.rewind(after)
	}
	action := c.cloud.Classify(after).Action
	if !c.tracked.observe(after, action != reconcile.Ignore) {
		return
	}
	wasReady := meta.IsStatusConditionTrue(after.Status.Conditions, reconcile.ReadyCondition)
	switch {
	case before == nil && wasReady && after.DeletionTimestamp == nil:
		c.tracked.markFoundReady(after) // We have just started, and nobody is waiting for this Service.
		c.queue.Add(after.UID)
	case before == nil, isOlder(after, before), edited(before, after), c.cloud.Classify(before).Action != action:
		c.queue.addUrgent(after.UID)
	case lostFinalizer(before, after):
		c.queue.addUrgent(after.UID) // kubectl replace drops them.
	}
}

func (c *Controller) needsAction(service *v1.Service) bool {
	return c.cloud.Classify(service).Action != reconcile.Ignore
}

// isServed reports whether service is to have a load balancer of ours.
func (c *Controller) isServed(service *v1.Service) bool {
	return c.cloud.Classify(service).Action == reconcile.Ensure
}

// serviceSync is one reconcile of one Service.
type serviceSync struct {
	*Controller
	// requested is the Service as the reconcile found it, and service includes our own patches.
	requested, service *v1.Service
	gone               bool
	history            *history
	// edited is set if the Service is new to us, or has changed since its last reconcile.
	edited bool
	// writing is set once the reconcile has come to its first write.
	writing bool
	// background is set if no user is waiting for the reconcile.
	background bool
	turn       turn
	logger     klog.Logger
}

func (c *Controller) syncService(ctx context.Context, uid types.UID, t turn) {
	service, gone, h := c.tracked.get(uid)
	if h == nil {
		return
	}
	logger := klog.FromContext(ctx).WithValues("service", klog.KObj(service))
	ctx = klog.NewContext(ctx, logger)
	s := &serviceSync{Controller: c, requested: service, service: service, gone: gone, history: h, turn: t, logger: logger}
	s.edited = h.reconciled == nil || h.interruptions > 0 || edited(h.reconciled, service)
	s.background = !s.edited || c.tracked.takeFoundReady(service)
	if s.edited {
		h.retries = backoff{}
	}
	if delay := h.edits.delay(); s.edited && delay > 0 && !gone && service.DeletionTimestamp == nil {
		c.queue.AddAfter(uid, delay)
		return
	}
	finished, err := s.run(ctx)
	switch {
	case ctx.Err() != nil, errors.Is(err, errStopping):
	case errors.Is(err, errInterrupted):
		c.queue.addUrgent(uid)
	case errors.Is(err, errNotRenewing):
		logger.Info("Holding back a change that interrupts traffic, since there may be no time to finish it", "reason", err)
		c.queue.AddAfter(uid, renewalPoll)
	case err != nil:
		delay := h.retries.next(diag.CodeOf(err))
		logger.Error(err, "Failed to reconcile the load balancer", "retryIn", delay)
		c.tracked.setRetry(uid, time.Now().Add(delay))
		c.queue.AddAfter(uid, delay)
	case finished:
		s.setState("")
		c.cloud.Forget(uid)
		c.blocked.set(uid, nil, 0)
		s.wakeBlocked()
		c.tracked.drop(uid, gone, c.needsAction)
	default:
		h.retries = backoff{}
		c.tracked.setRetry(uid, time.Time{})
	}
}

// run reports whether the Service no longer needs tracking. Its error is worth a retry.
func (s *serviceSync) run(ctx context.Context) (finished bool, err error) {
	class := s.cloud.Classify(s.service)
	switch action := class.Action; {
	case action == reconcile.Delete, action == reconcile.Ensure && s.gone, class.DeleteIfBuilt && s.history.built:
		return s.delete(ctx)
	case s.gone && (s.history.deleting || s.cloud.HasResources(s.service)):
		return s.delete(ctx)
	case action == reconcile.Ensure:
		return false, s.ensure(ctx)
	case action == reconcile.Release:
		s.history.reconciled = s.service
		return true, s.patch(ctx, disown)
	case action == reconcile.Decline:
		s.raiseNew(leftToIngressGCE)
		return s.gone, nil
	}
	return true, nil
}

func (s *serviceSync) ensure(ctx context.Context) error {
	h, requested := s.history, s.requested
	nodes := s.nodeSet.generation()
	podNodes := s.pods.nodesOf(requested)
	if s.edited && h.unreadySince.IsZero() {
		h.unreadySince = time.Now()
	}
	began := s.blocked.now()
	result := s.cloud.Reconcile(ctx, reconcile.Request{
		Service:    requested,
		Namespace:  s.namespaceOf(requested),
		Background: s.background,
		Resyncs:    true,
		// The last reconcile may have left backends following the nodes, which the edit's status must not wait for.
		PostponeNodes:    h.interruptions > 0,
		PodNodes:         podNodes,
		Latest:           s.latest,
		Interrupt:        s.turn.interrupt,
		Waiting:          s.waiting,
		BeforeWrite:      s.beforeWrite,
		BeforeOutage:     func() error { return s.checkTimeForOutage(ctx) },
		Announce:         s.raise,
		Publish:          s.publish,
		ReadyButForNodes: s.readyEarly,
	})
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
	if result.RecheckAfter > 0 {
		s.queue.AddAfter(requested.UID, result.RecheckAfter)
	}
	s.membersTask.trigger()
	s.enqueueBlockers(result.WaitingFor)
	if s.blocked.set(requested.UID, result.BlockedBy, began) {
		s.queue.Add(requested.UID)
	}
	if s.edited || len(result.Changes) > 0 {
		s.wakeBlocked()
	}

	return cmp.Or(result.RetryErr, s.recordResult(ctx, result))
}

// enqueueBlockers queues the Services that this one waits for. Once is enough: they retry by themselves.
func (s *serviceSync) enqueueBlockers(names []string) {
	for _, name := range names {
		other, err := cache.ParseObjectName(name)
		if err != nil || slices.Contains(s.history.waitingFor, name) {
			continue
		}
		if service, err := s.services.Services(other.Namespace).Get(other.Name); err == nil {
			s.queue.Add(service.UID)
		}
	}
	s.history.waitingFor = names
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

func (s *serviceSync) delete(ctx context.Context) (finished bool, err error) {
	interrupt := s.turn.interrupt
	if s.isStarved() { // Each new attempt would cost a listing.
		interrupt = nil
	}
	s.history.deleting = s.gone
	result := s.cloud.Reconcile(ctx, reconcile.Request{
		Service:     s.service,
		Delete:      true,
		Latest:      s.latest,
		Announce:    s.raise,
		Gone:        s.gone,
		Background:  s.background,
		Resyncs:     true,
		Interrupt:   interrupt,
		Waiting:     s.waiting,
		BeforeWrite: s.beforeDeletion,
	})
	if err := s.interruption(ctx, result); err != nil {
		return false, err
	}
	s.history.reconciled = s.service
	s.history.inSync = false
	s.raiseNew(result.Diagnostics...)
	switch {
	case result.Paused:
		const message = "The load balancer is not deleted while annotation gcelb.io/paused is true."
		return false, s.recordState(ctx, paused, message)
	case result.Err != nil:
		failure := diag.FromError(result.Err)
		s.raise(diag.Warningf("DeleteLoadBalancerFailed", "Error deleting load balancer: %s", failure))
		err := s.recordState(ctx, state(failure.Code), "The load balancer cannot be deleted: "+failure.String())
		return false, cmp.Or(result.RetryErr, err)
	}
	if len(result.Changes) > 0 {
		s.raise(diag.Infof("DeletedLoadBalancer", "Deleted load balancer"))
	}
	s.history.built = false
	return true, s.patch(ctx, func(service *v1.Service) {
		applyResult(service, result)
		s.removeFinalizers(service)
	})
}

func (s *serviceSync) beforeDeletion(ctx context.Context, _ bool) error {
	s.raise(diag.Infof("DeletingLoadBalancer", "Deleting load balancer"))
	if meta.IsStatusConditionTrue(s.service.Status.Conditions, reconcile.ReadyCondition) {
		// Closing the load balancer must not depend on the API server.
		if err := s.recordState(ctx, updating, "The load balancer is being deleted."); err != nil {
			klog.FromContext(ctx).Error(err, "Failed to say that the load balancer is being deleted")
		}
	}
	return nil
}

// patch edits the Service, if it still exists.
func (s *serviceSync) patch(ctx context.Context, edit func(*v1.Service)) error {
	if s.gone {
		return nil
	}
	patched, err := servicepatch.Apply(ctx, s.kube.CoreV1(), s.service, edit)
	s.remember(patched)
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// remember keeps the result of a patch, which the watch has yet to deliver.
func (s *serviceSync) remember(patched *v1.Service) {
	if patched != nil {
		s.service = patched
		s.tracked.observe(patched, false)
	}
}
