package proof

import (
	"net/netip"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/gcelb/gcelb/test/gcesim"
)

// This file has the checks on what one Service can do to others, and to the nodes.

func isClientFirewall(f *compute.Firewall) bool {
	return strings.HasPrefix(f.Name, "k8s-fw-") && len(f.Allowed) > 0
}

func (c cloud) firewall(link string) *compute.Firewall {
	return find(c.Firewalls, func(f *compute.Firewall) bool { return f.SelfLink == link })
}

func allows(f *compute.Firewall, p port) bool {
	return f != nil && slices.ContainsFunc(f.Allowed, func(a *compute.FirewallAllowed) bool { return matches(a.IPProtocol, a.Ports, p) })
}

// narrowsRefused recognises a write that only takes something away from the firewall rule of a refused Service.
// What stays in that rule was there before, if only by someone's hand.
func (c *checker) narrowsRefused(w write, f *compute.Firewall) bool {
	s, old := c.ownerOf(f.Name), w.before.firewall(f.SelfLink)
	return s != nil && len(s.refused) > 0 && old != nil && c.tampered(s) &&
		within(f.SourceRanges, old.SourceRanges) && slices.Equal(f.DestinationRanges, old.DestinationRanges) &&
		admitsOnly(f, func(p port) bool { return allows(old, p) })
}

// checkOnlyHeldOpens sees that clients are admitted only to an address that is held, and to no other Service's port.
func (c *checker) checkOnlyHeldOpens(w write) {
	f, s := w.after.firewall(w.Resource.URL()), c.ownerOf(w.Resource.Name)
	if f == nil || s == nil || !isClientFirewall(f) || len(f.DestinationRanges) != 1 || c.tampered(s) {
		return
	}
	ip, old := prefixOf(f.DestinationRanges[0]).Addr(), w.before.firewall(f.SelfLink)
	if old != nil && !slices.Equal(old.DestinationRanges, f.DestinationRanges) {
		old = nil
	}
	if old == nil && !w.after.holds(ip) {
		c.failf(OnlyHeldOpen, "%s opened %s, which has no reservation and no forwarding rule", w, ip)
	}
	for _, other := range c.subjects {
		for _, p := range other.latest.ports() {
			isNeighbor := other != s && !s.succeeds(other)
			theirs := isNeighbor && w.after.ruleFor(other.name, ip, p) != nil && all(other.versions, func(v wish) bool { return v.wants(p) })
			if theirs && allows(f, p) && !allows(old, p) {
				c.failf(OnlyHeldOpen, "%s opened port %s of %s, which is %s's", w, p, ip, other.latest.Name)
			}
		}
	}
}

// checkConsent sees that a Service's first forwarding rule on another namespace's address has the holder's consent.
func (c *checker) checkConsent(w write) {
	s := c.ownerOf(w.Resource.Name)
	rule := find(w.after.ForwardingRules, func(rule *compute.ForwardingRule) bool { return rule.SelfLink == w.Resource.URL() })
	if s == nil || w.Method != "forwardingRules.insert" || rule == nil {
		return
	}
	ip := ipOfRule(rule)
	reservation := w.after.reservation(ip)
	if reservation == nil || s.promised[familyOf(ip)].ip == ip || c.takesOver(s, ip, w.before) {
		return
	}
	admitted := func(v wish) bool { return v.admits(s.latest.Namespace) }
	holder := c.ownerOf(reservation.Name)
	for _, later := range c.subjects {
		if holder != nil && later.succeeds(holder) {
			holder = later
		}
	}
	if holder != nil && !admitted(holder.latest) && !slices.ContainsFunc(holder.versions, admitted) {
		c.failf(HolderWins, "%s joined %s of %s/%s", w, ip, holder.latest.Namespace, holder.latest.Name)
	}
}

// takesOver reports whether s succeeds a Service that went while it was on ip, and of which something is left.
func (c *checker) takesOver(s *subject, ip netip.Addr, state cloud) bool {
	return slices.ContainsFunc(state.links(), func(link string) bool {
		earlier := c.ownerOf(link)
		return earlier != nil && s.succeeds(earlier) && publishedBy(earlier.latest.Service)[familyOf(ip)] == ip
	})
}

// closedWhileRefused sees that the firewall rules of an invalid Service admit nothing that it has dropped.
func (a *audit) closedWhileRefused(s *subject) {
	for _, f := range filter(a.cloud.Firewalls, isClientFirewall) {
		if a.ownerOf(f.Name) == s && (!admitsOnly(f, s.latest.wants) || !within(f.SourceRanges, s.latest.sources())) {
			a.addf(MatchesSpec, "%s is wider than the refused edit of %s allows", f.Name, s.latest.Name)
		}
	}
}

func isKept(address *compute.Address) bool {
	return address != nil && address.Labels["gcelb-kept"] != ""
}

// checkKeeping sees that an address is marked as kept only if its Service asked for that, and is then not released.
func (c *checker) checkKeeping(w write) {
	isWritten := func(address *compute.Address) bool { return address.SelfLink == w.Resource.URL() }
	before, after := find(w.before.Addresses, isWritten), find(w.after.Addresses, isWritten)
	if before == nil {
		return
	}
	ip := gcesim.IPOf(before.Address)
	keeps := func(v wish) bool { return !v.balanced() && v.keepsAddress(ip) }
	namesakes := filter(c.subjects, func(s *subject) bool {
		return strings.Contains(before.Description, `"`+s.latest.Namespace+"/"+s.latest.Name+`"`)
	})
	asked := slices.ContainsFunc(namesakes, func(s *subject) bool { return keeps(s.latest) || slices.ContainsFunc(s.versions, keeps) })
	// The last Service of the name decides. An edit on the way may have begun to give it up.
	askedThroughout := slices.ContainsFunc(namesakes[max(len(namesakes)-1, 0):], func(s *subject) bool {
		return keeps(s.latest) && publishedBy(s.latest.Service)[familyOf(ip)] == ip && !s.mayMove() &&
			all(s.versions, func(v wish) bool { return v.keepsAddress(ip) && slices.Contains(v.Spec.IPFamilies, familyOf(ip)) })
	})
	switch {
	case isKept(after) && !isKept(before) && !asked && !c.keepsByDefault:
		c.failf(AddressKept, "%s kept %s unasked", w, ip)
	case after == nil && (isKept(before) || askedThroughout):
		c.failf(AddressKept, "%s released %s", w, ip)
	}
}

// keptAddresses accepts the reservations that are marked as kept, unless their Service is back on them.
func (a *audit) keptAddresses() {
	for _, address := range filter(a.cloud.Addresses, isKept) {
		a.needed.Insert(address.SelfLink)
		for _, rule := range a.cloud.rulesAt(gcesim.IPOf(address.Address)) {
			s := a.ownerOf(rule.Name)
			if s != nil && rule.Description == address.Description && !s.latest.frozen() && !s.isTurnedAway() {
				a.addf(AddressKept, "%s is still marked as kept, though %s has it again", address.Name, s.latest.Name)
			}
		}
	}
}
