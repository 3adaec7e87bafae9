//go:build linux

package nodeproxy

import (
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"github.com/gcelb/gcelb/test/await"
)

// flow is a UDP client that keeps its source port.
func (n *node) flow(from client, to netip.AddrPort) net.Conn {
	conn, err := from.dial("udp", to, patience)
	must(n.tb, err)
	n.tb.Cleanup(func() { conn.Close() })
	return conn
}

func (n *node) awaitFlows(flows []net.Conn, want string) {
	n.tb.Helper()
	for _, flow := range flows {
		await.Value(n.tb, "the flow to "+flow.RemoteAddr().String(), want, func() string { return strings.TrimSuffix(ask(flow), "*") })
	}
}

func TestUDPFlowsFollowAReplacedPod(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	s := n.service(balanced, withExternalIP, pods("remote1"))
	n.start("--nodeport-addresses=10.0.0.0/24")
	var flows []net.Conn
	for _, f := range families {
		flows = append(flows, n.flow(n.pod, s.clusterIP(f)), n.flow(n.self, s.clusterIP(f)),
			n.flow(n.outside, s.atVIP(f)), n.flow(n.outside, s.atExternalIP(f)), n.flow(n.outside, s.nodePort(f)))
	}
	n.awaitFlows(flows, "remote1")
	tcp, err := n.pod.dial("tcp", s.clusterIP(ipv4), patience)
	must(t, err)
	defer tcp.Close()

	s.setPods("remote2")
	n.awaitFlows(flows, "remote2")
	s.setPods()
	n.await(n.outside, "udp", s.atVIP(ipv6), refused)
	s.setPods("local2")
	n.awaitFlows(flows, "local2")
	expect(t, "the TCP connection", "remote1", ask(tcp))
}

func TestUDPFlowsToANodePortAtALocalRouteFollowAReplacedPod(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	s := n.service(balanced, pods("remote1"))
	n.routeLocally(s.vip)
	n.start("--nodeport-addresses=all")
	var flows []net.Conn
	for _, f := range families {
		flows = append(flows, n.flow(n.outside, nodePortOn(s.vip)(s, f)))
	}
	n.awaitFlows(flows, "remote1")
	s.setPods("remote2")
	n.awaitFlows(flows, "remote2")
}

func TestUDPFlowThatBeganBeforeItsRulesRecovers(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.start()
	address := dual("198.20.0.1", "2001:db8:3::1")
	flows := []net.Conn{n.flow(n.outside, address.port(ipv4, servicePort)), n.flow(n.outside, address.port(ipv6, servicePort))}
	n.awaitFlows(flows, dropped) // Conntrack now records them as untranslated.
	n.service(balanced, pods("remote1"), func(s *service) { s.vip = address })
	n.awaitFlows(flows, "remote1")
}

func TestValidUDPFlowsSurviveChangesAndRestarts(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	s := n.service(balanced, pods("remote1"))
	proxy := n.start()
	kept := []net.Conn{n.flow(n.outside, s.atVIP(ipv4)), n.flow(n.outside, s.nodePort(ipv6))}
	n.awaitFlows(kept, "remote1")

	// A flow that was deleted would now go elsewhere. The stale one shows when a sweep is over.
	s.setPods("remote1 terminating", "remote2")
	n.await(n.outside, "udp", s.atVIP(ipv6), "remote2*")
	stale := []net.Conn{n.flow(n.outside, s.atVIP(ipv4)), n.flow(n.outside, s.atVIP(ipv6))}
	n.awaitFlows(stale, "remote2")
	proxy.Kill()
	s.setPods("remote1 terminating", "local2")
	n.start()
	n.awaitFlows(stale, "local2")
	n.awaitFlows(kept, "remote1")
	expect(t, "deletions were counted", true, n.metric(`kubeproxy_conntrack_reconciler_deleted_entries_total{ip_family="IPv4"}`) > 0)
}

// A client such as statsd's expects no reply, so it never notices that its pod has gone.
func TestUDPFlowsEndWithTheirEndpointOrFrontend(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*service){
		"scaled to zero": func(s *service) { s.setPods() },
		"deleted":        (*service).remove,
		"port changed": func(s *service) {
			s.patch(`{"spec": {"type": "ClusterIP", "ports": [{"name": "udp", "port": 81, "protocol": "UDP"}]}}`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			s := n.service(balanced, pods("remote1"))
			n.start("--nodeport-addresses=primary,10.0.1.0/24")
			var flows []net.Conn
			for _, f := range families {
				flows = append(flows, n.flow(n.pod, s.clusterIP(f)), n.flow(n.outside, s.atVIP(f)), n.flow(n.outside, s.nodePort(f)))
			}
			n.awaitFlows(flows, "remote1")

			change(s)
			for _, flow := range flows {
				await.Value(t, "the flow to "+flow.RemoteAddr().String()+" has ended", true, func() bool {
					outcome := ask(flow)
					return outcome == refused || outcome == dropped
				})
			}
			// Silence alone could be a busy machine's.
			await.Value(t, "flows to the pod", false, func() bool {
				return strings.Contains(n.run(exec.Command("conntrack", "-L", "-p", "udp")), "sport=8080")
			})
		})
	}
}
