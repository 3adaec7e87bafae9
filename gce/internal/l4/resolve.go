package l4

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/l4/legacy"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/ports"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
)

// resolver makes the Model of one Service. Its methods take the decisions that they depend on as arguments,
// and return the first error that refuses the Service.
type resolver struct {
	*existing
	plan.Findings
	spec     *spec.Spec
	upstream legacy.Reading
	podNodes sets.Set[string]
	// unmetPublicSelector is Service.UnmetPublicSelector.
	unmetPublicSelector string
	// moved is Service.moved, with what this plan adds.
	moved sets.Set[spec.Family]
	// leavesBackend is set if a backend that exists is replaced, or gets another beside it.
	leavesBackend bool
}

func newResolver(e *existing, s *Service) *resolver {
	return &resolver{
		existing: e, spec: s.Spec, upstream: s.Upstream, podNodes: s.PodNodes, moved: s.moved.Clone(),
		unmetPublicSelector: s.UnmetPublicSelector,
		Findings:            plan.Findings{Diagnostics: slices.Clone(s.Spec.Warnings)},
	}
}

func (r *resolver) resolve() (*Model, error) {
	m := &Model{Local: r.spec.Local(), Labels: r.spec.Labels}
	requested, err := r.requestedAddresses()
	if err != nil {
		return nil, err
	}
	var families []spec.Family
	if m.Placement, families, err = r.resolvePlacement(requested); err != nil {
		return nil, err
	}
	if err := r.checkMeantToBePublic(m.Scheme); err != nil {
		return nil, err
	}
	if err := r.checkMayHaveSecurityPolicy(m.Scheme); err != nil {
		return nil, err
	}
	if families, err = r.resolveKind(m, families); err != nil {
		return nil, err
	}
	for _, family := range spec.AllFamilies() {
		if ip, ok := requested[family]; ok && !slices.Contains(r.spec.Families, family) {
			return nil, diag.Invalidf("the Service asks for address %s, but spec.ipFamilies does not have %s", ip, family)
		}
	}
	targets, err := r.resolveBackends(m)
	if err != nil {
		return nil, err
	}
	for _, family := range families {
		if err := r.addFrontend(m, family, requested[family], targets); err != nil {
			return nil, err
		}
	}
	m.Firewalls = append(m.Firewalls, r.firewallsOfDroppedFamilies()...)
	if m.SecurityPolicy, err = r.resolveSecurityPolicy(m); err != nil {
		return nil, err
	}
	return m, nil
}

// addFrontend adds to the Model the address of family, with its forwarding rules and firewall rules. It adds nothing
// for an IPv6 address that the Service may not have, and can do without.
func (r *resolver) addFrontend(m *Model, family spec.Family, requested netip.Addr, targets map[ports.Protocol]resource.Ref) error {
	f, err := r.resolveAddress(m.Placement, family, requested)
	if err != nil {
		return err
	}
	if why := r.checkMayBePublic(m.Scheme, f); why != nil {
		if family == spec.IPv4 {
			return why
		}
		_, err := r.withoutIPv6(m.Scheme, why)
		return err
	}
	// Only a firewall rule that we write ourselves can close a port that a forwarding rule still has.
	canClosePorts := r.cluster.ManageFirewalls && !r.isManual(r.cluster.ref(resource.Firewall, r.name.ClientFirewall(family)))
	if err := r.resolveRules(m, f, targets, canClosePorts); err != nil {
		return err
	}
	if err := r.checkPortsAreGivenUp(f); err != nil {
		return err
	}
	r.resolveReservation(m.Placement, f, requested.IsValid())
	firewalls, err := r.resolveFirewalls(m, f)
	if err != nil {
		return err
	}
	m.Frontends = append(m.Frontends, f)
	m.Firewalls = append(m.Firewalls, firewalls...)
	return nil
}

// adopted reports whether upstream built any part of the load balancer.
func (r *resolver) adopted() bool { return r.upstream.Built(r.own) }

// selectedNodes returns the nodes that the Service's selector admits.
func (r *resolver) selectedNodes() []nodes.Node {
	if r.spec.NodeSelector == nil {
		return r.Nodes.Nodes
	}
	return nodes.Filter(r.Nodes.Nodes, func(node nodes.Node) bool { return r.spec.NodeSelector.Matches(node.Labels) })
}

// reportIfNoNodes explains why backends stay as they are: removing the last would help nobody.
func (r *resolver) reportIfNoNodes(selected []nodes.Node) {
	if len(selected) == 0 {
		r.Report(diag.Warningf(diag.NoNodes, "There are no available nodes for the load balancer; it keeps the backends that it has.").
			WithFix("Add a node that has no label %s, and that matches any %s.", v1.LabelNodeExcludeBalancers, spec.NodeSelectorKey))
	}
}
