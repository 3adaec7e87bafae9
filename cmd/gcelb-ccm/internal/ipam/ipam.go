// Package ipam gives Nodes their pod ranges, as the node-ipam-controller of kubernetes/cloud-provider-gcp does.
//
// The range allocator cuts the cluster's range into blocks. The cloud allocator copies the ranges that
// Compute Engine gave each VM. The Nodes are the only record, and the API server lets their ranges be set only once.
package ipam

import (
	"context"

	v1 "k8s.io/api/core/v1"
	corev1informers "k8s.io/client-go/informers/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
)

// Cluster is how an allocator reaches Kubernetes.
type Cluster struct {
	Nodes    corev1client.NodeInterface
	Informer corev1informers.NodeInformer
	Events   record.EventRecorder
}

// Allocator gives Nodes their pod ranges.
type Allocator interface {
	// Run returns when ctx has ended. The caller starts the informer.
	Run(ctx context.Context)
}

// New returns the allocator that config asks for. Only the cloud allocator uses vms.
func New(config Config, cluster Cluster, vms VMs) (Allocator, error) {
	if config.Type == CloudAllocator {
		return newCloudAllocator(config, cluster, vms)
	}
	return newRangeAllocator(config, cluster)
}

// The reasons of events on Nodes. The first two are upstream's.
const (
	notAvailableReason     = "CIDRNotAvailable"
	assignmentFailedReason = "CIDRAssignmentFailed"
	conflictReason         = "CIDRConflict"
	mismatchReason         = "CIDRMismatch"
)

// isUnmanaged reports whether node has the label with which upstream is told to leave a Node alone.
func isUnmanaged(node *v1.Node) bool {
	return node.Labels["components.gke.io/gke-unmanaged-node"] == "true"
}

// cached returns the Node of key from the informer, or nil.
func (c Cluster) cached(key nodeKey) *v1.Node {
	node, err := c.Informer.Lister().Get(key.name)
	if err != nil || node.UID != key.uid { // A lister's only error is NotFound.
		return nil
	}
	return node
}
