package hns

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/gcelb/gcelb/internal/xslices"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// addProbes leads each VIP's health port to the same port of the host. With
// the guest agent's address manager disabled, Windows would drop the probes.
//
// The policies do not depend on a Service's protocol or pods: probes are always
// TCP, and a node without pods must be able to say so. Unlike on Linux, a Local Service
// gets no policy for the node's port, which its load balancer probes only briefly after
// a change of policy: each one costs a write, and Server 2019 may refuse that port.
func (p *planner) addProbes(services []*state.Service) {
	taken := tcpFrontends(services)
	root := p.rootEndpoint()
	planned := map[netip.AddrPort]bool{}
	for _, service := range services {
		port := cmp.Or(service.HealthCheckNodePort, p.config.HealthzAddress.Port())
		for _, vip := range service.VIPs {
			address := netip.AddrPortFrom(vip, port)
			if port == 0 || planned[address] || !p.serves(service, state.FamilyOf(vip)) {
				continue
			}
			if holder := taken[address]; holder != nil {
				p.probeNotForwardedf(service,
					"Probes of %s do not reach the host, because Service %s uses that port; "+
						"give it another", address, holder.Name)
			} else if p.canReachRoot(root, service, address) {
				planned[address] = true
				wanted := p.newPolicy(service, Frontend{address, TCP}, port)
				wanted.probe, wanted.backends = true, []Endpoint{root}
				p.policies = append(p.policies, wanted)
			}
		}
	}
}

// rootEndpointNames returns the names that the host's endpoint may have. By default those
// are kube-up's, and then the one that Calico and flannel give it.
func (p *planner) rootEndpointNames() []string {
	if name := p.config.Windows.RootEndpointName; name != "" {
		return []string{name}
	}
	return []string{"cbr0", p.config.Windows.NetworkName + "_ep"}
}

// rootEndpoint returns the host's own endpoint, which has no ID if it is missing.
func (p *planner) rootEndpoint() (root Endpoint) {
	endpoints := inOrder(p.cache.endpoints)
	if p.config.Windows.RootEndpointName == "" {
		// On an overlay, Calico's is remote: it only reserves the source VIP.
		endpoints = slices.DeleteFunc(endpoints, func(e Endpoint) bool { return e.Remote })
	}
	for _, name := range p.rootEndpointNames() {
		for _, e := range endpoints {
			if strings.EqualFold(e.Name, name) && (root.ID == "" || e.Network == p.cache.network.ID) {
				root = e
			}
		}
		if root.ID != "" {
			break
		}
	}
	return root
}

func (p *planner) reportMissingRoot() {
	fix := "set --root-hnsendpoint-name to the host's endpoint, which Get-HnsEndpoint lists"
	if p.cache.network.Overlay {
		fix = "an overlay usually has none, so use an l2bridge network, or " + fix
	}
	p.retryable = append(p.retryable, state.Problemf(nil, reasonProbe,
		"Load balancer probes are not forwarded to the host, because it has no HNS endpoint named %s; %s",
		strings.Join(xslices.Map(p.rootEndpointNames(), strconv.Quote), " or "), fix))
}

// canReachRoot says whether a probe can be led to the root endpoint, and reports it if not.
func (p *planner) canReachRoot(root Endpoint, service *state.Service, probed netip.AddrPort) bool {
	family := state.FamilyOf(probed.Addr())
	i := slices.IndexFunc(root.IPs, func(ip netip.Addr) bool { return state.FamilyOf(ip) == family })
	switch healthz := p.config.HealthzAddress; {
	case root.ID == "":
		p.reportMissingRoot()
		return false
	case i < 0:
		p.probeNotForwardedf(service,
			"Probes of %s do not reach the host, because HNS endpoint %q has no %s address; "+
				"give it one", probed, root.Name, family)
		return false
	case probed.Port() == healthz.Port() && !healthz.Addr().IsUnspecified() && healthz.Addr() != root.IPs[i]:
		p.probeNotForwardedf(nil,
			"Load balancer probes arrive at %s, but /healthz is served on %s; "+
				"set --healthz-bind-address to 0.0.0.0", root.IPs[i], healthz.Addr())
	}
	return true
}

func tcpFrontends(services []*state.Service) map[netip.AddrPort]*state.Service {
	frontends := map[netip.AddrPort]*state.Service{}
	for _, service := range services {
		for _, port := range service.Ports {
			if protocol, _ := protocolOf(port.Protocol); protocol == TCP {
				for _, f := range port.Frontends {
					frontends[f.AddrPort] = service
				}
			}
		}
	}
	return frontends
}
