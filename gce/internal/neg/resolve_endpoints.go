package neg

import (
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/ports"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/eligible"
)

// podPort is a port of a pod that an EndpointSlice lists.
type podPort struct {
	*v1.Pod
	port int
}

// skipReason is why an address cannot be an endpoint. Its text follows a list of addresses or pods.
type skipReason string

const (
	none skipReason = ""
	// notYetKnown passes by itself, or is the Node's problem and reported there.
	notYetKnown        skipReason = "have no address or VM yet"
	notAPod            skipReason = "are in an EndpointSlice without being pods of the Service's namespace"
	outsideAliases     skipReason = "have addresses outside the alias ranges of their VMs"
	undeclaredHostPort skipReason = "are on the host's network, and do not declare the target port"
)

// resolveEndpoints returns the endpoints of a port, and adds the ports that they need to the Model.
func (r *resolver) resolveEndpoints(e exposedPort) map[place][]resource.Endpoint {
	port := servicePort(r.service, e.Number)
	switch {
	case port == nil:
		return nil
	case r.model.Mode == Nodes:
		return r.nodeEndpoints(e, int(port.NodePort))
	}
	found := map[place][]resource.Endpoint{}
	var onNodes, onPods []int
	// A port that is open already holds up no first pod.
	if port.TargetPort.Type == intstr.Int {
		onPods = append(onPods, targetPort(port, nil))
	}
	for _, pod := range r.podsOf(e) {
		endpoint, why := r.endpointOf(pod)
		if why != none {
			r.skip(why, pod.Name)
			continue
		}
		at := r.placeOf(pod.Spec.NodeName)
		if found[at] = append(found[at], endpoint); pod.Spec.HostNetwork {
			onNodes = append(onNodes, pod.port)
		} else {
			onPods = append(onPods, pod.port)
		}
	}
	r.model.Open = r.model.Open.union(Ports{ports.Of(onNodes...), ports.Of(onPods...)})
	return found
}

func (r *resolver) placeOf(nodeName string) place {
	node, _ := r.Nodes.Named(nodeName)
	return place{node.VM.Zone, node.Subnet}
}

// podsOf returns the pods behind a port, ready or not, since one that its gate holds has to be probed.
//
// A tenant can write any address into an EndpointSlice, such as a node's or another tenant's. So the slice only
// says which pods and ports, and each address is taken from the Pod.
func (r *resolver) podsOf(e exposedPort) []podPort {
	port := servicePort(r.service, e.Number)
	var pods []podPort
	for _, slice := range r.request.EndpointSlices {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool {
			return port != nil && ptr.Deref(p.Name, "") == port.Name && isTCP(ptr.Deref(p.Protocol, "")) && ptr.Deref(p.Port, 0) > 0
		})
		if i < 0 || slice.AddressType != discoveryv1.AddressTypeIPv4 {
			continue
		}
		for _, endpoint := range slice.Endpoints {
			ref := endpoint.TargetRef
			if ref == nil || ref.Kind != "Pod" || ref.Namespace != "" && ref.Namespace != r.request.Name.Namespace {
				r.skip(notAPod, endpoint.Addresses...)
			} else if pod := r.request.Pods[ref.Name]; isLive(pod) && !ptr.Deref(endpoint.Conditions.Terminating, false) {
				pods = append(pods, podPort{pod, int(*slice.Ports[i].Port)})
			}
		}
	}
	return pods
}

// isLive is false for a pod that has ended too, since its address may be another's by now.
func isLive(pod *v1.Pod) bool {
	return pod != nil && pod.DeletionTimestamp == nil && pod.Status.Phase != v1.PodSucceeded && pod.Status.Phase != v1.PodFailed
}

// endpointOf also keeps out what Compute Engine would refuse, since that would fail the whole call.
func (r *resolver) endpointOf(pod podPort) (resource.Endpoint, skipReason) {
	node, found := r.Nodes.Named(pod.Spec.NodeName)
	endpoint := resource.Endpoint{VM: node.VM, IP: ipv4Of(pod.Pod), Port: pod.port}
	switch {
	case !found || node.Unread || !endpoint.IP.IsValid():
		return endpoint, notYetKnown
	case pod.Spec.HostNetwork && declaredPort(pod.Pod, intstr.FromInt(pod.port)) == 0:
		return endpoint, undeclaredHostPort // It would be a port of the node's own.
	case pod.Spec.HostNetwork:
		endpoint.IP = node.IP
	case !node.HasAlias(endpoint.IP):
		return endpoint, outsideAliases
	}
	return endpoint, none
}

func ipv4Of(pod *v1.Pod) netip.Addr {
	for _, address := range pod.Status.PodIPs {
		if ip, err := netip.ParseAddr(address.IP); err == nil && ip.Is4() {
			return ip
		}
	}
	return netip.Addr{}
}

// targetPort returns the number that port leads to, or zero if it is a name that pod lacks.
func targetPort(port *v1.ServicePort, pod *v1.Pod) int {
	switch {
	case port.TargetPort.Type == intstr.String:
		return declaredPort(pod, port.TargetPort)
	case port.TargetPort.IntVal == 0:
		return int(port.Port)
	}
	return int(port.TargetPort.IntVal)
}

// declaredPort returns the number of the TCP port of pod that has the name or number, or zero.
func declaredPort(pod *v1.Pod, wanted intstr.IntOrString) int {
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		for _, port := range container.Ports {
			if isTCP(port.Protocol) && (wanted == intstr.FromInt32(port.ContainerPort) || wanted == intstr.FromString(port.Name)) {
				return int(port.ContainerPort)
			}
		}
	}
	return 0
}

func (r *resolver) nodeEndpoints(e exposedPort, nodePort int) map[place][]resource.Endpoint {
	if nodePort == 0 {
		return nil
	}
	r.model.Open.Nodes = r.model.Open.Nodes.Union(ports.Of(nodePort))
	backends := r.Nodes.Shared
	if eligible.Local(r.service) {
		withPods := sets.New[string]()
		for _, pod := range r.podsOf(e) {
			withPods.Insert(pod.Spec.NodeName)
		}
		backends = nodes.Filter(r.Nodes.Nodes, func(node nodes.Node) bool { return withPods.Has(node.Name) })
	}
	found := map[place][]resource.Endpoint{}
	for _, node := range backends {
		if at := (place{node.VM.Zone, node.Subnet}); node.IP.IsValid() {
			found[at] = append(found[at], resource.Endpoint{VM: node.VM, IP: node.IP, Port: nodePort})
		}
	}
	if len(r.Nodes.Nodes) > 0 {
		return found
	}
	// With no node to take their place, the old ones stay, as for a passthrough load balancer.
	for _, group := range r.own {
		at := place{group.Location, subnetOf(group)}
		for endpoint := range group.Endpoints {
			if endpoint.Port == nodePort && r.refAt(e, at) == group.Ref {
				found[at] = append(found[at], withoutIPv6(endpoint))
			}
		}
	}
	return found
}

// withoutIPv6 lets an endpoint that ingress-gce gave both addresses count as the one that we would attach.
func withoutIPv6(endpoint resource.Endpoint) resource.Endpoint {
	endpoint.IPv6 = netip.Addr{}
	return endpoint
}

func (r *resolver) skip(why skipReason, names ...string) {
	if r.skipped[why] == nil {
		r.skipped[why] = sets.New[string]()
	}
	r.skipped[why].Insert(names...)
}

func (r *resolver) reportSkipped() {
	delete(r.skipped, notYetKnown)
	for _, why := range slices.Sorted(maps.Keys(r.skipped)) {
		if r.model.Mode == Pods {
			r.Report(diag.Warningf(endpointsSkipped, "These get no traffic, because they %s: %s.",
				why, diag.List(sets.List(r.skipped[why]))).
				WithFix("Correct that, or set annotation %s to %s.", spec.NEGEndpointsKey, Nodes))
		}
	}
}
