package neg

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/reconcile"
)

// firstProbeTimeout is how long a group may go without any health before it is taken not to be probed, as when no
// URL map leads to its backend service. The first probes of a zone come well within it.
const firstProbeTimeout = 2 * time.Minute

// Target is an endpoint that a pod's readiness gate waits for.
type Target struct {
	Group    resource.Ref
	Endpoint resource.Endpoint
	// Gate is the verdict if that needs no Sample.
	Gate *reconcile.Gate

	// namesakes are the groups of the port in every zone. used has those of them that a backend service is known to have.
	namesakes, used []resource.Ref
}

// Sample is a reading of a group's health.
type Sample struct {
	Health map[resource.Endpoint]resource.Health
	// Users has the backend services, if NeedsUsers asked for them and they may be listed.
	Users *resource.State
}

// Targets returns what each of pods, which the Service selects, waits for. They are keyed by name.
func (s *Service) Targets(in plan.Input, pods []*v1.Pod) map[string][]Target {
	r, targets := s.resolve(in), map[string][]Target{}
	attached := map[resource.Ref]map[resource.Endpoint]bool{}
	for _, group := range r.own {
		attached[group.Ref] = map[resource.Endpoint]bool{}
		for endpoint := range group.Endpoints {
			attached[group.Ref][withoutIPv6(endpoint)] = true
		}
	}
	for _, e := range r.exposed {
		port := servicePort(r.service, e.Number)
		for _, pod := range pods {
			if port == nil || targetPort(port, pod) == 0 {
				continue
			}
			t := r.targetOf(e, port, pod)
			switch {
			case t.Gate != nil:
			case !attached[t.Group][t.Endpoint]:
				t.Gate = waiting("%s is not in %s yet", t.Endpoint, t.Group)
			case r.model.Mode == Nodes:
				// A node port leads only to pods that are ready, so waiting for its health would be waiting for ever.
				t.Gate = passed(reconcile.GateUnchecked, "its node is in %s", t.Group)
			}
			targets[pod.Name] = append(targets[pod.Name], t)
		}
	}
	return targets
}

func (r *resolver) targetOf(e exposedPort, port *v1.ServicePort, pod *v1.Pod) Target {
	t := Target{Group: r.refAt(e, r.placeOf(pod.Spec.NodeName))}
	if r.model.Mode == Nodes {
		node, known := r.Nodes.Named(pod.Spec.NodeName)
		t.Endpoint = resource.Endpoint{VM: node.VM, IP: node.IP, Port: int(port.NodePort)}
		switch {
		case !eligible.Local(r.service) || port.NodePort == 0 || node.Excluded:
			t.Gate = passed(reconcile.GateUnchecked, "the endpoints of %s are nodes", e.name)
		case !known:
			t.Gate = waiting("the VM of its node has not been found")
		}
		return t
	}
	var why skipReason
	if t.Endpoint, why = r.endpointOf(podPort{pod, targetPort(port, pod)}); why != none {
		t.Gate = waiting("it is among the pods that %s", why)
	}
	t.namesakes = append(r.cluster.refs(e.name), t.Group)
	t.used = slices.DeleteFunc(slices.Clone(t.namesakes), func(ref resource.Ref) bool { return !r.State.Used(ref) })
	return t
}

// NeedsUsers reports whether only a fresh list of backend services can tell if the group is meant to be probed.
func (t Target) NeedsUsers(s Sample) bool { return len(t.used) == 0 && !s.isProbed() }

func (s Sample) isProbed() bool {
	for _, health := range s.Health {
		if health != resource.NotProbed {
			return true
		}
	}
	return false
}

// NewSample returns the Sample of a group whose endpoints have the given health.
func NewSample(health map[resource.Endpoint]resource.Health) Sample {
	s := Sample{Health: make(map[resource.Endpoint]resource.Health, len(health))}
	for endpoint, state := range health {
		s.Health[withoutIPv6(endpoint)] = state
	}
	return s
}

// Judge returns the verdict on a pod that has waited for so long.
//
// A group shows no health until its first endpoint has been probed, so that is no sign that it has no health check.
// What tells is whether a backend service has it, or its namesake in another zone, as it then soon will.
func (t Target) Judge(s Sample, waited time.Duration) reconcile.Gate {
	used := t.used
	if s.Users != nil {
		used = slices.DeleteFunc(slices.Clone(t.namesakes), func(ref resource.Ref) bool { return !s.Users.Used(ref) })
	}
	switch {
	case s.Health[t.Endpoint] == resource.Healthy:
		return *passed(reconcile.GateHealthy, "%s is healthy in %s", t.Endpoint, t.Group)
	case s.Health[t.Endpoint] == resource.Unhealthy:
		return *waiting("%s fails the health check in %s", t.Endpoint, t.Group)
	case len(used) > 0 && !slices.Contains(used, t.Group):
		return *waiting("no backend service has %s, though one has %s", t.Group, used[0])
	case len(used) == 0 && s.Users != nil:
		return *passed(reconcile.GateUnchecked, "no backend service has %s", t.Group)
	case waited >= firstProbeTimeout && !s.isProbed():
		return *passed(reconcile.GateUnchecked, "nothing has probed %s for %v", t.Group, firstProbeTimeout)
	}
	return *waiting("%s in %s has not been probed yet", t.Endpoint, t.Group)
}

func waiting(format string, args ...any) *reconcile.Gate {
	return &reconcile.Gate{Reason: reconcile.GateWaiting, Message: fmt.Sprintf(format, args...)}
}

func passed(reason reconcile.GateReason, format string, args ...any) *reconcile.Gate {
	return &reconcile.Gate{Reason: reason, Message: fmt.Sprintf(format, args...)}
}
