package session

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/xslices"
)

// ForwardingRules returns those that are named after service.
func ForwardingRules(state *resource.State, service *v1.Service) []*resource.Object {
	return state.NamedAfter(resource.ForwardingRule, string(naming.ForUID(service.UID)))
}

// Groups returns the instance groups and endpoint groups of a backend service.
func Groups(backend *resource.Object) []resource.Ref {
	return xslices.Filter(backend.Uses, func(ref resource.Ref) bool { return ref.Kind.IsGroup() })
}

// KeptAddresses returns the addresses that have outlived their Services on purpose.
func KeptAddresses(cluster *l4.Cluster, state *resource.State) []admin.KeptAddress {
	return xslices.Map(cluster.KeptAddresses(state), func(o *resource.Object) admin.KeptAddress {
		return admin.KeptAddress{
			Resource: admin.Resource{Title: o.String(), URL: o.URL(), IP: o.IP.String()},
			Name:     o.Name,
			Service:  naming.DescriptionOf(o).Service,
		}
	})
}

// Probes returns the health of members, which are VMs of a target pool or groups of a backend service.
func Probes(ctx context.Context, client *compute.Client, backend resource.Ref, members []resource.Ref) ([]compute.Probe, error) {
	probes := make([][]compute.Probe, len(members))
	err := ForEach(members, func(i int, member resource.Ref) (err error) {
		probes[i], err = client.Probes(ctx, backend, member)
		return err
	})
	return slices.Concat(probes...), err
}
