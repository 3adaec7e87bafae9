package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/client-go/tools/leaderelection"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	componentconfig "k8s.io/component-base/config"
	"k8s.io/component-base/metrics/prometheus/slis"
	managerapp "k8s.io/controller-manager/app"
	managercontroller "k8s.io/controller-manager/controller"
	"k8s.io/controller-manager/pkg/healthz"
	"k8s.io/controller-manager/pkg/leadermigration"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/internal/lease"
	"github.com/gcelb/gcelb/internal/published"
)

// election takes the place of the framework's, on the same leases. That one never releases its lease, and
// tells nobody when it was last renewed.
type election struct {
	// stopping ends on SIGTERM, and stopped is closed when the program may end.
	stopping context.Context
	stopped  chan struct{}
	health   *healthz.MutableHealthzHandler

	// leases are those that this process has tried for.
	leases []*lease.Lease
	// leading lasts as long as the main lease.
	leading context.Context
	// filter says under which lease a controller runs. awaitMigration returns the context of the migration's, or nil.
	filter         leadermigration.FilterFunc
	awaitMigration func() context.Context
}

func newElection(stopping context.Context) *election {
	return &election{
		stopping: stopping, stopped: make(chan struct{}), health: healthz.NewMutableHealthzHandler(),
		filter: func(string) leadermigration.FilterResult { return leadermigration.ControllerNonMigrated },
	}
}

// await serves health and metrics, and returns when this process leads. It changes cfg so that the framework does neither.
func (e *election) await(cfg *config.CompletedConfig, settings published.Settings) error {
	generic := &cfg.ComponentConfig.Generic
	options := generic.LeaderElection
	generic.LeaderElection.LeaderElect = false
	main, watchdog := lease.Unelected(), leaderelection.NewLeaderHealthzAdaptor(lease.Overrun)
	var err error
	if options.LeaderElect {
		e.health.AddHealthChecker(watchdog)
		if main, err = lease.For(options, cfg.Kubeconfig, cfg.EventRecorder, watchdog); err != nil {
			return err
		}
	}
	if err := e.serve(cfg); err != nil {
		return err
	}
	published.Publish(main, settings)
	e.leases = append(e.leases, main)
	if e.leading = e.acquire(main); e.leading == nil {
		main.Release(context.Background())
		klog.FlushAndExit(klog.ExitFlushTimeout, 0)
	}
	if options.LeaderElect && generic.LeaderMigrationEnabled {
		return e.startMigration(cfg, options)
	}
	return nil
}

// startMigration tries for the lease under which controllers move here from kube-controller-manager.
func (e *election) startMigration(cfg *config.CompletedConfig, options componentconfig.LeaderElectionConfiguration) error {
	generic := &cfg.ComponentConfig.Generic
	options.ResourceLock, options.ResourceName = generic.LeaderMigration.ResourceLock, generic.LeaderMigration.LeaderName
	migration, err := lease.For(options, cfg.Kubeconfig, cfg.EventRecorder, nil)
	if err != nil {
		return err
	}
	e.leases = append(e.leases, migration)
	e.filter = leadermigration.NewLeaderMigrator(&generic.LeaderMigration, "cloud-controller-manager").FilterFunc
	e.awaitMigration = sync.OnceValue(func() context.Context { return e.acquire(migration) })
	go e.awaitMigration()
	return nil
}

// acquire returns the leader's context, or nil if the program is stopping. It ends the program if the lease is lost.
func (e *election) acquire(l *lease.Lease) context.Context {
	leading, elected := l.Acquire(e.stopping)
	if !elected {
		return nil
	}
	context.AfterFunc(leading, func() {
		if cause := context.Cause(leading); errors.Is(cause, lease.ErrLost) {
			klog.ErrorS(cause, "Stopping")
			klog.FlushAndExit(klog.ExitFlushTimeout, 1)
		}
	})
	return leading
}

func (e *election) serve(cfg *config.CompletedConfig) error {
	serving := cfg.SecureServing
	if cfg.SecureServing = nil; serving == nil {
		return nil
	}
	mux := managerapp.NewBaseHandler(&cfg.ComponentConfig.Generic.Debugging, e.health)
	slis.SLIMetricsWithReset{}.Install(mux)
	_, _, err := serving.Serve(managerapp.BuildHandlerChain(mux, &cfg.Authorization, &cfg.Authentication), 0, e.stopped)
	return err
}

// stopAfter has SIGTERM call drain, release the leases, and end the program, all within about grace.
func (e *election) stopAfter(drain func(grace context.Context), grace time.Duration) {
	context.AfterFunc(e.stopping, func() {
		defer close(e.stopped)
		ctx, cancel := context.WithTimeout(context.Background(), grace)
		defer cancel()
		drain(ctx)
		if e.awaitMigration != nil {
			e.awaitMigration()
		}
		for _, l := range e.leases {
			l.Release(ctx)
		}
	})
}

// underLeases has each controller run under the context of its lease.
func (e *election) underLeases(all map[string]app.ControllerInitFuncConstructor) map[string]app.ControllerInitFuncConstructor {
	leased := map[string]app.ControllerInitFuncConstructor{}
	for name, c := range all {
		construct := func(identity app.ControllerInitContext, cfg *config.CompletedConfig, cloud cloudprovider.Interface) app.InitFunc {
			return e.startUnderLease(name, cfg, c.Constructor(identity, cfg, cloud))
		}
		leased[name] = app.ControllerInitFuncConstructor{InitContext: c.InitContext, Constructor: construct}
	}
	return leased
}

func (e *election) startUnderLease(name string, cfg *config.CompletedConfig, start app.InitFunc) app.InitFunc {
	return func(_ context.Context, manager managerapp.ControllerContext) (managercontroller.Interface, bool, error) {
		startUnder := func(leading context.Context) (managercontroller.Interface, bool, error) {
			c, started, err := start(leading, manager)
			if started {
				e.health.AddHealthChecker(healthz.NamedPingChecker(name))
			}
			return c, started, err
		}
		switch e.filter(name) {
		case leadermigration.ControllerUnowned:
			return nil, false, nil
		case leadermigration.ControllerMigrated:
			// kube-controller-manager may hold that lease for long, and the other controllers do not wait for it.
			go func() {
				if leading := e.awaitMigration(); leading != nil {
					if _, _, err := startUnder(leading); err != nil {
						exit(err)
					}
					cfg.SharedInformers.Start(e.stopped)
				}
			}()
			return nil, true, nil
		default:
			return startUnder(e.leading)
		}
	}
}
