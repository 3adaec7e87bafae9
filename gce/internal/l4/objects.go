package l4

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/resource"
)

// This file reads the fields of existing resources, whoever owns them.

// subnetOf returns the subnet of a forwarding rule or an address, or the zero Ref.
func subnetOf(o *resource.Object) resource.Ref {
	if o.Address != nil {
		return resource.ParseRef(o.Address.Subnetwork)
	}
	return resource.ParseRef(o.ForwardingRule.Subnetwork)
}

// placementOf returns the placement of a forwarding rule or an address.
func placementOf(o *resource.Object) spec.Placement {
	if a := o.Address; a != nil {
		return spec.Placement{
			Scheme: cmp.Or(spec.Scheme(a.AddressType), spec.External),
			Tier:   cmp.Or(spec.Tier(a.NetworkTier), spec.Premium),
			Subnet: subnetOf(o).Name,
		}
	}
	rule := o.ForwardingRule
	return spec.Placement{
		Scheme:       cmp.Or(spec.Scheme(rule.LoadBalancingScheme), spec.External),
		Tier:         cmp.Or(spec.Tier(rule.NetworkTier), spec.Premium),
		Subnet:       subnetOf(o).Name,
		GlobalAccess: rule.AllowGlobalAccess,
	}
}

func schemeOfBackend(o *resource.Object) spec.Scheme {
	if o.TargetPool != nil {
		return spec.External
	}
	return cmp.Or(spec.Scheme(o.BackendService.LoadBalancingScheme), spec.External)
}

// kindOfBackend returns "" for an internal backend service without groups, which could be of either kind.
func kindOfBackend(o *resource.Object) spec.Backend {
	switch groups := groupsOf(o); {
	case o.TargetPool != nil, len(groups) > 0 && groups[0].Kind != resource.EndpointGroup:
		return spec.Classic
	case len(groups) > 0, schemeOfBackend(o) == spec.External:
		return spec.NEG
	}
	return ""
}

func groupsOf(backend *resource.Object) []resource.Ref {
	return slices.DeleteFunc(slices.Clone(backend.Uses), func(ref resource.Ref) bool { return !ref.Kind.IsGroup() })
}

func isHealthCheck(ref resource.Ref) bool {
	return ref.Kind == resource.HTTPHealthCheck || ref.Kind == resource.HealthCheck || ref.Kind == resource.RegionHealthCheck
}

// healthCheckOf returns the health check of a target pool or backend service, or the zero Ref.
func healthCheckOf(backend *resource.Object) resource.Ref {
	if i := slices.IndexFunc(backend.Uses, isHealthCheck); i >= 0 {
		return backend.Uses[i]
	}
	return resource.Ref{}
}

func isBackend(ref resource.Ref) bool {
	return ref.Kind == resource.TargetPool || ref.Kind == resource.BackendService
}

func isInternalRule(o *resource.Object) bool {
	return o != nil && o.ForwardingRule != nil && placementOf(o).Scheme == spec.Internal
}

func affinityOf(pool *resource.Object) Affinity {
	return cmp.Or(Affinity(pool.TargetPool.SessionAffinity), noAffinity)
}

func membersOf(objects []*resource.Object) sets.Set[resource.VM] {
	members := sets.New[resource.VM]()
	for _, o := range objects {
		members = members.Union(o.Members)
	}
	return members
}

// BackendVMs returns the VMs of target pools and backend services, as far as their groups' members are known.
func BackendVMs(state *resource.State, backends ...*resource.Object) sets.Set[resource.VM] {
	vms := sets.New[resource.VM]()
	for _, backend := range backends {
		vms = vms.Union(backend.Members)
		for _, ref := range groupsOf(backend) {
			if group := state.Get(ref); group != nil {
				vms = vms.Union(group.Members)
			}
		}
	}
	return vms
}

// SecurityPolicyOf returns the zero Ref for a target pool or backend service that has no policy, or is nil.
func SecurityPolicyOf(backend *resource.Object) resource.Ref {
	switch {
	case backend == nil:
		return resource.Ref{}
	case backend.TargetPool != nil:
		return resource.ParseRef(backend.TargetPool.SecurityPolicy)
	}
	return resource.ParseRef(backend.BackendService.SecurityPolicy)
}
