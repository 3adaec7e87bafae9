//go:build linux

package nodeproxy

import (
	"fmt"
	"net/http"
	"net/netip"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gcelb/gcelb/test/await"
	"github.com/gcelb/gcelb/test/gcesim"
)

const karpenterPatch = `{"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}}`

// addStayingNode gives the cluster a ready Node with no sign of leaving.
func addStayingNode(t *testing.T) {
	_, err := plane.Client.CoreV1().Nodes().Create(t.Context(), &v1.Node{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "staying-"},
		Status:     v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
	}, metav1.CreateOptions{})
	must(t, err)
}

func TestSignsOfLeavingFailProbesOnlyAtAVIP(t *testing.T) {
	t.Parallel()
	addStayingNode(t)
	n := newNode(t)
	s, last := n.service(balanced, pods("remote1")), n.service(externalLocal, pods("local1", "remote1"))
	n.start()
	n.catchUp()

	taint := func(key string) func() {
		return func() { n.patch(`{"spec": {"taints": [{"key": "` + key + `", "effect": "NoSchedule"}]}}`) }
	}
	label := func(value string) func() {
		return func() { n.patch(`{"metadata": {"labels": {"` + v1.LabelNodeExcludeBalancers + `": ` + value + `}}}`) }
	}
	condition := func(kind, status, message string) func() {
		return func() {
			n.patch(fmt.Sprintf(`{"status": {"conditions": [{"type": %q, "status": %q, "message": %q}]}}`, kind, status, message), "status")
		}
	}
	// Each step that is no sign follows one that is, so that the answer has to change.
	for _, step := range []struct {
		name string
		do   func()
		want int
	}{
		{"Karpenter's taint", taint("karpenter.sh/disrupted"), unavailable},
		{"a cordon", func() {
			n.patch(`{"spec": {"unschedulable": true, "taints": [{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]}}`)
		}, ok},
		{"Google's taint", taint("cloud.google.com/impending-node-termination"), unavailable},
		{"another taint", taint("example.com/gpu"), ok},
		{"the exclusion label", label(`""`), unavailable},
		{"that label as false", label(`"false"`), ok},
		{"Gardener's condition", condition("Terminating", "True", ""), unavailable},
		{"that condition as false", condition("Terminating", "False", ""), ok},
		{"the shutdown condition", condition("GracefulNodeShutdownInProgress", "True", ""), unavailable},
		{"that one as false", condition("GracefulNodeShutdownInProgress", "False", ""), ok},
		{"a kubelet that shuts down", condition("Ready", "False", "[container runtime is down, node is shutting down]"), unavailable},
		{"one with other trouble", condition("Ready", "False", "container runtime is down"), ok},
	} {
		step.do()
		for _, f := range families {
			await.Value(t, step.name, step.want, func() int { return n.outside.get(s.vip.port(f, healthzPort), "/healthz").code })
			expect(t, step.name+": /livez", ok, n.outside.get(s.vip.port(f, healthzPort), "/livez").code)
			expect(t, step.name+": at the node's address", ok, n.outside.get(nodeIP.port(f, healthzPort), "/healthz").code)
			// The other pod's node has no proxy to say that it serves.
			expect(t, step.name+": the Local Service", ok, n.outside.get(last.healthCheck(f), "/healthz").code)
		}
		expect(t, step.name+": forwarding", "remote1*", connectPatiently(n.outside, s.atVIP(ipv4)))
		await.Value(t, step.name+": connections are counted", step.want == unavailable, func() bool {
			return n.metric("gcelb_nodeproxy_draining_connections") >= 0
		})
	}
}

func TestDrainTaintsReplaceTheKnownOnes(t *testing.T) {
	t.Parallel()
	addStayingNode(t)
	n := newNode(t)
	s := n.service(balanced, pods("remote1"))
	n.patch(`{"spec": {"taints": [{"key": "example.com/leaving", "value": "soon", "effect": "PreferNoSchedule"}]}}`)
	n.start("--drain-taints=example.com/other,example.com/leaving")
	n.awaitCode(n.outside, s.vip.port(ipv4, healthzPort), "/healthz", unavailable)
	n.patch(karpenterPatch)
	n.awaitCode(n.outside, s.vip.port(ipv4, healthzPort), "/healthz", ok)
}

func TestPreemptionIsNoticedOnceTheMetadataServerAnswers(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	s := n.service(balanced, pods("remote1"))
	sim := gcesim.New(gcesim.DefaultConfig())
	t.Cleanup(sim.Close)
	sim.SetMetadata("instance/preempted", "")
	listener, err := n.host.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := &http.Server{Handler: sim}
	t.Cleanup(func() { server.Close() })
	go func() { _ = server.Serve(listener) }() // It returns when closed.

	cmd := proxyCommand(n.flags("--watch-preemption")...)
	cmd.Env = append(cmd.Env, "GCE_METADATA_HOST="+listener.Addr().String())
	n.spawn(cmd)
	probed := s.vip.port(ipv4, healthzPort)
	n.awaitEvent(n.name, "PreemptionUnknown", "--watch-preemption")
	n.awaitCode(n.outside, probed, "/healthz", ok)

	sim.SetMetadata("instance/preempted", "TRUE")
	n.awaitCode(n.outside, probed, "/healthz", unavailable)
	for _, own := range []netip.AddrPort{healthz, nodeIP.port(ipv6, healthzPort)} {
		expect(t, "at the node's address", ok, n.outside.get(own, "/healthz").code)
	}
}
