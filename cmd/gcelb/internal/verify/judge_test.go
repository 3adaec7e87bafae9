package verify

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/sandbox"
	"github.com/gcelb/gcelb/cmd/gcelb/internal/traffic"
	"github.com/gcelb/gcelb/flags"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/reconcile"
)

// The controller keeps its guarantees in test/cluster, so these tests show that a breach would be seen.

var caller = netip.MustParsePrefix("198.51.100.7/32")

func wantBroken(t *testing.T, name string, outcome Step, want ...Row) {
	t.Helper()
	var got []Row
	for _, row := range newReport(Setting{}, []Step{outcome}).Rows {
		if row.Verdict == Broken {
			got = append(got, row.Name)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s: %v are broken, want %v", name, got, want)
	}
}

func TestAnEditIsJudgedByWhatStayed(t *testing.T) {
	rule := admin.Rule{ID: 1, IP: netip.MustParseAddr("203.0.113.1")}
	replaced, moved := admin.Rule{ID: 2, IP: rule.IP}, admin.Rule{ID: 2, IP: rule.IP.Next()}
	retarget, announced := step{relies: RetargetToPool, traffic: RetargetIsSeamless}, announcements{outage: 1}
	for name, c := range map[string]struct {
		step    step
		after   observation
		traffic Traffic
		want    []Row
	}{
		"as promised":        {step: retarget, after: observation{rule: rule}, traffic: Traffic{Lost: 2, Cut: 1}},
		"a gap":              {retarget, observation{rule: rule}, Traffic{Gap: 1}, []Row{RetargetIsSeamless}},
		"by another way":     {retarget, observation{rule: replaced, events: announced}, Traffic{Gap: 9}, []Row{RetargetToPool}},
		"an announced gap":   {step: step{hasGap: true}, after: observation{rule: replaced, events: announced}, traffic: Traffic{Gap: 9}},
		"an unannounced gap": {step{hasGap: true}, observation{rule: replaced}, Traffic{Gap: 9}, []Row{PortsStayOpen}},
		"a lost address":     {step{hasGap: true}, observation{rule: moved, events: announced}, Traffic{}, []Row{AddressIsKept}},
		"a cut connection":   {step{keepsConnections: true}, observation{rule: rule}, Traffic{Cut: 1}, []Row{EditsHaveNoGap}},
	} {
		outcome := Step{Traffic: &c.traffic}
		judgeEdit(c.step, observation{rule: rule}, c.after, "", &outcome)
		wantBroken(t, name, outcome, c.want...)
	}
}

// cloud gives the same answers for ever.
type cloud struct {
	admin.Inspector
	openings []admin.Opening
	left     []string
	// read is called at each request.
	read func()
}

func (c cloud) Openings(context.Context, types.UID) ([]admin.Opening, error) {
	c.read()
	return c.openings, nil
}

func (c cloud) Resources(context.Context, types.UID) ([]string, error) {
	c.read()
	return c.left, nil
}

func newTrial(t *testing.T, c cloud) *trial {
	kube := fake.NewClientset()
	plan := &Plan{kube: kube, inspector: c, sandbox: sandbox.New(kube), network: admin.Network{ManagesFirewalls: true}}
	tr := &trial{run: &run{Plan: plan}, stream: traffic.Start(t.Context())}
	tr.service = newService("web", "", external, flags.ClassicBackend, []netip.Prefix{caller})
	return tr
}

func TestAFirewallRuleIsHeldToBothSpecs(t *testing.T) {
	open := func(source netip.Prefix, first, last int32) []admin.Opening {
		ports := []admin.PortRange{{Protocol: v1.ProtocolTCP, First: first, Last: last}}
		return []admin.Opening{{Sources: []netip.Prefix{source}, Ports: ports}}
	}
	for name, c := range map[string]struct {
		openings []admin.Opening
		want     []Row
	}{
		"the old spec":               {openings: open(caller, FirstPort, FirstPort+1)},
		"the new spec":               {openings: open(unusedSource, FirstPort, FirstPort)},
		"new sources with old ports": {open(unusedSource, FirstPort, FirstPort+1), []Row{FirewallIsNoWider}},
		"everyone":                   {open(netip.MustParsePrefix("0.0.0.0/0"), FirstPort, FirstPort), []Row{FirewallIsNoWider}},
		"all ports":                  {open(caller, 1, 65535), []Row{FirewallIsNoWider}},
		"no rule":                    {nil, []Row{PortsStayOpen}},
	} {
		read, done := context.WithCancel(t.Context())
		tr := newTrial(t, cloud{openings: c.openings, read: done})
		before := tr.service.DeepCopy()
		withPorts(port(v1.ProtocolTCP, FirstPort+1))(before)
		tr.service.Spec.LoadBalancerSourceRanges = []string{unusedSource.String()}
		var outcome Step

		finish := tr.watchFirewall(t.Context(), step{}, before, &outcome)
		<-read.Done()
		finish()

		wantBroken(t, name, outcome, c.want...)
	}
}

func TestALeftoverBreaksTheDeletion(t *testing.T) {
	ctx, timeIsUp := context.WithCancel(t.Context())
	defer timeIsUp()
	reads := 0
	tr := newTrial(t, cloud{left: []string{"address"}, read: func() {
		if reads++; reads == 2 {
			timeIsUp()
		}
	}})

	h := haltOf(tr.delete(ctx, step{}, &Step{}))

	if h.cause != broken || h.why != "it left: address" {
		t.Errorf("got %+v", h)
	}
}

type silent struct{}

func (silent) Doing(string)         {}
func (silent) Began(string, string) {}
func (silent) Ended(Step)           {}

func TestOthersWordsStayOutOfTheReport(t *testing.T) {
	const secret = "acme"
	tr := newTrial(t, cloud{})
	tr.progress, tr.options.StepTimeout = silent{}, time.Hour
	tr.service.Status.Conditions = []metav1.Condition{{Type: reconcile.ReadyCondition, Reason: secret, Message: secret}}
	reconcile.SetObserved(tr.service, reconcile.DigestOf(tr.service))
	tr.options.ControllerVersion, tr.options.KubernetesVersion = secret, "v1.34.3-"+secret+".1"

	failed, _ := tr.try(t.Context(), step{}, func(context.Context, step, *Step) error { return errors.New("project " + secret) })
	reason, _ := conditionOf(tr.service)
	text, err := json.Marshal(newReport(tr.setting(), []Step{failed, {Why: string(reason)}}))

	if err != nil || strings.Contains(string(text), secret) || !strings.Contains(string(text), `"v1.34.3"`) {
		t.Errorf("got %s, %v", text, err)
	}
	if !strings.Contains(failed.Private, secret) {
		t.Errorf("the operator is told only %q", failed.Private)
	}
}
