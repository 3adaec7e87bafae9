package l4

import (
	"cmp"
	"net/netip"
	"slices"

	computev1 "google.golang.org/api/compute/v1"

	"github.com/gcelb/gcelb/gce/internal/l4/legacy"
	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
)

// sharedPurpose lets several rules use an internal address. It can be chosen only before the first one does.
const sharedPurpose = "SHARED_LOADBALANCER_VIP"

// requestedAddresses returns the addresses that the Service names.
func (r *resolver) requestedAddresses() (map[spec.Family]netip.Addr, error) {
	requested := map[spec.Family]netip.Addr{}
	for _, name := range r.spec.AddressNames {
		o := r.get(resource.Address, name)
		if o == nil || !o.IP.IsValid() {
			return nil, diag.Invalidf("annotation %s names address %q, which region %s of project %s does not have",
				spec.AddressesKey, name, r.cluster.Region, r.cluster.Project).WithFix("reserve it, or correct the name")
		}
		if !r.inOurNetwork(o) {
			subnet := subnetOf(o)
			return nil, diag.Invalidf("annotation %s names address %q, which is from %s of project %s, and so not in %s",
				spec.AddressesKey, name, subnet, subnet.Project, r.cluster.Network).WithFix("reserve one in the cluster's network")
		}
		family := spec.FamilyOf(o.IP)
		if other, twice := requested[family]; twice && other != o.IP {
			return nil, diag.Invalidf("annotation %s names two %s addresses", spec.AddressesKey, family).
				WithFix("name at most one of each family")
		}
		if r.wouldMoveOnAdoption(o) {
			r.Report(legacy.IgnoredAddress(o.IP))
		} else {
			requested[family] = o.IP
		}
	}
	if ip := r.spec.IP; ip.IsValid() {
		requested[spec.FamilyOf(ip)] = cmp.Or(requested[spec.FamilyOf(ip)], ip)
	}
	return requested, nil
}

// wouldMoveOnAdoption reports whether upstream built the load balancer on an address other than named.
func (r *resolver) wouldMoveOnAdoption(named *resource.Object) bool {
	holders := r.ownOfKind(resource.ForwardingRule, resource.Address)
	// While its rule is being replaced, only the status links the Service to an address that the user reserved.
	if published := r.reservationOf(r.publishedIP(spec.IPv4)); published != nil {
		holders = append(holders, published)
	}
	live := slices.IndexFunc(holders, func(o *resource.Object) bool {
		return o.IP.Is4() && placementOf(o).Scheme == placementOf(named).Scheme
	})
	return live >= 0 && named.IP.Is4() && named.IP != holders[live].IP && named.IP != r.spec.IP && r.adopted()
}

// resolveAddress decides the address of family, and retires the Service's forwarding rules on any other.
func (r *resolver) resolveAddress(p Placement, family spec.Family, requested netip.Addr) (*Frontend, error) {
	f := &Frontend{Family: family, IP: requested, Ports: r.spec.Ports}
	rules := slices.DeleteFunc(r.rules(), func(rule *resource.Object) bool { return spec.FamilyOf(rule.IP) != family })
	holders := slices.Concat(rules, r.inheritedOn(family, resource.ForwardingRule))
	if !requested.IsValid() {
		f.IP = r.heldAddress(p, family, rules)
	} else if err := cmp.Or(r.checkMayJoin(requested), r.checkRequested(p, requested, holders)); err != nil {
		return nil, err
	}
	for _, rule := range rules {
		if mismatch := cmp.Or(p.mismatchOf(rule), otherAddress(rule.IP, f.IP)); mismatch.exists() {
			f.Retired = append(f.Retired, RetiredRule{Ref: rule.Ref, Cause: AddressChanges, Mismatch: mismatch})
			r.moved.Insert(family)
		} else {
			f.Live = true
		}
	}
	if published := r.publishedIP(family); published.IsValid() && len(rules) == 0 {
		r.resolvePublished(p, f, published, requested.IsValid())
	}
	r.retireInheritedRules(f)

	reservation := r.reservationOf(f.IP)
	if reservation == nil && !f.Live {
		// A deny rule has to be there before the forwarding rule, and so needs to know the address.
		outOfQuota := r.reservationRejected(f, diag.QuotaExceeded) && !r.denies(p.Scheme, family)
		f.Ephemeral = outOfQuota || !r.cluster.canReserve(p.Scheme)
	}
	switch {
	case p.Scheme == spec.External:
		f.Shareable = true
	case reservation != nil:
		f.Shareable = reservation.Address.Purpose == sharedPurpose
	default:
		f.Shareable = family == spec.IPv4 && !f.Live && !f.Ephemeral
	}
	return f, nil
}

func otherAddress(have, want netip.Addr) Mismatch {
	if have == want {
		return Mismatch{}
	}
	return Mismatch{"address", have.String(), ipText(want)}
}

// heldAddress returns the address of family that the Service has and can keep, if any.
func (r *resolver) heldAddress(p Placement, family spec.Family, rules []*resource.Object) netip.Addr {
	holders := slices.Clone(rules)
	// In the middle of a move there are two addresses. If both fit, the one that clients know wins.
	if published := r.reservationOf(r.publishedIP(family)); published != nil && r.isOurs(published) {
		holders = append(holders, published)
	}
	holders = append(holders, r.ownOfKind(resource.Address)...)
	holders = slices.Concat(holders, r.inheritedOn(family, resource.ForwardingRule), r.inheritedOn(family, resource.Address))
	if len(rules) == 0 && !r.publishedIP(family).IsValid() {
		holders = append(holders, r.keptForService()...)
	}
	for _, o := range holders {
		if o.IP.IsValid() && spec.FamilyOf(o.IP) == family && p.fits(o) {
			return o.IP
		}
	}
	return netip.Addr{}
}

// resolvePublished decides what becomes of the address in the Service's status when it has no forwarding
// rule, as after a crash in a gap or a deletion by hand: it is taken again, given up, or lost.
func (r *resolver) resolvePublished(p Placement, f *Frontend, published netip.Addr, isRequested bool) {
	mismatch := p.mismatch(published, r.placementOfIP(published, p.Tier))
	if !f.IP.IsValid() && r.holds(published) {
		r.moved.Insert(f.Family) // Its own reservation was passed over, which means that the Service is moving.
	}
	switch {
	case published == f.IP:
	case mismatch.exists():
		f.PreviousIP, f.Mismatch = published, mismatch
	case isRequested:
		f.PreviousIP, f.Mismatch = published, otherAddress(published, f.IP)
	case f.IP.IsValid(), r.moved.Has(f.Family):
	case p.Scheme == spec.Internal && p.Subnet.Excludes(published) && r.reservationOf(published) == nil:
	case r.canRegain(p.Scheme, f.Family, published):
		f.IP = published
	default:
		f.PreviousIP = published
	}
}

// canRegain reports whether a new forwarding rule can have ip.
func (r *resolver) canRegain(scheme spec.Scheme, family spec.Family, ip netip.Addr) bool {
	if reservation := r.reservationOf(ip); reservation != nil {
		// The status of a restored Service may show the address of the original's.
		return r.usedOnlyByServices(reservation) && !r.isAnotherClusters(ip)
	}
	// An internal address can be had again while it is free. An external one is gone for good.
	taken := []diag.Code{diag.ResourceConflict, diag.InvalidConfiguration}
	rejected := r.reservationRejected(&Frontend{Family: family, IP: ip}, taken...)
	if !r.cluster.canReserve(scheme) {
		rejected = r.Rejected.Any(func(w resource.Write) bool {
			return w.Body.ForwardingRule != nil && w.Body.ForwardingRule.IPAddress == ip.String()
		}, taken...)
	}
	return scheme == spec.Internal && len(r.State.WithIP(resource.ForwardingRule, ip)) == 0 && !rejected
}

// isAnotherClusters reports whether a cluster with another ID has reserved ip, or has a forwarding rule on it.
func (r *resolver) isAnotherClusters(ip netip.Addr) bool {
	return slices.ContainsFunc(append(r.othersRules(ip), r.reservationOf(ip)), func(o *resource.Object) bool {
		return o != nil && naming.DescriptionOf(o).Excludes(r.cluster.ID)
	})
}

func (r *resolver) usedOnlyByServices(reservation *resource.Object) bool {
	return !slices.ContainsFunc(reservation.Address.Users, func(url string) bool {
		user := resource.ParseRef(url)
		rule := r.State.Get(user)
		return user.Kind != resource.ForwardingRule || rule != nil && naming.DescriptionOf(rule).Service == ""
	})
}

// placementOfIP goes by the reservation of ip, or else by the subnets. Those say nothing of its tier.
func (r *resolver) placementOfIP(ip netip.Addr, assumedTier spec.Tier) spec.Placement {
	if reservation := r.reservationOf(ip); reservation != nil {
		return placementOf(reservation)
	}
	subnet, found := r.findSubnet(func(s resource.Subnet) bool { return s.Contains(ip) })
	placement := spec.Placement{Scheme: spec.External, Tier: assumedTier, Subnet: subnet.Ref.Name}
	switch {
	case found && ip.Is6():
		placement.Scheme = spec.Scheme(subnet.IPv6Access)
	case found, len(r.Subnets) == 0 && ip.IsPrivate(): // The network may be a legacy one, or hide its subnets.
		placement.Scheme = spec.Internal
	}
	return placement
}

// checkRequested says why the Service cannot have the address that it names, if it cannot.
func (r *resolver) checkRequested(p Placement, ip netip.Addr, rules []*resource.Object) error {
	holder := r.reservationOf(ip)
	live := slices.IndexFunc(rules, func(rule *resource.Object) bool { return rule.IP == ip })
	if holder == nil && live >= 0 {
		holder = rules[live]
		r.Report(diag.Warningf(diag.UnreservedAddress,
			"The Service asks for address %s, which is not reserved: it is released if its forwarding rule is deleted.", ip).
			WithFix("Reserve it in Compute Engine."))
	}
	switch {
	case holder != nil && !p.fits(holder):
		return diag.Invalidf("address %s does not suit the load balancer: its %s", ip, p.mismatchOf(holder)).
			WithFix("ask for another address, or for none")
	case holder != nil && live < 0:
		return checkAvailable(holder)
	case holder != nil:
	case p.Scheme == spec.External || ip.Is6():
		return diag.Invalidf("address %s is not reserved in region %s of project %s", ip, r.cluster.Region, r.cluster.Project).
			WithFix("reserve an address there and ask for that, or ask for none")
	case p.Subnet.Excludes(ip):
		return diag.Invalidf("address %s is outside subnet %s (%s)", ip, p.Subnet.Ref.Name, p.Subnet.IPv4).
			WithFix("ask for an address inside it, or name another subnet in annotation %s", spec.InternalSubnetKey)
	}
	return nil
}

// checkAvailable says why no forwarding rule can have a reserved address, if none can.
// Compute Engine would say so only after the rule on the old address has gone.
func checkAvailable(reservation *resource.Object) error {
	switch a, ip := reservation.Address, reservation.IP; {
	case otherUser(a) != "":
		return diag.Errorf(diag.ResourceConflict, "address %s is in use by %s", ip, otherUser(a)).
			WithFix("release it there, or ask for another address")
	case a.Ipv6EndpointType == "VM" && placementOf(reservation).Scheme == spec.External:
		return diag.Invalidf("address %s is reserved for a VM", ip).WithFix("ask for one with endpoint type NETLB")
	case !slices.Contains([]string{"", "GCE_ENDPOINT", sharedPurpose}, a.Purpose):
		return diag.Invalidf("address %s is reserved with purpose %s", ip, a.Purpose).WithFix("ask for another address, or for none")
	}
	return nil
}

// otherUser returns the URL of a user of a that is no forwarding rule, such as a VM or a NAT gateway, or "".
func otherUser(a *computev1.Address) string {
	for _, url := range a.Users {
		if resource.ParseRef(url).Kind != resource.ForwardingRule {
			return url
		}
	}
	return ""
}

// ipText is an address as a step's body holds it. Steps that wait for an address to be allocated hold a
// placeholder, which Compute Engine would refuse. An empty string would mean any address.
func ipText(ip netip.Addr) string {
	if !ip.IsValid() {
		return "(new address)"
	}
	return ip.String()
}
