package l4

import (
	"fmt"
	"slices"

	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/ports"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

const (
	// maxRulesPerProtocol bounds how far adding rules goes. Each costs money and quota.
	maxRulesPerProtocol = 4
	// maxRulesPerInternalAddress is Compute Engine's limit, for all who share the address.
	maxRulesPerInternalAddress = 10
)

// ruleSet is the forwarding rules of one protocol on one address.
type ruleSet struct {
	protocol ports.Protocol
	target   resource.Ref
	wanted   ports.Set
	// needed are the ports that the Service forwards without wanting them, and gives up to the Services in neededBy.
	needed   ports.Set
	neededBy []string
	// othersRules counts the rules that others on the address will add in giving way.
	othersRules int
	// kept are the existing rules that forward a wanted port.
	kept []*resource.Object
	// ideal are the ports of each rule that would be built from nothing. missing are those to add to kept.
	ideal, missing []ports.Set
}

func (s *ruleSet) forwarded() ports.Set {
	return unionOf(xslices.Map(s.kept, (*resource.Object).Ports))
}

// leftover returns the ports that are forwarded only because they once were wanted.
func (s *ruleSet) leftover() ports.Set { return s.forwarded().Minus(unionOf(s.ideal)) }

// canReach reports whether rule points at the target, or can be made to. Only a target pool's rule can be retargeted.
func (s *ruleSet) canReach(rule *resource.Object) bool {
	return rule.Target() == s.target || rule.Target().Kind == resource.TargetPool
}

// resolveRules decides the forwarding rules of one address. A rule's ports cannot change and rules cannot
// overlap, so a port that stays keeps the rule that it has, and new ports get further rules.
func (r *resolver) resolveRules(m *Model, f *Frontend, targets map[ports.Protocol]resource.Ref, canClosePorts bool) error {
	current := r.retireUnwantedRules(f)
	var sets []*ruleSet
	count := len(r.othersRules(f.IP)) + r.othersMissingRules(f.IP)
	for _, protocol := range r.spec.Ports.Protocols() {
		s := &ruleSet{protocol: protocol, target: targets[protocol], wanted: r.spec.Ports[protocol]}
		s.kept = xslices.Filter(current, func(rule *resource.Object) bool { return rule.Protocol() == protocol })
		if err := r.fitAmongOthers(m.portForms(), f, s); err != nil {
			return err
		}
		switch cause := r.causeToReplace(m, f, s, canClosePorts); {
		case cause == "" && len(s.missing) <= maxRulesPerProtocol:
		case len(s.ideal) <= maxRulesPerProtocol:
			r.replaceRules(m, f, s, cause)
		case cause != PortsNeeded: // No newcomer gets the holder refused.
			return diag.Errorf(diag.ResourceConflict,
				"the %s ports would need %d forwarding rules to fit between those that others use on address %s, and the limit is %d",
				protocol, len(s.ideal), f.IP, maxRulesPerProtocol).WithFix("use fewer ports or another address")
		}
		for _, rule := range s.kept {
			f.Rules = append(f.Rules, ForwardingRule{Ref: rule.Ref, Protocol: protocol, Ports: rule.Ports(), Target: s.target})
		}
		r.reportUnwantedPorts(f, s)
		sets = append(sets, s)
		count += len(s.kept) + len(s.missing) + s.othersRules
	}
	// New rules are named last, when it is known which names the kept ones have.
	for _, s := range sets {
		for _, rulePorts := range s.missing {
			if f.Ephemeral && len(f.Rules) > 0 {
				break // Further rules need the address, and have to wait until it can be reserved.
			}
			f.Rules = append(f.Rules, ForwardingRule{
				Ref: r.freeRule(f), Protocol: s.protocol, Ports: rulePorts, Target: s.target, New: true,
			})
		}
	}
	if !f.addsRule() && len(f.Waiting) == 0 {
		return nil
	}
	return checkRuleCount(m.Scheme, f, count)
}

// retireUnwantedRules retires the rules on the address that forward no wanted port, and returns the others.
func (r *resolver) retireUnwantedRules(f *Frontend) []*resource.Object {
	current := slices.DeleteFunc(r.rules(), func(rule *resource.Object) bool {
		return spec.FamilyOf(rule.IP) != f.Family ||
			slices.ContainsFunc(f.Retired, func(retired RetiredRule) bool { return retired.Ref == rule.Ref })
	})
	cause := ProtocolChanges
	if slices.ContainsFunc(current, func(rule *resource.Object) bool { return r.spec.Ports[rule.Protocol()] != nil }) {
		cause = PortsUnwanted
	}
	return slices.DeleteFunc(current, func(rule *resource.Object) bool {
		unwanted := !rule.Ports().Overlaps(r.spec.Ports[rule.Protocol()])
		if unwanted {
			f.Retired = append(f.Retired, RetiredRule{Ref: rule.Ref, Cause: cause})
		}
		return unwanted
	})
}

// fitAmongOthers fills s with the rules that leave alone the ports that others on the address have or wait for.
func (r *resolver) fitAmongOthers(forms portForms, f *Frontend, s *ruleSet) error {
	neighbors := r.neighborsOn(f.IP, s.protocol)
	var avoid ports.Set
	for _, n := range neighbors {
		avoid = avoid.Union(n.has)
	}
	for _, n := range neighbors {
		clash := n.has.Intersect(s.wanted)
		if len(clash) == 0 {
			continue
		}
		what := fmt.Sprintf("%s of address %s", clash.InWords(s.protocol), f.IP)
		further, err := r.checkGivesWay(n, clash, avoid.Minus(n.has).Union(s.wanted), what)
		if err != nil {
			return err
		}
		// Refusing instead of waiting could deadlock: the neighbor may be waiting for ports of ours.
		f.Waiting = append(f.Waiting, Wait{Service: n.claim.Name.String(), Protocol: s.protocol, Ports: clash})
		r.Report(diag.Warningf(diag.NeighborInterrupted,
			"Service %s has to give up %s. Its forwarding rule is replaced, with a short outage for its other ports.",
			n.claim.Name, what))
		s.wanted = s.wanted.Minus(clash)
		s.othersRules += further
	}
	consent := plan.Claim{Name: r.key, SharesWith: r.spec.SharesWith}
	for _, n := range neighbors {
		if waitsFor := n.wants.Minus(s.wanted); consent.Admits(n.claim.Name.Namespace) {
			avoid = avoid.Union(waitsFor)
			if needed := waitsFor.Intersect(s.forwarded()); len(needed) > 0 {
				s.needed, s.neededBy = s.needed.Union(needed), append(s.neededBy, n.claim.Name.String())
			}
		}
	}
	s.ideal = forms.cover(s.wanted, avoid)
	s.missing = forms.cover(s.wanted.Minus(s.forwarded()), avoid.Union(s.forwarded()))
	return nil
}

// causeToReplace says why the kept rules have to be replaced, at the cost of a gap, or "" if they can stay.
func (r *resolver) causeToReplace(m *Model, f *Frontend, s *ruleSet, canClosePorts bool) RetireCause {
	notIdeal := func(rule *resource.Object) bool { return !r.isIdeal(m, s, rule) }
	// Rules that were split around a neighbor are not merged when it leaves: that would be its doing, not the owner's.
	staysSplit := r.namesAddress() && len(s.kept) > 1 && len(s.leftover()) == 0 && !r.spec.OneRule
	switch {
	case len(s.kept) == 0:
		return ""
	case slices.ContainsFunc(s.kept, func(rule *resource.Object) bool { return r.refusalFor(m, rule, s.target) != nil }):
		return ChangeRefused
	case slices.ContainsFunc(s.kept, func(rule *resource.Object) bool { return !s.canReach(rule) }):
		return BackendChanges
	case r.spec.Recreate && (len(s.missing) > 0 || slices.ContainsFunc(s.kept, notIdeal) && !staysSplit):
		return RecreateRequested
	case len(s.missing) > 0 && !f.Shareable:
		return AddressUnshared
	case len(s.kept)+len(s.missing) > maxRulesPerProtocol:
		return TooManyRules
	case len(s.needed) > 0 && !slices.ContainsFunc(s.kept, r.hasDependent): // The newcomer goes on waiting otherwise.
		return PortsNeeded
	case len(s.leftover()) > 0 && !canClosePorts:
		return FirewallNotOurs
	}
	return ""
}

// isIdeal reports whether rule is just what would be built from nothing.
func (r *resolver) isIdeal(m *Model, s *ruleSet, rule *resource.Object) bool {
	upstreamWouldFind := m.Backend == spec.NEG || len(s.ideal) > 1 || rule.Name == string(r.name)
	canStay := s.canReach(rule) && r.refusalFor(m, rule, s.target) == nil
	return slices.ContainsFunc(s.ideal, rule.Ports().Equal) && canStay && upstreamWouldFind
}

func (r *resolver) replaceRules(m *Model, f *Frontend, s *ruleSet, cause RetireCause) {
	retired := RetiredRule{Cause: cause}
	if cause == PortsNeeded {
		retired.Needed, retired.NeededBy = s.needed, s.neededBy
	}
	for _, rule := range s.kept {
		if refusal := r.refusalFor(m, rule, s.target); refusal != nil {
			retired.Refusal = diag.OneLine(refusal)
		}
	}
	s.kept = slices.DeleteFunc(s.kept, func(rule *resource.Object) bool {
		if r.isIdeal(m, s, rule) {
			return false
		}
		retired.Ref = rule.Ref
		f.Retired = append(f.Retired, retired)
		return true
	})
	s.missing = slices.DeleteFunc(slices.Clone(s.ideal), s.forwarded().Overlaps)
}

// reportUnwantedPorts lists the ports that only a firewall closes. Those that even a new rule would forward,
// like the range between 80 and 443, get no warning: nothing would fix it.
func (r *resolver) reportUnwantedPorts(f *Frontend, s *ruleSet) {
	leftover := s.leftover()
	if len(leftover) > 0 {
		r.Report(diag.Warningf(diag.LeftoverPorts,
			"Address %s still forwards %s, which only the firewall closes, so a broader firewall rule would admit clients.",
			f.IP, leftover.InWords(s.protocol),
		).WithFix("To stop that, at the cost of a short outage, set %s to recreate.", spec.PortChangeKey))
	}
	if implied := s.forwarded().Minus(s.wanted).Minus(leftover); len(implied) > 0 {
		r.Report(diag.Diagnostic{Severity: diag.Note, Message: fmt.Sprintf(
			"Address %s forwards %s along with the Service's ports, so a broader firewall rule would admit clients.",
			f.IP, implied.InWords(s.protocol))})
	}
}

// checkRuleCount says why the address cannot have count forwarding rules, if it cannot.
func checkRuleCount(scheme spec.Scheme, f *Frontend, count int) error {
	switch {
	case count <= 1 || scheme == spec.External:
	case !f.Shareable && f.Family == spec.IPv6:
		return diag.Invalidf("an internal IPv6 address can have only one forwarding rule, " +
			"so it cannot serve TCP with UDP, or several Services").
			WithFix("use a Service and an address for each")
	case !f.Shareable:
		return diag.Errorf(diag.ResourceConflict, "address %s would need several forwarding rules, but is not reserved with purpose %s",
			ipText(f.IP), sharedPurpose).WithFix("reserve such an address and ask for it in spec.loadBalancerIP")
	case count > maxRulesPerInternalAddress:
		return diag.Errorf(diag.ResourceConflict, "internal address %s would need %d forwarding rules, and the limit is %d",
			ipText(f.IP), count, maxRulesPerInternalAddress).WithFix("use another address")
	}
	return nil
}

// freeRule returns the first name that is free, or will be once the retired rules are gone.
func (r *resolver) freeRule(f *Frontend) resource.Ref {
	for nth := 1; ; nth++ {
		if ref := r.cluster.ref(resource.ForwardingRule, r.name.Numbered(f.Family, nth)); !slices.Contains(f.ruleRefs(), ref) {
			return ref
		}
	}
}
