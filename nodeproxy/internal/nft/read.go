//go:build linux

package nft

import (
	"errors"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/gcelb/gcelb/nodeproxy/internal/nfnetlink"
)

// TableInfo is what the kernel says of a table.
type TableInfo struct {
	Exists  bool
	Dormant bool
	Owned   bool
}

// Table looks a table up.
func (c *Conn) Table(table Table) (TableInfo, error) {
	var info TableInfo
	err := c.socket.Query(table.request(unix.NFT_MSG_GETTABLE, 0), func(m nfnetlink.Message) { info = decodeTable(m.Attrs) })
	return info, ignoreAbsence(err)
}

func decodeTable(attrs nfnetlink.Attrs) TableInfo {
	flags := attrs.Get(unix.NFTA_TABLE_FLAGS).Uint()
	return TableInfo{Exists: true, Dormant: flags&unix.NFT_TABLE_F_DORMANT != 0, Owned: flags&tableOwner != 0}
}

// HasRules says whether a chain exists and is not empty.
func (c *Conn) HasRules(table Table, chain string) (bool, error) {
	found := false
	request := table.request(unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP).String(unix.NFTA_RULE_CHAIN, chain)
	err := c.socket.Query(request, func(nfnetlink.Message) { found = true })
	return found, ignoreAbsence(err)
}

// ChainInfo is what the kernel says of a chain.
type ChainInfo struct {
	Name string
	// IsBase says that packets enter the chain from a hook. NATHook is set if its type is nat.
	IsBase  bool
	NATHook *NATHook
}

// Chains lists a table's chains, without the anonymous ones, which go with their
// rules. The kernel sends those of all tables, and may skip some if another
// program deletes chains meanwhile.
func (c *Conn) Chains(table Table) ([]ChainInfo, error) {
	var chains []ChainInfo
	err := c.socket.Query(table.request(unix.NFT_MSG_GETCHAIN, unix.NLM_F_DUMP), func(m nfnetlink.Message) {
		if m.Get(unix.NFTA_CHAIN_TABLE).Text() != table.Name || m.Get(chainFlags).Uint()&chainAnonymous != 0 {
			return
		}
		hook := m.Get(unix.NFTA_CHAIN_HOOK)
		chain := ChainInfo{Name: m.Get(unix.NFTA_CHAIN_NAME).Text(), IsBase: hook != nil}
		if m.Get(unix.NFTA_CHAIN_TYPE).Text() == string(nftables.ChainTypeNAT) {
			chain.NATHook = &NATHook{
				Point:    uint32(hook.Get(unix.NFTA_HOOK_HOOKNUM).Uint()),
				Priority: int32(hook.Get(unix.NFTA_HOOK_PRIORITY).Uint()),
			}
		}
		chains = append(chains, chain)
	})
	return chains, ignoreAbsence(err)
}

// SetInfo is what the kernel says of a set or map.
type SetInfo struct {
	Name string
	// HoldsVerdicts says that the elements can refer to chains.
	HoldsVerdicts bool

	flags, keyLen, valueLen uint32
}

// Fits says whether rules that were written for set can use this one.
func (i SetInfo) Fits(set *Set) bool {
	return i.flags == set.flags() && i.keyLen == set.keyType().Bytes && i.valueLen == set.valueType().Bytes
}

// Sets lists a table's sets and maps, without the anonymous ones, which go with their rules.
func (c *Conn) Sets(table Table) ([]SetInfo, error) {
	var sets []SetInfo
	err := c.socket.Query(table.request(unix.NFT_MSG_GETSET, unix.NLM_F_DUMP), func(m nfnetlink.Message) {
		set := SetInfo{
			Name:          m.Get(unix.NFTA_SET_NAME).Text(),
			HoldsVerdicts: m.Get(unix.NFTA_SET_DATA_TYPE).Uint() == unix.NFT_DATA_VERDICT,
			flags:         uint32(m.Get(unix.NFTA_SET_FLAGS).Uint()),
			keyLen:        uint32(m.Get(unix.NFTA_SET_KEY_LEN).Uint()),
			valueLen:      uint32(m.Get(unix.NFTA_SET_DATA_LEN).Uint()),
		}
		if set.flags&unix.NFT_SET_ANONYMOUS == 0 {
			sets = append(sets, set)
		}
	})
	return sets, ignoreAbsence(err)
}

// Keys calls each for every element of a set, if it exists, with the time that
// the element has left as its Timeout. The kernel's work grows with the square of
// the set's size, and takes seconds for a quarter of a million elements.
func (c *Conn) Keys(table Table, set string, each func(Element)) error {
	request := table.request(unix.NFT_MSG_GETSETELEM, unix.NLM_F_DUMP).String(unix.NFTA_SET_ELEM_LIST_SET, set)
	return ignoreAbsence(c.socket.Query(request, func(m nfnetlink.Message) {
		for _, element := range m.Get(unix.NFTA_SET_ELEM_LIST_ELEMENTS).All() {
			each(Element{
				Key:     string(element.Get(unix.NFTA_SET_ELEM_KEY).Get(unix.NFTA_DATA_VALUE)),
				Timeout: time.Duration(element.Get(unix.NFTA_SET_ELEM_EXPIRATION).Uint()) * time.Millisecond,
			})
		}
	}))
}

func ignoreAbsence(err error) error {
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}
