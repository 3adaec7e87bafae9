package status

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/neg"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/gce/internal/session"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/xslices"
)

// negPort is a port of a Service with its standalone NEGs.
type negPort struct {
	number int32
	// plan is that of all the Service's NEGs.
	plan *session.NEGPreview
	// groups are those that exist, and wanted counts the endpoints that they should have.
	groups    []*resource.Object
	wanted    int
	endpoints []negEndpoint
}

// negEndpoint is an endpoint that a group has.
type negEndpoint struct {
	resource.Endpoint
	group  *resource.Object
	health resource.Health
}

func (p *negPort) withHealth(health resource.Health) []negEndpoint {
	return xslices.Filter(p.endpoints, func(e negEndpoint) bool { return e.health == health })
}

var endpointHealths = map[resource.Health]admin.Health{
	resource.NotProbed: admin.Unknown, resource.Unhealthy: admin.Unhealthy, resource.Healthy: admin.Healthy,
}

// followNEGs adds the Service's standalone NEGs to its status. diagnose has seen to its passthrough load balancer.
func (t *trace) followNEGs(ctx context.Context, p *session.NEGPreview) error {
	t.status.Warnings = append(t.status.Warnings, p.Warnings()...)
	if !session.WantsNEGs(t.service) {
		return nil
	}
	byNumber := map[int32]*negPort{}
	for _, want := range p.Model.Groups {
		port := cmp.Or(byNumber[want.Port], &negPort{number: want.Port, plan: p})
		byNumber[want.Port] = port
		port.wanted += len(want.Endpoints)
		if group := t.State.Get(want.Ref); group != nil {
			if err := t.addGroup(ctx, port, group, p.Model.Mode); err != nil {
				return err
			}
		}
	}
	var faults []fault
	for _, number := range slices.Sorted(maps.Keys(byNumber)) {
		faults = append(faults, firstFault(byNumber[number], t.checkEndpoints, t.checkUsers, t.checkEndpointProbes, t.checkProxies))
	}
	t.addVerdict(verdictOnNEGs(faults, p))
	return nil
}

func (t *trace) addGroup(ctx context.Context, port *negPort, group *resource.Object, mode neg.Mode) error {
	health, err := t.client.EndpointHealth(ctx, group.Ref)
	if err != nil {
		return err
	}
	report := admin.NEG{Name: group.Name, Zone: group.Location, Port: port.number, Mode: string(mode)}
	report.UsedBy = xslices.Map(t.usersOf(group), (*resource.Object).String)
	for _, e := range slices.SortedFunc(maps.Keys(group.Endpoints), resource.Endpoint.Compare) {
		port.endpoints = append(port.endpoints, negEndpoint{e, group, health[e]})
		report.Endpoints = append(report.Endpoints, admin.Endpoint{
			Address: netip.AddrPortFrom(cmp.Or(e.IP, e.IPv6), uint16(e.Port)).String(), VM: e.VM.Name, Health: endpointHealths[health[e]],
		})
	}
	port.groups, t.status.NEGs = append(port.groups, group), append(t.status.NEGs, report)
	return nil
}

// usersOf returns the backend services that have any of groups.
func (t *trace) usersOf(groups ...*resource.Object) []*resource.Object {
	users := sets.New[*resource.Object]()
	for _, group := range groups {
		users.Insert(slices.Collect(t.State.Users(group.Ref))...)
	}
	return slices.SortedFunc(maps.Keys(users), func(a, b *resource.Object) int { return a.Compare(b.Ref) })
}

// verdictOnNEGs returns the worst of the ports' faults, which is fatal only if all are.
func verdictOnNEGs(faults []fault, p *session.NEGPreview) fault {
	if len(faults) == 0 {
		return fatalf(admin.NotReconciled, "It has no NEG. %s", whyNEGsLag(p))
	}
	worst := worstOf(faults)
	if worst.reason == "" {
		return checkNEGsReconciled(p)
	}
	worst.fatal = allFatal(faults)
	return worst
}

// addVerdict combines that on the NEGs with the one on the passthrough load balancer, if there is any.
func (t *trace) addVerdict(f fault) {
	status, state := &t.status, f.state()
	hasOwn := t.service.Spec.Type == v1.ServiceTypeLoadBalancer && status.State != admin.Elsewhere || len(t.frontends) > 0
	if !hasOwn || status.Reason == "" {
		status.Reason, status.Cause = f.reason, f.cause(nil)
	}
	switch {
	case !hasOwn:
		status.State, status.Skipped = state, ""
	case status.State != state:
		status.State = admin.Degraded
	}
}
