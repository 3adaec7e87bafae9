package proof

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
)

// This file has the checks on standalone NEGs.

// The annotations of standalone NEGs.
const (
	NEGKey          = "cloud.google.com/neg"
	NEGStatusKey    = "cloud.google.com/neg-status"
	NEGEndpointsKey = "gcelb.io/neg-endpoints"
)

// These hold after every write.
const (
	OwnEndpoints  Promise = "a NEG gets only the pods and node ports of the Service that it was made for"
	EndpointsStay Promise = "an endpoint that stays wanted stays attached"
	NEGsExist     Promise = "the status annotation names only NEGs that exist"
)

const (
	podsRule  = "k8s-" + cloudtest.ClusterID + "-gcelb-neg-pods"
	nodesRule = "k8s-" + cloudtest.ClusterID + "-gcelb-neg-nodes"
)

func isNEGFirewall(f *compute.Firewall) bool {
	return strings.HasPrefix(f.Name, podsRule) || strings.HasPrefix(f.Name, nodesRule)
}

type negEndpoint struct {
	vm      string
	address netip.AddrPort
}

func (e negEndpoint) String() string { return e.vm + " " + e.address.String() }

func endpointsIn(group *gcesim.NetworkEndpointGroup) sets.Set[negEndpoint] {
	found := sets.New[negEndpoint]()
	if group != nil {
		for _, e := range group.Endpoints {
			found.Insert(negEndpoint{e.Instance, gcesim.EndpointAddress(e)})
		}
	}
	return found
}

// negHistory is what the checker remembers of standalone NEGs. All but pods starts afresh at rest.
type negHistory struct {
	pods map[types.NamespacedName][]Pod
	// allowed has every endpoint that each Service could have asked for, and open the ports for each kind of rule.
	allowed map[types.NamespacedName]sets.Set[negEndpoint]
	open    map[string]sets.Set[int]
	// steady has, by the link of their group, the endpoints that have been wanted throughout.
	steady map[string]sets.Set[negEndpoint]
	// existed are the links of the groups that there have been.
	existed sets.Set[string]
}

// negLabel is what a group's description says.
type negLabel struct {
	Namespace string `json:"namespace"`
	Service   string `json:"service-name"`
	Port      string `json:"port"`
	Mode      string `json:"gcelb.io/neg-endpoints"`
}

func labelOf(group *gcesim.NetworkEndpointGroup) (label negLabel) {
	_ = json.Unmarshal([]byte(group.Description), &label) // Free text names no Service.
	return label
}

func (l negLabel) key() types.NamespacedName {
	return types.NamespacedName{Namespace: l.Namespace, Name: l.Service}
}

func (w wish) key() types.NamespacedName {
	return types.NamespacedName{Namespace: w.Namespace, Name: w.Name}
}

func (c cloud) neg(link string) *gcesim.NetworkEndpointGroup {
	return find(c.NetworkEndpointGroups, func(g *gcesim.NetworkEndpointGroup) bool { return g.SelfLink == link })
}

func (c *checker) isStandalone(group *gcesim.NetworkEndpointGroup) bool {
	return group != nil && group.NetworkEndpointType == "GCE_VM_IP_PORT" && !c.foreign.Has(gcesim.KeyOf(group.SelfLink))
}

func (c *checker) negsOf(key types.NamespacedName) []*gcesim.NetworkEndpointGroup {
	return filter(c.cloud.NetworkEndpointGroups, func(g *gcesim.NetworkEndpointGroup) bool {
		return c.isStandalone(g) && labelOf(g).key() == key
	})
}

// annotated returns the Services that exist and have the annotation.
func (c *checker) annotated() (wishes []wish) {
	for _, s := range c.subjects {
		if !s.gone && s.latest.Annotations[NEGKey] != "" {
			wishes = append(wishes, s.latest)
		}
	}
	return wishes
}

// exposedPorts returns the name that each port asks for, which is "" for a generated one. A Service that cannot
// be read, and a port whose name is another's, go on with the groups that the status lists.
func (c *checker) exposedPorts(w wish) map[int32]string {
	var annotation struct {
		Ports map[int32]struct{ Name string } `json:"exposed_ports"`
	}
	listed, names := w.negStatus().Groups, map[int32]string{}
	if json.Unmarshal([]byte(w.Annotations[NEGKey]), &annotation) != nil {
		return listed
	}
	for number, exposed := range annotation.Ports {
		isNamed := func(g *gcesim.NetworkEndpointGroup) bool { return g.Name == exposed.Name }
		taken := slices.ContainsFunc(c.cloud.NetworkEndpointGroups, isNamed) && !slices.ContainsFunc(c.negsOf(w.key()), isNamed)
		switch {
		case !w.wants(port{"TCP", int(number)}):
			return listed
		case !taken:
			names[number] = exposed.Name
		case listed[number] != "":
			names[number] = listed[number]
		}
	}
	return names
}

func serves(group *gcesim.NetworkEndpointGroup, number int32, name string) bool {
	return group.Name == name || name == "" && strings.HasPrefix(group.Name, "k8s1-") && labelOf(group).Port == fmt.Sprint(number)
}

// usesNodes goes by the annotation, or else by what the Service's oldest group was made under.
func (c *checker) usesNodes(w wish) bool {
	groups := c.negsOf(w.key())
	if mode := w.Annotations[NEGEndpointsKey]; mode != "" || len(groups) == 0 {
		return mode == "nodes"
	}
	return labelOf(slices.MinFunc(groups, func(a, b *gcesim.NetworkEndpointGroup) int {
		return strings.Compare(a.CreationTimestamp, b.CreationTimestamp)
	})).Mode == "nodes"
}

// endpointsFor returns what the groups of a port should have, and the ports that each kind of rule has to open for it.
func (c *checker) endpointsFor(w wish, number int32, useNodes bool) (sets.Set[negEndpoint], map[string]sets.Set[int]) {
	wanted, open := sets.New[negEndpoint](), map[string]sets.Set[int]{podsRule: {}, nodesRule: {}}
	pods := filter(c.negs.pods[w.key()], func(pod Pod) bool { return !pod.Terminating })
	for _, p := range w.Spec.Ports {
		switch {
		case p.Port != number:
		case useNodes && p.NodePort != 0:
			open[nodesRule].Insert(int(p.NodePort))
			for name := range c.nodes() {
				hasPod := slices.ContainsFunc(pods, func(pod Pod) bool { return pod.vm() == name })
				if vm := c.cloud.vm(name); vm != nil && (hasPod || !w.local()) {
					ip := netip.MustParseAddr(vm.NetworkInterfaces[0].NetworkIP)
					wanted.Insert(negEndpoint{name, netip.AddrPortFrom(ip, uint16(p.NodePort))})
				}
			}
		case !useNodes:
			if p.TargetPort.Type == intstr.Int && slices.ContainsFunc(c.cloud.Instances, hasAliases) {
				open[podsRule].Insert(targetOf(p))
			}
			for _, pod := range pods {
				if rule := c.ruleFor(pod, targetOf(p)); rule != "" {
					wanted.Insert(negEndpoint{pod.vm(), netip.AddrPortFrom(pod.IP, uint16(targetOf(p)))})
					open[rule].Insert(targetOf(p))
				}
			}
		}
	}
	return wanted, open
}

func hasAliases(vm *compute.Instance) bool { return len(vm.NetworkInterfaces[0].AliasIpRanges) > 0 }

// ruleFor returns the kind of rule through which a port of pod is reached, or "" if it cannot be an endpoint.
func (c *checker) ruleFor(pod Pod, target int) string {
	vm := c.cloud.vm(pod.vm())
	holdsPod := func(alias *compute.AliasIpRange) bool { return prefixOf(alias.IpCidrRange).Contains(pod.IP) }
	switch {
	case vm == nil || c.nodes()[pod.vm()] == nil && !c.excluded.Has(pod.vm()):
	case pod.HostNetwork && target == namedTarget:
		return nodesRule
	case !pod.HostNetwork && slices.ContainsFunc(vm.NetworkInterfaces[0].AliasIpRanges, holdsPod):
		return podsRule
	}
	return ""
}

// wantedIn returns what a group should have now, and whether it is asked for at all.
func (c *checker) wantedIn(group *gcesim.NetworkEndpointGroup) (sets.Set[negEndpoint], bool) {
	for _, w := range filter(c.annotated(), func(w wish) bool { return w.key() == labelOf(group).key() }) {
		for number, name := range c.exposedPorts(w) {
			if serves(group, number, name) {
				wanted, _ := c.endpointsFor(w, number, c.usesNodes(w))
				maps.DeleteFunc(wanted, func(e negEndpoint, _ sets.Empty) bool { return c.cloud.vm(e.vm).Zone != group.Zone })
				return wanted, true
			}
		}
	}
	return nil, false
}

func (c *checker) podsChanged(service types.NamespacedName, pods []Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.negs.pods[service] = pods
	c.noteNEGWishes()
}

// forgetNEGWishes is for rest.
func (c *checker) forgetNEGWishes() {
	c.negs = negHistory{
		pods: c.negs.pods, allowed: map[types.NamespacedName]sets.Set[negEndpoint]{}, open: map[string]sets.Set[int]{},
		steady: map[string]sets.Set[negEndpoint]{}, existed: sets.New[string](),
	}
	if c.negs.pods == nil {
		c.negs.pods = map[types.NamespacedName][]Pod{}
	}
	for _, group := range filter(c.cloud.NetworkEndpointGroups, c.isStandalone) {
		c.negs.steady[group.SelfLink] = endpointsIn(group)
		c.negs.existed.Insert(group.SelfLink)
	}
	c.noteNEGWishes()
}

// noteNEGWishes is called after each change to a Service, its pods or the nodes.
func (c *checker) noteNEGWishes() {
	h := &c.negs
	for _, w := range c.annotated() {
		for _, p := range w.Spec.Ports {
			for _, useNodes := range []bool{false, true} {
				if mode := w.Annotations[NEGEndpointsKey]; mode != "" && useNodes != (mode == "nodes") {
					continue
				}
				wanted, open := c.endpointsFor(w, p.Port, useNodes)
				h.allowed[w.key()] = wanted.Union(h.allowed[w.key()])
				for rule, numbers := range open {
					h.open[rule] = numbers.Union(h.open[rule])
				}
			}
		}
	}
	for link, steady := range h.steady {
		var wanted sets.Set[negEndpoint]
		if group := c.cloud.neg(link); group != nil {
			wanted, _ = c.wantedIn(group)
		}
		h.steady[link] = steady.Intersection(wanted)
	}
}

func (c *checker) checkEndpoints(w write) {
	link := w.Resource.URL()
	before, after := w.before.neg(link), w.after.neg(link)
	if c.isStandalone(after) {
		c.negs.existed.Insert(link)
		// The Service and its EndpointSlice change apart, so a pod may be given the port of another version.
		allowed, addresses, numbers := c.negs.allowed[labelOf(after).key()], sets.New[negEndpoint](), sets.New[uint16]()
		for e := range allowed {
			addresses.Insert(negEndpoint{e.vm, netip.AddrPortFrom(e.address.Addr(), 0)})
			numbers.Insert(e.address.Port())
		}
		for e := range endpointsIn(after).Difference(endpointsIn(before)) {
			isNode := e.address.Addr().String() == c.cloud.vm(e.vm).NetworkInterfaces[0].NetworkIP
			mixed := addresses.Has(negEndpoint{e.vm, netip.AddrPortFrom(e.address.Addr(), 0)}) && numbers.Has(e.address.Port())
			if !allowed.Has(e) && (isNode || !mixed) {
				c.failf(OwnEndpoints, "%s attached %s", w, e)
			}
		}
	}
	if !c.isStandalone(before) || c.sharedTampered() {
		return
	}
	for e := range endpointsIn(before).Difference(endpointsIn(after)).Intersection(c.negs.steady[link]) {
		c.failf(EndpointsStay, "%s took out %s", w, e)
	}
}

// checkNEGStatus judges a new status annotation. A group may have gone a moment ago, before the controller could know.
func (c *checker) checkNEGStatus(before, after wish) {
	if before.Annotations[NEGStatusKey] == after.Annotations[NEGStatusKey] || c.sharedTampered() {
		return
	}
	status := after.negStatus()
	for _, name := range status.Groups {
		for _, zone := range status.Zones {
			isIt := func(link string) bool { return strings.HasSuffix(link, "/"+zone+"/networkEndpointGroups/"+name) }
			if !slices.ContainsFunc(slices.Concat(c.cloud.links(), c.negs.existed.UnsortedList()), isIt) {
				c.failf(NEGsExist, "%s lists %s in %s", after.Name, name, zone)
			}
		}
	}
}

// proxyRanges returns where the proxies send from over IPv4.
func (c *checker) proxyRanges() []string {
	ranges := filter(c.l7Ranges, func(text string) bool { return prefixOf(text).Addr().Is4() })
	for _, subnet := range c.cloud.Subnetworks {
		if c.servesNEGs && (strings.HasSuffix(subnet.Purpose, "_MANAGED_PROXY") || subnet.Purpose == "INTERNAL_HTTPS_LOAD_BALANCER") {
			ranges = append(ranges, subnet.IpCidrRange)
		}
	}
	return ranges
}

// admitsOnlyEndpoints reports whether f admits only the proxies, only to open and, if it is for pods, to no VM's own address.
func (c *checker) admitsOnlyEndpoints(f *compute.Firewall, open map[string]sets.Set[int]) bool {
	rule := nodesRule
	if strings.HasPrefix(f.Name, podsRule) {
		rule = podsRule
	}
	reachesVM := len(f.DestinationRanges) == 0 || slices.ContainsFunc(c.cloud.Instances, func(vm *compute.Instance) bool {
		return anyContains(f.DestinationRanges, netip.MustParseAddr(vm.NetworkInterfaces[0].NetworkIP))
	})
	return within(f.SourceRanges, c.proxyRanges()) && (rule == nodesRule || !reachesVM) &&
		admitsOnly(f, func(p port) bool { return p.protocol == "TCP" && open[rule].Has(p.number) })
}

// standaloneNEGs sees that the groups, the status annotations and the firewall rules are what the Services ask for.
func (a *audit) standaloneNEGs() {
	if !a.servesNEGs {
		return
	}
	for _, group := range filter(a.cloud.NetworkEndpointGroups, a.isStandalone) {
		wanted, asked := a.wantedIn(group)
		if have := endpointsIn(group); !have.Equal(wanted) {
			a.addf(MatchesSpec, "%s has %v, not %v", gcesim.KeyOf(group.SelfLink), have.UnsortedList(), wanted.UnsortedList())
		}
		if asked || a.cloud.isBackend(group.SelfLink) {
			a.needed.Insert(group.SelfLink)
		}
	}
	open := map[string]sets.Set[int]{}
	for _, s := range filter(a.subjects, func(s *subject) bool { return !s.gone }) {
		var exposed map[int32]string
		if s.latest.Annotations[NEGKey] != "" {
			exposed = a.exposedPorts(s.latest)
		}
		if listed := s.latest.negStatus().Groups; len(listed) != len(exposed) {
			a.addf(MatchesSpec, "%s lists %v for ports %v", s.latest.Name, listed, exposed)
		}
		for number, name := range exposed {
			for rule, numbers := range a.exposedPort(s.latest, number, name) {
				open[rule] = numbers.Union(open[rule])
			}
		}
	}
	for _, f := range filter(a.cloud.Firewalls, isNEGFirewall) {
		if a.admitsOnlyEndpoints(f, open) {
			a.needed.Insert(f.SelfLink)
		}
	}
}

func (c cloud) isBackend(group string) bool {
	return slices.ContainsFunc(slices.Concat(c.BackendServices, c.GlobalBackendServices), func(s *compute.BackendService) bool {
		return slices.ContainsFunc(s.Backends, func(b *compute.Backend) bool { return b.Group == group })
	})
}

// exposedPort returns the ports that each kind of rule has to open.
func (a *audit) exposedPort(w wish, number int32, name string) map[string]sets.Set[int] {
	wanted, open := a.endpointsFor(w, number, a.usesNodes(w))
	status, zones := w.negStatus(), sets.New[string]()
	for vm := range a.nodes() {
		zones.Insert(path.Base(a.cloud.vm(vm).Zone))
	}
	for e := range wanted {
		zones.Insert(path.Base(a.cloud.vm(e.vm).Zone))
		for _, text := range a.proxyRanges() {
			if !a.cloud.admits(prefixOf(text).Addr(), e.address.Addr(), port{"TCP", int(e.address.Port())}) {
				a.addf(MatchesSpec, "%s of %s is closed to the proxies in %s", e, w.Name, text)
			}
		}
	}
	// The annotation may ask for further zones, or be unreadable and so keep those that it had.
	asksForMore := strings.Contains(w.Annotations[NEGKey], `"zones"`) || w.Annotations[NEGKey] == unreadableNEGs
	if listed := sets.New(status.Zones...); !listed.IsSuperset(zones) || !asksForMore && !listed.Equal(zones) {
		a.addf(MatchesSpec, "%s lists zones %v, not %v", w.Name, status.Zones, sets.List(zones))
	}
	for _, zone := range status.Zones {
		if !slices.ContainsFunc(a.negsOf(w.key()), func(g *gcesim.NetworkEndpointGroup) bool {
			return path.Base(g.Zone) == zone && g.Name == status.Groups[number] && serves(g, number, name)
		}) {
			a.addf(MatchesSpec, "%s lists %q for port %d, which is not its group in %s", w.Name, status.Groups[number], number, zone)
		}
	}
	return open
}

// unreadableNEGs is a value of NEGKey that is no JSON.
const unreadableNEGs = `{"exposed_ports": `
