package health

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// FuzzPeerRequest holds that a node says that it passes only the one check that it does pass.
func FuzzPeerRequest(f *testing.F) {
	clock := clocktesting.NewFakeClock(time.Now())
	checks := NewChecks(NewStatus(clock, time.Hour, nil))
	checks.Apply([]state.Change{{New: &state.Service{
		HealthCheckNodePort: localCheckPort, LocalEndpoints: map[v1.IPFamily]int{v1.IPv4Protocol: 1, v1.IPv6Protocol: 1},
	}}})
	drain := &Drain{Checks: checks, Clock: clock, Departure: func() state.Departure { return state.Departure{} }}
	drain.updateState(check{localCheckPort, v1.IPv4Protocol}, func(s *checkState) { s.passedAt = clock.Now() })

	for _, query := range []string{
		"port=32000&family=IPv4", "port=32000&family=IPv6", "port=97536&family=IPv4", "port=0&family=IPv4", "%zz;",
	} {
		f.Add(query)
	}
	f.Fuzz(func(t *testing.T, query string) {
		request, recorder := httptest.NewRequest(http.MethodGet, peerPath, nil), httptest.NewRecorder()
		request.URL.RawQuery = query
		drain.answerPeer(recorder, request)

		var reply peerReply
		if recorder.Code != http.StatusBadRequest {
			if err := json.Unmarshal(recorder.Body.Bytes(), &reply); err != nil || recorder.Code != http.StatusOK {
				t.Fatalf("got %d and %q", recorder.Code, recorder.Body)
			}
		}
		values := request.URL.Query()
		want := strings.TrimLeft(values.Get("port"), "0") == "32000" && values.Get("family") == "IPv4"
		if reply.Passing != want {
			t.Errorf("passing: got %v, want %v", reply.Passing, want)
		}
		if len(drain.states) != 1 {
			t.Errorf("the question left %d entries in memory", len(drain.states))
		}
	})
}
