package state

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

// What Services mean for packets is tested with packets, in test/nodeproxy.
// These are objects that an API server of today would not let a test create.

const nodeName = "here"

var (
	here     = Node{IPs: []netip.Addr{netip.MustParseAddr("10.0.0.2")}}
	onlyIPv4 = []v1.IPFamily{v1.IPv4Protocol}
)

func loadBalancer(vips ...string) *v1.Service {
	service := &v1.Service{Spec: v1.ServiceSpec{
		Type: v1.ServiceTypeLoadBalancer, ClusterIP: "10.96.0.1", ClusterIPs: []string{"10.96.0.1"},
		Ports: []v1.ServicePort{{Name: "web", Protocol: v1.ProtocolTCP, Port: 80}},
	}}
	for _, vip := range vips {
		service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress, v1.LoadBalancerIngress{IP: vip})
	}
	return service
}

func sliceOf(portName string, port int32, endpoints ...discoveryv1.Endpoint) *discoveryv1.EndpointSlice {
	return &discoveryv1.EndpointSlice{
		AddressType: discoveryv1.AddressTypeIPv4, Endpoints: endpoints,
		Ports: []discoveryv1.EndpointPort{{Name: &portName, Port: &port}},
	}
}

func build(service *v1.Service, endpointSlices ...*discoveryv1.EndpointSlice) (*Service, []Problem) {
	var parsed []*Slice
	for _, slice := range endpointSlices {
		parsed = append(parsed, ParseSlice(slice, nodeName))
	}
	return Build(ParseService(service), parsed, here, onlyIPv4)
}

func TestServicesThatNeedNoProxy(t *testing.T) {
	for name, edit := range map[string]func(*v1.ServiceSpec){
		"headless":           func(s *v1.ServiceSpec) { s.ClusterIP, s.ClusterIPs = v1.ClusterIPNone, []string{v1.ClusterIPNone} },
		"external name":      func(s *v1.ServiceSpec) { s.Type = v1.ServiceTypeExternalName },
		"unsupported family": func(s *v1.ServiceSpec) { s.ClusterIP, s.ClusterIPs = "fd00::1", []string{"fd00::1"} },
	} {
		service := loadBalancer()
		edit(&service.Spec)
		if built, problems := build(service); built != nil || problems != nil {
			t.Errorf("%s: got %+v and %v, want nothing", name, built, problems)
		}
	}
}

func TestOddAddressesAreNamedAndTheRestServed(t *testing.T) {
	service := loadBalancer("198.018.0.1", "::ffff:198.18.0.1", "0.0.0.0", "127.0.0.1", "2001:db8::1", "")
	service.Spec.ExternalIPs = []string{"198.18.0.1", "nonsense", "198.18.0.2"}
	built, problems := build(service)

	want := []Frontend{
		{Kind: ClusterIP, AddrPort: netip.MustParseAddrPort("10.96.0.1:80")},
		{Kind: LoadBalancerIP, AddrPort: netip.MustParseAddrPort("198.18.0.1:80")},
		{Kind: ExternalIP, AddrPort: netip.MustParseAddrPort("198.18.0.2:80")},
	}
	if got := built.Ports[0].Frontends; !slices.EqualFunc(got, want, func(a, b Frontend) bool { return a.Kind == b.Kind && a.AddrPort == b.AddrPort }) {
		t.Errorf("got frontends %v, want %v", got, want)
	}
	for i, value := range []string{`"nonsense"`, `"0.0.0.0"`, `"127.0.0.1"`} {
		if len(problems) != 3 || !strings.Contains(problems[i].Message, value) {
			t.Fatalf("got problems %v, want one about %s", problems, value)
		}
	}
}

func TestSourceRanges(t *testing.T) {
	for ranges, want := range map[string]string{
		"11.1.0.0/16, 11.0.0.0/8 ,11.0.0.0/24,12.0.0.9/24": "true [11.0.0.0/8 12.0.0.0/24]",
		"10.0.0.0/24":           "true [10.0.0.0/24 198.18.0.1/32]", // It holds the node.
		"11.0.0.0/8,0.0.0.0/0":  "false []",
		"::ffff:11.0.0.0/104":   "true [11.0.0.0/8]",
		"not a range":           "true []",
		"fd00::/8,11.0.0.0/333": "true []",
	} {
		service := loadBalancer("198.18.0.1")
		service.Spec.LoadBalancerSourceRanges = strings.Split(ranges, ",")
		built, _ := build(service)
		vip := built.Ports[0].Frontends[1]
		if got := fmt.Sprint(vip.Restricted, vip.SourceRanges); got != want {
			t.Errorf("%s: got %s, want %s", ranges, got, want)
		}
	}
}

func TestEndpointsAreMergedAcrossSlices(t *testing.T) {
	at := func(addresses ...string) discoveryv1.Endpoint {
		return discoveryv1.Endpoint{Addresses: addresses, NodeName: new(nodeName)}
	}
	stopped := at("10.1.0.1")
	stopped.Conditions = discoveryv1.EndpointConditions{Ready: new(false), Serving: new(false)}
	endpointSlices := []*discoveryv1.EndpointSlice{
		sliceOf("web", 8080, at("10.1.0.2", "10.1.0.9"), stopped, at(), at("nonsense"), at("fd00::1")),
		sliceOf("web", 8080, at("10.1.0.1"), at("10.1.0.2")),
		sliceOf("web", 8081, at("10.1.0.2")),
		sliceOf("web", 0, at("10.1.0.3")),
		sliceOf("other", 8080, at("10.1.0.4")),
	}
	service := loadBalancer()
	service.Spec.ExternalTrafficPolicy, service.Spec.HealthCheckNodePort = v1.ServiceExternalTrafficPolicyLocal, 32000

	for range 2 {
		built, _ := build(service, endpointSlices...)
		if got, want := fmt.Sprint(built.Ports[0].Cluster, built.LocalEndpoints), "[10.1.0.1:8080 10.1.0.2:8080 10.1.0.2:8081] map[IPv4:2]"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		slices.Reverse(endpointSlices)
	}
}
