// Package backend is the contract between the portable node proxy and the code
// that programs one operating system.
package backend

import (
	"context"
	"net/netip"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// Backend makes a node treat packets as the desired state says. In
// config.ScopeHealth it only brings probes for each VIP to whoever answers them.
//
// A Backend must not change the node before its first Sync. Watch runs beside the
// other methods, which are called one at a time. During a handover the old
// process's Backend is idle, but not yet closed, while the new one first syncs.
type Backend interface {
	// Programmed says whether an earlier process left rules that still work.
	// If so, the node is healthy before the first Sync.
	Programmed(ctx context.Context) (bool, error)

	// Sync programs the node. A Service that cannot be programmed goes to
	// Reporter.Warn and holds up no other. An error means that the node as a
	// whole is out of date: Sync is called again, with Update.Resync set, and
	// the node turns unhealthy if that goes on.
	Sync(ctx context.Context, update Update) error

	// Watch does the backend's background work, such as noticing what others
	// do to its rules, until ctx ends. An error stops the proxy.
	Watch(ctx context.Context) error

	// Close releases resources. Forwarding rules stay, so that traffic flows
	// while the proxy restarts.
	Close() error
}

// Update is the input to one Sync. A backend may keep the Services in it, which
// never change, but not the map.
type Update struct {
	// Services is the whole desired state. No two of them share a frontend.
	Services state.Services
	// Changes leads from the Services of the previous call to these.
	Changes []state.Change
	// Resync says that applying Changes is not enough: the backend must make
	// sure that the node matches Services. It is set on the first call, after
	// an error, once per sync period, and when the backend has asked.
	Resync bool

	// Node keeps its IPs for the life of the process, and its PodCIDRs too if
	// they are used to detect local traffic.
	Node state.Node
	// ServiceCIDRs are the ranges from which cluster IPs are allocated.
	ServiceCIDRs []netip.Prefix
}

// Reporter is how a backend reports to the proxy. Its methods do not block, and
// may be called from any goroutine, during Sync too.
type Reporter interface {
	// Warn logs a problem and raises an event. Repeats are suppressed, so a
	// lasting problem can be reported by every Sync.
	Warn(problem state.Problem)
	// RequestResync asks for a Sync with Update.Resync set.
	RequestResync()
	// RulesLost says that the node cannot forward. It requests a resync, and
	// the node is unhealthy until a Sync that starts later succeeds.
	RulesLost()
}

// Environment is what a Backend is made from.
type Environment struct {
	Config *config.Config
	// Families are the IP families that the host supports.
	Families []v1.IPFamily
	Reporter Reporter
	// Metrics takes the backend's own metrics. The common ones are there already.
	Metrics prometheus.Registerer
}
