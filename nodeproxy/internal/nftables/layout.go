//go:build linux

package nftables

import (
	"strings"

	"github.com/google/nftables"

	"github.com/gcelb/gcelb/nodeproxy/internal/nft"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// Each release takes over from any other by these names, so they must not change.
const (
	fullTableName   = "gcelb"
	healthTableName = "gcelb-health"
	// tableComment is never read. The first release, after a rollback, counts a
	// table as working only if it has this comment.
	tableComment = "gcelb-nodeproxy layout 1"
)

// generation is the prefix of the sets and chains that one load makes. A load
// fills the generation that is not in use, and then points the base chains at it.
type generation string

var generations = []generation{"a/", "b/"}

func (g generation) name(name string) string { return string(g) + name }

func (g generation) owns(name string) bool { return strings.HasPrefix(name, string(g)) }

// layout is how one scope uses one generation of one IP family's table.
type layout interface {
	// keptSets lists the sets that belong to no generation, and keep their elements through a load.
	keptSets() []*nft.Set
	// create makes the generation's sets and chains, as they are without Services.
	create(w *nft.Writer)
	// baseChains lists the chains through which packets enter.
	baseChains() []nft.Chain
	// plan returns the writes that changes call for, and records them as made.
	plan(changes []state.Change) *plan
	// prune removes the chains that are no longer in use.
	prune(w *nft.Writer)
}

// newLayoutFunc makes a layout that has not been written yet.
type newLayoutFunc func(family, generation) layout

// Chains of type nat run in order of priority until one translates the packet.
// kube-proxy's and iptables' have priority -100.
const (
	// priorityFirst puts Services ahead of rules that kube-proxy left behind.
	priorityFirst = -105
	// priorityLast is for packets that no program on the node has claimed.
	priorityLast   = -50
	prioritySource = 100
)

func newSet(name string, k key, value ...nftables.SetDatatype) *nft.Set {
	return &nft.Set{Name: name, Key: k.types(), Value: value}
}
