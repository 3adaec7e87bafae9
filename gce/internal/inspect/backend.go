package inspect

import (
	"context"
	"slices"

	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/gce/internal/session"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/xslices"
)

// poolSample bounds the VMs of a target pool whose health is asked for, since each takes a request.
const poolSample = 10

func (in *inspector) targetOf(backend *resource.Object) admin.Target {
	target := admin.Target{URL: backend.URL()}
	var affinity string
	if pool := backend.TargetPool; pool != nil {
		target.ID, affinity = pool.Id, pool.SessionAffinity
		for vm := range backend.Members {
			target.Members = append(target.Members, vm.In(in.cluster.Project).URL())
		}
	} else {
		target.ID, affinity = backend.BackendService.Id, backend.BackendService.SessionAffinity
		for _, group := range session.Groups(backend) {
			target.Members, target.NEG = append(target.Members, group.URL()), group.Kind == resource.EndpointGroup
		}
	}
	target.Affinity = affinity == "CLIENT_IP"
	slices.Sort(target.Members)
	return target
}

func (in *inspector) Health(ctx context.Context, rule admin.Rule) (healthy, probed int, err error) {
	backend, members := resource.ParseRef(rule.Target.URL), rule.Target.Members
	if backend.Kind == resource.TargetPool {
		members = members[:min(len(members), poolSample)]
	}
	all, err := session.Probes(ctx, in.client, backend, xslices.Map(members, resource.ParseRef))
	// A backend has a state for each of its addresses. A reply may name none of them, or the VM's own.
	if slices.ContainsFunc(all, func(p compute.Probe) bool { return p.IP == rule.IP }) {
		all = slices.DeleteFunc(all, func(p compute.Probe) bool { return p.IP != rule.IP })
	}
	passes := map[resource.VM]bool{}
	for _, probe := range all {
		if !probe.IP.IsValid() || probe.IP.Is4() == rule.IP.Is4() {
			passes[probe.VM] = passes[probe.VM] || probe.Healthy
		}
	}
	for _, passed := range passes {
		if passed {
			healthy++
		}
	}
	return healthy, len(passes), err
}

func (in *inspector) Members(ctx context.Context, target admin.Target) (serving, draining int, err error) {
	for _, url := range target.Members {
		group := resource.ParseRef(url)
		// In this order, a VM whose drain begins between the two reads does not count as serving.
		members, err := in.client.Endpoints(ctx, group)
		if err != nil {
			return 0, 0, err
		}
		leaving, err := in.client.Draining(ctx, group)
		if err != nil {
			return 0, 0, err
		}
		serving, draining = serving+members.Difference(leaving).Len(), draining+leaving.Len()
	}
	return serving, draining, nil
}
