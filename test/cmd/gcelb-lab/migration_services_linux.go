package main

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	compute "google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/gcelb/gcelb/test/lab"
	"github.com/gcelb/gcelb/test/lab/network"
)

const (
	typeAnnotation = "networking.gke.io/load-balancer-type"
	podPort        = 8080
)

// balancer is a Service of the migration, and its load balancer.
type balancer struct {
	*corev1.Service
	client *network.Host
	// address is the one at which it last served.
	address netip.Addr
	// reshaped load balancers have a shape that only gcelb builds, so their handback may need a gap.
	reshaped bool
	// plannedGap is what gcelb handback --dry-run said.
	plannedGap bool
}

func (b *balancer) target(port corev1.ServicePort) network.Target {
	return network.Target{Protocol: port.Protocol, Address: netip.AddrPortFrom(b.address, uint16(port.Port))}
}

func (b *balancer) clientRange() string { return b.client.Addresses[0].String() + "/32" }

func (b *balancer) admitsOnlyItsClient(rule *compute.Firewall) bool {
	isItsAddress := func(destination string) bool {
		return destination == b.address.String() || destination == b.address.String()+"/32"
	}
	return slices.ContainsFunc(rule.DestinationRanges, isItsAddress) && slices.Equal(rule.SourceRanges, []string{b.clientRange()})
}

// serviceEdit changes one thing about a Service.
type serviceEdit func(*corev1.Service)

func withInternal(s *corev1.Service) {
	metav1.SetMetaDataAnnotation(&s.ObjectMeta, typeAnnotation, "Internal")
}

func withNEGBackend(s *corev1.Service) {
	metav1.SetMetaDataAnnotation(&s.ObjectMeta, "gcelb.io/backend", "neg")
}

func withLocalPolicy(s *corev1.Service) {
	s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
}

func withUDP(s *corev1.Service) { s.Spec.Ports[0].Protocol = corev1.ProtocolUDP }

func withAddress(ip string) serviceEdit {
	return func(s *corev1.Service) { s.Spec.LoadBalancerIP = ip }
}

func withSourceRange(cidr string) serviceEdit {
	return func(s *corev1.Service) { s.Spec.LoadBalancerSourceRanges = []string{cidr} }
}

// withPort adds a port, of the protocol that the Service has.
func withPort(number int32) serviceEdit {
	return func(s *corev1.Service) {
		port := corev1.ServicePort{Name: fmt.Sprint("port-", number), Port: number, TargetPort: intstr.FromInt32(podPort)}
		if len(s.Spec.Ports) > 0 {
			port.Protocol = s.Spec.Ports[0].Protocol
		}
		s.Spec.Ports = append(s.Spec.Ports, port)
	}
}

func (m *migration) services() corev1client.ServiceInterface {
	return m.lab.Kube.Client.CoreV1().Services(metav1.NamespaceDefault)
}

func (m *migration) named(names ...string) []*balancer {
	return slices.DeleteFunc(slices.Clone(m.balancers), func(b *balancer) bool { return !slices.Contains(names, b.Name) })
}

// create makes a Service that, but for the edits, is external with TCP port 80.
func (m *migration) create(ctx context.Context, name string, edits ...serviceEdit) (err error) {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{"app": demoService}},
	}
	withPort(80)(service)
	for _, edit := range edits {
		edit(service)
	}
	b, client := &balancer{}, network.Outside
	if metav1.HasAnnotation(service.ObjectMeta, typeAnnotation) {
		client = network.Inside
	}
	if b.client, err = m.net.Host(client); err != nil {
		return err
	}
	if b.Service, err = m.services().Create(ctx, service, metav1.CreateOptions{}); err != nil {
		return err
	}
	m.balancers = append(m.balancers, b)
	return nil
}

func (m *migration) update(ctx context.Context, balancers []*balancer, edit serviceEdit) error {
	for _, b := range balancers {
		err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			service, err := m.lab.Service(ctx, b.Name)
			if err != nil {
				return err
			}
			edit(service)
			_, err = m.services().Update(ctx, service, metav1.UpdateOptions{})
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// serving reads each Service again, and returns an error unless all its ports answer at the address in its status.
func (m *migration) serving(ctx context.Context) error {
	for _, b := range m.balancers {
		service, err := m.lab.Service(ctx, b.Name)
		if err != nil {
			return err
		}
		addresses, err := lab.Addresses(service)
		if err != nil {
			return err
		}
		b.Service, b.address = service, addresses[0]

		// Until a probe has passed, packets also go to the node that has no pod.
		local := b.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
		if local && !slices.ContainsFunc(m.net.Health(b.address), func(h network.Health) bool { return h.State == network.Healthy }) {
			return fmt.Errorf("%s has no healthy backend", b.Name)
		}
		for _, port := range b.Spec.Ports {
			if _, err := b.client.Ask(ctx, b.target(port)); err != nil {
				return fmt.Errorf("%s, port %d: %w", b.Name, port.Port, err)
			}
		}
	}
	return nil
}
