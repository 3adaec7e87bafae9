//go:build linux

package nft

import (
	"errors"
	"fmt"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"

	"github.com/gcelb/gcelb/nodeproxy/internal/nfnetlink"
)

// From linux/netfilter/nf_tables.h; package unix lacks them.
const (
	tableOwner     = 0x2
	tableUserdata  = 6
	chainFlags     = 10
	chainAnonymous = 0x4
	setFieldLen    = 1
	policyAccept   = 1
)

// Batch is a list of changes to one table.
type Batch struct {
	table    Table
	commands []command
	// objects counts the tables, chains, rules, sets and elements that the commands name.
	objects int
	bytes   int
	err     error
}

// command is one netlink message.
type command struct {
	message []byte
	// verb and arguments are the text before and after the table's name, in nft's
	// syntax. They are needed only if the kernel refuses the batch.
	verb      string
	arguments func() string
}

// NewBatch returns an empty Batch.
func NewBatch(table Table) *Batch { return &Batch{table: table} }

// start begins the next command's message. Commands are numbered from 1.
func (b *Batch) start(kind uint8, flags uint16) *nfnetlink.Encoder {
	return b.table.numberedRequest(kind, flags, uint32(len(b.commands)+1))
}

func (b *Batch) finish(e *nfnetlink.Encoder, verb string, arguments func() string) {
	message, err := e.Finish()
	b.commands = append(b.commands, command{message, verb, arguments})
	b.objects++
	b.bytes += len(message)
	b.err = errors.Join(b.err, err)
}

func (t Table) request(kind uint8, flags uint16) *nfnetlink.Encoder {
	return t.numberedRequest(kind, flags, 0)
}

// numberedRequest starts a message. The table's name is attribute 1 in all of them.
func (t Table) numberedRequest(kind uint8, flags uint16, sequence uint32) *nfnetlink.Encoder {
	return nfnetlink.NewMessage(nfnetlink.Header{
		Subsystem: unix.NFNL_SUBSYS_NFTABLES, Type: kind, Flags: flags, Family: uint8(t.Family), Sequence: sequence,
	}).String(unix.NFTA_TABLE_NAME, t.Name)
}

// DeleteTable removes the table, which must exist, with all that it holds.
func (b *Batch) DeleteTable() {
	b.finish(b.start(unix.NFT_MSG_DELTABLE, 0), "delete table", text(""))
}

// AddTable makes the table, which must not exist. Nobody else can change an
// owned table, and it goes when the Conn that made it is closed.
func (b *Batch) AddTable(comment string, owned bool) {
	e := b.start(unix.NFT_MSG_NEWTABLE, unix.NLM_F_CREATE|unix.NLM_F_EXCL)
	e.Bytes(tableUserdata, userdata.AppendString(nil, userdata.TypeComment, comment))
	flags := ""
	if owned {
		e.Uint32(unix.NFTA_TABLE_FLAGS, tableOwner)
		flags = " flags owner;"
	}
	b.finish(e, "create table", text(fmt.Sprintf("{ comment %q;%s }", comment, flags)))
}

// AddChain makes a chain, which must not exist. The sets and chains that its rules use must.
func (b *Batch) AddChain(chain Chain) {
	b.declareChain(chain, unix.NLM_F_EXCL, "create chain")
	b.addRules(chain)
}

// ReplaceChain makes a chain or, if there is one with that name and hook, replaces
// its rules. A packet meets either all the old rules or all the new ones.
func (b *Batch) ReplaceChain(chain Chain) {
	b.declareChain(chain, 0, "add chain")
	b.FlushChain(chain.Name)
	b.addRules(chain)
}

func (b *Batch) declareChain(chain Chain, flags uint16, verb string) {
	e := b.start(unix.NFT_MSG_NEWCHAIN, unix.NLM_F_CREATE|flags).String(unix.NFTA_CHAIN_NAME, chain.Name)
	if hook := chain.Hook; hook != nil {
		e.String(unix.NFTA_CHAIN_TYPE, string(nftables.ChainTypeNAT)).Uint32(unix.NFTA_CHAIN_POLICY, policyAccept)
		e.Nested(unix.NFTA_CHAIN_HOOK, func() {
			e.Uint32(unix.NFTA_HOOK_HOOKNUM, hook.Point).Uint32(unix.NFTA_HOOK_PRIORITY, uint32(hook.Priority))
		})
	}
	b.finish(e, verb, func() string { return formatChain(chain) })
}

func (b *Batch) addRules(chain Chain) {
	for _, rule := range chain.Rules {
		e := b.start(unix.NFT_MSG_NEWRULE, unix.NLM_F_CREATE|unix.NLM_F_APPEND)
		e.String(unix.NFTA_RULE_CHAIN, chain.Name).Nested(unix.NFTA_RULE_EXPRESSIONS, func() {
			for _, expression := range rule {
				data, err := expr.Marshal(byte(b.table.Family), expression)
				e.Bytes(unix.NFTA_LIST_ELEM|unix.NLA_F_NESTED, data).Fail(err)
			}
		})
		b.finish(e, "add rule", func() string { return chain.Name + " " + formatRule(rule) })
	}
}

// FlushChain removes a chain's rules.
func (b *Batch) FlushChain(name string) {
	b.finish(b.start(unix.NFT_MSG_DELRULE, 0).String(unix.NFTA_RULE_CHAIN, name), "flush chain", text(name))
}

// DeleteChain removes a chain that nothing refers to, with its rules.
func (b *Batch) DeleteChain(name string) {
	b.finish(b.start(unix.NFT_MSG_DELCHAIN, 0).String(unix.NFTA_CHAIN_NAME, name), "delete chain", text(name))
}

// AddSet makes an empty set, which must not exist.
func (b *Batch) AddSet(set *Set) {
	e := b.start(unix.NFT_MSG_NEWSET, unix.NLM_F_CREATE|unix.NLM_F_EXCL)
	e.String(unix.NFTA_SET_NAME, set.Name).Uint32(unix.NFTA_SET_ID, uint32(len(b.commands)))
	e.Uint32(unix.NFTA_SET_FLAGS, set.flags())
	key, value := set.keyType(), set.valueType()
	e.Uint32(unix.NFTA_SET_KEY_TYPE, key.GetNFTMagic()).Uint32(unix.NFTA_SET_KEY_LEN, key.Bytes)
	switch {
	case set.holdsVerdicts():
		e.Uint32(unix.NFTA_SET_DATA_TYPE, unix.NFT_DATA_VERDICT)
	case len(set.Value) > 0:
		e.Uint32(unix.NFTA_SET_DATA_TYPE, value.GetNFTMagic()).Uint32(unix.NFTA_SET_DATA_LEN, value.Bytes)
	}
	switch {
	case set.Ranges:
		e.Nested(unix.NFTA_SET_DESC, func() { encodeFieldLengths(e, set.Key) })
	case set.DynamicSize > 0:
		e.Nested(unix.NFTA_SET_DESC, func() { e.Uint32(unix.NFTA_SET_DESC_SIZE, set.DynamicSize) })
	}
	verb := "create set"
	if len(set.Value) > 0 {
		verb = "create map"
	}
	b.finish(e, verb, func() string { return formatSet(set) })
}

// FlushMap removes a map's elements.
func (b *Batch) FlushMap(name string) {
	b.finish(b.start(unix.NFT_MSG_DELSETELEM, 0).String(unix.NFTA_SET_ELEM_LIST_SET, name), "flush map", text(name))
}

// DeleteSet removes a set or map that no rule uses.
func (b *Batch) DeleteSet(name string) {
	b.finish(b.start(unix.NFT_MSG_DELSET, 0).String(unix.NFTA_SET_NAME, name), "delete set", text(name))
}

func encodeFieldLengths(e *nfnetlink.Encoder, fields []nftables.SetDatatype) {
	e.Nested(nftables.NFTA_SET_DESC_CONCAT, func() {
		for _, field := range fields {
			e.Nested(unix.NFTA_LIST_ELEM, func() { e.Uint32(setFieldLen, field.Bytes) })
		}
	})
}
