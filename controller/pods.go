package controller

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	discoveryinformers "k8s.io/client-go/informers/discovery/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/internal/eligible"
)

// podSyncTimeout bounds the wait for EndpointSlices, which older RBAC rules may not let us list.
const podSyncTimeout = 30 * time.Second

// podWatch knows which nodes run each Service's pods. Only large clusters and the sampling of health need that,
// so it starts on demand.
type podWatch struct {
	informer cache.SharedIndexInformer
	moved    func(types.NamespacedName)
	started  atomic.Bool
	running  sync.WaitGroup
}

func newPodWatch(kube kubernetes.Interface, moved func(types.NamespacedName)) *podWatch {
	informer := discoveryinformers.NewEndpointSliceInformer(kube, metav1.NamespaceAll, 0, cache.Indexers{byService: serviceKeyOf})
	return &podWatch{informer: informer, moved: moved}
}

// start begins to watch, unless that has been done, and waits a while for the first listing.
func (w *podWatch) start(ctx context.Context) {
	if w.started.Swap(true) {
		return
	}
	// Neither call can fail on an informer that has not run.
	_ = w.informer.SetTransform(keepOnlyNodeNames)
	_, _ = w.informer.AddEventHandler(handler(w.sliceChanged))
	w.running.Go(func() { w.informer.RunWithContext(ctx) })
	waiting, cancel := context.WithTimeout(ctx, podSyncTimeout)
	defer cancel()
	if !cache.WaitForCacheSync(waiting.Done(), w.informer.HasSynced) && ctx.Err() == nil {
		klog.FromContext(ctx).Error(nil, "Cannot list EndpointSlices, "+
			"so backends of Services with policy Local do not follow their pods; grant list and watch on them")
	}
}

func (w *podWatch) wait() { w.running.Wait() }

// nodesOf returns nil if the answer is not known, or does not matter.
func (w *podWatch) nodesOf(service *v1.Service) sets.Set[string] {
	if !eligible.Local(service) || !w.informer.HasSynced() {
		return nil
	}
	return eligible.PodNodes(indexed[discoveryv1.EndpointSlice](w.informer, byService, nameOf(service).String())...)
}

func (w *podWatch) sliceChanged(before, after *discoveryv1.EndpointSlice) {
	sameService := before != nil && after != nil && eligible.ServiceOf(before) == eligible.ServiceOf(after)
	if sameService && eligible.PodNodes(before).Equal(eligible.PodNodes(after)) {
		return
	}
	for _, slice := range []*discoveryv1.EndpointSlice{before, after} {
		if slice != nil {
			w.moved(eligible.ServiceOf(slice))
		}
	}
}

func (c *Controller) podsMoved(name types.NamespacedName) {
	if service := c.serviceNamed(name); service != nil && eligible.Local(service) && c.needsAction(service) {
		c.queue.addUrgent(service.UID)
	}
}

func keepOnlyNodeNames(obj any) (any, error) {
	if slice, ok := obj.(*discoveryv1.EndpointSlice); ok {
		slice.ManagedFields, slice.Annotations, slice.OwnerReferences, slice.Ports = nil, nil, nil, nil
		for i, endpoint := range slice.Endpoints {
			slice.Endpoints[i] = discoveryv1.Endpoint{NodeName: endpoint.NodeName}
		}
	}
	return obj, nil
}
