//go:build linux

package nftables

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/conntrack"
	"github.com/gcelb/gcelb/nodeproxy/internal/hostnet"
	"github.com/gcelb/gcelb/nodeproxy/internal/nft"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// Tables are repaired no faster than this, in case another program keeps changing them.
const (
	reloadsPerSecond = 2
	reloadBurst      = 5
)

var fullTable = tableOptions{name: fullTableName}

// fullBackend forwards Service traffic. Its tables outlive the process, so
// others can change them, and it watches for that.
type fullBackend struct {
	*ruleset
	flows  *conntrack.Tracker
	routes *hostnet.LocalRoutes

	inputs     nodeInputs
	localAddrs []netip.Addr

	monitor *nft.Monitor
	// needsRepair says that another program may have changed a table.
	needsRepair atomic.Bool
	reloads     *rate.Limiter
	repairs     prometheus.Counter
}

func newFullBackend(ctx context.Context, env backend.Environment) (backend.Backend, error) {
	r, err := newRuleset(env, fullTable)
	if err != nil {
		return nil, err
	}
	b := &fullBackend{
		ruleset: r,
		reloads: rate.NewLimiter(reloadsPerSecond, reloadBurst),
		repairs: promauto.With(env.Metrics).NewCounter(prometheus.CounterOpts{
			Name: "gcelb_nodeproxy_repairs_total",
			Help: "Reloads after another program changed, or may have changed, the proxy's tables.",
		}),
	}
	if err := b.open(); err != nil {
		b.Close()
		return nil, err
	}
	logMissingConntrackOptions(ctx)
	return b, nil
}

func (b *fullBackend) open() (err error) {
	if b.monitor, err = nft.NewMonitor(b.conn); err != nil {
		return err
	}
	b.closers = append(b.closers, b.monitor)
	if b.flows, err = conntrack.NewTracker(b.env); err != nil {
		return err
	}
	b.closers = append(b.closers, b.flows)
	if b.routes, err = hostnet.WatchLocalRoutes(); err != nil {
		return err
	}
	b.closers = append(b.closers, b.routes)
	return nil
}

// Programmed implements backend.Backend.
func (b *fullBackend) Programmed(context.Context) (bool, error) {
	for _, t := range b.tables {
		if intact, err := t.intact(chainPrerouting, chainOutput, chainPostrouting); !intact {
			return false, err
		}
	}
	return true, nil
}

// Sync implements backend.Backend. A resync reads nothing back, because the
// kernel reports every change that others make.
func (b *fullBackend) Sync(ctx context.Context, update backend.Update) error {
	b.warnOfUnknownPods(update)
	if err := b.readNode(update); err != nil {
		b.invalidate()
		return err
	}
	if b.needsRepair.Swap(false) {
		b.repairs.Inc()
		b.invalidate()
		if err := b.reloads.Wait(ctx); err != nil {
			return err
		}
	}

	b.flows.Suspend(update.Changes)
	current := b.update(ctx, update)
	if !current {
		if err := b.loadUnknown(ctx, b.newLayout, update.Services); err != nil {
			return err
		}
	}
	b.flows.Resume(update, !current)
	return nil
}

func (b *fullBackend) newLayout(f family, g generation) layout {
	return newFullLayout(f, g, b.env.Config, b.inputs, func() []netip.Addr { return b.localAddrs })
}

// Watch implements backend.Backend.
func (b *fullBackend) Watch(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { b.flows.Run(ctx); return nil })
	group.Go(func() error { return b.watchRoutes(ctx) })
	group.Go(func() error { return b.watchTables(ctx) })
	return group.Wait()
}

func (b *fullBackend) watchTables(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { b.monitor.Close() })()
	for {
		damaged := false
		err := b.monitor.Next(func(change nft.Change) {
			ours := slices.ContainsFunc(b.tables, func(t *table) bool { return t.Table == change.Table })
			damaged = damaged || ours && change.Set != affinityClientsName
		})
		switch {
		case ctx.Err() != nil:
			return nil // The monitor was closed to stop it.
		case errors.Is(err, nft.ErrChangesMissed):
			b.needsRepair.Store(true)
			b.env.Reporter.RequestResync()
		case err != nil:
			return fmt.Errorf("watching nftables: %w", err)
		case damaged:
			b.needsRepair.Store(true)
			b.env.Reporter.RulesLost()
			b.env.Reporter.Warn(state.Problemf(nil, "RulesChanged",
				`Another program changed the nftables table %q, which is being restored; `+
					`look for a firewall service that runs "nft flush ruleset"`, fullTableName))
		}
	}
}
