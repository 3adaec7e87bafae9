package status

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gcelb/gcelb/gce/internal/ports"
	"github.com/gcelb/gcelb/gce/internal/session"
	"github.com/gcelb/gcelb/internal/admin"
)

// fault is something that is wrong with a target. The zero fault is none.
type fault struct {
	reason admin.Reason
	// fatal is set if no connection gets past it.
	fatal bool
	// The cause is these two around the ports concerned, or just the first. Targets with equal faults share one cause.
	beforePorts, afterPorts string
}

func fatalf(reason admin.Reason, format string, args ...any) fault {
	return fault{reason: reason, fatal: true, beforePorts: fmt.Sprintf(format, args...)}
}

func partialf(reason admin.Reason, format string, args ...any) fault {
	return fault{reason: reason, beforePorts: fmt.Sprintf(format, args...)}
}

// thenPortsf continues the cause with the ports concerned, and then with more text.
func (f fault) thenPortsf(format string, args ...any) fault {
	f.afterPorts = fmt.Sprintf(format, args...)
	return f
}

func (f fault) cause(concerned ports.ByProtocol) string {
	if f.afterPorts == "" {
		return f.beforePorts
	}
	return f.beforePorts + strings.Join(session.PortsInWords(concerned), " and ") + f.afterPorts
}

func (f fault) isWorseThan(other fault) bool {
	return f.fatal && !other.fatal || f.reason != "" && other.reason == ""
}

// worstOf returns the first of faults that is fatal, or else the first of any kind.
func worstOf(faults []fault) (worst fault) {
	for _, f := range faults {
		if f.isWorseThan(worst) {
			worst = f
		}
	}
	return worst
}

// firstFault runs checks on subject in the order of a packet's way. It stops at a fatal fault, which would explain all
// after it. Otherwise it returns the first of any kind.
func firstFault[T any](subject T, checks ...func(T) fault) (worst fault) {
	for _, check := range checks {
		if f := check(subject); f.isWorseThan(worst) {
			worst = f
		}
		if worst.fatal {
			break
		}
	}
	return worst
}

func allFatal(faults []fault) bool {
	return !slices.ContainsFunc(faults, func(f fault) bool { return !f.fatal })
}

// state returns that of a load balancer whose worst fault is f, where fatal means fatal for every port.
func (f fault) state() admin.State {
	switch {
	case f.fatal:
		return admin.Down
	case f.reason != "":
		return admin.Degraded
	}
	return admin.Serving
}
