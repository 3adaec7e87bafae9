package proof

import (
	"slices"

	compute "google.golang.org/api/compute/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Reasons returns those that the condition of the last Service of a name has gone through. "" stands for its removal.
func (w *World) Reasons(name string) []string {
	c := w.checker
	c.mu.Lock()
	defer c.mu.Unlock()
	namesakes := filter(c.subjects, func(s *subject) bool {
		return s.latest.Namespace == objectName(name).Namespace && s.latest.Name == objectName(name).Name
	})
	return slices.Clone(namesakes[len(namesakes)-1].reasons)
}

// checkCondition judges a change of a Service's LoadBalancerReady condition.
func (c *checker) checkCondition(s *subject, before metav1.Condition) {
	now := conditionOf(s.latest.Service)
	if now.Reason == before.Reason {
		return
	}
	if s.reasons = append(s.reasons, now.Reason); c.tampered(s) {
		return
	}
	switch now.Reason {
	case "Ready":
		// A paused Service is Ready if the cloud is as it asks.
		if !slices.ContainsFunc(append([]wish{s.latest}, s.versions...), func(v wish) bool { return c.servesAsAsked(s, v) }) {
			c.failf(ReadyIsTrue, "%s became Ready, with %v", s.latest.Name, publishedBy(s.latest.Service))
		}
		if !c.eachRule(s, c.hadNode) {
			c.failf(ReadyIsTrue, "%s became Ready with no node as a backend", s.latest.Name)
		}
	case "NoBackends":
		if c.eachRule(s, c.alwaysHadNode) {
			c.failf(ReadyIsSteady, "%s became NoBackends, though a node is a backend", s.latest.Name)
		}
	case "Updating", "Provisioning":
		if before.Reason == "Ready" && !c.mayBeReshaped(s) {
			c.failf(ReadyIsSteady, "%s became %s, though nothing but nodes has changed", s.latest.Name, now.Reason)
		}
	}
}

// servesAsAsked reports whether the addresses that s shows admit the clients of a version, on its scheme, and nobody else.
func (c *checker) servesAsAsked(s *subject, v wish) bool {
	published := publishedBy(s.latest.Service)
	for _, ip := range published {
		reached := all(v.flows(ip), func(f flow) bool { return slices.Contains([]string{"", noVM}, c.cloud.obstacle(s.name, f)) })
		if !reached || !v.has(familyOf(ip)) || c.cloud.schemeOf(ip) != v.scheme() {
			return false
		}
	}
	return len(published) > 0 && c.hasPolicyOf(s, v) && all(c.cloud.Firewalls, func(f *compute.Firewall) bool {
		return !isClientFirewall(f) || c.ownerOf(f.Name) != s || c.isAllowed(f, func(*subject) []wish { return []wish{v} })
	})
}

func (c *checker) eachRule(s *subject, holds func(vms []string) bool) bool {
	return all(c.cloud.rulesOf(s.name), func(rule *compute.ForwardingRule) bool {
		return holds(c.cloud.backendOf(rule).members.UnsortedList())
	})
}

// hadNode reports whether one of vms has been a Node at some time since rest. The controller may not have seen it go.
func (c *checker) hadNode(vms []string) bool {
	return slices.ContainsFunc(vms, func(vm string) bool {
		return c.excluded.Has(vm) || slices.ContainsFunc(c.nodeSets, func(nodes nodeSet) bool { return nodes[vm] != nil })
	})
}

// alwaysHadNode reports whether one of vms has been a node throughout since rest.
func (c *checker) alwaysHadNode(vms []string) bool {
	return slices.ContainsFunc(vms, func(vm string) bool {
		return c.cloud.vm(vm) != nil && all(c.nodeSets, func(nodes nodeSet) bool { return nodes[vm] != nil })
	})
}

// mayBeReshaped reports whether anything has happened since rest that gives the controller more to do for s than to follow nodes.
func (c *checker) mayBeReshaped(s *subject) bool {
	edited := len(s.versions) > 1 || len(s.refused) > 0 || s.wasPaused
	return edited || !s.hasRested || c.reconfigured || c.sharesAddress(s)
}

// checkNotReadyMeanwhile sees that no write opens or closes a Service to its clients while it says Ready.
func (c *checker) checkNotReadyMeanwhile(w write) {
	s := c.ownerOf(w.Resource.Name)
	if s == nil || s.gone || c.tampered(s) || conditionOf(s.latest.Service).Status != metav1.ConditionTrue {
		return
	}
	isOpen := func(state cloud, f flow) bool {
		return state.ruleFor(s.name, f.ip, f.port) != nil && state.admits(f.client, f.ip, f.port)
	}
	for _, rule := range slices.Concat(w.before.rulesOf(s.name), w.after.rulesOf(s.name)) {
		for _, version := range s.versions {
			for _, f := range version.flows(ipOfRule(rule)) {
				if isOpen(w.before, f) != isOpen(w.after, f) {
					c.failf(ReadyIsTrue, "%s opened or closed %s while %s said Ready", w, f, s.latest.Name)
					return
				}
			}
		}
	}
}

// reasonAtRest returns the reason that the condition of a valid Service has to end with.
func (c *checker) reasonAtRest(s *subject) string {
	isNode := func(vm string) bool { return c.nodes()[vm] != nil || c.excluded.Has(vm) }
	if c.eachRule(s, func(vms []string) bool { return slices.ContainsFunc(vms, isNode) }) {
		return "Ready"
	}
	return "NoBackends"
}
