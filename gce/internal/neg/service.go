package neg

import (
	"errors"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/internal/reconcile"
)

// Service is the planner for the groups of one Service. It is for one reconcile.
type Service struct {
	Spec Spec
	// Invalid says why Spec could not be read. The groups that serve then stay, and go on following the pods.
	Invalid error
	// Memory should be that of the Service's earlier reconciles.
	Memory *Memory
	// Model and Attached are those of the last plan. Attached has the ports of the endpoints that the groups
	// still list, wanted or not.
	Model    *Model
	Attached Ports

	cluster Cluster
	request reconcile.NEGRequest
	// service is empty if it is gone.
	service *v1.Service
	// recorded counts the rejections that Memory has been told of.
	recorded int
}

// ForService returns the planner for req.
func (c Cluster) ForService(req reconcile.NEGRequest) *Service {
	s := &Service{Memory: &Memory{}, cluster: c, request: req, service: req.Service}
	if s.service == nil {
		s.service = &v1.Service{}
	}
	s.Spec, s.Invalid = Parse(s.service)
	return s
}

// Owner goes by the Service's name, as the descriptions of groups do.
func (s *Service) Owner() plan.Owner {
	return plan.Owner{Kind: plan.EndpointGroupOwner, Name: s.request.Name.String()}
}

// Plan returns what remains to be done.
func (s *Service) Plan(in plan.Input) plan.Plan {
	s.Memory.record(in.Rejected[min(s.recorded, len(in.Rejected)):], in.Now)
	s.recorded = len(in.Rejected)
	r := s.resolve(in)
	s.Model, s.Attached = r.model, r.attachedPorts()
	p := r.diff()
	p.Refusal = errors.Join(append(r.refusals, p.Refusal)...)
	return p
}
