package hns_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/hns"
	"github.com/gcelb/gcelb/nodeproxy/internal/hns/hnstest"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
	"github.com/gcelb/gcelb/test/proxycases"
)

const (
	nodeName    = "node"
	healthzPort = 10256
	dropped     = proxycases.Dropped

	l2bridge = false
	overlay  = true
)

// described is short for the description of a Service.
type described = proxycases.Service

// fixture is a backend on a stand-in node, and the Services that it is given.
type fixture struct {
	*hnstest.Node
	reporter
	tb       testing.TB
	config   *config.Config
	node     state.Node
	services state.Services
	// dualStack and udp add to the Services that follow, which are otherwise IPv4 and TCP.
	dualStack, udp bool

	api      hns.API
	backend  *hns.Backend
	registry *prometheus.Registry
	synced   bool
}

func newFixture(tb testing.TB, version hns.Version, overlay bool) *fixture {
	f := &fixture{
		Node: hnstest.NewNode(version, overlay), tb: tb, services: state.Services{},
		node: state.Node{IPs: []netip.Addr{addr("node"), hnstest.Addr("node", true)}},
		config: &config.Config{
			Scope:          config.ScopeFull,
			HealthzAddress: netip.AddrPortFrom(netip.IPv4Unspecified(), healthzPort),
			Windows: config.Windows{
				NetworkName: hnstest.NetworkName, ForwardHealthCheckVIP: true, StateFile: hnstest.StateFile(tb),
			},
		},
	}
	if overlay {
		f.config.Windows.SourceVIP = addr("sourcevip")
	}
	f.api = f.HNS
	f.restart()
	return f
}

// restart starts a new backend, and says whether it found the node programmed.
func (f *fixture) restart() bool {
	f.tb.Helper()
	must(f.tb, f.newBackend())
	programmed, _ := f.backend.Programmed(f.tb.Context()) // The proxy only logs an error.
	return programmed
}

func (f *fixture) newBackend() (err error) {
	f.registry, f.synced = prometheus.NewRegistry(), false
	f.backend, err = hns.New(f.api, backend.Environment{Config: f.config, Reporter: &f.reporter, Metrics: f.registry})
	return err
}

// set gives Service n the addresses clusterN, vipN and externalN, the node port
// 30000+n and the health port 32000+n.
func (f *fixture) set(n int, description described, edits ...func(*v1.Service)) {
	f.tb.Helper()
	object := f.object(n, description)
	for _, edit := range edits {
		edit(object)
	}
	f.build(object, proxycases.Slices(object, nodeName, hnstest.Addr, description.Pods))
}

func (f *fixture) object(n int, description described) *v1.Service {
	addresses := func(kind string) []string {
		all := []string{addr(fmt.Sprint(kind, n)).String()}
		if f.dualStack {
			all = append(all, hnstest.Addr(fmt.Sprint(kind, n), true).String())
		}
		return all
	}
	object := description.Object(serviceName(n).Name, addresses("external")...)
	object.Spec.ClusterIPs = addresses("cluster")
	if !f.udp {
		object.Spec.Ports = object.Spec.Ports[:1]
	}
	if object.Spec.Type == v1.ServiceTypeLoadBalancer {
		object.Spec.HealthCheckNodePort = int32(32000 + n)
		for i := range object.Spec.Ports {
			object.Spec.Ports[i].NodePort = int32(30000 + n)
		}
		for _, ip := range addresses("vip") {
			object.Status.LoadBalancer.Ingress = append(object.Status.LoadBalancer.Ingress, v1.LoadBalancerIngress{IP: ip, IPMode: new(description.IPMode())})
		}
	}
	return object
}

func (f *fixture) build(object *v1.Service, endpointSlices []*discoveryv1.EndpointSlice) {
	f.tb.Helper()
	var parsed []*state.Slice
	for _, slice := range endpointSlices {
		parsed = append(parsed, state.ParseSlice(slice, nodeName))
	}
	service, problems := state.Build(state.ParseService(object), parsed, f.node, []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol})
	if len(problems) > 0 {
		f.tb.Fatalf("bad Service: %v", problems)
	}
	f.services[service.Name] = service
}

func (f *fixture) remove(n int) { delete(f.services, serviceName(n)) }

func serviceName(n int) types.NamespacedName {
	return types.NamespacedName{Namespace: "default", Name: fmt.Sprint("service-", n)}
}

// trySync sets Resync when the syncer would: at first, and after an error.
func (f *fixture) trySync(ctx context.Context) error {
	err := f.backend.Sync(ctx, backend.Update{Services: f.services, Node: f.node, Resync: !f.synced})
	f.synced = err == nil
	return err
}

// sync returns what it asked of HNS.
func (f *fixture) sync() hnstest.Counts {
	f.tb.Helper()
	f.TakeCounts()
	must(f.tb, f.trySync(f.tb.Context()))
	return f.TakeCounts()
}

func (f *fixture) resync() hnstest.Counts {
	f.tb.Helper()
	f.synced = false
	return f.sync()
}

func (f *fixture) syncFails(mentions string) {
	f.tb.Helper()
	expectError(f.tb, f.trySync(f.tb.Context()), mentions)
}

// expectRoute checks where TCP connections go.
func (f *fixture) expectRoute(to netip.AddrPort, want string) {
	f.tb.Helper()
	expect(f.tb, "connections to "+to.String(), want, f.Where(hns.TCP, to))
}

func (f *fixture) expectContents(endpoints, policies int) {
	f.tb.Helper()
	haveEndpoints, havePolicies := f.Contents()
	expect(f.tb, "endpoints", endpoints, len(haveEndpoints))
	expect(f.tb, "policies", policies, len(havePolicies))
}

// expectEvent checks that, since the last check, there was an event with this
// reason and text, and none with another reason.
func (f *fixture) expectEvent(reason, mentions string) {
	f.tb.Helper()
	problems := f.take().problems
	if !slices.ContainsFunc(problems, func(p state.Problem) bool { return strings.Contains(p.Message, mentions) }) ||
		slices.ContainsFunc(problems, func(p state.Problem) bool { return p.Reason != reason }) {
		f.tb.Errorf("want only events %s, and one that mentions %q; got %v", reason, mentions, problems)
	}
}

func (f *fixture) expectNoEvent() {
	f.tb.Helper()
	for _, p := range f.take().problems {
		f.tb.Errorf("unexpected event %s: %s", p.Reason, p.Message)
	}
}

// foreignPolicy adds another program's policy that leads to a pod.
func (f *fixture) foreignPolicy(at netip.AddrPort, endpoint hns.ID, port uint16) hns.ID {
	return f.PutLoadBalancer(hns.LoadBalancer{
		Endpoints: []hns.ID{endpoint}, SourceVIP: addr("node"), VIPs: []netip.Addr{at.Addr()},
		Mappings: []hns.PortMapping{{Protocol: hns.TCP, ExternalPort: at.Port(), InternalPort: port}},
	})
}

// reporter records what the backend says.
type reporter struct {
	mu      sync.Mutex
	reports reports
}

type reports struct {
	problems        []state.Problem
	resyncs, losses int
}

func (r *reporter) record(edit func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit()
}

func (r *reporter) Warn(p state.Problem) {
	r.record(func() { r.reports.problems = append(r.reports.problems, p) })
}

func (r *reporter) RequestResync() { r.record(func() { r.reports.resyncs++ }) }

func (r *reporter) RulesLost() { r.record(func() { r.reports.losses++ }) }

func (r *reporter) take() (taken reports) {
	r.record(func() { taken, r.reports = r.reports, reports{} })
	return taken
}

func addr(name string) netip.Addr { return hnstest.Addr(name, false) }

func at(name string, port uint16) netip.AddrPort { return netip.AddrPortFrom(addr(name), port) }

func at6(name string, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(hnstest.Addr(name, true), port)
}

func pods(descriptions ...string) []string { return descriptions }

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func expect[T comparable](tb testing.TB, what string, want, got T) {
	tb.Helper()
	if got != want {
		tb.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func expectError(tb testing.TB, err error, mentions string) {
	tb.Helper()
	if err == nil || !strings.Contains(err.Error(), mentions) {
		tb.Errorf("want an error that mentions %q, got: %v", mentions, err)
	}
}
