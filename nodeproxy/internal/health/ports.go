package health

import "github.com/gcelb/gcelb/nodeproxy/internal/state"

// Ports keeps a listener open on each healthCheckNodePort. It listens on every
// address, because probes are sent to the VIP and not to the node.
type Ports struct {
	checks    *Checks
	drain     *Drain
	listeners *Listeners
	warn      func(state.Problem)
	// stops holds, for each port in use, a function that returns once it is free.
	stops map[uint16]func()
}

// NewPorts returns Ports that answer from checks and drain, and tell warn of a port that
// cannot be opened.
func NewPorts(checks *Checks, drain *Drain, listeners *Listeners, warn func(state.Problem)) *Ports {
	return &Ports{checks: checks, drain: drain, listeners: listeners, warn: warn, stops: map[uint16]func(){}}
}

// OpenAll opens the port of every Service that the checks know.
func (p *Ports) OpenAll() {
	for _, port := range p.checks.ports() {
		p.reconcile(port)
	}
}

// Apply opens and closes the ports that changes mention. Call it after Checks.Apply.
func (p *Ports) Apply(changes []state.Change) {
	for _, change := range changes {
		for _, service := range []*state.Service{change.Old, change.New} {
			if service != nil && service.HealthCheckNodePort != 0 {
				p.reconcile(service.HealthCheckNodePort)
			}
		}
	}
}

// CloseAll closes every port.
func (p *Ports) CloseAll() {
	for _, stop := range p.stops {
		stop()
	}
	clear(p.stops)
}

func (p *Ports) reconcile(port uint16) {
	wanted, stop := p.checks.service(port) != nil, p.stops[port]
	switch {
	case wanted && stop == nil:
		p.stops[port] = p.open(port)
	case !wanted && stop != nil:
		stop()
		delete(p.stops, port)
	}
}

func (p *Ports) open(port uint16) (stop func()) {
	return p.listeners.Serve(NewServer(p.drain.Wrap(p.checks.Handler(port))), AnyAddress(port), func(err error) {
		if service := p.checks.service(port); service != nil {
			p.warn(state.Problemf(service, "FailedToStartServiceHealthcheck",
				"Cannot answer health checks on port %d, and will keep trying; "+
					"stop any program that holds it: %v", port, err))
		}
	})
}
