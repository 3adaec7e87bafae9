package state

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

// FuzzRanges takes a list of source ranges as far as the set that the kernel gets.
func FuzzRanges(f *testing.F) {
	f.Add("10.0.0.0/8, 10.1.2.3/16 ,011.0.0.0/8,::ffff:10.0.0.0/104,fd00::/8,fd00:1::/32,::/0,bad")
	f.Fuzz(func(t *testing.T, list string) {
		var all []netip.Prefix
		for text := range strings.SplitSeq(list, ",") {
			got, ok := ParsePrefix(text)
			if strict, err := netip.ParsePrefix(text); err == nil && !strict.Addr().Is4In6() && got != strict.Masked() {
				t.Fatalf("%q reads as %v", text, got)
			}
			if !ok {
				continue
			}
			if again, _ := ParsePrefix(got.String()); again != got || got != got.Masked() || got.Addr().Is4In6() {
				t.Fatalf("%q reads as %v, which is not canonical", text, got)
			}
			all = append(all, got)
		}

		kept := slices.Concat(Disjoint(all, v1.IPv4Protocol), Disjoint(all, v1.IPv6Protocol))
		for _, p := range all {
			if !slices.ContainsFunc(kept, func(k netip.Prefix) bool { return k.Contains(p.Addr()) && k.Bits() <= p.Bits() }) {
				t.Errorf("%v does not cover %v", kept, p)
			}
		}
		for i, k := range kept {
			if !slices.Contains(all, k) || slices.ContainsFunc(kept[:i], k.Overlaps) {
				t.Errorf("%v in %v was not asked for, or overlaps another", k, kept)
			}
		}
	})
}

// FuzzBuild holds that any Service and EndpointSlice give what the backends rely on.
func FuzzBuild(f *testing.F) {
	f.Add([]byte(`{"spec": {"type": "LoadBalancer", "clusterIPs": ["10.96.0.1", "fd00::1"], "externalIPs": ["::ffff:10.96.0.1", "x"],
		"externalTrafficPolicy": "Local", "healthCheckNodePort": 32000, "loadBalancerSourceRanges": ["10.0.0.0/8", "fd00::/8"],
		"ports": [{"name": "a", "protocol": "TCP", "port": 80, "nodePort": 30000}]},
		"status": {"loadBalancer": {"ingress": [{"ip": "198.018.0.1"}, {"ip": "2001:db8::1"}]}}}`),
		[]byte(`{"addressType": "IPv4", "ports": [{"name": "a", "port": 8080}], "endpoints": [
		{"addresses": ["10.1.0.3"], "hints": {"forNodes": [{"name": "here"}]}}, {"addresses": ["010.1.0.3"]}, {"addresses": ["fd00::3"]},
		{"addresses": ["10.1.0.2"], "nodeName": "here", "conditions": {"ready": false, "terminating": true}}]}`))

	f.Fuzz(func(t *testing.T, serviceJSON, sliceJSON []byte) {
		var service v1.Service
		var slice discoveryv1.EndpointSlice
		if json.Unmarshal(serviceJSON, &service) != nil || json.Unmarshal(sliceJSON, &slice) != nil {
			return
		}
		families := []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol}
		built, _ := Build(ParseService(&service), []*Slice{ParseSlice(&slice, nodeName)}, here, families)
		if built == nil {
			return
		}
		for _, port := range built.Ports {
			checkPools(t, port)
			checkFrontends(t, port)
		}
	})
}

func hasFamily(addr netip.Addr, family v1.IPFamily) bool {
	return addr.IsValid() && !addr.Is4In6() && addr.Zone() == "" && FamilyOf(addr) == family
}

func checkPools(t *testing.T, port Port) {
	for _, pool := range [][]Endpoint{port.Cluster, port.Local, port.Serving} {
		for i, e := range pool {
			if !hasFamily(e.Addr(), port.Family) || e.Port() == 0 || !slices.Contains(port.Serving, e) {
				t.Errorf("an %s port has the endpoint %v, and %v serve", port.Family, e, port.Serving)
			}
			if i > 0 && pool[i-1].Compare(e.AddrPort) >= 0 {
				t.Errorf("the pool %v has a repeat, or is out of order", pool)
			}
		}
	}
}

func checkFrontends(t *testing.T, port Port) {
	for i, f := range port.Frontends {
		if !hasFamily(f.Addr(), port.Family) || f.Addr().IsLoopback() || f.Addr().IsUnspecified() != (f.Kind == NodePort) {
			t.Errorf("an %s port has the frontend %v, of kind %d", port.Family, f.AddrPort, f.Kind)
		}
		if slices.ContainsFunc(port.Frontends[:i], func(other Frontend) bool { return other.AddrPort == f.AddrPort }) {
			t.Errorf("the frontend %v is there twice", f.AddrPort)
		}
		if !slices.Equal(f.SourceRanges, Disjoint(f.SourceRanges, port.Family)) {
			t.Errorf("the source ranges %v overlap, are out of order, or are not all %s", f.SourceRanges, port.Family)
		}
	}
}
