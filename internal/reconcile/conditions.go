package reconcile

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// The types of the conditions that the controller sets on a Service.
const (
	ReadyCondition = "LoadBalancerReady"
	// ObservedCondition says which version of the Service ReadyCondition is about. It stands in for
	// observedGeneration, since a Service has no generation.
	ObservedCondition = "LoadBalancerObserved"
)

// ReadyMessage starts the message of a ReadyCondition that is true. Any warnings follow it.
const ReadyMessage = "The load balancer is ready."

// Digest identifies what a Service asks of its load balancer. It is the reason of ObservedCondition.
type Digest string

// DigestOf returns the Digest of service. The controller and the gcelb command of different releases have to agree on it,
// so it takes named fields, and annotations by their domain.
func DigestOf(service *v1.Service) Digest {
	hash, spec := sha256.New(), service.Spec
	fmt.Fprintf(hash, "%q %t %q %q %d %q %q %q %q %q %q", service.UID, service.DeletionTimestamp != nil,
		spec.Type, spec.ExternalTrafficPolicy, spec.HealthCheckNodePort, spec.SessionAffinity, spec.LoadBalancerIP,
		spec.LoadBalancerSourceRanges, spec.IPFamilies, ptr.Deref(spec.IPFamilyPolicy, ""), ptr.Deref(spec.TrafficDistribution, ""))
	for _, port := range spec.Ports {
		fmt.Fprintf(hash, " %d/%q", port.Port, port.Protocol)
	}
	annotations := InputAnnotations(service)
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if mayConcernUs(key) {
			fmt.Fprintf(hash, " %q=%q", key, annotations[key])
		}
	}
	return Digest(fmt.Sprintf("Digest_%.8x", hash.Sum(nil)))
}

// mayConcernUs leaves out the annotations of other tools, some of which change all the time.
func mayConcernUs(key string) bool {
	return slices.ContainsFunc([]string{"gcelb", "gke.io/", "google.com/", "load-balancer"}, func(part string) bool {
		return strings.Contains(strings.ToLower(key), part)
	})
}

// Observed returns the Digest that the conditions of service are about, or "" if an earlier release set them.
func Observed(service *v1.Service) Digest {
	if condition := meta.FindStatusCondition(service.Status.Conditions, ObservedCondition); condition != nil {
		return Digest(condition.Reason)
	}
	return ""
}

// SetObserved records that the conditions of service are about digest.
func SetObserved(service *v1.Service, digest Digest) {
	meta.SetStatusCondition(&service.Status.Conditions, metav1.Condition{
		Type: ObservedCondition, Status: metav1.ConditionTrue, Reason: string(digest),
		Message: ReadyCondition + " is about the spec and annotations that have this digest. gcelb wait compares it.",
	})
}

// Disown removes our finalizer and conditions from service.
func Disown(service *v1.Service) {
	service.Finalizers = slices.DeleteFunc(service.Finalizers, func(f string) bool { return f == Finalizer })
	meta.RemoveStatusCondition(&service.Status.Conditions, ReadyCondition)
	meta.RemoveStatusCondition(&service.Status.Conditions, ObservedCondition)
}
