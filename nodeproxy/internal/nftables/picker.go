//go:build linux

package nftables

import (
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/google/nftables"

	"github.com/gcelb/gcelb/nodeproxy/internal/nft"
)

// picker is a chain that picks an endpoint at random, for all frontends that are
// alike. So Services are only elements of maps, and share their chains.
type picker struct {
	maps         *endpointMaps
	size         sizeClass
	masquerading masquerading
	affinity     time.Duration
}

// sizeClass is a range of endpoint counts that share a picker, so that a large
// Service seldom needs a new one.
type sizeClass struct{ least, most int }

// sizeClassOf rounds up to three significant bits. Counts up to 8 are exact, and
// any count fills more than four fifths of its class's slots.
func sizeClassOf(endpoints int) sizeClass {
	width := 1 << max(0, bits.Len(uint(endpoints-1))-3)
	most := (endpoints + width - 1) / width * width
	return sizeClass{least: most - width + 1, most: most}
}

// wideDraws is how often a picker draws from all its slots. All these draws find
// an empty slot for fewer than 1 connection in 600.
const wideDraws = 4

// draws lists the slots to try, in order. The last two are never empty, except to a
// packet that races with a commit. Slot 0 is there for such a packet.
func (s sizeClass) draws() []field {
	var draws []field
	if s.most > s.least {
		draws = slices.Repeat([]field{random(s.most)}, wideDraws)
	}
	return append(draws, random(s.least), constant(0))
}

func (p picker) name() string {
	name := fmt.Sprintf("%s/%s/pick-%d", p.maps.name, p.masquerading, p.size.most)
	if p.affinity > 0 {
		name += fmt.Sprintf("/timeout-%ds", int(p.affinity.Seconds()))
	}
	return name
}

func (p picker) chain(markRules []nft.Rule) nft.Chain {
	rules := markRules
	if p.affinity > 0 {
		for _, slot := range p.size.draws() {
			rules = append(rules, p.maps.affinity.rememberAndTranslate(p.maps.inSlot(slot), p.affinity))
		}
	}
	// With affinity, these serve the new clients for whom there is no room.
	for _, slot := range p.size.draws() {
		rules = append(rules, p.maps.translate(slot))
	}
	// The frontend has just lost its last endpoint. If the packet were let
	// through, its connection would stay untranslated.
	return nft.Chain{Name: p.name(), Rules: append(rules, drop())}
}

// The numbers of the chains that take a picker's place when there are no endpoints.
const (
	numberReject = iota + 1
	numberDrop
	firstPickerNumber
)

// pickers numbers the pickers of one generation. A frontend names its picker by
// number. If it held the jump itself, the kernel would check every frontend for
// loops whenever one changed.
type pickers struct {
	chains     *nft.Set // number: chain
	markRules  func(masquerading) []nft.Rule
	existing   map[picker]*pickerUse
	nextNumber uint32
}

type pickerUse struct {
	number    string
	frontends int
}

func newPickers(g generation, markRules func(masquerading) []nft.Rule) *pickers {
	return &pickers{
		chains:     newSet(g.name("pickers"), key{priority}, nftables.TypeVerdict),
		markRules:  markRules,
		existing:   map[picker]*pickerUse{},
		nextNumber: firstPickerNumber,
	}
}

// acquire returns a picker's number, and plans its chain if it has none.
func (ps *pickers) acquire(p *plan, wanted picker) string {
	use := ps.existing[wanted]
	if use == nil {
		use = &pickerUse{number: numberField(ps.nextNumber)}
		ps.existing[wanted] = use
		ps.nextNumber++
		p.newPickers = append(p.newPickers, numberedChain{wanted.chain(ps.markRules(wanted.masquerading)), use.number})
	}
	use.frontends++
	return use.number
}

// release returns a picker's number. Its chain stays until prune, because packets
// may be on their way to it, and because the kernel checks every element of a
// map when another chain starts to use it.
func (ps *pickers) release(p picker) string {
	use := ps.existing[p]
	use.frontends--
	return use.number
}

func (ps *pickers) prune(w *nft.Writer) {
	var unused []picker
	for p, use := range ps.existing {
		if use.frontends == 0 {
			unused = append(unused, p)
		}
	}
	if len(unused) > 0 {
		w.AwaitPackets()
	}
	for _, p := range unused {
		w.DeleteElements(ps.chains, []nft.Element{{Key: ps.existing[p].number}})
		w.Atomically(func(b *nft.Batch) { b.DeleteChain(p.name()) })
		delete(ps.existing, p)
	}
}
