package handback

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/provider"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/gce/internal/session"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/xslices"
)

// candidate is a Service that was chosen for handback, and its plan.
type candidate struct {
	service *v1.Service
	// planner plans the load balancer that upstream would build.
	planner *l4.Service
	report  admin.Plan
}

func (c *candidate) eligible() bool { return c.report.Skipped == "" && len(c.report.Obstacles) == 0 }

func (c *candidate) cost() admin.HandbackCost {
	switch {
	case c.report.Skipped != "":
		return ""
	case !c.eligible():
		return admin.Impossible
	case c.report.Has(admin.Gap):
		return admin.WithGap
	}
	return admin.Seamless
}

func (c *candidate) addObstacles(errs ...error) {
	c.report.Obstacles = append(c.report.Obstacles, xslices.Map(errs, diag.OneLine)...)
}

func (c *candidate) obstaclef(format string, args ...any) {
	c.addObstacles(fmt.Errorf(format, args...))
}

func (c *candidate) warnf(format string, args ...any) {
	c.report.Warnings = append(c.report.Warnings, fmt.Sprintf(format, args...))
}

// reject leaves in the report only what matters to a Service that is not handed back.
func (c *candidate) reject() {
	c.report.Warnings = nil
	if len(c.report.Obstacles) > 0 && provider.HandbackInProgress(c.service) {
		c.obstaclef("its handback has begun, so the controller does nothing for it until you remove annotation %s",
			spec.HandedBackKey)
	}
}

// newCandidate makes the checks that need no plan.
func newCandidate(s *session.Session, service *v1.Service, state *resource.State) *candidate {
	unmarked := service.DeepCopy()
	resuming := provider.HandbackInProgress(service)
	if resuming {
		delete(unmarked.Annotations, string(spec.HandedBackKey))
	}
	planner, served := s.PlannerFor(unmarked)
	ours := served || resuming || slices.Contains(service.Finalizers, reconcile.Finalizer)
	c := &candidate{service: service, planner: planner, report: admin.NewPlan(service)}
	switch {
	case !ours, s.Classify(unmarked).Exclusion == reconcile.HandedBack:
		c.report.Skipped = s.SkipReason(service, nil)
	case planner.Delete || service.Spec.Type != v1.ServiceTypeLoadBalancer:
		c.obstaclef("its load balancer is due to be deleted; let the controller finish that")
	case planner.Invalid != nil:
		c.addObstacles(planner.Invalid)
	default:
		c.downgrade(state)
	}
	return c
}

// downgrade takes from the planner's Spec all that upstream cannot do.
func (c *candidate) downgrade(state *resource.State) {
	isIPv6 := func(rule *resource.Object) bool { return rule.IP.Is6() }
	servesIPv6 := slices.ContainsFunc(session.ForwardingRules(state, c.service), isIPv6)
	downgraded := c.planner.Upstream.Downgrade(c.service, *c.planner.Spec, servesIPv6)
	c.planner.Spec = downgraded.Spec
	c.addObstacles(downgraded.Obstacles...)
	for _, loss := range downgraded.Losses {
		c.warnf("It loses %s.", loss)
	}
	if spec.HasLegacyClass(c.service) {
		c.warnf("cloud-provider-gcp serves its class only with gke-service-lb-controller in --controllers.")
	}
	if spec.Paused(c.service) {
		c.obstaclef("annotation %s forbids writes; remove it", spec.PausedKey)
	}
}

// checkPlan finds what upstream would do wrong with the load balancer that p leads to.
func (c *candidate) checkPlan(in plan.Input, p plan.Plan, shown sets.Set[string]) {
	changesAddress := func(step *plan.Step) bool { return step.Disruption == plan.AddressChange }
	switch model := c.planner.Model; {
	case c.planner.Status.Elsewhere:
		c.report.Skipped = provider.LeftToIngressGCE
	case p.Refusal != nil:
		c.addObstacles(p.Refusal)
	case slices.ContainsFunc(p.Steps, changesAddress):
		c.obstaclef("its address is about to change; let the controller finish that, or undo the edit")
	case len(model.Frontends[0].Rules) != 1: // The Spec has only IPv4, so there is one frontend.
		c.obstaclef("its ports need %d forwarding rules to fit between those of other Services on the address, "+
			"and cloud-provider-gcp uses one; give it an address of its own", len(model.Frontends[0].Rules))
	default:
		placement := spec.Placement{
			Scheme: model.Scheme, Tier: model.Tier, Subnet: model.Subnet.Ref.Name, GlobalAccess: model.GlobalAccess,
		}
		c.addObstacles(c.planner.Upstream.Misreadings(c.service, placement, c.planner.Cluster.DefaultSubnet)...)
		c.checkAddress(in.State)
		c.checkNodes(in, p)
		c.checkDenyRule(in.State)
	}
	if !c.eligible() {
		return
	}
	for _, step := range p.Steps.That(resource.Delete) {
		// The planner's reasons name annotations, which nobody has changed.
		if step.Disruption == plan.Gap {
			step.Reason = "cloud-provider-gcp needs one rule of its own name and backend"
			step.Announcement = diag.Warningf(diag.TrafficInterrupted,
				"Its ports are down until the new rule exists. The address stays.")
		}
	}
	c.report.Steps = session.DescribeSteps(p.Steps, shown)
}

// checkAddress allows for upstream releasing the address that has the load balancer's name, and no other.
func (c *candidate) checkAddress(state *resource.State) {
	const notReleased = "cloud-provider-gcp will not release %s with the Service; gcelb gc finds it then."
	name, requested := c.planner.Name, c.planner.Spec.IP
	rules := session.ForwardingRules(state, c.service)
	if requested.IsValid() && len(rules) > 0 && rules[0].IP != requested {
		c.obstaclef("cloud-provider-gcp would move it to spec.loadBalancerIP; set that to %s, or remove it", rules[0].IP)
	}
	keeps := c.planner.Spec.KeepAddress || c.planner.Spec.KeepNamedAddress && requested.IsValid()
	hasPlainName := func(o *resource.Object) bool { return o.Name == string(name) }
	if keeps && len(rules) > 0 && slices.ContainsFunc(state.WithIP(resource.Address, rules[0].IP), hasPlainName) {
		c.warnf("cloud-provider-gcp keeps no address: it will release %s with the Service.", rules[0].IP)
	}
	if address := state.Get(c.planner.Model.Frontends[0].Address); address != nil && address.Address.Labels[spec.OwnerLabel] == string(name) {
		c.warnf(notReleased, address.Ref)
	}
	isOthers := func(rule *resource.Object) bool { return !name.Covers(rule.Ref) }
	for _, address := range state.NamedAfter(resource.Address, string(name)) {
		switch others := xslices.Filter(state.WithIP(resource.ForwardingRule, address.IP), isOthers); {
		case address.Name != string(name):
			c.warnf(notReleased, address.Ref)
		case len(others) > 0:
			c.obstaclef("cloud-provider-gcp would release %s, which %s also uses; move that to another address",
				address.Ref, others[0].Ref)
		}
	}
}

func (c *candidate) checkNodes(in plan.Input, p plan.Plan) {
	if slices.ContainsFunc(p.Diagnostics, func(d diag.Diagnostic) bool { return d.Code == diag.NoNodes }) {
		c.obstaclef("there is no node to send its traffic to")
	}
	if c.planner.Model.Scheme == spec.Internal && len(in.Nodes.Nodes) <= nodes.MaxEligible {
		if excluded := l4.ExcludedNodes(c.planner.Cluster, in); len(excluded) > 0 {
			c.obstaclef("cloud-provider-gcp needs every node in its own instance groups. Some nodes are not backends: %s.",
				diag.List(xslices.Map(excluded, l4.ExcludedNode.String)))
		}
	}
}

func (c *candidate) checkDenyRule(state *resource.State) {
	cluster := c.planner.Cluster
	deny := cluster.Collection(resource.Firewall, "").Ref(c.planner.Name.DenyFirewall(spec.IPv4))
	if state.Get(deny) != nil && !cluster.RemoveDenyFirewalls {
		c.warnf("It has a deny rule. Start cloud-provider-gcp with --enable-l4-deny-firewall-rollback-cleanup, " +
			"and --enable-l4-deny-firewall to keep the rule, or the rule will block all clients.")
	}
}
