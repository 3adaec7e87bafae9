package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

const (
	cacheSize = 256
	// lookUpBurst and lookUpPeriod bound what thousands of nodes that leave together ask of the API server.
	lookUpBurst  = 50
	lookUpPeriod = 10 * time.Second

	// smallCluster is the most Nodes that are read to learn whether all are leaving.
	smallCluster = 20

	// These say how long the cache keeps what changes at any time, a failure, and what seldom changes.
	volatileTTL = 2 * time.Second
	failureTTL  = time.Minute
	stableTTL   = 10 * time.Minute
)

// allLeavingKey is the cache's key for the answer of AllLeaving. The other keys are names of Nodes.
type allLeavingKey struct{}

// Others reads a few of the cluster's other Nodes, for a node that is leaving. It has no watch,
// which in a large cluster would send every Node to every node. It is safe for concurrent use.
type Others struct {
	client      cache.Getter
	drainTaints []string
	warn        func(state.Problem)
	lookUps     *rate.Limiter
	answers     *utilcache.LRUExpireCache
}

// NewOthers returns Others that call warn if listing Nodes is forbidden.
func NewOthers(coreClient cache.Getter, drainTaints []string, warn func(state.Problem)) *Others {
	return &Others{
		client: coreClient, drainTaints: drainTaints, warn: warn,
		lookUps: rate.NewLimiter(rate.Every(lookUpPeriod), lookUpBurst),
		answers: utilcache.NewLRUExpireCache(cacheSize),
	}
}

// Address returns the primary address of a Node.
func (o *Others) Address(ctx context.Context, name string) (netip.Addr, error) {
	if address, ok := o.answers.Get(name); ok {
		return address.(netip.Addr), nil
	}
	if !o.lookUps.Allow() {
		return netip.Addr{}, errors.New("the rate limit on looking up Nodes has been reached")
	}
	// Roles for kube-proxy allow a list and not always a get. This one is served from the API server's cache.
	byName := fields.OneTermEqualSelector("metadata.name", name).String()
	list, err := o.list(ctx, metav1.ListOptions{FieldSelector: byName, ResourceVersion: "0"})
	if err != nil {
		return netip.Addr{}, err
	}
	for _, node := range list.Items {
		if ips := addressesOf(&node); len(ips) > 0 {
			o.answers.Add(name, ips[0], stableTTL)
			return ips[0], nil
		}
	}
	return netip.Addr{}, fmt.Errorf("there is no Node %s with an address", name)
}

// AllLeaving reports whether the cluster is small, and known to have no working node that stays.
func (o *Others) AllLeaving(ctx context.Context) bool {
	if answer, ok := o.answers.Get(allLeavingKey{}); ok {
		return answer.(bool)
	}
	all, ttl := false, volatileTTL
	switch list, err := o.list(ctx, metav1.ListOptions{Limit: smallCluster}); {
	case err != nil:
		klog.FromContext(ctx).Error(err, "Cannot tell whether any other node stays")
		ttl = failureTTL
	case list.Continue != "":
		ttl = stableTTL
	default:
		all = !slices.ContainsFunc(list.Items, func(node v1.Node) bool { return o.stays(&node) })
	}
	o.answers.Add(allLeavingKey{}, all, ttl)
	return all
}

func (o *Others) stays(node *v1.Node) bool {
	return isEligible(node) && eligible.Condition(node, v1.NodeReady).Status == v1.ConditionTrue &&
		departureOf(node, o.drainTaints).Urgency == state.Staying
}

func (o *Others) list(ctx context.Context, options metav1.ListOptions) (*v1.NodeList, error) {
	list := &v1.NodeList{}
	err := o.client.Get().Resource("nodes").VersionedParams(&options, metav1.ParameterCodec).Do(ctx).Into(list)
	if apierrors.IsForbidden(err) {
		o.warn(state.Problemf(nil, "OtherNodesUnknown",
			"The node is leaving and cannot tell whether another one stays, so it passes the probes of Local Services "+
				"for as long as it has their pods; allow the proxy to list all Nodes"))
	}
	return list, err
}
