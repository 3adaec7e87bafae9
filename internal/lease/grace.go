package lease

import "context"

// Finish runs work, and stops waiting for it when grace ends. It reports whether work ended first.
func Finish(grace context.Context, work func()) bool {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
		return true
	case <-grace.Done():
		return false
	}
}
