package l4

import (
	"slices"

	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
)

// A Cloud Armor policy belongs to a target pool or backend service, and only a second call can put it on a new one.
// Policies are not cached. They are looked up when one is about to be set.

// networkEdgePolicy is the one type of policy that a passthrough load balancer takes.
const networkEdgePolicy = "CLOUD_ARMOR_NETWORK"

func (r *resolver) checkMayHaveSecurityPolicy(scheme spec.Scheme) error {
	if scheme == spec.Internal && r.spec.NamesSecurityPolicy() {
		return diag.Invalidf("an internal load balancer cannot have a Cloud Armor policy").
			WithFix("set annotation %s to none, and limit its clients with spec.loadBalancerSourceRanges", spec.SecurityPolicyKey)
	}
	return nil
}

// resolveSecurityPolicy refuses the Service if the policy that it names cannot be set. So the rest of the edit,
// which may rely on the policy, opens nothing.
func (r *resolver) resolveSecurityPolicy(m *Model) (*SecurityPolicy, error) {
	if r.spec.SecurityPolicy == nil || m.Scheme == spec.Internal {
		return nil, nil
	}
	if !r.spec.NamesSecurityPolicy() {
		// The firewall rules may be what replaces the policy.
		if slices.ContainsFunc(m.Firewalls, func(f Firewall) bool { return f.Manual && f.Purpose == AdmitClients }) {
			return nil, nil
		}
		return &SecurityPolicy{Backends: m.targets()}, nil
	}
	want := r.namedSecurityPolicy(m.targets())
	if err := r.checkSecurityPolicyExists(want.Policy); err != nil {
		return nil, err
	}
	for _, rejection := range r.Rejected {
		failed := rejection.Verb == resource.SetSecurityPolicy && rejection.Code != ""
		if failed && SecurityPolicyOf(r.State.Get(rejection.Ref)) != want.Policy {
			return nil, diag.Errorf(rejection.Code, "the load balancer opens nothing more until %s has %s, which annotation %s names",
				rejection.Ref, want.Policy, spec.SecurityPolicyKey)
		}
	}
	return want, nil
}

// securityPolicyWhileRefused sets the policy that a refused Service names, and removes none.
func (r *resolver) securityPolicyWhileRefused() *SecurityPolicy {
	if !r.spec.NamesSecurityPolicy() {
		return nil
	}
	var backends []resource.Ref
	for _, o := range r.backends() {
		if schemeOfBackend(o) == spec.External {
			backends = append(backends, o.Ref)
		}
	}
	if want := r.namedSecurityPolicy(backends); r.checkSecurityPolicyExists(want.Policy) == nil {
		return want
	}
	return nil
}

// namedSecurityPolicy returns the Service's policy for backends, and for those that serve until they are replaced.
func (r *resolver) namedSecurityPolicy(backends []resource.Ref) *SecurityPolicy {
	for _, rule := range slices.Concat(r.rules(), r.inheritedOfKind(resource.ForwardingRule)) {
		if target := rule.Target(); !isInternalRule(rule) && r.ownRefs.Has(target) && !slices.Contains(backends, target) {
			backends = append(backends, target)
		}
	}
	return &SecurityPolicy{Policy: r.cluster.ref(resource.SecurityPolicy, *r.spec.SecurityPolicy), Backends: backends}
}

// checkSecurityPolicyExists goes by the lookups made so far. If we may not list policies, the cloud will tell.
func (r *resolver) checkSecurityPolicyExists(policy resource.Ref) error {
	lookup, made := r.Lookups[policy.Collection]
	if !made || lookup.Forbidden {
		return nil
	}
	i := slices.IndexFunc(lookup.Objects, func(o *resource.Object) bool { return o.Ref == policy })
	switch {
	case i < 0:
		return diag.Invalidf("region %s has no %s", policy.Location, policy).
			WithFix("create it, or correct annotation %s", spec.SecurityPolicyKey)
	case lookup.Objects[i].SecurityPolicy.Type != networkEdgePolicy:
		return diag.Invalidf("%s is not of type %s, which a passthrough load balancer needs", policy, networkEdgePolicy).
			WithFix("name one that is in annotation %s", spec.SecurityPolicyKey)
	}
	return nil
}
