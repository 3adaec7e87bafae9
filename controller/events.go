package controller

import (
	"fmt"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
)

// maxListedChanges keeps events readable.
const maxListedChanges = 10

var (
	ensured          = diag.Infof("EnsuredLoadBalancer", "Ensured load balancer")
	leftToIngressGCE = diag.Infof("LeftToIngressGCE", "gcelb leaves this Service to ingress-gce.").
				WithFix("If that does not run here, start gcelb with --serve-gke-classes, " +
			"and without --enable-rbs-default-l4-netlb and the ILBSubsets feature.")
)

// raiseEvents reports the result of ensuring a load balancer.
func (s *serviceSync) raiseEvents(result reconcile.Result, backendsChanged bool) {
	current := result.Diagnostics
	if result.Elsewhere {
		current = []diag.Diagnostic{leftToIngressGCE}
	}
	changes := listChanges(result.Changes)
	if result.Paused && changes != "" {
		current = append(current, diag.Warningf("ChangesHeldBack", "Paused, and so did not %s", changes))
	}
	if result.Err != nil && diag.CodeOf(result.Err) != diag.FirewallChangeRequired {
		code := diag.Code("SyncLoadBalancerFailed")
		if backendsChanged && !s.edited && result.RetryErr != nil {
			code = "UpdateLoadBalancerFailed"
		}
		current = append(current, diag.Warningf(code, "Error syncing load balancer: %s", diag.FromError(result.Err)))
	}
	s.raiseNew(current...)

	switch {
	case result.Paused:
	case changes == "":
		if result.Ready && s.history.state.isFailure() { // Otherwise the last event would still be the failure.
			s.raise(ensured)
		}
	case !s.edited && !backendsChanged && s.history.inSync:
		driftRepairs.Inc()
		s.raise(diag.Warningf("DriftRepaired", "The load balancer had drifted, and we had to %s", changes))
	case !result.Ready:
	case !s.edited && backendsChanged:
		s.raise(diag.Infof("UpdatedLoadBalancer", "Updated load balancer with new hosts: %s", changes))
	default:
		s.raise(ensured)
	}
}

// raiseNew raises an event for each diagnostic that the last reconcile did not have.
func (s *serviceSync) raiseNew(current ...diag.Diagnostic) {
	for _, d := range current {
		if !s.history.diagnostics.Has(d) {
			s.raise(d)
		}
	}
	s.history.diagnostics = sets.New(current...)
}

func (s *serviceSync) raise(d diag.Diagnostic) { s.raiseOn(s.logger, s.service, d) }

// raiseOn raises the event for d, if there is one. It logs a message that is too long for an event or a condition.
func (c *Controller) raiseOn(logger klog.Logger, object runtime.Object, d diag.Diagnostic) {
	eventType, raises := reconcile.EventType(d)
	if !raises {
		return
	}
	message := d.String()
	if len(message) > maxMessage {
		logger.Info("A message is too long for the API server", "reason", d.Code, "message", message)
	}
	c.events.Event(object, eventType, string(d.Code), truncate(message))
}

func listChanges(changes []string) string {
	if more := len(changes) - maxListedChanges; more > 0 {
		return fmt.Sprintf("%s; and %d more", strings.Join(changes[:maxListedChanges], "; "), more)
	}
	return strings.Join(changes, "; ")
}

// reported remembers the warnings about nodes and the firewall rules for layer 7, so that each is raised once.
type reported struct {
	// nodes belongs to the node task.
	nodes map[string]string
	// l7 and negs are about the rules for layer 7 proxies. They share a metric, and so are written under firewalls.
	l7, negs  firewallReport
	firewalls sync.Mutex
}

// eventLimits gives each reason its own rate limit. By default all events of a Service share one, and
// routine ones would crowd out the warning that its traffic is about to be interrupted.
func eventLimits() record.CorrelatorOptions {
	return record.CorrelatorOptions{
		SpamKeyFunc: func(e *v1.Event) string { return string(e.InvolvedObject.UID) + e.Reason },
		// We repeat few events, so the default of 4,096 would mostly remember Services that are long gone.
		LRUCacheSize: 256,
	}
}
