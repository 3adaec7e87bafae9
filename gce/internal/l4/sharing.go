package l4

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gcelb/gcelb/gce/internal/firewall"
	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/ports"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

// This file decides who has what on an address that several Services name. The holder wins: an address, and each
// port on it, stays with the Service that has it, unless that Service consents.

// isOn reports whether the Service has ip already, or had it before a gap.
func (e *existing) isOn(ip netip.Addr) bool {
	return e.holds(ip) || slices.Contains(e.published, ip) || e.takesOver(ip)
}

func (r *resolver) namesAddress() bool { return r.spec.IP.IsValid() || len(r.spec.AddressNames) > 0 }

// checkMayJoin says why the Service may not start to use ip, if that is another Service's.
func (r *resolver) checkMayJoin(ip netip.Addr) error {
	if r.isOn(ip) {
		return nil
	}
	if reservation := r.reservationOf(ip); reservation != nil && len(r.othersRules(ip)) > 0 {
		if d := naming.DescriptionOf(reservation); d.ByGCELB() && *d.Cluster != r.cluster.ID {
			return diag.Errorf(diag.ResourceConflict, "address %s belongs to Service %.200q of another cluster, %.80q",
				ip, d.Service, *d.Cluster).WithFix("ask for another address, or delete that Service with annotation %s", spec.KeepAddressKey)
		}
	}
	holders, holderName := r.claimsOn(ip), ""
	if reservation := r.reservationOf(ip); reservation != nil {
		name := naming.LoadBalancerOf(reservation.Ref)
		holderName = naming.DescriptionOf(reservation).Service
		if name == "" || holderName == "" || strings.HasPrefix(holderName, r.key.Namespace+"/") {
			return nil // It is the user's, or this namespace's.
		}
		// The Service of that name decides, even if it inherited the address. If that has gone without keeping the
		// address, it has left it to the others.
		namesakes := xslices.Filter(holders, func(claim plan.Claim) bool { return claim.Name.String() == holderName })
		if len(namesakes) > 0 || IsKept(reservation) {
			holders = namesakes
		}
	} else if rules := r.othersRules(ip); len(rules) > 0 {
		return diag.Errorf(diag.ResourceConflict, "address %s is not reserved, and is in use by %s", ip, naming.WithOwner(rules[0])).
			WithFix("ask for another address")
	}
	for _, claim := range holders {
		if claim.Admits(r.key.Namespace) {
			return nil
		}
		holderName = claim.Name.String()
	}
	if holderName == "" {
		return nil
	}
	return diag.Errorf(diag.ResourceConflict, "address %s belongs to Service %.200q, in another namespace", ip, holderName).
		WithFix("ask for another address, or have its owner add %s to annotation %s", r.key.Namespace, spec.ShareAddressKey)
}

// claimsOn returns the claims of the other Services that have ip, or are about to.
func (e *existing) claimsOn(ip netip.Addr) []plan.Claim {
	return xslices.Map(e.Claims.OthersOn(e.owner, ip), func(owner plan.Owner) plan.Claim {
		claim, _ := e.Claims.Of(owner)
		return claim
	})
}

// otherServicesOnAddresses returns the Services that are on an address which this one has or asks for.
// One that is leaving has no claim any more, and shows only in the descriptions of what it has yet to delete.
func (r *resolver) otherServicesOnAddresses() []types.NamespacedName {
	requested, _ := r.requestedAddresses() // An error in these is no conflict.
	var names []types.NamespacedName
	add := func(name types.NamespacedName) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	for _, ip := range slices.AppendSeq(r.usedIPs(), maps.Values(requested)) {
		for _, claim := range r.claimsOn(ip) {
			add(claim.Name)
		}
		for _, o := range slices.Concat(r.othersRules(ip), r.unclaimedPortRecords(ip)) {
			if namespace, name, found := strings.Cut(naming.DescriptionOf(o).Service, "/"); found {
				add(types.NamespacedName{Namespace: namespace, Name: name})
			}
		}
	}
	return names
}

// portRecord returns the Service's firewall rule for the clients of ip, or nil.
func (e *existing) portRecord(ip netip.Addr) *resource.Object {
	o := e.get(resource.Firewall, e.name.ClientFirewall(spec.FamilyOf(ip)))
	if o == nil || !e.isOurs(o) || !firewall.IsOnlyFor(o.Firewall, ip) {
		return nil
	}
	return o
}

// unclaimedPortRecords returns, sorted, the firewall rules for the clients of ip that belong to Services with no claim
// on it: those that are leaving, are another controller's, or that the stock service controller has yet to show us.
func (e *existing) unclaimedPortRecords(ip netip.Addr) []*resource.Object {
	claimants := e.Claims.OthersOn(e.owner, ip)
	var records []*resource.Object
	for o := range e.State.OfKind(resource.Firewall) {
		if !firewall.IsOnlyFor(o.Firewall, ip) || !e.canPatch(o) || e.isOurs(o) {
			continue
		}
		name := naming.LoadBalancerOf(o.Ref)
		isNamesakes := naming.DescriptionOf(o).Service == e.key.String()
		if o.Name == name.ClientFirewall(spec.FamilyOf(ip)) && !isNamesakes && !slices.Contains(claimants, OwnerFor(name)) {
			records = append(records, o)
		}
	}
	slices.SortFunc(records, func(a, b *resource.Object) int { return a.Compare(b.Ref) })
	return records
}

// checkPortsAreGivenUp refuses new ports that no rule forwards, while another Service's firewall rule admits clients to
// them. That Service may be in a gap. If it has gone, its rule would still let its own sources in.
func (r *resolver) checkPortsAreGivenUp(f *Frontend) error {
	if !r.namesAddress() {
		return nil
	}
	taken := r.heldPorts(f.IP)
	for _, rule := range r.State.WithIP(resource.ForwardingRule, f.IP) {
		taken.Add(rule.Protocol(), rule.Ports())
	}
	for _, protocol := range f.Ports.Protocols() {
		added := f.Ports[protocol].Minus(taken[protocol])
		if len(added) == 0 {
			continue
		}
		for _, record := range r.unclaimedPortRecords(f.IP) {
			if clash := firewall.Allowed(record.Firewall)[protocol].Intersect(added); len(clash) > 0 {
				return diag.Errorf(diag.ResourceConflict, "%s holds %s of address %s", naming.WithOwner(record), clash.InWords(protocol), f.IP).
					WithFix("use other ports or another address, or delete that rule if its Service is gone")
			}
		}
	}
	return nil
}

// othersMissingRules counts the forwarding rules that others on ip are about to add, or to repair. They go before a newcomer's.
func (r *resolver) othersMissingRules(ip netip.Addr) (count int) {
	if r.isOn(ip) {
		return 0
	}
	for _, protocol := range []ports.Protocol{ports.TCP, ports.UDP} {
		for _, n := range r.neighborsOn(ip, protocol) {
			if forwarded := unionOf(xslices.Map(n.rules, (*resource.Object).Ports)); len(n.has.Minus(forwarded)) > 0 {
				count++
			}
		}
	}
	return count
}

// neighbor is another user of an address, for one protocol.
type neighbor struct {
	// claim is the zero Claim if no Service that we reconcile is behind the rules.
	claim plan.Claim
	rules []*resource.Object
	// has are the ports that it forwards or is about to, and wants those that it will not give up or waits for.
	has, wants ports.Set
}

func (n *neighbor) String() string {
	if len(n.rules) > 0 {
		return naming.WithOwner(n.rules[0])
	}
	return fmt.Sprintf("Service %q", n.claim.Name)
}

// neighborsOn returns the other users of ip. No claim of theirs counts against the ports that the Service holds.
func (r *resolver) neighborsOn(ip netip.Addr, protocol ports.Protocol) []*neighbor {
	var all []*neighbor
	byOwner := map[plan.Owner]*neighbor{}
	for _, owner := range r.Claims.OthersOn(r.owner, ip) {
		claim, _ := r.Claims.Of(owner)
		claimed := claim.Ports[ip]
		has := claimed.Has[protocol].Minus(r.heldPorts(ip)[protocol])
		byOwner[owner] = &neighbor{claim: claim, has: has, wants: claimed.Wants[protocol]}
		all = append(all, byOwner[owner])
	}
	for _, rule := range r.othersRules(ip) {
		if rule.Protocol() != protocol {
			continue
		}
		n := byOwner[OwnerFor(naming.LoadBalancerOf(rule.Ref))]
		if n == nil {
			n = &neighbor{wants: rule.Ports()}
			all = append(all, n)
		}
		n.rules, n.has = append(n.rules, rule), n.has.Union(rule.Ports())
	}
	return all
}

// checkGivesWay says why n will not give up ports that it has, if it will not. taken are all the ports that it
// would have to fit between. It also returns how many further forwarding rules n will need.
func (r *resolver) checkGivesWay(n *neighbor, clash, taken ports.Set, what string) (furtherRules int, err error) {
	conflict := diag.Errorf(diag.ResourceConflict, "%s holds %s", n, what)
	switch {
	case n.wants.Overlaps(clash):
		return 0, conflict.WithFix("use other ports or another address")
	case !n.claim.Admits(r.key.Namespace):
		return 0, conflict.WithFix("use other ports or another address, or have its owner add %s to annotation %s, "+
			"which lets that rule be replaced with a short outage", r.key.Namespace, spec.ShareAddressKey)
	case len(n.rules) == 0:
		return 0, nil
	}
	theirs := Model{Placement: Placement{Scheme: placementOf(n.rules[0]).Scheme}}
	if n.rules[0].Target().Kind != resource.TargetPool {
		theirs.Backend = spec.NEG
	}
	needed := len(theirs.portForms().cover(n.wants, taken))
	if needed > maxRulesPerProtocol {
		return 0, conflict.WithFix("use other ports or another address, since it would need %d forwarding rules to make way, "+
			"and the limit is %d", needed, maxRulesPerProtocol)
	}
	return max(needed-len(n.rules), 0), nil
}
