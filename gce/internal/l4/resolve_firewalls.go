package l4

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	computev1 "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/firewall"
	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/ports"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

const maxTargetTags = 70

// resolveFirewalls returns the rules that admit clients and probes to one address, in that order, and then
// the one that denies the rest, if there is to be one.
func (r *resolver) resolveFirewalls(m *Model, f *Frontend) ([]Firewall, error) {
	if !r.cluster.ManageFirewalls {
		return nil, nil
	}
	if untagged := r.Nodes.Untagged; len(untagged) > 0 {
		r.Report(diag.Warningf(diag.NodesSkipped, "The firewall rules do not reach VMs %s, which have none of the network tags [%s].",
			diag.List(untagged), diag.List(r.Nodes.Tags)).WithFix("Tag them, or correct node-tags in gce.conf."))
	}
	clients, clientsErr := r.clientFirewall(m.Scheme, f)
	probes, probesErr := r.firewall(AdmitProbes, f.Family, r.probeFirewall(m, f), r.probeSources(m.Scheme, f.Family))
	if err := cmp.Or(clientsErr, probesErr); err != nil || !r.denies(m.Scheme, f.Family) {
		return []Firewall{clients, probes}, err
	}
	deny, err := r.resolveDeny(f, clients.Manual || probes.Manual)
	return append([]Firewall{clients, probes}, deny...), err
}

// hasFailedWrite reports whether a write has failed that this reconcile will not try again.
func (e *existing) hasFailedWrite() bool {
	return slices.ContainsFunc(e.Rejected, func(rejection plan.Rejection) bool { return rejection.Code != "" })
}

// firewallsOfDroppedFamilies closes a family that the Service no longer has. Its rules are otherwise pruned once the
// rest of the edit stands, which the cloud may hold up for good.
func (r *resolver) firewallsOfDroppedFamilies() []Firewall {
	var closed []Firewall
	for _, family := range spec.AllFamilies() {
		ref := r.cluster.ref(resource.Firewall, r.name.ClientFirewall(family))
		if r.hasFailedWrite() && r.ownRefs.Has(ref) && !slices.Contains(r.spec.Families, family) {
			closed = append(closed, Firewall{Ref: ref, Manual: r.isManual(ref)})
		}
	}
	return closed
}

// clientFirewall admits only the ports that are the Service's, on an address that it holds or is about to.
func (r *resolver) clientFirewall(scheme spec.Scheme, f *Frontend) (Firewall, error) {
	rule := r.addressFirewall(f, r.name.ClientFirewall(f.Family))
	have := r.get(resource.Firewall, rule.Name)
	// The rule moves only after the old forwarding rules have gone. If the cloud holds that up, it still narrows.
	if f.isMoving() && r.hasFailedWrite() && have != nil && r.isOurs(have) && r.canPatch(have) && !r.isManual(have.Ref) {
		if narrowed := r.narrow(have); narrowed == nil || len(firewall.Changes(have.Firewall, narrowed)) > 0 {
			return Firewall{Ref: have.Ref, Rule: narrowed}, nil
		}
	}
	open := maps.Clone(r.spec.Ports)
	for _, wait := range f.Waiting {
		open[wait.Protocol] = open[wait.Protocol].Minus(wait.Ports)
	}
	rule.Allowed = firewall.Allow(open)
	rule.Priority = r.allowPriority(scheme, f, rule.Name)
	sources := f.Family.Filter(r.spec.Sources)
	if len(sources) == 0 {
		r.Report(diag.Warningf(diag.FamilyClosed,
			"No client can connect over %s, because the source ranges list none of that family.", f.Family).
			WithFix("Add one, or remove the family from spec.ipFamilies."))
	}
	// An address that is only asked for may be a node's own, and then never comes to be the Service's.
	unheld := have != nil && !r.isOn(f.IP) && r.reservationOf(f.IP) == nil
	// The rule may also still be for an earlier address, which has been released.
	if len(rule.Allowed) == 0 || unheld && (firewall.IsOnlyFor(have.Firewall, f.IP) || r.hasFailedWrite() && !f.isMoving()) {
		sources = nil
	}
	return r.firewall(AdmitClients, f.Family, rule, sources)
}

// firewall completes rule, which has at least a name, for the Model.
func (e *existing) firewall(
	purpose FirewallPurpose, family spec.Family, rule *computev1.Firewall, sources []netip.Prefix,
) (Firewall, error) {
	f := Firewall{Ref: e.cluster.ref(resource.Firewall, rule.Name), Purpose: purpose, Family: family}
	have := e.State.Get(f.Ref)
	// Compute Engine reads no sources as everyone, and no tags as every VM.
	if len(sources) == 0 {
		f.Manual = have != nil && e.isManual(f.Ref)
		return f, nil
	}
	rule.Network = e.cluster.Network.URL()
	rule.SourceRanges = xslices.Map(sources, netip.Prefix.String)
	rule.TargetTags = sets.List(sets.New(slices.Concat(rule.TargetTags, e.Nodes.Tags, e.tagsDuringOutage(have))...))
	if len(rule.TargetTags) == 0 && have != nil {
		rule.TargetTags = have.Firewall.TargetTags
	}
	f.Rule = rule
	f.Manual = e.isManual(f.Ref) && (have == nil || !e.canPatch(have) || len(firewall.Changes(have.Firewall, rule)) > 0)
	return f, e.checkTags(rule.TargetTags)
}

// isManual reports whether the host project of a Shared VPC has refused a write to a firewall rule.
func (e *existing) isManual(ref resource.Ref) bool {
	return e.cluster.SharedVPC() && e.Rejected.Any(func(w resource.Write) bool { return w.Ref == ref }, diag.PermissionDenied)
}

func (e *existing) canPatch(o *resource.Object) bool {
	return resource.ParseRef(o.Firewall.Network) == e.cluster.Network && o.Firewall.Direction != "EGRESS"
}

func (e *existing) checkTags(tags []string) error {
	switch {
	case len(tags) > maxTargetTags:
		return diag.Invalidf("the nodes have %d different tags, and a firewall rule can target %d", len(tags), maxTargetTags).
			WithFix("give them one in common, and set node-tags in gce.conf")
	case len(tags) > 0:
		return nil
	case len(e.Nodes.Untagged) == 0:
		return diag.Invalidf("there is no node to take the firewall's target tag from").
			WithFix("add a node that has no label %s, or set node-tags in gce.conf", v1.LabelNodeExcludeBalancers)
	}
	return diag.Invalidf("firewall rules need a target tag, and VMs %s have no network tag that begins their name",
		diag.List(e.Nodes.Untagged)).
		WithFix("give them one, or set node-tags in gce.conf to a tag that they have")
}

// addressFirewall starts a rule of the Service's own that is limited to the frontend's address.
func (r *resolver) addressFirewall(f *Frontend, name string) *computev1.Firewall {
	rule := &computev1.Firewall{
		Name:              name,
		Description:       r.cluster.ID.Describe(naming.Description{Service: r.key.String(), IP: ipText(f.IP)}),
		DestinationRanges: []string{ipText(f.IP)},
	}
	// A tag stays for as long as the backends have VMs that may need it.
	if have := r.get(resource.Firewall, name); have != nil &&
		!sets.New(r.Nodes.Tags...).HasAll(have.Firewall.TargetTags...) && r.backendsHaveRemovedNodes(nil) {
		rule.TargetTags = have.Firewall.TargetTags
		if r.backendsHaveRemovedNodes(r.Nodes.Draining) {
			r.Recheck(drainPoll)
		}
	}
	return rule
}

// backendsHaveRemovedNodes reports whether VMs that are no longer nodes, other than except, are still backends.
func (r *resolver) backendsHaveRemovedNodes(except sets.Set[resource.VM]) bool {
	present := nodes.VMs(r.Nodes.Nodes).Union(except)
	hasRemoved := func(ref resource.Ref) bool {
		o := r.State.Get(ref)
		return o != nil && r.isOurs(o) && !present.IsSuperset(o.Members)
	}
	return present.Len() > 0 && slices.ContainsFunc(r.backends(), func(o *resource.Object) bool {
		return hasRemoved(o.Ref) || slices.ContainsFunc(o.Uses, hasRemoved)
	})
}

func (r *resolver) probeFirewall(m *Model, f *Frontend) *computev1.Firewall {
	check := m.HealthCheck
	rule := &computev1.Firewall{
		Name:        r.name.ProbeFirewall(m.Scheme, f.Family),
		Description: r.cluster.ID.Describe(naming.Description{}),
	}
	shared := r.cluster.IsShared(check.Ref)
	if shared {
		rule.Name = naming.SharedCheck(check.Ref.Name).ProbeFirewall(m.Scheme, f.Family)
	}
	have := r.get(resource.Firewall, rule.Name)
	switch {
	case m.Scheme == spec.Internal:
	case !shared:
		rule = r.addressFirewall(f, rule.Name)
	default:
		// Like upstream's, the shared rule starts out limited to its first user's address. With a second user
		// it covers all addresses, as the internal one always does: listing each would cost every Service a write.
		rule.Description = r.cluster.ID.Describe(naming.Description{UpstreamCluster: r.cluster.ID})
		if have == nil || firewall.IsOnlyFor(have.Firewall, f.IP) {
			rule.DestinationRanges = []string{ipText(f.IP)}
		}
	}
	open := ports.Of(check.Port)
	if have != nil && check.OldPort != 0 && f.Live { // While the check moves, the port that it leaves stays open.
		open = open.Union(firewall.Allowed(have.Firewall)[ports.TCP].Intersect(ports.Of(check.OldPort)))
	}
	rule.Allowed = firewall.Allow(ports.ByProtocol{ports.TCP: open})
	rule.Priority = r.allowPriority(m.Scheme, f, rule.Name)
	return rule
}

// probeSources returns the configured ranges of family. The flag's default lists no IPv6 range, so without
// one Google's published range applies.
func (r *resolver) probeSources(scheme spec.Scheme, family spec.Family) []netip.Prefix {
	sources := family.Filter(r.cluster.ProbeRanges)
	switch {
	case len(sources) > 0 || family == spec.IPv4:
		return sources
	case scheme == spec.Internal:
		return []netip.Prefix{netip.MustParsePrefix("2600:2d00:1:b029::/64")}
	}
	return []netip.Prefix{netip.MustParsePrefix("2600:1901:8001::/48")}
}
