//go:build linux

package nfnetlink

import (
	"encoding/binary"
	"errors"
	"iter"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// headerLen covers the netlink header and the netfilter one after it.
	headerLen = unix.NLMSG_HDRLEN + 4
	// Where the netlink header has its fields, after the length.
	typeOffset, flagsOffset, sequenceOffset, senderOffset = 4, 6, 8, 12
	// typeMask removes the flags from an attribute's type.
	typeMask = ^uint16(unix.NLA_F_NESTED | unix.NLA_F_NET_BYTEORDER)
)

// ErrAttributeTooLong means that an attribute does not fit its 16-bit length.
// Sent as it is, the kernel would accept a part of it and report success.
var ErrAttributeTooLong = errors.New("netlink attribute is over 64 KiB")

// Header says what a message is.
type Header struct {
	Subsystem, Type uint8
	Flags           uint16
	Family          uint8
	// Resource is used only by the messages that frame a batch.
	Resource uint16
	// Sequence comes back in a RefusedError, to say which message was refused.
	Sequence uint32
}

// Encoder builds a message. Its zero value is not ready: use NewMessage.
type Encoder struct {
	buf []byte
	err error
}

// NewMessage starts a request.
func NewMessage(h Header) *Encoder {
	buf := make([]byte, headerLen, 128)
	binary.NativeEndian.PutUint16(buf[typeOffset:], uint16(h.Subsystem)<<8|uint16(h.Type))
	binary.NativeEndian.PutUint16(buf[flagsOffset:], h.Flags|unix.NLM_F_REQUEST)
	binary.NativeEndian.PutUint32(buf[sequenceOffset:], h.Sequence)
	buf[unix.NLMSG_HDRLEN] = h.Family
	binary.BigEndian.PutUint16(buf[unix.NLMSG_HDRLEN+2:], h.Resource)
	return &Encoder{buf: buf}
}

// Grow makes room for n more bytes.
func (e *Encoder) Grow(n int) { e.buf = slices.Grow(e.buf, n) }

// Bytes adds an attribute.
func (e *Encoder) Bytes(kind uint16, value []byte) *Encoder {
	return e.attribute(kind, func() { e.buf = append(e.buf, value...) })
}

// Raw adds an attribute whose bytes are held in a string.
func (e *Encoder) Raw(kind uint16, value string) *Encoder {
	return e.attribute(kind, func() { e.buf = append(e.buf, value...) })
}

// String adds a NUL-terminated attribute.
func (e *Encoder) String(kind uint16, value string) *Encoder {
	return e.attribute(kind, func() { e.buf = append(append(e.buf, value...), 0) })
}

// Uint32 adds a big-endian attribute.
func (e *Encoder) Uint32(kind uint16, value uint32) *Encoder {
	return e.attribute(kind, func() { e.buf = binary.BigEndian.AppendUint32(e.buf, value) })
}

// Uint64 adds a big-endian attribute.
func (e *Encoder) Uint64(kind uint16, value uint64) *Encoder {
	return e.attribute(kind, func() { e.buf = binary.BigEndian.AppendUint64(e.buf, value) })
}

// Nested adds an attribute that holds whatever fill adds.
func (e *Encoder) Nested(kind uint16, fill func()) *Encoder {
	return e.attribute(kind|unix.NLA_F_NESTED, fill)
}

// Fail makes Finish return err.
func (e *Encoder) Fail(err error) { e.err = errors.Join(e.err, err) }

func (e *Encoder) attribute(kind uint16, fill func()) *Encoder {
	start := len(e.buf)
	e.buf = append(e.buf, 0, 0, 0, 0)
	fill()
	length := len(e.buf) - start
	if length > math.MaxUint16 {
		e.Fail(ErrAttributeTooLong)
	}
	binary.NativeEndian.PutUint16(e.buf[start:], uint16(length))
	binary.NativeEndian.PutUint16(e.buf[start+2:], kind)
	e.buf = append(e.buf, make([]byte, align(length)-length)...)
	return e
}

// Finish returns the message as it is sent.
func (e *Encoder) Finish() ([]byte, error) {
	binary.NativeEndian.PutUint32(e.buf, uint32(len(e.buf)))
	return e.buf, e.err
}

// Message is a message from the kernel. It is valid only during the call that delivers it.
type Message struct {
	Type   uint8
	Family uint8
	Attrs
}

// Attrs is a run of attributes, or the value of one. Its methods give zero
// values for what is absent.
type Attrs []byte

// All yields each attribute's type and value.
func (a Attrs) All() iter.Seq2[uint16, Attrs] {
	return func(yield func(uint16, Attrs) bool) {
		for rest := a; len(rest) >= unix.NLA_HDRLEN; {
			length := int(binary.NativeEndian.Uint16(rest))
			if length < unix.NLA_HDRLEN || length > len(rest) {
				return
			}
			if !yield(binary.NativeEndian.Uint16(rest[2:])&typeMask, rest[unix.NLA_HDRLEN:length]) {
				return
			}
			rest = rest[min(align(length), len(rest)):]
		}
	}
}

// Get returns the value of the first attribute of a type.
func (a Attrs) Get(kind uint16) Attrs {
	for k, value := range a.All() {
		if k == kind {
			return value
		}
	}
	return nil
}

// Text reads the value as a NUL-terminated string.
func (a Attrs) Text() string { return strings.TrimSuffix(string(a), "\x00") }

// Uint reads the value as a big-endian number of any width.
func (a Attrs) Uint() uint64 {
	var n uint64
	for _, b := range a {
		n = n<<8 | uint64(b)
	}
	return n
}

func align(n int) int { return (n + unix.NLA_ALIGNTO - 1) &^ (unix.NLA_ALIGNTO - 1) }
