package nodeproxy

import (
	"fmt"
	"net/http"
	"time"

	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/health"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// metricsWriteTimeout leaves room for a CPU profile.
const metricsWriteTimeout = 2 * time.Minute

// listenError is a port that cannot be opened, under --bind-address-hard-fail.
type listenError struct{ error }

// openPorts starts every server whose answers are known.
func (p *proxy) openPorts() {
	const healthzReason = "FailedToStartProxierHealthcheck"
	nodeHealth := health.NodeHandler(p.status, p.metrics)
	if p.config.Scope == config.ScopeHealth {
		server := health.NewServer(p.drain.Wrap(p.relay(nodeHealth)))
		p.serve(server, health.AnyAddress(p.config.ProbePort), "--probe-port", healthzReason)
	} else if p.config.HealthzAddress.IsValid() {
		server := health.NewServer(p.drain.Wrap(nodeHealth))
		if p.restrictsHealthz() {
			health.RestrictTo(server, p.config.HealthzAddress.Addr(), p.checks, p.host.originalDestination)
		}
		p.serve(server, p.healthzListenAddress(), "--healthz-bind-address", healthzReason)
	}
	if p.servesServicePorts() {
		p.servicePorts.OpenAll()
	}
	if address := p.config.MetricsAddress; address.IsValid() {
		server := health.NewServer(p.metricsHandler(nodeHealth))
		server.WriteTimeout = metricsWriteTimeout
		p.metricsGuard.Protect(server)
		if p.config.MetricsOnNodeIPs {
			health.RestrictToNode(server, p.node.IPs)
		}
		p.serve(server, address.String(), "--metrics-bind-address", "FailedToStartMetricServer")
	}
}

func (p *proxy) relay(nodeHealth http.Handler) *health.Relay {
	return &health.Relay{
		HealthzPort: p.config.HealthzAddress.Port(), RelayOnly: p.config.RelayOnly, Node: nodeHealth, Checks: p.checks,
		NodeIPs: p.node.IPs, OriginalDestination: p.host.originalDestination, Metrics: p.metrics,
	}
}

func (p *proxy) closePorts() {
	p.servicePorts.CloseAll()
	for _, stop := range p.stopServers {
		stop()
	}
	p.stopServers = nil
}

// restrictsHealthz says that --healthz-bind-address names one address, on Linux. Probes
// at a VIP are redirected to the address of whichever interface they arrive on, so the
// server must listen on all of them, and choose its clients itself.
func (p *proxy) restrictsHealthz() bool {
	return p.host.mode() == config.ModeNFTables && !p.config.HealthzAddress.Addr().IsUnspecified()
}

func (p *proxy) healthzListenAddress() string {
	address := p.config.HealthzAddress
	if p.restrictsHealthz() || address.Addr().IsUnspecified() {
		return health.AnyAddress(address.Port())
	}
	return address.String()
}

// serve starts a server. If its port is taken, the event has the given reason and names the flag.
func (p *proxy) serve(server *http.Server, address, flag, reason string) {
	stop := p.listeners.Serve(server, address, func(err error) {
		err = fmt.Errorf("%w; stop the program that holds the port, or change %s", err, flag)
		if p.config.Source.BindAddressHardFail {
			p.fail(listenError{err})
			return
		}
		p.events.warn(state.Problemf(nil, reason, "Cannot listen, and will keep trying: %v", err))
	})
	p.stopServers = append(p.stopServers, stop)
}
