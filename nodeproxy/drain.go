package nodeproxy

import (
	"net"

	"k8s.io/utils/clock"

	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/health"
	"github.com/gcelb/gcelb/nodeproxy/internal/node"
)

func (p *proxy) newDrain() *health.Drain {
	// The other nodes' proxies are taken to listen where this one does.
	peerPort := p.config.HealthzAddress.Port()
	if p.config.Scope == config.ScopeHealth {
		peerPort = p.config.ProbePort
	}
	return &health.Drain{
		HealthzPort: p.config.HealthzAddress.Port(), PeerPort: peerPort,
		Departure: p.node.Departure, ProbedPort: p.probedPort, ReadyElsewhere: p.syncer.ReadyElsewhere,
		Others: node.NewOthers(p.clients.watched.Core, p.config.DrainTaints, p.events.warn),
		Checks: p.checks, Metrics: p.metrics, Clock: clock.RealClock{},
	}
}

// probedPort returns the port that a connection dialled, if that was at a VIP. At the node's own
// addresses the client may be the kubelet, which must not take a node that drains for a broken proxy.
func (p *proxy) probedPort(conn net.Conn) (port uint16, ok bool) {
	original, err := p.host.originalDestination(conn)
	addr := original.Addr().WithZone("")
	if err != nil || addr.IsLoopback() || p.node.HasAddress(addr) {
		return 0, false
	}
	// HNS hides the VIP. It delivers probes to the root endpoint, whose address is not among the Node's.
	return original.Port(), p.host.mode() == config.ModeKernelspace || p.checks.IsVIP(addr)
}
