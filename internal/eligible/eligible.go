// Package eligible says which Services ask for a load balancer, and which Nodes those send traffic to.
// The controller, the node proxy and the gcelb command have to agree on that.
package eligible

import (
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// ScalingDown reports whether the cluster autoscaler is about to delete node.
func ScalingDown(node *v1.Node) bool {
	const taint = "ToBeDeletedByClusterAutoscaler"
	return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == taint })
}

// Node reports whether node should be a backend. Readiness is left to the health probes.
func Node(node *v1.Node) bool {
	if value, labelled := node.Labels[v1.LabelNodeExcludeBalancers]; labelled {
		if excluded, err := strconv.ParseBool(value); excluded || err != nil {
			return false
		}
	}
	return node.DeletionTimestamp == nil && !ScalingDown(node)
}

// Service reports whether service asks for a load balancer, from whichever controller.
func Service(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeLoadBalancer && service.DeletionTimestamp == nil
}

// Local reports whether only the nodes that run a pod of service take its external traffic.
func Local(service *v1.Service) bool {
	return service.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal
}

// Live reports whether service may still own a load balancer, which is then no orphan.
// A Service of another type does so only while a finalizer shows that it is being cleaned up.
func Live(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeLoadBalancer || len(service.Finalizers) > 0
}

// ServiceOf returns the name of the Service that slice belongs to.
func ServiceOf(slice *discoveryv1.EndpointSlice) types.NamespacedName {
	return types.NamespacedName{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
}

// PodNodes returns the nodes that run the pods of endpointSlices. Pods that are not ready count too:
// their node should be a backend by the time they are, and stay one while they terminate.
func PodNodes(endpointSlices ...*discoveryv1.EndpointSlice) sets.Set[string] {
	nodes := sets.New[string]()
	for _, slice := range endpointSlices {
		for _, endpoint := range slice.Endpoints {
			if endpoint.NodeName != nil {
				nodes.Insert(*endpoint.NodeName)
			}
		}
	}
	return nodes
}
