package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/gcelb/gcelb/internal/xslices"
)

// heartbeatTimeout is how long a Job's deadline has to stand still for its run to count as dead.
const heartbeatTimeout = 6 * heartbeat

// Abandoned returns the namespaces of runs that have died. It tells them from live ones by watching, as a candidate
// watches a lease, and so takes half a minute if there is one.
func Abandoned(ctx context.Context, kube kubernetes.Interface) ([]*v1.Namespace, error) {
	list, err := kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: ownLabel})
	if err != nil {
		return nil, fmt.Errorf("listing Namespaces: %w", err)
	}
	ours := xslices.Filter(xslices.Pointers(list.Items), func(n *v1.Namespace) bool { return n.Labels[ownLabel] == n.Name })
	stalled := map[*v1.Namespace]int64{}
	for _, namespace := range ours {
		if namespace.DeletionTimestamp != nil {
			continue // Kubernetes is deleting it already.
		}
		if stalled[namespace], _, err = readHeartbeat(ctx, kube, namespace); err != nil {
			return nil, err
		}
	}
	began := time.Now()
	err = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		longEnough := time.Since(began) > heartbeatTimeout // Before the last look, in case this machine stalls during it.
		for namespace, before := range stalled {
			deadline, deleting, err := readHeartbeat(ctx, kube, namespace)
			if err != nil {
				return false, err
			}
			if deadline != before || deleting {
				delete(stalled, namespace)
			}
		}
		return len(stalled) == 0 || longEnough, nil
	})
	return xslices.Filter(ours, func(n *v1.Namespace) bool { _, found := stalled[n]; return found }), err
}

// readHeartbeat returns the deadline of a run's Job, or zero if it has none, and whether its namespace is being deleted.
func readHeartbeat(ctx context.Context, kube kubernetes.Interface, namespace *v1.Namespace) (deadline int64, deleting bool, _ error) {
	job, err := kube.BatchV1().Jobs(namespace.Name).Get(ctx, jobName, metav1.GetOptions{})
	if err == nil {
		deadline = ptr.Deref(job.Spec.ActiveDeadlineSeconds, 0)
	} else if !apierrors.IsNotFound(err) {
		return 0, false, fmt.Errorf("reading the Job of another run: %w", err)
	}
	latest, err := kube.CoreV1().Namespaces().Get(ctx, namespace.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return deadline, true, nil
	case err != nil:
		return 0, false, fmt.Errorf("reading the namespace of another run: %w", err)
	}
	return deadline, latest.DeletionTimestamp != nil, nil
}

// Remove deletes a run's namespace, and waits until its Services are gone, and so their load balancers. After its
// first request the cluster finishes the work by itself.
func Remove(ctx context.Context, kube kubernetes.Interface, namespace *v1.Namespace) error {
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(namespace.UID))}
	var last error
	err := wait.PollUntilContextCancel(ctx, poll, true, func(ctx context.Context) (bool, error) {
		err := kube.CoreV1().Namespaces().Delete(ctx, namespace.Name, options)
		if apierrors.IsNotFound(err) || apierrors.IsConflict(err) { // A conflict is another namespace of that name.
			return true, nil
		}
		if err == nil {
			err = removeServices(ctx, kube, namespace.Name)
		}
		if ctx.Err() == nil {
			last = err
		}
		return err == nil || apierrors.IsForbidden(err), nil
	})
	if last != nil {
		err = last
	}
	if err != nil {
		return fmt.Errorf("removing namespace %s: %w", namespace.Name, err)
	}
	return nil
}

var errServicesRemain = errors.New("its load balancers are still being deleted; gcelb status -A says why")

// removeServices does not wait for the namespace's controller, which would get to them some seconds later.
func removeServices(ctx context.Context, kube kubernetes.Interface, namespace string) error {
	services := kube.CoreV1().Services(namespace)
	list, err := services.List(ctx, metav1.ListOptions{})
	if err != nil || len(list.Items) == 0 {
		return err
	}
	for _, service := range list.Items {
		if service.DeletionTimestamp != nil {
			continue
		}
		if err := services.Delete(ctx, service.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return errServicesRemain
}
