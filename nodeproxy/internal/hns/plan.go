package hns

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// plan is what HNS should hold.
type plan struct {
	// policies are in the order of writing.
	policies []policy
	// An overlay needs endpoints that no policy names: sourceVIP, which is otherwise
	// nil, and one for each cluster IP.
	sourceVIP          *Endpoint
	clusterIPEndpoints []Endpoint

	// unsupported lists what this host cannot do.
	unsupported []state.Problem
	// retryable lists the problems that a later sync may no longer have.
	retryable []state.Problem
}

// policy is what one frontend should lead to.
type policy struct {
	service  *state.Service
	frontend Frontend
	probe    bool
	// balancer lacks its endpoints, some of which may not exist yet.
	balancer LoadBalancer
	// backends has an ID for each endpoint that is not the proxy's to make. If it
	// is empty, nothing may hold the frontend.
	backends []Endpoint
}

// planner makes a plan. It does no I/O.
type planner struct {
	plan
	config  *config.Config
	version Version
	node    state.Node
	cache   *cache
	index   endpointIndex
}

func newPlan(cfg *config.Config, version Version, c *cache, node state.Node, services state.Services) plan {
	p := planner{config: cfg, version: version, node: node, cache: c, index: c.endpointIndex()}
	sorted := slices.SortedFunc(maps.Values(services), func(a, b *state.Service) int {
		return cmp.Or(cmp.Compare(a.Name.Namespace, b.Name.Namespace), cmp.Compare(a.Name.Name, b.Name.Name))
	})
	if cfg.Scope == config.ScopeFull {
		p.addHost()
		for _, service := range sorted {
			p.addService(service)
		}
	}
	// Probes come last, so that none succeeds before its Service is forwarded.
	if cfg.Windows.ForwardHealthCheckVIP {
		p.addProbes(sorted)
	}
	return p.plan
}

func (p *planner) unsupportedf(service *state.Service, format string, args ...any) {
	p.unsupported = append(p.unsupported, state.Problemf(service, reasonUnsupported, format, args...))
}

func (p *planner) noEndpointf(service *state.Service, format string, args ...any) {
	p.retryable = append(p.retryable, state.Problemf(service, reasonNoEndpoint, format, args...))
}

func (p *planner) probeNotForwardedf(service *state.Service, format string, args ...any) {
	p.unsupported = append(p.unsupported, state.Problemf(service, reasonProbe, format, args...))
}

func (p *planner) addHost() {
	if p.config.Windows.EnableDSR && !p.version.hasDSR() {
		p.unsupportedf(nil,
			"HNS %s has no direct server return, so --enable-dsr has no effect; update Windows or remove the flag",
			p.version)
	}
	if p.cache.network.Overlay {
		p.sourceVIP = new(p.sourceVIPEndpoint())
	}
}

// serves says whether the host can forward an IP family, and reports it if not.
func (p *planner) serves(service *state.Service, family v1.IPFamily) bool {
	_, hasAddress := p.node.IP(family)
	switch {
	case family == v1.IPv6Protocol && !p.version.hasIPv6():
		p.unsupportedf(service, "IPv6 is not served, because HNS %s lacks it; use Windows Server 2022 or later", p.version)
	case family == v1.IPv6Protocol && p.cache.network.Overlay:
		p.unsupportedf(service, "IPv6 is not served, because an overlay network lacks it; use an l2bridge network")
	case !hasAddress:
		p.unsupportedf(service, "%s is not served, because the Node has no %[1]s address; give it one", family)
	default:
		return true
	}
	return false
}

func (p *planner) newPolicy(service *state.Service, f Frontend, targetPort uint16) policy {
	vip := f.Address.Addr()
	balancer := LoadBalancer{
		SourceVIP: p.config.Windows.SourceVIP,
		Mappings:  []PortMapping{{Protocol: f.Protocol, ExternalPort: f.Address.Port(), InternalPort: targetPort}},
	}
	if balancer.SourceVIP.BitLen() != vip.BitLen() {
		balancer.SourceVIP, _ = p.node.IP(state.FamilyOf(vip))
	}
	if !vip.IsUnspecified() {
		balancer.VIPs = []netip.Addr{vip}
	}
	if vip.Is6() {
		balancer.Flags = FlagIPv6
	}
	return policy{service: service, frontend: f, balancer: balancer}
}
