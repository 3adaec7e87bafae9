package nodeproxy

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/eventlog"
)

// serviceFailed is both the service's exit code and the ID of its event log entry.
const serviceFailed = 1

// runAsService calls run under the service control manager, until that says stop.
func runAsService(ctx context.Context, run func(context.Context) error) error {
	s := &windowsService{ctx: ctx, run: run}
	// A service with its own process may be registered under any name.
	err := svc.Run(programName, s)
	if errors.Is(err, windows.ERROR_FAILED_SERVICE_CONTROLLER_CONNECT) {
		return fmt.Errorf("--windows-service is for a process that the service control manager starts; "+
			"use Start-Service, or remove the flag: %w", err)
	}
	return errors.Join(err, s.err)
}

type windowsService struct {
	ctx context.Context
	run func(context.Context) error
	err error
}

// Execute implements svc.Handler.
func (s *windowsService) Execute(
	_ []string, requests <-chan svc.ChangeRequest, status chan<- svc.Status,
) (ownCode bool, exitCode uint32) {
	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	done := make(chan error, 1)
	go func() { done <- s.run(ctx) }()

	// The proxy may wait long for the API server, which must not time the start out.
	current := svc.Status{State: svc.Running, Accepts: svc.AcceptStop | svc.AcceptShutdown}
	for {
		status <- current
		select {
		case request := <-requests:
			if request.Cmd == svc.Stop || request.Cmd == svc.Shutdown {
				current = svc.Status{State: svc.StopPending}
				stop()
			}
		case s.err = <-done:
			if s.err == nil {
				return false, 0
			}
			logToEventLog(s.err)
			return true, serviceFailed
		}
	}
}

// logToEventLog keeps the cause of a failure, since a service has no standard error.
func logToEventLog(failure error) {
	if log, err := eventlog.Open(programName); err == nil {
		defer log.Close()
		_ = log.Error(serviceFailed, failure.Error()) // There is nowhere else to report to.
	}
}
