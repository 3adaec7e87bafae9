package verify

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
)

// This file reads what the controller says of a Service.

const (
	ready diag.Code = "Ready"
	// These two stand for a condition that is about an earlier edit, and for a reason that we do not know.
	notObserved diag.Code = "NotObserved"
	other       diag.Code = "Other"
)

var (
	// refusals are the reasons for an edit that the cloud, or the controller itself, will not make.
	refusals = []diag.Code{diag.InvalidConfiguration, diag.ResourceConflict}
	// obstacles say nothing about the edit, and will not pass by themselves.
	obstacles = []diag.Code{diag.QuotaExceeded, diag.PermissionDenied, diag.FirewallChangeRequired, diag.ClusterIDInUse, "NoBackends"}
	transient = []diag.Code{"Provisioning", "Updating", diag.CloudError, diag.RateLimited}
)

// conditionOf returns a reason that is fit for the report, and a message that is not.
func conditionOf(service *v1.Service) (diag.Code, string) {
	condition, whyNone := admin.CurrentCondition(service)
	if condition == nil {
		return notObserved, whyNone
	}
	if reason := diag.Code(condition.Reason); reason == ready || slices.Contains(slices.Concat(refusals, obstacles, transient), reason) {
		return reason, condition.Message
	}
	return other, condition.Reason + ": " + condition.Message
}

// awaitReady also holds the Service's status to its address, and keeps the stream on that.
func (t *trial) awaitReady(ctx context.Context, s step, before *v1.Service, outcome *Step) error {
	kept, lost := ipv4Of(before), false
	return await(ctx, servicePoll, func() error {
		service, err := t.services().Get(ctx, t.service.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		t.service = service
		if kept.IsValid() && !s.movesAddress && ipv4Of(service) != kept && !lost {
			lost = true
			outcome.find(AddressIsKept, Broken, "the Service's status lost its address")
		}
		reason, message := conditionOf(service)
		if reason == ready {
			t.stream.SendTo(t.streamTarget())
			return nil
		}
		// While the scheme changes, the address in the status may be one that the caller cannot reach.
		if s.movesAddress && isInternal(before) == isInternal(service) {
			t.stream.SendTo(t.streamTarget())
		}
		switch {
		case slices.Contains(refusals, reason):
			return t.explainRefusal(ctx, reason, message)
		case slices.Contains(obstacles, reason):
			return halted(blocked, "the controller reports %s", reason).saying(message)
		case reason == notObserved, reason == diag.RateLimited:
			return pendingError{halted(blocked, "the Service's condition was still %s at the time-out", reason).saying(message)}
		}
		return pendingError{halted(broken, "the Service's condition was still %s at the time-out", reason).saying(message)}
	})
}

// explainRefusal tells the cloud's refusal from the controller's own. The planner here has seen no write fail, so
// whatever it refuses follows from the cluster's set-up.
func (t *trial) explainRefusal(ctx context.Context, reason diag.Code, message string) error {
	services, err := admin.ListServices(ctx, t.kube)
	if err != nil {
		return err
	}
	t.planning.Lock()
	defer t.planning.Unlock()
	plans, err := t.cloud.Plan(ctx, admin.Select(services, func(s *v1.Service) bool { return s.UID == t.service.UID }))
	if err != nil {
		return err
	}
	if slices.ContainsFunc(plans.Services, func(p admin.Plan) bool { return len(p.Obstacles) > 0 }) {
		return halted(unfit, "the controller does not offer that on this cluster").saying(message)
	}
	return halted(broken, "Compute Engine refused a write, and the Service's condition is %s", reason).saying(message)
}

// announcements counts the events that warn of a gap.
type announcements struct{ outage, policy int32 }

func (t *trial) announcements(ctx context.Context) (count announcements, _ error) {
	err := await(ctx, servicePoll, func() error {
		events, err := t.kube.CoreV1().Events(t.Namespace()).List(ctx,
			metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(t.service.UID)})
		if err != nil {
			return fmt.Errorf("listing events: %w", err)
		}
		for _, event := range events.Items {
			switch diag.Code(event.Reason) {
			case diag.TrafficInterrupted, diag.AddressChanging:
				count.outage += max(event.Count, 1)
			case diag.PolicyChanging:
				count.policy += max(event.Count, 1)
			default:
			}
		}
		return nil
	})
	return count, err
}
