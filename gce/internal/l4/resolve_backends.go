package l4

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/ports"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

const (
	// nodeHealthPort is where every node proxy says whether the node can forward.
	nodeHealthPort = 10256
	// maxVMsInNewPool is the most members that a target pool can be created with.
	maxVMsInNewPool = 200
)

// resolveBackends adds the health check and the target pool or backend services to the Model, and returns the
// target for each protocol.
func (r *resolver) resolveBackends(m *Model) (map[ports.Protocol]resource.Ref, error) {
	selected, shared := r.selectedNodes(), r.resolveSharing(m)
	r.reportIfNoNodes(selected)
	m.HealthCheck = r.resolveHealthCheck(m, shared)
	targets := map[ports.Protocol]resource.Ref{}
	if m.Scheme == spec.External && m.Backend == spec.Classic {
		m.TargetPools = []TargetPool{r.poolDuringOutage(r.resolveTargetPool(m.HealthCheck.Ref, selected))}
		targets[r.spec.Ports.Protocols()[0]] = m.TargetPools[0].Ref // A target pool's Service has one protocol.
	} else {
		groups := r.desiredGroups(groupChoice{
			kind: m.Backend, selected: selected, local: m.Local, external: m.Scheme == spec.External,
			// A Local Service that has groups of its own keeps them, so that a cluster near the limit does not flap.
			own: r.spec.NodeSelector != nil || m.Local && len(r.ownOfKind(resource.EndpointGroup)) > 0 ||
				r.avoidsSharedGroups(m.Scheme),
		})
		for _, protocol := range r.spec.Ports.Protocols() {
			targets[protocol] = r.unlessSwapRefused(m, r.chooseBackendService(m, protocol, shared), protocol, groups)
			service := r.resolveBackendService(m, targets[protocol], protocol)
			if err := r.resolveSettings(m.Scheme, &service); err != nil {
				return nil, err
			}
			service.Groups = r.attachGroups(m, r.State.Get(service.Ref), groups)
			m.BackendServices = append(m.BackendServices, service)
		}
	}
	for _, protocol := range r.spec.Ports.Protocols() {
		target := targets[protocol]
		if err := r.carryOverSettings(m, target, protocol); err != nil {
			return nil, err
		}
		if r.State.Get(target) == nil && len(r.rules()) > 0 && len(selected) == 0 {
			return nil, diag.Invalidf("the edit needs a new backend, and there is no node to put in it").
				WithFix("add one, or correct annotation %s", spec.NodeSelectorKey)
		}
	}
	return targets, nil
}

// resolveSharing reports whether the Service is to use a shared backend service. Joining one means replacing
// the forwarding rule, and saving a resource is not worth an outage that nobody asked for.
func (r *resolver) resolveSharing(m *Model) bool {
	canShare := m.Scheme == spec.Internal && m.Backend == spec.Classic && !r.spec.OwnCheck() && !r.cluster.BesideUpstream
	if !r.spec.ShareBackend || !canShare {
		return false
	}
	onOwn := slices.ContainsFunc(r.rules(), func(rule *resource.Object) bool { return m.fits(rule) && r.ownRefs.Has(rule.Target()) })
	if onOwn && (!r.spec.Recreate || r.adopted() && !r.upstream.SharesBackend) {
		r.Report(diag.Warningf(diag.SettingIgnored,
			"The load balancer keeps its own backend service, because joining a shared one takes a short outage.",
		).WithFix(`To accept that, set %s to recreate, and %s to exactly "true".`, spec.PortChangeKey, spec.ShareBackendKey))
		return false
	}
	return true
}

func (r *resolver) resolveHealthCheck(m *Model, sharesBackend bool) *HealthCheck {
	kind := resource.HealthCheck
	if m.Scheme == spec.External && m.Backend == spec.Classic {
		kind = resource.HTTPHealthCheck
	} else if m.Scheme == spec.External {
		kind = resource.RegionHealthCheck
	}
	check := &HealthCheck{Ref: r.cluster.ref(kind, string(r.name)), Port: cmp.Or(r.spec.HealthPort, nodeHealthPort)}
	if !r.spec.OwnCheck() {
		// A backend keeps the shared check that it has, so that turning on --serve-unclassed disturbs nothing.
		// But all users of a shared backend service have to agree.
		candidates := r.cluster.sharedChecks()
		inUse := slices.IndexFunc(candidates, func(name naming.SharedCheck) bool {
			return !sharesBackend && slices.ContainsFunc(r.backends(), func(o *resource.Object) bool {
				return healthCheckOf(o) == r.cluster.ref(kind, string(name))
			})
		})
		check.Ref.Name = string(candidates[max(inUse, 0)])
	}
	var have probe
	if o := r.State.Get(check.Ref); o != nil {
		have = probeOf(o)
	}
	if have.port != check.Port {
		check.OldPort = have.port
	}
	// Where the Service is silent, slower settings that were made by hand survive.
	tuned, least := r.spec.Timing, spec.DefaultCheckTiming()
	check.Timing = spec.CheckTiming{
		IntervalSeconds:    cmp.Or(tuned.IntervalSeconds, max(have.IntervalSeconds, least.IntervalSeconds)),
		TimeoutSeconds:     cmp.Or(tuned.TimeoutSeconds, max(have.TimeoutSeconds, least.TimeoutSeconds)),
		HealthyThreshold:   cmp.Or(tuned.HealthyThreshold, max(have.HealthyThreshold, least.HealthyThreshold)),
		UnhealthyThreshold: cmp.Or(tuned.UnhealthyThreshold, max(have.UnhealthyThreshold, least.UnhealthyThreshold)),
	}
	check.Timing.TimeoutSeconds = min(check.Timing.TimeoutSeconds, check.Timing.IntervalSeconds)
	return check
}

// resolveTargetPool returns the pool that the rules are to point at for now. That may be a bridge pool.
func (r *resolver) resolveTargetPool(check resource.Ref, selected []nodes.Node) TargetPool {
	pool := TargetPool{
		Ref:             r.cluster.ref(resource.TargetPool, string(r.name)),
		SessionAffinity: r.affinity(),
		HealthCheck:     check,
		Members:         VMs(nodes.VMs(selected)),
	}
	have := r.State.Get(pool.Ref)
	bridge, bridging := r.bridgePool(pool.SessionAffinity)
	if have != nil && r.isOurs(have) && affinityOf(have) != pool.SessionAffinity && (r.State.Used(have.Ref) || bridging) {
		pool.Ref, have = bridge, r.State.Get(bridge)
		if have != nil {
			pool.SessionAffinity = affinityOf(have) // It is not worth replacing for the time that it serves.
		}
	}
	if have != nil && affinityOf(have) == pool.SessionAffinity {
		// While nodes are being replaced the pool may never be complete, and a first rule need not wait for that.
		pool.ServesIncomplete = r.Rejected.MissingVM() && !r.hasServed() && have.Members.Len() > 0
		return pool
	}
	// One VM that is deleted meanwhile fails the whole creation. The youngest are the least likely to be.
	if r.Rejected.MissingVM() {
		selected = slices.SortedFunc(slices.Values(selected), func(a, b nodes.Node) int {
			return cmp.Or(b.Created.Compare(a.Created), b.VM.Compare(a.VM))
		})[:(len(selected)+1)/2]
	}
	pool.InitialMembers = VMs(nodes.VMs(selected[:min(len(selected), maxVMsInNewPool)]))
	return pool
}

func (r *resolver) affinity() Affinity {
	if r.spec.ClientAffinity {
		return clientIPAffinity
	}
	return noAffinity
}

// chooseBackendService gives each protocol its own, since a backend service's protocol cannot change under
// a live rule. It prefers one that exists: a rule cannot be moved between them.
func (r *resolver) chooseBackendService(m *Model, protocol ports.Protocol, shared bool) resource.Ref {
	plain := r.cluster.ref(resource.BackendService, string(r.name))
	switch {
	case shared && r.spec.ClientAffinity:
		return plain.Ref(r.cluster.ID.BackendService(protocol, v1.ServiceAffinityClientIP))
	case shared:
		return plain.Ref(r.cluster.ID.BackendService(protocol, v1.ServiceAffinityNone))
	case m.Backend == spec.Classic && r.spec.Recreate:
		return plain
	}
	// There are two while one replaces another that the cloud would not give the other kind of group.
	suitable := xslices.Filter(r.ownOfKind(resource.BackendService), func(o *resource.Object) bool {
		return servesProtocol(o, m.Scheme, protocol)
	})
	if len(suitable) > 0 {
		ofKind := slices.IndexFunc(suitable, func(o *resource.Object) bool { return kindOfBackend(o) == m.Backend })
		return suitable[max(ofKind, 0)].Ref
	}
	isFirst := len(m.BackendServices) == 0
	if m.Backend == spec.Classic || m.Scheme == spec.Internal && isFirst && r.State.Get(plain) == nil {
		return plain
	}
	return plain.Ref(r.name.BackendService(m.Scheme, protocol))
}

func servesProtocol(service *resource.Object, scheme spec.Scheme, protocol ports.Protocol) bool {
	return schemeOfBackend(service) == scheme && ports.Protocol(service.BackendService.Protocol) == protocol
}

// resolveBackendService returns all of a backend service but its groups.
func (r *resolver) resolveBackendService(m *Model, ref resource.Ref, protocol ports.Protocol) BackendService {
	service := BackendService{Ref: ref, Protocol: protocol, SessionAffinity: r.affinity(), HealthCheck: m.HealthCheck.Ref}
	// Sources disagree on whether UDP can be drained, and a rejection would stop the whole Service.
	if r.spec.Draining != nil && protocol == ports.TCP {
		service.DrainingSeconds = new(int64(*r.spec.Draining / time.Second))
	}
	// On a classic backend service these two are the user's to set, unless it is just coming back from NEGs.
	if have := r.State.Get(ref); m.Backend == spec.NEG || have != nil && kindOfBackend(have) == spec.NEG {
		service.Weighted = new(r.spec.Weighted)
		service.ZonalAffinity = new(r.spec.ZonalAffinity && m.Scheme == spec.Internal && m.Backend == spec.NEG)
	}
	return service
}
