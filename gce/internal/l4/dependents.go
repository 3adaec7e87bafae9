package l4

import (
	"slices"

	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
)

// Others can build on an internal forwarding rule: a service attachment publishes it through Private Service Connect,
// and a route has it as its next hop. Neither kind is cached. They are looked up when an edit could break one.
// Packet mirroring cannot use our rules, since a collector has to be created as one.

func (c *Cluster) attachments() resource.Collection {
	return c.Collection(resource.ServiceAttachment, "")
}

func (c *Cluster) routes() resource.Collection {
	return resource.Collection{Kind: resource.Route, Project: c.Network.Project}
}

// dependentOf returns a resource of collection that has been looked up and names rule, or nil.
func (e *existing) dependentOf(rule *resource.Object, collection resource.Collection) *resource.Object {
	for _, o := range e.Lookups[collection].Objects {
		if slices.Contains(o.Uses, rule.Ref) {
			return o
		}
	}
	return nil
}

// hasDependent reports whether a lookup has shown that Compute Engine would refuse to delete rule.
func (e *existing) hasDependent(rule *resource.Object) bool { return e.anyDependentOf(rule) != nil }

func (e *existing) anyDependentOf(rule *resource.Object) *resource.Object {
	if attachment := e.dependentOf(rule, e.cluster.attachments()); attachment != nil {
		return attachment
	}
	return e.dependentOf(rule, e.cluster.routes())
}

// checkDependents asks for the lookups that p depends on, and says what p would break, going by those made so far.
func (r *resolver) checkDependents(m *Model, p *plan.Plan) error {
	for _, step := range p.Steps.OfKind(resource.ForwardingRule).That(resource.Delete) {
		if rule := r.State.Get(step.Ref); isInternalRule(rule) {
			p.LookUp(r.cluster.attachments(), r.cluster.routes())
			if err := r.checkMayDelete(m, rule); err != nil {
				return err
			}
		}
	}
	for _, f := range m.Frontends {
		additions := p.Steps.On(r.rulesForNewPorts(f)...).That(resource.Create)
		staying := slices.DeleteFunc(r.rules(), func(rule *resource.Object) bool {
			return rule.IP != f.IP || !isInternalRule(rule) || len(p.Steps.On(rule.Ref).That(resource.Delete)) > 0
		})
		if len(additions) == 0 || len(staying) == 0 {
			continue
		}
		p.LookUp(r.cluster.attachments())
		for _, rule := range staying {
			if attachment := r.dependentOf(rule, r.cluster.attachments()); attachment != nil {
				return diag.Errorf(diag.ResourceConflict, "the new ports need a further forwarding rule, which the consumers of %s "+
					"would not reach, because that publishes only %s", attachment.Ref, rule.Ref).
					WithFix("undo the edit, and give those ports a Service and a service attachment of their own")
			}
		}
		if r.Lookups[r.cluster.attachments()].Forbidden {
			additions.Announce(plan.Notice{Subject: f.IP.String(), Announcement: diag.Infof(diag.AttachmentsUnknown,
				"The new ports of %s get a further forwarding rule. If a service attachment publishes the load balancer, "+
					"its consumers will not reach them.", f.IP).WithFix("Grant compute.serviceAttachments.list to have that checked.")})
		}
	}
	return nil
}

// rulesForNewPorts leaves out the rules that only repair: those for ports which the Service had before.
func (r *resolver) rulesForNewPorts(f *Frontend) []resource.Ref {
	var refs []resource.Ref
	for _, rule := range f.Rules {
		if rule.New && len(rule.Ports.Intersect(f.Ports[rule.Protocol]).Minus(r.heldPorts(f.IP)[rule.Protocol])) > 0 {
			refs = append(refs, rule.Ref)
		}
	}
	return refs
}

func (r *resolver) checkMayDelete(m *Model, rule *resource.Object) error {
	const fix = "undo the edit, or first point that at another load balancer"
	if dependent := r.anyDependentOf(rule); dependent != nil {
		return diag.Errorf(diag.ResourceConflict, "the edit would delete %s, which %s depends on", rule.Ref, dependent.Ref).WithFix(fix)
	}
	// A route that gives the address in place of the rule outlasts a replacement. Nothing keeps it from losing the address.
	if slices.ContainsFunc(m.Frontends, func(f *Frontend) bool { return f.IP == rule.IP }) || len(r.othersRules(rule.IP)) > 0 {
		return nil
	}
	for _, route := range r.Lookups[r.cluster.routes()].Objects {
		if route.IP == rule.IP && resource.ParseRef(route.Route.Network) == r.cluster.Network {
			return diag.Errorf(diag.ResourceConflict, "the edit would give up address %s, which is the next hop of %s", rule.IP, route.Ref).
				WithFix(fix)
		}
	}
	return nil
}

// firewallsToCloseFirst returns the rules for clients if the deletion of a forwarding rule has failed. They would
// otherwise go after it, and the load balancer would stay open for as long as something depends on it or the error lasts.
func (r *resolver) firewallsToCloseFirst() []Firewall {
	deletesRule := func(rejection plan.Rejection) bool {
		return rejection.Code != "" && rejection.Verb == resource.Delete && rejection.Ref.Kind == resource.ForwardingRule
	}
	if !slices.ContainsFunc(r.Rejected, deletesRule) {
		return nil
	}
	var firewalls []Firewall
	for _, name := range r.name.ClientFirewalls() {
		ref := r.cluster.ref(resource.Firewall, name)
		firewalls = append(firewalls, Firewall{Ref: ref, Manual: r.isManual(ref)})
	}
	return firewalls
}
