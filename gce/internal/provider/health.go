package provider

import (
	"context"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/xslices"
)

// maxPoolSample is the most VMs of a target pool that are asked about, since each takes a request.
const maxPoolSample = 20

// sampledBackend is a target pool or a backend service, copied from the cache.
type sampledBackend struct {
	ref resource.Ref
	// addresses are those of its forwarding rules. Each is probed apart.
	addresses []netip.Addr
	vms       sets.Set[resource.VM]
	// members are what to ask about: a backend service's groups, or a pool's VMs with the likeliest to be healthy first.
	members []resource.Ref
}

// SampleHealth asks Compute Engine for the health of the backends of service, at whichever of its addresses and
// protocols fares worst. It returns nil if the Service has no forwarding rule, or a sample would say nothing.
// podNodes is as in reconcile.Request.
func (r *Reconciler) SampleHealth(ctx context.Context, service *v1.Service, podNodes sets.Set[string]) (*reconcile.Health, error) {
	e, err := r.started(ctx)
	if err != nil {
		return nil, err
	}
	var backends []*sampledBackend
	e.WithInput(func(in plan.Input) { backends = r.backendsToSample(in, service, podNodes) })
	var worst *reconcile.Health
	for _, backend := range backends {
		probes, err := r.readProbes(compute.Background(ctx), backend)
		if err != nil {
			return nil, err
		}
		// Under policy Local, the few healthy VMs of a large pool can be found only by their pods.
		mayMissHealthy := eligible.Local(service) && podNodes == nil &&
			backend.ref.Kind == resource.TargetPool && backend.vms.Len() > maxPoolSample
		for _, ip := range backend.addresses {
			health := backend.healthAt(ip, probes)
			if (health.Healthy > 0 || !mayMissHealthy) && (worst == nil || health.Healthy < worst.Healthy) {
				worst = &health
			}
		}
	}
	return worst, nil
}

func (r *Reconciler) backendsToSample(in plan.Input, service *v1.Service, podNodes sets.Set[string]) (backends []*sampledBackend) {
	for _, rule := range in.State.NamedAfter(resource.ForwardingRule, string(naming.ForUID(service.UID))) {
		target := in.State.Get(rule.Target())
		if target == nil {
			continue
		}
		if i := slices.IndexFunc(backends, func(b *sampledBackend) bool { return b.ref == target.Ref }); i >= 0 {
			backends[i].addresses = append(backends[i].addresses, rule.IP)
			continue
		}
		backend := &sampledBackend{ref: target.Ref, addresses: []netip.Addr{rule.IP}, vms: l4.BackendVMs(in.State, target)}
		if target.TargetPool == nil {
			backend.members = xslices.Filter(target.Uses, func(ref resource.Ref) bool { return ref.Kind.IsGroup() })
		} else {
			backend.members = r.poolSample(in, backend.vms, podNodes)
		}
		backends = append(backends, backend)
	}
	return backends
}

// poolSample has the VMs with pods, and then others at random.
func (r *Reconciler) poolSample(in plan.Input, vms sets.Set[resource.VM], podNodes sets.Set[string]) []resource.Ref {
	withPods := sets.New[resource.VM]()
	for _, node := range in.Nodes.Nodes {
		if podNodes.Has(node.Name) && vms.Has(node.VM) {
			withPods.Insert(node.VM)
		}
	}
	ordered := append(withPods.UnsortedList(), vms.Difference(withPods).UnsortedList()...)
	return xslices.Map(ordered[:min(len(ordered), maxPoolSample)], func(vm resource.VM) resource.Ref { return vm.In(r.Cluster.Project) })
}

// readProbes stops at a target pool's first healthy VM.
func (r *Reconciler) readProbes(ctx context.Context, backend *sampledBackend) (probes []compute.Probe, err error) {
	for _, member := range backend.members {
		if err := r.samplePace.Wait(ctx); err != nil {
			return nil, err
		}
		more, err := r.Client.Probes(ctx, backend.ref, member)
		if err != nil {
			return nil, err
		}
		probes = append(probes, more...)
		if backend.ref.Kind == resource.TargetPool && slices.ContainsFunc(more, func(p compute.Probe) bool { return p.Healthy }) {
			break
		}
	}
	return probes, nil
}

func (b *sampledBackend) healthAt(ip netip.Addr, probes []compute.Probe) reconcile.Health {
	// The replies need not name the address, or this one of several that share a backend service.
	if named := xslices.Filter(probes, func(p compute.Probe) bool { return p.IP == ip }); len(named) > 0 {
		probes = named
	}
	healthy, probed := sets.New[resource.VM](), sets.New[resource.VM]()
	for _, probe := range probes {
		if probed.Insert(probe.VM); probe.Healthy {
			healthy.Insert(probe.VM)
		}
	}
	return reconcile.Health{Healthy: healthy.Len(), Unhealthy: probed.Len() - healthy.Len(), Unknown: b.vms.Difference(probed).Len()}
}
