package eligible

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
)

const (
	// terminating is the condition that Gardener's machine controller sets before it drains a node.
	terminating v1.NodeConditionType = "Terminating"
	// shutdownMessage is among the messages of Ready during a graceful node shutdown.
	shutdownMessage = "node is shutting down"
)

// DefaultDrainTaints are those of Karpenter, and of Google's termination handlers.
func DefaultDrainTaints() []string {
	return []string{"karpenter.sh/disrupted", "cloud.google.com/impending-node-termination"}
}

// Leaving returns the most urgent sign that node is leaving, or "", and whether it has only seconds left. A cordon is
// no sign: nodes are cordoned for long, and all at once, while their pods go on serving.
func Leaving(node *v1.Node, drainTaints []string) (sign string, imminent bool) {
	tainted := slices.IndexFunc(node.Spec.Taints, func(t v1.Taint) bool { return slices.Contains(drainTaints, t.Key) })
	switch {
	case shuttingDown(node):
		return "its kubelet is shutting down", true
	case tainted >= 0:
		return "it has the taint " + node.Spec.Taints[tainted].Key, false
	case Condition(node, terminating).Status == v1.ConditionTrue:
		return "it has the condition " + string(terminating), false
	case !Node(node):
		return "it is excluded from load balancers", false
	}
	return "", false
}

// shuttingDown reports whether a graceful node shutdown has begun.
//
// Kubernetes has a condition for that, but leaves it to administrators to set. The kubelet itself only turns Ready
// false, with the reason KubeletNotReady that it gives for any other trouble. So its message has to be read too.
// If the wording ever changes, the node drains later, when its pods terminate or its probes time out.
func shuttingDown(node *v1.Node) bool {
	ready := Condition(node, v1.NodeReady)
	return Condition(node, v1.NodeGracefulNodeShutdownInProgress).Status == v1.ConditionTrue ||
		ready.Status == v1.ConditionFalse && strings.Contains(ready.Message, shutdownMessage)
}

// Condition returns that condition of node, or the zero one.
func Condition(node *v1.Node, kind v1.NodeConditionType) v1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return v1.NodeCondition{}
}
