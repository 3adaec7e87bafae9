package resource

import (
	"encoding/json"
	"testing"

	computev1 "google.golang.org/api/compute/v1"
)

func TestWholeBodyKeepsWhatTheWriteDoesNotChange(t *testing.T) {
	const stored = `{"backendService":{"backends":[{"group":"g"}],"connectionDraining":{"drainingTimeoutSec":30},` +
		`"description":"theirs","id":"1","localityLbPolicy":"WEIGHTED_GCP_RENDEZVOUS","logConfig":{"enable":true},"name":"lb",` +
		`"networkPassThroughLbTrafficPolicy":{"zonalAffinity":{"spillover":"OLD","spilloverRatio":0.5}},` +
		`"port":80,"portName":"http","selfLink":"link"}}`
	w := Write{Verb: Update, Body: Body{BackendService: &computev1.BackendService{
		ConnectionDraining: &computev1.ConnectionDraining{ForceSendFields: []string{"DrainingTimeoutSec"}},
		NetworkPassThroughLbTrafficPolicy: &computev1.BackendServiceNetworkPassThroughLbTrafficPolicy{
			ZonalAffinity: &computev1.BackendServiceNetworkPassThroughLbTrafficPolicyZonalAffinity{Spillover: "NEW"},
		},
		ForceSendFields: []string{"Backends"}, NullFields: []string{"LocalityLbPolicy"},
	}}}
	if err := json.Unmarshal([]byte(stored), &w.Current); err != nil {
		t.Fatal(err)
	}
	const want = `{"backendService":{"backends":[],"connectionDraining":{"drainingTimeoutSec":0},` +
		`"description":"theirs","logConfig":{"enable":true,"sampleRate":0},"name":"lb",` +
		`"networkPassThroughLbTrafficPolicy":{"zonalAffinity":{"spillover":"NEW","spilloverRatio":0.5}}}}`
	digest := w.Digest()
	if got, _ := json.Marshal(w.wholeBody()); string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if current, _ := json.Marshal(w.Current); string(current) != stored || w.Digest() != digest {
		t.Errorf("the write was changed; the cached resource is now %s", current)
	}
}
