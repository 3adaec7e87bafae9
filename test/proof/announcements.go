package proof

import (
	"cmp"
	"net/netip"
	"path"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// maxRules is the most forwarding rules that a load balancer has for one protocol and address.
const maxRules = 4

// defaultSubnet is the one that gce.conf names.
const defaultSubnet = "demo-subnet"

// announced records an event. An announcement excuses a gap, so it has to have one of the documented causes.
func (c *checker) announced(event *v1.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := find(c.subjects, func(s *subject) bool { return s.latest.UID == event.InvolvedObject.UID })
	if s == nil {
		return
	}
	s.events = append(s.events, event)
	justified := true
	switch event.Reason {
	case "TrafficInterrupted":
		namesField := slices.ContainsFunc([]string{"spec.", "gcelb.io/", ShareKey}, func(field string) bool { return strings.Contains(event.Message, field) })
		justified = namesField && c.mayInterrupt(s) || strings.Contains(event.Message, "metadata.uid") && c.hasPredecessor(s) ||
			c.wasRefusedInPlace(s)
	case "AddressChanging":
		justified = s.mayMove() && c.isOnUnfitAddress(s)
	case "AddressLost":
		// A controller that starts after an announced move has released the address cannot tell the two causes apart.
		justified = (c.tampered(s) || s.mayMove()) && c.lostAnAddress(s)
	}
	if !justified && !c.raced(s) {
		c.failf(OnlyUnavoidable, "%s was told %s: %s", s.latest.Name, event.Reason, event.Message)
	}
}

// lostAnAddress reports whether the addresses that were announced as lost have really left the project.
func (c *checker) lostAnAddress(s *subject) bool {
	for _, ip := range publishedBy(s.latest.Service) {
		if s.wasTold(ip, "AddressLost") && c.cloud.holds(ip) {
			return false
		}
	}
	return true
}

// changed reports whether differ holds for some version and a later one.
func (s *subject) changed(differ func(old, next wish) bool) bool {
	for i, old := range s.versions {
		if slices.ContainsFunc(s.versions[i+1:], func(next wish) bool { return differ(old, next) }) {
			return true
		}
	}
	return false
}

func differIn(old, next wish, keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return old.Annotations[key] != next.Annotations[key] })
}

func (s *subject) mayMove() bool {
	return s.changed(func(old, next wish) bool {
		otherType := differIn(old, next, TypeKey) && (old.scheme() == internal || next.scheme() == internal)
		// Without an annotation, the subnet is that of the named address, and the default one once none is named.
		named, _ := netip.ParseAddr(old.namedAddress())
		leavesSubnet := innerRange.Contains(named) && next.namedAddress() == "" && next.Annotations[SubnetKey]+next.Annotations[GKESubnetKey] == ""
		return otherType || leavesSubnet || differIn(old, next, TierKey, SubnetKey, GKESubnetKey) ||
			next.namedAddress() != "" && next.namedAddress() != old.namedAddress()
	})
}

// isOnUnfitAddress reports whether some version of s cannot have an address that s was told it is leaving.
func (c *checker) isOnUnfitAddress(s *subject) bool {
	return slices.ContainsFunc(s.addressesIn("AddressChanging"), func(ip netip.Addr) bool {
		return slices.ContainsFunc(s.versions, func(v wish) bool { return !c.cloud.fits(v, ip) })
	})
}

// fits reports whether ip is held, and is of the scheme, name, tier and subnet that v asks for.
func (c cloud) fits(v wish, ip netip.Addr) bool {
	reservation := cmp.Or(c.reservation(ip), &compute.Address{})
	rule := cmp.Or(find(c.ForwardingRules, func(r *compute.ForwardingRule) bool { return ipOfRule(r) == ip }), &compute.ForwardingRule{})
	if !c.holds(ip) || c.schemeOf(ip) != v.scheme() || !slices.Contains([]string{"", ip.String(), reservation.Name}, v.namedAddress()) {
		return false
	}
	if v.scheme() == external {
		return strings.EqualFold(cmp.Or(reservation.NetworkTier, rule.NetworkTier), cmp.Or(v.Annotations[TierKey], "Premium"))
	}
	subnet := cmp.Or(v.Annotations[SubnetKey], v.Annotations[GKESubnetKey])
	return subnet == "" && v.namedAddress() != "" ||
		path.Base(cmp.Or(reservation.Subnetwork, rule.Subnetwork)) == cmp.Or(subnet, defaultSubnet)
}

// mayRecreate reports whether s has asked for its rules to be replaced, and may have some that differ from new ones.
func (c *checker) mayRecreate(s *subject) bool {
	asked := slices.ContainsFunc(s.versions, func(w wish) bool { return w.Annotations[PortChangeKey] == "recreate" })
	return asked && (!s.hasRested || s.changed(func(old, next wish) bool {
		return !slices.Equal(old.ports(), next.ports()) || differIn(old, next, PortChangeKey, BackendKey)
	}))
}

func (c *checker) mayInterrupt(s *subject) bool {
	return c.mayRecreate(s) || c.sharesAddress(s) || s.changed(func(old, next wish) bool {
		stays := func(p port) bool { return next.speaks(p.protocol) }
		otherProtocol := !slices.ContainsFunc(old.ports(), stays) || !all(old.ports(), stays) && c.lacksProtocols(s, next)
		leavesShared := old.Annotations[ShareKey] != "" && (differIn(old, next, ShareKey, BackendKey, IntervalKey) ||
			old.local() != next.local() || old.Spec.SessionAffinity != next.Spec.SessionAffinity)
		// A rule can be moved from a target pool to a backend service, and not back.
		backToPool := next.scheme() == external && next.Annotations[BackendKey] == "classic" && differIn(old, next, BackendKey)
		cannotClose := !all(old.ports(), next.wants) && find(c.cloud.Firewalls, func(f *compute.Firewall) bool { return strings.Contains(f.Name, s.name) }) == nil
		return otherProtocol || leavesShared || backToPool || cannotClose || c.lacksRoom(s, next)
	})
}

// lacksProtocols reports whether an address of s has rules only of protocols that w drops, as an interrupted edit can leave it.
func (c *checker) lacksProtocols(s *subject, w wish) bool {
	rules := c.cloud.rulesOf(s.name)
	return slices.ContainsFunc(rules, func(rule *compute.ForwardingRule) bool {
		return all(rules, func(r *compute.ForwardingRule) bool { return ipOfRule(r) != ipOfRule(rule) || !w.speaks(r.IPProtocol) })
	})
}

// sharesAddress reports whether another Service is, or wants to be, on an address of s.
func (c *checker) sharesAddress(s *subject) bool {
	// An address may have a rule before the status shows it.
	addresses := sets.New[string]()
	for _, rule := range c.cloud.rulesOf(s.name) {
		addresses.Insert(ipOfRule(rule).String())
	}
	for _, promised := range s.promised {
		addresses.Insert(promised.ip.String())
	}
	for _, address := range c.cloud.Addresses {
		if addresses.Has(address.Address) {
			addresses.Insert(address.Name)
		}
	}
	return slices.ContainsFunc(c.subjects, func(other *subject) bool {
		consents := slices.ContainsFunc(s.versions, func(w wish) bool { return w.admits(other.latest.Namespace) })
		return other != s && consents && slices.ContainsFunc(other.versions, func(w wish) bool { return addresses.Has(w.namedAddress()) })
	})
}

// lacksRoom reports whether an address cannot take the further rules that the new ports of a version may need.
func (c *checker) lacksRoom(s *subject, w wish) bool {
	rules := c.cloud.rulesOf(s.name)
	return slices.ContainsFunc(rules, func(rule *compute.ForwardingRule) bool {
		ip := ipOfRule(rule)
		siblings := filter(rules, func(r *compute.ForwardingRule) bool { return ipOfRule(r) == ip && r.IPProtocol == rule.IPProtocol })
		added := filter(w.ports(), func(p port) bool { return p.protocol == rule.IPProtocol && c.cloud.ruleFor(s.name, ip, p) == nil })
		reservation := c.cloud.reservation(ip)
		single := rule.LoadBalancingScheme == internal && (reservation == nil || reservation.Purpose != "SHARED_LOADBALANCER_VIP")
		return len(added) > 0 && (single || len(siblings)+len(added) > maxRules)
	})
}
