package main

import (
	"context"
	"reflect"
	"time"
)

// watch reads a result every interval, and reports it whenever it has changed, until ctx ends. Only a failure of the
// first reading ends the watch, since it is used while things are broken.
func watch[T any](ctx context.Context, a *app, interval time.Duration, read func() (T, error), report func(T) error) error {
	last, err := during(a, "Reading the cloud", read)
	if err != nil {
		return err
	}
	if err := report(last); err != nil {
		return err
	}
	var failing bool
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(interval):
		}
		result, err := read()
		switch {
		case ctx.Err() != nil:
		case err != nil && !failing:
			a.exit = exitFailed
			a.warnf("still watching, but: %v", err)
		case err == nil && (failing || !reflect.DeepEqual(result, last)):
			a.separate()
			if err := report(result); err != nil {
				return err
			}
			last = result
		}
		failing = err != nil
	}
}
