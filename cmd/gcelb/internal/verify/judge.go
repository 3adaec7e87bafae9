package verify

import (
	"cmp"
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/internal/admin"
)

// eventDelay is how long an event that is due may take to arrive.
const eventDelay = 30 * time.Second

// observation is a load balancer at rest, before or after an edit.
type observation struct {
	service *v1.Service
	// rule is that of the main port.
	rule   admin.Rule
	events announcements
}

func (t *trial) judge(ctx context.Context, s step, before observation, outcome *Step) (err error) {
	after := observation{service: t.service, rule: t.mainRule()}
	isDue := s.hasGap || after.rule.ID != before.rule.ID
	for deadline := time.Now().Add(eventDelay); ; sleep(ctx, servicePoll) {
		if after.events, err = t.announcements(ctx); err != nil {
			return err
		}
		if !isDue || after.events != before.events || time.Now().After(deadline) {
			break
		}
	}
	judgeEdit(s, before, after, t.caveat(), outcome)
	if s.timed {
		judgeLag(seconds(t.propagation()), outcome)
	}
	return nil
}

// judgeEdit does not go by the Service being ready. The controller gets there by another way if the cloud refuses
// the first, so the evidence is which resources have stayed.
func judgeEdit(s step, before, after observation, caveat string, outcome *Step) {
	replaced := after.rule.ID != before.rule.ID
	outage := after.events.outage > before.events.outage
	outcome.Announced = outage || after.events.policy > before.events.policy

	if !s.movesAddress {
		outcome.judge(AddressIsKept, when(after.rule.IP != before.rule.IP, "its address changed"))
	}
	outcome.judge(PortsStayOpen, when(replaced && !outage, "its forwarding rule was replaced, and no event announced that"))

	fault := when(replaced && !s.hasGap, "the controller had to replace the forwarding rule")
	if s.fault != nil {
		fault = cmp.Or(fault, s.fault(before.rule, after.rule))
	}
	if fault != "" {
		outcome.find(s.reliesOn(), Broken, fault)
	} else {
		outcome.find(s.reliesOn(), Held, caveat)
	}

	switch row, sent := s.trafficRow(), outcome.Traffic; {
	case sent == nil:
		outcome.find(row, NotTried, "it needs packets, which this machine cannot send there")
	case outcome.Announced || replaced:
		outcome.find(row, NotTried, "the edit took a gap for another reason")
	case sent.Gap > 0:
		outcome.find(row, Broken, fmt.Sprintf("a gap of %v s, which no event announced", sent.Gap))
	case sent.Cut > 0 && s.keepsConnections:
		outcome.find(row, Broken, fmt.Sprintf("%d of %d open connections were cut", sent.Cut, sent.Lasting))
	default:
		outcome.find(row, Held, "")
	}
}

func judgeLag(allowed Seconds, outcome *Step) {
	verdict := Held
	if outcome.Lag > allowed {
		verdict = Broken
	}
	outcome.find(WritesActAtOnce, verdict, fmt.Sprintf("packets followed after %v s, of %v s allowed", outcome.Lag, allowed))
}
