package health

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/nodeproxy/internal/metrics"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

const relayTimeout = 3 * time.Second

// errNoListener means that the data plane has no health answer of its own.
var errNoListener = errors.New("nothing listens on the port")

// Relay answers probes that were steered away from another data plane's ports.
// It passes on that data plane's answer if it has one, and otherwise gives ours.
type Relay struct {
	// HealthzPort is the port at which load balancers probe the node.
	HealthzPort uint16
	// RelayOnly takes a data plane that does not listen for one that does not forward.
	RelayOnly bool
	// Node answers for HealthzPort, and for clients that dial the relay itself.
	Node   http.Handler
	Checks *Checks
	// NodeIPs returns the addresses on which the data plane may listen.
	NodeIPs             func() []netip.Addr
	OriginalDestination OriginalDestinationFunc
	Metrics             *metrics.Metrics
}

// Readiness returns a handler that fails while no data plane listens, and otherwise answers as Node.
// With RelayOnly every probe would fail then, so a rolling update must not go on to other nodes.
func (r *Relay) Readiness() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if _, err := r.ask(req, r.HealthzPort, "/livez"); errors.Is(err, errNoListener) {
			http.Error(w, fmt.Sprintf("no data plane listens on port %d, so --relay-only fails every probe; "+
				"if yours has no health port, remove that flag (in the chart, nodeProxy.relayOnly=false)",
				r.HealthzPort), http.StatusServiceUnavailable)
			return
		}
		r.Node.ServeHTTP(w, req)
	})
}

// ServeHTTP answers on the port to which probes are steered. The server must be from NewServer.
func (r *Relay) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	conn := connOf(req)
	original, err := r.OriginalDestination(conn)
	switch {
	case err != nil:
		http.Error(w, fmt.Sprintf("cannot tell which port was probed: %v", err), http.StatusServiceUnavailable)
	case original.Port() == LocalAddress(conn).Port():
		r.Node.ServeHTTP(w, req)
	default:
		r.answer(w, req, original.Port())
	}
}

// answer replies to a probe that was sent to port.
func (r *Relay) answer(w http.ResponseWriter, req *http.Request, port uint16) {
	own, path := r.Checks.Handler(port), "/healthz"
	if port == r.HealthzPort {
		own, path = r.Node, req.URL.Path
	}
	// Whatever else listens on the node must not become reachable through the VIP.
	if path != "/healthz" && path != "/livez" || port != r.HealthzPort && r.Checks.service(port) == nil {
		own.ServeHTTP(w, req)
		return
	}

	reply, err := r.ask(req, port, path)
	r.Metrics.CountSteeredProbe(!errors.Is(err, errNoListener))
	switch {
	case errors.Is(err, errNoListener) && !r.RelayOnly:
		own.ServeHTTP(w, req)
	case err != nil:
		klog.FromContext(req.Context()).V(2).Info("The data plane did not answer a health check", "port", port, "err", err)
		http.Error(w, "the data plane did not answer its health check", http.StatusServiceUnavailable)
	default:
		reply.writeTo(w)
	}
}

// ask tries the node's addresses, those of the probe's family first, and then loopback.
func (r *Relay) ask(req *http.Request, port uint16, path string) (*httpReply, error) {
	ctx, cancel := context.WithTimeout(req.Context(), relayTimeout)
	defer cancel()
	var addrs []netip.Addr
	for _, ip := range r.NodeIPs() {
		if state.FamilyOf(ip) == requestFamily(req) {
			addrs = append([]netip.Addr{ip}, addrs...)
		} else {
			addrs = append(addrs, ip)
		}
	}
	for _, addr := range append(addrs, netip.AddrFrom4([4]byte{127, 0, 0, 1})) {
		target := url.URL{Scheme: "http", Host: netip.AddrPortFrom(addr, port).String(), Path: path}
		reply, err := get(ctx, target.String())
		if nothingListens(err) && ctx.Err() == nil {
			continue
		}
		return reply, err
	}
	return nil, errNoListener
}

// nothingListens is false if the relay itself ran out of files or memory, which says
// nothing of the data plane and must not overrule it.
func nothingListens(err error) bool {
	dial, ok := errors.AsType[*net.OpError](err)
	errno, _ := errors.AsType[syscall.Errno](err)
	shortages := []syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM}
	return ok && dial.Op == "dial" && !slices.Contains(shortages, errno)
}
