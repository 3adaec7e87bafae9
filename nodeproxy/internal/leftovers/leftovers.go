//go:build linux

// Package leftovers finds the rules of the Service proxy that this one has replaced,
// reports them and, when asked, removes them.
package leftovers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/google/nftables"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/nft"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

const (
	reasonLeftovers = "LeftoverRules"
	reasonFirewall  = "FirewallNeedsKubeProxyRules"

	kubeProxyTable = "kube-proxy"
	fullScopeTable = "gcelb"
	// ipvsInterface holds the addresses of kube-proxy's IPVS virtual servers.
	ipvsInterface = "kube-ipvs0"

	runCleanup = `once that proxy has stopped, run "kube-proxy --cleanup" on the node`
)

// Options is what a Checker is made from.
type Options struct {
	Config   *config.Config
	Families []v1.IPFamily
	Metrics  prometheus.Registerer
	// Warn raises an event.
	Warn func(state.Problem)
	// Replaced says whether kube-proxy has stopped and our rules are in place.
	Replaced func() bool
}

// Checker handles the leftovers in the calling thread's network namespace.
type Checker struct {
	options Options
	tables  prometheus.Gauge
}

// NewChecker registers the Checker's metric.
func NewChecker(options Options) *Checker {
	return &Checker{options: options, tables: promauto.With(options.Metrics).NewGauge(prometheus.GaugeOpts{
		Name: "gcelb_nodeproxy_leftover_tables",
		Help: "Tables that hold the rules of a Service proxy which this one has replaced.",
	})}
}

// Run checks when synced is closed, and then once each sync period until ctx ends.
func (c *Checker) Run(ctx context.Context, synced <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-synced:
		wait.UntilWithContext(ctx, c.check, c.options.Config.SyncPeriod)
	}
}

// leftover is a table that holds another proxy's rules.
type leftover struct {
	table, owner string
	// remove is nil if the proxy cannot remove the rules.
	remove func(context.Context) error
	// advice says how to remove them by hand.
	advice string
}

func (c *Checker) check(ctx context.Context) {
	var found []leftover
	for _, family := range c.options.Families {
		inFamily, err := c.find(family)
		if err != nil {
			klog.FromContext(ctx).Error(err, "Cannot look for another proxy's rules", "family", family)
		}
		found = append(found, inFamily...)
	}
	left := 0
	for _, l := range found {
		if !c.removeOrReport(ctx, l) {
			left++
		}
	}
	c.tables.Set(float64(left))

	if _, err := net.InterfaceByName(ipvsInterface); err == nil && c.options.Config.Scope == config.ScopeFull {
		c.warnf(reasonLeftovers,
			"The interface %s, the IPVS virtual servers and the ipsets of kube-proxy in ipvs mode remain, "+
				"and this proxy cannot remove them; %s", ipvsInterface, runCleanup)
	}
}

func (c *Checker) find(family v1.IPFamily) ([]leftover, error) {
	conn, err := nftables.New()
	if err != nil {
		return nil, err
	}
	tables, err := conn.ListTablesOfFamily(nft.TableFamily(family))
	if err != nil {
		return nil, err
	}
	byName := map[string]*nftables.Table{}
	for _, table := range tables {
		byName[table.Name] = table
	}

	switch {
	case c.options.Config.Scope == config.ScopeFull:
		return c.findKubeProxy(conn, family, byName)
	case byName[fullScopeTable] != nil:
		return []leftover{{
			table: fullScopeTable, owner: "gcelb-nodeproxy in full scope",
			advice: `once that proxy has stopped, run "gcelb-nodeproxy --cleanup" on the node`,
		}}, nil
	default:
		return nil, nil
	}
}

// findKubeProxy looks in nftables, iptables-nft and iptables-legacy.
func (c *Checker) findKubeProxy(
	conn *nftables.Conn, family v1.IPFamily, tables map[string]*nftables.Table,
) (found []leftover, err error) {
	if table := tables[kubeProxyTable]; table != nil {
		found = append(found, leftover{
			table: kubeProxyTable, owner: "kube-proxy in nftables mode", advice: runCleanup,
			remove: func(context.Context) error {
				conn.DelTable(table)
				return conn.Flush()
			},
		})
	}
	var inIPTables []leftover
	if tables[natTable] != nil || tables[filterTable] != nil {
		inIPTables, err = c.findInIPTables(conn, family)
	}
	inLegacy, legacyErr := c.findInLegacyIPTables(family)
	return slices.Concat(found, inIPTables, inLegacy), errors.Join(err, legacyErr)
}

func (c *Checker) removeOrReport(ctx context.Context, l leftover) (removed bool) {
	advice := l.advice
	switch {
	case !c.options.Config.Linux.RemoveKubeProxyRules:
		if l.remove != nil {
			advice += ", or give this proxy --remove-kube-proxy-rules"
		}
	case l.remove == nil:
		advice = "this proxy cannot remove them; " + advice
	case !c.options.Replaced():
		advice = "they will be removed once this proxy's rules are in place and kube-proxy has let go of the healthz port"
	default:
		err := l.remove(ctx)
		if err == nil {
			klog.FromContext(ctx).Info("Removed another proxy's rules", "table", l.table, "owner", l.owner)
			return true
		}
		if ctx.Err() != nil {
			return false
		}
		advice = fmt.Sprintf("not all could be removed: %v", err)
	}
	c.warnf(reasonLeftovers, "The table %q holds rules of %s, which can send traffic to pods that are gone; %s",
		l.table, l.owner, advice)
	return false
}

func (c *Checker) warnf(reason, format string, args ...any) {
	c.options.Warn(state.Problemf(nil, reason, format, args...))
}
