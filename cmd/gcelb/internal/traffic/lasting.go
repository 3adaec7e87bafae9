package traffic

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/internal/echo"
)

// lastingPause is well within the time after which a load balancer or a NAT forgets a connection.
const lastingPause = time.Second

// Lasting is TCP connections that stay open, and in use.
type Lasting struct {
	opened  int
	cut     atomic.Int32
	finish  func()
	running sync.WaitGroup
}

// Hold opens up to count connections, which last no longer than ctx. One that is never answered does not count.
func Hold(ctx context.Context, target netip.AddrPort, count int) *Lasting {
	finishing := make(chan struct{})
	l := &Lasting{finish: sync.OnceFunc(func() { close(finishing) })}
	for range count {
		conn, err := dial(ctx, v1.ProtocolTCP, target, time.Now().Add(answerTimeout))
		if err != nil {
			break
		}
		context.AfterFunc(ctx, func() { conn.Close() })
		if !answers(conn) {
			break
		}
		l.opened++
		l.running.Go(func() {
			if !survives(conn, finishing) {
				l.cut.Add(1)
			}
		})
	}
	return l
}

func answers(conn net.Conn) bool {
	_, err := echo.Ask(conn, time.Now().Add(answerTimeout))
	return err == nil
}

func survives(conn net.Conn, finishing <-chan struct{}) bool {
	defer conn.Close()
	for {
		select {
		case <-finishing:
			return answers(conn)
		case <-time.After(lastingPause):
			if !answers(conn) {
				return false
			}
		}
	}
}

// Finish uses each connection once more, and closes it.
func (l *Lasting) Finish() (opened, cut int) {
	l.finish()
	l.running.Wait()
	return l.opened, int(l.cut.Load())
}
