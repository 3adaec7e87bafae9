package reconcile

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1listers "k8s.io/client-go/listers/core/v1"
)

// Reconciler is the name by which packages outside gce hold a gce/internal/provider.Reconciler,
// which they cannot import. The methods are documented there.
type Reconciler interface {
	Classify(*v1.Service) Classification
	Served() string
	IsInherited(finalizer string) bool
	AllowsL7Proxies(*v1.Service) (bool, error)
	NeedsPodNodes(nodeCount int) bool
	NeedsNamespaces() bool
	ServesNEGs() bool
	DrainingTimeout() time.Duration

	SetListers(corev1listers.NodeLister, corev1listers.ServiceLister)
	Start(context.Context) error
	SetNodes(ctx context.Context, nodes []*v1.Node, draining ...*v1.Node) (problems map[string]string, err error)
	Refresh(context.Context) error
	RetryZones(context.Context) (recovered bool, err error)
	ClaimHeldPorts([]*v1.Service)
	MayHaveResources(*v1.Service) bool
	HasResources(context.Context, *v1.Service) (bool, error)

	Reconcile(context.Context, Request) Result
	ReconcileMembers(context.Context) Result
	ReconcileL7(context.Context, []*v1.Service) Result
	DeleteLeftovers(ctx context.Context, live func() []types.UID) error
	SampleHealth(ctx context.Context, service *v1.Service, podNodes sets.Set[string]) (*Health, error)
	Forget(types.UID)
	ReportOrphans(ctx context.Context, live []types.UID) int

	ReconcileNEGs(context.Context, NEGRequest) Result
	ReconcileNEGFirewall(context.Context, []NEGRequest) Result
	ServicesWithNEGs(context.Context) (sets.Set[types.NamespacedName], error)
	JudgeGates(context.Context, NEGRequest, []GatedPod) map[string]Gate
}
