package ipam

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/xslices"
)

// VMs is the part of the cloud provider that the cloud allocator uses.
type VMs interface {
	// VMRanges returns the ranges that Compute Engine delivers to the VM of node, the likeliest to be for pods first.
	VMRanges(ctx context.Context, node *v1.Node) ([]netip.Prefix, error)
}

const (
	// ipv6Bits is the length of the part of a VM's /96 that upstream gives to pods.
	ipv6Bits = 112
	// Upstream writes this reason and message too, so they show that a Node's range came from its VM.
	routedReason  = "RouteCreated"
	routedMessage = "NodeController create implicit route"

	// longestRetry is long because each retry reads a VM, and in some clusters no VM ever has a range.
	longestRetry = 5 * time.Minute
)

// cloudAllocator copies each VM's ranges to its Node.
type cloudAllocator struct {
	cluster       Cluster
	vms           VMs
	families      []v1.IPFamily
	clusterRanges []netip.Prefix
	// Each start compares every Node with its VM. That has its own loop, so that new Nodes do not wait for it.
	assigning, checking *loop
	logNoRanges         sync.Once
}

func newCloudAllocator(config Config, cluster Cluster, vms VMs) (*cloudAllocator, error) {
	a := &cloudAllocator{
		cluster: cluster, vms: vms, clusterRanges: config.ClusterRanges,
		families: []v1.IPFamily{v1.IPv4Protocol},
	}
	if len(config.ServiceRanges) > 0 {
		a.families = xslices.Map(config.ServiceRanges, familyOf)
	}
	a.assigning = newLoop("node_ipam", longestRetry, cluster.Events, a.assign)
	a.checking = newLoop("node_ipam_check", longestRetry, cluster.Events, a.check)
	_, err := watch(cluster, a.changed, func(nodeKey) {}) // A retry finds that the Node is gone, and forgets it.
	return a, err
}

func (a *cloudAllocator) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { a.assigning.run(ctx) })
	running.Go(func() { a.checking.run(ctx) })
	running.Wait()
}

// changed queues node unless the change cannot matter, as a kubelet's regular report cannot.
func (a *cloudAllocator) changed(old, node *v1.Node) {
	if old != nil && old.Spec.ProviderID == node.Spec.ProviderID && isUnmanaged(old) == isUnmanaged(node) &&
		len(old.Spec.PodCIDRs) == len(node.Spec.PodCIDRs) &&
		old.Status.NodeInfo.BootID == node.Status.NodeInfo.BootID && // A VM that was recreated has booted anew.
		(isRouted(node) || !isRouted(old)) {
		return
	}
	if len(node.Spec.PodCIDRs) == 0 {
		a.assigning.queue.Add(keyOf(node))
	} else {
		a.checking.queue.Add(keyOf(node))
	}
}

// managed returns the Node of key, or nil if there is nothing to do for it until it changes.
func (a *cloudAllocator) managed(key nodeKey) *v1.Node {
	node := a.cluster.cached(key)
	if node == nil || node.Spec.ProviderID == "" || isUnmanaged(node) {
		return nil
	}
	return node
}

// assign gives a Node its VM's ranges: one of each of the cluster's families, or none.
func (a *cloudAllocator) assign(ctx context.Context, key nodeKey) error {
	node := a.managed(key)
	if node == nil || len(node.Spec.PodCIDRs) > 0 {
		return nil
	}
	available, err := a.vms.VMRanges(ctx, node)
	if err != nil {
		return nodeError{notAvailableReason, err}
	}
	var ranges []netip.Prefix
	var missing v1.IPFamily
	for _, family := range a.families {
		if prefix, found := a.choose(available, family); found {
			ranges = append(ranges, prefix)
		} else {
			missing = family
		}
	}
	switch {
	case len(ranges) == 0:
		a.noteNoRanges(node)
		// Waiting for as long as the Node has existed is a back-off that a restart does not begin again.
		a.assigning.queue.AddAfter(key, min(max(time.Since(node.CreationTimestamp.Time), time.Second), longestRetry))
		return nil
	case missing != "":
		return nodeError{notAvailableReason, fmt.Errorf("its VM has no %s range, but --service-cluster-ip-range has "+
			"both families; give the VM an alias IP range and stack type IPV4_IPV6", missing)}
	}
	if _, err := a.cluster.patch(ctx, node, nodePatch{Spec: specWith(ranges)}); err != nil {
		return assignmentFailed(err)
	}
	klog.InfoS("Gave a Node its VM's pod ranges", "node", node.Name, "ranges", listed(ranges))
	return a.setRouted(ctx, node) // If this fails, check does it.
}

// choose prefers a range within --cluster-cidr, since a VM may have others for other uses.
func (a *cloudAllocator) choose(available []netip.Prefix, family v1.IPFamily) (netip.Prefix, bool) {
	candidates := ofFamily(available, family)
	switch {
	case len(candidates) == 0:
		return netip.Prefix{}, false
	case family == v1.IPv6Protocol:
		return netip.PrefixFrom(candidates[0].Addr(), ipv6Bits), true
	}
	inCluster := slices.IndexFunc(candidates, func(prefix netip.Prefix) bool { return within(a.clusterRanges, prefix) })
	return candidates[max(0, inCluster)], true
}

// noteNoRanges only logs, and only once: kOps and Cluster API ask for this allocator even where
// something else gives pods their addresses.
func (a *cloudAllocator) noteNoRanges(node *v1.Node) {
	a.logNoRanges.Do(func() {
		klog.InfoS("Leaving alone the Nodes whose VM has no range for pods. That is right if kube-controller-manager "+
			"or the network plugin gives pods their addresses; otherwise give the VMs an alias IP range",
			"firstNode", node.Name, "families", a.families)
	})
}

// check compares a Node that has ranges with its VM. It ignores families that the cluster or the Node
// lacks, as they differ while a cluster moves to or from dual stack.
func (a *cloudAllocator) check(ctx context.Context, key nodeKey) error {
	node := a.managed(key)
	if node == nil {
		return nil
	}
	// Upstream may have copied a floating address. That has no room for pods, so none depend on it.
	ranges := slices.DeleteFunc(ofFamily(podRanges(node), a.families...), netip.Prefix.IsSingleIP)
	if len(ranges) == 0 {
		return nil
	}
	available, err := a.vms.VMRanges(ctx, node)
	if err != nil {
		return err
	}
	stale := slices.DeleteFunc(ranges, func(prefix netip.Prefix) bool { return within(available, prefix) })
	if len(stale) == 0 {
		return a.setRouted(ctx, node)
	}

	condition := eligible.Condition(node, v1.NodeNetworkUnavailable)
	cameFromVM := condition.Message == routedMessage
	if !cameFromVM && condition.Reason != mismatchReason && len(ofFamily(available, familyOf(stale[0]))) == 0 {
		a.noteNoRanges(node)
		return nil
	}
	mismatch := fmt.Errorf("its VM does not have its pod range %s, and a Node's range cannot change; "+
		"drain and delete the Node, then restart its kubelet", listed(stale))
	if cameFromVM { // Otherwise the condition is somebody else's, who may deliver the range another way.
		if err := a.setNetworkUnavailable(ctx, node, v1.ConditionTrue, mismatchReason, mismatch.Error()); err != nil {
			return err
		}
	}
	return nodeError{mismatchReason, mismatch}
}

func (a *cloudAllocator) setRouted(ctx context.Context, node *v1.Node) error {
	if isRouted(node) {
		return nil
	}
	return a.setNetworkUnavailable(ctx, node, v1.ConditionFalse, routedReason, routedMessage)
}

func (a *cloudAllocator) setNetworkUnavailable(
	ctx context.Context, node *v1.Node, status v1.ConditionStatus, reason, message string,
) error {
	now := metav1.Now()
	condition := v1.NodeCondition{
		Type: v1.NodeNetworkUnavailable, Status: status, Reason: reason, Message: message,
		LastHeartbeatTime: now, LastTransitionTime: now,
	}
	_, err := a.cluster.patch(ctx, node, nodePatch{Status: patchStatus{[]v1.NodeCondition{condition}}}, "status")
	return err
}

func isRouted(node *v1.Node) bool {
	return eligible.Condition(node, v1.NodeNetworkUnavailable).Status == v1.ConditionFalse
}
