package l4

import (
	"errors"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/firewall"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
)

// This file has what the Service's condition needs to know of a plan.

// reshapes reports whether step does more than to clean up or to follow the nodes.
func (e *existing) reshapes(step *plan.Step) bool {
	switch {
	case step.Optional, step.ChangesMembers(), step.Ref.Kind.IsGroup():
		return false
	case step.Ref.Kind == resource.Firewall && e.isDenyRule(step):
		return false // It follows the flags and the neighbors on the address, and admits nobody.
	case step.Verb != resource.Update:
		return true
	case step.Body.Firewall != nil:
		have, want := e.State.Get(step.Ref).Firewall, *step.Body.Firewall
		want.TargetTags, want.Priority = have.TargetTags, have.Priority
		return len(firewall.Changes(have, &want)) > 0
	case step.Body.BackendService != nil:
		patch := *step.Body.BackendService
		patch.Fingerprint, patch.Backends, patch.ForceSendFields = "", nil, nil
		return !reflect.ValueOf(patch).IsZero()
	}
	return true
}

func (e *existing) isDenyRule(step *plan.Step) bool {
	return slices.ContainsFunc(spec.AllFamilies(), func(family spec.Family) bool { return step.Ref.Name == e.name.DenyFirewall(family) })
}

// WithoutNodes returns the VMs of each target of the last plan that has none of the nodes which may be backends.
// It leaves out a target with a group whose members are not known.
func (s *Service) WithoutNodes(in plan.Input) (vms []sets.Set[resource.VM]) {
	isUnknown := func(ref resource.Ref) bool {
		group := in.State.Get(ref)
		return group == nil || group.Members == nil && group.Size() > 0
	}
	for _, ref := range s.Model.targets() {
		target := in.State.Get(ref)
		if target == nil || slices.ContainsFunc(groupsOf(target), isUnknown) {
			continue
		}
		holders := []*resource.Object{target}
		for _, group := range groupsOf(target) {
			holders = append(holders, in.State.Get(group))
		}
		isBackend := func(node nodes.Node) bool {
			return slices.ContainsFunc(holders, func(o *resource.Object) bool { return o.Members.Has(node.VM) })
		}
		if !slices.ContainsFunc(in.Nodes.Nodes, isBackend) {
			vms = append(vms, BackendVMs(in.State, target))
		}
	}
	return vms
}

func statusOf(e *existing, m *Model, steps plan.Steps) Status {
	reshapes := func(step *plan.Step) bool { return e.reshapes(step) && !e.returnsFromBridge(m, step) }
	status := Status{Serving: true, Reshaping: slices.ContainsFunc(steps, reshapes)}
	if len(m.TargetPools) > 0 {
		status.Backend = m.TargetPools[0].Ref
	} else {
		status.Backend = m.BackendServices[0].Ref
	}
	// Until a backend has the desired health check, its probes may not be admitted on a new address.
	swapsCheck := len(steps.Filter(swapsHealthCheck)) > 0
	for _, f := range m.Frontends {
		missing := slices.Concat(
			steps.On(f.ruleRefs()...).That(resource.Create),
			steps.On(m.firewallRefs(f.Family, AdmitClients, AdmitProbes, DenyTheRest)...))
		published := e.publishedIP(f.Family)
		if len(missing)+len(f.Waiting) == 0 && !f.AwaitsDenyRule && (published == f.IP || !swapsCheck) {
			status.Addresses = append(status.Addresses, f.IP)
			continue
		}
		status.Serving = false
		if published.IsValid() && (published == f.IP || e.holds(published)) {
			status.Addresses = append(status.Addresses, published)
		}
		for _, wait := range f.Waiting {
			status.WaitingFor = append(status.WaitingFor, wait.Service)
			status.Waiting = errors.Join(status.Waiting, diag.Errorf(diag.ResourceConflict,
				"waiting for Service %.200q to give up %s of address %s", wait.Service, wait.Ports.InWords(wait.Protocol), f.IP))
		}
	}
	return status
}
