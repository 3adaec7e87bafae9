package network

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// trafficInterval is shorter than any simulated operation, so that a gap
	// between two of them meets a request.
	trafficInterval = 5 * time.Millisecond
	// trafficSenders bounds the requests under way. On a busy machine the stream
	// then thins out, and does not swamp the switch.
	trafficSenders = 3
)

// Traffic is a steady stream of requests.
type Traffic struct {
	stop    context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	tally Tally
}

// Tally counts what has become of a stream's requests.
type Tally struct {
	Replies  int
	Failures []error
}

// StartTraffic sends requests, each over a new connection, until Stop, or until ctx is done.
func (h *Host) StartTraffic(ctx context.Context, target Target) *Traffic {
	return h.StartTrafficEvery(ctx, target, trafficInterval)
}

// StartTrafficEvery is StartTraffic at another pace.
func (h *Host) StartTrafficEvery(ctx context.Context, target Target, interval time.Duration) *Traffic {
	sending, stop := context.WithCancel(ctx)
	t := &Traffic{stop: stop}
	ticks := time.Tick(interval)
	for range trafficSenders {
		t.running.Go(func() {
			for sending.Err() == nil {
				<-ticks
				_, err := h.Ask(ctx, target)
				t.count(err)
			}
		})
	}
	return t
}

// HoldConnections opens some connections, and sends a request over each at every interval until Stop,
// or until ctx is done. A connection ends at its first failure, so the failures count the broken ones.
func (h *Host) HoldConnections(ctx context.Context, target Target, count int, interval time.Duration) (*Traffic, error) {
	sending, stop := context.WithCancel(ctx)
	t := &Traffic{stop: stop}
	for range count {
		conn, err := h.Dial(ctx, target)
		if err != nil {
			t.Stop()
			return nil, err
		}
		t.running.Go(func() {
			defer conn.Close()
			for range time.Tick(interval) {
				last := sending.Err() != nil
				_, err := conn.Ask()
				if t.count(err); err != nil || last {
					return
				}
			}
		})
	}
	return t, nil
}

func (t *Traffic) count(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil {
		t.tally.Failures = append(t.tally.Failures, fmt.Errorf("%s: %w", time.Now().Format("15:04:05.000"), err))
		return
	}
	t.tally.Replies++
}

// Tally returns the counts so far.
func (t *Traffic) Tally() Tally {
	t.mu.Lock()
	defer t.mu.Unlock()
	return Tally{t.tally.Replies, slices.Clone(t.tally.Failures)}
}

// Stop waits for the requests under way, and returns the final counts.
func (t *Traffic) Stop() Tally {
	t.stop()
	t.running.Wait()
	return t.Tally()
}
