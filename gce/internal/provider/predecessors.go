package provider

import (
	"context"

	"github.com/gcelb/gcelb/gce/internal/apply"
	"github.com/gcelb/gcelb/gce/internal/cache"
	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/internal/diag"
)

// AddPredecessors lets planner take over the load balancers of earlier Services of its name. It leaves out one that
// serves only other running VMs, as happens when two clusters have come to share an ID.
func (p *Provider) AddPredecessors(ctx context.Context, e *apply.Engine, planner *l4.Service, read func() Objects) error {
	purpose := cache.Resync
	if planner.Delete {
		purpose = cache.Removal
	}
	if err := e.Fill(ctx, purpose); err != nil {
		return err
	}
	var found []l4.Predecessor
	e.WithInput(func(in plan.Input) { found = planner.FindPredecessors(in) })
	for _, predecessor := range found {
		if !predecessor.HasNodes && !nodes.AnyMayBe(nodes.Reporting(read().Nodes), predecessor.VMs) {
			foreignVMs, err := p.Client.RunningVMs(ctx, p.Cluster.Project, predecessor.VMs)
			if err != nil {
				return err
			}
			if foreignVMs.Len() > 0 {
				continue
			}
			if predecessor.Unread {
				return diag.Errorf(diag.CloudError, "a group of load balancer %s, which was built for a Service of this name, "+
					"could not be read, so it is not known whether that serves another cluster", predecessor.Name)
			}
		}
		planner.Predecessors = append(planner.Predecessors, predecessor.Name)
	}
	return nil
}
