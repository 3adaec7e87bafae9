// Package syncer watches Services and EndpointSlices, and keeps a backend and
// the health answers in step with them.
package syncer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/health"
	"github.com/gcelb/gcelb/nodeproxy/internal/metrics"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

const (
	minRetryDelay = 100 * time.Millisecond
	maxRetryDelay = 5 * time.Second
	// syncBurst lets a Service and its slice, which come together, both skip the minimum period.
	syncBurst = 2
)

// Options is what a Syncer is made from.
type Options struct {
	Config   *config.Config
	Families []v1.IPFamily
	Clients  Clients
	Status   *health.Status
	Checks   *health.Checks
	Metrics  *metrics.Metrics
	// Warn raises an event.
	Warn func(state.Problem)
}

// Syncer drives a backend. It is also that backend's Reporter.
type Syncer struct {
	options Options
	queue   *queue
	watches *watches
	table   *state.Table

	// lastBackend is the backend of the last sync. Each handover back to this process brings a new one.
	lastBackend backend.Backend

	zone string
	// unpublished keeps changes, one for each Service, until a sync has
	// succeeded and the health answers and metrics can follow them.
	unpublished map[types.NamespacedName]state.Change
}

var _ backend.Reporter = (*Syncer)(nil)

// New returns a Syncer that has not started.
func New(options Options) (*Syncer, error) {
	s := &Syncer{options: options, queue: newQueue(options.Metrics), table: state.NewTable()}
	var err error
	if s.watches, err = newWatches(options.Clients, options.Config, s.queue); err != nil {
		return nil, fmt.Errorf("setting up watches: %w", err)
	}
	return s, nil
}

// SetNode gives the Syncer the node's latest state. Nothing is synced until that has IPs.
func (s *Syncer) SetNode(node state.Node) {
	s.options.Status.SetEligible(node.Eligible)
	s.queue.add(func(w *work) { w.node = node })
}

// ReadyElsewhere returns the other nodes that have a ready pod of a Service. It may be called at any time.
func (s *Syncer) ReadyElsewhere(service types.NamespacedName) []string {
	_, endpointSlices := s.watches.lookUp(service)
	return state.ReadyElsewhere(endpointSlices)
}

// Warn implements backend.Reporter.
func (s *Syncer) Warn(problem state.Problem) { s.options.Warn(problem) }

// RequestResync implements backend.Reporter.
func (s *Syncer) RequestResync() { s.queue.add(func(w *work) { w.resync = true }) }

// RulesLost implements backend.Reporter.
func (s *Syncer) RulesLost() {
	s.options.Status.RulesLost()
	s.RequestResync()
}

// StartWatches lists and watches the cluster in the background, until ctx ends.
func (s *Syncer) StartWatches(ctx context.Context) { s.watches.start(ctx) }

// Run syncs until ctx ends, and calls programmed with the changes of each sync that succeeds.
func (s *Syncer) Run(ctx context.Context, b backend.Backend, programmed func([]state.Change)) {
	if !s.watches.awaitListings(ctx) {
		return
	}
	s.RequestResync()
	limiter := rate.NewLimiter(rate.Every(s.options.Config.MinSyncPeriod), syncBurst)
	period := time.NewTicker(s.options.Config.SyncPeriod)
	defer period.Stop()

	for delay := minRetryDelay; ; {
		select {
		case <-ctx.Done():
			return
		case <-period.C:
			s.RequestResync()
			continue
		case <-s.queue.wake:
		}
		if limiter.Wait(ctx) != nil {
			return
		}
		if err := s.sync(ctx, b, programmed); err == nil {
			delay = minRetryDelay
		} else if ctx.Err() == nil {
			s.backOff(ctx, err, delay)
			delay = min(2*delay, maxRetryDelay)
		}
	}
}

// backOff reports a failed sync and asks for another, which new changes do not hasten.
func (s *Syncer) backOff(ctx context.Context, err error, delay time.Duration) {
	klog.FromContext(ctx).Error(err, "Sync failed", "retryIn", delay)
	s.Warn(state.Problemf(nil, "SyncFailed", "Cannot program the node, and will keep trying: %v", err))
	s.RequestResync()
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	}
}

// sync does the pending work.
func (s *Syncer) sync(ctx context.Context, b backend.Backend, programmed func([]state.Change)) error {
	work, ok := s.queue.take()
	if !ok {
		return nil
	}
	start, succeeded := time.Now(), s.options.Status.SyncStarted()
	changes := s.rebuild(work)
	s.addUnpublished(changes)

	err := b.Sync(ctx, backend.Update{
		Services:     s.table.Services(),
		Changes:      s.changesFor(b, changes),
		Resync:       work.resync,
		Node:         work.node,
		ServiceCIDRs: s.watches.serviceCIDRs(),
	})
	s.options.Metrics.SyncFinished(time.Since(start), work.resync)
	if err != nil {
		return err
	}
	klog.FromContext(ctx).V(2).Info("Synced", "changedServices", len(changes), "resync", work.resync,
		"took", time.Since(start))
	succeeded()
	for _, t := range work.triggers {
		s.options.Metrics.EndpointsProgrammed(t.family, time.Since(t.at))
	}
	s.options.Metrics.SyncSucceeded()
	programmed(s.publish())
	return nil
}

// rebuild brings the desired state up to date.
func (s *Syncer) rebuild(work work) []state.Change {
	if work.node.Zone != s.zone {
		s.zone = work.node.Zone
		for name := range s.table.Services() {
			work.services.Insert(name)
		}
	}
	updates := make(state.Services, len(work.services))
	for name := range work.services {
		updates[name] = nil
		service, endpointSlices := s.watches.lookUp(name)
		if service == nil || s.options.Config.Scope == config.ScopeHealth && !service.IsLoadBalancer {
			continue
		}
		built, problems := state.Build(service, endpointSlices, work.node, s.options.Families)
		updates[name] = built
		s.warnAll(problems)
	}
	changes, problems := s.table.Apply(updates)
	s.warnAll(problems)
	return changes
}

// warnAll is silent in health scope, where forwarding is the data plane's concern.
func (s *Syncer) warnAll(problems []state.Problem) {
	if s.options.Config.Scope == config.ScopeFull {
		for _, problem := range problems {
			s.Warn(problem)
		}
	}
}

// addUnpublished merges changes into those that the health answers and metrics do not yet follow.
func (s *Syncer) addUnpublished(changes []state.Change) {
	if s.unpublished == nil {
		s.unpublished = make(map[types.NamespacedName]state.Change, len(changes))
	}
	for _, change := range changes {
		name := cmp.Or(change.New, change.Old).Name
		if earlier, ok := s.unpublished[name]; ok {
			change.Old = earlier.Old
		}
		s.unpublished[name] = change
	}
}

// publish lets the health answers and metrics follow the unpublished changes, and returns those.
func (s *Syncer) publish() []state.Change {
	changes := slices.Collect(maps.Values(s.unpublished))
	s.unpublished = nil
	s.options.Metrics.ServicesChanged(changes)
	s.options.Checks.Apply(changes)
	return changes
}

// changesFor returns the changes that b has not seen. A new backend has seen no Service.
func (s *Syncer) changesFor(b backend.Backend, latest []state.Change) []state.Change {
	if b == s.lastBackend {
		return latest
	}
	s.lastBackend = b
	all := make([]state.Change, 0, len(s.table.Services()))
	for _, service := range s.table.Services() {
		all = append(all, state.Change{New: service})
	}
	return all
}
