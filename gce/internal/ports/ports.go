// Package ports does set arithmetic on port numbers.
package ports

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Protocol is an IP protocol as forwarding rules spell it.
type Protocol string

// The protocols that a passthrough load balancer can forward by port.
const (
	TCP Protocol = "TCP"
	UDP Protocol = "UDP"
)

// Lower is the protocol as firewalls and resource names spell it.
func (p Protocol) Lower() string { return strings.ToLower(string(p)) }

// Range is the ports from First to Last, both included.
type Range struct{ First, Last int }

func (r Range) String() string {
	if r.First == r.Last {
		return strconv.Itoa(r.First)
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// Set is a sorted list of ranges that neither overlap nor touch. Sets are never changed in place.
type Set []Range

// All returns every port.
func All() Set { return Set{{1, math.MaxUint16}} }

// Of returns the set of the given ports.
func Of(numbers ...int) Set {
	ranges := make([]Range, len(numbers))
	for i, n := range numbers {
		ranges[i] = Range{n, n}
	}
	return merge(ranges)
}

// Parse reads ports and ranges as Compute Engine writes them: "80", "80-80" or "8000-8080".
func Parse(texts ...string) (Set, error) {
	ranges := make([]Range, len(texts))
	for i, text := range texts {
		from, to, isRange := strings.Cut(text, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 16)
		last, lastErr := strconv.ParseUint(to, 10, 16)
		if firstErr != nil || lastErr != nil || first > last {
			return nil, fmt.Errorf("%q is not a port or a range of ports", text)
		}
		ranges[i] = Range{int(first), int(last)}
	}
	return merge(ranges), nil
}

func merge(ranges []Range) Set {
	slices.SortFunc(ranges, func(a, b Range) int { return cmp.Compare(a.First, b.First) })
	var set Set
	for _, r := range ranges {
		if last := len(set) - 1; last >= 0 && r.First <= set[last].Last+1 {
			set[last].Last = max(set[last].Last, r.Last)
		} else {
			set = append(set, r)
		}
	}
	return set
}

// Union returns the ports that are in either set.
func (s Set) Union(other Set) Set { return merge(slices.Concat(s, other)) }

// Minus returns the ports of s that are not in other.
func (s Set) Minus(other Set) Set {
	var rest Set
	for _, r := range s {
		for _, cut := range other {
			if cut.Last < r.First || cut.First > r.Last {
				continue
			}
			if cut.First > r.First {
				rest = append(rest, Range{r.First, cut.First - 1})
			}
			r.First = cut.Last + 1
		}
		if r.First <= r.Last {
			rest = append(rest, r)
		}
	}
	return rest
}

// Intersect returns the ports that are in both sets.
func (s Set) Intersect(other Set) Set { return s.Minus(s.Minus(other)) }

// Overlaps reports whether the sets have a port in common.
func (s Set) Overlaps(other Set) bool { return len(s.Intersect(other)) > 0 }

// Equal reports whether the sets hold the same ports.
func (s Set) Equal(other Set) bool { return slices.Equal(s, other) }

// Span returns every port from the lowest of s to the highest.
func (s Set) Span() Set {
	if len(s) == 0 {
		return nil
	}
	return Set{{s[0].First, s[len(s)-1].Last}}
}

// Count returns the number of ports.
func (s Set) Count() int {
	count := 0
	for _, r := range s {
		count += r.Last - r.First + 1
	}
	return count
}

// Numbers yields each port in ascending order.
func (s Set) Numbers() iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, r := range s {
			for n := r.First; n <= r.Last; n++ {
				if !yield(n) {
					return
				}
			}
		}
	}
}

// Strings returns the ranges as a firewall rule lists them.
func (s Set) Strings() []string {
	texts := make([]string, len(s))
	for i, r := range s {
		texts[i] = r.String()
	}
	return texts
}

func (s Set) String() string { return strings.Join(s.Strings(), ",") }

// InWords returns the set for a message, as "TCP port 80" or "TCP ports 80,443".
func (s Set) InWords(protocol Protocol) string {
	if s.Count() == 1 {
		return fmt.Sprintf("%s port %s", protocol, s)
	}
	return fmt.Sprintf("%s ports %s", protocol, s)
}

// MarshalText writes the set as String does.
func (s Set) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// ByProtocol holds a set of ports for each protocol in use.
type ByProtocol map[Protocol]Set

// Add adds ports to those of protocol.
func (b ByProtocol) Add(protocol Protocol, ports Set) { b[protocol] = b[protocol].Union(ports) }

// Protocols returns the protocols in use, in alphabetical order.
func (b ByProtocol) Protocols() []Protocol { return slices.Sorted(maps.Keys(b)) }

// Ranges returns the number of ranges over all protocols.
func (b ByProtocol) Ranges() int {
	count := 0
	for _, set := range b {
		count += len(set)
	}
	return count
}

func (b ByProtocol) String() string {
	var texts []string
	for _, protocol := range b.Protocols() {
		texts = append(texts, fmt.Sprintf("%s:%s", protocol.Lower(), b[protocol]))
	}
	return strings.Join(texts, " ")
}
