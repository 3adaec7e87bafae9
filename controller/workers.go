package controller

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// turn is one reconcile's use of a worker.
type turn struct {
	// yield frees the worker for another Service, while the reconcile goes on waiting for the cloud.
	yield func()
	// interrupt is closed when the Service is due again for a user's sake, or the controller is stopping.
	interrupt <-chan struct{}
}

// dispatch reconciles the Services that are due, until the queue is shut down.
func (c *Controller) dispatch(ctx context.Context) {
	free := semaphore.NewWeighted(int64(c.options.Workers))
	// A Service stays in the queue until a worker is free, so that a more urgent one can pass it.
	for free.Acquire(ctx, 1) == nil {
		uid, _ := c.queue.Get()
		interrupt, stopWatching := c.queue.watchForUrgent(uid)
		if c.queue.ShuttingDown() {
			stopWatching()
			return
		}
		t := turn{yield: sync.OnceFunc(func() { free.Release(1) }), interrupt: interrupt}
		c.workers.Go(func() {
			defer c.queue.Done(uid)
			defer stopWatching()
			defer t.yield()
			c.syncService(ctx, uid, t)
		})
	}
}

// waiting is called before each wait for operations. Slow ones must not keep the workers from edits.
func (s *serviceSync) waiting(idle bool) {
	if idle || s.background {
		s.turn.yield()
	}
}
