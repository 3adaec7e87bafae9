package proof

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/test/gcesim"
)

// write is one of the controller's, with the cloud on either side. The checks blame a write only
// for what it changed, so they hold whatever state tampering or a crash had left.
type write struct {
	gcesim.Call
	before, after cloud
}

func (c *checker) controllerWrote(call gcesim.Call, state gcesim.State) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w := write{call, c.cloud, cloud{state}}
	c.cloud = w.after

	if c.foreign.Has(call.Resource) {
		c.failf(ForeignSafe, "%s", w)
	}
	if s := c.ownerOf(call.Resource.Name); s != nil && s.silent {
		c.failf(PauseKept, "%s", w)
	}
	c.checkOpenness(w)
	c.checkShieldedWrite(w)
	c.checkEndpoints(w)
	c.checkOnlyHeldOpens(w)
	c.checkConsent(w)
	c.checkPolicyFirst(w)
	c.checkKeeping(w)
	c.checkNotReadyMeanwhile(w)
	for _, s := range c.subjects {
		for _, promised := range s.promised {
			if s.keeps(promised) && !c.raced(s) {
				c.checkAddress(w, s, promised.ip)
				c.checkPorts(w, s, promised.ip)
				c.checkNodeOrder(w, s, promised.ip)
			}
		}
	}
}

func (c *checker) checkAddress(w write, s *subject, ip netip.Addr) {
	if w.before.holds(ip) && !w.after.holds(ip) {
		c.failf(AddressHeld, "%s released %s of %s", w, ip, s.latest.Name)
	}
}

func (c *checker) checkPorts(w write, s *subject, ip netip.Addr) {
	for _, f := range s.latest.flows(ip) {
		if !s.alwaysWanted(f) {
			continue
		}
		switch obstacle := w.after.obstacle(s.name, f); {
		case obstacle == "" || w.before.obstacle(s.name, f) != "":
		case obstacle == noVM && (s.wasPaused || c.tampered(s)):
		// GCE forwards even if every probe fails, and the backend is being made ready for the new address.
		case obstacle == noProbes && s.mayMove():
		case w.Method == "forwardingRules.delete" && s.wasTold(ip, "TrafficInterrupted"):
		default:
			c.failf(PortsServed, "%s left %s with %s for %s", w, s.latest.Name, obstacle, f)
			return
		}
	}
}

// alwaysWanted reports whether every version since rest has asked for a flow.
func (s *subject) alwaysWanted(f flow) bool {
	return all(slices.Concat(s.versions, s.refused), func(v wish) bool {
		return v.has(familyOf(f.ip)) && v.wants(f.port) && anyContains(v.sources(), f.client)
	})
}

// checkNodeOrder lets a VM leave a backend only when the backend has all of some set of nodes that lacks the VM.
func (c *checker) checkNodeOrder(w write, s *subject, ip netip.Addr) {
	if s.wasPaused || c.tampered(s) {
		return
	}
	for _, rule := range filter(w.after.rulesOf(s.name), func(rule *compute.ForwardingRule) bool { return ipOfRule(rule) == ip }) {
		old := find(w.before.ForwardingRules, func(old *compute.ForwardingRule) bool { return old.Name == rule.Name })
		if old == nil {
			continue
		}
		members := w.after.backendOf(rule).members
		removed := w.before.backendOf(old).members.Difference(members)
		// A pool goes on listing a deleted VM, which serves nobody.
		maps.DeleteFunc(removed, func(vm string, _ sets.Empty) bool { return w.after.vm(vm) == nil })
		c.checkDraining(w, s, removed)
		if removed.Len() > 0 && !c.isOrderly(s, members, removed) {
			c.failf(NodesAddedFirst, "%s took %v from %s, and left it %v", w, sets.List(removed), s.latest.Name, sets.List(members))
		}
	}
}

func (c *checker) isOrderly(s *subject, members, removed sets.Set[string]) bool {
	present := sets.KeySet(c.nodes())
	for _, nodes := range c.nodeSets {
		for _, version := range append([]wish{s.latest}, s.versions...) {
			if wanted := version.selected(nodes); members.IsSuperset(wanted.Intersection(present)) && !wanted.IsSuperset(removed) {
				return true
			}
		}
	}
	return false
}

func (w wish) selected(nodes map[string]*v1.Node) sets.Set[string] {
	selected := sets.New[string]()
	for name, node := range nodes {
		if w.selects(node) {
			selected.Insert(name)
		}
	}
	return selected
}

func (c *checker) checkOpenness(w write) {
	link := w.Resource.URL()
	if f := find(w.after.Firewalls, func(f *compute.Firewall) bool { return f.SelfLink == link }); f != nil &&
		!c.isAllowed(f, func(s *subject) []wish { return s.versions }) && !c.narrowsRefused(w, f) {
		c.failf(NoWider, "%s admits %v to %v on %v", w, f.SourceRanges, f.DestinationRanges, f.TargetTags)
	}
	s := c.ownerOf(w.Resource.Name)
	if s == nil {
		return
	}
	for _, rule := range w.after.rulesOf(s.name) {
		ip := ipOfRule(rule)
		old := find(w.before.ForwardingRules, func(old *compute.ForwardingRule) bool { return old.Name == rule.Name })
		switch {
		case old == nil && !slices.ContainsFunc(s.versions, func(v wish) bool { return v.has(familyOf(ip)) && v.scheme() == rule.LoadBalancingScheme }):
			c.failf(NoWider, "%s made an %s rule on %s", w, rule.LoadBalancingScheme, ip)
		case rule.AllowGlobalAccess && (old == nil || !old.AllowGlobalAccess) && !slices.ContainsFunc(s.versions, wish.globalAccess):
			c.failf(NoWider, "%s gave global access", w)
		case c.denyFirewalls && !c.tampered(s) && rule.LoadBalancingScheme == external &&
			!w.after.denies(s.name, ip) && (old == nil || w.before.denies(s.name, ip)):
			c.failf(DenyRuleKept, "%s left %s without its deny rule", w, ip)
		}
	}
}

// isAllowed reports whether one version of the firewall's Service allows all that it admits.
// A firewall that belongs to no single Service may admit only probes to the nodes' health port.
func (c *checker) isAllowed(f *compute.Firewall, versionsOf func(*subject) []wish) bool {
	if len(f.Allowed) == 0 {
		return true
	}
	if len(f.TargetTags) == 0 || !c.nodeTags.HasAll(f.TargetTags...) || len(f.SourceTags) > 0 {
		return false
	}
	if isNEGFirewall(f) {
		return c.admitsOnlyEndpoints(f, c.negs.open)
	}
	if isL7Firewall(f) {
		return c.admitsOnlyProxies(f, versionsOf)
	}
	s := c.ownerOf(f.Name)
	if s == nil {
		return admitsOnlyProbes(f, func(number int) bool { return number == nodeHealthPort })
	}
	versions := filter(versionsOf(s), wish.balanced)
	// While a health check moves to another port, probes have to reach both.
	if admitsOnlyProbes(f, func(number int) bool {
		return slices.ContainsFunc(versions, func(v wish) bool { return v.healthPort() == number })
	}) {
		return true
	}
	return slices.ContainsFunc(versions, func(v wish) bool {
		if len(f.DestinationRanges) != 1 {
			return false
		}
		// Of an IPv6 load balancer's range, only the first address is used.
		to := prefixOf(f.DestinationRanges[0])
		return (to.IsSingleIP() || to.Bits() == 96) && v.has(familyOf(to.Addr())) && c.cloud.schemeOf(to.Addr()) == v.scheme() &&
			within(f.SourceRanges, v.sources()) && admitsOnly(f, v.wants)
	})
}

func admitsOnlyProbes(f *compute.Firewall, isHealthPort func(int) bool) bool {
	return within(f.SourceRanges, probeRanges()) && admitsOnly(f, func(p port) bool { return p.protocol == "TCP" && isHealthPort(p.number) })
}

func admitsOnly(f *compute.Firewall, wanted func(port) bool) bool {
	return all(f.Allowed, func(allowed *compute.FirewallAllowed) bool {
		return len(allowed.Ports) > 0 && all(allowed.Ports, func(text string) bool {
			first, last := bounds(text)
			for first <= last && wanted(port{strings.ToUpper(allowed.IPProtocol), first}) {
				first++
			}
			return first > last
		})
	})
}
