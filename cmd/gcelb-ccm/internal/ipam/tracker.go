package ipam

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
)

// otherAllocatorWait is how long a Node is left to another allocator, once one has been seen at work.
const otherAllocatorWait = 30 * time.Second

// tracker knows which ranges Nodes have or may yet get. It is safe for concurrent use.
//
// A patch that failed may have been applied, or may still be. So a range that was offered to a Node is held
// until that Node is seen with ranges, or is gone.
type tracker struct {
	mu      sync.Mutex
	pools   []*pool
	entries map[nodeKey]*entry
	// otherAllocatorSeen is when another allocator last gave a Node its ranges. It is zero if there seems to be none.
	otherAllocatorSeen time.Time
}

type entry struct {
	firstSeen time.Time
	// held are the Node's ranges if it is assigned, and otherwise all that it has been offered.
	held     []netip.Prefix
	assigned bool
	// offer is the latest offer.
	offer []netip.Prefix
}

func newTracker(config Config) *tracker {
	t := &tracker{entries: map[nodeKey]*entry{}}
	for _, whole := range config.ClusterRanges {
		t.pools = append(t.pools, newPool(whole, config.MaskSizes[familyOf(whole)]))
	}
	t.count(config.ServiceRanges, +1)
	return t
}

func (t *tracker) count(ranges []netip.Prefix, holders int) {
	for _, p := range t.pools {
		for _, held := range ranges {
			p.count(held, holders)
		}
		poolUsage.WithLabelValues(p.whole.String()).Set(p.usage())
	}
}

// observe records the ranges that node has. An outdated copy of a Node does no harm, since ranges never change.
func (t *tracker) observe(node *v1.Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e, known := t.entries[keyOf(node)]
	if !known {
		e = &entry{firstSeen: time.Now()}
		t.entries[keyOf(node)] = e
	}
	ranges := podRanges(node)
	if e.assigned || len(ranges) == 0 {
		return
	}
	if known && !slices.Contains(e.held, ranges[0]) && !isUnmanaged(node) {
		t.noteOtherAllocator(node)
	}
	t.count(ranges, +1)
	t.count(e.held, -1)
	e.held, e.assigned, e.offer = ranges, true, nil
}

// expectOtherAllocator makes the tracker act as if it had just seen another allocator give node its ranges.
func (t *tracker) expectOtherAllocator(node *v1.Node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.noteOtherAllocator(node)
}

func (t *tracker) noteOtherAllocator(node *v1.Node) {
	if t.otherAllocatorSeen.IsZero() {
		klog.InfoS("Another allocator gave a Node its pod range, so new Nodes are left to it for a while. "+
			"Only one program may have --allocate-node-cidrs; see kube-controller-manager's flags",
			"node", node.Name, "wait", otherAllocatorWait)
	}
	t.otherAllocatorSeen = time.Now()
}

// offer returns the ranges to give an observed Node, and holds them. It returns none if the Node has some.
func (t *tracker) offer(key nodeKey) ([]netip.Prefix, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.entries[key]
	if e.assigned {
		return nil, nil
	}
	// Two allocators cannot see each other's offers, so only one of them can safely be at work.
	if !t.otherAllocatorSeen.IsZero() && min(time.Since(e.firstSeen), time.Since(t.otherAllocatorSeen)) < otherAllocatorWait {
		return nil, errNotYet
	}
	t.otherAllocatorSeen = time.Time{}
	if e.offer != nil && len(t.overlapping(key, e.offer)) == 0 {
		return e.offer, nil
	}

	// Nothing is held until every family has a block.
	var offer []netip.Prefix
	for _, p := range t.pools {
		block, found := p.free()
		if !found {
			return nil, fmt.Errorf("--cluster-cidr %s has no free /%d; delete Nodes that are gone, or widen the range",
				p.whole, p.bits)
		}
		offer = append(offer, block)
	}
	for i, p := range t.pools {
		p.cursor = after(offer[i])
		allocations.WithLabelValues(p.whole.String()).Inc()
	}
	t.count(offer, +1)
	e.held, e.offer = append(e.held, offer...), offer
	return offer, nil
}

// sharers returns the other Nodes that have part of the ranges of node.
func (t *tracker) sharers(node *v1.Node) []nodeKey {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.overlapping(keyOf(node), podRanges(node))
}

func (t *tracker) overlapping(self nodeKey, ranges []netip.Prefix) []nodeKey {
	var others []nodeKey
	overlaps := func(held netip.Prefix) bool { return slices.ContainsFunc(ranges, held.Overlaps) }
	for key, e := range t.entries {
		if e.assigned && slices.ContainsFunc(e.held, overlaps) && key != self {
			others = append(others, key)
		}
	}
	return others
}

// release frees what a Node that is gone held.
func (t *tracker) release(key nodeKey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e, known := t.entries[key]
	if !known {
		return
	}
	delete(t.entries, key)
	t.count(e.held, -1)
	for _, p := range t.pools {
		if slices.ContainsFunc(e.held, p.whole.Overlaps) {
			releases.WithLabelValues(p.whole.String()).Inc()
		}
	}
}
