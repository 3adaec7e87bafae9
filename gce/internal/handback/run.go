package handback

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/gcelb/gcelb/gce/internal/apply"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/provider"
	"github.com/gcelb/gcelb/gce/internal/session"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/servicepatch"
	"github.com/gcelb/gcelb/internal/xslices"
)

const releasePoll = 200 * time.Millisecond

// run is one call of HandBack.
type run struct {
	kube kubernetes.Interface
	admin.HandbackOptions
	propagationTime time.Duration
	failures        error
}

// runStage takes candidates through one stage, and returns those that passed it.
func (h *run) runStage(candidates []*candidate, stage func(*candidate) error) []*candidate {
	passed := make([]*candidate, len(candidates))
	h.failures = errors.Join(h.failures, session.ForEach(candidates, func(i int, c *candidate) error {
		if !c.eligible() {
			return fmt.Errorf("%s has changed since it was planned: %s%s",
				c.report.Service, c.report.Skipped, strings.Join(c.report.Obstacles, "; "))
		}
		if err := stage(c); err != nil {
			return fmt.Errorf("%s: %w", c.report.Service, err)
		}
		passed[i] = c
		return nil
	}))
	return xslices.Filter(passed, func(c *candidate) bool { return c != nil })
}

// mark tells the controller to release the Service. Upstream's finalizers go on in the same write, so that a
// deletion of the Service cannot slip through while nobody serves it.
func (h *run) mark(ctx context.Context, c *candidate) error {
	finalizer, stale := spec.UpstreamExternalFinalizer, spec.UpstreamInternalFinalizer
	if c.planner.Model.Scheme == spec.Internal {
		finalizer, stale = stale, finalizer
	}
	return h.patch(ctx, c, func(service *v1.Service) {
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, string(spec.HandedBackKey), provider.HandbackStarted)
		// Upstream removes only the finalizer of the scheme that the Service has when it is deleted.
		service.Finalizers = slices.DeleteFunc(service.Finalizers, func(f string) bool { return f == stale })
		for _, f := range []string{servicehelpers.LoadBalancerCleanupFinalizer, finalizer} {
			if !slices.Contains(service.Finalizers, f) {
				service.Finalizers = append(service.Finalizers, f)
			}
		}
	})
}

// awaitRelease waits for the controller to remove its finalizer, which it does once its last write has ended.
func (h *run) awaitRelease(ctx context.Context, c *candidate, deadline time.Time) error {
	for {
		expired := time.Now().After(deadline) // Before the read, so that only a read after the deadline ends the wait.
		latest, err := h.kube.CoreV1().Services(c.service.Namespace).Get(ctx, c.service.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if latest.UID != c.service.UID {
			return errors.New("it has been replaced by another Service of the same name")
		}
		c.service = latest
		switch {
		case !slices.Contains(latest.Finalizers, reconcile.Finalizer):
			return nil
		case expired && h.ControllerRuns:
			return fmt.Errorf("the running controller has not released it in %v; stop the controller, or raise --wait", h.Timeout)
		case expired:
			h.Progress(c.report.Service, "no controller has released it; assuming that none runs")
			return nil
		}
		if err := sleep(ctx, releasePoll); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}

// reshapeAll gives each load balancer upstream's shape. What that replaces stays for the propagation time, as it does
// under the controller, so those Services take a second pass.
func (h *run) reshapeAll(ctx context.Context, s *session.Session, candidates []*candidate) error {
	// An interrupt must not fall between a rule's deletion and its replacement,
	// so it only keeps further Services from starting.
	writing := context.WithoutCancel(ctx)
	pass := func(candidates []*candidate, propagationTime time.Duration) (unfinished []*candidate) {
		return xslices.Filter(h.runStage(candidates, func(c *candidate) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			c.planner.PropagationTime = propagationTime
			return h.reshape(writing, s.Engine, c)
		}), func(c *candidate) bool { return provider.HandbackInProgress(c.service) })
	}
	unfinished := pass(candidates, h.propagationTime)
	membersErr := s.Engine.Apply(writing, s.Cluster.SharedMembers(), apply.Options{}).Err
	if len(unfinished) > 0 {
		_ = sleep(ctx, h.propagationTime) // The pass reports an interrupt, for each Service.
		pass(unfinished, 0)
	}
	return membersErr
}

// reshape finishes the handback of c, unless some of its resources have to stay for the propagation time.
func (h *run) reshape(ctx context.Context, e *apply.Engine, c *candidate) error {
	var announced bool
	result := e.Apply(ctx, c.planner, apply.Options{Announce: func(d diag.Diagnostic) {
		if d.Code == diag.TrafficInterrupted && !announced {
			announced = true
			h.Progress(c.report.Service, "the gap begins: replacing its forwarding rules")
		}
	}})
	if err := errors.Join(result.Plan.Refusal, result.Err); err != nil {
		return err
	}
	if wait := c.planner.PropagationTime; wait > 0 && result.Plan.RecheckAfter > 0 {
		h.Progress(c.report.Service, fmt.Sprintf("waiting %v (--gce-propagation-time) before deleting what was replaced", wait))
		return nil
	}
	if commands := result.Plan.Commands; len(commands) > 0 {
		return fmt.Errorf("an administrator of the Shared VPC has to run: %s", strings.Join(commands, " && "))
	}
	err := h.patch(ctx, c, func(service *v1.Service) {
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, string(spec.HandedBackKey), provider.HandbackFinished)
		reconcile.Disown(service)
	})
	if err == nil {
		h.Progress(c.report.Service, "handed back")
	}
	return err
}

func (h *run) patch(ctx context.Context, c *candidate, edit func(*v1.Service)) error {
	patched, err := servicepatch.Apply(ctx, h.kube.CoreV1(), c.service, edit)
	if err == nil {
		c.service = patched
	}
	return err
}
