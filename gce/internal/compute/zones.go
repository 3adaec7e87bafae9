package compute

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
)

const (
	// trialInterval spaces out the reads that find out whether an unresponsive zone answers again.
	trialInterval = 2 * time.Second
	// slowZoneMemory is for how long a slow answer earns its zone a longer time-out.
	slowZoneMemory = 10 * time.Minute
)

var (
	errUnresponsive = errors.New("does not answer")
	errNotSent      = errors.New("the request was not sent")
)

// zones is a circuit breaker for each zone's API. When a request goes unanswered, all that wait for its
// zone fail, and so do new ones, until a read that is sent in the background gets an answer.
type zones struct {
	// lifetime ends the reads that no caller waits for.
	lifetime context.Context
	timeout  time.Duration

	mu     sync.Mutex
	byName map[string]*zone
}

type zone struct {
	// unresponsive is closed while the zone does not answer.
	unresponsive chan struct{}
	lastTrial    time.Time
	// slowest is how long the slowest recent read took, and slowAt is when that ended.
	slowest time.Duration
	slowAt  time.Time
}

func (z *zone) isUnresponsive() bool {
	select {
	case <-z.unresponsive:
		return true
	default:
		return false
	}
}

// UnresponsiveZones returns, for each zone whose API does not answer, the error that its requests fail with.
func (c *Client) UnresponsiveZones() map[string]error {
	c.zones.mu.Lock()
	defer c.zones.mu.Unlock()
	unresponsive := map[string]error{}
	for name, z := range c.zones.byName {
		if z.isUnresponsive() {
			unresponsive[name] = unresponsiveError(name)
		}
	}
	return unresponsive
}

func unresponsiveError(zone string) error {
	return diag.Errorf(diag.CloudError, "the API of zone %s %w", zone, errUnresponsive)
}

func (zs *zones) watches(req request) bool { return zs.timeout > 0 && req.scope == resource.Zonal }

// with calls use on the named zone, under the lock.
func (zs *zones) with(name string, use func(*zone)) {
	zs.mu.Lock()
	defer zs.mu.Unlock()
	if zs.byName[name] == nil {
		zs.byName[name] = &zone{unresponsive: make(chan struct{})}
	}
	use(zs.byName[name])
}

// admit returns an error if the zone of req is unresponsive. It may then run try in the background, as a trial.
func (zs *zones) admit(req request, try func(context.Context)) (err error) {
	zs.with(req.location, func(z *zone) {
		if !z.isUnresponsive() {
			return
		}
		err = fmt.Errorf("%w, so %w", unresponsiveError(req.location), errNotSent)
		if req.access == reading && time.Since(z.lastTrial) >= trialInterval {
			z.lastTrial = time.Now()
			go try(zs.lifetime)
		}
	})
	return err
}

// noteRead records how a read ended. Any answer, even an error, shows that the zone responds.
func (zs *zones) noteRead(ctx context.Context, name string, took time.Duration, err error) {
	if _, refused := errors.AsType[*Error](err); err != nil && !refused {
		return
	}
	zs.with(name, func(z *zone) {
		if took >= z.slowest/2 || time.Since(z.slowAt) > slowZoneMemory {
			z.slowest, z.slowAt = took, time.Now()
		}
		if z.isUnresponsive() {
			klog.FromContext(ctx).Info("A zone's API answers again", "zone", name)
			z.unresponsive = make(chan struct{})
		}
	})
}

func (zs *zones) markUnresponsive(ctx context.Context, name string) {
	zs.with(name, func(z *zone) {
		// Without a lifetime there can be no trial, and so the zone would never be tried again.
		if !z.isUnresponsive() && zs.lifetime.Err() == nil {
			klog.FromContext(ctx).Error(unresponsiveError(name), "Going on without a zone")
			close(z.unresponsive)
		}
	})
}

// unlessUnresponsive returns what do returns, unless the zone of req is found unresponsive first. A read then goes on in
// the background, because its late answer would show that the zone is only slow.
func unlessUnresponsive[R any](ctx context.Context, zs *zones, req request, do func(context.Context) (R, error)) (R, error) {
	var unresponsive <-chan struct{}
	var timeout <-chan time.Time
	zs.with(req.location, func(z *zone) {
		unresponsive = z.unresponsive
		if req.access != waiting { // A wait for an operation is meant to block.
			timeout = time.After(max(zs.timeout, 2*z.slowest))
		}
	})
	sending, cancel := context.WithCancel(ctx)
	if req.access == reading {
		cancel()
		sending, cancel = context.WithCancel(context.WithoutCancel(ctx))
	}
	var reply, none R
	ended := make(chan error, 1)
	go func() {
		var err error
		reply, err = do(sending)
		ended <- err
	}()
	select {
	case err := <-ended:
		cancel()
		return reply, err
	case <-ctx.Done():
		cancel()
		return none, ctx.Err()
	case <-timeout:
		zs.markUnresponsive(ctx, req.location)
	case <-unresponsive:
	}
	go func() {
		defer cancel()
		if req.access == reading {
			select {
			case <-ended:
			case <-zs.lifetime.Done():
			}
		}
	}()
	return none, unresponsiveError(req.location)
}
