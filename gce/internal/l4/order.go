package l4

import (
	"slices"

	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
)

// order says which step waits for which. No other file does. built are the steps towards what m lists, pruned
// delete what it does not list, and labels come last.
func order(m *Model, e *existing, built, pruned, labels plan.Steps) {
	orderEachResource(slices.Concat(built, labels))
	backends := orderBackends(m, e.State, built)
	for _, f := range m.Frontends {
		orderFrontend(m, f, built, backends)
	}
	orderL7Firewalls(m, built)
	orderTakeover(e, built, pruned)
	orderDeletions(e, built, pruned)

	// A forwarding rule cannot be created on an address that is being labelled.
	labels.WaitFor(built.OfKind(resource.ForwardingRule).That(resource.Create))

	// With some forwarding rules replaced and some not, the next plan might choose differently.
	for _, step := range slices.Concat(built, pruned, labels).OfKind(resource.ForwardingRule) {
		step.DelaysPlanning = true
	}
	markNodeSteps(e, slices.Concat(built, pruned, labels))
}

// orderL7Firewalls puts a port that overflows one rule for layer 7 proxies in a later one before it leaves.
func orderL7Firewalls(m *Model, built plan.Steps) {
	for _, family := range spec.AllFamilies() {
		for _, refs := range [][]resource.Ref{m.firewallRefs(family, AdmitL7), m.firewallRefs(family, AdmitL7ToPods)} {
			for i, ref := range refs {
				built.On(ref).That(resource.Update).WaitFor(built.On(refs[i+1:]...).Except(resource.Delete))
			}
		}
	}
}

func orderDeletions(e *existing, built, pruned plan.Steps) {
	// A resource is deleted after those that refer to it.
	deletions := slices.Concat(built, pruned).That(resource.Delete)
	for _, step := range deletions {
		for user := range e.State.Users(step.Ref) {
			plan.Steps{step}.WaitFor(deletions.On(user.Ref))
		}
	}
	// If we cannot see what depends on forwarding rules, the first is the likeliest to be held. Trying that one
	// before the others keeps a refusal from leaving their ports down.
	if e.Lookups[e.cluster.attachments()].Forbidden {
		retired := built.That(resource.Delete).Filter(func(s *plan.Step) bool { return isInternalRule(e.State.Get(s.Ref)) })
		first := retired.On(e.cluster.ref(resource.ForwardingRule, string(e.name)))
		retired.Without(first).WaitFor(first)
	}
	// An address that never came to serve goes before another is reserved, so that failing edits do not pile them up.
	built.OfKind(resource.Address).WaitFor(pruned.OfKind(resource.Address).Filter(e.deletesSpareAddress))
	// Nothing is pruned until all that is desired stands, unless another step waits for it.
	// Members do not count, since they may never stop changing.
	late := pruned.Without(slices.Concat(built, pruned.OfKind(resource.ForwardingRule)).Awaited())
	late.WaitFor(built.Except(resource.AddMembers, resource.RemoveMembers))
	// Forwarding rules go first, because the deny rule and the address have to outlive them.
	rules := pruned.OfKind(resource.ForwardingRule)
	late.Without(rules).WaitFor(rules)
}

// markNodeSteps marks the changes of members that nothing else waits for, in the Service's own serving backends.
func markNodeSteps(e *existing, steps plan.Steps) {
	needed := steps.Except(resource.AddMembers, resource.RemoveMembers)
	for more := needed; len(more) > 0; needed = append(needed, more...) {
		more = steps.Without(needed).Filter(func(step *plan.Step) bool { return slices.Contains(more.Awaited(), step) })
	}
	for _, step := range steps.Without(needed) {
		step.FollowsNodes = e.ownRefs.Has(step.Ref) && e.State.Used(step.Ref)
	}
}

// orderTakeover closes what a predecessor has opened in the same round as its forwarding rules go. Once the Service
// has a rule of its own, a controller that restarts may no longer find the predecessor.
func orderTakeover(e *existing, built, pruned plan.Steps) {
	isInherited := func(step *plan.Step) bool { return slices.Contains(e.inherited, e.State.Get(step.Ref)) }
	admits := func(step *plan.Step) bool { return len(e.State.Get(step.Ref).Firewall.Allowed) > 0 }
	closing := pruned.OfKind(resource.Firewall).Filter(isInherited).Filter(admits)
	rules := built.OfKind(resource.ForwardingRule)
	closing.WaitFor(rules.That(resource.Delete).Filter(isInherited).Awaited())
	rules.That(resource.Create).WaitFor(closing)
}

// orderSecurityPolicy lets no new traffic reach a backend before that has its policy. policies set it, or remove it.
// It comes before order, which goes by what the deletion of a forwarding rule waits for.
func orderSecurityPolicy(m *Model, state *resource.State, built, pruned, policies plan.Steps) {
	rules := built.OfKind(resource.ForwardingRule)
	if m.SecurityPolicy.Policy == (resource.Ref{}) {
		// Source ranges may be taking the policy's place, so what the edit closes is closed first.
		policies.WaitFor(rules.That(resource.Delete), pruned.OfKind(resource.ForwardingRule))
		for _, f := range m.Frontends {
			closing := built.On(m.firewallRefs(f.Family, AdmitClients)...).Except(resource.Create)
			policies.WaitFor(closing)
			if !f.Ephemeral {
				rules.On(f.ruleRefs()...).That(resource.Create, resource.Retarget).WaitFor(closing)
			}
		}
		return
	}
	for _, step := range policies {
		plan.Steps{step}.WaitFor(built.On(step.Ref).That(resource.Create))
	}
	rules.WaitFor(policies)
	serving := policies.Filter(func(step *plan.Step) bool { return state.Used(step.Ref) })
	for _, f := range m.Frontends {
		built.On(m.firewallRefs(f.Family, AdmitClients)...).Except(resource.Delete).WaitFor(serving)
	}
}

// orderEachResource orders the steps on one resource, which takes one operation at a time.
func orderEachResource(steps plan.Steps) {
	for i, step := range steps {
		same := steps.On(step.Ref)
		var first plan.Steps
		switch step.Verb {
		case resource.Create:
			first = same.That(resource.Delete)
		case resource.AddMembers, resource.RemoveMembers:
			// Nodes are added before any are removed, one batch after another.
			first = slices.Concat(same.That(resource.Create), steps[:i].On(step.Ref).That(resource.AddMembers, resource.RemoveMembers))
		case resource.AddHealthCheck:
			first = same.That(resource.RemoveHealthCheck)
		case resource.SetLabels:
			first = same.That(resource.Create)
		default:
		}
		plan.Steps{step}.WaitFor(first)
	}
}

// backendSteps are the steps that frontends wait for.
type backendSteps struct {
	// ready are, for each target, those that come before a forwarding rule points at it.
	ready map[resource.Ref]plan.Steps
	// prepared are all those that can be taken while the old forwarding rules still stand.
	prepared plan.Steps
}

func orderBackends(m *Model, state *resource.State, steps plan.Steps) backendSteps {
	check := orderHealthCheck(m, steps)
	backends := backendSteps{ready: map[resource.Ref]plan.Steps{}}
	for _, pool := range m.TargetPools {
		ready := steps.On(pool.Ref).That(resource.Create, resource.AddHealthCheck, resource.AddMembers)
		// A further rule does not wait for a pool that serves to catch up with the nodes.
		if pool.ServesIncomplete || state.Used(pool.Ref) {
			ready = ready.Except(resource.AddMembers)
		}
		backends.ready[pool.Ref] = ready
		backends.prepared = append(backends.prepared, ready...)
	}
	for _, service := range m.BackendServices {
		ready, prepared := orderBackendService(service, state, steps, check)
		backends.ready[service.Ref] = ready
		backends.prepared = append(backends.prepared, prepared...)
	}
	// No zone loses nodes before every zone has its new ones.
	for _, kind := range []resource.Kind{resource.InstanceGroup, resource.EndpointGroup} {
		groups := steps.OfKind(kind)
		groups.That(resource.RemoveMembers).WaitFor(groups.That(resource.Create, resource.AddMembers))
	}
	return backends
}

// orderHealthCheck returns the steps on the health check.
func orderHealthCheck(m *Model, steps plan.Steps) plan.Steps {
	var check, probeFirewalls plan.Steps
	// While an address is given up, probes cannot reach it. But then its forwarding rules are about to go.
	for _, f := range m.Frontends {
		if f.isSteady() {
			probeFirewalls = append(probeFirewalls, steps.On(m.firewallRefs(f.Family, AdmitProbes)...)...)
		}
	}
	if m.HealthCheck != nil {
		check = steps.On(m.HealthCheck.Ref)
		if m.HealthCheck.OldPort != 0 {
			check.WaitFor(probeFirewalls)
		}
	}
	// A new backend needs its health check to exist. A live one moves to another only when probes can reach it.
	steps.OfKind(resource.TargetPool, resource.BackendService).That(resource.Create).WaitFor(check)
	steps.Filter(swapsHealthCheck).WaitFor(check, probeFirewalls)
	return check
}

// orderBackendService returns the part of backendSteps that is about service and its groups.
func orderBackendService(service BackendService, state *resource.State, steps, check plan.Steps) (ready, prepared plan.Steps) {
	own, groups := steps.On(service.Ref), steps.On(service.Groups...)
	filled := groups.That(resource.Create, resource.AddMembers)
	if len(own) == 0 && state.Used(service.Ref) {
		filled = filled.That(resource.Create)
	}
	// A new backend service can be created while its groups are being filled: no rule points at it yet. But an instance
	// group that was made without a network cannot be a backend until its first VM has given it one.
	lackNetwork := filled.OfKind(resource.InstanceGroup).Filter(func(s *plan.Step) bool {
		group := state.Get(s.Ref)
		return group != nil && group.InstanceGroup.Network == ""
	})
	own.That(resource.Create).WaitFor(filled.That(resource.Create), lackNetwork)
	own.That(resource.Update).WaitFor(filled)
	// Nodes are removed only once the groups of their replacements are attached.
	// But a VM that keeps an instance group from being attached goes first.
	removals := groups.That(resource.RemoveMembers)
	first := removals.OfKind(resource.InstanceGroup).Filter(func(s *plan.Step) bool { return !state.Used(s.Ref) })
	own.WaitFor(first)
	removals.Without(first).WaitFor(own.That(resource.Update))
	ready = slices.Concat(own, filled)

	if len(own.Filter(changesProtocol)) == 0 {
		return ready, slices.Concat(filled, own)
	}
	// The protocol cannot change under a forwarding rule, so this one step falls between the old rule and the new.
	for rule := range state.Users(service.Ref) {
		own.WaitFor(steps.On(rule.Ref).That(resource.Delete))
	}
	return ready, slices.Concat(filled, check)
}

func changesProtocol(step *plan.Step) bool {
	return step.Verb == resource.Update && step.Body.BackendService.Protocol != ""
}

func orderFrontend(m *Model, f *Frontend, steps plan.Steps, backends backendSteps) {
	var retirements plan.Steps
	for _, retired := range f.Retired {
		retirements = append(retirements, steps.On(retired.Ref).That(resource.Delete)...)
	}
	reservation := steps.On(f.Address)
	creations := steps.On(f.ruleRefs()...).That(resource.Create)
	retargets := steps.On(f.ruleRefs()...).That(resource.Retarget)
	clients := steps.On(m.firewallRefs(f.Family, AdmitClients)...)
	probes := steps.On(m.firewallRefs(f.Family, AdmitProbes)...)
	deny := steps.On(m.firewallRefs(f.Family, DenyTheRest)...)
	firewalls := slices.Concat(clients, probes, deny)

	// A forwarding rule is deleted only when all else is ready, so that its replacement can follow at once.
	retirements.WaitFor(backends.prepared, reservation)
	if f.isMoving() {
		// The old address needs the firewall rules, whose names the new one takes, until its forwarding rules are gone.
		firewalls.WaitFor(retirements)
	} else {
		retirements.WaitFor(firewalls)
	}

	for _, rule := range f.Rules {
		slices.Concat(creations, retargets).On(rule.Ref).WaitFor(backends.ready[rule.Target])
	}
	creations.WaitFor(retirements, reservation, deny)
	retargets.WaitFor(probes)

	// The deny rule would also shut out live clients and probes, until rules that outrank it admit them.
	if f.Live {
		deny.WaitFor(clients, probes, backends.prepared, retargets)
	}

	// Nothing is opened for an address before the Service holds it.
	switch opening := firewalls.Except(resource.Delete); {
	case f.Live:
	case f.Ephemeral: // Only the forwarding rule will hold the address, and tell what it is.
		opening.WaitFor(creations)
	default: // A rule for probes that is not limited to the address need not wait for it.
		opening.Filter(func(s *plan.Step) bool { return len(s.Body.Firewall.DestinationRanges) > 0 }).WaitFor(reservation)
	}
}
