package health

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/nodeproxy/internal/metrics"
)

type nodeReply struct {
	LastUpdated  time.Time                   `json:"lastUpdated"`
	CurrentTime  time.Time                   `json:"currentTime"`
	NodeEligible *bool                       `json:"nodeEligible,omitempty"`
	Healthy      bool                        `json:"healthy"`
	Status       map[v1.IPFamily]familyReply `json:"status,omitempty"`
}

type familyReply struct {
	LastUpdated time.Time `json:"lastUpdated"`
	Healthy     bool      `json:"healthy"`
}

// NodeHandler serves /healthz, which tells load balancers whether to use the
// node; /livez, which tells the kubelet whether to restart the proxy; and
// /readyz, which tells a rolling update whether this process works.
func NodeHandler(status *Status, m *metrics.Metrics) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) {
		writeHealthz(w, status.snapshot(), status.families, m)
	})
	mux.HandleFunc("/livez", func(w http.ResponseWriter, _ *http.Request) {
		now := status.snapshot()
		m.CountLivez(statusCode(now.live))
		writeJSON(w, now.live, newNodeReply(now, status.families, now.live, now.live), json.Marshal)
	})
	mux.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !status.snapshot().ready {
			http.Error(w, "this process has not finished a sync; its log says why", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}

func writeHealthz(w http.ResponseWriter, now snapshot, families []v1.IPFamily, m *metrics.Metrics) {
	ok := now.forwarding && now.eligible
	reply := newNodeReply(now, families, now.forwarding, ok)
	reply.NodeEligible = &now.eligible
	m.CountHealthz(statusCode(ok))
	writeJSON(w, ok, reply, json.Marshal)
}

func newNodeReply(now snapshot, families []v1.IPFamily, healthy, ok bool) nodeReply {
	reply := nodeReply{
		LastUpdated: now.lastSynced,
		CurrentTime: now.now,
		Healthy:     healthy,
		Status:      map[v1.IPFamily]familyReply{},
	}
	if ok {
		// Some clients take an old lastUpdated for a failure, so kube-proxy gives the present time.
		reply.LastUpdated = now.now
	}
	for _, family := range families {
		reply.Status[family] = familyReply{LastUpdated: now.lastSynced, Healthy: healthy}
	}
	return reply
}
