package proof

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	compute "google.golang.org/api/compute/v1"
	"google.golang.org/api/option"
	"k8s.io/client-go/informers"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/controller"
	"github.com/gcelb/gcelb/flags"
	"github.com/gcelb/gcelb/gce"
	"github.com/gcelb/gcelb/internal/private"
	"github.com/gcelb/gcelb/test/gcesim"
)

const (
	// endpoint cannot be resolved. Requests for it are handed to the simulator without a socket.
	endpoint = "http://gcesim.invalid"
	// latency is how long a request takes to reach the cloud.
	latency = time.Millisecond
)

// process is one life of the controller.
type process struct {
	name         string
	kill         context.CancelFunc
	killed       <-chan struct{}
	ignoresLease bool
	// thawsAt is nil unless it has been frozen.
	thawsAt atomic.Pointer[time.Time]
	ended   chan struct{}
	// controller is set once the process has got that far.
	controller atomic.Pointer[controller.Controller]
}

func (w *World) flags() flags.LoadBalancers {
	options := flags.DefaultLoadBalancers()
	if w.options.Flags != nil {
		w.options.Flags(&options)
	}
	return options
}

// RestartWith starts a controller whose flags are changed by change, from now on.
func (w *World) RestartWith(change func(*flags.LoadBalancers)) {
	w.Stop()
	options := w.flags()
	change(&options)
	w.options.Flags = func(f *flags.LoadBalancers) { *f = options }
	w.checker.setFlags(options)
	w.Start()
}

// RestartWithConf starts a controller with conf in place of Options.Conf, from now on.
func (w *World) RestartWithConf(conf string) {
	w.Stop()
	w.options.Conf = conf
	w.checker.setFlags(w.flags())
	w.Start()
}

func (w *World) logger() logr.Logger {
	if w.options.Log == nil {
		return logr.Discard()
	}
	return funcr.NewJSON(w.options.Log, funcr.Options{})
}

// Start starts a controller, after killing those that run.
func (w *World) Start() {
	w.Stop()
	w.startAnother()
}

func (w *World) startAnother() {
	w.thawLists() // A new controller cannot know what a list leaves out.
	w.Notef("the controller starts")
	w.touch()
	ctx, kill := context.WithCancel(klog.NewContext(context.Background(), w.logger()))
	p := &process{kill: kill, killed: ctx.Done(), ignoresLease: w.ignoreLease, ended: make(chan struct{})}
	w.mu.Lock()
	w.started++
	p.name = fmt.Sprint("controller ", w.started)
	w.controller = p
	w.mu.Unlock()
	go func() {
		defer close(p.ended)
		// A program that cannot start is started again, as the kubelet would.
		for ; ; time.Sleep(time.Second) {
			if err := w.run(ctx, p); ctx.Err() != nil {
				return
			} else if err != nil {
				w.Notef("the controller cannot start: %v", err)
			}
		}
	}()
}

func (w *World) run(ctx context.Context, p *process) error {
	conf := strings.NewReader(w.Sim.GCEConf(endpoint) + w.options.Conf + "\n")
	cloud, err := gce.New(private.WithHTTPClient(ctx, &http.Client{Transport: processTransport{w, p}}), conf, w.flags())
	if err != nil {
		return err
	}
	ctx, end, err := w.lead(ctx, p)
	if err != nil {
		return err
	}
	defer end()
	kube := w.api.client(ctx, p)
	cloud.Attach(ctx, kube)
	factory := informers.NewSharedInformerFactoryWithOptions(kube, 0, informers.WithTransform(controller.TrimForCache))
	c, err := controller.New(cloud, kube, factory, flags.Controller{
		Workers: 8, ResyncPeriod: w.options.ResyncPeriod, BackendHealthPeriod: w.options.BackendHealthPeriod,
	})
	if err != nil {
		return err
	}
	p.controller.Store(c)
	factory.StartWithContext(ctx)
	defer factory.Shutdown()
	c.Run(ctx)
	return nil
}

// Drain shuts the running controller down as a SIGTERM does: it lets the work under way end first.
func (w *World) Drain() {
	w.mu.Lock()
	p := w.controller
	w.mu.Unlock()
	p.controller.Load().Drain()
	w.Stop()
}

// Crash cuts the controller off from the cloud and the API server at once. It may be called from a saboteur.
func (w *World) Crash() {
	w.mu.Lock()
	p := w.controller
	w.mu.Unlock()
	if p != nil {
		p.kill()
	}
}

// Stop crashes the controllers, and waits for their goroutines to end.
func (w *World) Stop() {
	w.mu.Lock()
	running := w.frozen
	if w.controller != nil {
		running = append(running, w.controller)
	}
	w.controller, w.frozen = nil, nil
	w.mu.Unlock()
	for _, p := range running {
		p.kill()
	}
	for _, p := range running {
		<-p.ended
		w.Notef("the controller is dead")
	}
}

// impostor returns a client whose writes the checker takes for the controller's.
func (w *World) impostor() *compute.Service {
	client := &http.Client{Transport: transport{w.Sim, w.Sim.Token()}}
	api, err := compute.NewService(context.Background(), option.WithEndpoint(endpoint+gcesim.ComputePath), option.WithHTTPClient(client))
	w.must(err)
	return api
}

// processTransport is the transport of one controller.
type processTransport struct {
	world   *World
	process *process
}

func (t processTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	// Waits for operations, and lists of members, are POSTs too. Only writes have a request ID.
	if req.URL.Query().Has("requestId") && req.Context().Err() == nil {
		t.world.noteWrite(t.process, req.Method+" "+req.URL.Path)
	}
	defer t.process.awaitThaw(0)
	return transport{t.world.Sim, t.world.Sim.Token()}.RoundTrip(req)
}

// transport hands requests to the simulator.
type transport struct {
	sim   *gcesim.Sim
	token string
}

func (t transport) RoundTrip(req *http.Request) (reply *http.Response, err error) {
	ctx := req.Context()
	if req = req.Clone(ctx); req.Body == nil {
		req.Body = http.NoBody
	}
	defer req.Body.Close()
	select {
	case <-time.After(latency):
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	defer func() {
		// This is how a handler closes the connection.
		if cause := recover(); cause == http.ErrAbortHandler { //nolint:errorlint // It is a panic's value, and never wrapped.
			reply, err = nil, errors.New("connection reset")
		} else if cause != nil {
			panic(cause)
		}
	}()
	req.Header.Set("Authorization", "Bearer "+t.token)
	recorder := httptest.NewRecorder()
	if t.sim.ServeHTTP(recorder, req); ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return recorder.Result(), nil
}
