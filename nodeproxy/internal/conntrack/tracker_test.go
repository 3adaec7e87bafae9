//go:build linux

package conntrack

import (
	"context"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/nfnetlink"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
	"github.com/gcelb/gcelb/test/netns"
	"github.com/gcelb/gcelb/test/tools"
)

func TestMain(m *testing.M) {
	tools.MustProvide(tools.Nft, tools.Conntrack)
	netns.Main(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSweepOfALargeTableDeletesOnlyStaleFlowsInLittleMemory(t *testing.T) {
	const flows, group = 20000, 1000
	const stale = 2 * group
	// The kernel tracks flows only once a rule needs it to. A zone must be named when deleting.
	const rules = "flush ruleset; add table t; add chain t c { type filter hook output priority raw; }; " +
		"add rule t c udp dport 1-500 ct zone set 7; add chain t d { type filter hook input priority 0; }; add rule t d ct state new"
	must(t, exec.Command("nft", rules).Run())
	// No flow may expire on a slow machine. The setting is this namespace's own.
	must(t, os.WriteFile("/proc/sys/net/netfilter/nf_conntrack_udp_timeout", []byte("3600"), 0))
	defer func() { must(t, exec.Command("conntrack", "--flush").Run()) }()
	sender, err := net.ListenUDP("udp4", nil)
	must(t, err)
	defer sender.Close()

	service := &state.Service{}
	for i := range flows {
		to := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), uint16(1+i))
		_, err := sender.WriteToUDPAddrPort(nil, to)
		must(t, err)

		port := state.Port{Protocol: v1.ProtocolUDP, Frontends: []state.Frontend{{AddrPort: to}}}
		switch i / group {
		case 0:
			port.Serving = []state.Endpoint{{AddrPort: netip.MustParseAddrPort("10.1.0.1:53")}}
		case 1:
			port.Serving = []state.Endpoint{{AddrPort: netip.MustParseAddrPort("10.1.0.1:53")}, {AddrPort: to}}
		case 2: // No endpoint serves, so these are stale too.
		default:
			continue
		}
		service.Ports = append(service.Ports, port)
	}
	tracker, err := NewTracker(backend.Environment{Config: &config.Config{}, Metrics: prometheus.NewRegistry()})
	must(t, err)
	defer tracker.Close()
	changes := []state.Change{{Old: service, New: service}}
	deleted := tracker.deleted.WithLabelValues("IPv4")

	tracker.Resume(backend.Update{Changes: changes}, false)
	tracker.Suspend(changes)
	must(t, tracker.sweep(v1.IPv4Protocol))
	if got := testutil.ToFloat64(deleted); got != 0 {
		t.Errorf("%v flows were deleted while their rules were changing", got)
	}

	tracker.Resume(backend.Update{Changes: changes}, false)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	must(t, tracker.sweep(v1.IPv4Protocol))
	runtime.ReadMemStats(&after)

	left, tableSize := 0, uint64(0)
	must(t, eachFlow(tracker.dumper, v1.IPv4Protocol, v1.ProtocolUDP, func(f flow) {
		left++
		tableSize += uint64(len(f.Attrs))
	}))
	if got := testutil.ToFloat64(deleted); got != stale || left != flows-stale {
		t.Errorf("%v flows were deleted and %d left, want %d and %d", got, left, stale, flows-stale)
	}
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > tableSize/2 {
		t.Errorf("the sweep allocated %d bytes for a table of %d", allocated, tableSize)
	}
}

// onWrite is a log that calls a function for each line.
type onWrite func()

func (f onWrite) Write(line []byte) (int, error) {
	f()
	return len(line), nil
}

func TestFailedSweepIsTriedAgainWithoutAnotherChange(t *testing.T) {
	must(t, exec.Command("nft", "flush ruleset; add table t; add chain t c { type filter hook input priority 0; }; add rule t c ct state new").Run())
	to := netip.MustParseAddrPort("127.0.0.3:53")
	sender, err := net.ListenUDP("udp4", nil)
	must(t, err)
	defer sender.Close()
	_, err = sender.WriteToUDPAddrPort(nil, to)
	must(t, err)

	tracker, err := NewTracker(backend.Environment{Config: &config.Config{}, Families: []v1.IPFamily{v1.IPv4Protocol}, Metrics: prometheus.NewRegistry()})
	must(t, err)
	defer tracker.Close()
	// Deleting fails until the failure has been logged.
	working, err := nfnetlink.Dial()
	must(t, err)
	must(t, tracker.deleter.Close())
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(onWrite(func() { tracker.deleter = working }))))

	tracker.Resume(backend.Update{Changes: []state.Change{{New: &state.Service{Ports: []state.Port{{
		Protocol: v1.ProtocolUDP, Frontends: []state.Frontend{{AddrPort: to}},
		Serving: []state.Endpoint{{AddrPort: netip.MustParseAddrPort("10.1.0.1:53")}},
	}}}}}}, false)
	ctx, stop := context.WithTimeout(klog.NewContext(t.Context(), logger), time.Minute)
	var running wait.Group
	defer running.Wait()
	defer stop()
	running.StartWithContext(ctx, tracker.Run)
	if wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		return testutil.ToFloat64(tracker.deleted.WithLabelValues("IPv4")) == 1, nil
	}) != nil {
		t.Error("the stale flow is still there")
	}
}
