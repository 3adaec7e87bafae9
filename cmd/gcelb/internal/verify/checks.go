package verify

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/flags"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/xslices"
)

// check is one load balancer that is created, edited by each step in turn, and deleted.
type check struct {
	name    string
	scheme  scheme
	backend flags.Backend
	// prepare, if set, changes the Service before it is created.
	prepare edit
	// serves is the row that its creation tries. By default that is its scheme's.
	serves Row
	steps  []step
	// unfit says why this cluster, or this caller, cannot have the check.
	unfit string
}

// step is one edit.
type step struct {
	name string
	edit edit
	// relies is broken if the edit is refused, or is carried out in another way. By default it is EditsApply.
	relies Row
	// traffic is broken by a gap that no event announces. By default it is EditsHaveNoGap.
	traffic Row

	// hasGap and movesAddress are as docs/guarantees.md says of the edit.
	hasGap, movesAddress bool
	// keepsConnections is set if the rule and the backend stay, so that open connections have to survive.
	keepsConnections bool
	// closes is set if the caller gets no answer afterwards.
	closes bool
	// timed is set if the edit is one write, whose lag is the evidence on WritesActAtOnce.
	timed bool

	// confirm, if set, waits for what the edit should lead to, besides a load balancer that matches the Service.
	confirm func(context.Context, *trial) error
	// fault, if set, says what shows that the edit was carried out in another way.
	fault func(before, after admin.Rule) string
	// unfit is as for a check. The later steps are still tried.
	unfit string
}

var checks = []struct {
	name  string
	build func(*Plan) check
}{
	{"ports", portsCheck}, {"backends", backendsCheck}, {"internal", internalCheck}, {"policy", policyCheck},
	{"affinity", affinityCheck}, {"firewall", firewallCheck}, {"addresses", addressesCheck}, {"draining", drainingCheck},
	{"ipv6", ipv6Check}, {"windows", windowsCheck},
}

// CheckNames returns the names of all checks.
func CheckNames() []string {
	var names []string
	for _, c := range checks {
		names = append(names, c.name)
	}
	return names
}

// addRule is an edit that puts a second forwarding rule on the address.
func addRule(name string, p v1.ServicePort) step {
	return step{name: name, edit: withPorts(p), relies: RulesShareAddress, traffic: AddedRuleIsHarmless, keepsConnections: true}
}

func portsCheck(p *Plan) check {
	second := port(v1.ProtocolTCP, FirstPort+1)
	nameAddress := func(s *v1.Service) {
		for _, ingress := range s.Status.LoadBalancer.Ingress {
			s.Spec.LoadBalancerIP = ingress.IP
		}
	}
	recreate := all(annotate(portChangeKey, string(flags.RecreatePortChange)), withPorts(second))
	return check{scheme: external, backend: flags.ClassicBackend, unfit: p.notPublic, steps: []step{
		addRule("add a port", second),
		{name: "remove that port", edit: withPorts(), keepsConnections: true},
		{name: "label it, and name its address", edit: all(annotate(labelsKey, testLabel+"=true"), nameAddress), keepsConnections: true},
		{name: "add a port by recreating the rule", edit: recreate, hasGap: true},
	}}
}

func backendsCheck(p *Plan) check {
	return check{scheme: external, backend: flags.ClassicBackend, unfit: p.notPublic, steps: []step{
		{name: "move to neg", edit: moveTo(flags.NEGBackend), relies: RetargetToBackendService, traffic: RetargetIsSeamless},
		addRule("add UDP", port(v1.ProtocolUDP, FirstPort)),
		{name: "drop UDP", edit: withPorts(), keepsConnections: true},
		{name: "move to classic", edit: moveTo(flags.ClassicBackend), hasGap: true},
	}}
}

func internalCheck(p *Plan) check {
	c := check{scheme: internal, backend: flags.ClassicBackend}
	var noGroups string
	if !p.options.Controller.ServeUnclassed {
		c.backend, noGroups = flags.NEGBackend, "without --serve-unclassed the controller uses no instance groups"
	}
	swap := func(backend flags.Backend) step {
		return step{
			name: "move to " + string(backend), edit: moveTo(backend), relies: GroupKindsAreSwapped, unfit: noGroups,
			fault: func(before, after admin.Rule) string {
				return when(before.Target.ID != after.Target.ID, "the controller had to build another backend service")
			},
		}
	}
	c.steps = []step{
		{name: "allow global access", edit: annotate(globalAccessKey, "true"), relies: GlobalAccessIsPatched},
		swap(flags.NEGBackend), swap(flags.ClassicBackend),
		addRule("add a port", port(v1.ProtocolTCP, FirstPort+1)),
	}
	return c
}

func policyCheck(p *Plan) check {
	return check{scheme: external, backend: flags.ClassicBackend, unfit: cmp.Or(p.notPublic, p.noPackets()), steps: []step{
		{name: "change to Local", edit: withPolicy(v1.ServiceExternalTrafficPolicyLocal), hasGap: true, confirm: awaitClientAddress},
		{name: "change to Cluster", edit: withPolicy(v1.ServiceExternalTrafficPolicyCluster), traffic: UncheckedPoolServes},
		{name: "tune the health check", edit: annotate(intervalKey, "5s"), traffic: UncheckedPoolServes},
	}}
}

func affinityCheck(p *Plan) check {
	turnOn := func(s *v1.Service) { s.Spec.SessionAffinity = v1.ServiceAffinityClientIP }
	return check{scheme: external, backend: flags.ClassicBackend, unfit: p.notPublic, steps: []step{
		{name: "turn affinity on", edit: turnOn, relies: RetargetToPool, traffic: RetargetIsSeamless},
	}}
}

func firewallCheck(p *Plan) check {
	between, last := port(v1.ProtocolTCP, FirstPort+1), port(v1.ProtocolTCP, LastPort)
	addSource := func(s *v1.Service) {
		s.Spec.LoadBalancerSourceRanges = append(s.Spec.LoadBalancerSourceRanges, otherUnusedSource.String())
	}
	shutOut := func(s *v1.Service) { s.Spec.LoadBalancerSourceRanges = []string{otherUnusedSource.String()} }
	c := check{scheme: external, backend: flags.ClassicBackend, prepare: withPorts(last), unfit: cmp.Or(p.notPublic, p.noPackets())}
	c.steps = []step{
		{name: "open a port that the rule covers", edit: withPorts(between, last), keepsConnections: true, timed: true},
		{name: "add a source range", edit: addSource, keepsConnections: true},
		{name: "shut the caller out", edit: shutOut, relies: OthersAreShutOut, closes: true, confirm: awaitSilence},
	}
	return c
}

// addressesCheck changes the scheme, which builds a backend service while the old one still has the groups. A selector
// of all nodes gives it groups of its own. With shared ones, the controller would get round a refusal and leave no trace.
func addressesCheck(p *Plan) check {
	toExternal := annotate(typeKey, string(external))
	return check{
		scheme: internal, backend: flags.NEGBackend, prepare: annotate(selectorKey, v1.LabelOSStable), unfit: p.notPublic,
		steps: []step{
			{name: "make it external", edit: toExternal, hasGap: true, movesAddress: true, relies: NEGServesBothSchemes},
			{name: "change its tier", edit: annotate(tierKey, "Standard"), hasGap: true, movesAddress: true},
		},
	}
}

// drainingCheck has a node selector, and so groups of its own. Shared ones would give its timeout to other Services.
func drainingCheck(p *Plan) check {
	pair := p.twoNodes()
	d := &drain{timeout: p.drainingTimeout()}
	remove, add := all(d.begin, onNodes(pair[:len(pair)/2]...)), all(d.resume, onNodes(pair...))
	return check{
		scheme: p.eitherScheme(), backend: flags.NEGBackend, unfit: when(len(pair) < 2, "it needs two ready nodes"),
		prepare: all(onNodes(pair...), annotate(drainingKey, fmt.Sprint(int(d.timeout.Seconds())))),
		steps: []step{
			{name: "remove a node", edit: remove, relies: DrainsCanBeResumed, confirm: d.awaitListed},
			{name: "add it while it drains", edit: add, relies: DrainingGroupTakesMembers, confirm: d.awaitCancelled},
		},
	}
}

func ipv6Check(p *Plan) check {
	c := check{scheme: external, backend: flags.NEGBackend, steps: []step{
		{
			name: "add IPv6", edit: withFamilies(v1.IPFamilyPolicyRequireDualStack, v1.IPv4Protocol, v1.IPv6Protocol),
			relies: IPv6Serves, keepsConnections: true,
		},
		{name: "drop IPv6", edit: withFamilies(v1.IPFamilyPolicySingleStack, v1.IPv4Protocol), keepsConnections: true},
	}}
	usable := xslices.Filter(p.network.Subnets, func(s admin.Subnet) bool {
		return s.IPv6.IsValid() && (s.InternalIPv6 || p.notPublic == "")
	})
	switch {
	case !slices.ContainsFunc(p.nodes, hasIPv6):
		c.unfit = "no node has an IPv6 address"
	case len(usable) == 0:
		c.unfit = "no subnet has an IPv6 range that it may use"
	default:
		c.prepare = annotate(subnetKey, usable[0].Name)
		if usable[0].InternalIPv6 {
			c.scheme = internal
		}
	}
	return c
}

func windowsCheck(p *Plan) check {
	return check{
		scheme: p.eitherScheme(), backend: flags.NEGBackend, serves: WindowsServes,
		prepare: annotate(selectorKey, v1.LabelOSStable+"="+string(v1.Windows)),
		unfit:   when(!slices.ContainsFunc(p.nodes, isWindows), "no Windows node can be a backend"),
	}
}

// when returns text if condition holds.
func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// creation returns the first step of the check.
func (c check) creation() step {
	serves := ExternalServes
	if c.scheme == internal {
		serves = InternalServes
	}
	return step{name: "create", relies: cmp.Or(c.serves, serves)}
}

func (s step) reliesOn() Row   { return cmp.Or(s.relies, EditsApply) }
func (s step) trafficRow() Row { return cmp.Or(s.traffic, EditsHaveNoGap) }

// rows returns all that the step bears on.
func (s step) rows() []Row {
	switch {
	case s.relies == DeletionLeavesNothing:
		return []Row{s.relies}
	case s.edit == nil:
		return []Row{s.relies, FirewallIsNoWider}
	}
	rows := []Row{s.reliesOn(), s.trafficRow(), AddressIsKept, PortsStayOpen, FirewallIsNoWider}
	if s.timed {
		rows = append(rows, WritesActAtOnce)
	}
	return rows
}

// isPublic reports whether the load balancer is external at any time.
func (c check) isPublic() bool {
	return c.scheme == external || slices.ContainsFunc(c.steps, func(s step) bool { return s.movesAddress })
}
