// Package metrics holds the metrics that the node proxy has on every operating
// system. Those that kube-proxy also has keep its names.
package metrics

import (
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/internal/version"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// FamilyLabel is the label that holds "IPv4" or "IPv6".
const FamilyLabel = "ip_family"

// Metrics records what the portable part of the proxy does. One sync covers all
// IP families, so its times are recorded under each.
type Metrics struct {
	// ServiceChanges and EndpointChanges count what the watches deliver.
	ServiceChanges, EndpointChanges Changes

	families []v1.IPFamily

	syncs, fullSyncs, partialSyncs *prometheus.HistogramVec
	programming                    *prometheus.HistogramVec
	lastSynced, lastQueued         *prometheus.GaugeVec
	noLocalEndpoints               *prometheus.GaugeVec
	healthz, livez, steered        *prometheus.CounterVec
}

// Changes counts changes to one kind of object.
type Changes struct {
	Total   prometheus.Counter
	Pending prometheus.Gauge
}

// DurationBuckets returns kube-proxy's buckets for the time a sync takes.
func DurationBuckets() []float64 { return prometheus.ExponentialBuckets(0.001, 2, 15) }

// New registers the metrics.
func New(registry prometheus.Registerer, families []v1.IPFamily) *Metrics {
	factory := promauto.With(registry)
	histogram := func(name, help string, buckets []float64) *prometheus.HistogramVec {
		return factory.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets},
			[]string{FamilyLabel})
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return factory.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	changes := func(name, kind string) Changes {
		return Changes{
			Total:   counter(name+"_total", kind+" changes seen.").WithLabelValues(),
			Pending: gauge(name+"_pending", kind+" changes that wait for a sync.").WithLabelValues(),
		}
	}
	programmingBuckets := slices.Concat([]float64{0.25, 0.5},
		prometheus.LinearBuckets(1, 1, 59), prometheus.LinearBuckets(60, 5, 12), prometheus.LinearBuckets(120, 30, 7))
	gauge("gcelb_build_info", "Always 1. The labels say which build is running.", "version", "go_version").
		WithLabelValues(version.Number(), runtime.Version()).Set(1)

	return &Metrics{
		families:        families,
		ServiceChanges:  changes("kubeproxy_sync_proxy_rules_service_changes", "Service"),
		EndpointChanges: changes("kubeproxy_sync_proxy_rules_endpoint_changes", "EndpointSlice"),

		syncs: histogram("kubeproxy_sync_proxy_rules_duration_seconds", "Time taken by a sync.", DurationBuckets()),
		fullSyncs: histogram("kubeproxy_sync_full_proxy_rules_duration_seconds",
			"Time taken by a sync of all Services.", DurationBuckets()),
		partialSyncs: histogram("kubeproxy_sync_partial_proxy_rules_duration_seconds",
			"Time taken by a sync of changed Services.", DurationBuckets()),
		programming: histogram("kubeproxy_network_programming_duration_seconds",
			"Time from a change to a pod or Service until this node follows it.", programmingBuckets),

		lastSynced: gauge("kubeproxy_sync_proxy_rules_last_timestamp_seconds", "When a sync last succeeded.",
			FamilyLabel),
		lastQueued: gauge("kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds",
			"When a sync was last asked for.", FamilyLabel),
		noLocalEndpoints: gauge("kubeproxy_sync_proxy_rules_no_local_endpoints_total",
			"Service ports with a Local policy whose endpoints are all on other nodes.", FamilyLabel, "traffic_policy"),

		healthz: counter("kubeproxy_proxy_healthz_total", "Answers to /healthz.", "code"),
		livez:   counter("kubeproxy_proxy_livez_total", "Answers to /livez.", "code"),
		steered: counter("gcelb_nodeproxy_steered_probes_total",
			"Probes answered in health scope, by whether the data plane's answer was relayed.", "relayed"),
	}
}

// CountHealthz counts an answer to /healthz.
func (m *Metrics) CountHealthz(code int) { m.healthz.WithLabelValues(strconv.Itoa(code)).Inc() }

// CountLivez counts an answer to /livez.
func (m *Metrics) CountLivez(code int) { m.livez.WithLabelValues(strconv.Itoa(code)).Inc() }

// CountSteeredProbe counts a probe answered in health scope.
func (m *Metrics) CountSteeredProbe(relayed bool) {
	m.steered.WithLabelValues(strconv.FormatBool(relayed)).Inc()
}

// SyncQueued records that a sync was asked for.
func (m *Metrics) SyncQueued() {
	for _, family := range m.families {
		m.lastQueued.WithLabelValues(string(family)).SetToCurrentTime()
	}
}

// SyncFinished records a sync, whether or not it succeeded.
func (m *Metrics) SyncFinished(took time.Duration, full bool) {
	kind := m.partialSyncs
	if full {
		kind = m.fullSyncs
	}
	for _, family := range m.families {
		m.syncs.WithLabelValues(string(family)).Observe(took.Seconds())
		kind.WithLabelValues(string(family)).Observe(took.Seconds())
	}
}

// SyncSucceeded records that the node now has the desired state.
func (m *Metrics) SyncSucceeded() {
	for _, family := range m.families {
		m.lastSynced.WithLabelValues(string(family)).SetToCurrentTime()
	}
}

// ServicesChanged updates the metrics that describe the Services.
func (m *Metrics) ServicesChanged(changes []state.Change) {
	for _, family := range m.families {
		var internal, external int
		for _, change := range changes {
			oldInternal, oldExternal := portsWithoutLocalEndpoints(change.Old, family)
			newInternal, newExternal := portsWithoutLocalEndpoints(change.New, family)
			internal += newInternal - oldInternal
			external += newExternal - oldExternal
		}
		m.noLocalEndpoints.WithLabelValues(string(family), "internal").Add(float64(internal))
		m.noLocalEndpoints.WithLabelValues(string(family), "external").Add(float64(external))
	}
}

// EndpointsProgrammed records how long a change to a slice took to reach the node.
func (m *Metrics) EndpointsProgrammed(family v1.IPFamily, took time.Duration) {
	m.programming.WithLabelValues(string(family)).Observe(took.Seconds())
}

func portsWithoutLocalEndpoints(service *state.Service, family v1.IPFamily) (internal, external int) {
	if service == nil {
		return 0, 0
	}
	for _, port := range service.Ports {
		if port.Family != family || len(port.Local) > 0 || len(port.Cluster) == 0 {
			continue
		}
		if port.InternalLocal() {
			internal++
		}
		if port.ExternalLocal() {
			external++
		}
	}
	return internal, external
}
