package gce

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	computev1 "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/provider"
	"github.com/gcelb/gcelb/gce/internal/resource"
)

// CreateRoute routes one pod range to its node. nameHint is the node's UID.
func (r routes) CreateRoute(ctx context.Context, clusterName, nameHint string, route *cloudprovider.Route) error {
	pods := rangeOf(route.DestinationCIDR)
	if !pods.IsValid() {
		return fmt.Errorf("the node's pod range, %q, is not in CIDR form", route.DestinationCIDR)
	}
	if pods.Addr().Is6() && !needsIPv6Route(pods, route.TargetNodeAddresses) {
		return nil // An error would have the controller mark a working node NetworkUnavailable.
	}
	lister, err := r.nodeLister()
	if err != nil {
		return err
	}
	node, err := lister.Get(string(route.TargetNode))
	if err != nil {
		return err
	}
	m, err := r.cloud.machineOf(ctx, node)
	if err != nil {
		return err
	}
	want, err := r.routeTo(m, pods)
	if err != nil {
		return err
	}
	return r.create(ctx, *want, routeNames(clusterName, nameHint, pods))
}

// needsIPv6Route is false for a node without IPv6, to which the VPC cannot carry it, and for
// part of the node's own range, which the VPC delivers without a route.
func needsIPv6Route(pods netip.Prefix, addresses []v1.NodeAddress) bool {
	hasIPv6 := false
	for _, address := range addresses {
		if ip, err := netip.ParseAddr(address.Address); err == nil && ip.Is6() {
			if pods.Bits() >= interfaceIPv6Bits && netip.PrefixFrom(ip, interfaceIPv6Bits).Overlaps(pods) {
				return false
			}
			hasIPv6 = true
		}
	}
	return hasIPv6
}

// routeTo returns the route, without a name, that takes pods to m.
func (r routes) routeTo(m nodes.Machine, pods netip.Prefix) (*computev1.Route, error) {
	cluster := &r.cloud.site.Cluster
	nic := m.InterfaceOn(cluster.Network)
	if nic == nil {
		return nil, fmt.Errorf("VM %s is not on %s; check network-name in gce.conf", m.Name, cluster.Network)
	}
	route := &computev1.Route{
		Description: provider.RouteDescription,
		Network:     cluster.Network.URL(),
		DestRange:   pods.String(),
		Priority:    routePriority,
	}
	// A route can name only a VM of its own project, which on a Shared VPC is the host's.
	switch {
	case !cluster.SharedVPC():
		route.NextHopInstance = m.In(cluster.Project).URL()
	case pods.Addr().Is6():
		route.NextHopIp = ipv6Of(nic)
	default:
		route.NextHopIp = nic.NetworkIP
	}
	return route, nil
}

// create gives want the first of names that the node's other pod range has not taken.
func (r routes) create(ctx context.Context, want computev1.Route, names []string) error {
	var err error
	for _, name := range names {
		want.Name = name
		ref := r.collection().Ref(name)
		err = r.cloud.client.Apply(ctx, resource.Write{Verb: resource.Create, Ref: ref, Body: resource.Body{Route: &want}})
		if err == nil || !compute.IsStale(err) {
			return err
		}
		existing, readErr := r.cloud.client.Get(ctx, ref)
		switch {
		case existing == nil:
			return errors.Join(err, readErr)
		case rangeOf(existing.Route.DestRange) != rangeOf(want.DestRange):
			continue
		case sameNextHop(existing.Route, &want):
			return nil // The route exists, and the last list was stale.
		}
		return err
	}
	return err
}

func sameNextHop(a, b *computev1.Route) bool {
	return sameIP(a.NextHopIp, b.NextHopIp) && resource.ParseRef(a.NextHopInstance) == resource.ParseRef(b.NextHopInstance)
}

// DeleteRoute deletes a route that ListRoutes returned.
func (r routes) DeleteRoute(ctx context.Context, _ string, route *cloudprovider.Route) error {
	return r.cloud.client.Apply(ctx, resource.Write{Verb: resource.Delete, Ref: r.collection().Ref(route.Name)})
}
