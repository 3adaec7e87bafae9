// Package verify does the work of gcelb verify. It creates, edits and deletes load balancers through Services, as a
// user would, and judges the outcome by packets, by the cloud's resources and by events. It never writes to the cloud.
package verify

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/sandbox"
	"github.com/gcelb/gcelb/flags"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/xslices"
)

// ErrNoSource is for a caller whose address the external load balancers would not know.
var ErrNoSource = errors.New("this machine has no public IPv4 address of its own, " +
	"and gcelb does not ask an outside service for the one that it is seen by")

// Options are what the operator has chosen, and what is known of the installation.
type Options struct {
	// Checks are among CheckNames.
	Checks []string
	// Sources are the caller's public addresses, if they were given.
	Sources []netip.Prefix
	Image   string
	// Parallel is the most load balancers at a time.
	Parallel int
	// Settle is how long traffic has to be steady after a step. StepTimeout bounds the step.
	Settle, StepTimeout time.Duration

	Controller                           flags.LoadBalancers
	ControllerVersion, KubernetesVersion string
}

// Plan is what a run would do.
type Plan struct {
	Caller Caller

	options   Options
	kube      kubernetes.Interface
	cloud     admin.Cloud
	inspector admin.Inspector
	sandbox   *sandbox.Sandbox
	network   admin.Network
	// nodes are those that can be backends.
	nodes []*v1.Node
	// notPublic says why there can be no external load balancer.
	notPublic string
	checks    []check
}

// Prepare reads the cluster and its cloud. It writes nothing.
func Prepare(ctx context.Context, kube kubernetes.Interface, cloud admin.Cloud, options Options) (*Plan, error) {
	inspector, err := cloud.Inspect(ctx)
	if err != nil {
		return nil, err
	}
	nodes, err := admin.ListNodes(ctx, kube)
	if err != nil {
		return nil, err
	}
	p := &Plan{
		options: options, kube: kube, cloud: cloud, inspector: inspector, sandbox: sandbox.New(kube),
		network: inspector.Network(), nodes: xslices.Filter(nodes, eligible.Node),
	}
	p.Caller = locateCaller(options.Sources, p.network.Subnets, localAddress,
		func(ip netip.Addr) bool { return isInCluster(ctx, kube, nodes, ip) })

	public, err := labels.Parse(options.Controller.PublicNamespaces)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--public-namespaces: %w", err)
	case !public.Matches(labels.Set(p.sandbox.Namespace.Labels)):
		p.notPublic = "the controller's --public-namespaces does not let a new namespace be public"
	case !p.network.ManagesFirewalls:
		p.notPublic = "the controller writes no firewall rules, so nothing would keep others out"
	}
	for _, known := range checks {
		if slices.Contains(options.Checks, known.name) {
			c := known.build(p)
			c.name = known.name
			p.checks = append(p.checks, c)
		}
	}
	if _, public := p.LoadBalancers(); public > 0 && !p.Caller.External && !p.Caller.InCluster {
		return nil, ErrNoSource
	}
	return p, nil
}

// Namespace returns the name of the one that the run would create.
func (p *Plan) Namespace() string { return p.sandbox.Namespace.Name }

// LoadBalancers counts those that the run would create, and those of them that would have a public address.
func (p *Plan) LoadBalancers() (total, public int) {
	for _, c := range p.checks {
		if c.unfit != "" {
			continue
		}
		if total++; c.isPublic() {
			public++
		}
	}
	return total, public
}

// Unfit returns each chosen check that would not be tried, with the reason.
func (p *Plan) Unfit() []string {
	unfit := xslices.Filter(p.checks, func(c check) bool { return c.unfit != "" })
	return xslices.Map(unfit, func(c check) string { return c.name + ": " + c.unfit })
}

func (p *Plan) noPackets() string {
	return when(p.Caller.InCluster, "packets from a node or a pod do not go through the load balancer")
}

// eitherScheme is for a check that works with both.
func (p *Plan) eitherScheme() scheme {
	if p.notPublic != "" || !p.Caller.External {
		return internal
	}
	return external
}

// drainingTimeout outlasts the step that begins the drain, with time for the next.
func (p *Plan) drainingTimeout() time.Duration {
	return min(max(10*p.options.Settle, 20*time.Second), time.Hour)
}

// propagation is the longest lag that does no harm. A node proxy may itself take some seconds to follow an edit.
func (p *Plan) propagation() time.Duration {
	return max(p.options.Controller.PropagationTime, 10*time.Second)
}

// twoNodes returns the host names of two ready nodes, or of fewer.
func (p *Plan) twoNodes() []string {
	var names []string
	for _, node := range p.nodes {
		isReady := eligible.Condition(node, v1.NodeReady).Status == v1.ConditionTrue
		if name := node.Labels[v1.LabelHostname]; isReady && name != "" && !node.Spec.Unschedulable && !isWindows(node) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names[:min(len(names), 2)]
}

func isWindows(node *v1.Node) bool { return node.Labels[v1.LabelOSStable] == string(v1.Windows) }

func hasIPv6(node *v1.Node) bool {
	return slices.ContainsFunc(node.Status.Addresses, func(a v1.NodeAddress) bool {
		ip, err := netip.ParseAddr(a.Address)
		return err == nil && ip.Is6()
	})
}
