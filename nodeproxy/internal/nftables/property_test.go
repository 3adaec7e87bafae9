//go:build linux

package nftables

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// These are defaults: pass -rapid.seed=0 -rapid.checks=1000 to explore.
func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "40", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

func TestIncrementalUpdatesEndLikeAFreshLoad(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		scope := oneOf(t, config.ScopeFull, config.ScopeFull, config.ScopeFull, config.ScopeHealth)
		incremental, final := newKernel(t, scope), state.Services{}
		incremental.apply(nil)
		for range rapid.IntRange(5, 25).Draw(t, "syncs") {
			updates := state.Services{}
			for range rapid.IntRange(1, 3).Draw(t, "updates") {
				name := types.NamespacedName{Name: oneOf(t, "a", "b", "c", "d", "e")}
				updates[name] = nil
				if !oneOf(t, false, false, false, true) {
					updates[name], _ = state.Build(state.ParseService(drawService(t, name.Name)), drawSlices(t), testNode, allFamilies)
				}
				final[name] = updates[name]
			}
			incremental.apply(updates)
			if oneOf(t, false, false, false, false, false, false, false, true) {
				incremental.expectNoFailures()
				incremental.restart()
			}
		}
		incremental.resync() // This removes the pickers that are no longer in use.
		incremental.expectNoFailures()

		fresh := newKernel(t, scope)
		fresh.apply(final)
		if diff := cmp.Diff(fresh.list(), incremental.list()); diff != "" || len(fresh.problems) > 0 {
			t.Fatalf("problems: %v\nruleset (-fresh +incremental):\n%s", fresh.problems, diff)
		}
		// A host's firewall may save the ruleset and restore it at the next boot.
		saved := filepath.Join(dir, "saved.nft")
		must(t, os.WriteFile(saved, fresh.nft("list ruleset"), 0o600))
		newKernel(t, scope).nft("--check", "--file", saved)
	})
}

// expectNoFailures is needed because a refused update ends in a reload, which hides the mistake.
func (k *kernel) expectNoFailures() {
	k.t.Helper()
	for _, family := range allFamilies {
		if failures := testutil.ToFloat64(k.rules().failures.WithLabelValues(string(family))); failures > 0 {
			k.t.Fatalf("the kernel refused %v %s updates", failures, family)
		}
	}
}

func oneOf[T any](t *rapid.T, choices ...T) T { return rapid.SampledFrom(choices).Draw(t, "choice") }

func someOf[T comparable](t *rapid.T, choices ...T) []T {
	return rapid.SliceOfDistinct(rapid.SampledFrom(choices), rapid.ID).Draw(t, "choices")
}

// drawService draws from few values, so that Services often share or contest them.
func drawService(t *rapid.T, name string) *v1.Service {
	shared := []string{"198.18.0.1", "198.18.0.2", "2001:db8::1", "10.96.0.1", "10.0.0.2"}
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: metav1.Unix(oneOf[int64](t, 1, 2), 0)},
		Spec: v1.ServiceSpec{
			Type:                     oneOf(t, v1.ServiceTypeLoadBalancer, v1.ServiceTypeClusterIP),
			ClusterIPs:               []string{oneOf(t, "10.96.0.1", "10.96.0.2", "10.96.0.3"), oneOf(t, "fd00:96::1", "fd00:96::2")}[:oneOf(t, 2, 1)],
			ExternalIPs:              someOf(t, shared...),
			ExternalTrafficPolicy:    oneOf(t, v1.ServiceExternalTrafficPolicyLocal, v1.ServiceExternalTrafficPolicyCluster),
			InternalTrafficPolicy:    new(oneOf(t, v1.ServiceInternalTrafficPolicyCluster, v1.ServiceInternalTrafficPolicyLocal)),
			HealthCheckNodePort:      oneOf[int32](t, 32000, 32001),
			LoadBalancerSourceRanges: someOf(t, "10.0.0.0/8", "10.1.0.0/16", "10.1.2.3/32", "11.0.0.0/8", "0.0.0.0/1", "fd00::/8", "fd00:1::/32", "bad"),
			SessionAffinity:          oneOf(t, v1.ServiceAffinityNone, v1.ServiceAffinityClientIP),
			SessionAffinityConfig:    &v1.SessionAffinityConfig{ClientIP: &v1.ClientIPConfig{TimeoutSeconds: new(oneOf[int32](t, 60, 86400))}},
		},
	}
	for _, protocol := range state.Protocols[:oneOf(t, 1, 2, 3)] {
		service.Spec.Ports = append(service.Spec.Ports, v1.ServicePort{
			Name: string(protocol), Protocol: protocol, Port: oneOf[int32](t, 80, 443), NodePort: oneOf[int32](t, 30000, 30001, 0),
		})
	}
	for _, ip := range someOf(t, shared...) {
		service.Status.LoadBalancer.Ingress = append(service.Status.LoadBalancer.Ingress, v1.LoadBalancerIngress{IP: ip})
	}
	return service
}

func drawSlices(t *rapid.T) []*state.Slice {
	var slices []*state.Slice
	for i, addressType := range []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6} {
		slice := &discoveryv1.EndpointSlice{AddressType: addressType}
		for _, protocol := range state.Protocols {
			slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: new(string(protocol)), Protocol: &protocol, Port: new(oneOf[int32](t, 8080, 8081))})
		}
		for _, pod := range someOf(t, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12) {
			ready := oneOf(t, true, true, false)
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
				Addresses:  []string{fmt.Sprint([]string{"10.244.0.", "fd00:244::"}[i], pod)},
				NodeName:   new(oneOf(t, nodeName, "elsewhere", "")),
				Conditions: discoveryv1.EndpointConditions{Ready: &ready, Terminating: new(!ready && oneOf(t, true, false))},
			})
		}
		slices = append(slices, state.ParseSlice(slice, nodeName))
	}
	return slices
}
