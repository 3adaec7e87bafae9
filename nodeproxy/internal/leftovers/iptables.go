//go:build linux

package leftovers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/nodeproxy/internal/nft"
)

// iptables-nft keeps its rules in nftables, in tables that all its users share.
const (
	natTable    = "nat"
	filterTable = "filter"
	mangleTable = "mangle"

	servicesChain    = "KUBE-SERVICES"
	postroutingChain = "KUBE-POSTROUTING"
	markChain        = "KUBE-MARK-MASQ"
	canaryChain      = "KUBE-PROXY-CANARY"
)

// chainNames says which chains of a table are kube-proxy's. The prefix KUBE- is not
// enough: the kubelet and kube-router use it too.
type chainNames struct {
	// entries are those to which kube-proxy adds jumps in the built-in chains.
	entries          []string
	others, prefixes []string
}

// KUBE-FIREWALL is not listed, since the kubelet keeps it too.
var kubeProxyChains = map[string]chainNames{
	natTable: {
		entries:  []string{servicesChain, postroutingChain},
		others:   []string{markChain, canaryChain, "KUBE-NODEPORTS", "KUBE-NODE-PORT", "KUBE-LOAD-BALANCER"},
		prefixes: []string{"KUBE-SVC-", "KUBE-SVL-", "KUBE-SEP-", "KUBE-EXT-", "KUBE-FW-", "KUBE-XLB-"},
	},
	filterTable: {
		entries: []string{
			servicesChain, "KUBE-EXTERNAL-SERVICES", "KUBE-FORWARD", "KUBE-NODEPORTS", "KUBE-PROXY-FIREWALL",
			"KUBE-NODE-PORT", "KUBE-IPVS-FILTER", "KUBE-IPVS-OUT-FILTER",
		},
		others: []string{canaryChain, "KUBE-SOURCE-RANGES-FIREWALL"},
	},
	mangleTable: {others: []string{canaryChain}},
}

func (n chainNames) has(chain string) bool {
	return slices.Contains(n.entries, chain) || slices.Contains(n.others, chain) ||
		slices.ContainsFunc(n.prefixes, func(prefix string) bool { return strings.HasPrefix(chain, prefix) })
}

// sharedTable is one of iptables-nft's tables.
type sharedTable struct {
	conn   *nftables.Conn
	names  chainNames
	chains map[string]*nftables.Chain
	// keep holds the chains of kube-proxy's that must stay.
	keep sets.Set[string]
}

// listSharedTables returns the tables that kube-proxy uses, by name. One that does not exist has no chains.
func listSharedTables(conn *nftables.Conn, family v1.IPFamily) (map[string]*sharedTable, error) {
	chains, err := conn.ListChainsOfTableFamily(nft.TableFamily(family))
	if err != nil {
		return nil, err
	}
	tables := map[string]*sharedTable{}
	for name, names := range kubeProxyChains {
		tables[name] = &sharedTable{
			conn:   conn,
			names:  names,
			chains: map[string]*nftables.Chain{},
			keep:   sets.New[string](),
		}
	}
	for _, chain := range chains {
		if table := tables[chain.Table.Name]; table != nil {
			table.chains[chain.Name] = chain
		}
	}
	return tables, nil
}

func (c *Checker) findInIPTables(conn *nftables.Conn, family v1.IPFamily) ([]leftover, error) {
	tables, err := listSharedTables(conn, family)
	if err != nil {
		return nil, err
	}
	filter, advice := tables[filterTable], runCleanup
	for _, accept := range acceptChains {
		d, err := filter.denialBehind(accept)
		if err != nil {
			return nil, err
		}
		if d != noDenial {
			c.warnOfDependence("iptables", family, accept, d)
			filter.keep.Insert(accept.chain)
			advice = firewallFirst
		}
	}
	if tables[natTable].chains[servicesChain] == nil {
		return nil, nil
	}
	return []leftover{{
		table: natTable, owner: "kube-proxy in iptables or ipvs mode", advice: advice,
		remove: func(ctx context.Context) error {
			// The nat table shows that there are leftovers, so it goes last: an interrupted removal is then resumed.
			return errors.Join(filter.remove(ctx), tables[mangleTable].remove(ctx), tables[natTable].remove(ctx))
		},
	}}, nil
}

// denialBehind says what would become of the traffic that an acceptChain admits, without it.
func (t *sharedTable) denialBehind(accept acceptChain) (denial, error) {
	if t.chains[accept.builtin] == nil || t.chains[accept.chain] == nil {
		return noDenial, nil
	}
	rules, err := t.rules(accept.builtin)
	return denialOf(t.chains[accept.builtin], rules), err
}

func (t *sharedTable) rules(name string) ([]*nftables.Rule, error) {
	chain := t.chains[name]
	rules, err := t.conn.GetRules(chain.Table, chain)
	if err != nil {
		return nil, fmt.Errorf("reading the chain %s: %w", name, err)
	}
	return rules, nil
}
