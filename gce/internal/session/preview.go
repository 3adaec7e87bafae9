package session

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/provider"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/xslices"
)

// PlannerFor returns the planner for service, and whether the controller would apply it.
func (s *Session) PlannerFor(service *v1.Service) (planner *l4.Service, ours bool) {
	action := s.Classify(service).Action
	planner = s.Planner(reconcile.Request{
		Service:   service,
		Namespace: s.namespaceOf(service),
		Delete:    action == reconcile.Delete,
		PodNodes:  eligible.PodNodes(s.EndpointSlices[admin.NameOf(service)]...),
	})
	return planner, action == reconcile.Ensure || action == reconcile.Delete
}

// plannersFor leaves out the Services that the controller would not plan.
func (s *Session) plannersFor(services []*v1.Service) []*l4.Service {
	var planners []*l4.Service
	for _, service := range services {
		if planner, ours := s.PlannerFor(service); ours {
			planners = append(planners, planner)
		}
	}
	return planners
}

// Preview is a Service's plan, with the planner that holds its Model and Status.
type Preview struct {
	plan.Plan
	Planner *l4.Service
}

// Preview returns a plan for each of planners. The plans respect what others claim.
func (s *Session) Preview(ctx context.Context, planners []*l4.Service, others []*v1.Service) ([]*Preview, error) {
	all := slices.Concat(planners, s.plannersFor(others))
	for _, planner := range planners {
		if err := s.AddPredecessors(ctx, s.Engine, planner, func() provider.Objects { return provider.Objects{Nodes: s.Nodes} }); err != nil {
			return nil, err
		}
	}
	plans, err := s.Engine.PreviewAll(ctx, xslices.Map(all, func(p *l4.Service) plan.Planner { return p }))
	if err != nil {
		return nil, err
	}
	previews := make([]*Preview, len(planners))
	for i, planner := range planners {
		previews[i] = &Preview{plans[i], planner}
		if s.NotOwner != nil {
			previews[i].Plan = plan.Plan{Refusal: s.NotOwner}
		}
	}
	return previews, nil
}

// PreviewChosen returns a plan for each of the chosen Services that the controller serves.
func (s *Session) PreviewChosen(ctx context.Context, services admin.Selection) (map[admin.Name]*Preview, error) {
	previews, err := s.Preview(ctx, s.plannersFor(services.Chosen), services.Others)
	byName := map[admin.Name]*Preview{}
	for _, p := range previews {
		byName[admin.Name(p.Planner.Key)] = p
	}
	return byName, err
}

// Messages returns the diagnostics of one severity as sentences.
func (p *Preview) Messages(severity diag.Severity) []string { return messages(p.Plan, severity) }

func messages(p plan.Plan, severity diag.Severity) []string {
	chosen := xslices.Filter(p.Diagnostics, func(d diag.Diagnostic) bool { return d.Severity == severity })
	return xslices.Map(chosen, diag.Diagnostic.String)
}

// SkipReason returns "" for a Service that the controller serves. p is nil if it has no plan.
func (s *Session) SkipReason(service *v1.Service, p *Preview) string {
	if p != nil && p.Planner.Status.Elsewhere {
		return provider.LeftToIngressGCE
	}
	if service.Spec.Type != v1.ServiceTypeLoadBalancer && p == nil && !s.ServesNEGs() && WantsNEGs(service) {
		return "it asks for standalone NEGs, and the controller lacks --serve-negs"
	}
	return s.Classify(service).SkipReason
}
