package hns

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

const (
	// namePrefix marks the endpoints that the proxy made, even if its state file is lost.
	namePrefix = "gcelb-nodeproxy-"
	// macPrefix begins the made-up MAC address of a remote backend, as in kube-proxy.
	macPrefix = "02-11-"
)

// addBackends gives a policy an HNS endpoint for each of a pool's addresses.
func (p *planner) addBackends(wanted *policy, pool []state.Endpoint) {
	for _, e := range pool {
		ip := e.Addr()
		local, isLocal := p.index.local[ip]
		_, isRemote := p.index.remote[ip]
		switch {
		case isLocal && (e.Local || !isRemote):
			wanted.backends = append(wanted.backends, local)
		case e.Local && slices.Contains(p.node.IPs, ip):
			p.unsupportedf(wanted.service,
				"Host-network pods on this node have no HNS endpoint, and get no traffic from it; use the pod network")
		case e.Local:
			// A remote endpoint in its place would keep the CNI plugin from making the real one.
			p.noEndpointf(wanted.service,
				"Pod address %s is on this node but has no HNS endpoint, and gets no traffic; check the CNI plugin", ip)
		case p.cache.network.Overlay:
			p.addOverlayBackend(wanted, ip)
		default:
			wanted.backends = append(wanted.backends, p.remoteBackend(ip, netip.Addr{}))
		}
	}
}

func (p *planner) addOverlayBackend(wanted *policy, ip netip.Addr) {
	nodeIP, _ := p.node.IP(state.FamilyOf(ip))
	provider, routed := p.cache.network.providerOf(ip)
	if !routed {
		if slices.ContainsFunc(p.config.Windows.ClusterCIDRs, func(pods netip.Prefix) bool { return pods.Contains(ip) }) {
			p.noEndpointf(wanted.service,
				"The overlay network has no route to pod address %s, which gets no traffic; check the CNI plugin", ip)
			return
		}
		provider = nodeIP
	}
	if !routed || provider == ip {
		// Only pods can send replies to the source VIP.
		wanted.balancer.SourceVIP = nodeIP
	}
	wanted.backends = append(wanted.backends, p.remoteBackend(ip, provider))
}

// providerOf returns the node that has an address, as a pod's or as its own.
func (n Network) providerOf(ip netip.Addr) (provider netip.Addr, ok bool) {
	bits := -1
	for _, subnet := range n.RemoteSubnets {
		if subnet.Provider == ip {
			return ip, true
		}
		if subnet.Prefix.Contains(ip) && subnet.Prefix.Bits() > bits {
			provider, bits = subnet.Provider, subnet.Prefix.Bits()
		}
	}
	return provider, provider.IsValid()
}

func (p *planner) remoteBackend(ip, provider netip.Addr) Endpoint {
	e, bytes := p.newEndpoint(ip), ip.As16()
	e.Remote, e.Provider = true, provider
	e.MAC = fmt.Sprintf("%s%02x-%02x-%02x-%02x", macPrefix, bytes[12], bytes[13], bytes[14], bytes[15])
	return e
}

// sourceVIPEndpoint gives replies to the source VIP a way back to this host.
func (p *planner) sourceVIPEndpoint() Endpoint {
	ip := p.config.Windows.SourceVIP
	if e, ok := p.index.remote[ip]; ok {
		return e // Some installers reserve the address in this way.
	}
	return p.newEndpoint(ip)
}

// addClusterIPEndpoint keeps the overlay from carrying packets for a cluster IP off the host.
func (p *planner) addClusterIPEndpoint(ip netip.Addr) {
	e := p.newEndpoint(ip)
	e.Remote = true
	e.Provider, _ = p.node.IP(state.FamilyOf(ip))
	p.clusterIPEndpoints = append(p.clusterIPEndpoints, e)
}

// newEndpoint leaves the MAC address empty, which stands for the host's.
func (p *planner) newEndpoint(ip netip.Addr) Endpoint {
	return Endpoint{Name: namePrefix + ip.String(), Network: p.cache.network.ID, IPs: []netip.Addr{ip}}
}
