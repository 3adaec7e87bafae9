package neg

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
)

// resolveMode returns "" if the Service is to have no groups, as when it has none yet and no mode would work.
func (r *resolver) resolveMode() Mode {
	if len(r.exposed) == 0 {
		return ""
	}
	mode := cmp.Or(r.Spec.Mode, r.rememberedMode(), r.workingMode())
	switch {
	case mode == "":
		r.refuse(diag.Invalidf("there is no node yet, so it is not known whether pods can be endpoints").
			WithFix("add one, or set annotation %s", spec.NEGEndpointsKey))
	case mode == Nodes && r.lacksNodePort():
		why := "the endpoints are nodes"
		if r.Spec.Mode == "" && len(r.own) == 0 {
			why = "the pods' addresses are not in the alias ranges of their VMs, so the endpoints have to be nodes"
		}
		r.refuse(diag.Invalidf("%s, and an exposed port has no node port", why).WithFix("make the Service's type NodePort"))
		if len(r.own) == 0 {
			return ""
		}
	case r.Spec.Mode == "" && r.Invalid == nil:
		r.Report(diag.Infof("NEGEndpointsChosen", "The endpoints are %s, and stay so unless annotation %s says otherwise.",
			mode, spec.NEGEndpointsKey))
	}
	return mode
}

func (r *resolver) lacksNodePort() bool {
	return slices.ContainsFunc(r.exposed, func(e exposedPort) bool {
		port := servicePort(r.service, e.Number)
		return port != nil && port.NodePort == 0
	})
}

// rememberedMode returns the mode that the Service's first group was made under, or "" if it has none.
func (r *resolver) rememberedMode() Mode {
	if len(r.own) == 0 {
		return ""
	}
	if r.Spec.unreadableMode { // It may have overridden the description, and a slip must not switch back.
		for _, group := range r.own {
			if endpoints := group.Endpoints.UnsortedList(); slices.ContainsFunc(endpoints, r.isAtNodePort) {
				return Nodes
			} else if len(endpoints) > 0 {
				return Pods
			}
		}
	}
	if descriptionOf(r.own[0]).Mode == Nodes {
		return Nodes
	}
	return Pods // ingress-gce knows no other.
}

func (r *resolver) isAtNodePort(endpoint resource.Endpoint) bool {
	return slices.ContainsFunc(r.service.Spec.Ports, func(p v1.ServicePort) bool { return int(p.NodePort) == endpoint.Port })
}

// workingMode goes by the Service's pods or, until it has some, by the nodes. It returns "" if there are neither.
func (r *resolver) workingMode() Mode {
	var unreachable bool
	for _, e := range r.exposed {
		for _, pod := range r.podsOf(e) {
			_, why := r.endpointOf(pod)
			if why == none {
				return Pods
			}
			unreachable = unreachable || why == outsideAliases || why == undeclaredHostPort
		}
	}
	known := nodes.Filter(r.Nodes.Nodes, func(node nodes.Node) bool { return !node.Unread })
	switch {
	case len(known) == 0:
		return ""
	case unreachable || !slices.ContainsFunc(known, hasAliasesForPods):
		return Nodes
	}
	return Pods
}

func hasAliasesForPods(node nodes.Node) bool {
	return len(node.Aliases) > 0 && (!node.PodRange.IsValid() || node.HasAlias(node.PodRange.Addr()))
}
