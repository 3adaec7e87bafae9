package health

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

const localCheckPort = 32000

// drainingNode is a node with one ready pod of a Local Service. It is its own OtherNodes, which are all one peer.
type drainingNode struct {
	*Drain
	probes, peers *httptest.Server
	urgency       atomic.Int32
	lookUps       atomic.Int32
	lookUp        func(context.Context) error
}

func newDrainingNode(t *testing.T, clock *clocktesting.FakeClock) *drainingNode {
	status := NewStatus(clock, time.Hour, nil)
	status.RulesInherited()
	checks := NewChecks(status)
	checks.Apply([]state.Change{{New: &state.Service{
		HealthCheckNodePort: localCheckPort, LocalEndpoints: map[v1.IPFamily]int{v1.IPv4Protocol: 1},
	}}})
	n := &drainingNode{probes: httptest.NewUnstartedServer(nil), peers: httptest.NewUnstartedServer(nil)}
	n.lookUp = func(context.Context) error { return nil }
	n.Drain = &Drain{
		Departure: func() state.Departure { return state.Departure{Urgency: state.Urgency(n.urgency.Load())} },
		ProbedPort: func(conn net.Conn) (uint16, bool) {
			return localCheckPort, LocalAddress(conn).Port() == portOf(n.probes)
		},
		ReadyElsewhere: func(types.NamespacedName) []string { return nil },
		Others:         n, Checks: checks, Clock: clock,
	}
	n.probes.Config, n.peers.Config = NewServer(n.Wrap(checks.Handler(localCheckPort))), NewServer(http.HandlerFunc(n.answerPeer))
	for _, server := range []*httptest.Server{n.probes, n.peers} {
		server.Start()
		t.Cleanup(server.Close)
	}
	return n
}

func portOf(server *httptest.Server) uint16 {
	return uint16(server.Listener.Addr().(*net.TCPAddr).Port)
}

// meet gives the Service ready pods on count other nodes, which all answer as peer does.
func (n *drainingNode) meet(peer *drainingNode, count int) {
	n.PeerPort = portOf(peer.peers)
	n.ReadyElsewhere = func(types.NamespacedName) (names []string) {
		for i := range count {
			names = append(names, fmt.Sprint("node-", i))
		}
		return names
	}
}

func (n *drainingNode) Address(ctx context.Context, _ string) (netip.Addr, error) {
	n.lookUps.Add(1)
	return netip.MustParseAddr("127.0.0.1"), n.lookUp(ctx)
}

func (*drainingNode) AllLeaving(context.Context) bool { return false }

// probe returns the status and the weight, once the decision is in.
func (n *drainingNode) probe(t *testing.T) string {
	t.Helper()
	n.probeOnce(t)
	_, _, _ = n.deciding.Do(fmt.Sprint(check{localCheckPort, v1.IPv4Protocol}), func() (any, error) { return nil, nil })
	return n.probeOnce(t)
}

func (n *drainingNode) probeOnce(t *testing.T) string {
	t.Helper()
	reply, err := get(t.Context(), n.probes.URL+"/healthz")
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprint(reply.code, " weight ", reply.header.Get(weightHeader))
}

const passes, fails = "200 weight 1", "503 weight 0"

func TestOfTwoNodesOnlyTheMoreUrgentFailsItsProbes(t *testing.T) {
	urgencies := []state.Urgency{state.Staying, state.Planned, state.Imminent}
	clock := clocktesting.NewFakeClock(time.Now())
	for _, first := range urgencies {
		for _, second := range urgencies {
			a, b := newDrainingNode(t, clock), newDrainingNode(t, clock)
			a.meet(b, 1)
			b.meet(a, 1)
			b.probe(t)
			// The signs come one after the other, so a may be failing its probes already.
			a.urgency.Store(int32(first))
			a.probe(t)
			b.urgency.Store(int32(second))
			b.probe(t)
			want := map[bool]string{true: fails, false: passes}
			if gotA, gotB := a.probe(t), b.probe(t); gotA != want[first > second] || gotB != want[second > first] {
				t.Errorf("urgencies %d and %d: got %s and %s", first, second, gotA, gotB)
			}
		}
	}
}

func TestLastNodePassesUnlessAPeerIsKnownToServe(t *testing.T) {
	for name, c := range map[string]struct {
		change func(n, peer *drainingNode, clock *clocktesting.FakeClock)
		want   string
	}{
		"the peer serves":        {func(_, _ *drainingNode, _ *clocktesting.FakeClock) {}, fails},
		"it is no longer probed": {func(_, _ *drainingNode, clock *clocktesting.FakeClock) { clock.Step(time.Minute) }, passes},
		"it is down":             {func(_, peer *drainingNode, _ *clocktesting.FakeClock) { peer.peers.Close() }, passes},
		"it failed its last probe": {func(_, peer *drainingNode, _ *clocktesting.FakeClock) {
			peer.Checks.status.RulesLost()
			peer.probeOnce(t)
		}, passes},
		"its Node cannot be read": {func(n, _ *drainingNode, _ *clocktesting.FakeClock) {
			n.lookUp = func(context.Context) error { return errors.New("forbidden") }
		}, passes},
	} {
		clock := clocktesting.NewFakeClock(time.Now())
		n, peer := newDrainingNode(t, clock), newDrainingNode(t, clock)
		n.meet(peer, 1)
		peer.probe(t)
		c.change(n, peer, clock)
		n.urgency.Store(int32(state.Imminent))
		if got := n.probe(t); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestProbeDoesNotWaitForASilentAPIServer(t *testing.T) {
	clock := clocktesting.NewFakeClock(time.Now())
	n, peer := newDrainingNode(t, clock), newDrainingNode(t, clock)
	n.meet(peer, 5000)
	n.lookUp = func(context.Context) error {
		<-t.Context().Done()
		return t.Context().Err()
	}
	n.urgency.Store(int32(state.Planned))
	for range 2 {
		if got := n.probeOnce(t); got != passes {
			t.Errorf("got %s, want %s", got, passes)
		}
	}
	if got := n.lookUps.Load(); got != peersAsked {
		t.Errorf("%d of 5,000 Nodes were looked up, want %d", got, peersAsked)
	}
}
