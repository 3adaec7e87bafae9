package reconcile

import (
	"maps"
	"net/netip"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gcelb/gcelb/internal/diag"
)

// The annotations that cloud-provider-gcp writes with --enable-l4-lb-annotations.
const (
	TargetPoolAnnotation     = "networking.gke.io/target-pool"
	BackendServiceAnnotation = "networking.gke.io/backend-service"
)

// Result is how a reconcile ended.
type Result struct {
	// Err says why the cloud is not in the desired state, or is nil. diag.CodeOf gives its kind.
	Err error
	// Ready is set if the load balancer serves as desired. Err can then only be about cleanup.
	Ready bool
	// NoBackends is set, along with Ready, if it sends its traffic to none of the cluster's Nodes.
	NoBackends bool
	// Reshaping is set if steps are known to remain that do more than clean up and follow the nodes.
	Reshaping bool
	// RetryErr is the part of Err that a retry may cure, such as a call that failed, and its code sets the back-off.
	// If it is nil, another reconcile is useless until the Service or the cloud changes.
	RetryErr error
	// RecheckAfter is when to reconcile again although nothing failed, or zero.
	RecheckAfter time.Duration
	// WaitingFor are Services, as namespace/name, that give up ports of a shared address when next reconciled.
	WaitingFor []string
	// BlockedBy are the Services whose next change may end a wait or a conflict.
	BlockedBy []types.NamespacedName

	// Listings counts the times that the reconcile had the cloud listed.
	Listings int

	// Interrupted is set, with nothing but Listings, if the reconcile gave way to Request.Latest or Request.Interrupt.
	Interrupted bool
	// Elsewhere is set if the Service turned out to belong to ingress-gce.
	Elsewhere bool
	// Paused is set if nothing was written because the Service forbids it.
	Paused bool
	// Changes are the writes that were made or, if Paused, that would be.
	Changes []string
	// Diagnostics are all else that the Service's owner is told. Each is repeated until its cause is gone.
	Diagnostics []diag.Diagnostic

	// Status is what the Service's status should be, or nil if it should stay as it is. It is set if Ready is.
	Status *v1.LoadBalancerStatus
	// Annotations are all the output annotations that it should have, or nil if they should stay as they are.
	Annotations map[string]string
}

// Annotate updates the annotations that name the load balancer's backend.
func (r Result) Annotate(service *v1.Service) {
	if r.Annotations == nil {
		return
	}
	delete(service.Annotations, TargetPoolAnnotation)
	delete(service.Annotations, BackendServiceAnnotation)
	for key, value := range r.Annotations {
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, key, value)
	}
}

// InputAnnotations returns the annotations of service, without those that the controller writes.
func InputAnnotations(service *v1.Service) map[string]string {
	annotations := maps.Clone(service.Annotations)
	delete(annotations, TargetPoolAnnotation)
	delete(annotations, BackendServiceAnnotation)
	delete(annotations, NEGStatusAnnotation)
	return annotations
}

// StatusOf returns the status of a load balancer that serves on addresses.
func StatusOf(addresses []netip.Addr) *v1.LoadBalancerStatus {
	status := &v1.LoadBalancerStatus{}
	for _, ip := range addresses {
		ingress := v1.LoadBalancerIngress{IP: ip.String(), IPMode: new(v1.LoadBalancerIPModeVIP)}
		status.Ingress = append(status.Ingress, ingress)
	}
	return status
}

// Published returns the addresses in the status of service.
func Published(service *v1.Service) []netip.Addr {
	var addresses []netip.Addr
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if ip, err := netip.ParseAddr(ingress.IP); err == nil {
			addresses = append(addresses, ip)
		}
	}
	return addresses
}

// EventType returns the type of the event that d raises, and false if it raises none.
func EventType(d diag.Diagnostic) (string, bool) {
	if d.Severity == diag.Info {
		return v1.EventTypeNormal, true
	}
	return v1.EventTypeWarning, d.Severity != diag.Note
}
