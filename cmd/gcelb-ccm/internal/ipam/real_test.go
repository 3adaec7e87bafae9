package ipam_test

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/gcelb/gcelb/cmd/gcelb-ccm/internal/ipam"
	"github.com/gcelb/gcelb/gce"
	"github.com/gcelb/gcelb/test/await"
	"github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
)

// register creates a Node in kube-apiserver, until the test ends.
func register(t *testing.T, node *v1.Node) corev1client.NodeInterface {
	t.Helper()
	nodes := cloudtest.ControlPlane(t).Client.CoreV1().Nodes()
	if _, err := nodes.Create(t.Context(), node, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := nodes.Delete(context.Background(), node.Name, metav1.DeleteOptions{}); err != nil {
			t.Error(err)
		}
	})
	return nodes
}

func TestWithKubeAPIServerAndTheSimulator(t *testing.T) {
	for name, tc := range map[string]struct{ flags, conf, want string }{
		"RangeAllocator": {flags: "--cluster-cidr=10.0.0.0/16,fd00::/48", want: "[10.0.0.0/24 fd00::/64] map[] "},
		"CloudAllocator": {flags: dualStack, want: "[10.1.0.0/28 IPV6/112] map[] " + routed},
		"secondary-range-name": {
			flags: cloud + " --cluster-cidr=10.0.0.0/8", conf: "secondary-range-name = pods", want: "[10.2.0.0/24] map[] " + routed,
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := cloudtest.New(t, cloudtest.Options{NoNodes: true, Conf: tc.conf})
			node := p.AddNode(gcesim.Instance{
				Name:            "worker",
				AliasRanges:     prefixes("10.128.0.99/32", "10.1.0.0/28", "10.2.0.0/24"),
				AliasRangeNames: map[netip.Prefix]string{netip.MustParsePrefix("10.2.0.0/24"): "pods"},
			})
			nodes := register(t, node)

			factory := informers.NewSharedInformerFactory(cloudtest.ControlPlane(t).Client, 0)
			cluster := ipam.Cluster{Nodes: nodes, Informer: factory.Core().V1().Nodes(), Events: &record.FakeRecorder{}}
			allocator, err := ipam.New(configOf(t, tc.flags), cluster, gce.Converger(p.Cloud))
			if err != nil {
				t.Fatal(err)
			}
			factory.Start(t.Context().Done())
			go allocator.Run(t.Context())

			ipv6 := p.Sim.Snapshot().Instances[0].NetworkInterfaces[0].Ipv6AccessConfigs[0].ExternalIpv6
			await.Value(t, "the Node", strings.ReplaceAll(tc.want, "IPV6", ipv6), func() string {
				node, err := nodes.Get(t.Context(), "worker", metav1.GetOptions{})
				if err != nil {
					return err.Error()
				}
				return fmt.Sprint(node.Spec.PodCIDRs, node.Annotations, " ", networkOf(node))
			})
		})
	}
}

func TestStandInRefusesWhatKubeAPIServerDoes(t *testing.T) {
	standIn := newAPIServer()
	standIn.add(nodeWith("a", "10.0.0.0/24"))
	kube := register(t, nodeWith("a", "10.0.0.0/24"))
	for patch, want := range map[string]metav1.StatusReason{
		`{"metadata": {"uid": "other"}}`:                                    metav1.StatusReasonInvalid,
		`{"metadata": {"resourceVersion": "2"}}`:                            metav1.StatusReasonConflict,
		`{"metadata": {"uid": "other", "resourceVersion": "2"}}`:            metav1.StatusReasonConflict,
		`{"spec": {"podCIDR": "10.0.1.0/24", "podCIDRs": ["10.0.1.0/24"]}}`: metav1.StatusReasonInvalid,
	} {
		for _, nodes := range []corev1client.NodeInterface{kube, standIn} {
			_, err := nodes.Patch(t.Context(), "a", types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
			if apierrors.ReasonForError(err) != want {
				t.Errorf("%T answers %s with %v, want %s", nodes, patch, err, want)
			}
		}
	}
}
