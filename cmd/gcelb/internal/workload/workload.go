// Package workload finds the load balancer controllers and node proxies that a cluster runs, and how they are set up.
package workload

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
)

// Program is a kind of controller or node proxy. Standalone and Foreign are also the names of their leases.
type Program string

// The programs.
const (
	Standalone Program = "gcelb-controller"
	CCM        Program = "gcelb-ccm"
	// Foreign is any other controller manager with --cloud-provider=gce, such as cloud-provider-gcp.
	Foreign Program = "cloud-controller-manager"

	NodeProxy Program = "gcelb-nodeproxy"
	KubeProxy Program = "kube-proxy"
)

// Workload is a Deployment or a DaemonSet that runs a Program.
type Workload struct {
	Program               Program
	Kind, Namespace, Name string
	// These count its pods. During an update that is stuck, old pods are Ready and new ones Unavailable.
	Wanted, Ready, Unavailable int32
	// Observed is set once Kubernetes has written its status.
	Observed bool
	Windows  bool

	selector  *metav1.LabelSelector
	container v1.Container
	volumes   []v1.Volume
}

func (w Workload) String() string { return fmt.Sprintf("%s %s/%s", w.Kind, w.Namespace, w.Name) }

// Image returns that of its container.
func (w Workload) Image() string { return w.container.Image }

// Find returns the cluster's controllers and proxies. gcelb's controllers come before others, and of those the ones that are meant to run.
func Find(ctx context.Context, kube kubernetes.Interface) ([]Workload, error) {
	deployments, err := kube.AppsV1().Deployments(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing Deployments: %w", err)
	}
	daemonSets, err := kube.AppsV1().DaemonSets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing DaemonSets: %w", err)
	}
	var found []Workload
	for _, d := range deployments.Items {
		w := Workload{
			Kind: "Deployment", Namespace: d.Namespace, Name: d.Name, selector: d.Spec.Selector, Observed: d.Status.ObservedGeneration > 0,
			Wanted: ptr.Deref(d.Spec.Replicas, 1), Ready: d.Status.ReadyReplicas, Unavailable: d.Status.UnavailableReplicas,
		}
		found = append(found, w.in(d.Spec.Template.Spec)...)
	}
	for _, d := range daemonSets.Items {
		w := Workload{
			Kind: "DaemonSet", Namespace: d.Namespace, Name: d.Name, selector: d.Spec.Selector, Observed: d.Status.ObservedGeneration > 0,
			Wanted: d.Status.DesiredNumberScheduled, Ready: d.Status.NumberReady,
		}
		w.Unavailable = max(w.Wanted-w.Ready, 0)
		found = append(found, w.in(d.Spec.Template.Spec)...)
	}
	slices.SortStableFunc(found, func(a, b Workload) int { return a.rank() - b.rank() })
	return found, nil
}

// Choose returns the first of found that is in namespace, and one elsewhere that would go before it. Either may be nil.
func Choose(found []Workload, namespace string) (chosen, ignored *Workload) {
	if i := slices.IndexFunc(found, func(w Workload) bool { return w.Namespace == namespace }); i >= 0 {
		chosen = &found[i]
	}
	if len(found) > 0 && (chosen == nil || found[0].rank() < chosen.rank()) {
		ignored = &found[0]
	}
	return chosen, ignored
}

func (w Workload) rank() int {
	rank := 0
	if w.Program == Foreign {
		rank += 2
	}
	if w.Wanted == 0 {
		rank++
	}
	return rank
}

// in returns w once for each container of pod that runs a Program.
func (w Workload) in(pod v1.PodSpec) []Workload {
	var found []Workload
	w.Windows = pod.NodeSelector[v1.LabelOSStable] == string(v1.Windows) || pod.OS != nil && pod.OS.Name == v1.Windows
	for _, container := range pod.Containers {
		w.container, w.volumes = container, pod.Volumes
		if w.Program = w.identify(); w.Program != "" {
			found = append(found, w)
		}
	}
	return found
}

// identify goes by the image too, since gcelb-ccm may be started by the name of the program that it replaces.
func (w Workload) identify() Program {
	image, _, _ := strings.Cut(w.container.Image, "@")
	image, _, _ = strings.Cut(path.Base(image), ":")
	names := []string{image}
	if len(w.container.Command) > 0 {
		names = append(names, path.Base(w.container.Command[0]))
	}
	switch isCCM := slices.Contains(w.values("cloud-provider"), "gce"); {
	case slices.Contains(names, string(CCM)), isCCM && image == "gcelb":
		return CCM
	case slices.Contains(names, string(Standalone)):
		return Standalone
	case slices.Contains(names, string(NodeProxy)):
		return NodeProxy
	case slices.Contains(names, string(KubeProxy)):
		return KubeProxy
	case isCCM && !slices.ContainsFunc(names, isAutoscaler):
		return Foreign
	}
	return ""
}

// isAutoscaler recognises the Cluster Autoscaler, which also takes --cloud-provider and --cloud-config.
func isAutoscaler(name string) bool { return strings.Contains(name, "autoscaler") }

// LastFailure returns the name of a pod of w that is not ready, and the last line that it wrote before it ended.
// It returns nothing if there is no such pod, or the pods cannot be listed.
func (w Workload) LastFailure(ctx context.Context, kube kubernetes.Interface) (pod, line string) {
	pods, err := kube.CoreV1().Pods(w.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(w.selector)})
	if err != nil {
		return "", ""
	}
	for _, p := range pods.Items {
		for _, status := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
			if ended := status.LastTerminationState.Terminated; !status.Ready && ended != nil && ended.ExitCode != 0 {
				message := strings.TrimSpace(ended.Message)
				if line = message[strings.LastIndexByte(message, '\n')+1:]; line != "" {
					return p.Name, line
				}
			}
		}
	}
	return "", ""
}
