package controller

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
)

func (c *Controller) serviceChanged(before, after *v1.Service) {
	if c.affectsL7(before) || c.affectsL7(after) {
		c.l7Task.trigger()
	}
	// A watch that missed a deletion shows it as an update to another UID.
	if before != nil && (after == nil || after.UID != before.UID) {
		// Whatever its annotations and finalizers said, nothing that we built for a Service stays open after it.
		c.tracked.observe(before, c.cloud.MayHaveResources(before))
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
	case s.gone:
		return s.deleteRemains(ctx)
	case action == reconcile.Ensure:
		return false, s.ensure(ctx)
	case action == reconcile.Release:
		s.history.reconciled = s.service
		return true, s.patch(ctx, disown)
	case action == reconcile.Decline:
		s.raiseNew(leftToIngressGCE)
		return false, nil
	}
	return true, nil
}
