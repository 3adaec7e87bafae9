package lab

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"

	"github.com/gcelb/gcelb/test/gcesim"
)

// Resource is a one-line account of a load balancer resource.
type Resource struct {
	Key gcesim.Key
	// Kind is in plain words, such as "forwarding rule".
	Kind    string
	Summary string
}

// Describe lists the load balancer resources, from the front end to the back.
func Describe(state gcesim.State) []Resource {
	var all []Resource
	add := func(link, kind, format string, args ...any) {
		all = append(all, Resource{gcesim.KeyOf(link), kind, fmt.Sprintf(format, args...)})
	}
	for _, a := range state.Addresses {
		add(a.SelfLink, "address", "%s, %s", a.Address, strings.ToLower(cmp.Or(a.AddressType, "external")))
	}
	for _, r := range state.ForwardingRules {
		add(r.SelfLink, "forwarding rule", "%s %s:%s", r.IPAddress, strings.ToLower(r.IPProtocol), rulePorts(r))
	}
	for _, f := range state.Firewalls {
		add(f.SelfLink, "firewall", "%s from %s to %s", firewallAction(f), abridge(f.SourceRanges, "ranges"), cmp.Or(commas(f.DestinationRanges), "any"))
	}
	for _, p := range state.TargetPools {
		add(p.SelfLink, "target pool", "%s; %s", abridge(names(p.Instances), "VMs"), checkedBy(p.HealthChecks))
	}
	for _, s := range state.BackendServices {
		add(s.SelfLink, "backend service", "%s; %s", count(len(s.Backends), "group"), checkedBy(s.HealthChecks))
	}
	for _, g := range state.InstanceGroups {
		add(g.SelfLink, "instance group", "%s: %s", path.Base(g.Zone), abridge(names(g.Instances), "VMs"))
	}
	for _, g := range state.NetworkEndpointGroups {
		add(g.SelfLink, "endpoint group", "%s: %s", path.Base(g.Zone), count(len(g.Endpoints), "endpoint"))
	}
	for _, c := range state.HTTPHealthChecks {
		add(c.SelfLink, "legacy check", "GET :%d%s", c.Port, c.RequestPath)
	}
	for _, c := range slices.Concat(state.HealthChecks, state.RegionHealthChecks) {
		if http := c.HttpHealthCheck; http != nil {
			add(c.SelfLink, "health check", "GET :%d%s", http.Port, http.RequestPath)
		} else {
			add(c.SelfLink, "health check", "%s", c.Type)
		}
	}
	return all
}

func rulePorts(r *compute.ForwardingRule) string {
	if first, last, _ := strings.Cut(r.PortRange, "-"); first == last {
		return cmp.Or(first, commas(r.Ports), "all")
	}
	return r.PortRange
}

func firewallAction(f *compute.Firewall) string {
	var parts []string
	for _, allowed := range f.Allowed {
		parts = append(parts, "allow "+strings.TrimSuffix(allowed.IPProtocol+":"+commas(allowed.Ports), ":"))
	}
	for _, denied := range f.Denied {
		parts = append(parts, "deny "+strings.TrimSuffix(denied.IPProtocol+":"+commas(denied.Ports), ":"))
	}
	return strings.Join(parts, ", ")
}

func checkedBy(links []string) string {
	if len(links) == 0 {
		return "no check"
	}
	return "check " + commas(names(links))
}

// abridge lists a few items, and counts more than that.
func abridge(items []string, plural string) string {
	const few = 3
	if len(items) == 0 || len(items) > few {
		return fmt.Sprint(len(items), " ", plural)
	}
	return commas(items)
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

func names(links []string) []string {
	var all []string
	for _, link := range links {
		all = append(all, path.Base(link))
	}
	return all
}

func commas(items []string) string { return strings.Join(items, ",") }
