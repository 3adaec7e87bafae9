package session

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

// Plan implements admin.Cloud.
func (c *Connector) Plan(ctx context.Context, services admin.Selection) (admin.Plans, error) {
	s, err := c.Open(ctx, AsController)
	if err != nil {
		return admin.Plans{}, err
	}
	plans, err := s.PreviewChosen(ctx, services)
	if err != nil {
		return admin.Plans{}, err
	}
	negs, err := s.PreviewNEGs(ctx, services.Chosen)
	if err != nil {
		return admin.Plans{}, err
	}
	report := admin.Plans{Site: SiteOf(&s.Cluster), Services: []admin.Plan{}}
	in, shown := s.Engine.Snapshot(), sets.New[string]()
	all := s.plannersFor(slices.Concat(services.Chosen, services.Others))
	for _, service := range services.Chosen {
		p := plans[admin.NameOf(service)]
		described, err := s.describePlan(service, p, shown)
		if err != nil {
			return admin.Plans{}, err
		}
		if described.Skipped == "" {
			described.Before, described.After = s.exposureBefore(in.State, p.Planner), s.exposureAfter(p)
			described.Affected = impactOf(in, p, all)
		}
		if err := addNEGs(&described, service, negs[admin.NameOf(service)], shown); err != nil {
			return admin.Plans{}, err
		}
		report.Services = append(report.Services, described)
	}
	if s.NotOwner == nil {
		l7 := s.L7Firewall(slices.Concat(services.Chosen, services.Others))
		forNEGs, err := s.sharedNEGSteps(ctx, in, services)
		if err != nil {
			return admin.Plans{}, err
		}
		report.Shared = DescribeSteps(slices.Concat(s.Cluster.SharedMembers().Plan(in).Steps, l7.Plan(in).Steps, forNEGs), shown)
	}
	return report, nil
}

// describePlan is given a nil p if the Service is not ours.
func (s *Session) describePlan(service *v1.Service, p *Preview, shown sets.Set[string]) (admin.Plan, error) {
	report := admin.NewPlan(service)
	if report.Skipped = s.SkipReason(service, p); report.Skipped != "" {
		_, report.Fix = s.WhyUnserved(service, p)
		return report, nil
	}
	report.Steps = DescribeSteps(p.Steps, shown)
	if p.Refusal != nil {
		report.Obstacles = []string{diag.OneLine(p.Refusal)}
	}
	report.Warnings, report.Notes = p.Messages(diag.Warning), p.Messages(diag.Note)
	if spec.Paused(service) && len(report.Steps) > 0 {
		report.Warnings = append(report.Warnings, fmt.Sprintf("These writes wait until you remove annotation %s.", spec.PausedKey))
	}
	var err error
	report.Model, err = json.Marshal(p.Planner.Model)
	return report, err
}

// DescribeSteps leaves out the writes that are in shown, and adds the rest to it.
func DescribeSteps(steps []*plan.Step, shown sets.Set[string]) []admin.Step {
	var described []admin.Step
	for _, step := range xslices.Filter(steps, func(step *plan.Step) bool { return !shown.Has(step.Write.String()) }) {
		shown.Insert(step.Write.String())
		described = append(described, admin.Step{
			Action: string(step.Verb), Resource: step.Ref.String(), Reason: step.Reason,
			Effect: effects[step.Disruption], Notice: step.Announcement.String(),
		})
	}
	return described
}

var effects = map[plan.Disruption]admin.Effect{
	plan.Degradation:   admin.Gap,
	plan.Gap:           admin.Gap,
	plan.AddressChange: admin.AddressChange,
}
