package workload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/spf13/pflag"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/gcelb/gcelb/internal/published"
)

// Leader is a controller of ours that has a lease, and has published its settings there.
type Leader struct {
	published.Settings
	Lease types.NamespacedName
	// Live is false if the lease has expired.
	Live bool
}

func (l Leader) String() string { return l.Program + " " + l.Version }

// FindLeaders reads the default leases, and the one that followed names, if it is not nil. The leader that is
// likeliest to be serving Services comes first. Those that could be read are returned even with an error.
func FindLeaders(ctx context.Context, kube kubernetes.Interface, followed *Workload) ([]Leader, error) {
	names := []types.NamespacedName{DefaultLease(Standalone), DefaultLease(CCM)}
	if followed != nil && !slices.Contains(names, followed.lease()) {
		names = append(names, followed.lease())
	}
	var leaders []Leader
	var errs []error
	for _, name := range names {
		lease, err := getLease(ctx, kube, name)
		var settings *published.Settings
		if lease != nil {
			settings, err = published.Read(lease)
		}
		if errs = append(errs, err); settings != nil {
			leaders = append(leaders, Leader{*settings, name, hasHolder(lease)})
		}
	}
	slices.SortStableFunc(leaders, func(a, b Leader) int { return a.rank() - b.rank() })
	return leaders, errors.Join(errs...)
}

func (l Leader) rank() int {
	rank := 0
	if !l.Live {
		rank += 2
	}
	if !l.Controllers.Services {
		rank++
	}
	return rank
}

// InheritFlags gives each of flags that the user has not set the leader's value. It returns the names of those
// that only the leader knows.
func (l Leader) InheritFlags(flags *pflag.FlagSet) (unknown []string, _ error) {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(l.Flags)) {
		if flag := flags.Lookup(name); flag == nil {
			unknown = append(unknown, "--"+name)
		} else {
			errs = append(errs, inherit(l, flag, l.Flags[name]))
		}
	}
	return unknown, errors.Join(errs...)
}

// DefaultLease returns the lease that program has unless its flags name another. gcelb-ccm shares cloud-provider-gcp's.
func DefaultLease(program Program) types.NamespacedName {
	if program != Standalone {
		program = Foreign
	}
	return types.NamespacedName{Namespace: metav1.NamespaceSystem, Name: string(program)}
}

func (c Workload) lease() types.NamespacedName {
	name := DefaultLease(c.Program)
	name.Namespace = cmp.Or(c.value("leader-elect-resource-namespace"), name.Namespace)
	name.Name = cmp.Or(c.value("leader-elect-resource-name"), name.Name)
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
