package controller

import (
	"cmp"
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
)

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

// deleteRemains is for a Service that was not ours when it went. What we once built for it must not stay open.
func (s *serviceSync) deleteRemains(ctx context.Context) (finished bool, err error) {
	if !s.history.deleting {
		if remains, err := s.cloud.HasResources(ctx, s.service); err != nil || !remains {
			return err == nil, err
		}
	}
	return s.delete(ctx)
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
