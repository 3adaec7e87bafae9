package verify

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/traffic"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
)

const (
	lastingConnections = 3
	// servicePoll is shorter than cloudPoll, since it spends none of the project's quota.
	servicePoll = 250 * time.Millisecond
	stopped     = "the run was stopped"
)

// trial carries out one check.
type trial struct {
	*run
	check  check
	stream *traffic.Stream
	// service and lb are as they were last read. service is nil until it is created.
	service *v1.Service
	lb      admin.LoadBalancer
}

// runSteps returns the outcome of each step.
func (t *trial) runSteps(ctx context.Context) []Step {
	t.stream = traffic.Start(ctx)
	defer t.stream.Stop()

	var outcomes []Step
	skip := t.check.unfit
	for _, s := range append([]step{t.check.creation()}, t.check.steps...) {
		if why := cmp.Or(skip, s.unfit); why != "" {
			outcomes = append(outcomes, t.skipped(s, why))
			continue
		}
		take := t.change
		if s.edit == nil {
			take = t.create
		}
		outcome, ended := t.try(ctx, s, take)
		if outcomes = append(outcomes, outcome); ended {
			skip = cmp.Or(when(outcome.Verdict == NotTried, outcome.Why), "an earlier step of its check failed")
		}
	}
	deletion := step{name: "delete", relies: DeletionLeavesNothing}
	if t.service == nil {
		return append(outcomes, t.skipped(deletion, skip))
	}
	outcome, _ := t.try(ctx, deletion, t.delete)
	return append(outcomes, outcome)
}

func (t *trial) skipped(s step, why string) Step {
	outcome := Step{Check: t.check.name, Name: s.name, Verdict: NotTried, Why: why, blocked: why == stopped}
	for _, row := range s.rows() {
		outcome.find(row, NotTried, why)
	}
	return outcome
}

// try takes one step within its time, and reports whether the check has to end there.
func (t *trial) try(ctx context.Context, s step, take func(context.Context, step, *Step) error) (_ Step, ended bool) {
	if ctx.Err() != nil {
		return t.skipped(s, stopped), true
	}
	t.progress.Began(t.check.name, s.name)
	outcome := Step{Check: t.check.name, Name: s.name, Verdict: Held}
	limited, cancel := context.WithTimeout(ctx, t.options.StepTimeout)
	defer cancel()
	err := take(limited, s, &outcome)
	if ctx.Err() != nil {
		return t.skipped(s, stopped), true
	}
	if err != nil {
		h := haltOf(err)
		outcome.Private, outcome.blocked = h.private, h.cause == blocked
		if h.cause == broken {
			outcome.find(cmp.Or(h.row, s.reliesOn()), Broken, h.why)
		} else if outcome.Verdict != Broken {
			outcome.Verdict, outcome.Why = NotTried, h.why
		}
		for _, row := range s.rows() {
			outcome.find(row, NotTried, cmp.Or(when(h.cause == broken, "its step failed for another reason"), h.why))
		}
	}
	t.progress.Ended(outcome)
	return outcome, err != nil
}

func (t *trial) services() typedv1.ServiceInterface { return t.kube.CoreV1().Services(t.Namespace()) }

// cloudPoll leaves most of the project's quota of requests to the controller.
func (t *trial) cloudPoll() time.Duration {
	return min(max(t.options.Settle/6, 2*servicePoll), 5*time.Second)
}

func (t *trial) create(ctx context.Context, s step, outcome *Step) error {
	service := newService(t.check.name, t.options.Controller.Class, t.check.scheme, t.check.backend, t.Caller.Sources)
	t.sandbox.Adopt(service)
	if t.check.prepare != nil {
		t.check.prepare(service)
	}
	began := time.Now()
	service, err := t.services().Create(ctx, service, metav1.CreateOptions{})
	if err != nil {
		return refusedByAPIServer(err)
	}
	t.service = service
	if err := t.follow(ctx, s, &v1.Service{}, began, outcome); err != nil {
		return err
	}
	outcome.find(s.relies, Held, t.caveat())
	return nil
}

func (t *trial) change(ctx context.Context, s step, outcome *Step) error {
	before := observation{service: t.service, rule: t.mainRule()}
	var err error
	if before.events, err = t.announcements(ctx); err != nil {
		return err
	}
	var lasting *traffic.Lasting
	if target := t.streamTarget(); target.IsValid() && !s.closes {
		lasting = traffic.Hold(ctx, target, lastingConnections)
	}
	began := time.Now()
	if err := t.update(ctx, s.edit); err != nil {
		return refusedByAPIServer(err)
	}
	if err := t.follow(ctx, s, before.service, began, outcome); err != nil {
		return err
	}
	if lasting != nil {
		tally, err := t.stream.Tally(ctx, began)
		if err != nil {
			return err
		}
		outcome.Traffic = &Traffic{Connections: tally.Connections, Lost: tally.Lost, Gap: seconds(tally.Gap)}
		outcome.Traffic.Lasting, outcome.Traffic.Cut = lasting.Finish()
	}
	return t.judge(ctx, s, before, outcome)
}

func (t *trial) update(ctx context.Context, e edit) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		service, err := t.services().Get(ctx, t.service.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		e(service)
		if service, err = t.services().Update(ctx, service, metav1.UpdateOptions{}); err == nil {
			t.service = service
		}
		return err
	})
}

func refusedByAPIServer(err error) error {
	switch {
	case apierrors.IsInvalid(err):
		return halted(unfit, "the cluster does not allow such a Service").saying(err.Error())
	case apierrors.IsForbidden(err):
		return halted(blocked, "a role, a quota or a policy of the cluster forbids such a Service").saying(err.Error())
	}
	return err
}

// follow waits until the load balancer serves as the Service now asks, and watches its firewall rules meanwhile.
func (t *trial) follow(ctx context.Context, s step, before *v1.Service, began time.Time, outcome *Step) error {
	defer t.watchFirewall(ctx, s, before, outcome)()
	if err := t.awaitReady(ctx, s, before, outcome); err != nil {
		return err
	}
	ready := time.Now()
	outcome.Ready = seconds(ready.Sub(began))
	if err := t.awaitNewPorts(ctx, s, before, ready, outcome); err != nil {
		return err
	}
	if err := t.awaitCloud(ctx); err != nil {
		return err
	}
	if s.confirm != nil {
		if err := s.confirm(ctx, t); err != nil {
			return err
		}
	}
	if s.edit != nil && !t.streamTarget().IsValid() {
		sleep(ctx, t.options.Settle) // The first reports may be about the load balancer as it was.
	}
	if err := t.awaitHealth(ctx, outcome); err != nil || s.closes {
		return err
	}
	return t.awaitSteady(ctx, s)
}

func (t *trial) delete(ctx context.Context, _ step, outcome *Step) error {
	t.stream.SendTo(netip.AddrPort{}) // The address is about to be anybody's.
	began := time.Now()
	err := await(ctx, servicePoll, func() error {
		service, err := t.services().Get(ctx, t.service.Name, metav1.GetOptions{})
		if err == nil && service.DeletionTimestamp == nil {
			err = t.services().Delete(ctx, service.Name, metav1.DeleteOptions{})
		}
		if apierrors.IsNotFound(err) {
			return nil
		}
		if err != nil {
			return err
		}
		reason, message := conditionOf(service)
		return pendingError{halted(broken, "the Service was still there at the time-out, with reason %s", reason).saying(message)}
	})
	if err != nil {
		return err
	}
	outcome.Ready = seconds(time.Since(began))
	// A group that drains goes at a later resync.
	err = await(ctx, t.cloudPoll(), func() error {
		kinds, err := t.inspector.Resources(ctx, t.service.UID)
		if err == nil && len(kinds) > 0 {
			return pendingError{halted(broken, "it left: %s", diag.List(kinds)).saying("gcelb gc lists them.")}
		}
		return err
	})
	if err == nil {
		outcome.judge(DeletionLeavesNothing, "")
	}
	return err
}

// ipv4Of returns the zero address if the Service's status has none.
func ipv4Of(service *v1.Service) netip.Addr {
	published := reconcile.Published(service)
	if i := slices.IndexFunc(published, netip.Addr.Is4); i >= 0 {
		return published[i]
	}
	return netip.Addr{}
}
