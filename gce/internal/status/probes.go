package status

import (
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/gce/internal/ports"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/xslices"
)

// checkProbes explains the nodes that should pass their health check, and do not. That is fatal only if none passes
// and nothing shows that the nodes forward: Compute Engine then sends traffic to all of them.
func (t *trace) checkProbes(g target) fault {
	shouldPass := func(m member) bool { return !t.isLocal() || t.readyPods[m.nodeName()] > 0 }
	nonePasses := len(g.withHealth(admin.Healthy)) == 0
	// A node that is being removed fails on purpose, which is no fault while others take its traffic.
	counts := func(m member) bool { return shouldPass(m) && (nonePasses || leavingSign(m.node) == "") }
	stopped := xslices.Filter(g.members, func(m member) bool { return m.exists && !m.running && counts(m) })
	failing := xslices.Filter(g.withHealth(admin.Unhealthy), counts)
	switch {
	case len(failing) > 0 && g.probedPort != 0:
	case nonePasses && g.probedPort != 0 && len(g.withHealth(admin.Unhealthy)) == 0:
		return fatalf(admin.NotProbed, "No node has been probed yet; wait a minute.")
	case len(stopped) > 0:
		return partialf(admin.NodesStopped, "Some VMs behind it are not running. Start %s, or delete their Nodes.", namesOf(stopped))
	default:
		return fault{}
	}
	symptom := "Some nodes fail their health check."
	if nonePasses {
		symptom = "No node passes its health check, so traffic is spread over all of them."
	}
	if b := t.probeBlockage(g, failing); len(b.members) > 0 {
		f := t.explain(b, admin.FirewallBlocksProbes, !nonePasses)
		return partialf(f.reason, "%s %s", symptom, f.cause(ports.ByProtocol{ports.TCP: ports.Of(g.probedPort)}))
	}
	where := fmt.Sprintf("Probes go to the load balancer's address, %s, on port %d, and not to the node's.", g.ip, g.probedPort)
	var f fault
	switch unready := xslices.Filter(failing, func(m member) bool { return !isReadyNode(m.node) }); {
	case len(unready) > 0:
		f = partialf(admin.ProbesFail, "%s These are not ready Nodes: %s. See kubectl describe node.", symptom, namesOf(unready))
	case t.ProxiesReady:
		return partialf(admin.ProbesDropped, "%s %s The node proxies are ready, so unless the nodes are about to be removed, "+
			"a host firewall on %s or a firewall policy drops the probes. Let that port in and, in health scope, --probe-port.",
			symptom, where, namesOf(failing))
	default:
		f = partialf(admin.ProbesFail, "%s %s See that no host firewall drops them, and that a node proxy runs on %s and answers there; "+
			"gcelb-nodeproxy --scope=health does so beside any data plane.", symptom, where, namesOf(failing))
	}
	f.fatal = nonePasses
	return f
}

// leavingSign says why node is leaving, or is empty.
func leavingSign(node *v1.Node) string {
	if node == nil {
		return ""
	}
	sign, _ := eligible.Leaving(node, eligible.DefaultDrainTaints())
	return sign
}

func isReadyNode(node *v1.Node) bool {
	return node != nil && eligible.Condition(node, v1.NodeReady).Status == v1.ConditionTrue
}
