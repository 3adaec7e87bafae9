package controller

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/servicepatch"
)

const (
	// upstreamCondition is set by kubernetes/cloud-provider-gcp for mixed protocols, and never cleared.
	upstreamCondition = v1.LoadBalancerPortsError

	// maxMessage keeps a message within what the API server accepts in a condition.
	maxMessage = 30000

	// failureGrace is how long a load balancer stays Ready while the cloud cannot be read, or its backends cannot follow the nodes.
	failureGrace = 2 * time.Minute
)

var errStepsRemain = errors.New("steps remain that could not be taken")

// state is the reason of the LoadBalancerReady condition: one of these, or a diag.Code.
type state string

const (
	ready        state = "Ready"
	provisioning state = "Provisioning"
	updating     state = "Updating"
	paused       state = "Paused"
	noBackends   state = "NoBackends"
)

func (s state) isFailure() bool {
	return !slices.Contains([]state{"", ready, provisioning, updating, paused}, s)
}

// stateOf returns "" for a Service that has no condition.
func stateOf(service *v1.Service) state {
	if condition := meta.FindStatusCondition(service.Status.Conditions, reconcile.ReadyCondition); condition != nil {
		return state(condition.Reason)
	}
	return ""
}

func (s *serviceSync) setCondition(service *v1.Service, reason state, message string) {
	status := metav1.ConditionFalse
	if reason == ready {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&service.Status.Conditions, metav1.Condition{
		Type:               reconcile.ReadyCondition,
		Status:             status,
		Reason:             string(reason),
		Message:            truncate(message),
		ObservedGeneration: service.Generation,
	})
	reconcile.SetObserved(service, reconcile.DigestOf(s.requested))
}

// isNewVersion reports whether the Service's condition is known to be about another version than the one being reconciled.
func (s *serviceSync) isNewVersion() bool {
	observed := reconcile.Observed(s.service)
	return observed != "" && observed != reconcile.DigestOf(s.requested)
}

// isOvertaken reports whether the Service has come to ask for something else since the reconcile began.
func (s *serviceSync) isOvertaken() bool {
	latest := s.latest()
	return latest != nil && reconcile.DigestOf(latest) != reconcile.DigestOf(s.requested)
}

// progress returns the condition for the time that writes are being made, or "" if it should stay as it is.
// That of a failure stays through its retries.
func (s *serviceSync) progress(reshaping bool) (state, string) {
	switch current := stateOf(s.service); {
	case current != "" && !s.isNewVersion() && (current != ready || !reshaping):
		return "", ""
	case len(s.service.Status.LoadBalancer.Ingress) == 0:
		return provisioning, "The load balancer is being built."
	}
	return updating, "The load balancer is being changed to match the Service."
}

// isPassingFailure reports whether result is no reason to doubt a load balancer that was Ready, so far.
func (s *serviceSync) isPassingFailure(result reconcile.Result) bool {
	h := s.history
	if code := diag.CodeOf(result.Err); result.Ready || result.RetryErr == nil || code != diag.CloudError && code != diag.RateLimited {
		h.failingSince = time.Time{}
		return false
	}
	if h.failingSince.IsZero() {
		h.failingSince = time.Now()
	}
	unchanged := stateOf(s.service) == ready && reconcile.Observed(s.service) == reconcile.DigestOf(s.requested)
	return unchanged && !result.Reshaping && time.Since(h.failingSince) < failureGrace
}

func applyResult(service *v1.Service, result reconcile.Result) {
	result.Annotate(service)
	if result.Status != nil {
		service.Status.LoadBalancer = *result.Status
	}
}

// recordResult writes the result of ensuring its load balancer to the Service.
func (s *serviceSync) recordResult(ctx context.Context, result reconcile.Result) error {
	if result.Elsewhere {
		s.setState("")
		return s.patch(ctx, disown)
	}
	if s.isPassingFailure(result) {
		s.setState(ready)
		return nil
	}
	// The API server clears the addresses if the type changes, even for a moment, and a patch has only what differs.
	if latest, gone, _ := s.tracked.get(s.requested.UID); !gone && eligible.Service(latest) {
		s.service = latest
	}
	reason, message := describe(result)
	if reason == ready && stateOf(s.service) != ready && s.isOvertaken() {
		reason, message = updating, "The Service has changed again." // Someone may be waiting for that.
	}
	s.setState(reason)
	if h := s.history; reason == ready && !h.unreadySince.IsZero() {
		if len(result.Changes) > 0 {
			timeToReady.Observe(time.Since(h.unreadySince).Seconds())
		}
		h.unreadySince = time.Time{}
	}
	return s.patch(ctx, func(service *v1.Service) {
		if eligible.Service(service) {
			s.addFinalizers(service)
		}
		applyResult(service, result)
		s.setCondition(service, reason, message)
		if reason == ready {
			meta.RemoveStatusCondition(&service.Status.Conditions, upstreamCondition)
		}
	})
}

func (s *serviceSync) recordState(ctx context.Context, reason state, message string) error {
	s.setState(reason)
	return s.patch(ctx, func(service *v1.Service) { s.setCondition(service, reason, message) })
}

// setState moves the Service between the counts of Services by state. The empty state is in none.
func (s *serviceSync) setState(reason state) {
	if old := s.history.state; old != "" {
		servicesByState.WithLabelValues(string(old)).Dec()
	}
	s.history.state = reason
	if reason != "" {
		servicesByState.WithLabelValues(string(reason)).Inc()
	}
}

// describe returns the reason and the message of the condition.
func describe(result reconcile.Result) (state, string) {
	reason := ready
	sentences := []string{reconcile.ReadyMessage}
	switch {
	case result.Paused && len(result.Changes) > 0:
		reason = paused
		sentences[0] = "Annotation gcelb.io/paused holds back these changes: " + listChanges(result.Changes) + "."
	case !result.Ready:
		// Nothing follows the error, because it may end in a command to copy.
		failure := diag.FromError(cmp.Or(result.Err, errStepsRemain))
		return state(failure.Code), failure.String()
	case result.NoBackends:
		reason, sentences[0] = noBackends, "None of the cluster's nodes is a backend, so the load balancer serves nothing."
	case result.Paused:
		sentences = append(sentences, "Annotation gcelb.io/paused stops all changes to it.")
	case result.Err != nil:
		sentences = append(sentences, "Cleanup failed, and is being retried: "+diag.OneLine(result.Err)+".")
	}
	for _, d := range result.Diagnostics {
		if d.Severity != diag.Note { // A message that gives nothing to do teaches people to skip those that do.
			sentences = append(sentences, d.String())
		}
	}
	return reason, strings.Join(sentences, " ")
}

func truncate(message string) string {
	if len(message) <= maxMessage {
		return message
	}
	// A quote that is never closed keeps a shell from running half a command.
	return strings.ToValidUTF8(message[:maxMessage], "") + ` "... (cut short; the controller's log has all of it)`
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
