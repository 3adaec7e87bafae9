package gce_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gcelb/gcelb/flags"
	ct "github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/proof"
)

func TestEachClassOfErrorHasItsReasonAndBackOffInBothForms(t *testing.T) {
	for name, tc := range map[string]struct {
		err    *gcesim.Error
		reason string
		// The pause between converges grows to longest, plus jitter.
		longest time.Duration
	}{
		"server error": {gcesim.InternalError(), "CloudError", 30 * time.Second},
		"rate":         {gcesim.RateLimited(), "RateLimited", time.Minute},
		"quota":        {gcesim.QuotaExceeded(gcesim.QuotaTargetPools, 5, ""), "QuotaExceeded", 10 * time.Minute},
		"permission":   {gcesim.Forbidden("compute.targetPools.create", gcesim.Key{}), "PermissionDenied", 5 * time.Minute},
		"policy":       {gcesim.PolicyViolated("constraints/compute.restrictLoadBalancerCreationForTypes"), "PermissionDenied", 5 * time.Minute},
		"mistake":      {&gcesim.Error{Status: http.StatusBadRequest, Reason: "invalid", Message: "Invalid value."}, "InvalidConfiguration", 10 * time.Minute},
	} {
		for form, fault := range map[string]gcesim.Fault{"in the reply": {Refuse: tc.err}, "in the operation": {FailOperation: tc.err}} {
			t.Run(name+" "+form, func(t *testing.T) {
				watch(t, proof.Options{ResyncPeriod: time.Hour}, func(w watched) {
					w.Sabotage(proof.OnEvery("targetPools.insert", fault))
					w.Create("web")
					w.Start()
					if message := w.AwaitReason("web", tc.reason); !strings.Contains(message, tc.err.Message) {
						w.Errorf("the condition says %q, and not why", message)
					}
					time.Sleep(4 * tc.longest)
					if pause := longestPauseBetween(w.Sim.Calls(gcesim.Write)); pause < tc.longest || pause > tc.longest*3/2 {
						w.Errorf("retries came to be %v apart, want about %v", pause, tc.longest)
					}
					if len(w.log.take(retryKey)) == 0 {
						w.Errorf("the log has no line with %s", retryKey)
					}
					w.Sabotage(nil)
					w.Settle()
				})
			})
		}
	}
}

func TestMistakeInAServiceDoesNotSlowTheRetriesOfItsBackends(t *testing.T) {
	t.Parallel()
	// failAfterMistake has every call of method fail from when a node is added.
	failAfterMistake := func(w watched, method string, mistake ct.Edit) {
		w.Edit("web", mistake)
		w.AwaitQuiet()
		w.Sim.ResetCalls()
		w.Sabotage(proof.OnEvery(method, gcesim.Fault{Refuse: gcesim.Unavailable()}))
		w.AddNode("a3")
		time.Sleep(5 * time.Minute)
		if pause := longestPauseBetween(w.Sim.Calls(gcesim.Write)); pause == 0 || pause > 45*time.Second {
			w.Errorf("retries came to be %v apart, want about 30s", pause)
		}
	}
	watchCase(t, "a load balancer", noResync, func(w watched) {
		w.serving()
		failAfterMistake(w, "targetPools.addInstance", ct.Annotation(proof.MistakeKey, "yes"))
		w.AwaitReason("web", "InvalidConfiguration")
	})
	withNEGs := noResync
	withNEGs.Flags = func(f *flags.LoadBalancers) { f.ServeNEGs = true }
	watchCase(t, "standalone NEGs", withNEGs, func(w watched) {
		w.Create("web", proof.Exposed(80))
		w.startAndSettle()
		failAfterMistake(w, "networkEndpointGroups.attachNetworkEndpoints", ct.Annotation(proof.NEGKey, "{"))
	})
}

func longestPauseBetween(calls []gcesim.Call) (longest time.Duration) {
	for i := 1; i < len(calls); i++ {
		longest = max(longest, calls[i].Time.Sub(calls[i-1].Time))
	}
	return longest
}

func TestWriteWhoseRepliesAreAllLostIsNotForgotten(t *testing.T) {
	for _, loss := range []gcesim.Loss{gcesim.CloseConnection, gcesim.BadGateway} {
		t.Run(string(loss), func(t *testing.T) {
			watch(t, proof.Options{}, func(w watched) {
				w.Sabotage(proof.OnEvery("addresses.insert", gcesim.Fault{LoseReply: loss, HoldOperation: proof.After(5 * time.Minute)}))
				lb := w.Create("web")
				w.Start()
				time.Sleep(time.Minute)

				// The address does not show yet, and would be leaked if the Service went now.
				w.Delete("web")
				time.Sleep(time.Minute)
				if w.Service("web") == nil {
					w.Errorf("the Service went while address %s was being made", lb)
				}
				w.Settle()
			})
		})
	}
}

func TestFailingServicesDelayNoOther(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		// Each failure has the cloud read again, and together they use up all that background work may read.
		var refused []string
		for i := range 5 {
			refused = append(refused, w.Create(fmt.Sprint("refused-", i), ct.Internal))
		}
		stuck := w.Create("stuck", ct.Internal)
		w.Sabotage(func(call gcesim.Call) gcesim.Fault {
			switch {
			case call.Type == gcesim.Write && slices.Contains(refused, call.Resource.Name):
				return gcesim.Fault{Refuse: gcesim.InternalError()}
			case strings.Contains(call.Resource.Name, stuck):
				return gcesim.Fault{HoldOperation: proof.After(10 * time.Minute)}
			}
			return gcesim.Fault{}
		})
		w.Start()
		time.Sleep(40 * time.Second)

		began := time.Now()
		w.Create("web", ct.Internal)
		w.AwaitReason("web", "Ready")
		// The backend service comes before the rule, and all else runs beside those two.
		if took := time.Since(began); took > 3*proof.OperationTime {
			w.Errorf("the healthy Service took %v\n\n%s", took, w.Journal())
		}
		w.Sabotage(nil)
		w.Settle()
	})
}

func TestLimitsAreRefusedBeforeAnyWrite(t *testing.T) {
	ports := func(count int32) ct.Edit {
		var separate []int32
		for i := range count {
			separate = append(separate, 1000+2*i)
		}
		return ct.TCP(separate...)
	}
	sources := func(count int32) ct.Edit {
		var ranges []string
		for i := range count {
			ranges = append(ranges, fmt.Sprintf("10.%d.%d.0/24", i/256, i%256))
		}
		return ct.Sources(ranges...)
	}
	annotation := func(size int32) ct.Edit {
		return ct.Annotation(proof.SelectorKey, "pool=odd"+strings.Repeat(" ", int(size)-len("pool=odd")))
	}
	for name, tc := range map[string]struct {
		of    func(int32) ct.Edit
		limit int32
	}{"ports": {ports, 100}, "source ranges": {sources, 5000}, "annotation": {annotation, 4096}} {
		watchCase(t, name, proof.Options{}, func(w watched) {
			w.Create("web", tc.of(tc.limit+1))
			w.Start()
			w.wantRefused("web", fmt.Sprint(tc.limit))
			w.change("web", tc.of(tc.limit))
		})
	}
}
