package compute

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/api/googleapi"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/lease"
)

const (
	requestTimeout = time.Minute
	// waitTimeout is above the two minutes for which operations.wait may block.
	waitTimeout = 3 * time.Minute
)

// retryBackoff allows three quick retries. After them the failure goes to the caller, who backs off
// for longer and can tell the user.
var retryBackoff = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 3, Jitter: 0.5, Steps: 3}

var errUnsupported = errors.New("the client has no such call")

// send makes a call within the budget, and retries it after transient faults.
// The error of a write that may have been accepted wraps ErrUnknownOutcome.
func send[R any](
	ctx context.Context, c *Client, req request, call resource.Call[R], options ...googleapi.CallOption,
) (R, error) {
	var none R
	if call == nil {
		return none, errUnsupported
	}
	var uncertain bool
	for backoff := retryBackoff; ; {
		reply, err := sendOnce(ctx, c, req, call, options)
		if err == nil {
			return reply, nil
		}
		uncertain = uncertain || mayHaveHappened(err) && !errors.Is(err, errNotSent)
		retryable := mayHaveHappened(err) && !errors.Is(err, errUnresponsive) || diag.CodeOf(err) == diag.RateLimited
		if retryable && backoff.Steps > 0 && sleep(ctx, backoff.Step()) == nil {
			continue
		}
		if ctx.Err() != nil && !errors.Is(err, ctx.Err()) {
			err = fmt.Errorf("%w: %w", ctx.Err(), err)
		}
		if uncertain && req.access == writing {
			err = fmt.Errorf("%w; %w", err, ErrUnknownOutcome)
		}
		return none, err
	}
}

func sendOnce[R any](
	ctx context.Context, c *Client, req request, call resource.Call[R], options []googleapi.CallOption,
) (reply R, err error) {
	do := func(ctx context.Context) (R, error) { return roundTrip(ctx, c, req, call, options) }
	if c.zones.watches(req) {
		trial := func(ctx context.Context) {
			if c.spend(ctx, req) == nil {
				_, _ = do(ctx) // All that counts is whether it is answered.
			}
		}
		if err := c.zones.admit(req, trial); err != nil {
			return reply, err
		}
	}
	if err := c.spend(ctx, req); err != nil {
		return reply, err
	}
	answer := func() (err error) {
		if c.zones.watches(req) {
			reply, err = unlessUnresponsive(ctx, c.zones, req, do)
		} else {
			reply, err = do(ctx)
		}
		return err
	}
	if req.access == writing {
		// This is the last wait before a write, so that none can follow the lease's check.
		err = lease.Write(ctx, answer)
	} else {
		err = answer()
	}
	return reply, err
}

func (c *Client) bucketOf(req request) *bucket {
	return c.budget[quota{req.access, req.scope == resource.Global}]
}

// spend blocks until the budget has room for req.
func (c *Client) spend(ctx context.Context, req request) error {
	waited, err := c.bucketOf(req).take(ctx)
	throttledSeconds.Add(waited.Seconds())
	return err
}

func roundTrip[R any](
	ctx context.Context, c *Client, req request, call resource.Call[R], options []googleapi.CallOption,
) (reply R, err error) {
	timeout := requestTimeout
	if req.access == waiting {
		timeout = waitTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	start := time.Now()
	reply, err = call(ctx, options...)
	requestDuration.WithLabelValues(req.labels()...).Observe(time.Since(start).Seconds())
	if err = replyError(err); err != nil && !IsNotFound(err) {
		requestErrors.WithLabelValues(req.labels()...).Inc()
	}
	if diag.CodeOf(err) == diag.RateLimited {
		rateLimited.Inc()
		c.bucketOf(req).refused(time.Now())
	}
	if req.access == reading && c.zones.watches(req) {
		c.zones.noteRead(ctx, req.location, time.Since(start), err)
	}
	return reply, err
}

// sendPaged returns the items of every page of a list.
func sendPaged[T any](
	ctx context.Context, c *Client, req request, call resource.Call[resource.Page[T]], options ...googleapi.CallOption,
) ([]T, error) {
	var items []T
	for pageOptions := options; ; {
		page, err := send(ctx, c, req, call, pageOptions...)
		if err != nil {
			return nil, err
		}
		items = append(items, page.Items...)
		if page.NextToken == "" {
			return items, nil
		}
		pageOptions = append([]googleapi.CallOption{googleapi.QueryParameter("pageToken", page.NextToken)}, options...)
	}
}

// twiceIfEmpty makes a list a second time if it comes back empty. It is for lists that seldom are, and from which
// it would follow that much is gone.
func twiceIfEmpty[T any](list func() ([]T, error)) ([]T, error) {
	if items, err := list(); len(items) > 0 || err != nil {
		return items, err
	}
	return list()
}

// fetch sends a call of the generated client that is not in the table of kinds.
func fetch[C resource.GeneratedCall[C, R], R any](ctx context.Context, c *Client, req request, call C) (*R, error) {
	return send(ctx, c, req, resource.NewCall(call, func(reply *R) *R { return reply }))
}

// fetchPaged is fetch for a list. split returns a page's items and the next page's token.
func fetchPaged[C resource.GeneratedCall[C, R], R, T any](
	ctx context.Context, c *Client, req request, call C, split func(*R) ([]T, string),
) ([]T, error) {
	return sendPaged(ctx, c, req, resource.NewCall(call, func(reply *R) resource.Page[T] {
		items, next := split(reply)
		return resource.Page[T]{Items: items, NextToken: next}
	}))
}
