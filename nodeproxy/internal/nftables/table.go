//go:build linux

package nftables

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/nft"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// table keeps the table of one IP family in step with the desired state.
type table struct {
	nft.Table
	family family
	conn   *nft.Conn
	owned  bool
	warn   func(state.Problem)

	// layout is the generation in use. It is nil while what the kernel holds is not known.
	layout     layout
	generation generation
	newLayout  newLayoutFunc
	// hasOldRules says that the table may hold more than layout.
	hasOldRules bool
	// refused are the Services that the kernel would not take, and that are left out.
	refused sets.Set[types.NamespacedName]
}

func newTable(conn *nft.Conn, f family, options tableOptions, warn func(state.Problem)) *table {
	name := nft.Table{Family: f.number, Name: options.name}
	return &table{Table: name, family: f, conn: conn, owned: options.owned, warn: warn}
}

// update applies changes to a table whose contents are known.
func (t *table) update(update backend.Update) error {
	changes := t.withoutRefused(update.Changes)
	if update.Resync {
		changes = append(slices.Clip(changes), t.retryRefused(update.Services)...)
	}
	w := t.conn.NewWriter(t.Table)
	t.layout.plan(changes).write(w, true)
	if update.Resync {
		t.layout.prune(w)
	}
	if err := w.Commit(); err != nil {
		t.layout = nil
		return fmt.Errorf("updating the %s table: %w", t.family.name, err)
	}
	return nil
}

// intact says whether the kernel has the table, not dormant, and with rules in these chains.
func (t *table) intact(chains ...string) (bool, error) {
	info, err := t.conn.Table(t.Table)
	if err != nil || info.Dormant {
		return false, err
	}
	for _, chain := range chains {
		if ok, err := t.conn.HasRules(t.Table, chain); !ok {
			return false, err
		}
	}
	return true, nil
}
