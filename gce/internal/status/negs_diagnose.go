package status

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/gcelb/gcelb/gce/internal/firewall"
	"github.com/gcelb/gcelb/gce/internal/neg"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/ports"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/gce/internal/session"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

// Where Google says that the probes of proxy load balancers come from, and the requests of the global ones.
var (
	l7Probes    = []netip.Prefix{netip.MustParsePrefix("35.191.0.0/16")}
	l7FrontEnds = []netip.Prefix{l7Probes[0], netip.MustParsePrefix("130.211.0.0/22")}
)

func (t *trace) checkEndpoints(port *negPort) fault {
	switch {
	case len(port.groups) == 0:
		return fatalf(admin.NotReconciled, "The NEGs of port %d do not exist. %s", port.number, whyNEGsLag(port.plan))
	case len(t.endpoints) == 0:
		return fatalf(admin.NoPods, "It has no running pod; %s.", t.seePods())
	case len(port.endpoints) == 0 && port.wanted > 0:
		return fatalf(admin.NotReconciled, "The NEGs of port %d have no endpoint. %s", port.number, whyNEGsLag(port.plan))
	case !slices.ContainsFunc(t.endpoints, isUsable) && len(port.withHealth(resource.Healthy)) == 0:
		return fatalf(admin.PodsNotReady, "No pod is ready, although it has some; %s.", t.seePods())
	case len(port.endpoints) == 0:
		return fatalf(admin.PodsNotOnBackends, "Nothing can be an endpoint of port %d; see the warnings, and that a pod has its target port.",
			port.number)
	}
	return fault{}
}

// checkUsers takes a probe as proof of a backend service too, since not all of those can be listed.
func (t *trace) checkUsers(port *negPort) fault {
	unused := xslices.Filter(port.groups, func(group *resource.Object) bool {
		isProbed := func(e negEndpoint) bool { return e.group == group && e.health != resource.NotProbed }
		return group.Endpoints.Len() > 0 && !t.State.Used(group.Ref) && !slices.ContainsFunc(port.endpoints, isProbed)
	})
	if len(unused) == 0 {
		return fault{}
	}
	f := partialf(admin.PodsNotOnBackends, "These NEGs are in no backend service: %s. Add the NEG of every zone to yours.",
		diag.List(xslices.Map(unused, func(group *resource.Object) string { return group.Location + "/" + group.Name })))
	f.fatal = !slices.ContainsFunc(port.endpoints, func(e negEndpoint) bool { return !slices.Contains(unused, e.group) })
	return f
}

func (t *trace) checkEndpointProbes(port *negPort) (f fault) {
	healthy, failing := port.withHealth(resource.Healthy), port.withHealth(resource.Unhealthy)
	if len(healthy) > 0 { // What fails for want of a ready pod is then no fault.
		failing = xslices.Filter(failing, func(e negEndpoint) bool { return t.hasReadyPod(e, port.plan.Model.Mode) })
	}
	blocked, denier := t.blockedEndpoints(failing, l7Probes)
	switch {
	case len(blocked) > 0:
		f = t.explainBlocked(admin.FirewallBlocksProbes, "the probes", blocked, denier)
	case len(failing) > 0:
		f = partialf(admin.ProbesFail, "These fail the backend service's health check: %s. "+
			"Check its path, and that it probes the serving port.", listEndpoints(failing))
	case len(healthy) == 0:
		f = partialf(admin.NotProbed, "No endpoint of port %d has been probed. "+
			"That begins a while after a forwarding rule leads to the backend service.", port.number)
	}
	f.fatal = len(healthy) == 0
	return f
}

func (t *trace) hasReadyPod(e negEndpoint, mode neg.Mode) bool {
	return slices.ContainsFunc(t.endpoints, func(pod endpoint) bool {
		if mode == neg.Pods {
			return pod.ready && slices.Contains(pod.addresses, e.IP.String())
		}
		return pod.ready && (!t.isLocal() || pod.node == t.vmInfo(e.VM).nodeName())
	})
}

// checkProxies finds endpoints that pass their probes, and that a load balancer's requests cannot reach.
func (t *trace) checkProxies(port *negPort) fault {
	healthy := port.withHealth(resource.Healthy)
	for _, user := range t.usersOf(port.groups...) {
		sources := l7FrontEnds
		if user.Kind != resource.GlobalBackendService || user.BackendService.LoadBalancingScheme == "INTERNAL_MANAGED" {
			sources = nil
			for _, subnet := range t.Subnets {
				if subnet.ProxyOnly {
					sources = append(sources, subnet.IPv4)
				}
			}
		}
		// Where the rules are not ours, a firewall policy may admit the proxies, and those cannot be read.
		if blocked, denier := t.blockedEndpoints(healthy, sources); denier != nil || len(blocked) > 0 && t.Cluster.ManageFirewalls {
			return t.explainBlocked(admin.FirewallBlocks, "the proxies of "+user.String(), blocked, denier)
		}
	}
	return fault{}
}

// blockedEndpoints returns those that the firewall keeps one of sources from, and a rule that denies it, if any does.
func (t *trace) blockedEndpoints(endpoints []negEndpoint, sources []netip.Prefix) (blocked []negEndpoint, denier *firewall.Rule) {
	if t.firewallsHidden {
		t.warnFirewallsHidden()
		return nil, nil
	}
	for _, e := range endpoints {
		rules := t.firewalls.To(e.IP, ports.TCP, e.Port).On(t.vmInfo(e.VM).identities)
		for _, source := range sources {
			if admitted, rule := rules.Admit(source, func(allowed netip.Prefix) bool { return allowed.Bits() <= source.Bits() }); !admitted {
				blocked, denier = append(blocked, e), cmp.Or(denier, rule)
				break
			}
		}
	}
	return blocked, denier
}

func (t *trace) explainBlocked(reason admin.Reason, whom string, blocked []negEndpoint, denier *firewall.Rule) fault {
	if denier != nil {
		return partialf(reason, "Firewall rule %s, of priority %d, keeps %s from %s. Narrow that rule, or give it a higher priority number.",
			denier.Name, denier.Priority, whom, listEndpoints(blocked))
	}
	fix := repairedAtResync
	if !t.Cluster.ManageFirewalls {
		fix = "Add one, since firewall-rules-management is Disabled, unless a firewall policy admits them."
	}
	return partialf(reason, "No firewall rule admits %s to %s. %s", whom, listEndpoints(blocked), fix)
}

func listEndpoints(endpoints []negEndpoint) string {
	return diag.List(xslices.Map(endpoints, negEndpoint.String))
}

func checkNEGsReconciled(p *session.NEGPreview) fault {
	if p.Refusal != nil {
		return partialf(admin.NotReconciled, "Its NEGs are not as it asks. %s", whyNEGsLag(p))
	}
	if due := p.Steps.Filter(func(step *plan.Step) bool { return !step.Optional }); len(due) > 0 {
		return partialf(admin.NotReconciled, "Its NEGs are not as it asks; the next write is to %s. %s", due[0], whyNEGsLag(p))
	}
	return fault{}
}

func whyNEGsLag(p *session.NEGPreview) string {
	if p.Refusal != nil {
		return "The controller cannot go on: " + diag.OneLine(p.Refusal)
	}
	return "If this lasts, see the Service's events, and run gcelb doctor."
}
