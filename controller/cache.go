package controller

import (
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/xslices"
)

// TrimForCache drops the parts of Nodes and Services that the controller never reads, which are
// most of their size. It is a transform for an informer factory that nothing else uses.
func TrimForCache(obj any) (any, error) {
	switch o := obj.(type) {
	case *v1.Node:
		o.ManagedFields, o.Annotations = nil, nil
		o.Status = v1.NodeStatus{Conditions: heartbeatOf(o), NodeInfo: v1.NodeSystemInfo{BootID: o.Status.NodeInfo.BootID}}
	case *v1.Service:
		o.ManagedFields = nil
	}
	return obj, nil
}

// heartbeatOf returns what tells a node of this cluster from one that a backup brought along.
func heartbeatOf(node *v1.Node) []v1.NodeCondition {
	for _, c := range node.Status.Conditions {
		if c.Type == v1.NodeReady {
			return []v1.NodeCondition{{Type: c.Type, Status: c.Status, LastHeartbeatTime: c.LastHeartbeatTime}}
		}
	}
	return nil
}

// serviceNamed returns nil if there is none.
func (c *Controller) serviceNamed(name types.NamespacedName) *v1.Service {
	service, _ := c.services.Services(name.Namespace).Get(name.Name) // A lister fails only for an object that it lacks.
	return service
}

func (c *Controller) servicesThat(keep func(*v1.Service) bool) []*v1.Service {
	services, _ := c.services.List(labels.Everything()) // A lister fails only for a selector that it cannot apply.
	return xslices.Filter(services, keep)
}

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

func indexed[T any](informer cache.SharedIndexInformer, index, key string) []*T {
	found, _ := informer.GetIndexer().ByIndex(index, key) // The index exists.
	objects := make([]*T, len(found))
	for i, obj := range found {
		objects[i] = obj.(*T)
	}
	return objects
}

// handler calls changed with the object before and after. One is nil for an addition or a deletion.
func handler[T any](changed func(before, after *T)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { changed(nil, obj.(*T)) },
		UpdateFunc: func(before, after any) { changed(before.(*T), after.(*T)) },
		DeleteFunc: func(obj any) {
			if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
				obj = tombstone.Obj
			}
			if before, ok := obj.(*T); ok {
				changed(before, nil)
			}
		},
	}
}

// byService is the index of EndpointSlices by the namespace and name of their Service.
const byService = "service"

func serviceKeyOf(obj any) ([]string, error) {
	return []string{eligible.ServiceOf(obj.(*discoveryv1.EndpointSlice)).String()}, nil
}
