package workload

import (
	"cmp"
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
)

// DefaultLease returns the lease that program has unless its flags name another. gcelb-ccm shares cloud-provider-gcp's.
func DefaultLease(program Program) types.NamespacedName {
	if program != Standalone {
		program = Foreign
	}
	return types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: string(program)}
}

func (w Workload) lease() types.NamespacedName {
	name := DefaultLease(w.Program)
	name.Namespace = cmp.Or(w.value("leader-elect-resource-namespace"), name.Namespace)
	name.Name = cmp.Or(w.value("leader-elect-resource-name"), name.Name)
	return name
}

// Leads reports whether someone holds the default lease of program. That finds one that runs outside the cluster.
func Leads(ctx context.Context, kube kubernetes.Interface, program Program) (bool, error) {
	return IsHeld(ctx, kube, DefaultLease(program))
}

// IsHeld reports whether the Lease of that name exists, has a holder and has not expired.
func IsHeld(ctx context.Context, kube kubernetes.Interface, name types.NamespacedName) (bool, error) {
	lease, err := getLease(ctx, kube, name)
	return lease != nil && hasHolder(lease), err
}

// getLease returns nil if there is none.
func getLease(ctx context.Context, kube kubernetes.Interface, name types.NamespacedName) (*coordinationv1.Lease, error) {
	lease, err := kube.CoordinationV1().Leases(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading Lease %s: %w", name, err)
	}
	return lease, nil
}

func hasHolder(lease *coordinationv1.Lease) bool {
	spec := lease.Spec
	term := time.Duration(ptr.Deref(spec.LeaseDurationSeconds, 0)) * time.Second
	return ptr.Deref(spec.HolderIdentity, "") != "" && spec.RenewTime != nil && time.Since(spec.RenewTime.Time) < term
}
