package nodeproxy

import (
	"context"
	"fmt"
	"net"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/handover"
	"github.com/gcelb/gcelb/nodeproxy/internal/leftovers"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

var lockNames = map[config.Scope]handover.Name{config.ScopeFull: "gcelb", config.ScopeHealth: "gcelb-health"}

// linuxProxy is a proxy that shares the node with its predecessor or successor
// during a rolling update. It is active while it holds the lock, and otherwise stands by.
type linuxProxy struct {
	*proxy
	leftovers *leftovers.Checker
}

func (linux) serve(ctx context.Context, common *proxy) error {
	p := linuxProxy{proxy: common}
	p.leftovers = leftovers.NewChecker(leftovers.Options{
		Config: p.config, Families: p.families, Metrics: p.registry, Warn: p.events.warn, Replaced: p.hasReplacedKubeProxy,
	})
	// A process asks for a handover only when it starts, or two would swap for ever. One that
	// has handed over does not exit, because the kubelet would start it again.
	for askForHandover := true; ctx.Err() == nil; askForHandover = false {
		lock, transfer, err := p.standBy(ctx, askForHandover)
		if err != nil {
			return err
		}
		if err := p.beActive(ctx, lock, transfer); err != nil {
			return err
		}
	}
	return nil
}

// standBy follows the cluster, without touching the node, until it has the lock.
func (p linuxProxy) standBy(ctx context.Context, askForHandover bool) (*handover.Lock, *handover.Transfer, error) {
	var following wait.Group
	defer following.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	listed := make(chan struct{})
	options := handover.Options{
		Waiting: sync.OnceFunc(func() {
			p.events.warn(state.Problemf(nil, "AnotherProxyRuns",
				"Another gcelb-nodeproxy runs with --scope=%s on this node, and only one of them serves; "+
					"unless an update is under way, remove one", p.config.Scope))
			following.Start(func() { p.syncer.StandBy(ctx, sync.OnceFunc(func() { close(listed) })) })
		}),
		Unavailable: func(err error) {
			// The old pod is not stopped until this one is ready, so waiting for a sync would stall the update.
			if p.status.SetReadyToTakeOver() {
				klog.FromContext(ctx).Info("The other proxy cannot hand over; ready to take over when it stops", "err", err)
			}
		},
	}
	if askForHandover {
		options.Prepared = listed
	}
	return handover.Acquire(ctx, lockNames[p.config.Scope], options)
}

// beActive serves the node until a successor has taken it over, or ctx ends.
func (p linuxProxy) beActive(ctx context.Context, lock *handover.Lock, transfer *handover.Transfer) error {
	defer lock.Close()
	defer p.closePorts()
	b, err := p.takeOver(ctx, transfer)
	for err == nil {
		var handedOver bool
		handedOver, err = p.programAndHandOver(ctx, b, lock)
		if handedOver || err != nil || ctx.Err() != nil {
			break
		}
		b, err = p.newBackend(ctx)
	}
	return err
}

// takeOver opens the ports. After a handover it syncs first, while the old process
// still answers probes and can resume if that fails.
func (p linuxProxy) takeOver(ctx context.Context, transfer *handover.Transfer) (backend.Backend, error) {
	p.status.RulesLost() // What this process knew of the rules before it stood by no longer holds.
	b, err := p.newBackend(ctx)
	if err != nil {
		return nil, err
	}
	var inherited map[string]*net.TCPListener
	if transfer != nil {
		defer transfer.Close()
		if err := p.syncer.SyncOnce(ctx, b); err != nil {
			b.Close()
			return nil, fmt.Errorf("cannot program the node, so the other proxy carries on: %w", err)
		}
		transfer.Confirm(ctx)
		inherited = transfer.Listeners
		klog.FromContext(ctx).Info("Took over from another proxy", "listeners", len(inherited))
	}
	p.listeners.Inherit(inherited, p.openPorts)
	return b, nil
}

// programAndHandOver programs the node until a successor asks for it. It closes b.
func (p linuxProxy) programAndHandOver(
	ctx context.Context, b backend.Backend, lock *handover.Lock,
) (handedOver bool, err error) {
	// In health scope the rules end with the backend, so it stays until the successor has its own.
	defer b.Close()
	successor, err := p.programUntilAsked(ctx, b, lock)
	if successor == nil {
		return false, err
	}
	defer successor.Close()

	logger := klog.FromContext(ctx)
	logger.Info("Handing over to another proxy")
	p.status.SyncStarted() // If the successor hangs, the rules count as stale in time.
	if err := successor.HandOver(ctx, p.listeners.Open()); err != nil {
		logger.Error(err, "The handover failed, and this proxy carries on")
		return false, nil
	}
	p.closePorts()
	p.status.HandedOver()
	logger.Info("Handed over; standing by until this proxy is stopped, or the other one is")
	return true, nil
}

func (p linuxProxy) programUntilAsked(
	ctx context.Context, b backend.Backend, lock *handover.Lock,
) (*handover.Successor, error) {
	group, ctx := errgroup.WithContext(ctx)
	working, stop := context.WithCancel(ctx)
	group.Go(func() error { return p.program(working, b) })
	group.Go(func() error {
		p.leftovers.Run(working, p.status.Synced())
		return nil
	})
	successor, _ := lock.AwaitSuccessor(ctx) // It fails only when ctx ends, and the group has the cause.
	stop()
	if err := group.Wait(); err != nil {
		if successor != nil {
			successor.Close()
		}
		return nil, err
	}
	return successor, nil
}

// hasReplacedKubeProxy is false while our rules are not in place, and while
// something else, which is most likely kube-proxy, holds the healthz port.
func (p linuxProxy) hasReplacedKubeProxy() bool {
	if !p.status.Forwarding() {
		return false
	}
	return !p.config.HealthzAddress.IsValid() || p.listeners.Open()[p.healthzListenAddress()] != nil
}
