// Package health answers load balancers' probes, in kube-proxy's protocol.
package health

import (
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
)

// Status tracks whether the node can forward. It is safe for concurrent use.
type Status struct {
	clock      clock.PassiveClock
	staleAfter time.Duration
	families   []v1.IPFamily
	// synced is closed by the first sync that succeeds.
	synced chan struct{}

	mu           sync.Mutex
	canTakeOver  bool
	programmed   bool
	losses       int
	ineligible   bool
	lastSynced   time.Time
	waitingSince time.Time // zero when no work waits
}

// NewStatus returns the Status of a node that has no rules yet. Rules are stale
// once work has waited for staleAfter.
func NewStatus(clock clock.PassiveClock, staleAfter time.Duration, families []v1.IPFamily) *Status {
	return &Status{clock: clock, staleAfter: staleAfter, families: families, synced: make(chan struct{})}
}

// RulesInherited records that an earlier process left working rules.
func (s *Status) RulesInherited() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.programmed = true
}

// RulesLost records that the node cannot forward until it is synced again.
func (s *Status) RulesLost() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.programmed = false
	s.losses++
}

// SyncStarted records that there is work to do, and returns the function to call
// if it succeeds. Until one succeeds, the first of them counts as waiting.
func (s *Status) SyncStarted() (succeeded func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waitingSince.IsZero() {
		s.waitingSince = s.clock.Now()
	}
	s.canTakeOver = false
	losses := s.losses
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.lastSynced.IsZero() {
			close(s.synced)
		}
		s.programmed = s.losses == losses
		s.lastSynced, s.waitingSince = s.clock.Now(), time.Time{}
	}
}

// Synced returns a channel that is closed once this process has finished a sync.
func (s *Status) Synced() <-chan struct{} { return s.synced }

// Forwarding says whether the rules are in place and current.
func (s *Status) Forwarding() bool { return s.snapshot().forwarding }

// SetReadyToTakeOver makes the process ready until its first sync starts. It is for
// one that cannot sync until its predecessor stops. It returns whether that is a change.
func (s *Status) SetReadyToTakeOver() (changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	changed = !s.canTakeOver
	s.canTakeOver = true
	return changed
}

// HandedOver records that the rules are now another process's concern. They still
// count as in place, for the probes that this process has accepted and not yet answered.
func (s *Status) HandedOver() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waitingSince = time.Time{}
}

// SetEligible records whether load balancers should send the node new connections.
func (s *Status) SetEligible(eligible bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ineligible = !eligible
}

type snapshot struct {
	now, lastSynced time.Time
	// live is false only when syncs are stuck, which a restart might cure.
	live bool
	// forwarding says that rules are in place and current.
	forwarding bool
	eligible   bool
	// ready says that a rolling update may go on. It stays true after a handover, because the
	// DaemonSet controller deletes an old pod that is not ready without waiting for the new one.
	ready bool
}

func (s *Status) snapshot() snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.clock.Now()
	live := s.waitingSince.IsZero() || now.Sub(s.waitingSince) < s.staleAfter
	return snapshot{
		now:        now,
		lastSynced: s.lastSynced,
		live:       live,
		forwarding: live && s.programmed,
		eligible:   !s.ineligible,
		ready:      !s.lastSynced.IsZero() || s.canTakeOver,
	}
}
