package controller

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// blocked holds the Services that cannot have an address or a port because of others, so that each is reconciled
// when one of those changes. The zero value is ready to use.
type blocked struct {
	mu sync.Mutex
	// by has the Services that each one is blocked by.
	by map[types.UID][]types.NamespacedName
	// changes counts the calls of changed.
	changes uint64
}

// now returns the moment to give to set. Call it before the reconcile.
func (b *blocked) now() uint64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.changes
}

// set records what blocks a Service, and reports whether that may have changed since its reconcile began.
func (b *blocked) set(uid types.UID, blockers []types.NamespacedName, began uint64) (stale bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(blockers) == 0 {
		delete(b.by, uid)
		return false
	}
	if b.by == nil {
		b.by = map[types.UID][]types.NamespacedName{}
	}
	b.by[uid] = blockers
	return b.changes != began
}

// changed returns the Services that blocker blocks, and forgets them until they are set again.
func (b *blocked) changed(blocker types.NamespacedName) []types.UID {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.changes++
	var uids []types.UID
	for uid, blockers := range b.by {
		if slices.Contains(blockers, blocker) {
			uids = append(uids, uid)
			delete(b.by, uid)
		}
	}
	return uids
}

// wakeBlocked queues the Services that this one blocks. It must follow only a change, or two Services that block
// each other would take turns for ever.
func (s *serviceSync) wakeBlocked() {
	for _, uid := range s.blocked.changed(nameOf(s.service)) {
		s.queue.Add(uid)
	}
}

// enqueueBlockers queues the Services that this one waits for. Once is enough: they retry by themselves.
func (s *serviceSync) enqueueBlockers(names []string) {
	for _, name := range names {
		other, err := cache.ParseObjectName(name)
		if err != nil || slices.Contains(s.history.waitingFor, name) {
			continue
		}
		if service, err := s.services.Services(other.Namespace).Get(other.Name); err == nil {
			s.queue.Add(service.UID)
		}
	}
	s.history.waitingFor = names
}
