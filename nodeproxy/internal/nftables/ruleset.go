//go:build linux

package nftables

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/metrics"
	"github.com/gcelb/gcelb/nodeproxy/internal/nft"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// tableOptions is what differs between the tables of the two scopes.
type tableOptions struct {
	name string
	// owned makes the tables end with the process, and keeps others from changing them.
	owned bool
}

// ruleset is the part that both backends share: a table for each IP family.
type ruleset struct {
	env     backend.Environment
	conn    *nft.Conn
	tables  []*table
	closers []io.Closer

	failures, cleanupFailures *prometheus.CounterVec
}

func newRuleset(env backend.Environment, options tableOptions) (*ruleset, error) {
	conn, err := nft.Dial()
	if err != nil {
		return nil, err
	}
	if options.owned {
		if options.name, err = unusedTableName(conn, env.Families[0], options.name); err != nil {
			conn.Close()
			return nil, err
		}
	}
	factory := promauto.With(env.Metrics)
	r := &ruleset{
		env: env, conn: conn, closers: []io.Closer{conn},
		cleanupFailures: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "kubeproxy_sync_proxy_rules_nftables_cleanup_failures_total",
			Help: "Failures to remove rules that are no longer in use.",
		}, []string{metrics.FamilyLabel}),
		failures: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "kubeproxy_sync_proxy_rules_nftables_sync_failures_total", Help: "Writes that nftables refused.",
		}, []string{metrics.FamilyLabel}),
	}
	for _, name := range env.Families {
		r.tables = append(r.tables, newTable(conn, newFamily(name), options, env.Reporter.Warn))
		r.failures.WithLabelValues(string(name))
		r.cleanupFailures.WithLabelValues(string(name))
	}
	return r, nil
}

// Close implements backend.Backend.
func (r *ruleset) Close() error {
	var errs []error
	for _, closer := range slices.Backward(r.closers) {
		errs = append(errs, closer.Close())
	}
	return errors.Join(errs...)
}

// update applies the changes to each table whose contents are known, and says
// whether all are now current. The others need loadUnknown.
func (r *ruleset) update(ctx context.Context, update backend.Update) (current bool) {
	for _, t := range r.tables {
		if t.layout == nil {
			continue
		}
		if err := t.update(update); err != nil {
			r.recordFailure(ctx, t, err)
			klog.FromContext(ctx).Error(err, "Reloading the whole table instead")
		} else if update.Resync {
			r.removeOldRules(ctx, t)
		}
	}
	return !slices.ContainsFunc(r.tables, func(t *table) bool { return t.layout == nil })
}

// loadUnknown loads each table whose contents are not known. One family's failure
// does not hold up the other.
func (r *ruleset) loadUnknown(ctx context.Context, newLayout newLayoutFunc, services state.Services) error {
	var errs []error
	for _, t := range r.tables {
		if t.layout != nil {
			continue
		}
		if err := t.load(newLayout, services); err != nil {
			r.recordFailure(ctx, t, err)
			errs = append(errs, err)
		} else {
			r.removeOldRules(ctx, t)
		}
	}
	return errors.Join(errs...)
}

// removeOldRules does not fail the sync, because no packet meets those rules.
func (r *ruleset) removeOldRules(ctx context.Context, t *table) {
	if err := t.removeOldRules(); err != nil {
		r.cleanupFailures.WithLabelValues(string(t.family.name)).Inc()
		klog.FromContext(ctx).Error(err, "Cannot remove rules that are no longer in use, and will try again")
		logRefusedBatch(ctx, err)
	}
}

func (r *ruleset) recordFailure(ctx context.Context, t *table, err error) {
	r.failures.WithLabelValues(string(t.family.name)).Inc()
	logRefusedBatch(ctx, err)
}

func logRefusedBatch(ctx context.Context, err error) {
	if refused, ok := errors.AsType[*nft.BatchError](err); ok {
		klog.FromContext(ctx).V(2).Info("The kernel refused a transaction", "commands", refused.Batch)
	}
}

// invalidate makes the contents of every table unknown, so that the next sync loads them.
func (r *ruleset) invalidate() {
	for _, t := range r.tables {
		t.layout = nil
	}
}

// unusedTableName returns name, or a second one while another process has a table of
// that name. A table that ends with its process cannot be taken over, so during a
// handover the successor makes its own beside it.
func unusedTableName(conn *nft.Conn, family v1.IPFamily, name string) (string, error) {
	existing, err := conn.Table(nft.Table{Family: nft.TableFamily(family), Name: name})
	if existing.Exists {
		return name + "-2", nil
	}
	return name, err
}
