package proof

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/flags"
	"github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
)

// Promise is something that has to hold.
type Promise string

// These hold after every write.
const (
	AddressHeld     Promise = "the address is held"
	PortsServed     Promise = "ports that stay are served"
	NodesAddedFirst Promise = "nodes are added before others are removed"
	NoWider         Promise = "nothing is more open than the Service allows"
	DenyRuleKept    Promise = "an external address has the deny rule that the flag asks for"
	OnlyHeldOpen    Promise = "only what is held is opened"
	HolderWins      Promise = "nobody joins another namespace's address without consent"
	AsIfAlone       Promise = "without consent, another namespace changes nothing of a Service"
	AddressKept     Promise = "an address outlives its Service exactly if that asks for it"
	ForeignSafe     Promise = "nothing foreign is touched"
	PauseKept       Promise = "a paused load balancer is not written"
	PublishedReady  Promise = "an address is published only once it serves"
	ReadyIsTrue     Promise = "Ready means serving as asked"
	ReadyIsSteady   Promise = "following the nodes does not make Ready flap"
	OnlyUnavoidable Promise = "only what cannot be avoided is announced"
)

// These hold at rest.
const (
	MatchesSpec  Promise = "the cloud matches the spec"
	MembersMatch Promise = "the backends are the nodes that the Service selects"
	Steady       Promise = "another pass writes nothing"
	NothingLeft  Promise = "nothing is left over"
)

// Violation is a broken promise.
type Violation struct {
	Promise Promise
	Detail  string
}

func (v Violation) String() string { return fmt.Sprintf("not true that %s: %s", v.Promise, v.Detail) }

// checker follows the Services, Nodes, events and cloud writes of a World, and judges them.
type checker struct {
	report func(Violation)

	mu sync.Mutex
	// These follow the controller's flags.
	denyFirewalls, keepsByDefault, servesNEGs bool
	l7Ranges                                  []string
	// reconfigured is set from a change of flags or gce.conf until rest.
	reconfigured bool
	// excluded are the VMs of the Nodes that may not be backends.
	excluded sets.Set[string]
	// nodeTags are the network tags that the nodes' VMs were given.
	nodeTags sets.Set[string]

	cloud    cloud
	foreign  sets.Set[gcesim.Key]
	subjects []*subject
	// nodeSets are the sets of nodes that the cluster has had since it was at rest. The last is the present one.
	nodeSets      []nodeSet
	exclusions    exclusions
	negs          negHistory
	consoleWrites []consoleWrite
	// shielding is set while only intruders are changed.
	shielding bool

	// calls is Sim.Calls. restedAt is when the world was last at rest.
	calls    func(...gcesim.CallType) []gcesim.Call
	restedAt time.Time
	// inForce is the cloud as packets find it, once World.MakeUntrue has that followed.
	inForce cloud
}

// nodeSet has Nodes by the names of their VMs.
type nodeSet = map[string]*v1.Node

// subject is a Service, from its creation until the test ends.
type subject struct {
	// name is that of its load balancer.
	name   string
	latest wish
	gone   bool
	// reasons are those that its condition has gone through.
	reasons []string
	// hasRested is set once it has been at rest.
	hasRested bool
	// versions are those that the controller may have acted on since the Service was at rest, oldest first.
	versions []wish
	// refused are the invalid versions since then. Each closes what it drops, and opens nothing.
	refused []wish
	// promised are the addresses that clients know.
	promised map[v1.IPFamily]promise
	// events are those since it was at rest.
	events []*v1.Event
	// wasPaused is set if it has been paused since it was at rest. silent is set if it still is, and no converge from before can be under way.
	wasPaused, silent bool
}

// promise is an address, and the index of the version under which it was published.
type promise struct {
	ip    netip.Addr
	since int
}

func newChecker(report func(Violation), calls func(...gcesim.CallType) []gcesim.Call) *checker {
	c := &checker{
		calls:    calls,
		report:   report,
		nodeTags: sets.New[string](),
		excluded: sets.New[string](),
		foreign:  sets.New[gcesim.Key](),
		nodeSets: []nodeSet{{}},
	}
	c.forgetNEGWishes()
	return c
}

func (c *checker) setFlags(options flags.LoadBalancers) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reconfigured = true
	c.denyFirewalls, c.keepsByDefault = options.DenyFirewalls, options.DefaultKeepAddress
	c.servesNEGs = options.ServeNEGs
	c.exclusions.timeout = options.DefaultDrainingTimeout
	c.l7Ranges = strings.Split(options.SourceRanges.L7.String(), ",")
}

func (c *checker) addNodeTags(tags []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodeTags.Insert(tags...)
}

func (c *checker) failf(promise Promise, format string, args ...any) {
	c.report(Violation{promise, fmt.Sprintf(format, args...)})
}

func (c *checker) begin(state gcesim.State) {
	c.mu.Lock()
	c.cloud = cloud{state}
	c.mu.Unlock()
	c.cameToRest()
}

// cameToRest forgets the old versions and announcements, so that they excuse nothing more.
func (c *checker) cameToRest() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodeSets, c.consoleWrites = c.nodeSets[len(c.nodeSets)-1:], nil
	c.reconfigured, c.restedAt = false, time.Now()
	c.exclusions.forget(c.nodes())
	c.forgetNEGWishes()
	for _, s := range c.subjects {
		if s.silent = s.latest.paused(); s.latest.frozen() || s.isTurnedAway() {
			continue
		}
		s.versions, s.events, s.wasPaused = []wish{s.latest}, nil, false
		s.refused, s.hasRested = nil, conditionOf(s.latest.Service).Reason != ""
		clear(s.promised)
		for family, ip := range publishedBy(s.latest.Service) {
			s.promised[family] = promise{ip: ip}
		}
	}
}

func (c *checker) disown(key gcesim.Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.foreign.Insert(key)
}

func (c *checker) subjectCount() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.subjects)
}

func (c *checker) nodes() nodeSet { return c.nodeSets[len(c.nodeSets)-1] }

func (c *checker) nodeNames() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.nodes()))
}

// nodesChanged notes a new set of nodes, keyed by the names of their VMs.
func (c *checker) nodesChanged(changed, deleted []*v1.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.exclusions.note(changed, deleted)
	next := maps.Clone(c.nodes())
	for _, node := range slices.Concat(changed, deleted) {
		delete(next, vmOf(node))
		c.excluded.Delete(vmOf(node))
	}
	for _, node := range filter(changed, func(node *v1.Node) bool { return !mayBeBackend(node) }) {
		c.excluded.Insert(vmOf(node))
	}
	for _, node := range filter(changed, mayBeBackend) {
		next[vmOf(node)] = node
	}
	c.nodeSets = append(c.nodeSets, next)
	c.noteNEGWishes()
}

// ownerOf returns the Service that a resource is named after, or nil.
func (c *checker) ownerOf(resource string) *subject {
	return find(c.subjects, func(s *subject) bool { return strings.Contains(resource, s.name) })
}

func (c *checker) serviceChanged(service *v1.Service, gone bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := wish{service.DeepCopy()}
	s := c.ownerOf(cloudtest.Name(service))
	if s == nil {
		s = &subject{name: cloudtest.Name(service), latest: next, promised: map[v1.IPFamily]promise{}, silent: next.paused()}
		c.subjects = append(c.subjects, s)
		if next.frozen() || c.hasPredecessor(s) {
			// An earlier controller published these, for a version that we never saw.
			for family, ip := range publishedBy(service) {
				s.promised[family] = promise{ip: ip}
			}
		}
	}
	if !next.frozen() && (len(s.versions) == 0 || asksOtherwise(s.versions[len(s.versions)-1], next)) {
		s.versions = append(s.versions, next)
	}
	if next.frozen() && !next.paused() {
		s.refused = append(s.refused, next)
	}
	c.checkShieldedStatus(s, next)
	c.checkNEGStatus(s.latest, next)
	before := conditionOf(s.latest.Service)
	s.latest, s.gone, s.wasPaused, s.silent = next, gone, s.wasPaused || next.paused(), s.silent && next.paused() && !gone
	c.checkStatus(s)
	c.checkCondition(s, before)
	c.noteNEGWishes()
}

func asksOtherwise(a, b wish) bool {
	return a.balanced() != b.balanced() || !maps.Equal(a.Annotations, b.Annotations) || !equality.Semantic.DeepEqual(a.Spec, b.Spec)
}

// checkStatus judges the addresses that a Service shows. Nodes forward only what the status lists.
func (c *checker) checkStatus(s *subject) {
	published := publishedBy(s.latest.Service)
	for family, old := range s.promised {
		if published[family] == old.ip {
			continue
		}
		// While its rule is missing, the controller cannot show an address that someone else has released.
		replaced := published[family].IsValid() || !c.tampered(s)
		if s.keeps(old) && replaced && !c.raced(s) {
			c.failf(AddressHeld, "the status of %s went from %s to %v unannounced", s.latest.Name, old.ip, published)
		}
		if replaced || !s.keeps(old) {
			delete(s.promised, family)
		}
	}
	for family, ip := range published {
		if s.promised[family].ip == ip {
			continue
		}
		s.promised[family] = promise{ip, max(len(s.versions)-1, 0)}
		served := func(w wish) bool {
			return all(w.flows(ip), func(f flow) bool { return slices.Contains([]string{"", noVM}, c.cloud.obstacle(s.name, f)) })
		}
		if !c.tampered(s) && !slices.ContainsFunc(s.versions, served) {
			c.failf(PublishedReady, "%s shows %s", s.latest.Name, ip)
		}
	}
}

// keeps reports whether the Service has wanted a promised address throughout, and was not told that it goes.
func (s *subject) keeps(p promise) bool {
	wanted := all(s.versions[p.since:], func(w wish) bool { return w.has(familyOf(p.ip)) }) && s.latest.balanced()
	return wanted && !s.wasTold(p.ip, "AddressChanging", "AddressLost")
}

func (s *subject) wasTold(ip netip.Addr, reasons ...string) bool {
	return slices.Contains(s.addressesIn(reasons...), ip)
}

// addressesIn returns the addresses that are named in the events of some reasons.
func (s *subject) addressesIn(reasons ...string) (named []netip.Addr) {
	for _, event := range filter(s.events, func(event *v1.Event) bool { return slices.Contains(reasons, event.Reason) }) {
		for word := range strings.FieldsFuncSeq(event.Message, func(r rune) bool { return r == ' ' || r == ',' }) {
			if ip, err := netip.ParseAddr(word); err == nil {
				named = append(named, ip)
			}
		}
	}
	return named
}

func (w wish) flows(ip netip.Addr) []flow {
	var flows []flow
	for _, p := range w.ports() {
		for _, client := range w.clients(familyOf(ip)) {
			flows = append(flows, flow{client, ip, p})
		}
	}
	return flows
}

func (c *checker) isForeign(key gcesim.Key) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.foreign.Has(key)
}
