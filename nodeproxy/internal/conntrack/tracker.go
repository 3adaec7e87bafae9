//go:build linux

// Package conntrack deletes stale UDP flows, and counts the connections of a node that drains.
//
// Rules see only the first packet of a flow. A TCP client whose endpoint has gone
// connects again, but a UDP client that keeps sending from one port keeps its
// conntrack entry for ever, and its packets go to an address that may be another
// pod's by then. Such entries must be deleted.
package conntrack

import (
	"errors"
	"iter"
	"net/netip"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/metrics"
	"github.com/gcelb/gcelb/nodeproxy/internal/nfnetlink"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// Tracker deletes stale UDP flows, in the background and in bounded memory.
type Tracker struct {
	families []v1.IPFamily
	config   config.Linux
	// A socket cannot delete while it dumps, and metrics are read at any time.
	dumper, deleter, counter *nfnetlink.Conn
	counting                 sync.Mutex
	wake                     chan struct{}

	duration *prometheus.HistogramVec
	deleted  *prometheus.CounterVec

	mu          sync.RWMutex
	node        state.Node
	localRoutes []netip.Prefix
	// frontends holds those that are UDP or on a load balancer.
	frontends map[socket]target
	// suspended holds the UDP frontends whose rules are changing.
	suspended sets.Set[socket]
	// removed holds the UDP frontends that have lost their rules. The next sweep moves
	// them to sweeping, where they stay until one has succeeded.
	removed, sweeping sets.Set[socket]
}

// socket has the unspecified address for a NodePort.
type socket struct {
	netip.AddrPort
	protocol v1.Protocol
}

type target struct {
	kind state.FrontendKind
	// serving is in address order.
	serving []state.Endpoint
}

func (t target) has(server netip.AddrPort) bool {
	_, found := slices.BinarySearchFunc(t.serving, server, func(e state.Endpoint, wanted netip.AddrPort) int {
		return e.Compare(wanted)
	})
	return found
}

// NewTracker returns a Tracker for the calling thread's network namespace.
func NewTracker(env backend.Environment) (*Tracker, error) {
	factory, labels := promauto.With(env.Metrics), []string{metrics.FamilyLabel}
	t := &Tracker{
		families:  env.Families,
		config:    env.Config.Linux,
		wake:      make(chan struct{}, 1),
		frontends: map[socket]target{},
		suspended: sets.New[socket](),
		removed:   sets.New[socket](),
		sweeping:  sets.New[socket](),
		duration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "kubeproxy_conntrack_reconciler_sync_duration_seconds",
			Help:    "Time taken by a search for stale UDP flows.",
			Buckets: metrics.DurationBuckets(),
		}, labels),
		deleted: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "kubeproxy_conntrack_reconciler_deleted_entries_total", Help: "Stale UDP flows deleted.",
		}, labels),
	}
	for _, conn := range []**nfnetlink.Conn{&t.dumper, &t.deleter, &t.counter} {
		var err error
		if *conn, err = nfnetlink.Dial(); err != nil {
			t.Close()
			return nil, err
		}
	}
	env.Metrics.MustRegister(drainCollector{t})
	return t, nil
}

// Close releases the Tracker's sockets.
func (t *Tracker) Close() error {
	var errs []error
	for _, conn := range []*nfnetlink.Conn{t.dumper, t.deleter, t.counter} {
		if conn != nil {
			errs = append(errs, conn.Close())
		}
	}
	return errors.Join(errs...)
}

// SetLocalRoutes gives the destinations, other than loopback, that the kernel delivers to the node.
func (t *Tracker) SetLocalRoutes(routes []netip.Prefix) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.localRoutes = routes
}

// Suspend spares the flows of Services whose rules are about to change. A sweep
// under way would otherwise take a flow to a new endpoint for a stale one.
func (t *Tracker) Suspend(changes []state.Change) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, change := range changes {
		for s := range tracked(change.Old) {
			t.suspend(s)
		}
	}
}

func (t *Tracker) suspend(s socket) {
	delete(t.frontends, s)
	if s.protocol == v1.ProtocolUDP {
		t.suspended.Insert(s)
	}
}

// Resume follows Suspend once an update is in the kernel, and starts a sweep if that
// concerns UDP. After a reload of the rules, all Services count as changed.
func (t *Tracker) Resume(update backend.Update, reloaded bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.node = update.Node
	if reloaded {
		for s := range t.frontends {
			t.suspend(s)
		}
		for _, service := range update.Services {
			t.track(service)
		}
	} else {
		for _, change := range update.Changes {
			t.track(change.New)
		}
	}
	for s := range t.suspended {
		if _, stays := t.frontends[s]; !stays {
			t.removed.Insert(s)
			t.requestSweep()
		}
	}
	// A cleared map would keep the size of the largest change, and cost that much to walk.
	t.suspended = sets.New[socket]()
}

func (t *Tracker) track(service *state.Service) {
	for s, target := range tracked(service) {
		t.frontends[s] = target
		t.removed.Delete(s)
		t.sweeping.Delete(s)
		if s.protocol == v1.ProtocolUDP {
			t.requestSweep()
		}
	}
}

func (t *Tracker) requestSweep() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

func tracked(service *state.Service) iter.Seq2[socket, target] {
	return func(yield func(socket, target) bool) {
		if service == nil {
			return
		}
		for _, port := range service.Ports {
			for _, f := range port.Frontends {
				wanted := port.Protocol == v1.ProtocolUDP || f.Kind == state.LoadBalancerIP
				if wanted && !yield(socket{f.AddrPort, port.Protocol}, target{f.Kind, port.Serving}) {
					return
				}
			}
		}
	}
}
