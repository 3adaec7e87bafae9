// Package manifest reads Services from files, and works out what applying them would store.
// It needs no right to write, which even a dry run on the API server would.
package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"
	strictjson "sigs.k8s.io/json"

	"github.com/gcelb/gcelb/internal/textfile"
)

const (
	maxSize = 32 << 20
	// sampleHealthPort stands in for the port that the API server would allocate.
	sampleHealthPort = 30000
	// lastSampleNodePort and those below it do so for node ports.
	lastSampleNodePort = 32767
)

// Manifest is a Service as a file states it.
type Manifest struct {
	v1.Service
	// stated is its JSON, which tells a field that is absent from one that is empty.
	stated []byte
}

// Read returns the Services in a stream of YAML or JSON documents, lists included. It passes over other kinds.
func Read(r io.Reader) ([]Manifest, error) {
	text, err := textfile.Read(r, maxSize)
	if err != nil {
		return nil, err
	}
	var all []Manifest
	documents := utilyaml.NewYAMLOrJSONDecoder(strings.NewReader(text), len(text))
	for n := 1; ; n++ {
		var object any // As with kubectl, 80.0 thereby becomes 80.
		err := documents.Decode(&object)
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		var document []byte
		if err == nil {
			document, err = json.Marshal(object)
		}
		if err == nil {
			all, err = appendServices(all, document)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", n, err)
		}
	}
}

func appendServices(all []Manifest, document []byte) ([]Manifest, error) {
	var object struct {
		APIVersion, Kind string
		Items            []json.RawMessage
	}
	err := json.Unmarshal(document, &object)
	switch {
	case err != nil:
		return nil, errors.New("it is not a Kubernetes object")
	case object.Kind == "List":
		for _, item := range object.Items {
			if all, err = appendServices(all, item); err != nil {
				return nil, err
			}
		}
	case object.Kind == "ServiceList" && object.APIVersion == "v1": // Its items need not state their kind.
		for _, item := range object.Items {
			if all, err = appendService(all, item); err != nil {
				return nil, err
			}
		}
	case object.Kind == "Service" && object.APIVersion == "v1":
		return appendService(all, document)
	case strings.EqualFold(object.Kind, "Service") && !strings.Contains(object.APIVersion, "/"):
		// Only a kind of another API group, such as Knative's Service, may be passed over.
		return nil, errors.New(`a Service needs exactly "apiVersion: v1" and "kind: Service"`)
	case object.APIVersion == "v1" && !scheme.Scheme.Recognizes(v1.SchemeGroupVersion.WithKind(object.Kind)):
		return nil, fmt.Errorf("v1 has no kind %.80q; check its spelling", object.Kind)
	}
	return all, nil
}

func appendService(all []Manifest, document []byte) ([]Manifest, error) {
	// A misspelt field, such as that of the source ranges, must not be planned as absent.
	m := Manifest{stated: document}
	mistakes, err := strictjson.UnmarshalStrict(document, &m.Service)
	if err = errors.Join(err, errors.Join(mistakes...)); err != nil {
		return nil, err
	}
	if err := validate(&m.Service); err != nil {
		return nil, err
	}
	return append(all, m), nil
}

// validate refuses those mistakes that the API server would, and that a plan would otherwise hide.
func validate(service *v1.Service) error {
	if service.Name == "" {
		return errors.New("the Service has no metadata.name")
	}
	if len(validation.IsDNS1123Label(service.Name)) > 0 {
		return fmt.Errorf("metadata.name is %.80q; it must be at most 63 lower-case letters, digits and dashes", service.Name)
	}
	spec := service.Spec
	errs := []error{
		oneOf("spec.type", spec.Type,
			v1.ServiceTypeLoadBalancer, v1.ServiceTypeClusterIP, v1.ServiceTypeNodePort, v1.ServiceTypeExternalName),
		oneOf("spec.externalTrafficPolicy", spec.ExternalTrafficPolicy,
			v1.ServiceExternalTrafficPolicyCluster, v1.ServiceExternalTrafficPolicyLocal),
		oneOf("spec.sessionAffinity", spec.SessionAffinity, v1.ServiceAffinityNone, v1.ServiceAffinityClientIP),
		oneOf("spec.ipFamilyPolicy", ptr.Deref(spec.IPFamilyPolicy, ""),
			v1.IPFamilyPolicySingleStack, v1.IPFamilyPolicyPreferDualStack, v1.IPFamilyPolicyRequireDualStack),
	}
	for _, family := range spec.IPFamilies {
		errs = append(errs, oneOf("an entry of spec.ipFamilies", family, v1.IPv4Protocol, v1.IPv6Protocol))
	}
	for _, port := range spec.Ports {
		errs = append(errs, oneOf("a port's protocol", port.Protocol, v1.ProtocolTCP, v1.ProtocolUDP, v1.ProtocolSCTP))
	}
	return errors.Join(errs...)
}

func oneOf[T ~string](field string, value T, allowed ...T) error {
	if value == "" || slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("%s is %.80q; it must be one of %v", field, value, allowed)
}

// Create returns the Service that m would create. nth tells the new Services of one plan apart.
func (m Manifest) Create(nth int) *v1.Service {
	service := m.DeepCopy()
	service.UID, service.Finalizers, service.Status = types.UID(fmt.Sprintf("<new%d>", nth)), nil, v1.ServiceStatus{}
	return withDefaults(service)
}

// Apply returns live as kubectl apply would leave it, except that the ports are always the manifest's.
func (m Manifest) Apply(live *v1.Service) (*v1.Service, error) {
	merged, err := m.merge(live)
	if err != nil {
		return nil, err
	}
	service := &v1.Service{}
	if err := json.Unmarshal(merged, service); err != nil {
		return nil, err
	}
	service.Namespace, service.UID, service.Status = live.Namespace, live.UID, live.Status
	service.Spec.Ports = slices.Clone(m.Spec.Ports)
	for i, port := range service.Spec.Ports { // The API server keeps the node port of each name.
		j := slices.IndexFunc(live.Spec.Ports, func(old v1.ServicePort) bool { return old.Name == port.Name })
		if j >= 0 && getsNodePorts(service) {
			service.Spec.Ports[i].NodePort = cmp.Or(port.NodePort, live.Spec.Ports[j].NodePort)
		}
	}
	if service.Spec.Type == v1.ServiceTypeLoadBalancer && live.Spec.Type == v1.ServiceTypeLoadBalancer &&
		!ptr.Equal(service.Spec.LoadBalancerClass, live.Spec.LoadBalancerClass) {
		return nil, errors.New("spec.loadBalancerClass cannot change; delete the Service first")
	}
	return withDefaults(service), nil
}

// merge makes the three-way merge of the last applied manifest, this one and live.
func (m Manifest) merge(live *v1.Service) ([]byte, error) {
	current, err := json.Marshal(live)
	if err != nil {
		return nil, err
	}
	schema, err := strategicpatch.NewPatchMetaFromStruct(live)
	if err != nil {
		return nil, err
	}
	// kubectl always states an annotation. Without one, dropping the file's last would drop everyone's.
	stated, err := strategicpatch.StrategicMergePatch(m.stated, []byte(`{"metadata":{"annotations":{}}}`), live)
	if err != nil {
		return nil, err
	}
	patch, err := strategicpatch.CreateThreeWayMergePatch([]byte(live.Annotations[v1.LastAppliedConfigAnnotation]), stated, current, schema, true)
	if err != nil {
		return nil, err
	}
	return strategicpatch.StrategicMergePatchUsingLookupPatchMeta(current, patch, schema)
}

func getsNodePorts(service *v1.Service) bool {
	allocates := ptr.Deref(service.Spec.AllocateLoadBalancerNodePorts, true)
	return service.Spec.Type == v1.ServiceTypeNodePort || service.Spec.Type == v1.ServiceTypeLoadBalancer && allocates
}

// withDefaults fills in what the API server would, as far as a load balancer depends on it.
func withDefaults(service *v1.Service) *v1.Service {
	spec := &service.Spec
	spec.Type = cmp.Or(spec.Type, v1.ServiceTypeClusterIP)
	if spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal {
		spec.HealthCheckNodePort = cmp.Or(spec.HealthCheckNodePort, sampleHealthPort)
	}
	for i := range spec.Ports {
		if getsNodePorts(service) {
			spec.Ports[i].NodePort = cmp.Or(spec.Ports[i].NodePort, int32(lastSampleNodePort-i))
		}
	}
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []v1.IPFamily{v1.IPv4Protocol}
	}
	switch ptr.Deref(spec.IPFamilyPolicy, "") {
	case v1.IPFamilyPolicySingleStack:
		spec.IPFamilies = spec.IPFamilies[:1]
	case v1.IPFamilyPolicyRequireDualStack:
		for _, family := range []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol} {
			if !slices.Contains(spec.IPFamilies, family) {
				spec.IPFamilies = append(spec.IPFamilies, family)
			}
		}
	default: // Whether a Service that prefers dual stack gets it depends on the cluster.
	}
	return service
}
