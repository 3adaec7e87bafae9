package l4

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	computev1 "google.golang.org/api/compute/v1"

	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

// ipv6PrefixLength is the size of the range that an IPv6 rule gets. Only its first address is used.
const ipv6PrefixLength = 96

func (d *differ) diffFrontend(f *Frontend) {
	for _, retired := range f.Retired {
		reason, notice := d.explainRetirement(f, retired)
		d.delete(retired.Ref, reason).Notice = notice
	}
	for _, rule := range f.Rules {
		switch {
		case rule.New && !f.AwaitsDenyRule:
			body := resource.Body{ForwardingRule: d.forwardingRuleBody(f, rule)}
			reason := fmt.Sprintf("no rule forwards %s %s", rule.Protocol, rule.Ports.Intersect(f.Ports[rule.Protocol]))
			step := d.create(rule.Ref, body)
			step.Reason = reason
			if slices.ContainsFunc(f.Rules, func(kept ForwardingRule) bool { return !kept.New && kept.Protocol == rule.Protocol }) {
				step.IfRefused = fmt.Sprintf("undo the edit or, if nothing else has those ports, "+
					"set %s to recreate, which keeps to one rule at the cost of a short outage", spec.PortChangeKey)
			}
		case !rule.New && !d.model.Partial:
			d.diffForwardingRule(rule)
		}
	}
	creations := d.Steps.On(f.ruleRefs()...).That(resource.Create)
	allocations := creations
	if f.Ephemeral && d.cluster.canReserve(d.model.Scheme) {
		creations.Announce(plan.Notice{Announcement: diag.Warningf(diag.EphemeralAddress,
			"The project has no quota left for a static address, so the load balancer has an ephemeral one. "+
				"Edits that could lose it will wait until it can be reserved.")})
	} else if f.Address != (resource.Ref{}) && d.State.Get(f.Address) == nil {
		allocations = plan.Steps{d.reserve(f)}
	}
	switch {
	case f.Mismatch.exists():
		creations.Announce(addressChanging(f.PreviousIP, f.Mismatch))
	case f.PreviousIP.IsValid():
		allocations.Announce(plan.Notice{
			Disruption: plan.AddressChange, Subject: f.PreviousIP.String(),
			Announcement: diag.Warningf(diag.AddressLost, "Address %s is lost: nothing reserves it, and no forwarding rule of "+
				"the Service has it any more. The load balancer gets a new address; update DNS records and allow-lists.", f.PreviousIP),
		})
	}
}

// explainRetirement returns the reason and the notice for the deletion of a forwarding rule.
func (d *differ) explainRetirement(f *Frontend, retired RetiredRule) (string, plan.Notice) {
	rule := d.State.Get(retired.Ref)
	gap := func(subject, format string, args ...any) plan.Notice {
		if !d.cluster.canReserve(d.model.Scheme) {
			format += " On a legacy network the address cannot be reserved, so a VM that is created meanwhile could take it."
		}
		warning := diag.Warningf(diag.TrafficInterrupted, format, args...)
		return plan.Notice{Disruption: plan.Gap, Subject: subject, Announcement: warning}
	}
	unwanted := fmt.Sprintf("none of its ports (%s %s) is wanted", rule.Protocol(), rule.Ports())
	why, subject := "", rule.Name
	switch retired.Cause {
	case AddressChanges:
		return "its " + retired.Mismatch.String(), addressChanging(rule.IP, retired.Mismatch)
	case PortsUnwanted:
		return unwanted, plan.Notice{}
	case ProtocolChanges:
		return unwanted, gap(f.IP.String(),
			"Address %s is down while its forwarding rule is replaced, because the protocol in spec.ports changed.", f.IP)
	case ServiceRestored:
		why = "the Service has a new metadata.uid, as after a restore, and the rule is named after the old one"
		if rule.IP != f.IP {
			return why, plan.Notice{}
		}
	case BackendChanges:
		why = fmt.Sprintf("a change of %s or %s moves the load balancer off %s", spec.BackendKey, spec.ShareBackendKey, rule.Target())
		if d.cluster.IsShared(rule.Target()) {
			why = fmt.Sprintf("a change of %s, spec.sessionAffinity or spec.externalTrafficPolicy moves the load balancer off shared %s",
				spec.ShareBackendKey, rule.Target())
		}
	case RecreateRequested:
		why = fmt.Sprintf("spec.ports changed and %s or --default-port-change is recreate", spec.PortChangeKey)
	case AddressUnshared:
		why = "spec.ports changed and the address cannot have a second rule"
	case TooManyRules:
		why = fmt.Sprintf("spec.ports changed and would need more than %d rules", maxRulesPerProtocol)
	case PortsNeeded:
		why = fmt.Sprintf("Service %s, on the same address, needs %s, which spec.ports does not list",
			diag.List(retired.NeededBy), retired.Needed.InWords(rule.Protocol()))
	case FirewallNotOurs:
		why = "spec.ports changed and we cannot close the removed ports at the firewall"
	case ChangeRefused:
		why = fmt.Sprintf("Compute Engine refused to make the change in place (%s)", retired.Refusal)
		subject += rule.Target().Name // A change of affinity replaces the rule twice.
	}
	return why, gap(subject, "Address %s is down on %s while a forwarding rule is replaced, because %s.",
		f.IP, rule.Ports().Intersect(f.Ports[rule.Protocol()]).InWords(rule.Protocol()), why)
}

func addressChanging(old netip.Addr, why Mismatch) plan.Notice {
	return plan.Notice{
		Disruption: plan.AddressChange, Subject: old.String(),
		Announcement: diag.Warningf(diag.AddressChanging,
			"The load balancer gives up address %s, because its %s as the Service now asks. "+
				"It is down until the new address serves.", old, why),
	}
}

// diffForwardingRule plans the changes that a rule can take in place.
func (d *differ) diffForwardingRule(want ForwardingRule) {
	have := d.State.Get(want.Ref)
	var changes plan.Changes
	plan.Differs(&changes, "global access", have.ForwardingRule.AllowGlobalAccess, d.model.GlobalAccess)
	patch := &computev1.ForwardingRule{AllowGlobalAccess: d.model.GlobalAccess, ForceSendFields: []string{"AllowGlobalAccess"}}
	d.update(want.Ref, resource.Body{ForwardingRule: patch}, changes)
	if have.Target() == want.Target {
		return
	}
	step := d.Add(resource.Write{Verb: resource.Retarget, Ref: want.Ref, Other: want.Target},
		fmt.Sprintf("it points at %s, not at %s", have.Target(), want.Target))
	if d.model.Local {
		step.Notice = plan.Notice{Disruption: plan.Degradation, Subject: "target", Announcement: diag.Warningf(diag.PolicyChanging,
			"The load balancer moves to a backend that has not been probed yet. With spec.externalTrafficPolicy Local, "+
				"nodes without a pod of the Service may drop connections until it has.")}
	}
}

func (d *differ) forwardingRuleBody(f *Frontend, want ForwardingRule) *computev1.ForwardingRule {
	m := d.model
	rule := &computev1.ForwardingRule{
		Name:                want.Ref.Name,
		Description:         d.describe(want.Ref),
		LoadBalancingScheme: string(m.Scheme),
		IPAddress:           ipText(f.IP),
		IPProtocol:          string(want.Protocol),
		NetworkTier:         string(m.Tier), // The default is the project's, which may be Standard.
		AllowGlobalAccess:   m.GlobalAccess,
	}
	if f.Family == spec.IPv6 {
		rule.IpVersion = "IPV6" // Beside an IPv4 address, a version has been seen refused.
		if m.Scheme == spec.External {
			rule.IPAddress += fmt.Sprintf("/%d", ipv6PrefixLength)
		}
	}
	if f.Ephemeral && !f.IP.IsValid() {
		rule.IPAddress = ""
	}
	if m.Scheme == spec.Internal {
		rule.Network = d.cluster.Network.URL()
	}
	if (m.Scheme == spec.Internal || f.Family == spec.IPv6) && !d.cluster.LegacyNetwork {
		rule.Subnetwork = m.Subnet.Ref.URL()
	}
	if want.Target.Kind == resource.TargetPool {
		rule.Target = want.Target.URL()
	} else {
		rule.BackendService = want.Target.URL()
	}
	switch forms := m.portForms(); {
	case forms.list && want.Ports.Count() <= maxListedPorts:
		rule.Ports = xslices.Map(slices.Collect(want.Ports.Numbers()), strconv.Itoa)
	case forms.all:
		rule.AllPorts = true
	default:
		rule.PortRange = fmt.Sprintf("%d-%d", want.Ports[0].First, want.Ports[0].Last)
	}
	return rule
}

// reserve plans the reservation of a new address or, if the frontend is live, the promotion of its ephemeral one.
func (d *differ) reserve(f *Frontend) *plan.Step {
	m := d.model
	body := &computev1.Address{Name: f.Address.Name, Description: d.describe(f.Address), AddressType: string(m.Scheme)}
	reason := "the load balancer needs an address"
	if f.IP.IsValid() {
		body.Address, reason = f.IP.String(), fmt.Sprintf("%s has to outlive its forwarding rule", f.IP)
	}
	if m.Scheme == spec.External {
		body.NetworkTier = string(m.Tier)
	} else if f.Shareable {
		body.Purpose = sharedPurpose
	}
	if m.Scheme == spec.Internal || f.Family == spec.IPv6 && !f.Live {
		body.Subnetwork = m.Subnet.Ref.URL()
	}
	if f.Family == spec.IPv6 {
		if m.Scheme == spec.External && !f.IP.IsValid() {
			body.Ipv6EndpointType = "NETLB"
		}
		if f.IP.IsValid() {
			body.PrefixLength = ipv6PrefixLength
		} else {
			body.IpVersion = "IPV6"
		}
	}
	step := d.create(f.Address, resource.Body{Address: body})
	step.Reason, step.Optional = reason, f.AddressOptional
	if f.Live && !f.AddressOptional {
		step.IfRefused = fmt.Sprintf("reserve %s yourself, or undo the edit", f.IP)
	}
	return step
}
