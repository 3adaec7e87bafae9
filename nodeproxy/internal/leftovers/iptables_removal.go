//go:build linux

package leftovers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// changesPerCommit keeps a transaction and its acknowledgements within a default socket buffer.
const changesPerCommit = 100

// remove deletes kube-proxy's chains and its jumps to them. It leaves, and names in its
// error, any chain that another program jumps to.
func (t *sharedTable) remove(ctx context.Context) error {
	jumps, inUse, err := t.findJumps()
	if err != nil {
		return err
	}
	if err := t.deleteJumps(jumps); err != nil {
		return fmt.Errorf("deleting the jumps to its chains: %w", err)
	}
	if err := t.deleteChains(ctx, t.removableChains()); err != nil {
		return fmt.Errorf("deleting its chains: %w", err)
	}
	return errors.Join(inUse...)
}

// removableChains has KUBE-SERVICES last, since that chain shows that there are leftovers.
func (t *sharedTable) removableChains() (chains []*nftables.Chain) {
	for _, name := range slices.Sorted(maps.Keys(t.chains)) {
		if t.names.has(name) && !t.keep.Has(name) && name != servicesChain {
			chains = append(chains, t.chains[name])
		}
	}
	if last := t.chains[servicesChain]; last != nil && !t.keep.Has(servicesChain) {
		chains = append(chains, last)
	}
	return chains
}

// deleteJumps takes one transaction, after which no packet meets the chains.
func (t *sharedTable) deleteJumps(jumps []*nftables.Rule) error {
	for _, jump := range jumps {
		if !t.keep.Has(jumpTarget(jump)) {
			if err := t.conn.DelRule(jump); err != nil {
				return err
			}
		}
	}
	return t.conn.Flush()
}

// deleteChains first empties them all, since they jump to each other.
func (t *sharedTable) deleteChains(ctx context.Context, chains []*nftables.Chain) error {
	for _, change := range []func(*nftables.Chain){t.conn.FlushChain, t.conn.DelChain} {
		for group := range slices.Chunk(chains, changesPerCommit) {
			if err := ctx.Err(); err != nil {
				return err
			}
			for _, chain := range group {
				change(chain)
			}
			if err := t.conn.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

// findJumps returns kube-proxy's jumps from the built-in chains. It adds to keep the
// chains that other rules jump to, and returns an error for each of those.
func (t *sharedTable) findJumps() (jumps []*nftables.Rule, inUse []error, err error) {
	for _, name := range slices.Sorted(maps.Keys(t.chains)) {
		if t.names.has(name) {
			continue
		}
		rules, err := t.rules(name)
		if err != nil {
			return nil, nil, err
		}
		for _, rule := range rules {
			switch target := jumpTarget(rule); {
			case t.chains[name].Hooknum != nil && slices.Contains(t.names.entries, target):
				jumps = append(jumps, rule)
			case t.names.has(target) && !t.keep.Has(target):
				inUse = append(inUse, fmt.Errorf("%s is left because the chain %s jumps to it", target, name))
				if err := t.keepWithTargets(target); err != nil {
					return nil, nil, err
				}
			}
		}
	}
	return jumps, inUse, nil
}

// keepWithTargets keeps a chain, and all that it needs to work.
func (t *sharedTable) keepWithTargets(name string) error {
	if t.keep.Has(name) || !t.names.has(name) {
		return nil
	}
	t.keep.Insert(name)
	if name == markChain {
		t.keep.Insert(postroutingChain) // It masquerades what the other marks.
	}
	rules, err := t.rules(name)
	for _, rule := range rules {
		err = errors.Join(err, t.keepWithTargets(jumpTarget(rule)))
	}
	return err
}

// jumpTarget returns the chain that a rule jumps or goes to, if any.
func jumpTarget(rule *nftables.Rule) string {
	for _, e := range rule.Exprs {
		if verdict, ok := e.(*expr.Verdict); ok {
			return verdict.Chain
		}
	}
	return ""
}
