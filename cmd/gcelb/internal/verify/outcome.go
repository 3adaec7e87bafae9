package verify

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gcelb/gcelb/internal/diag"
)

// haltError ends a step, and with it the check. Its why goes into the report, and so is made only of our own words and numbers.
type haltError struct {
	cause cause
	// row, if set, is broken in place of the one that the step relies on.
	row     Row
	why     string
	private string
}

func (h *haltError) Error() string { return h.why }

// cause says whose fault a haltError is.
type cause uint8

const (
	// broken is a finding.
	broken cause = iota
	// unfit is for a step that this cluster does not offer.
	unfit
	// blocked is for a quota, a permission or the like, which the operator can fix.
	blocked
)

func halted(c cause, format string, args ...any) *haltError {
	return &haltError{cause: c, why: fmt.Sprintf(format, args...)}
}

func (h *haltError) saying(private string) *haltError {
	h.private = private
	return h
}

// haltOf keeps the text of any other error out of the report.
func haltOf(err error) *haltError {
	if h, ok := errors.AsType[*haltError](err); ok {
		return h
	}
	return halted(blocked, "a request to the cluster or the cloud failed").saying(err.Error())
}

// pendingError is what a wait ends in if its time runs out.
type pendingError struct{ *haltError }

func (n pendingError) Unwrap() error { return n.haltError }

func pending(format string, args ...any) pendingError {
	return pendingError{halted(broken, format, args...)}
}

// await calls look until it returns nil, a haltError, or a lack of permission. It retries after a pendingError or any other
// error, and returns the last of those once ctx has ended.
func await(ctx context.Context, interval time.Duration, look func() error) error {
	var last error
	for {
		err := look()
		_, mayPass := errors.AsType[pendingError](err)
		_, final := errors.AsType[*haltError](err)
		if err == nil || final && !mayPass || apierrors.IsForbidden(err) || diag.CodeOf(err) == diag.PermissionDenied {
			return err
		}
		if ctx.Err() == nil {
			last = err
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			if last == nil {
				return halted(blocked, "the step's time ran out")
			}
			return last
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
