package session

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/reconcile"
)

// Unserved is a sign that no other controller serves a Service that gcelb skips.
type Unserved uint8

const (
	// MayBeServed is for a Service that gcelb serves, or that another controller may.
	MayBeServed Unserved = iota
	// Abandoned Services were gcelb's until its flags changed. Nobody has taken them over.
	Abandoned
	// MisspeltClass Services have no address, and a class that seems meant to be gcelb's.
	MisspeltClass
	// AwaitsIngressGCE Services have no address, and are left to ingress-gce, which has not taken them.
	AwaitsIngressGCE
	// Unclassed Services have no address and no class.
	Unclassed
)

// maxClassTypos is the largest edit distance at which a class counts as a misspelling of ours.
const maxClassTypos = 2

// WhyUnserved says whether no controller seems to serve service and, as a clause, what to do about that. p is nil if it has no plan.
func (s *Session) WhyUnserved(service *v1.Service, p *Preview) (_ Unserved, fix string) {
	c := s.Classify(service)
	declined := c.Action == reconcile.Decline || p != nil && p.Planner.Status.Elsewhere
	excluded := c.Exclusion == reconcile.ClassNotServed
	switch class := service.Spec.LoadBalancerClass; {
	case !eligible.Service(service), !excluded && !declined, spec.HeldByIngressGCE(service):
	case excluded && slices.Contains(service.Finalizers, reconcile.Finalizer):
		return Abandoned, "start the controller with " + flagThatServes(service) + ", or run gcelb handback"
	case len(service.Status.LoadBalancer.Ingress) > 0:
	case declined && (spec.HasGKEClass(service) || spec.AsksForRBS(service)):
		return AwaitsIngressGCE, "unless ingress-gce runs here, start the controller with --serve-gke-classes"
	case declined:
		return AwaitsIngressGCE, "unless ingress-gce runs here, take --enable-rbs-default-l4-netlb from the controller, " +
			"and ILBSubsets from gce.conf"
	case class == nil || spec.HasLegacyClass(service):
		return Unclassed, fmt.Sprintf("unless another controller serves it, create the Service with class %s, "+
			"or start the controller with --serve-unclassed", s.class)
	case s.seemsOurs(*class):
		return MisspeltClass, "a class cannot be edited, so delete the Service and create it with class " + s.class
	}
	return MayBeServed, ""
}

func flagThatServes(service *v1.Service) string {
	switch class := service.Spec.LoadBalancerClass; {
	case spec.HasGKEClass(service), class == nil && spec.AsksForRBS(service):
		return "--serve-gke-classes"
	case class == nil, spec.HasLegacyClass(service):
		return "--serve-unclassed"
	default:
		return "--load-balancer-class=" + *class
	}
}

func (s *Session) seemsOurs(class string) bool {
	class = strings.ToLower(class)
	return strings.HasPrefix(class, "gcelb") || levenshtein.ComputeDistance(class, strings.ToLower(s.class)) <= maxClassTypos
}
