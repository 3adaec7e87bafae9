package gce

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	computev1 "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	corev1listers "k8s.io/client-go/listers/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/provider"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/xslices"
)

// These are as in kubernetes/cloud-provider-gcp, so that either program adopts the other's routes.
const (
	routePriority = 1000
	// maxRoutePrefix is what a name's 63 characters leave beside a dash and a node's UID.
	maxRoutePrefix = 26
)

// routeSuffix matches what routeNames puts after the cluster's name.
var routeSuffix = regexp.MustCompile(`^([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}-v[46])$`)

var _ cloudprovider.InformerUser = (*Cloud)(nil)

// Routes returns what the route controller needs. It works once SetInformers has been called.
func (c *Cloud) Routes() (cloudprovider.Routes, bool) { return routes{c}, true }

// SetInformers is how a cloud-controller-manager gives the Cloud its Nodes. Routes lead to VMs,
// and only a Node says which VM it is.
func (c *Cloud) SetInformers(factory informers.SharedInformerFactory) {
	lister := factory.Core().V1().Nodes().Lister()
	c.nodeLister.Store(&lister)
	c.reconciler.SetListers(lister, nil)
}

// routes keeps a VPC route from each node's pod ranges to its VM.
type routes struct{ cloud *Cloud }

func (r routes) nodeLister() (corev1listers.NodeLister, error) {
	if lister := r.cloud.nodeLister.Load(); lister != nil {
		return *lister, nil
	}
	return nil, errors.New("the cloud provider has no Node informer; call SetInformers first")
}

func (r routes) collection() resource.Collection {
	return resource.Collection{Kind: resource.Route, Project: r.cloud.site.Cluster.Network.Project}
}

// ListRoutes returns the cluster's routes. One that leads to no node is a black hole, which the controller deletes.
func (r routes) ListRoutes(ctx context.Context, clusterName string) ([]*cloudprovider.Route, error) {
	lister, err := r.nodeLister()
	if err != nil {
		return nil, err
	}
	pattern := regexp.QuoteMeta(routePrefix(clusterName)) + ".*"
	named, err := r.cloud.client.List(ctx, r.collection(), pattern)
	if err == nil && len(named) == 0 && !r.cloud.ownsRoutes.Load() { // A copy would go on to make routes, and then own all.
		named, err = r.cloud.client.List(ctx, r.collection(), pattern)
	}
	if err != nil {
		return nil, err
	}
	all, err := lister.List(labels.Everything())
	if err != nil {
		return nil, err
	}
	owners := byPodRange(all)
	var listed, certain []*cloudprovider.Route
	var ours []*computev1.Route
	for _, object := range named {
		if route := object.Route; r.isOurs(clusterName, route) {
			described, sure := r.describe(ctx, route, owners[rangeOf(route.DestRange)])
			listed, ours = append(listed, described), append(ours, route)
			if sure {
				certain = append(certain, described)
			}
		}
	}
	if err := r.checkNotCopy(ctx, clusterName, certain, ours, all); err != nil {
		return nil, err
	}
	return listed, nil
}

// checkNotCopy fails if the routes lead to running VMs, and to no node that reports to this cluster. The route
// controller of a cluster that was restored beside its original would otherwise delete the original's routes.
func (r routes) checkNotCopy(
	ctx context.Context, clusterName string, certain []*cloudprovider.Route, named []*computev1.Route, all []*v1.Node,
) error {
	reporting := sets.New(xslices.Map(nodes.Reporting(all), func(node *v1.Node) types.NodeName { return types.NodeName(node.Name) })...)
	if slices.ContainsFunc(certain, func(route *cloudprovider.Route) bool { return reporting.Has(route.TargetNode) }) {
		r.cloud.ownsRoutes.Store(true)
	}
	if r.cloud.ownsRoutes.Load() || len(named) == 0 {
		return nil
	}
	site := &r.cloud.site
	for _, zone := range site.Locator.RegionZones {
		running, err := r.cloud.client.RunningInstances(ctx, site.Cluster.Project, zone)
		if err != nil {
			return err
		}
		for _, instance := range running {
			m := nodes.Machine{VM: resource.VM{Zone: zone, Name: instance.Name}, Details: instance}
			nic := m.InterfaceOn(site.Cluster.Network)
			isHop := func(route *computev1.Route) bool {
				return resource.ParseVM(route.NextHopInstance) == m.VM || nic != nil && route.NextHopIp == nic.NetworkIP
			}
			if slices.ContainsFunc(named, isHop) && !nodes.AnyMayBe(nodes.Reporting(all), sets.New(m.VM)) {
				return fmt.Errorf("this cluster seems to be a copy of a live one, so no route is changed: those of cluster %q "+
					"lead to running VMs such as %s, and to none of its own nodes; give it a --cluster-name and pod ranges "+
					"of its own, or stop or delete those VMs", clusterName, m.Name)
			}
		}
	}
	return nil
}

// rangeOwner is a node that lists a pod range as its own.
type rangeOwner struct {
	node *v1.Node
	// cidr is the range as the Node spells it. Compute Engine's spelling may differ, and the controller compares text.
	cidr string
}

func byPodRange(all []*v1.Node) map[netip.Prefix][]rangeOwner {
	owners := map[netip.Prefix][]rangeOwner{}
	for _, node := range all {
		for _, cidr := range node.Spec.PodCIDRs {
			pods := rangeOf(cidr)
			owners[pods] = append(owners[pods], rangeOwner{node, cidr})
		}
	}
	return owners
}

// rangeOf returns a Prefix that is not valid if text is no range.
func rangeOf(text string) netip.Prefix {
	prefix, _ := netip.ParsePrefix(text)
	return prefix.Masked()
}

// describe assigns route to the node that has its range and its next hop. The UID in the
// route's name plays no part, so that a node which registers again keeps its route.
// If the node's VM cannot be read it does so too, since the route controller would delete a black hole, but is not sure.
func (r routes) describe(ctx context.Context, route *computev1.Route, owners []rangeOwner) (described *cloudprovider.Route, sure bool) {
	for _, owner := range owners {
		if leads, err := r.leadsTo(ctx, route, owner.node); leads || err != nil {
			return &cloudprovider.Route{Name: route.Name, DestinationCIDR: owner.cidr, TargetNode: types.NodeName(owner.node.Name)}, leads
		}
	}
	return &cloudprovider.Route{Name: route.Name, DestinationCIDR: route.DestRange, Blackhole: true}, true
}

// leadsTo reports whether the route's next hop is the VM of node.
func (r routes) leadsTo(ctx context.Context, route *computev1.Route, node *v1.Node) (bool, error) {
	if route.NextHopIp == "" {
		return nodes.MayBe(node, resource.ParseVM(route.NextHopInstance)), nil
	}
	isHop := func(ip string) bool { return sameIP(ip, route.NextHopIp) }
	if slices.ContainsFunc(node.Status.Addresses, func(a v1.NodeAddress) bool { return isHop(a.Address) }) {
		return true, nil
	}
	// The VM has a new address, or the Node does not list all of them.
	m, err := r.cloud.machineOf(ctx, node)
	if err != nil {
		return false, err
	}
	nic := m.InterfaceOn(r.cloud.site.Cluster.Network)
	return nic != nil && (isHop(nic.NetworkIP) || isHop(ipv6Of(nic))), nil
}

// isOurs requires a UID straight after the cluster's name. Otherwise cluster "prod" would own the routes of "prod-2".
func (r routes) isOurs(clusterName string, route *computev1.Route) bool {
	cluster := &r.cloud.site.Cluster
	return routeSuffix.MatchString(strings.TrimPrefix(route.Name, routePrefix(clusterName))) &&
		route.Description == provider.RouteDescription && resource.ParseRef(route.Network) == cluster.Network &&
		(route.NextHopIp != "" || resource.ParseRef(route.NextHopInstance).Project == cluster.Project)
}

// sameIP allows for Compute Engine compressing IPv6 addresses in routes, but not in VMs.
func sameIP(a, b string) bool { return net.ParseIP(a).Equal(net.ParseIP(b)) }

func routePrefix(clusterName string) string {
	return clusterName[:min(len(clusterName), maxRoutePrefix)] + "-"
}

// routeNames returns the names that the route for a node's pod range may take, in order of preference.
// kubernetes/cloud-provider-gcp has one name for each node, which goes to whichever family comes first.
// That name can be 63 characters long, so the UID's dashes are dropped to make room for a suffix.
func routeNames(clusterName, nodeUID string, pods netip.Prefix) []string {
	prefix := routePrefix(clusterName)
	short := prefix + strings.ReplaceAll(nodeUID, "-", "")
	if pods.Addr().Is6() {
		return []string{short + "-v6"}
	}
	return []string{prefix + nodeUID, short + "-v4"}
}
