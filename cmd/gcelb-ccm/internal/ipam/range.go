package ipam

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// fenceAnnotation is on a Node from a leader's start until the Node has its ranges. Its value means nothing.
const fenceAnnotation = "gcelb.io/pod-range-fence"

// rangeAllocator cuts the cluster's ranges into one block for each Node.
type rangeAllocator struct {
	cluster Cluster
	tracker *tracker
	loop    *loop
	synced  cache.InformerSynced
}

func newRangeAllocator(config Config, cluster Cluster) (*rangeAllocator, error) {
	registerMetrics()
	a := &rangeAllocator{cluster: cluster, tracker: newTracker(config)}
	a.loop = newLoop("node_ipam", 15*time.Second, cluster.Events, a.reconcile)
	changed := func(old, node *v1.Node) {
		if old == nil || len(old.Spec.PodCIDRs) == 0 {
			a.observe(node)
		}
	}
	var err error
	a.synced, err = watch(cluster, changed, a.loop.queue.Add)
	return a, err
}

// observe records node at once, so that no worker offers its ranges. It queues the Node afterwards, so that
// a reconcile follows even if the Node is already gone.
func (a *rangeAllocator) observe(node *v1.Node) {
	a.tracker.observe(node)
	a.loop.queue.Add(keyOf(node))
}

func (a *rangeAllocator) Run(ctx context.Context) {
	defer a.loop.queue.ShutDown()
	err := wait.PollUntilContextCancel(ctx, 2*time.Second, true, func(ctx context.Context) (bool, error) {
		err := a.load(ctx)
		if err != nil {
			klog.ErrorS(err, "Cannot learn which pod ranges are in use, so none are given yet")
		}
		return err == nil, nil
	})
	if err == nil && cache.WaitForCacheSync(ctx.Done(), a.synced) {
		a.loop.run(ctx)
	}
}

// load learns every range that earlier leaders gave. The informer will not do, as its first list may be outdated.
func (a *rangeAllocator) load(ctx context.Context) error {
	list, err := a.cluster.Nodes.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var newest *v1.Node
	for i := range list.Items {
		node := &list.Items[i]
		a.observe(node)
		switch {
		case isUnmanaged(node):
		case len(node.Spec.PodCIDRs) == 0:
			if err := a.fence(ctx, node); err != nil {
				return fmt.Errorf("node %s: %w", node.Name, err)
			}
		case newest == nil || newest.CreationTimestamp.Before(&node.CreationTimestamp):
			newest = node
		}
	}
	if newest != nil && slices.ContainsFunc(newest.ManagedFields, isRangeFromKubeControllerManager) {
		a.tracker.expectOtherAllocator(newest)
	}
	return nil
}

// fence changes the resource version of a Node that has no ranges. A patch that an earlier leader still has
// under way names the old version, so it either shows in the reply or will never be applied.
func (a *rangeAllocator) fence(ctx context.Context, node *v1.Node) error {
	annotations := map[string]*string{fenceAnnotation: new(rand.Text())}
	fenced, err := a.cluster.patch(ctx, node, nodePatch{Metadata: patchMetadata{Annotations: annotations}})
	switch {
	case err == nil:
		a.observe(fenced)
	case apierrors.IsNotFound(err):
	case apierrors.IsInvalid(err), apierrors.IsForbidden(err), apierrors.IsBadRequest(err):
		// The Node was replaced, or admission lets nobody change it. That must not keep ranges from all the others.
		klog.ErrorS(err, "Cannot annotate a Node that has no pod range", "node", node.Name)
	default:
		return err
	}
	return nil
}

func isRangeFromKubeControllerManager(fields metav1.ManagedFieldsEntry) bool {
	return fields.Manager == "kube-controller-manager" && fields.FieldsV1 != nil &&
		bytes.Contains(fields.FieldsV1.GetRawBytes(), []byte(`"f:podCIDR"`))
}

func (a *rangeAllocator) reconcile(ctx context.Context, key nodeKey) error {
	node := a.cluster.cached(key)
	if node == nil {
		return a.releaseIfGone(ctx, key)
	}
	a.tracker.observe(node) // The informer's cache can be ahead of its handlers.
	switch {
	case isUnmanaged(node):
		return nil
	case len(node.Spec.PodCIDRs) > 0:
		return a.checkUnique(node)
	}
	return a.assign(ctx, node)
}

// releaseIfGone asks the API server, because a Node that load found may not have reached the informer yet.
func (a *rangeAllocator) releaseIfGone(ctx context.Context, key nodeKey) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	node, err := a.cluster.Nodes.Get(ctx, key.name, metav1.GetOptions{})
	switch {
	case err == nil && node.UID == key.uid:
		return errNotYet
	case err == nil || apierrors.IsNotFound(err):
		a.tracker.release(key)
		return nil
	}
	return err
}

func (a *rangeAllocator) assign(ctx context.Context, node *v1.Node) error {
	ranges, err := a.tracker.offer(keyOf(node))
	switch {
	case errors.Is(err, errNotYet):
		return err
	case err != nil:
		return nodeError{notAvailableReason, err}
	case ranges == nil:
		return nil
	}
	patch := nodePatch{Metadata: patchMetadata{ResourceVersion: node.ResourceVersion}, Spec: specWith(ranges)}
	if _, fenced := node.Annotations[fenceAnnotation]; fenced {
		patch.Metadata.Annotations = map[string]*string{fenceAnnotation: nil}
	}
	patched, err := a.cluster.patch(ctx, node, patch)
	if err != nil {
		return assignmentFailed(err)
	}
	a.tracker.observe(patched)
	klog.InfoS("Gave a Node its pod ranges", "node", node.Name, "ranges", listed(ranges))
	return nil
}

// checkUnique reports a range that somebody else gave twice. Only deleting one of the Nodes corrects that.
func (a *rangeAllocator) checkUnique(node *v1.Node) error {
	for _, key := range a.tracker.sharers(node) {
		if other := a.cluster.cached(key); other != nil && len(other.Spec.PodCIDRs) > 0 {
			return nodeError{conflictReason, fmt.Errorf("its pod range %s overlaps %s of Node %s; "+
				"see that only one program has --allocate-node-cidrs, then drain and delete one Node and restart its kubelet",
				listed(podRanges(node)), listed(podRanges(other)), other.Name)}
		}
	}
	return nil
}
