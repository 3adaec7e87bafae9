package health

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/gcelb/gcelb/nodeproxy/internal/metrics"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

const (
	// decisionWait leaves most of a probe's time-out, which is at least a second, for the answer.
	decisionWait    = 400 * time.Millisecond
	decisionTimeout = 5 * time.Second
	// maxAge is how long a decision, or a probe that passed, still counts.
	maxAge = 30 * time.Second
)

// OtherNodes is what a node that is leaving needs to know of the rest of the cluster.
type OtherNodes interface {
	// Address returns the address of a Node.
	Address(ctx context.Context, name string) (netip.Addr, error)
	// AllLeaving reports whether it is known that no working node stays.
	AllLeaving(ctx context.Context) bool
}

// Drain fails load balancers' probes while the node is leaving, so that new connections go elsewhere.
//
// A load balancer whose backends all fail uses them all, even those that are dead or, under policy Local,
// have no pod. So a node fails its probes only if another is better placed.
//
// It is safe for concurrent use.
type Drain struct {
	// HealthzPort is the port at which load balancers probe the node.
	HealthzPort uint16
	// PeerPort is the port at which proxies ask one another.
	PeerPort uint16
	// Departure says whether this node is leaving.
	Departure func() state.Departure
	// ProbedPort returns the port of a VIP that the client of a connection dialled, if it dialled one.
	ProbedPort func(net.Conn) (port uint16, ok bool)
	// ReadyElsewhere returns the other nodes that have a ready pod of a Service.
	ReadyElsewhere func(types.NamespacedName) []string
	Others         OtherNodes
	Checks         *Checks
	Metrics        *metrics.Metrics
	Clock          clock.PassiveClock

	deciding singleflight.Group
	mu       sync.Mutex
	// states has at most two entries for each node port.
	states map[check]checkState
}

// check is one health check of load balancers.
type check struct {
	port   uint16
	family v1.IPFamily
}

// checkState is what a Drain keeps of a check between probes.
type checkState struct {
	// passedAt is when its last probe came, or zero if that failed.
	passedAt time.Time
	// fails is the last decision, which was reached at decidedAt.
	fails     bool
	decidedAt time.Time
	// peer is the node that was last found able to serve in place of this one.
	peer string
}

func (d *Drain) stateOf(c check) checkState {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.states[c]
}

func (d *Drain) updateState(c check, change func(*checkState)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.states == nil {
		d.states = map[check]checkState{}
	}
	s := d.states[c]
	change(&s)
	d.states[c] = s
}

// Wrap puts the Drain in front of the handler of a health port. The server must be from NewServer.
func (d *Drain) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn := connOf(r)
		port, atVIP := d.ProbedPort(conn)
		c, service := check{port, requestFamily(r)}, d.Checks.service(port)
		switch {
		case !atVIP && r.URL.Path == peerPath && LocalAddress(conn).Port() == d.PeerPort:
			d.answerPeer(w, r)
		case atVIP && service != nil:
			d.answerServiceProbe(w, r, c, service, next)
		case atVIP && port == d.HealthzPort && r.URL.Path == "/healthz":
			d.answerNodeProbe(w, r, c, next)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// answerNodeProbe fails the probe if no decision is ready, since under policy Cluster any node can serve.
func (d *Drain) answerNodeProbe(w http.ResponseWriter, r *http.Request, c check, next http.Handler) {
	departure := d.Departure()
	someStay := func(ctx context.Context) bool { return !d.Others.AllLeaving(ctx) }
	if departure.Urgency == state.Imminent ||
		departure.Urgency == state.Planned && d.shouldFail(r.Context(), c, true, someStay) {
		now := d.Checks.status.snapshot()
		now.eligible = false
		writeHealthz(w, now, d.Checks.status.families, d.Metrics)
		return
	}
	next.ServeHTTP(w, r)
}

// answerServiceProbe passes the probe if no decision is ready, since this may be the last node with a pod.
func (d *Drain) answerServiceProbe(
	w http.ResponseWriter, r *http.Request, c check, service *state.Service, next http.Handler,
) {
	departure, reply := d.Departure(), &statusWriter{ResponseWriter: w, code: http.StatusOK}
	hasPeer := func(ctx context.Context) bool { return d.findPeer(ctx, c, service.Name, departure.Urgency) }
	if departure.Urgency != state.Staying && localEndpoints(service, c.family) > 0 &&
		d.shouldFail(r.Context(), c, false, hasPeer) {
		// The weight goes too, as a weighted load balancer ranks it above health.
		d.Checks.write(reply, service, 0)
	} else {
		next.ServeHTTP(reply, r)
	}
	d.updateState(c, func(s *checkState) {
		s.passedAt = time.Time{}
		if reply.code == http.StatusOK {
			s.passedAt = d.Clock.Now()
		}
	})
}

// shouldFail returns what decide does. A probe cannot wait long, so it may get the last decision, or else fallback.
func (d *Drain) shouldFail(ctx context.Context, c check, fallback bool, decide func(context.Context) bool) bool {
	decided := d.deciding.DoChan(fmt.Sprint(c), func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), decisionTimeout)
		defer cancel()
		decision := decide(ctx)
		d.updateState(c, func(s *checkState) {
			if decision != s.fails || d.Clock.Since(s.decidedAt) > maxAge {
				klog.FromContext(ctx).Info("The node is leaving", "because", d.Departure().Sign,
					"port", c.port, "family", c.family, "othersCanServe", decision)
			}
			s.fails, s.decidedAt = decision, d.Clock.Now()
		})
		return nil, nil
	})
	select {
	case <-decided:
	case <-time.After(decisionWait):
	}
	if s := d.stateOf(c); d.Clock.Since(s.decidedAt) <= maxAge {
		return s.fails
	}
	return fallback
}
