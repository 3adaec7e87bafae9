package l4

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	computev1 "google.golang.org/api/compute/v1"

	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

const (
	zonalAffinityOff   = "ZONAL_AFFINITY_DISABLED"
	zonalAffinitySpill = "ZONAL_AFFINITY_SPILL_CROSS_ZONE"
)

func (d *differ) diffTargetPool(want TargetPool) {
	d.RequireOwnership(want.Ref)
	have := d.State.Get(want.Ref)
	if have != nil && want.SessionAffinity != "" && affinityOf(have) != want.SessionAffinity {
		d.delete(want.Ref, "its session affinity cannot change")
		have = nil
	}
	if have == nil {
		urlOf := func(vm resource.VM) string { return vm.In(d.cluster.Project).URL() }
		step := d.create(want.Ref, resource.Body{TargetPool: &computev1.TargetPool{
			Name:            want.Ref.Name,
			Description:     d.describe(want.Ref),
			SessionAffinity: string(want.SessionAffinity),
			HealthChecks:    []string{want.HealthCheck.URL()},
			Instances:       xslices.Map(want.InitialMembers.except(nil), urlOf),
		}})
		if slices.Contains(d.name.BridgePools(), want.Ref.Name) {
			step.Reason = "it serves while the target pool is replaced by one with the new session affinity"
		}
		d.changeMembers(resource.AddMembers, want.Ref, want.Members.except(want.InitialMembers))
		return
	}
	// A pool has at most one health check, and while it has none all its VMs get traffic.
	if old := healthCheckOf(have); want.HealthCheck != (resource.Ref{}) && old != want.HealthCheck {
		if old != (resource.Ref{}) {
			step := d.Add(resource.Write{Verb: resource.RemoveHealthCheck, Ref: want.Ref, Other: old},
				fmt.Sprintf("it uses %s, not %s", old, want.HealthCheck))
			d.announceIfBecomingLocal(plan.Steps{step}, d.cluster.IsShared(old))
		}
		d.Add(resource.Write{Verb: resource.AddHealthCheck, Ref: want.Ref, Other: want.HealthCheck},
			fmt.Sprintf("it lacks %s", want.HealthCheck))
	}
	if len(want.Members) > 0 {
		d.changeMembers(resource.AddMembers, want.Ref, want.Members.except(VMs(have.Members)))
		d.changeMembers(resource.RemoveMembers, want.Ref, VMs(have.Members).except(want.Members))
	}
}

func (d *differ) diffGroup(want Group) {
	if want.Management == Unmanaged || !d.RequireOwnership(want.Ref) {
		return
	}
	var have VMs
	switch o := d.State.Get(want.Ref); {
	case o != nil:
		have = VMs(o.Members)
	case want.Ref.Kind == resource.InstanceGroup:
		body := &computev1.InstanceGroup{Name: want.Ref.Name, Description: d.describe(want.Ref), Network: d.cluster.Network.URL()}
		d.create(want.Ref, resource.Body{InstanceGroup: body})
	default:
		body := &computev1.NetworkEndpointGroup{
			Name: want.Ref.Name, Description: d.describe(want.Ref), NetworkEndpointType: "GCE_VM_IP", Network: d.cluster.Network.URL(),
		}
		if want.Subnet != "" {
			body.Subnetwork = d.cluster.ref(resource.Subnetwork, want.Subnet).URL()
		}
		d.create(want.Ref, resource.Body{EndpointGroup: body})
	}
	d.changeMembers(resource.AddMembers, want.Ref, want.Members.except(have))
	if want.Management == Exact {
		d.changeMembers(resource.RemoveMembers, want.Ref, have.except(want.Members))
	}
}

func (d *differ) changeMembers(verb resource.Verb, ref resource.Ref, vms []resource.VM) {
	reason := "it lacks "
	if verb == resource.RemoveMembers {
		reason = "it should not have "
	}
	for batch := range slices.Chunk(vms, ref.Kind.MaxMembersPerCall()) {
		names := xslices.Map(batch, func(vm resource.VM) string { return vm.Name })
		step := d.Add(resource.Write{Verb: verb, Ref: ref, Members: batch}, reason+diag.List(names))
		if verb == resource.RemoveMembers {
			step.Drains, step.MemberIPs = d.State.DrainsConnections(ref), d.State.Get(ref).MemberIPs
		}
	}
}

func (d *differ) diffBackendService(want BackendService) {
	have := d.State.Get(want.Ref)
	if have == nil {
		body, _ := d.backendServicePatch(&computev1.BackendService{}, want)
		body.Name, body.Description = want.Ref.Name, d.describe(want.Ref)
		body.LoadBalancingScheme = string(d.model.Scheme)
		step := d.create(want.Ref, resource.Body{BackendService: body})
		if why := d.model.NEGNeededBy; why != "" {
			step.Announcement = diag.Infof(diag.BackendChosen, "The load balancer uses network endpoint groups because of %s.", why)
		}
		return
	}
	d.RequireOwnership(want.Ref)
	body, changes := d.backendServicePatch(have.BackendService, want)
	steps := d.update(want.Ref, resource.Body{BackendService: body}, changes)
	d.announceIfBecomingLocal(steps.Filter(swapsHealthCheck), d.cluster.IsShared(healthCheckOf(have)))
}

// swapsHealthCheck reports whether step gives an existing backend another health check.
func swapsHealthCheck(step *plan.Step) bool {
	service := step.Body.BackendService
	return step.Verb == resource.AddHealthCheck || step.Verb == resource.RemoveHealthCheck ||
		step.Verb == resource.Update && service != nil && service.HealthChecks != nil
}

// backendServicePatch returns the fields in which have differs from want.
func (d *differ) backendServicePatch(
	have *computev1.BackendService, want BackendService,
) (*computev1.BackendService, plan.Changes) {
	body := &computev1.BackendService{Fingerprint: have.Fingerprint}
	var changes plan.Changes
	if want.Protocol != "" && plan.Differs(&changes, "protocol", have.Protocol, string(want.Protocol)) {
		body.Protocol = string(want.Protocol)
	}
	if want.SessionAffinity != "" && plan.Differs(&changes, "session affinity", have.SessionAffinity, string(want.SessionAffinity)) {
		body.SessionAffinity = string(want.SessionAffinity)
	}
	checks := xslices.Map(have.HealthChecks, resource.ParseRef)
	if want.HealthCheck != (resource.Ref{}) && plan.ListDiffers(&changes, "health checks", checks, []resource.Ref{want.HealthCheck}) {
		body.HealthChecks = []string{want.HealthCheck.URL()}
	}
	if want.DrainingSeconds != nil && plan.Differs(&changes, "draining timeout", drainingSecondsOf(have), *want.DrainingSeconds) {
		body.ConnectionDraining = &computev1.ConnectionDraining{
			DrainingTimeoutSec: *want.DrainingSeconds, ForceSendFields: []string{"DrainingTimeoutSec"},
		}
	}
	switch weighted := strings.HasPrefix(have.LocalityLbPolicy, "WEIGHTED_"); {
	case want.Weighted == nil || !plan.Differs(&changes, "weighted", weighted, *want.Weighted):
	case weighted && d.model.Scheme == spec.External:
		body.LocalityLbPolicy = "MAGLEV"
	case weighted:
		body.NullFields = []string{"LocalityLbPolicy"}
	case d.model.Scheme == spec.External:
		body.LocalityLbPolicy = "WEIGHTED_MAGLEV"
	default:
		body.LocalityLbPolicy = "WEIGHTED_GCP_RENDEZVOUS"
	}
	if want.ForeignSettings != (ForeignSettings{}) {
		changes = append(changes, "it lacks settings of the backend that it replaces")
		body.LogConfig, body.ConnectionTrackingPolicy = want.Logging, want.ConnectionTracking
		body.FailoverPolicy, body.Subsetting = want.Failover, want.Subsetting
	}
	if want.LogSampleRate != nil {
		patchLogging(body, &changes, have, *want.LogSampleRate)
	}
	if want.ZonalAffinity != nil {
		patchZonalAffinity(body, &changes, have, *want.ZonalAffinity)
	}
	patchGroups(body, &changes, have, want.Groups)
	return body, changes
}

func patchZonalAffinity(body *computev1.BackendService, changes *plan.Changes, have *computev1.BackendService, on bool) {
	had, want := zonalAffinityOff, zonalAffinityOff
	if policy := have.NetworkPassThroughLbTrafficPolicy; policy != nil && policy.ZonalAffinity != nil {
		had = cmp.Or(policy.ZonalAffinity.Spillover, had)
	}
	if on {
		want = zonalAffinitySpill
	}
	if plan.Differs(changes, "zonal affinity", had, want) {
		body.NetworkPassThroughLbTrafficPolicy = &computev1.BackendServiceNetworkPassThroughLbTrafficPolicy{
			ZonalAffinity: &computev1.BackendServiceNetworkPassThroughLbTrafficPolicyZonalAffinity{Spillover: want},
		}
	}
}

// patchGroups sets the backends of body if they differ. Entries that stay keep their settings.
func patchGroups(body *computev1.BackendService, changes *plan.Changes, have *computev1.BackendService, groups []resource.Ref) {
	attached := xslices.Map(have.Backends, func(b *computev1.Backend) resource.Ref { return resource.ParseRef(b.Group) })
	if !plan.ListDiffers(changes, "backends", attached, groups) {
		return
	}
	body.ForceSendFields = []string{"Backends"}
	for _, group := range groups {
		entry := &computev1.Backend{Group: group.URL()}
		if i := slices.Index(attached, group); i >= 0 {
			entry = have.Backends[i]
		} else if group.Kind == resource.EndpointGroup {
			entry.BalancingMode = "CONNECTION"
		}
		body.Backends = append(body.Backends, entry)
	}
}

func drainingSecondsOf(service *computev1.BackendService) int64 {
	if service.ConnectionDraining == nil {
		return 0
	}
	return service.ConnectionDraining.DrainingTimeoutSec
}
