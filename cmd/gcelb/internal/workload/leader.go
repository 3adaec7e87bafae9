package workload

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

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
