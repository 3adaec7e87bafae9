package neg

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
)

// Mode says what the endpoints of a Service's groups are.
type Mode string

const (
	// Pods are reached at their own addresses and target ports.
	Pods Mode = "pods"
	// Nodes are reached at the Service's node ports.
	Nodes Mode = "nodes"
)

// allZones stands for the zones of the region in Spec.Zones.
const allZones = "*"

// Spec is what a Service asks for, validated. It knows nothing of the cloud.
type Spec struct {
	// Ports are sorted by number.
	Ports []Port
	// Zones get groups even if they have no nodes.
	Zones []string
	// Mode is empty if the Service leaves the choice to us.
	Mode Mode
	// Ingress is set if ingress-gce may keep groups for the Service's other ports.
	Ingress bool

	// unreadableMode and unreadableZones are set if those settings are there, and wrong.
	unreadableMode, unreadableZones bool
}

// Port is a port of the Service that gets groups.
type Port struct {
	Number int32
	// Name is the one that was chosen for its groups, or empty.
	Name string
}

// Parse reads what service asks for. If it returns an error, the Spec has no Ports.
func Parse(service *v1.Service) (Spec, error) {
	text, asks := service.Annotations[reconcile.NEGAnnotation]
	if !asks {
		return Spec{}, nil
	}
	var s Spec
	modeErr := s.parseMode(service)
	// Unknown keys are ignored, as on GKE.
	var annotation struct {
		Ingress      bool `json:"ingress"`
		ExposedPorts map[int32]struct {
			Name string `json:"name"`
		} `json:"exposed_ports"`
		Zones json.RawMessage `json:"zones"`
	}
	if err := json.Unmarshal([]byte(text), &annotation); err != nil {
		s.Ingress = true // It may be meant, and its groups are not ours to delete.
		return s, errors.Join(modeErr, diag.Invalidf("annotation %s cannot be read: %.200s", reconcile.NEGAnnotation, err).
			WithFix(`write JSON such as {"exposed_ports": {"80": {}}}`))
	}
	if s.Ingress = annotation.Ingress; len(annotation.ExposedPorts) == 0 {
		return s, nil
	}
	if len(annotation.Zones) > 0 && json.Unmarshal(annotation.Zones, &s.Zones) != nil {
		s.Zones, s.unreadableZones = nil, true
	}
	for _, number := range slices.Sorted(maps.Keys(annotation.ExposedPorts)) {
		s.Ports = append(s.Ports, Port{number, annotation.ExposedPorts[number].Name})
	}
	err := errors.Join(modeErr, s.check(service))
	if err != nil {
		s.Ports = nil
	}
	return s, err
}

func (s *Spec) parseMode(service *v1.Service) error {
	text, set := service.Annotations[string(spec.NEGEndpointsKey)]
	switch mode := Mode(strings.ToLower(strings.TrimSpace(text))); {
	case mode == Pods, mode == Nodes:
		s.Mode = mode
	case set:
		s.unreadableMode = true
		return diag.Invalidf("annotation %s is %.80q; it must be %s or %s", spec.NEGEndpointsKey, text, Pods, Nodes)
	}
	return nil
}

// check returns the first mistake in the ports.
func (s *Spec) check(service *v1.Service) error {
	const key = reconcile.NEGAnnotation
	if families := service.Spec.IPFamilies; len(families) > 0 && !slices.Contains(families, v1.IPv4Protocol) {
		return diag.Invalidf("annotation %s needs IPv4 endpoints", key).WithFix("add IPv4 to spec.ipFamilies")
	}
	named := map[string]int32{}
	for _, port := range s.Ports {
		earlier, repeated := named[port.Name]
		switch {
		case servicePort(service, port.Number) == nil:
			return diag.Invalidf("annotation %s exposes port %d, which is no TCP port in spec.ports", key, port.Number).
				WithFix("give the Service's port, not its target port")
		case port.Name == "":
		case !spec.IsResourceName(port.Name):
			return diag.Invalidf("annotation %s has the name %.80q", key, port.Name).
				WithFix("use at most 63 lower-case letters, digits and dashes, start with a letter, and end with no dash")
		case s.Ingress:
			return diag.Invalidf(`annotation %s has both a name and "ingress": true`, key).WithFix("remove one of them")
		case repeated:
			return diag.Invalidf("annotation %s gives ports %d and %d the same name", key, earlier, port.Number).
				WithFix("give each its own")
		}
		named[port.Name] = port.Number
	}
	return nil
}

// servicePort returns the TCP port of that number, or nil. The proxies speak only TCP to their backends.
func servicePort(service *v1.Service, number int32) *v1.ServicePort {
	for i, port := range service.Spec.Ports {
		if port.Port == number && isTCP(port.Protocol) {
			return &service.Spec.Ports[i]
		}
	}
	return nil
}

func isTCP(protocol v1.Protocol) bool { return cmp.Or(protocol, v1.ProtocolTCP) == v1.ProtocolTCP }
