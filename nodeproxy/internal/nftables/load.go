//go:build linux

package nftables

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/nodeproxy/internal/nft"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// loadGroupSize is how many Services are planned at a time, which bounds the
// memory that loading a large cluster takes.
const loadGroupSize = 256

// load brings the table to the desired state from any other, such as an earlier
// release or another program left it in. It reads no elements or rules back.
//
// The rules in use keep serving while it fills the spare generation. Then one small
// transaction points the base chains at that, and removeOldRules can follow.
// Open connections are not disturbed, since conntrack holds their translations.
func (t *table) load(newLayout newLayoutFunc, services state.Services) error {
	t.layout, t.newLayout, t.refused = nil, newLayout, sets.New[types.NamespacedName]()
	if err := t.loadSpare(slices.Collect(maps.Values(services))); err != nil {
		return fmt.Errorf("loading the %s table: %w", t.family.name, err)
	}
	return nil
}

func (t *table) loadSpare(services []*state.Service) error {
	found, spare, err := t.prepare()
	if err != nil {
		return err
	}
	l, err := t.fill(spare, services)
	if err != nil {
		if l, err = t.fillWithoutRefused(spare, services, err); err != nil {
			return err
		}
	}
	if found.hasSet(oldAffinityName) {
		if err := t.migrateAffinity(services); err != nil {
			// Failing would leave the old rules in use, and no longer following the cluster.
			t.warn(state.Problemf(nil, "AffinityLost",
				"Cannot take over the earlier release's %s session affinity, so some clients get another endpoint: %v",
				t.family.name, err))
		}
	}
	if err := t.conn.Commit(t.switchTo(l, found)); err != nil {
		return err
	}
	t.layout, t.generation, t.hasOldRules = l, spare, !found.empty()
	return nil
}

// prepare makes sure that the table exists with its kept sets, and that one generation is empty.
func (t *table) prepare() (found inventory, spare generation, err error) {
	l := t.newLayout(t.family, generations[0])
	info, err := t.conn.Table(t.Table)
	if err != nil {
		return found, "", err
	}
	if info.Exists && !info.Dormant && info.Owned == t.owned {
		if found, err = t.inventory(); err != nil {
			return found, "", err
		}
		if !found.conflictsWith(l) {
			if spare, err = t.freeGeneration(found); err != nil {
				return found, "", err
			}
		}
	}

	batch := nft.NewBatch(t.Table)
	if spare == "" {
		// There is no table, or another program has left it unusable.
		found, spare = inventory{}, generations[0]
		if info.Exists {
			batch.DeleteTable()
		}
		batch.AddTable(tableComment, t.owned)
	}
	for _, set := range l.keptSets() {
		if !found.hasSet(set.Name) {
			batch.AddSet(set)
		}
	}
	return found, spare, t.conn.Commit(batch)
}

// freeGeneration returns a generation that has no objects, or "" if both are in use.
func (t *table) freeGeneration(found inventory) (generation, error) {
	for _, g := range generations {
		if found.only(g.owns).empty() {
			return g, nil
		}
	}
	// A load was cut short. The kernel refuses to delete the generation that is in use.
	for _, g := range generations {
		if err := t.conn.Commit(found.only(g.owns).removal(t.Table)); !errors.Is(err, unix.EBUSY) {
			return g, err
		}
	}
	return "", nil
}

// fill writes Services to an empty generation.
func (t *table) fill(g generation, services []*state.Service) (layout, error) {
	l, w := t.newLayout(t.family, g), t.conn.NewWriter(t.Table)
	l.create(w)
	l.plan(nil).write(w, false) // This adds what does not come from Services.
	for group := range slices.Chunk(services, loadGroupSize) {
		changes := make([]state.Change, len(group))
		for i, service := range group {
			changes[i].New = service
		}
		l.plan(changes).write(w, false)
	}
	return l, w.Commit()
}

// switchTo returns the transaction that puts a layout in use.
func (t *table) switchTo(l layout, found inventory) *nft.Batch {
	batch, wanted := nft.NewBatch(t.Table), sets.New[string]()
	for _, chain := range l.baseChains() {
		batch.ReplaceChain(chain)
		wanted.Insert(chain.Name)
	}
	for _, chain := range found.chains {
		if chain.IsBase && !wanted.Has(chain.Name) {
			batch.DeleteChain(chain.Name)
		}
	}
	return batch
}

// removeOldRules removes all that the layout in use did not make.
func (t *table) removeOldRules() error {
	if !t.hasOldRules {
		return nil
	}
	current := sets.New[string]()
	for _, set := range t.layout.keptSets() {
		current.Insert(set.Name)
	}
	for _, chain := range t.layout.baseChains() {
		current.Insert(chain.Name)
	}
	if err := t.conn.AwaitPackets(); err != nil {
		return err
	}
	err := t.remove(func(name string) bool { return !t.generation.owns(name) && !current.Has(name) })
	t.hasOldRules = err != nil
	return err
}

// remove deletes the sets and chains whose names match.
func (t *table) remove(match func(name string) bool) error {
	found, err := t.inventory()
	if err != nil {
		return err
	}
	return t.conn.Commit(found.only(match).removal(t.Table))
}
