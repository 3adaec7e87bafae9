package controller

import (
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gcelb/gcelb/internal/diag"
)

// backoff times the retries after failures in a row. The zero value has seen none.
type backoff struct {
	reason diag.Code
	delays wait.Backoff
}

// next returns how long to wait after a failure. The wait doubles, within bounds that depend on the cause.
func (b *backoff) next(reason diag.Code) time.Duration {
	if b.delays.Duration == 0 || reason != b.reason {
		first, longest := bounds(reason)
		*b = backoff{reason, wait.Backoff{Duration: first, Cap: longest, Factor: 2, Jitter: 0.25, Steps: math.MaxInt}}
	}
	return b.delays.Step()
}

func bounds(reason diag.Code) (first, longest time.Duration) {
	switch reason {
	case diag.CloudError:
		return 250 * time.Millisecond, 30 * time.Second
	case diag.RateLimited: // Rate quotas refill each minute.
		return 2 * time.Second, time.Minute
	case diag.PermissionDenied: // A new role can take five minutes to apply.
		return 10 * time.Second, 5 * time.Minute
	case diag.QuotaExceeded:
		return 30 * time.Second, 10 * time.Minute
	default: // Someone has to change something. If it is the Service, that is acted on at once.
		return 15 * time.Second, 10 * time.Minute
	}
}

const (
	// listingCost is how long each listing of the cloud that a failed or interrupted edit caused holds back the Service's
	// next edit. freeListingTime of that is forgiven, so that someone who corrects a mistake does not notice.
	listingCost     = 5 * time.Second
	freeListingTime = 20 * time.Second
)

// editBudget keeps a Service that is edited again and again, and fails each time, from using up the requests
// that all Services share. The zero value has spent nothing.
type editBudget struct{ paidUntil time.Time }

func (b *editBudget) spend(listings int) {
	if now := time.Now(); b.paidUntil.Before(now) {
		b.paidUntil = now
	}
	b.paidUntil = b.paidUntil.Add(time.Duration(listings) * listingCost)
}

// delay returns how long the next edit has to wait, if that is above zero.
func (b *editBudget) delay() time.Duration { return time.Until(b.paidUntil.Add(-freeListingTime)) }
