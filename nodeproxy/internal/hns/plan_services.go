package hns

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

const defaultAffinityTimeout = time.Duration(v1.DefaultClientIPServiceAffinitySeconds) * time.Second

func (p *planner) addService(service *state.Service) {
	p.checkAffinity(service)
	for i := range service.Ports {
		port := &service.Ports[i]
		protocol, ok := protocolOf(port.Protocol)
		if !ok {
			p.unsupportedf(service,
				"HNS cannot balance %s, so those ports are not served; keep their clients on Linux nodes", port.Protocol)
		} else if p.serves(service, port.Family) {
			for _, f := range port.Frontends {
				p.addFrontend(service, port, f, protocol)
			}
		}
	}
}

func protocolOf(protocol v1.Protocol) (Protocol, bool) {
	switch protocol {
	case v1.ProtocolTCP:
		return TCP, true
	case v1.ProtocolUDP:
		return UDP, true
	default:
		return 0, false
	}
}

func (p *planner) checkAffinity(service *state.Service) {
	switch timeout := service.AffinityTimeout; {
	case timeout == 0:
	case !p.version.hasAffinity():
		p.unsupportedf(service,
			"HNS %s has no session affinity, so clients may change pods; use Windows Server 2022 or later", p.version)
	case timeout != defaultAffinityTimeout:
		p.unsupportedf(service, "HNS has no timeout for session affinity, so timeoutSeconds has no effect; remove it")
	}
}

func (p *planner) addFrontend(service *state.Service, port *state.Port, f state.Frontend, protocol Protocol) {
	if f.Restricted {
		p.unsupportedf(service,
			"HNS cannot filter by loadBalancerSourceRanges; only the VPC firewall enforces them, "+
				"and it does not see this node's own pods")
	}
	pool := port.Pool(f)
	if service.PreserveDestination && (f.Kind == state.NodePort || f.Kind == state.LoadBalancerIP) {
		pool = port.Local
	}
	pool, targetPort := p.withMostCommonPort(service, pool)

	wanted := p.newPolicy(service, Frontend{f.AddrPort, protocol}, targetPort)
	flags, mappingFlags := p.flags(service, f)
	wanted.balancer.Flags |= flags
	wanted.balancer.Mappings[0].Flags = mappingFlags
	if service.AffinityTimeout > 0 && p.version.hasAffinity() {
		wanted.balancer.Mappings[0].Distribution = ByClientIP
	}
	p.addBackends(&wanted, pool)
	p.policies = append(p.policies, wanted)

	if f.Kind == state.ClusterIP && p.cache.network.Overlay {
		p.addClusterIPEndpoint(f.Addr())
	}
}

func (p *planner) flags(service *state.Service, f state.Frontend) (flags Flags, mapping MappingFlags) {
	if f.Kind == state.ClusterIP {
		if p.config.Windows.EnableDSR && p.version.hasDSR() {
			flags = FlagDSR
		}
		return flags, 0
	}

	mapping = MappingExternalVIP
	if f.Kind == state.NodePort {
		mapping |= MappingLocalRoutedVIP
	}
	preserve := service.PreserveDestination && f.Kind == state.LoadBalancerIP
	switch {
	case !f.Local && !preserve:
	case !p.version.hasDSR():
		p.unsupportedf(service,
			"HNS %s has no direct server return, "+
				"so traffic stays on the node but pods do not see its original addresses; update Windows", p.version)
	case preserve:
		flags, mapping = FlagDSR, mapping|MappingUseMux|MappingPreserveDIP
	default:
		flags = FlagDSR
	}
	return flags, mapping
}

// withMostCommonPort returns the endpoints that have the most common port, since a
// policy has only one. They differ while a rollout renumbers a named port.
func (p *planner) withMostCommonPort(service *state.Service, pool []state.Endpoint) ([]state.Endpoint, uint16) {
	counts := map[uint16]int{}
	var best uint16
	for _, e := range pool {
		counts[e.Port()]++
		if counts[e.Port()] > counts[best] {
			best = e.Port()
		}
	}
	if len(counts) > 1 {
		p.unsupportedf(service,
			"HNS sends to one target port, so only the pods that use port %d get traffic; give all pods the same port",
			best)
		pool = slices.DeleteFunc(slices.Clone(pool), func(e state.Endpoint) bool { return e.Port() != best })
	}
	return pool, best
}
