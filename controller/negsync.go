package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/servicepatch"
)

// negSync reconciles the groups of one Service, in a goroutine that lasts while it has any. With no pool of workers to
// share, a Service waits for no other.
type negSync struct {
	*negController
	name   types.NamespacedName
	logger klog.Logger
	// due is closed a moment after scheduled has been set. That also interrupts the reconcile under way.
	due       chan struct{}
	scheduled bool

	// service is the newest version that is known, including our own patches, or nil.
	service  *v1.Service
	state    reconcile.NEGState
	patchErr error
	// failure is how the last reconcile ended, if that was in an error. It and state.Diagnostics have been raised.
	failure diag.Diagnostic
}

func (n *negController) trigger(name types.NamespacedName) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.spawn == nil {
		return
	}
	s := n.byName[name]
	if s == nil {
		s = &negSync{negController: n, name: name, due: make(chan struct{})}
		n.byName[name] = s
		due := s.due
		n.spawn(func(ctx context.Context) { s.loop(ctx, due) })
	}
	if due := s.due; !s.scheduled {
		s.scheduled = true
		time.AfterFunc(negSettleTime, func() { close(due) })
	}
}

func (s *negSync) loop(ctx context.Context, due <-chan struct{}) {
	s.logger = klog.FromContext(ctx).WithValues("service", s.name)
	ctx = klog.NewContext(ctx, s.logger)
	var retries backoff
	var again <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-due:
		case <-again:
		}
		due, again = s.begin(), nil
		switch result := s.sync(ctx, due); {
		case ctx.Err() != nil, result.Interrupted:
		case result.RetryErr != nil:
			delay := retries.next(diag.CodeOf(result.RetryErr))
			s.logger.Error(result.Err, "Failed to reconcile the endpoint groups", "retryIn", delay)
			again = time.After(delay)
			pause(ctx, min(delay, time.Second)) // A stream of changes to pods would otherwise defeat the back-off.
		case result.RecheckAfter > 0:
			retries, again = backoff{}, time.After(result.RecheckAfter)
		case !s.state.HasGroups && !reconcile.AsksForNEGs(s.service) && s.end():
			return
		default:
			retries = backoff{}
		}
	}
}

// begin returns the channel that tells of the changes from now on.
func (s *negSync) begin() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.due, s.scheduled = make(chan struct{}), false
	return s.due
}

// end reports whether the goroutine may end, which it may not if the Service has changed again.
func (s *negSync) end() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.scheduled {
		delete(s.byName, s.name)
	}
	return !s.scheduled
}

func (s *negSync) sync(ctx context.Context, interrupt <-chan struct{}) reconcile.Result {
	// The watch may lag behind our last patch, which is then sent again to no effect.
	s.service, s.patchErr = s.serviceNamed(s.name), nil
	req := s.endpoints.request(s.name, s.service)
	req.Interrupt, req.Announce, req.Progress = interrupt, s.raise, s.progress
	result := s.cloud.ReconcileNEGs(ctx, req)
	if result.Interrupted || ctx.Err() != nil {
		return result
	}
	if s.patchErr != nil {
		result.Err, result.RetryErr = errors.Join(result.Err, s.patchErr), errors.Join(result.RetryErr, s.patchErr)
	}
	var failure diag.Diagnostic
	if result.Err != nil {
		failure = diag.Warningf("SyncNetworkEndpointGroupFailed", "Error syncing endpoint groups: %s", diag.FromError(result.Err))
	}
	if result.Err != nil && failure != s.failure {
		s.raise(failure)
	}
	s.failure = failure
	return result
}

// progress publishes what is true already, since a Service whose pods keep changing may never finish a reconcile.
func (s *negSync) progress(ctx context.Context, state reconcile.NEGState) {
	if state.Ports != s.state.Ports || state.Status != s.state.Status {
		s.firewallTask.trigger()
	}
	s.raiseNew(state.Diagnostics)
	s.state = state
	if s.service == nil || s.service.Annotations[reconcile.NEGStatusAnnotation] == state.Status {
		s.patchErr = nil
		return
	}
	patched, err := servicepatch.Apply(ctx, s.kube.CoreV1(), s.service, func(service *v1.Service) {
		if delete(service.Annotations, reconcile.NEGStatusAnnotation); state.Status != "" {
			metav1.SetMetaDataAnnotation(&service.ObjectMeta, reconcile.NEGStatusAnnotation, state.Status)
		}
	})
	switch {
	case err == nil:
		s.service, s.patchErr = patched, nil
	case !apierrors.IsNotFound(err):
		s.patchErr = err
	}
}

func (s *negSync) raiseNew(diagnostics []diag.Diagnostic) {
	for _, d := range diagnostics {
		if slices.Contains(s.state.Diagnostics, d) {
			continue
		}
		if s.raise(d); s.service == nil { // Its namespace may be gone too, and the event with it.
			s.logger.Info("A Service that is gone still has endpoint groups", "reason", d.Code, "message", d.String())
		}
	}
}

func (s *negSync) raise(d diag.Diagnostic) {
	about := &v1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: s.name.Namespace, Name: s.name.Name}
	if s.service != nil {
		about.UID = s.service.UID
	}
	s.raiseOn(s.logger, about, d)
}
