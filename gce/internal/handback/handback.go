// Package handback does the work of gcelb handback: it returns Services to cloud-provider-gcp,
// "upstream", in a shape that upstream takes over without changing their addresses.
package handback

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/session"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/xslices"
)

// Runner implements the methods of admin.Cloud that are about handback.
type Runner struct{ Connector *session.Connector }

// PlanHandback implements admin.Cloud.
func (r Runner) PlanHandback(ctx context.Context, services admin.Selection) (admin.Plans, error) {
	s, candidates, err := r.openAndEvaluate(ctx, services)
	if err != nil {
		return admin.Plans{}, err
	}
	report := admin.Plans{Site: session.SiteOf(&s.Cluster), Services: []admin.Plan{}}
	for _, c := range candidates {
		report.Services = append(report.Services, c.report)
	}
	report.KeptAddresses = session.KeptAddresses(&s.Cluster, s.Engine.Snapshot().State)
	report.WithNEGs = xslices.Map(xslices.Filter(slices.Concat(services.Chosen, services.Others), r.Connector.KeepsNEGs), admin.NameOf)
	return report, nil
}

func (r Runner) openAndEvaluate(ctx context.Context, services admin.Selection) (*session.Session, []*candidate, error) {
	s, err := r.Connector.Open(ctx, session.AsSoleController)
	if err != nil {
		return nil, nil, err
	}
	if !s.HasID {
		return nil, nil, errors.New("the cluster has no ConfigMap kube-system/ingress-uid, " +
			"so gcelb has not run here; if it has, restore the ConfigMap")
	}
	candidates, err := evaluate(ctx, s, services)
	return s, candidates, err
}

// Costs returns what handing back each of the chosen Services would cost, or "" for one that is not ours.
func Costs(ctx context.Context, s *session.Session, services admin.Selection) ([]admin.HandbackCost, error) {
	candidates, err := evaluate(ctx, s, services)
	return xslices.Map(candidates, (*candidate).cost), err
}

// evaluate plans the handback of each chosen Service.
func evaluate(ctx context.Context, s *session.Session, services admin.Selection) ([]*candidate, error) {
	in, staying := s.Engine.Snapshot(), slices.Clone(services.Others)
	var all, planned []*candidate
	var planners []*l4.Service
	for _, service := range services.Chosen {
		c := newCandidate(s, service, in.State)
		if all = append(all, c); c.eligible() {
			planned, planners = append(planned, c), append(planners, c.planner)
		} else {
			staying = append(staying, service)
		}
	}
	plans, err := s.Preview(ctx, planners, staying)
	shown := sets.New[string]()
	for i, p := range plans {
		planned[i].checkPlan(in, p.Plan, shown)
	}
	for _, c := range all {
		if !c.eligible() {
			c.reject()
		}
	}
	return all, err
}

// HandBack implements admin.Cloud. It first takes the Services from the controller, so that there
// is never more than one writer, and only then reads the cloud that it is to reshape.
func (r Runner) HandBack(ctx context.Context, services admin.Selection, options admin.HandbackOptions) error {
	// The operator may have looked at the plan for a long time.
	services, err := r.reread(ctx, services)
	if err != nil {
		return err
	}
	_, candidates, err := r.openAndEvaluate(ctx, services)
	if err != nil {
		return err
	}
	h := &run{kube: r.Connector.Kube, HandbackOptions: options, propagationTime: r.Connector.Options.PropagationTime}
	deadline := time.Now().Add(options.Timeout)
	candidates = h.runStage(candidates, func(c *candidate) error { return h.mark(ctx, c) })
	candidates = h.runStage(candidates, func(c *candidate) error { return h.awaitRelease(ctx, c, deadline) })
	if len(candidates) == 0 {
		return h.failures
	}
	if err := ctx.Err(); err != nil {
		return errors.Join(h.failures, err)
	}
	services.Chosen = xslices.Map(candidates, func(c *candidate) *v1.Service { return c.service })
	s, candidates, err := r.openAndEvaluate(context.WithoutCancel(ctx), services)
	if err == nil {
		err = h.reshapeAll(ctx, s, candidates)
	}
	return errors.Join(h.failures, err)
}

// reread returns the selection as it is now, without the Services that are gone.
func (r Runner) reread(ctx context.Context, services admin.Selection) (admin.Selection, error) {
	all, err := admin.ListServices(ctx, r.Connector.Kube)
	chosen := sets.New[types.UID]()
	for _, service := range services.Chosen {
		chosen.Insert(service.UID)
	}
	return admin.Select(all, func(service *v1.Service) bool { return chosen.Has(service.UID) }), err
}
