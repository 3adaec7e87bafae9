package provider

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"github.com/gcelb/gcelb/gce/internal/apply"
	"github.com/gcelb/gcelb/gce/internal/cache"
	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/neg"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/xslices"
)

// ServesNEGs reports whether --serve-negs is set.
func (p *Provider) ServesNEGs() bool { return p.servesNEGs }

// ReadClusterUID learns what tells the groups that ingress-gce made for this cluster. Call it before the cloud is listed.
// Without --serve-negs it does nothing.
func (p *Provider) ReadClusterUID(ctx context.Context, kube kubernetes.Interface) error {
	if !p.servesNEGs {
		return nil
	}
	namespace, err := kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("--serve-negs needs to get Namespace %s: %w", metav1.NamespaceSystem, err)
	}
	p.clusterUID = namespace.UID
	return nil
}

// NEGs returns the settings for standalone endpoint groups.
func (p *Provider) NEGs() neg.Cluster {
	c := &p.Cluster
	return neg.Cluster{
		ID: c.ID, UID: p.clusterUID, Project: c.Project, Region: c.Region, Zones: p.Locator.RegionZones,
		Network: c.Network, DefaultSubnet: c.DefaultSubnet,
	}
}

// NEGPlanner returns the planner for req.
func (p *Provider) NEGPlanner(req reconcile.NEGRequest) *neg.Service { return p.NEGs().ForService(req) }

// NEGFirewall returns the planner for the firewall rules that admit the proxies to the endpoints of requests, which
// have to be for every Service that asks for groups.
func (p *Provider) NEGFirewall(requests []reconcile.NEGRequest) plan.Planner {
	services := xslices.Map(requests, p.NEGPlanner)
	return p.Cluster.NEGFirewall(func(in plan.Input) (nodes, pods l4.L7Target) {
		o := p.NEGs().Openings(in, services)
		return l4.L7Target{Open: o.Open.Nodes, Keep: o.Attached.Nodes},
			l4.L7Target{Open: o.Open.Pods, Keep: o.Attached.Pods, Destinations: o.PodRanges}
	})
}

// CacheScope returns the part of the cloud that the planners look at.
func (p *Provider) CacheScope() cache.Cluster {
	if p.servesNEGs {
		return scopeWithNEGs{&p.Cluster, p}
	}
	return &p.Cluster
}

type scopeWithNEGs struct {
	*l4.Cluster
	provider *Provider
}

func (s scopeWithNEGs) NeedsMembers(state *resource.State, group *resource.Object) bool {
	_, ours := s.provider.NEGs().ServiceOf(group)
	return ours || s.Cluster.NeedsMembers(state, group)
}

// OwnerOf cannot tell whose an endpoint group is, since users choose their names.
func (s scopeWithNEGs) OwnerOf(ref resource.Ref) (plan.Owner, bool) {
	if owner, named := s.Cluster.OwnerOf(ref); named || ref.Kind != resource.EndpointGroup {
		return owner, named
	}
	return plan.Owner{Kind: plan.EndpointGroupOwner}, true
}

// ReconcileNEGs takes a Service's endpoint groups to their desired state. Calls for one name must not overlap.
func (r *Reconciler) ReconcileNEGs(ctx context.Context, req reconcile.NEGRequest) reconcile.Result {
	e, err := r.startedAsOwner(ctx)
	if err != nil {
		return failed(err)
	}
	planner := r.NEGPlanner(req)
	memory, _ := r.negMemories.LoadOrStore(req.Name, planner.Memory)
	planner.Memory = memory.(*neg.Memory)
	hasGroups := func() bool { return len(planner.Model.Groups)+len(planner.Model.Unwanted) > 0 }
	progress := func(ctx context.Context, p plan.Plan) {
		if req.Progress != nil && planner.Model != nil {
			req.Progress(ctx, reconcile.NEGState{
				Status: planner.Model.Status, Ports: fmt.Sprint(planner.Model.Open, planner.Attached),
				HasGroups: hasGroups(), Diagnostics: p.Diagnostics,
			})
		}
	}
	applied := e.Apply(ctx, planner, apply.Options{
		Resyncs: true, Interrupt: req.Interrupt, Announce: req.Announce, Progress: progress,
	})
	if errors.Is(applied.Err, apply.ErrInterrupted) {
		return reconcile.Result{Interrupted: true}
	}
	if applied.Final {
		if progress(ctx, applied.Plan); !hasGroups() {
			r.negMemories.Delete(req.Name)
		}
	}
	return resultOf(applied, l4.Status{})
}

// ReconcileNEGFirewall applies NEGFirewall.
func (r *Reconciler) ReconcileNEGFirewall(ctx context.Context, requests []reconcile.NEGRequest) reconcile.Result {
	return r.applyForCluster(ctx, func() plan.Planner { return r.NEGFirewall(requests) }, apply.Options{Resyncs: true})
}

// ServicesWithNEGs returns those that the cluster has endpoint groups for, whether or not they exist.
// A copy of a live cluster has none.
func (r *Reconciler) ServicesWithNEGs(ctx context.Context) (services sets.Set[types.NamespacedName], err error) {
	e, err := r.startedAsOwner(ctx)
	if err == nil {
		err = e.Fill(ctx, cache.Resync)
	}
	switch {
	case diag.CodeOf(err) == diag.ClusterIDInUse:
		return nil, nil
	case err != nil:
		return nil, err
	}
	e.WithInput(func(in plan.Input) { services = r.NEGs().Services(in.State) })
	return services, nil
}
