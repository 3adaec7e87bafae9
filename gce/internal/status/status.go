// Package status does the work of gcelb status: it follows a load balancer from its addresses to
// its nodes, and names the fault on the way that costs most.
package status

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/gce/internal/handback"
	"github.com/gcelb/gcelb/gce/internal/session"
	"github.com/gcelb/gcelb/internal/admin"
)

// Tracer implements Status of admin.Cloud.
type Tracer struct{ Connector *session.Connector }

// Status implements admin.Cloud.
func (tr Tracer) Status(ctx context.Context, services admin.Selection, options admin.StatusOptions) (admin.Statuses, error) {
	s, err := tr.Connector.Open(ctx, session.AsController)
	if err != nil {
		return admin.Statuses{}, err
	}
	plans, err := s.PreviewChosen(ctx, services)
	if err != nil {
		return admin.Statuses{}, err
	}
	costs, err := handback.Costs(ctx, s, services)
	if err != nil {
		return admin.Statuses{}, err
	}
	negs, err := s.PreviewNEGs(ctx, services.Chosen)
	if err != nil {
		return admin.Statuses{}, err
	}
	shared, err := readSnapshot(ctx, s, services.Chosen, negs, options)
	if err != nil {
		return admin.Statuses{}, err
	}
	statuses := make([]admin.Status, len(services.Chosen))
	report := admin.Statuses{Items: statuses, KeptAddresses: session.KeptAddresses(&s.Cluster, shared.State)}
	return report, session.ForEach(services.Chosen, func(i int, service *v1.Service) (err error) {
		name := admin.NameOf(service)
		statuses[i], err = newTrace(s, shared, service, plans[name]).run(ctx, negs[name])
		statuses[i].HandbackCost = costs[i]
		return err
	})
}
