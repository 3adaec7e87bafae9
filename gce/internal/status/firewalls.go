package status

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	computev1 "google.golang.org/api/compute/v1"

	"github.com/gcelb/gcelb/gce/internal/firewall"
	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/ports"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

// listFirewalls returns the load balancer's own firewall rules, the shared ones that it relies on, and those that it lacks.
func (t *trace) listFirewalls() []admin.Firewall {
	name := naming.ForUID(t.service.UID)
	var firewalls []admin.Firewall
	for o := range t.State.OfKind(resource.Firewall) {
		if name.Covers(o.Ref) || t.plan != nil && t.plan.Claim.Shared.Has(o.Ref) {
			listed := admin.Firewall{Name: o.Name, Summary: summarise(o.Firewall)}
			if o.Firewall.Disabled && len(o.Firewall.Allowed) > 0 {
				listed.Fault = "is disabled"
			}
			firewalls = append(firewalls, listed)
		}
	}
	if t.plan != nil && len(t.frontends) > 0 {
		for _, step := range t.plan.Steps {
			if f := step.Body.Firewall; f != nil && len(f.Allowed) > 0 && t.State.Get(step.Ref) == nil {
				missing := admin.Firewall{Name: step.Ref.Name, Summary: summarise(f), Fault: "is missing"}
				firewalls = append(firewalls, missing)
			}
		}
	}
	slices.SortFunc(firewalls, func(a, b admin.Firewall) int { return cmp.Compare(a.Name, b.Name) })
	return firewalls
}

func summarise(f *computev1.Firewall) string {
	verb, matched := "allows", firewall.Allowed(f).String()
	if len(f.Denied) > 0 {
		verb, matched = "denies", "the rest"
	}
	return fmt.Sprintf("%s %s from %s", verb, matched, diag.List(f.SourceRanges))
}

// blockage is how the network's firewall rules keep ranges of clients from VMs.
type blockage struct {
	// members are the VMs that shut out some range, of which clients is the first.
	members []member
	clients netip.Prefix
	// denier is nil if no rule admits the clients in the first place.
	denier *firewall.Rule
	// total is set if no client at all gets to any VM.
	total bool
}

// findBlockage applies rules to each VM. A rule that denies some clients is no blockage: only a whole range that is shut out is.
// With partsCount, a rule that admits only part of a range will do, as users' own rules may.
func (t *trace) findBlockage(rules firewall.Rules, g target, members []member, clients []netip.Prefix, partsCount bool) blockage {
	b := blockage{total: true}
	blocked := map[string]bool{} // Most VMs have the same identities.
	for _, m := range members {
		key := strings.Join(m.identities, ",")
		if _, known := blocked[key]; !known {
			blocked[key] = false
			onVM := rules.On(m.identities)
			for _, source := range clients {
				whole, denier := onVM.Admit(source, func(allowed netip.Prefix) bool { return allowed.Bits() <= source.Bits() })
				part := whole
				if !part {
					part, _ = onVM.Admit(source, func(allowed netip.Prefix) bool { return mayHoldClients(g, allowed) })
				}
				b.total = b.total && !part
				if whole || part && partsCount {
					continue
				}
				if blocked[key] = true; !b.clients.IsValid() {
					b.clients, b.denier = source, t.markOverridden(denier, onVM, source)
				}
			}
		}
		if blocked[key] {
			b.members = append(b.members, m)
		}
	}
	return b
}

// mayHoldClients passes over the ranges that rules admit for other purposes.
func mayHoldClients(g target, allowed netip.Prefix) bool {
	forProbes := firewall.Covers(probeRanges(g), allowed) || allowed == netip.MustParsePrefix("130.211.0.0/22")
	return !forProbes && (g.isInternal() || !isPrivate(allowed.Addr()))
}

// markOverridden returns denier, and marks the rules that it overrides. It returns nil if the clients would not get in without it either.
func (t *trace) markOverridden(denier *firewall.Rule, rules firewall.Rules, clients netip.Prefix) *firewall.Rule {
	if denier == nil || denier.Name == naming.ForUID(t.service.UID).DenyFirewall(spec.FamilyOf(clients.Addr())) {
		return nil // The load balancer's own deny rule is meant to take all that its other rules leave.
	}
	var overriding *firewall.Rule
	for _, rule := range rules {
		if allows, _ := (firewall.Rules{rule}).Admit(clients, clients.Overlaps); !allows || rule.Priority < denier.Priority {
			continue
		}
		overriding = denier
		if listed := t.listed(rule.Name); listed != nil {
			listed.Fault = fmt.Sprintf("is overridden by deny rule %s, of priority %d", denier.Name, denier.Priority)
		}
	}
	return overriding
}

func (t *trace) listed(name string) *admin.Firewall {
	if i := slices.IndexFunc(t.status.Firewalls, func(f admin.Firewall) bool { return f.Name == name }); i >= 0 {
		return &t.status.Firewalls[i]
	}
	return nil
}

func (t *trace) warnFirewallsHidden() {
	t.warnf("Its firewall rules were not checked; grant compute.firewalls.list in project %s.", t.Cluster.Network.Project)
}

func (t *trace) checkFirewalls(g target) fault {
	if t.firewallsHidden {
		t.warnFirewallsHidden()
		return fault{}
	}
	receiving, managed := g.receiving(), t.Cluster.ManageFirewalls
	b := t.findBlockage(t.firewalls.To(g.ip, g.protocol(), int(g.port.Port)), g, receiving, t.clientsOf(g), !managed)
	switch {
	case len(b.members) == 0:
		return fault{}
	case b.denier == nil && !managed && len(t.probeBlockage(g, g.withHealth(admin.Healthy)).members) > 0:
		// Probes get in although no rule lets them, so a firewall policy is at work, and those cannot be read.
		t.warnf("No VPC firewall rule admits its clients; check that a firewall policy does.")
		return fault{}
	}
	f := t.explain(b, admin.FirewallBlocks, len(b.members) < len(receiving))
	if listed := t.listed(naming.ForUID(t.service.UID).ClientFirewall(spec.FamilyOf(g.ip))); listed != nil && b.denier == nil && listed.Fault != "" {
		f = partialf(admin.FirewallBlocks, "No firewall rule admits ").
			thenPortsf(" from %s. Rule %s %s. %s", b.clients, listed.Name, listed.Fault, t.whyNotRepaired())
	}
	f.fatal = b.total
	return f
}

// explain returns b as a fault that is not fatal.
func (t *trace) explain(b blockage, reason admin.Reason, nameVMs bool) fault {
	from := " from " + b.clients.String()
	if nameVMs {
		from += " at " + namesOf(b.members)
	}
	untagged := xslices.Filter(b.members, func(m member) bool { return slices.Contains(t.Nodes.Untagged, m.vm.Name) })
	switch {
	case b.denier != nil:
		return partialf(reason, "Firewall rule %s, of priority %d, denies ", b.denier.Name, b.denier.Priority).
			thenPortsf("%s. Narrow that rule, or give it a higher priority number.", from)
	case len(untagged) > 0:
		return partialf(admin.NodesUntagged, "The firewall rules do not reach %s; give them a network tag that node-tags "+
			"in gce.conf lists or, if that is unset, one that begins the VM's name.", namesOf(untagged))
	case !t.Cluster.ManageFirewalls:
		return partialf(reason, "No firewall rule admits ").
			thenPortsf("%s. Add one, since firewall-rules-management is Disabled, unless a firewall policy admits them.", from)
	}
	return partialf(reason, "No firewall rule admits ").thenPortsf("%s. %s", from, t.whyNotRepaired())
}

func (t *trace) probeBlockage(g target, members []member) blockage {
	if t.firewallsHidden {
		return blockage{}
	}
	return t.findBlockage(t.firewalls.To(g.ip, ports.TCP, g.probedPort), g, members, probeRanges(g), false)
}

// probeRanges returns where Google says that the probes of g come from, whatever the controller's flags say.
func probeRanges(g target) []netip.Prefix {
	var ranges []string
	switch {
	case g.ip.Is6() && g.isInternal():
		ranges = []string{"2600:2d00:1:b029::/64"}
	case g.ip.Is6():
		ranges = []string{"2600:1901:8001::/48"}
	case g.isInternal():
		ranges = []string{"35.191.0.0/16"}
	case g.rule.Target().Kind == resource.TargetPool:
		ranges = []string{"35.191.0.0/16", "209.85.152.0/22", "209.85.204.0/22"}
	default:
		ranges = []string{"35.191.0.0/16", "209.85.204.0/22"}
	}
	return xslices.Map(ranges, netip.MustParsePrefix)
}
