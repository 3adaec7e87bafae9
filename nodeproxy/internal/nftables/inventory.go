//go:build linux

package nftables

import (
	"slices"

	"github.com/gcelb/gcelb/nodeproxy/internal/nft"
)

// inventory lists the sets and chains that the kernel has in a table.
type inventory struct {
	sets   []nft.SetInfo
	chains []nft.ChainInfo
}

func (t *table) inventory() (found inventory, err error) {
	if found.sets, err = t.conn.Sets(t.Table); err != nil {
		return found, err
	}
	found.chains, err = t.conn.Chains(t.Table)
	return found, err
}

func (i inventory) empty() bool { return len(i.sets)+len(i.chains) == 0 }

func (i inventory) hasSet(name string) bool {
	return slices.ContainsFunc(i.sets, func(set nft.SetInfo) bool { return set.Name == name })
}

// only returns the sets and chains whose names match.
func (i inventory) only(match func(name string) bool) inventory {
	return inventory{
		sets:   slices.DeleteFunc(slices.Clone(i.sets), func(set nft.SetInfo) bool { return !match(set.Name) }),
		chains: slices.DeleteFunc(slices.Clone(i.chains), func(chain nft.ChainInfo) bool { return !match(chain.Name) }),
	}
}

// conflictsWith says whether a name that a layout must reuse is taken by something of another kind.
func (i inventory) conflictsWith(l layout) bool {
	for _, wanted := range l.keptSets() {
		if slices.ContainsFunc(i.sets, func(set nft.SetInfo) bool { return set.Name == wanted.Name && !set.Fits(wanted) }) {
			return true
		}
	}
	for _, wanted := range l.baseChains() {
		if slices.ContainsFunc(i.chains, func(chain nft.ChainInfo) bool {
			return chain.Name == wanted.Name && (chain.NATHook == nil || *chain.NATHook != *wanted.Hook)
		}) {
			return true
		}
	}
	return false
}

// removal returns a batch that deletes everything listed. It first empties the
// chains and verdict maps, which may refer to the rest in any order.
func (i inventory) removal(table nft.Table) *nft.Batch {
	batch := nft.NewBatch(table)
	for _, chain := range i.chains {
		batch.FlushChain(chain.Name)
	}
	for _, set := range i.sets {
		if set.HoldsVerdicts {
			batch.FlushMap(set.Name)
		}
		batch.DeleteSet(set.Name)
	}
	for _, chain := range i.chains {
		batch.DeleteChain(chain.Name)
	}
	return batch
}
