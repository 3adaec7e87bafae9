package doctor

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/session"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/reconcile"
)

// serviceProblem is what some Services have in common. The zero value is none.
type serviceProblem struct{ finding, fix string }

var unservedFindings = map[session.Unserved]string{
	session.Abandoned:        "gcelb no longer serves these, so their load balancers follow no edit or node",
	session.MisspeltClass:    "these have no address, and a class that is nearly gcelb's",
	session.AwaitsIngressGCE: "these are left to ingress-gce, which has not taken them",
	session.Unclassed:        "these have no address, and gcelb does not serve them",
}

func (c *checker) checkServices(ctx context.Context, s *session.Session) error {
	services, err := admin.ListServices(ctx, c.Kube)
	if err != nil {
		return err
	}
	plans, err := s.PreviewChosen(ctx, admin.Selection{Chosen: services})
	if err != nil {
		return err
	}
	var problems []serviceProblem
	names := map[serviceProblem][]string{}
	for _, service := range services {
		name := admin.NameOf(service)
		if problem := c.problemOf(s, service, plans[name]); problem != (serviceProblem{}) {
			if names[problem] == nil {
				problems = append(problems, problem)
			}
			names[problem] = append(names[problem], name.String())
		}
	}
	for _, problem := range problems {
		c.add(topicServices, admin.Warn, problem.finding+": "+diag.List(names[problem]), problem.fix)
	}
	if len(problems) == 0 {
		c.passf(topicServices, "%d to serve, and none is blocked", len(plans))
	}
	return c.checkNEGs(ctx, s, services)
}

// problemOf is given a nil p if the Service is not ours.
func (c *checker) problemOf(s *session.Session, service *v1.Service, p *session.Preview) serviceProblem {
	if unserved, fix := s.WhyUnserved(service, p); unserved != session.MayBeServed {
		return serviceProblem{unservedFindings[unserved], fix}
	}
	class := s.Classify(service)
	upstreams := eligible.Service(service) && !spec.HeldByIngressGCE(service) &&
		(service.Spec.LoadBalancerClass == nil || spec.HasLegacyClass(service))
	const noController = "gcelb does not serve these, and no other service controller was found"
	switch {
	case p != nil && p.Refusal != nil:
		return serviceProblem{"these cannot get what they ask for", "run gcelb plan -A, which says why"}
	case p != nil, !upstreams, c.controllers.Services:
		return serviceProblem{}
	case class.Exclusion == reconcile.HandedBack:
		return serviceProblem{noController, "start cloud-provider-gcp, or remove annotation " + string(spec.HandedBackKey)}
	}
	return serviceProblem{noController, "start cloud-provider-gcp, or start gcelb's controller with --serve-unclassed"}
}
