package neg

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	computev1 "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
)

// annotated has TCP ports 80 and 443, and UDP port 53.
func annotated(value string) *v1.Service {
	service := &v1.Service{Spec: v1.ServiceSpec{Ports: []v1.ServicePort{{Port: 80}, {Port: 443}, {Port: 53, Protocol: v1.ProtocolUDP}}}}
	service.Annotations = map[string]string{reconcile.NEGAnnotation: value}
	return service
}

var annotations = []struct {
	value   string
	ports   []Port
	mistake string
}{
	{value: `{"exposed_ports": {"443": {"name": "shop"}, "80": {}}, "later": 1}`, ports: []Port{{80, ""}, {443, "shop"}}},
	{value: `{"ingress": true, "exposed_ports": {"80": null}}`, ports: []Port{{80, ""}}},
	{value: `{"exposed_ports": {"80": {}}, "zones": "a"}`, ports: []Port{{80, ""}}},
	{value: `{"ingress": true}`},
	{value: `null`},
	{value: ``, mistake: "cannot be read"},
	{value: `{"exposed_ports": {"http": {}}}`, mistake: "cannot be read"},
	{value: `{"exposed_ports": {"8080": {}}}`, mistake: "target port"},
	{value: `{"exposed_ports": {"53": {}}}`, mistake: "no TCP port"},
	{value: `{"exposed_ports": {"80": {"name": "Shop"}}}`, mistake: "lower-case"},
	{value: `{"exposed_ports": {"80": {"name": "a"}, "443": {"name": "a"}}}`, mistake: "same name"},
	{value: `{"ingress": true, "exposed_ports": {"80": {"name": "a"}}}`, mistake: "both a name"},
}

func TestParse(t *testing.T) {
	for _, tc := range annotations {
		got, err := Parse(annotated(tc.value))
		explained := err == nil && tc.mistake == "" || err != nil && tc.mistake != "" && strings.Contains(err.Error(), tc.mistake)
		if !slices.Equal(got.Ports, tc.ports) || !explained {
			t.Errorf("%s gives %v and error %v", tc.value, got.Ports, err)
		}
	}
	service := annotated(annotations[0].value)
	service.Spec.IPFamilies = []v1.IPFamily{v1.IPv6Protocol}
	if _, err := Parse(service); err == nil {
		t.Error("a Service without IPv4 is accepted")
	}
}

// FuzzParse checks that what is accepted is safe to build, and that a refusal fits in an event.
func FuzzParse(f *testing.F) {
	for _, tc := range annotations {
		f.Add(tc.value, " Pods")
		f.Add(tc.value, "\xff")
	}
	f.Fuzz(func(t *testing.T, value, mode string) {
		service := annotated(value)
		service.Annotations[string(spec.NEGEndpointsKey)] = mode
		got, err := Parse(service)
		if err != nil && (diag.CodeOf(err) != diag.InvalidConfiguration || len(err.Error()) > 2500 || len(got.Ports) > 0) {
			t.Errorf("got ports %v and error %v", got.Ports, err)
		}
		var names []string
		for _, port := range got.Ports {
			name := Cluster{ID: "0123456789abcdef"}.nameOf(types.NamespacedName{Namespace: "default", Name: "shop"}, port, "")
			if port.Number != 80 && port.Number != 443 || !spec.IsResourceName(name) || got.Mode != Pods && got.Mode != Nodes ||
				port.Name != "" && slices.Contains(names, port.Name) {
				t.Errorf("got %+v", got)
			}
			names = append(names, port.Name)
		}
	})
}

func TestNamesAreThoseOfIngressGCE(t *testing.T) {
	c, long := Cluster{ID: "0123456789abcdef"}, strings.Repeat("0123456789", 7)[:63]
	name := func(namespace, service string, port int32, subnet string) string {
		return c.nameOf(types.NamespacedName{Namespace: namespace, Name: service}, Port{Number: port}, subnet)
	}
	if got := name("namespace", "name", 80, ""); got != "k8s1-01234567-namespace-name-80-5104b449" {
		t.Errorf("got %s", got)
	}
	// Of 128 characters 90 have to go, which leaves 18, 18 and 0, and two to give back.
	if got := name(long, long, 80, ""); !strings.HasPrefix(got, "k8s1-01234567-"+long[:19]+"-"+long[:19]+"--") {
		t.Errorf("got %s", got)
	}
	for a := 1; a <= len(long); a++ {
		for b := 1; b <= len(long); b++ {
			for _, got := range []string{name(long[:a], long[:b], 8, ""), name(long[:a], long[:b], 65535, "subnet")} {
				if !spec.IsResourceName(got) || !isReserved(got) {
					t.Fatalf("%s is invalid, or could be chosen by another Service", got)
				}
			}
		}
	}
}

func TestPodRangesAreWholeSecondaryRangesAndNeverAPrimaryOne(t *testing.T) {
	withAlias := func(text string) nodes.Node {
		return nodes.Node{Addresses: nodes.Addresses{Aliases: []netip.Prefix{netip.MustParsePrefix(text)}}}
	}
	subnet := resource.SubnetOf(&computev1.Subnetwork{
		IpCidrRange:       "10.128.0.0/20",
		SecondaryIpRanges: []*computev1.SubnetworkSecondaryRange{{IpCidrRange: "10.4.0.0/14"}, {IpCidrRange: "10.96.0.0/20"}},
	})
	got := podRanges(plan.Input{Subnets: []resource.Subnet{subnet}, Nodes: &nodes.Set{
		Nodes:    []nodes.Node{withAlias("10.4.0.0/24"), withAlias("10.4.1.0/24")},
		Excluded: []nodes.Node{withAlias("10.128.8.0/24")},
	}})
	if fmt.Sprint(got) != "[10.4.0.0/14 10.128.8.0/24]" {
		t.Errorf("got %v", got)
	}
}
