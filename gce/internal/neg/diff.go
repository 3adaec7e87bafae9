package neg

import (
	"maps"
	"slices"
	"time"

	computev1 "google.golang.org/api/compute/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

const (
	endpointsSkipped diag.Code = "EndpointsSkipped"
	// drainPoll is how often to look, in the cache, whether a drain has ended. Ports close and groups go only then.
	drainPoll = 5 * time.Second
	// maxDetachWait is short because the backend services are other people's, and may be new or hidden from us.
	maxDetachWait = 5 * time.Second
)

// differ compares the Model with what exists. No step waits for one on another group, so no zone holds up another.
// A group takes one write at a time, in the order in which they are planned.
type differ struct {
	r *resolver
	*plan.Builder
}

func (r *resolver) diff() plan.Plan {
	d := differ{r, plan.NewBuilder(r.mayWrite)}
	d.Findings, d.Claim.Exclusive = r.Findings, sets.New(r.model.Unwanted...)
	r.Memory.forgetAllBut(r.model)
	for _, group := range r.model.Groups {
		if d.Claim.Exclusive.Insert(r.cluster.refs(group.Ref.Name)...); d.canWrite(group.Ref) {
			d.diffGroup(group)
		}
	}
	for _, ref := range r.model.Unwanted {
		if d.canWrite(ref) {
			d.remove(r.State.Get(ref))
		}
	}
	for _, step := range d.Steps {
		step.FollowsNodes = true
	}
	if slices.ContainsFunc(r.own, func(group *resource.Object) bool { return group.DrainingEndpoints.Len() > 0 }) {
		d.Recheck(drainPoll)
	}
	return d.Build()
}

func (d differ) canWrite(ref resource.Ref) bool {
	if d.r.Unreachable.Has(ref.Location) {
		d.Report(diag.Warningf(endpointsSkipped, "The endpoint groups of %s stay as they are until Compute Engine answers for it.",
			ref.Location))
	}
	return !d.r.Unreachable.Has(ref.Location)
}

func (d differ) diffGroup(want Group) {
	have := d.r.State.Get(want.Ref)
	if have == nil {
		creation := plan.Steps{d.create(want)}
		d.attach(want.Ref, want.Endpoints).WaitFor(creation)
		return
	}
	missing := sets.New(want.Endpoints...)
	var surplus []resource.Endpoint
	for endpoint := range have.Endpoints {
		if missing.Has(withoutIPv6(endpoint)) {
			missing.Delete(withoutIPv6(endpoint))
		} else {
			surplus = append(surplus, endpoint)
		}
	}
	// The address of a pod that is gone fails requests, and may soon be another's. A node goes on serving.
	stillServe := d.r.model.Mode == Nodes || slices.ContainsFunc(surplus, d.r.isAtNodePort)
	if !stillServe {
		d.detach(want.Ref, surplus)
	}
	d.attach(want.Ref, xslices.Filter(want.Endpoints, missing.Has))
	if stillServe {
		d.detach(want.Ref, surplus)
	}
}

func (d differ) create(want Group) *plan.Step {
	c := d.r.cluster
	subnet := resource.Collection{Kind: resource.Subnetwork, Project: c.Network.Project, Location: c.Region}.Ref(want.Subnet)
	step := d.Add(resource.Write{Verb: resource.Create, Ref: want.Ref, Body: resource.Body{
		EndpointGroup: &computev1.NetworkEndpointGroup{
			Name:                want.Ref.Name,
			Description:         c.describe(d.r.service, want.Port, d.r.model.Mode),
			NetworkEndpointType: resource.EndpointsWithPorts,
			Network:             c.Network.URL(),
			Subnetwork:          subnet.URL(),
		},
	}}, "it does not exist")
	step.Subject = want.Ref.Name
	step.Announcement = diag.Infof("CreatingNEG", "Creating endpoint groups %s for port %d.", want.Ref.Name, want.Port)
	return step
}

func (d differ) attach(group resource.Ref, missing []resource.Endpoint) (steps plan.Steps) {
	for _, batch := range d.r.Memory.batches(group, missing, d.r.Now, &d.Findings) {
		steps = append(steps, d.Add(resource.Write{Verb: resource.AddMembers, Ref: group, Endpoints: batch}, "it lacks "+list(batch)))
	}
	return steps
}

func (d differ) detach(group resource.Ref, surplus []resource.Endpoint) {
	slices.SortFunc(surplus, resource.Endpoint.Compare)
	for batch := range slices.Chunk(surplus, group.Kind.MaxMembersPerCall()) {
		write := resource.Write{Verb: resource.RemoveMembers, Ref: group, Endpoints: batch}
		step := d.Add(write, "it should not have "+list(batch))
		step.Drains, step.MaxWait = d.r.State.DrainsConnections(group), maxDetachWait
	}
}

// remove deletes a group, or empties it if that cannot be done yet.
func (d differ) remove(group *resource.Object) {
	users := xslices.Map(slices.Collect(d.r.State.Users(group.Ref)), (*resource.Object).String)
	slices.Sort(users)
	if len(users) == 0 && d.r.Now.Before(d.r.Memory.inUseUntil[group.Ref]) {
		users = []string{"something that cannot be listed"}
	}
	if len(users) > 0 {
		d.Report(diag.Warningf("NEGInUse", "Endpoint groups %s are no longer asked for, and stay without endpoints while they are "+
			"used by %s.", group.Name, diag.List(users)).WithFix("Take them out of that, and they are deleted."))
	}
	waits := len(users) > 0 || group.DrainingEndpoints.Len() > 0
	if waits || slices.ContainsFunc(d.r.Rejected, func(r plan.Rejection) bool { return r.Ref == group.Ref }) {
		d.detach(group.Ref, slices.Collect(maps.Keys(group.Endpoints)))
	}
	if !waits {
		step := d.Add(resource.Write{Verb: resource.Delete, Ref: group.Ref}, "it is no longer asked for")
		step.Optional, step.Subject = true, group.Name
		step.Announcement = diag.Infof("DeletingNEG", "Deleting endpoint groups %s.", group.Name)
	}
}

func list(endpoints []resource.Endpoint) string {
	return diag.List(xslices.Map(endpoints, resource.Endpoint.String))
}
