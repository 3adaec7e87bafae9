package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gcelb/gcelb/internal/echo"
)

const (
	// Pods is the number of echo pods.
	Pods = 2

	jobName      = "echo"
	nobody       = 65532
	startTimeout = 5 * time.Minute
)

func podLabels() labels.Set { return labels.Set{"app.kubernetes.io/name": "gcelb-verify"} }

// echoJob meets the restricted Pod Security Standard. Our Windows image runs only as a privileged container on the
// host's network, so the pods are on Linux, and Windows nodes forward to them.
func echoJob(image string) *batchv1.Job {
	container := v1.Container{
		Name: jobName, Image: image, Args: []string{echo.Argument},
		// The namespace has no pull secret, and a node that runs the image needs none.
		ImagePullPolicy: v1.PullIfNotPresent,
		Resources: v1.ResourceRequirements{
			Requests: v1.ResourceList{v1.ResourceCPU: resource.MustParse("10m"), v1.ResourceMemory: resource.MustParse("32Mi")},
		},
		ReadinessProbe: &v1.Probe{
			ProbeHandler:  v1.ProbeHandler{TCPSocket: &v1.TCPSocketAction{Port: intstr.FromInt32(echo.Port)}},
			PeriodSeconds: 1, TimeoutSeconds: 10,
		},
		TerminationMessagePolicy: v1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &v1.SecurityContext{
			RunAsNonRoot: new(true), RunAsUser: new(int64(nobody)), RunAsGroup: new(int64(nobody)),
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities:   &v1.Capabilities{Drop: []v1.Capability{"ALL"}},
			SeccompProfile: &v1.SeccompProfile{Type: v1.SeccompProfileTypeRuntimeDefault},
		},
	}
	return &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: jobName},
		Spec: batchv1.JobSpec{
			Parallelism: new(int32(Pods)), Completions: new(int32(Pods)),
			ActiveDeadlineSeconds: new(int64(Grace.Seconds())), TTLSecondsAfterFinished: new(int32(0)),
			Template: v1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{
					Labels: podLabels(),
					// A pod that is moved in the middle of an edit would be taken for a gap.
					Annotations: map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
				},
				Spec: v1.PodSpec{
					Containers: []v1.Container{container}, RestartPolicy: v1.RestartPolicyNever,
					NodeSelector:                 map[string]string{v1.LabelOSStable: string(v1.Linux)},
					AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
					TopologySpreadConstraints: []v1.TopologySpreadConstraint{{
						TopologyKey: v1.LabelHostname, MaxSkew: 1, WhenUnsatisfiable: v1.ScheduleAnyway,
						LabelSelector: &metav1.LabelSelector{MatchLabels: podLabels()},
					}},
				},
			},
		},
	}
}

// AwaitPods waits until all are ready, and reports whether they have IPv6.
func (s *Sandbox) AwaitPods(ctx context.Context) (ipv6 bool, err error) {
	var trouble string
	err = wait.PollUntilContextTimeout(ctx, poll, startTimeout, true, func(ctx context.Context) (bool, error) {
		list, err := s.kube.CoreV1().Pods(s.Namespace.Name).List(ctx, metav1.ListOptions{LabelSelector: podLabels().String()})
		if err != nil {
			return false, fmt.Errorf("listing the echo pods: %w", err)
		}
		ready := 0
		for _, pod := range list.Items {
			why, permanent := whyNotReady(&pod)
			if permanent {
				return false, fmt.Errorf("an echo pod cannot run: %s\nIts image has to be of this release of gcelb or a later one, and "+
					"the nodes have to have it or pull it without a secret. Name another with --image", why)
			}
			if trouble = cmp.Or(why, trouble); isReady(&pod) {
				ready++
				ipv6 = len(pod.Status.PodIPs) > 1
			}
		}
		return ready >= Pods, nil
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		trouble = cmp.Or(trouble, "an admission policy or a quota may be refusing them")
		return false, fmt.Errorf("the echo pods are not ready after %v: %s", startTimeout, trouble)
	}
	return ipv6, err
}

func isReady(pod *v1.Pod) bool {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == v1.PodReady {
			return condition.Status == v1.ConditionTrue
		}
	}
	return false
}

func whyNotReady(pod *v1.Pod) (why string, permanent bool) {
	for _, status := range pod.Status.ContainerStatuses {
		if ended := status.State.Terminated; ended != nil {
			return fmt.Sprintf("it ended with code %d: %s", ended.ExitCode, strings.TrimSpace(ended.Message)), true
		}
		if waiting := status.State.Waiting; waiting != nil {
			permanent = waiting.Reason == "ImagePullBackOff" || waiting.Reason == "InvalidImageName"
			return strings.TrimSuffix(waiting.Reason+": "+waiting.Message, ": "), permanent
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Status == v1.ConditionFalse {
			return condition.Message, false
		}
	}
	return "", false
}
