package controller

import (
	"context"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	discoveryinformers "k8s.io/client-go/informers/discovery/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/reconcile"
)

const (
	byPod = "pod"
	// byGate has the pods that wait for their readiness gate, all under one key.
	byGate = "gate"
)

// endpointWatch knows the EndpointSlices and Pods of every Service, with only the fields that endpoint groups need.
type endpointWatch struct {
	slices, pods cache.SharedIndexInformer
	changed      func(service types.NamespacedName)
}

func newEndpointWatch(
	kube kubernetes.Interface, changed func(types.NamespacedName), podChanged func(before, after *v1.Pod),
) *endpointWatch {
	w := &endpointWatch{changed: changed}
	w.slices = discoveryinformers.NewEndpointSliceInformer(kube, metav1.NamespaceAll, 0, cache.Indexers{
		byService: serviceKeyOf,
		byPod:     func(obj any) ([]string, error) { return podKeys(obj.(*discoveryv1.EndpointSlice)), nil },
	})
	w.pods = coreinformers.NewPodInformer(kube, metav1.NamespaceAll, 0, cache.Indexers{
		byGate: func(obj any) ([]string, error) {
			if awaitsGate(obj.(*v1.Pod)) {
				return []string{byGate}, nil
			}
			return nil, nil
		},
	})
	// None of these calls can fail on an informer that has not run.
	_, _ = w.slices.SetTransform(trimSlice), w.pods.SetTransform(trimPod)
	_, _ = w.slices.AddEventHandler(handler(w.sliceChanged))
	_, _ = w.pods.AddEventHandler(handler(w.podChanged))
	_, _ = w.pods.AddEventHandler(handler(podChanged))
	return w
}

// start reports whether both were listed before ctx ended. Until then, every endpoint would look unwanted.
func (w *endpointWatch) start(ctx context.Context, running *sync.WaitGroup) bool {
	running.Go(func() { w.slices.RunWithContext(ctx) })
	running.Go(func() { w.pods.RunWithContext(ctx) })
	for {
		waiting, cancel := context.WithTimeout(ctx, podSyncTimeout)
		synced := cache.WaitForCacheSync(waiting.Done(), w.slices.HasSynced, w.pods.HasSynced)
		if cancel(); synced || ctx.Err() != nil {
			return synced
		}
		klog.FromContext(ctx).Error(nil, "Endpoint groups wait for Pods and EndpointSlices to be listed; "+
			"--serve-negs needs permission to list and watch them")
	}
}

// request returns what is known now of a Service. service is nil if it is gone.
func (w *endpointWatch) request(name types.NamespacedName, service *v1.Service) reconcile.NEGRequest {
	req := reconcile.NEGRequest{Name: name, Service: service, Pods: map[string]*v1.Pod{}}
	req.EndpointSlices = indexed[discoveryv1.EndpointSlice](w.slices, byService, name.String())
	for _, slice := range req.EndpointSlices {
		for _, key := range podKeys(slice) {
			if obj, found, _ := w.pods.GetStore().GetByKey(key); found { // A store in memory cannot fail.
				req.Pods[obj.(*v1.Pod).Name] = obj.(*v1.Pod)
			}
		}
	}
	return req
}

// podKeys looks only in the slice's own namespace, whichever its references name.
func podKeys(slice *discoveryv1.EndpointSlice) (keys []string) {
	for _, endpoint := range slice.Endpoints {
		if endpoint.TargetRef != nil {
			keys = append(keys, slice.Namespace+"/"+endpoint.TargetRef.Name)
		}
	}
	return keys
}

func (w *endpointWatch) sliceChanged(before, after *discoveryv1.EndpointSlice) {
	for _, slice := range []*discoveryv1.EndpointSlice{before, after} {
		if slice != nil {
			w.changed(eligible.ServiceOf(slice))
		}
	}
}

// podChanged is needed because either watch may be ahead of the other.
func (w *endpointWatch) podChanged(before, after *v1.Pod) {
	pod := after
	if pod == nil {
		pod = before
	}
	if before != nil && after != nil && before.UID == after.UID && before.Status.Phase == after.Status.Phase &&
		before.DeletionTimestamp.Equal(after.DeletionTimestamp) && slices.Equal(before.Status.PodIPs, after.Status.PodIPs) {
		return
	}
	for _, slice := range indexed[discoveryv1.EndpointSlice](w.slices, byPod, nameOf(pod).String()) {
		w.changed(eligible.ServiceOf(slice))
	}
}

func trimSlice(obj any) (any, error) {
	if slice, ok := obj.(*discoveryv1.EndpointSlice); ok {
		slice.ManagedFields, slice.Annotations, slice.OwnerReferences = nil, nil, nil
		for i, e := range slice.Endpoints {
			slice.Endpoints[i] = discoveryv1.Endpoint{Addresses: e.Addresses, Conditions: e.Conditions, TargetRef: e.TargetRef}
		}
	}
	return obj, nil
}

// trimPod also keeps secrets in a pod's environment out of our memory.
func trimPod(obj any) (any, error) {
	pod, ok := obj.(*v1.Pod)
	if !ok {
		return obj, nil
	}
	trimmed := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
			DeletionTimestamp: pod.DeletionTimestamp,
		},
		Spec:   v1.PodSpec{NodeName: pod.Spec.NodeName, HostNetwork: pod.Spec.HostNetwork},
		Status: v1.PodStatus{Phase: pod.Status.Phase, PodIPs: pod.Status.PodIPs},
	}
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if len(container.Ports) > 0 {
			trimmed.Spec.Containers = append(trimmed.Spec.Containers, v1.Container{Ports: container.Ports})
		}
	}
	if awaitsGate(pod) {
		trimmed.Labels, trimmed.Spec.ReadinessGates, trimmed.Status.Conditions = pod.Labels, pod.Spec.ReadinessGates, pod.Status.Conditions
	}
	return trimmed, nil
}
