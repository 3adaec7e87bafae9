// Package sandbox keeps the throw-away namespace of gcelb verify.
//
// A Job runs the echo pods and owns the Services. The command keeps moving the Job's deadline. Once it stops, for
// whatever reason, Kubernetes ends the Job and deletes the Services, so nothing stays open if nobody comes back.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
)

const (
	// Grace is how long the Services outlive a command that has died.
	Grace = 5 * time.Minute

	// ownLabel has the namespace's own name as its value, which a copy under another name therefore lacks.
	ownLabel  = "gcelb.io/verify"
	heartbeat = 5 * time.Second
	poll      = 250 * time.Millisecond
)

// ErrGone is the end of a run whose Job someone has deleted, or that was suspended for longer than Grace.
var ErrGone = errors.New("the Job of this run was deleted or ran out, and its Services with it; run this again")

// Sandbox is the namespace of one run.
type Sandbox struct {
	// Namespace is as it will be created, until it has been.
	Namespace *v1.Namespace

	kube  kubernetes.Interface
	job   *batchv1.Job
	began time.Time
}

// New chooses a name. It makes no request.
func New(kube kubernetes.Interface) *Sandbox {
	name := "gcelb-verify-" + rand.String(8)
	return &Sandbox{kube: kube, Namespace: &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
		ownLabel:                             name,
		v1.LabelMetadataName:                 name,
		"pod-security.kubernetes.io/enforce": "restricted",
	}}}}
}

// Create makes the namespace, and the Job that runs image. Remove undoes it, even after an error.
func (s *Sandbox) Create(ctx context.Context, image string) error {
	// A request that is given up may still be carried out, and only its reply says that the namespace is ours.
	namespace, err := s.kube.CoreV1().Namespaces().Create(context.WithoutCancel(ctx), s.Namespace, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("creating the namespace: %w", err)
	}
	s.Namespace, s.began = namespace, time.Now()
	if s.job, err = s.kube.BatchV1().Jobs(namespace.Name).Create(ctx, echoJob(image), metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("creating the Job of the echo pods: %w", err)
	}
	return nil
}

// KeepAlive moves the Job's deadline until ctx ends, or returns ErrGone.
func (s *Sandbox) KeepAlive(ctx context.Context) error {
	for tick := time.Tick(heartbeat); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
		// The deadline counts from the Job's start, so the clocks of this machine and the cluster need not agree.
		patch := fmt.Appendf(nil, `{"spec": {"activeDeadlineSeconds": %d}}`, int((time.Since(s.began) + Grace).Seconds()))
		attempt, cancel := context.WithTimeout(ctx, 2*heartbeat)
		_, err := s.kube.BatchV1().Jobs(s.Namespace.Name).Patch(attempt, jobName, types.MergePatchType, patch, metav1.PatchOptions{})
		cancel()
		if apierrors.IsNotFound(err) { // Any other failure may pass before the deadline does.
			return ErrGone
		}
	}
}

// Adopt puts service in the sandbox, in front of its pods.
func (s *Sandbox) Adopt(service *v1.Service) {
	service.Namespace, service.Spec.Selector = s.Namespace.Name, podLabels()
	service.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: batchv1.SchemeGroupVersion.String(), Kind: "Job", Name: s.job.Name, UID: s.job.UID},
	}
}
