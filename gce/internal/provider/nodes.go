package provider

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/internal/xslices"
)

// SetNodes sets the nodes that load balancers send traffic to. It returns what is wrong with
// any of them, by node name. After an error the previous nodes stay in force. The draining nodes
// stay wherever they are backends, and are added nowhere.
func (r *Reconciler) SetNodes(ctx context.Context, all []*v1.Node, draining ...*v1.Node) (map[string]string, error) {
	e, err := r.started(ctx)
	if err != nil {
		return nil, err
	}
	if r.servesNEGs {
		e.Nodes.SetExcluded(r.excludedNodes(all))
	}
	problems, err := e.Nodes.Set(ctx, all, draining...)
	byNode := map[string]string{}
	for _, problem := range problems {
		byNode[problem.Node] = problem.Message
	}
	return byNode, err
}

// excludedNodes returns the Nodes that are not among backends. Their pods are endpoints all the same.
func (r *Reconciler) excludedNodes(backends []*v1.Node) []*v1.Node {
	names := sets.New(xslices.Map(backends, (*v1.Node).GetName)...)
	return xslices.Filter(r.objects().Nodes, func(node *v1.Node) bool { return !names.Has(node.Name) })
}

// NeedsPodNodes reports whether a cluster of count nodes is too large for all of them to be backends.
func (*Reconciler) NeedsPodNodes(count int) bool { return count > nodes.MaxEligible }

// UnreadNodes returns an error if some nodes are only taken to exist, because their zone could not be read.
func (r *Reconciler) UnreadNodes() error {
	current, _ := r.engine.Load().Nodes.Current()
	return current.UnreadErr()
}
