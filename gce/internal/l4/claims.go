package l4

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/gcelb/gcelb/gce/internal/firewall"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/ports"
	"github.com/gcelb/gcelb/internal/diag"
)

// This file says which ports of its addresses a Service claims. sharing.go reads the claims of the others.

// heldPorts returns the ports of ip that are the Service's today. Its firewall rule is the record of those whose
// forwarding rule is missing for the moment, as in a gap or after a deletion by hand.
func (r *resolver) heldPorts(ip netip.Addr) ports.ByProtocol {
	held := ports.ByProtocol{}
	if record := r.portRecord(ip); record != nil && r.isOn(ip) {
		for protocol, admitted := range firewall.Allowed(record.Firewall) {
			held[protocol] = admitted.Intersect(r.spec.Ports[protocol])
		}
		for _, rule := range r.othersRules(ip) {
			held[rule.Protocol()] = held[rule.Protocol()].Minus(rule.Ports())
		}
	}
	for _, rule := range r.rules() {
		if rule.IP == ip {
			held.Add(rule.Protocol(), rule.Ports())
		}
	}
	return held
}

func (r *resolver) startClaim(claim *plan.Claim) {
	claim.Name, claim.SharesWith = r.key, r.spec.SharesWith
	claim.Ports = map[netip.Addr]plan.PortClaim{}
}

// claimPorts claims the ports of the desired forwarding rules.
func (r *resolver) claimPorts(claim *plan.Claim, frontends []*Frontend) {
	r.startClaim(claim)
	for _, f := range frontends {
		has := ports.ByProtocol{}
		for _, rule := range f.Rules {
			has.Add(rule.Protocol, rule.Ports)
		}
		// An address that is only asked for is not claimed. It may be a node's, or be handed to another Service next.
		if f.IP.IsValid() && (r.isOn(f.IP) || r.reservationOf(f.IP) != nil) {
			claim.Ports[f.IP] = plan.PortClaim{Has: has, Wants: f.Ports}
		}
	}
}

// claimHeldPorts claims only what the Service has today. If refusal is a conflict, it lets others wait for the ports
// that it no longer lists: two Services that swap ports would otherwise refuse each other for ever.
func (r *resolver) claimHeldPorts(claim *plan.Claim, refusal error) {
	r.startClaim(claim)
	for _, ip := range r.usedIPs() {
		held, wants := r.heldPorts(ip), ports.ByProtocol{}
		for protocol, set := range held {
			if wants[protocol] = set; diag.CodeOf(refusal) == diag.ResourceConflict {
				wants[protocol] = set.Intersect(r.spec.Ports[protocol])
			}
		}
		claim.Ports[ip] = plan.PortClaim{Has: r.withRoomToRepair(ip, held), Wants: wants}
	}
}

// withRoomToRepair adds to held the other ports that a missing forwarding rule will cover when it is back, such as those
// inside a range. A newcomer there could leave the Service needing more rules than it may have.
func (r *resolver) withRoomToRepair(ip netip.Addr, held ports.ByProtocol) ports.ByProtocol {
	has := maps.Clone(held)
	for protocol, set := range held {
		var forwarded ports.Set
		for _, rule := range slices.Concat(r.rules(), r.othersRules(ip)) {
			if rule.IP == ip && rule.Protocol() == protocol {
				forwarded = forwarded.Union(rule.Ports())
			}
		}
		if missing := set.Minus(forwarded); len(missing) > 0 {
			scheme := r.placementOfIP(ip, "").Scheme
			live := Model{Placement: Placement{Scheme: scheme}, Backend: r.liveKind(scheme)}
			has.Add(protocol, unionOf(live.portForms().cover(missing, forwarded)))
		}
	}
	return has
}

// HeldPorts returns a planner with no steps, that claims the ports which the Service has today. It stands in for a
// Service that is paused, or that has not been reconciled yet.
func (s *Service) HeldPorts() plan.Planner { return heldPortsPlanner{s} }

type heldPortsPlanner struct{ *Service }

func (h heldPortsPlanner) Plan(in plan.Input) (p plan.Plan) {
	newResolver(findExisting(in, h.Service), h.Service).claimHeldPorts(&p.Claim, nil)
	return p
}
