package proof

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/gcelb/gcelb/test/gcesim"
)

// PolicyFirst holds after every write.
const PolicyFirst Promise = "no traffic newly reaches a backend without the security policy that its Service names"

const (
	noPolicy     = "none"
	flowAffinity = "CLIENT_IP_PORT_PROTO"
)

func (w wish) namesPolicy() bool { return cmp.Or(w.Annotations[PolicyKey], noPolicy) != noPolicy }

// acceptsPolicy reports whether this version names policy, or leaves the choice to an administrator.
func (w wish) acceptsPolicy(policy string) bool {
	return cmp.Or(w.Annotations[PolicyKey], policy) == policy
}

// policy returns the name of the backend's security policy, or noPolicy.
func (b backend) policy() string {
	pool, service := cmp.Or(b.pool, &compute.TargetPool{}), cmp.Or(b.service, &compute.BackendService{})
	return cmp.Or(gcesim.KeyOf(pool.SecurityPolicy+service.SecurityPolicy).Name, noPolicy)
}

// policyFor returns the policy that a flow meets on its way to the named load balancer's nodes, or "" if it has no way.
func (c cloud) policyFor(name string, f flow) string {
	rule := c.ruleFor(name, f.ip, f.port)
	if rule == nil || !c.admits(f.client, f.ip, f.port) {
		return ""
	}
	return c.backendOf(rule).policy()
}

// checkPolicyFirst judges each flow that a write opens, or puts under another policy. Some version has to accept that
// policy. To go without one, the same version has to admit the flow: source ranges and a policy can replace each other.
func (c *checker) checkPolicyFirst(w write) {
	s := c.ownerOf(w.Resource.Name)
	if s == nil || c.tampered(s) || !slices.ContainsFunc(s.versions, wish.namesPolicy) {
		return
	}
	allowed := func(f flow, policy string) bool {
		if policy != noPolicy {
			return slices.ContainsFunc(slices.Concat(s.versions, s.refused), func(v wish) bool { return v.acceptsPolicy(policy) })
		}
		return slices.ContainsFunc(s.versions, func(v wish) bool {
			return !v.namesPolicy() && v.has(familyOf(f.ip)) && v.wants(f.port) && anyContains(v.sources(), f.client)
		})
	}
	for _, rule := range w.after.rulesOf(s.name) {
		for _, version := range s.versions {
			for _, f := range version.flows(ipOfRule(rule)) {
				policy := w.after.policyFor(s.name, f)
				changed := policy != "" && policy != w.before.policyFor(s.name, f)
				if changed && rule.LoadBalancingScheme == external && !allowed(f, policy) {
					c.failf(PolicyFirst, "%s let %s reach %s under policy %s", w, f, s.latest.Name, policy)
					return
				}
			}
		}
	}
}

// hasPolicyOf reports whether every backend that serves s has the policy that a version names, if it names one.
func (c *checker) hasPolicyOf(s *subject, v wish) bool {
	return !v.namesPolicy() || all(c.cloud.rulesOf(s.name), func(rule *compute.ForwardingRule) bool {
		return v.acceptsPolicy(c.cloud.backendOf(rule).policy())
	})
}

// trackingAffinity returns the affinity that b needs, or may keep, to track UDP flows. It returns "" if there is none.
func (w wish) trackingAffinity(b backend) string {
	asked := w.Annotations[TrackUDPKey]
	carriesUDP := w.speaks("UDP") && (b.service == nil || b.service.Protocol == "UDP")
	tracks := asked == "true" || asked == "" && b.affinity == flowAffinity
	if tracks && carriesUDP && w.scheme() == external && w.Spec.SessionAffinity != "ClientIP" {
		return flowAffinity
	}
	return ""
}

func (a *audit) settings(w wish, name string, b backend) {
	expect(a, name, "security policy", b.policy(), w.Annotations[PolicyKey])
	logging, asked := "off", w.Annotations[LoggingKey]
	if rate, err := strconv.ParseFloat(asked, 32); err == nil {
		asked = fmt.Sprint(float32(rate)) // The API's rate has single precision.
	}
	if b.service != nil && b.service.LogConfig != nil && b.service.LogConfig.Enable {
		logging = fmt.Sprint(b.service.LogConfig.SampleRate)
	}
	// No one Service turns off the logging of a shared backend service.
	if isShared := b.service != nil && strings.HasPrefix(b.service.Name, "k8s-"); !isShared || asked != "off" {
		expect(a, name, "logging", logging, asked)
	}
}
