package proof

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	compute "google.golang.org/api/compute/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/test/gcesim"
)

// cloud answers questions about one state of the simulator as Google's documentation would.
type cloud struct{ gcesim.State }

// backend is a target pool or a backend service.
type backend struct {
	pool    *compute.TargetPool
	service *compute.BackendService
	// members are the VMs that it lists, and groups the links of the groups that it has them through.
	members  sets.Set[string]
	groups   []string
	affinity string
	// check is the link of its health check, which has this port, path and interval.
	check, checkPath         string
	checkPort, checkInterval int64
}

func ipOfRule(rule *compute.ForwardingRule) netip.Addr { return gcesim.IPOf(rule.IPAddress) }

func forwards(rule *compute.ForwardingRule, p port) bool {
	return rule.IPProtocol == p.protocol && (rule.AllPorts || inRanges(append([]string{rule.PortRange}, rule.Ports...), p.number))
}

func inRanges(ranges []string, number int) bool {
	return slices.ContainsFunc(ranges, func(text string) bool {
		first, last := bounds(text)
		return first <= number && number <= last
	})
}

// bounds reads "80" or "80-90". Anything else is the range of port 0, which nobody uses.
func bounds(text string) (first, last int) {
	from, to, _ := strings.Cut(text, "-")
	first, _ = strconv.Atoi(from)
	last, _ = strconv.Atoi(cmp.Or(to, from))
	return first, last
}

func (c cloud) rulesOf(name string) []*compute.ForwardingRule {
	return filter(c.ForwardingRules, func(rule *compute.ForwardingRule) bool { return strings.Contains(rule.Name, name) })
}

func (c cloud) rulesAt(ip netip.Addr) []*compute.ForwardingRule {
	return filter(c.ForwardingRules, func(rule *compute.ForwardingRule) bool { return ipOfRule(rule) == ip })
}

func (c cloud) ruleFor(name string, ip netip.Addr, p port) *compute.ForwardingRule {
	return find(c.ForwardingRules, func(rule *compute.ForwardingRule) bool {
		return strings.Contains(rule.Name, name) && ipOfRule(rule) == ip && forwards(rule, p)
	})
}

func (c cloud) reservation(ip netip.Addr) *compute.Address {
	return find(c.Addresses, func(address *compute.Address) bool { return gcesim.IPOf(address.Address) == ip })
}

// holds reports whether ip is still the project's.
func (c cloud) holds(ip netip.Addr) bool { return c.reservation(ip) != nil || len(c.rulesAt(ip)) > 0 }

func (c cloud) schemeOf(ip netip.Addr) string {
	for _, subnet := range c.Subnetworks {
		if anyContains(filter([]string{subnet.IpCidrRange, subnet.InternalIpv6Prefix}, func(text string) bool { return text != "" }), ip) {
			return internal
		}
	}
	if ip.IsPrivate() { // A legacy network has no subnets.
		return internal
	}
	return external
}

func (c cloud) vm(name string) *compute.Instance {
	return find(c.Instances, func(vm *compute.Instance) bool { return vm.Name == name })
}

func (c cloud) backendOf(rule *compute.ForwardingRule) backend {
	b, link := backend{members: sets.New[string]()}, cmp.Or(rule.BackendService, rule.Target)
	var members, checks []string
	if b.pool = find(c.TargetPools, func(pool *compute.TargetPool) bool { return pool.SelfLink == link }); b.pool != nil {
		members, checks, b.affinity = b.pool.Instances, b.pool.HealthChecks, b.pool.SessionAffinity
	}
	if b.service = find(c.BackendServices, func(s *compute.BackendService) bool { return s.SelfLink == link }); b.service != nil {
		checks, b.affinity = b.service.HealthChecks, b.service.SessionAffinity
		for _, entry := range b.service.Backends {
			b.groups, members = append(b.groups, entry.Group), append(members, c.membersOf(entry.Group)...)
		}
	}
	for _, member := range members {
		b.members.Insert(path.Base(member))
	}
	if len(checks) > 0 {
		c.readCheck(&b, checks[0])
	}
	return b
}

func (c cloud) membersOf(link string) []string {
	if group := find(c.InstanceGroups, func(g *gcesim.InstanceGroup) bool { return g.SelfLink == link }); group != nil {
		return group.Instances
	}
	var members []string
	if group := find(c.NetworkEndpointGroups, func(g *gcesim.NetworkEndpointGroup) bool { return g.SelfLink == link }); group != nil {
		for _, endpoint := range group.Endpoints {
			members = append(members, endpoint.Instance)
		}
	}
	return members
}

func (c cloud) readCheck(b *backend, link string) {
	b.check = link
	if check := find(c.HTTPHealthChecks, func(check *compute.HttpHealthCheck) bool { return check.SelfLink == link }); check != nil {
		b.checkPort, b.checkPath, b.checkInterval = check.Port, check.RequestPath, check.CheckIntervalSec
		return
	}
	check := find(slices.Concat(c.HealthChecks, c.RegionHealthChecks), func(check *compute.HealthCheck) bool { return check.SelfLink == link })
	if check == nil { // Packets can still follow a backend whose check has been deleted.
		return
	}
	if http := check.HttpHealthCheck; http != nil {
		b.checkPort, b.checkPath, b.checkInterval = http.Port, http.RequestPath, check.CheckIntervalSec
	}
}

// admits reports whether the firewalls let a packet reach a node. The lowest priority wins, and deny wins a tie.
func (c cloud) admits(from, to netip.Addr, p port) bool {
	allow, deny := int64(1<<16), int64(1<<16)
	for _, f := range c.Firewalls {
		if f.Disabled || len(f.TargetTags) > 0 && !slices.Contains(f.TargetTags, NodeTag) ||
			!anyContains(f.SourceRanges, from) || len(f.DestinationRanges) > 0 && !anyContains(f.DestinationRanges, to) {
			continue
		}
		if slices.ContainsFunc(f.Allowed, func(a *compute.FirewallAllowed) bool { return matches(a.IPProtocol, a.Ports, p) }) {
			allow = min(allow, f.Priority)
		}
		if slices.ContainsFunc(f.Denied, func(d *compute.FirewallDenied) bool { return matches(d.IPProtocol, d.Ports, p) }) {
			deny = min(deny, f.Priority)
		}
	}
	return allow < deny
}

func matches(protocol string, ranges []string, p port) bool {
	return (protocol == "all" || strings.EqualFold(protocol, p.protocol)) && (len(ranges) == 0 || inRanges(ranges, p.number))
}

// denies reports whether a deny rule of the named load balancer covers ip.
func (c cloud) denies(name string, ip netip.Addr) bool {
	return slices.ContainsFunc(c.Firewalls, func(f *compute.Firewall) bool {
		return strings.Contains(f.Name, name) && len(f.Denied) > 0 && !f.Disabled && anyContains(f.DestinationRanges, ip)
	})
}

// flow is a client's connections to one port of a load balancer.
type flow struct {
	client, ip netip.Addr
	port       port
}

func (f flow) String() string { return fmt.Sprintf("%s port %s from %s", f.ip, f.port, f.client) }

// obstacle returns what keeps the named load balancer from serving a flow, or "".
func (c cloud) obstacle(name string, f flow) string {
	rule := c.ruleFor(name, f.ip, f.port)
	if rule == nil {
		return "no forwarding rule"
	}
	switch b := c.backendOf(rule); {
	case !c.admits(f.client, f.ip, f.port):
		return "no open firewall"
	case b.check != "" && !c.admits(prober(rule), f.ip, port{"TCP", int(b.checkPort)}):
		return noProbes
	case !slices.ContainsFunc(b.members.UnsortedList(), func(vm string) bool { return c.vm(vm) != nil }):
		return noVM
	}
	return ""
}

const (
	noProbes = "no open firewall for its health probes"
	noVM     = "no VM"
)

// prober returns an address that probes for rule come from.
func prober(rule *compute.ForwardingRule) netip.Addr {
	switch {
	case ipOfRule(rule).Is4():
		return netip.MustParseAddr("35.191.0.1")
	case rule.LoadBalancingScheme == internal:
		return netip.MustParseAddr("2600:2d00:1:b029::1")
	}
	return netip.MustParseAddr("2600:1901:8001::1")
}

func probeRanges() []string {
	return []string{"35.191.0.0/16", "130.211.0.0/22", "209.85.152.0/22", "209.85.204.0/22", "2600:2d00:1:b029::/64", "2600:1901:8001::/48"}
}

// links returns the link of every load balancer resource.
func (c cloud) links() []string {
	return slices.Concat(
		linksOf(c.Addresses, func(r *compute.Address) string { return r.SelfLink }),
		linksOf(c.BackendServices, func(r *compute.BackendService) string { return r.SelfLink }),
		linksOf(c.Firewalls, func(r *compute.Firewall) string { return r.SelfLink }),
		linksOf(c.ForwardingRules, func(r *compute.ForwardingRule) string { return r.SelfLink }),
		linksOf(slices.Concat(c.HealthChecks, c.RegionHealthChecks), func(r *compute.HealthCheck) string { return r.SelfLink }),
		linksOf(c.HTTPHealthChecks, func(r *compute.HttpHealthCheck) string { return r.SelfLink }),
		linksOf(c.InstanceGroups, func(r *gcesim.InstanceGroup) string { return r.SelfLink }),
		linksOf(c.NetworkEndpointGroups, func(r *gcesim.NetworkEndpointGroup) string { return r.SelfLink }),
		linksOf(c.TargetPools, func(r *compute.TargetPool) string { return r.SelfLink }),
	)
}

func linksOf[T any](resources []T, link func(T) string) []string {
	links := make([]string, len(resources))
	for i, r := range resources {
		links[i] = link(r)
	}
	return links
}
