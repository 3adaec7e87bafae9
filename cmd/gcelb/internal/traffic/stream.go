// Package traffic sends connections to the echo server, and measures the gaps in its answers.
package traffic

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/internal/echo"
)

const (
	// Interval is the time between the connections of a Stream.
	Interval = 50 * time.Millisecond
	// answerTimeout is long, so that a busy machine is not taken for a gap. Tally sees through TCP's retries.
	answerTimeout = 10 * time.Second
)

// Ask makes one request over a new connection, and returns the address that the server saw it come from.
func Ask(ctx context.Context, protocol v1.Protocol, target netip.AddrPort, timeout time.Duration) (netip.Addr, error) {
	deadline := time.Now().Add(timeout)
	conn, err := dial(ctx, protocol, target, deadline)
	if err != nil {
		return netip.Addr{}, err
	}
	defer conn.Close()
	return echo.Ask(conn, deadline)
}

func dial(ctx context.Context, protocol v1.Protocol, target netip.AddrPort, deadline time.Time) (net.Conn, error) {
	return (&net.Dialer{Deadline: deadline}).DialContext(ctx, strings.ToLower(string(protocol)), target.String())
}

// attempt is one connection of a Stream. Its other fields may be read once done is closed.
type attempt struct {
	began time.Time
	done  chan struct{}

	connected time.Time
	answered  bool
}

// Stream opens a new TCP connection every Interval, without waiting for the earlier ones. It is safe for concurrent use.
type Stream struct {
	stop    context.CancelFunc
	running sync.WaitGroup

	mu         sync.Mutex
	target     netip.AddrPort
	attempts   []*attempt
	lastAnswer time.Time
}

// Start returns a Stream that has no target yet.
func Start(ctx context.Context) *Stream {
	s := &Stream{}
	ctx, s.stop = context.WithCancel(ctx)
	s.running.Go(func() {
		for tick := time.Tick(Interval); ; {
			select {
			case <-tick:
				s.open(ctx)
			case <-ctx.Done():
				return
			}
		}
	})
	return s
}

// Stop ends the Stream and its connections.
func (s *Stream) Stop() {
	s.stop()
	s.running.Wait()
}

// SendTo changes the target. The zero one pauses the Stream.
func (s *Stream) SendTo(target netip.AddrPort) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.target = target
}

// LastAnswer returns when that came.
func (s *Stream) LastAnswer() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lastAnswer
}

func (s *Stream) open(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	target := s.target
	if !target.IsValid() {
		return
	}
	a := &attempt{began: time.Now(), done: make(chan struct{})}
	s.attempts = append(s.attempts, a)
	s.running.Go(func() {
		defer close(a.done)
		if a.connect(ctx, target); a.answered {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.lastAnswer = time.Now()
		}
	})
}

func (a *attempt) connect(ctx context.Context, target netip.AddrPort) {
	deadline := a.began.Add(answerTimeout)
	conn, err := dial(ctx, v1.ProtocolTCP, target, deadline)
	if err != nil {
		return
	}
	a.connected = time.Now()
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_, err = echo.Ask(conn, deadline)
	a.answered = err == nil
}

// Tally waits for the end of the connections that have begun since a time, and counts them.
func (s *Stream) Tally(ctx context.Context, since time.Time) (Tally, error) {
	s.mu.Lock()
	first, _ := slices.BinarySearchFunc(s.attempts, since, func(a *attempt, t time.Time) int { return a.began.Compare(t) })
	attempts := s.attempts[first:]
	s.mu.Unlock()
	for _, a := range attempts {
		select {
		case <-a.done:
		case <-ctx.Done():
			return Tally{}, ctx.Err()
		}
	}
	return tally(attempts), ctx.Err()
}
