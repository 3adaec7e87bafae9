package proof

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	compute "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/test/gcesim"
)

// audit compares the cloud with what the Services ask for now.
type audit struct {
	*checker
	// needed are the links of the resources that some Service has a use for.
	needed sets.Set[string]
	found  []Violation
}

// unmet returns what keeps the world from being at rest.
func (c *checker) unmet() []Violation {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := &audit{checker: c, needed: sets.New[string]()}
	for _, s := range c.subjects {
		switch {
		case s.latest.frozen() && !s.gone:
			a.frozen(s)
		case s.isTurnedAway():
			a.turnedAway(s)
		case s.latest.balanced():
			a.balanced(s)
		case !s.gone && (slices.ContainsFunc(s.latest.Finalizers, isOurFinalizer) || conditionOf(s.latest.Service).Type != ""):
			a.addf(NothingLeft, "%s keeps finalizers %v and status %s", s.latest.Name, s.latest.Finalizers, statusText(s.latest.Service))
		}
	}
	a.keptAddresses()
	a.l7Firewalls()
	a.standaloneNEGs()
	for _, link := range c.cloud.links() {
		if key := gcesim.KeyOf(link); !a.needed.Has(link) && !c.foreign.Has(key) {
			a.addf(NothingLeft, "nothing needs %s", key)
		}
	}
	return a.found
}

func isOurFinalizer(name string) bool {
	return strings.HasPrefix(name, "gcelb.io/") || strings.HasPrefix(name, "gke.networking.io/") ||
		name == "service.kubernetes.io/load-balancer-cleanup"
}

func (a *audit) addf(promise Promise, format string, args ...any) {
	a.found = append(a.found, Violation{promise, fmt.Sprintf(format, args...)})
}

// expect compares one setting. The zero want is no expectation.
func expect[T comparable](a *audit, resource, setting string, have, want T) {
	var none T
	if want != none && have != want {
		a.addf(MatchesSpec, "the %s of %s is %v, not %v", setting, resource, have, want)
	}
}

// frozen accepts whatever a paused or invalid Service has, as long as it says so. The backends of an invalid one follow the nodes.
func (a *audit) frozen(s *subject) {
	if !s.latest.paused() {
		expect(a, s.latest.Name, "condition", conditionOf(s.latest.Service).Reason, "InvalidConfiguration")
		a.closedWhileRefused(s)
	}
	for _, rule := range a.cloud.rulesOf(s.name) {
		if b := a.cloud.backendOf(rule); !s.latest.paused() && !a.tampered(s) && len(s.versions) == 1 {
			a.members(s.latest, rule, b)
		}
		if !s.latest.paused() && s.latest.namesPolicy() && rule.LoadBalancingScheme == external {
			expect(a, rule.Name, "security policy", a.cloud.backendOf(rule).policy(), s.latest.Annotations[PolicyKey])
		}
	}
	a.keepUnfinished(s)
}

// keepUnfinished accepts all that a Service has whose edit is not being made.
func (a *audit) keepUnfinished(s *subject) {
	for _, rule := range a.cloud.rulesOf(s.name) {
		if reservation := a.cloud.reservation(ipOfRule(rule)); reservation != nil { // It may have a predecessor's name.
			a.needed.Insert(reservation.SelfLink)
		}
	}
	for _, link := range a.cloud.links() {
		// Its edit may have stopped anywhere, with any shared resource made ready for it.
		if owner := a.ownerOf(link); owner == s || owner == nil {
			a.needed.Insert(link)
		}
	}
}

func (a *audit) balanced(s *subject) {
	w := s.latest
	condition, published := conditionOf(w.Service), publishedBy(w.Service)
	if strings.Contains(condition.Message, "being retried") {
		a.addf(MatchesSpec, "%s says %q", w.Name, condition.Message)
	}
	if condition.Reason != a.reasonAtRest(s) || len(published) != len(w.Spec.IPFamilies) || !slices.Contains(w.Finalizers, "gcelb.io/load-balancer") {
		a.addf(MatchesSpec, "%s has finalizers %v and status %s", w.Name, w.Finalizers, statusText(w.Service))
	}
	for _, family := range w.Spec.IPFamilies {
		if ip, ok := published[family]; ok {
			a.address(s, ip)
			a.firewalls(s, ip)
		}
	}
}

func (a *audit) address(s *subject, ip netip.Addr) {
	w := s.latest
	reservation := cmp.Or(a.cloud.reservation(ip), &compute.Address{})
	a.needed.Insert(reservation.SelfLink)
	if ip.Is4() && w.namedAddress() != "" && w.namedAddress() != reservation.Name {
		expect(a, w.Name, "address", ip.String(), w.namedAddress())
	}
	for _, f := range w.flows(ip) {
		if obstacle := a.cloud.obstacle(s.name, f); obstacle != "" && (obstacle != noVM || w.selected(a.nodes()).Len() > 0) {
			a.addf(MatchesSpec, "%s has %s for %s", w.Name, obstacle, f)
			break
		}
	}
	perProtocol := map[string]int{}
	for _, rule := range a.cloud.rulesOf(s.name) {
		if ipOfRule(rule) == ip && slices.ContainsFunc(w.ports(), func(p port) bool { return forwards(rule, p) }) {
			a.rule(w, rule)
			if perProtocol[rule.IPProtocol]++; perProtocol[rule.IPProtocol] > maxRules {
				a.addf(MatchesSpec, "%s has more than %d %s rules", w.Name, maxRules, rule.IPProtocol)
			}
		}
	}
}

func (a *audit) rule(w wish, rule *compute.ForwardingRule) {
	expect(a, rule.Name, "scheme", rule.LoadBalancingScheme, w.scheme())
	expect(a, rule.Name, "global access", fmt.Sprint(rule.AllowGlobalAccess), fmt.Sprint(w.globalAccess()))
	if w.scheme() == external {
		expect(a, rule.Name, "tier", rule.NetworkTier, strings.ToUpper(w.Annotations[TierKey]))
	} else {
		expect(a, rule.Name, "subnet", path.Base(rule.Subnetwork), w.Annotations[SubnetKey])
	}
	for _, label := range listItems(strings.ToLower(w.Annotations[LabelsKey])) {
		key, value, _ := strings.Cut(label, "=")
		expect(a, rule.Name, "label "+key, rule.Labels[key], value)
	}
	a.unwantedPorts(w, rule)
	b := a.cloud.backendOf(rule)
	a.needed.Insert(rule.SelfLink, cmp.Or(rule.BackendService, rule.Target), b.check).Insert(b.groups...)
	a.members(w, rule, b)
	a.backend(w, rule.Name, b)
}

// unwantedPorts checks that the condition lists both ends of each run of ports that rule forwards unasked,
// unless a new rule would forward them too.
func (a *audit) unwantedPorts(w wish, rule *compute.ForwardingRule) {
	ends := []int{1, math.MaxUint16}
	for _, text := range append([]string{rule.PortRange}, rule.Ports...) {
		first, last := bounds(text)
		ends = append(ends, first, last)
	}
	for _, wanted := range w.ports() {
		ends = append(ends, wanted.number-1, wanted.number+1)
	}
	message := conditionOf(w.Service).Message
	for _, number := range ends {
		if p := (port{rule.IPProtocol, number}); number > 0 && forwards(rule, p) && !w.wants(p) && !w.implies(rule, p) && !mentionsPort(message, number) {
			a.addf(MatchesSpec, "%s forwards port %d, and the condition says only %q", rule.Name, number, message)
		}
	}
}

// implies reports whether Compute Engine has no form of rule that takes the Service's ports and leaves out p. A target
// pool's takes one range. A backend service's takes five ports, or all of them or, if it is external, one range.
func (w wish) implies(rule *compute.ForwardingRule, p port) bool {
	const mostListed = 5
	wanted := filter(w.ports(), func(other port) bool { return other.protocol == p.protocol })
	between := slices.ContainsFunc(wanted, func(other port) bool { return other.number < p.number }) &&
		slices.ContainsFunc(wanted, func(other port) bool { return other.number > p.number })
	return rule.Target != "" && between || len(wanted) > mostListed && (between || rule.AllPorts || w.scheme() == internal)
}

func mentionsPort(message string, number int) bool {
	return inRanges(strings.FieldsFunc(message, func(r rune) bool { return r == ' ' || r == ',' }), number)
}

func (a *audit) members(w wish, rule *compute.ForwardingRule, b backend) {
	if wanted := w.selected(a.nodes()); wanted.Len() > 0 && !wanted.Equal(b.members) {
		a.addf(MembersMatch, "%s leads to %v, not %v", rule.Name, sets.List(b.members), sets.List(wanted))
	}
	for _, group := range b.groups {
		if len(a.cloud.membersOf(group)) == 0 {
			a.addf(NothingLeft, "%s keeps the empty %s", rule.Name, gcesim.KeyOf(group))
		}
	}
}

func (a *audit) backend(w wish, name string, b backend) {
	kind, affinity := "classic", "NONE"
	if len(b.groups) > 0 && gcesim.KeyOf(b.groups[0]).Kind == gcesim.NetworkEndpointGroups {
		kind = "neg"
	}
	if w.Spec.SessionAffinity == v1.ServiceAffinityClientIP {
		affinity = "CLIENT_IP"
	}
	if b.service == nil || len(b.groups) > 0 { // Only its groups show the kind of a backend service.
		expect(a, name, "kind of backend", kind, w.Annotations[BackendKey])
	}
	if b.pool != nil && strings.Contains(b.pool.Name, "-bridge") {
		a.addf(NothingLeft, "%s still points at the temporary pool %s", name, b.pool.Name)
	}
	expect(a, name, "affinity", cmp.Or(b.affinity, "NONE"), cmp.Or(w.trackingAffinity(b), affinity))
	a.settings(w, name, b)
	expect(a, name, "health check", fmt.Sprint(b.checkPort, b.checkPath), fmt.Sprint(int64(w.healthPort()), "/healthz"))
	expect(a, name, "probe interval", b.checkInterval, seconds(w.Annotations[IntervalKey]))
	if b.service == nil {
		return
	}
	weighted := w.local() && w.Annotations[WeightedKey] != ""
	expect(a, name, "weighting", fmt.Sprint(strings.HasPrefix(b.service.LocalityLbPolicy, "WEIGHTED")), fmt.Sprint(weighted))
	if b.service.Protocol == "TCP" {
		draining := cmp.Or(b.service.ConnectionDraining, &compute.ConnectionDraining{})
		expect(a, name, "draining timeout", draining.DrainingTimeoutSec, seconds(w.Annotations[DrainingKey]))
	}
}

// seconds reads a duration, and returns zero if there is none.
func seconds(text string) int64 {
	d, _ := time.ParseDuration(text)
	return int64(d / time.Second)
}

// firewalls marks those that serve an address of s, and sees that none is wider than the latest version allows.
func (a *audit) firewalls(s *subject, ip netip.Addr) {
	w := s.latest
	usesSharedCheck := slices.ContainsFunc(a.cloud.rulesOf(s.name), func(rule *compute.ForwardingRule) bool {
		check := a.cloud.backendOf(rule).check
		return ipOfRule(rule) == ip && check != "" && a.ownerOf(check) == nil
	})
	if a.denyFirewalls && w.scheme() == external && !a.cloud.denies(s.name, ip) {
		a.addf(DenyRuleKept, "%s of %s has no deny rule", ip, w.Name)
	}
	for _, f := range a.cloud.Firewalls {
		owner := a.ownerOf(f.Name)
		covers := len(f.DestinationRanges) == 0 || anyContains(f.DestinationRanges, ip)
		ofFamily := len(f.SourceRanges) > 0 && familyOf(prefixOf(f.SourceRanges[0]).Addr()) == familyOf(ip)
		forProxies := isL7Firewall(f) || isNEGFirewall(f)
		sharedCheck := owner == nil && !forProxies && usesSharedCheck && !a.foreign.Has(gcesim.KeyOf(f.SelfLink)) &&
			strings.Contains(f.Name, "-http-hc") == (w.scheme() == external) // Each scheme has a rule of its own.
		if !covers || !ofFamily || owner != s && !sharedCheck {
			continue
		}
		if a.needed.Insert(f.SelfLink); !a.isAllowed(f, func(*subject) []wish { return []wish{w} }) {
			a.addf(MatchesSpec, "%s is wider than %s allows", f.Name, w.Name)
		}
	}
}
