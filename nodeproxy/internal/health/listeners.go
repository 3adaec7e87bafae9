package health

import (
	"context"
	"crypto/tls"
	"maps"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	listenRetryPeriod = time.Second
	// A process that is killed can release the lock before its ports, so a port
	// that is taken is at first tried again quickly, and not reported.
	quietRetryPeriod = 10 * time.Millisecond
	quietRetries     = 100
)

// Listeners keeps track of the process's TCP listeners, so that they can pass
// from one process to the next. It is safe for concurrent use.
type Listeners struct {
	mu sync.Mutex
	// Both maps are keyed by the address that was given to Serve.
	open, inherited map[string]*net.TCPListener

	connections sync.WaitGroup
}

// NewListeners returns Listeners with none open.
func NewListeners() *Listeners { return &Listeners{open: map[string]*net.TCPListener{}} }

// Open returns the listeners that are being served, by address.
func (l *Listeners) Open() map[string]*net.TCPListener {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.open)
}

// Inherit calls start, during which Serve uses another process's listeners rather
// than open new ones. Those that start does not use are closed.
func (l *Listeners) Inherit(inherited map[string]*net.TCPListener, start func()) {
	l.mu.Lock()
	l.inherited = inherited
	l.mu.Unlock()

	start()

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, unused := range l.inherited {
		unused.Close()
	}
	l.inherited = nil
}

// Serve runs a server on a TCP address in the background. An unspecified address
// of either family covers both. When the port cannot be opened, or its listener
// fails, Serve tells failed and tries again. A server that has a TLSConfig speaks HTTPS.
//
// Once stop returns, the listener is closed. Requests under way are still answered.
func (l *Listeners) Serve(server *http.Server, address string, failed func(error)) (stop func()) {
	l.countConnections(server)
	tlsConfig := server.TLSConfig // Read now, because net/http sets it on a plain server too once that has served.
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	listener, err := l.listen(address)
	go func() {
		defer close(stopped)
		for i := 0; err != nil && i < quietRetries && sleep(ctx, quietRetryPeriod); i++ {
			listener, err = l.listen(address)
		}
		for {
			if err == nil {
				err = l.serve(ctx, server, tlsConfig, address, listener)
			}
			if ctx.Err() != nil {
				return
			}
			failed(err)
			if !sleep(ctx, listenRetryPeriod) {
				return
			}
			listener, err = l.listen(address)
		}
	}()
	return func() {
		cancel()
		<-stopped
		// Server.Shutdown would drop a connection that was accepted but has not yet been read.
		server.SetKeepAlivesEnabled(false)
	}
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (l *Listeners) countConnections(server *http.Server) {
	next := server.ConnState
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			l.connections.Add(1)
		case http.StateClosed, http.StateHijacked:
			l.connections.Done()
		default:
		}
		if next != nil {
			next(conn, state)
		}
	}
}

// AwaitConnections waits, for as long as one request may take, until the connections
// that were accepted have been answered. Call it once every server is stopped.
func (l *Listeners) AwaitConnections() {
	answered := make(chan struct{})
	go func() {
		l.connections.Wait()
		close(answered)
	}()
	select {
	case <-answered:
	case <-time.After(requestTimeout):
	}
}

func (l *Listeners) listen(address string) (*net.TCPListener, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	listener, ok := l.inherited[address]
	delete(l.inherited, address)
	if !ok {
		resolved, err := net.ResolveTCPAddr("tcp", address)
		if err != nil {
			return nil, err
		}
		l.closeInherited(resolved.Port)
		if listener, err = net.ListenTCP("tcp", resolved); err != nil {
			return nil, err
		}
	}
	l.open[address] = listener
	return listener, nil
}

// closeInherited frees a port that the last process served on another address.
func (l *Listeners) closeInherited(port int) {
	maps.DeleteFunc(l.inherited, func(_ string, listener *net.TCPListener) bool {
		conflicts := listener.Addr().(*net.TCPAddr).Port == port
		if conflicts {
			listener.Close()
		}
		return conflicts
	})
}

func (l *Listeners) serve(ctx context.Context, server *http.Server, tlsConfig *tls.Config, address string,
	listener net.Listener) error {
	if tlsConfig != nil {
		listener = tls.NewListener(listener, tlsConfig)
	}
	closed := make(chan struct{})
	unregister := context.AfterFunc(ctx, func() {
		listener.Close()
		close(closed)
	})
	err := server.Serve(listener)
	if !unregister() {
		<-closed // Serve can return before the socket is released.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.open, address)
	return err
}
