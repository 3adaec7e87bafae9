package gc

import (
	"context"
	"slices"

	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/provider"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
)

// findDanglingRoutes looks for routes to the pods of deleted VMs in zones, since they keep a network from being deleted.
// A failure is only noted: the role for load balancers cannot list routes.
func (s *inventory) findDanglingRoutes(ctx context.Context, client *compute.Client, zones []string) {
	if s.Cluster.SharedVPC() {
		s.keepf("any routes to pods in project %s, where a route does not name its VM", s.Cluster.Network.Project)
		return
	}
	routes, err := client.List(ctx, resource.Collection{Kind: resource.Route, Project: s.Cluster.Project}, "")
	if err != nil {
		s.keepf("any routes to pods, which could not be looked for: %s", diag.OneLine(err))
	}
	for _, o := range routes {
		vm := resource.ParseVM(o.Route.NextHopInstance)
		if o.Description == provider.RouteDescription && slices.Contains(zones, vm.Zone) && !s.existingVMs.Has(vm) {
			network := resource.ParseRef(o.Route.Network).Name
			s.danglingRoutes = append(s.danglingRoutes, admin.Route{
				Name: o.Name, Network: network, Range: o.Route.DestRange, VM: vm.Name,
			})
		}
	}
}
