//go:build linux

package nft

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"reflect"
	"strings"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/gcelb/gcelb/nodeproxy/internal/nfnetlink"
)

// maxCommandText keeps an error short enough for an event.
const maxCommandText = 400

// BatchError says that the kernel refused a batch.
type BatchError struct {
	Batch   *Batch
	refusal *nfnetlink.RefusedError
}

// Error quotes the refused command, if the kernel named one.
func (e *BatchError) Error() string {
	number := int(e.refusal.Sequence)
	if number < 1 || number > len(e.Batch.commands) {
		return e.refusal.Error()
	}
	command := e.Batch.format(e.Batch.commands[number-1])
	if len(command) > maxCommandText {
		command = command[:maxCommandText] + "..."
	}
	return fmt.Sprintf("%v, in: %s", e.refusal, command)
}

func (e *BatchError) Unwrap() error { return e.refusal }

// String gives one command to a line, in nft's syntax. A rule is shown as its
// expressions, much as by "nft --debug=netlink".
func (b *Batch) String() string {
	var lines strings.Builder
	for _, c := range b.commands {
		fmt.Fprintln(&lines, b.format(c))
	}
	return lines.String()
}

func (b *Batch) format(c command) string {
	return strings.TrimSpace(strings.Join([]string{c.verb, b.table.String(), c.arguments()}, " "))
}

func text(s string) func() string { return func() string { return s } }

var hookNames = map[uint32]string{
	unix.NF_INET_PRE_ROUTING:  "prerouting",
	unix.NF_INET_LOCAL_IN:     "input",
	unix.NF_INET_LOCAL_OUT:    "output",
	unix.NF_INET_POST_ROUTING: "postrouting",
}

func formatChain(chain Chain) string {
	if chain.Hook == nil {
		return chain.Name
	}
	return fmt.Sprintf("%s { type nat hook %s priority %d; policy accept; }",
		chain.Name, hookNames[chain.Hook.Point], chain.Hook.Priority)
}

func formatRule(rule Rule) string {
	expressions := make([]string, len(rule))
	for i, expression := range rule {
		value := reflect.ValueOf(expression).Elem()
		words := []string{strings.ToLower(value.Type().Name())}
		for field, setting := range value.Fields() {
			if !setting.IsZero() {
				words = append(words, fmt.Sprintf("%s=%v", field.Name, setting))
			}
		}
		expressions[i] = "[ " + strings.Join(words, " ") + " ]"
	}
	return strings.Join(expressions, " ")
}

func formatSet(set *Set) string {
	declaration := "type " + set.keyType().Name
	if len(set.Value) > 0 {
		declaration += " : " + set.valueType().Name
	}
	switch {
	case set.Ranges:
		declaration += "; flags interval"
	case set.DynamicSize > 0:
		declaration += fmt.Sprintf("; flags dynamic,timeout; size %d", set.DynamicSize)
	}
	return fmt.Sprintf("%s { %s; }", set.Name, declaration)
}

func formatElements(set *Set, elements []Element, format func(*Set, Element) string) string {
	texts := make([]string, len(elements))
	for i, element := range elements {
		texts[i] = format(set, element)
	}
	return fmt.Sprintf("%s { %s }", set.Name, strings.Join(texts, ", "))
}

func formatElement(set *Set, element Element) string {
	text := formatKey(set, element)
	if element.Timeout > 0 {
		text += fmt.Sprintf(" timeout %dms", element.Timeout.Milliseconds())
	}
	switch {
	case set.holdsVerdicts():
		text += " : goto " + element.Value
	case len(set.Value) > 0:
		text += " : " + strings.Join(formatFields(set.Value, element.Value), " . ")
	}
	return text
}

func formatKey(set *Set, element Element) string {
	fields := formatFields(set.Key, element.Key)
	if element.KeyEnd != "" {
		for i, end := range formatFields(set.Key, element.KeyEnd) {
			if i < len(fields) && end != fields[i] {
				fields[i] += "-" + end
			}
		}
	}
	return strings.Join(fields, " . ")
}

// formatFields gives data of the wrong length in hexadecimal, since that may be
// the very reason for the refusal.
func formatFields(types []nftables.SetDatatype, data string) []string {
	if len(data) != int(nftables.MustConcatSetType(types...).Bytes) {
		return []string{fmt.Sprintf("%#x", data)}
	}
	fields := make([]string, len(types))
	for i, datatype := range types {
		fields[i] = formatField(datatype, []byte(data[:datatype.Bytes]))
		data = data[(datatype.Bytes+3)&^3:]
	}
	return fields
}

var protocolNames = map[byte]string{unix.IPPROTO_TCP: "tcp", unix.IPPROTO_UDP: "udp", unix.IPPROTO_SCTP: "sctp"}

func formatField(datatype nftables.SetDatatype, data []byte) string {
	switch datatype {
	case nftables.TypeIPAddr, nftables.TypeIP6Addr:
		addr, _ := netip.AddrFromSlice(data)
		return addr.String()
	case nftables.TypeInetProto:
		return protocolNames[data[0]]
	case nftables.TypeInetService:
		return fmt.Sprint(binary.BigEndian.Uint16(data))
	case nftables.TypeClassID:
		number := binary.NativeEndian.Uint32(data)
		return fmt.Sprintf("%x:%x", number>>16, number&0xffff)
	default:
		return fmt.Sprintf("%#x", data)
	}
}
