//go:build linux

package nft

import (
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/gcelb/gcelb/nodeproxy/internal/nfnetlink"
)

const (
	// elementsPerList keeps a list of the largest elements inside one attribute.
	elementsPerList = 125
	// elementOverhead is about what an element's attributes add to its key and value.
	elementOverhead = 24
)

// AddElements adds elements. One that is there already with the same value is left alone.
func (b *Batch) AddElements(set *Set, elements []Element) {
	for list := range slices.Chunk(elements, elementsPerList) {
		e := b.encodeElements(unix.NFT_MSG_NEWSETELEM, set, list, func(e *nfnetlink.Encoder, element Element) {
			encodeKey(e, element)
			encodeValue(e, set, element)
		})
		b.finish(e, "add element", func() string { return formatElements(set, list, formatElement) })
	}
}

// DeleteElements removes elements, which must exist.
func (b *Batch) DeleteElements(set *Set, elements []Element) {
	for list := range slices.Chunk(elements, elementsPerList) {
		e := b.encodeElements(unix.NFT_MSG_DELSETELEM, set, list, encodeKey)
		b.finish(e, "delete element", func() string { return formatElements(set, list, formatKey) })
	}
}

func (b *Batch) encodeElements(
	kind uint8, set *Set, list []Element, encode func(*nfnetlink.Encoder, Element),
) *nfnetlink.Encoder {
	e := b.start(kind, 0).String(unix.NFTA_SET_ELEM_LIST_SET, set.Name)
	e.Grow(len(list) * (elementOverhead + len(list[0].Key) + len(list[0].Value)))
	b.objects += len(list) - 1
	return e.Nested(unix.NFTA_SET_ELEM_LIST_ELEMENTS, func() {
		for _, element := range list {
			e.Nested(unix.NFTA_LIST_ELEM, func() { encode(e, element) })
		}
	})
}

func encodeValue(e *nfnetlink.Encoder, set *Set, element Element) {
	if element.Timeout > 0 {
		e.Uint64(unix.NFTA_SET_ELEM_TIMEOUT, uint64(element.Timeout.Milliseconds()))
	}
	switch {
	case set.holdsVerdicts():
		e.Nested(unix.NFTA_SET_ELEM_DATA, func() { encodeGoto(e, element.Value) })
	case len(set.Value) > 0:
		encodeData(e, unix.NFTA_SET_ELEM_DATA, element.Value)
	}
}

func encodeKey(e *nfnetlink.Encoder, element Element) {
	encodeData(e, unix.NFTA_SET_ELEM_KEY, element.Key)
	if element.KeyEnd != "" {
		encodeData(e, nftables.NFTA_SET_ELEM_KEY_END, element.KeyEnd)
	}
}

func encodeData(e *nfnetlink.Encoder, kind uint16, data string) {
	e.Nested(kind, func() { e.Raw(unix.NFTA_DATA_VALUE, data) })
}

func encodeGoto(e *nfnetlink.Encoder, chain string) {
	code := int32(unix.NFT_GOTO)
	e.Nested(unix.NFTA_DATA_VERDICT, func() {
		e.Uint32(unix.NFTA_VERDICT_CODE, uint32(code)).String(unix.NFTA_VERDICT_CHAIN, chain)
	})
}
