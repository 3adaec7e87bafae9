package status

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/gce/internal/session"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/xslices"
)

// trace follows one load balancer from its addresses to its nodes.
type trace struct {
	*snapshot
	service *v1.Service
	spec    *spec.Spec
	// plan is nil if the Service is not ours.
	plan        *session.Preview
	unserved    session.Unserved
	unservedFix string

	endpoints []endpoint
	// readyPods counts them by the name of their Node.
	readyPods map[string]int
	frontends []*frontend

	status admin.Status
}

// newTrace is given a nil p if the Service is not ours.
func newTrace(s *session.Session, shared *snapshot, service *v1.Service, p *session.Preview) *trace {
	t := &trace{snapshot: shared, service: service, plan: p}
	t.spec, _ = spec.Parse(service, spec.Defaults{}) // The plan has the error, and the rest is still what is asked for.
	t.status.Skipped = s.SkipReason(service, p)
	t.unserved, t.unservedFix = s.WhyUnserved(service, p)
	t.readEndpoints(s.EndpointSlices[admin.NameOf(service)])
	return t
}

// run is given a nil negs if the Service has no standalone NEGs.
func (t *trace) run(ctx context.Context, negs *session.NEGPreview) (admin.Status, error) {
	err := t.follow(ctx)
	if err != nil {
		return admin.Status{}, err
	}
	t.diagnose()
	if negs != nil {
		err = t.followNEGs(ctx, negs)
	}
	return t.status, err
}

// frontend is a forwarding rule, with the VMs that it leads to.
type frontend struct {
	rule *resource.Object
	// probedPort is zero if the backend has no health check that we can read.
	probedPort int
	members    []member
}

// member is a VM behind a forwarding rule, which may have been deleted.
type member struct {
	vmInfo
	health admin.Health
}

func (r *frontend) running() []member {
	return xslices.Filter(r.members, func(m member) bool { return m.running })
}

func (r *frontend) withHealth(health admin.Health) []member {
	return xslices.Filter(r.running(), func(m member) bool { return m.health == health })
}

// receiving returns the VMs that get new connections. When none is healthy, Compute Engine uses them all.
func (r *frontend) receiving() []member {
	if healthy := r.withHealth(admin.Healthy); len(healthy) > 0 {
		return healthy
	}
	return r.running()
}

func namesOf(members []member) string {
	return diag.List(xslices.Map(members, func(m member) string { return m.vm.Name }))
}

func (t *trace) follow(ctx context.Context) error {
	t.status.Service = admin.NameOf(t.service)
	if t.status.Skipped == "" {
		t.status.Warnings, t.status.Notes = t.plan.Messages(diag.Warning), t.plan.Messages(diag.Note)
	}
	t.status.Policy = string(t.service.Spec.ExternalTrafficPolicy)
	if condition := meta.FindStatusCondition(t.service.Status.Conditions, reconcile.ReadyCondition); condition != nil {
		t.status.Condition = condition.Reason
	}
	rules := session.ForwardingRules(t.State, t.service)
	slices.SortStableFunc(rules, func(a, b *resource.Object) int { return a.IP.Compare(b.IP) })
	probes := map[resource.Ref][]compute.Probe{}
	for i, rule := range rules {
		if _, asked := probes[rule.Target()]; !asked {
			var err error
			if probes[rule.Target()], err = t.probe(ctx, t.State.Get(rule.Target())); err != nil {
				return err
			}
		}
		if i == 0 || rule.IP != rules[i-1].IP {
			t.status.Addresses = append(t.status.Addresses, t.address(rule.IP))
		}
		address := &t.status.Addresses[len(t.status.Addresses)-1]
		r := &frontend{rule: rule}
		t.frontends = append(t.frontends, r)
		address.Rules = append(address.Rules, admin.ForwardingRule{
			Name:    rule.Name,
			Ports:   string(rule.Protocol()) + " " + rule.Ports().String(),
			Backend: t.backend(r, probes[rule.Target()]),
		})
		t.status.Scheme = strings.ToLower(cmp.Or(rule.ForwardingRule.LoadBalancingScheme, string(spec.External)))
		t.status.GlobalAccess = rule.ForwardingRule.AllowGlobalAccess
	}
	t.status.Firewalls = t.listFirewalls()
	t.noteSecurityPolicies()
	return nil
}

// noteSecurityPolicies names what may drop packets before they reach the parts that the trace judges.
func (t *trace) noteSecurityPolicies() {
	for _, r := range t.frontends {
		policy := l4.SecurityPolicyOf(t.State.Get(r.rule.Target()))
		note := fmt.Sprintf("Cloud Armor's %s filters its clients. The rules of that policy were not checked.", policy)
		if policy != (resource.Ref{}) && !slices.Contains(t.status.Notes, note) {
			t.status.Notes = append(t.status.Notes, note)
		}
	}
}

func (t *trace) address(ip netip.Addr) admin.Address {
	address := admin.Address{IP: ip.String()}
	if reservations := t.State.WithIP(resource.Address, ip); len(reservations) > 0 {
		address.Reservation = reservations[0].Name
	}
	return address
}

// members returns the VMs behind backend, starting with those that run pods.
func (t *trace) members(backend *resource.Object) []resource.VM {
	return slices.SortedFunc(maps.Keys(l4.BackendVMs(t.State, backend)), func(a, b resource.VM) int {
		return cmp.Or(t.podsOn(b)-t.podsOn(a), a.Compare(b))
	})
}

func (t *trace) podsOn(vm resource.VM) int { return t.readyPods[t.vmInfo(vm).nodeName()] }

// probe asks for the health of a backend service's groups, or of a sample of a pool, which takes a call for each VM.
func (t *trace) probe(ctx context.Context, backend *resource.Object) ([]compute.Probe, error) {
	if backend == nil {
		return nil, nil
	}
	members := session.Groups(backend)
	if backend.TargetPool != nil {
		vms := xslices.Filter(t.members(backend), func(vm resource.VM) bool { return t.vmInfo(vm).exists })
		for _, vm := range vms[:min(len(vms), t.Sample)] {
			members = append(members, vm.In(t.Cluster.Project))
		}
	}
	return session.Probes(ctx, t.client, backend.Ref, members)
}

// backend describes the backend of r, and fills in the rest of r from it.
func (t *trace) backend(r *frontend, probes []compute.Probe) admin.Backend {
	rule := r.rule
	report, backend := admin.Backend{Resource: rule.Target().String()}, t.State.Get(rule.Target())
	if backend == nil {
		return report
	}
	for _, ref := range backend.Uses {
		switch check := t.State.Get(ref); {
		case check == nil:
		case check.HTTPHealthCheck != nil:
			report.HealthCheck, report.HealthCheckPort = ref.String(), check.HTTPHealthCheck.Port
		case check.HealthCheck != nil && check.HealthCheck.HttpHealthCheck != nil:
			report.HealthCheck, report.HealthCheckPort = ref.String(), check.HealthCheck.HttpHealthCheck.Port
		}
	}
	r.probedPort = int(report.HealthCheckPort)
	health := healthAt(rule.IP, probes)
	for _, vm := range t.members(backend) {
		node := admin.Node{Name: vm.Name, Health: cmp.Or(health[vm], admin.Unknown), ReadyPods: t.podsOn(vm)}
		info := t.vmInfo(vm)
		node.Leaving = leavingSign(info.node)
		r.members = append(r.members, member{info, node.Health})
		report.Nodes = append(report.Nodes, node)
	}
	return report
}

// healthAt prefers the probes of ip to those of the backend's other addresses.
func healthAt(ip netip.Addr, probes []compute.Probe) map[resource.VM]admin.Health {
	health := map[resource.VM]admin.Health{}
	for _, probe := range probes {
		if probe.IP == ip || health[probe.VM] == "" {
			if health[probe.VM] = admin.Unhealthy; probe.Healthy {
				health[probe.VM] = admin.Healthy
			}
		}
	}
	return health
}
