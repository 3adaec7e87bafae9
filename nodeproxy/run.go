package nodeproxy

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/gcelb/gcelb/internal/securemetrics"
	"github.com/gcelb/gcelb/internal/version"
	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/health"
	"github.com/gcelb/gcelb/nodeproxy/internal/metrics"
	"github.com/gcelb/gcelb/nodeproxy/internal/node"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
	"github.com/gcelb/gcelb/nodeproxy/internal/syncer"
)

// proxy is the parts that last as long as the process. A backend is not among
// them: there is one only while this process programs the node.
type proxy struct {
	host     platform
	config   *config.Config
	families []v1.IPFamily
	clients  *clients
	events   *eventSink
	status   *health.Status
	checks   *health.Checks
	drain    *health.Drain
	node     *node.Watcher
	syncer   *syncer.Syncer

	registry     *prometheus.Registry
	metrics      *metrics.Metrics
	metricsGuard *securemetrics.Guard
	// backendRegistry holds the metrics of the current backend.
	backendRegistry atomic.Pointer[prometheus.Registry]

	listeners    *health.Listeners
	servicePorts *health.Ports
	stopServers  []func()
	// fail ends the process with an error.
	fail context.CancelCauseFunc
}

// run serves until ctx ends, or until something calls for a restart.
func run(ctx context.Context, host platform, cfg *config.Config) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	p, err := newProxy(ctx, host, cfg)
	if err != nil {
		return err
	}
	p.fail = fail

	group, groupCtx := errgroup.WithContext(ctx)
	p.syncer.StartWatches(groupCtx)
	group.Go(func() error { return p.node.Run(groupCtx, p.clients.watched.Core) })
	if cfg.WatchPreemption {
		go p.node.WatchPreemption(groupCtx, p.events.warn) // It is slow to return, and has nothing to finish.
	}
	group.Go(func() error { return cfg.WatchFile(groupCtx) })
	group.Go(func() error { return p.serveReadyzSocket(groupCtx) })
	group.Go(func() error { return host.serve(groupCtx, p) })
	err = group.Wait()
	p.listeners.AwaitConnections()
	if failure, ok := errors.AsType[listenError](context.Cause(ctx)); ok {
		return failure
	}
	if ctx.Err() != nil {
		return nil // It was asked to stop, which interrupts whatever was under way.
	}
	return err
}

func newProxy(ctx context.Context, host platform, cfg *config.Config) (*proxy, error) {
	families, err := host.families(ctx, cfg.Scope)
	if err != nil {
		return nil, err
	}
	if err := host.setUp(ctx, cfg, false); err != nil {
		return nil, err
	}
	klog.FromContext(ctx).Info("Starting", "version", version.Number(), "scope", cfg.Scope, "mode", host.mode(),
		"families", families)

	p := &proxy{
		host:      host,
		config:    cfg,
		families:  families,
		registry:  prometheus.NewRegistry(),
		listeners: health.NewListeners(),
	}
	if p.clients, err = newClients(cfg); err != nil {
		return nil, fmt.Errorf("setting up the API client: %w", err)
	}
	if p.events, err = startEventSink(ctx, p.clients.events, cfg.NodeName); err != nil {
		return nil, fmt.Errorf("setting up events: %w", err)
	}
	if p.metricsGuard, err = securemetrics.New(cfg.SecureMetrics, p.clients.config); err != nil {
		return nil, err
	}
	p.metrics = metrics.New(p.registry, families)
	p.status = health.NewStatus(clock.RealClock{}, 2*cfg.SyncPeriod, families)
	p.checks = health.NewChecks(p.status)
	p.syncer, err = syncer.New(syncer.Options{
		Config: cfg, Families: families, Clients: p.clients.watched,
		Status: p.status, Checks: p.checks, Metrics: p.metrics, Warn: p.events.warn,
	})
	if err != nil {
		return nil, err
	}
	p.node = node.NewWatcher(cfg, families, p.syncer.SetNode)
	p.drain = p.newDrain()
	p.servicePorts = health.NewPorts(p.checks, p.drain, p.listeners, p.events.warn)
	return p, nil
}

// newBackend also finds out whether an earlier process left working rules. Call it
// before the servers start, so that no probe fails during a restart.
func (p *proxy) newBackend(ctx context.Context) (backend.Backend, error) {
	registry := prometheus.NewRegistry()
	b, err := p.host.newBackend(ctx,
		backend.Environment{Config: p.config, Families: p.families, Reporter: p.syncer, Metrics: registry})
	if err != nil {
		return nil, err
	}
	p.backendRegistry.Store(registry)
	if inherited, err := b.Programmed(ctx); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot tell whether earlier rules are in place")
	} else if inherited {
		p.status.RulesInherited()
	}
	return b, nil
}

// program keeps the node's rules and the Services' health ports current until ctx ends.
func (p *proxy) program(ctx context.Context, b backend.Backend) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return b.Watch(ctx) })
	group.Go(func() error {
		p.syncer.Run(ctx, b, func(changes []state.Change) {
			if p.servesServicePorts() {
				p.servicePorts.Apply(changes)
			}
		})
		return nil
	})
	return group.Wait()
}

// servesServicePorts is false in health scope, where those ports are the data plane's.
func (p *proxy) servesServicePorts() bool { return p.config.Scope == config.ScopeFull }
