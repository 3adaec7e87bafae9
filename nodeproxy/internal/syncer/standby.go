package syncer

import (
	"context"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// StandBy keeps the desired state and the health answers current until ctx ends,
// while another process programs the node. It calls current each time they are.
func (s *Syncer) StandBy(ctx context.Context, current func()) {
	if !s.watches.awaitListings(ctx) {
		return
	}
	s.RequestResync()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.queue.wake:
		}
		if work, ok := s.queue.take(); ok {
			s.addUnpublished(s.rebuild(work))
			s.publish()
			current()
		}
	}
}

// SyncOnce programs the node, after StandBy has said that the desired state is current.
func (s *Syncer) SyncOnce(ctx context.Context, b backend.Backend) error {
	s.RequestResync()
	return s.sync(ctx, b, func([]state.Change) {})
}
