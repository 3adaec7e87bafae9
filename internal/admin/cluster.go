package admin

import (
	"context"
	"fmt"
	"net/netip"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/xslices"
)

// Name identifies a Service.
type Name struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// NameOf returns the Name of service.
func NameOf(service *v1.Service) Name { return Name{service.Namespace, service.Name} }

func (n Name) String() string { return n.Namespace + "/" + n.Name }

// Selection is the Services that a command is about, and the others, with which they share resources.
type Selection struct{ Chosen, Others []*v1.Service }

// Select divides all by whether they are chosen.
func Select(all []*v1.Service, chosen func(*v1.Service) bool) Selection {
	return Selection{
		Chosen: xslices.Filter(all, chosen),
		Others: xslices.Filter(all, func(service *v1.Service) bool { return !chosen(service) }),
	}
}

// ListServices returns those of every namespace. Even a command about one needs all, since they share resources.
func ListServices(ctx context.Context, kube kubernetes.Interface) ([]*v1.Service, error) {
	list, err := kube.CoreV1().Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing Services: %w", err)
	}
	return xslices.Pointers(list.Items), nil
}

// ListNodes returns all Nodes.
func ListNodes(ctx context.Context, kube kubernetes.Interface) ([]*v1.Node, error) {
	list, err := kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing Nodes: %w", err)
	}
	return xslices.Pointers(list.Items), nil
}

// AddressesOf returns those in the status of service.
func AddressesOf(service *v1.Service) []string {
	return xslices.Map(reconcile.Published(service), netip.Addr.String)
}

// CurrentCondition returns LoadBalancerReady if that is about the Service as it is now. Otherwise it says why there is none.
func CurrentCondition(service *v1.Service) (_ *metav1.Condition, whyNone string) {
	condition := meta.FindStatusCondition(service.Status.Conditions, reconcile.ReadyCondition)
	switch observed := reconcile.Observed(service); {
	case condition == nil:
		return nil, "No gcelb controller has acted on it. Run gcelb plan to see whether one would, and gcelb doctor to see whether one runs."
	case observed == "":
		return nil, "The controller does not say which version of the Service it has seen. Upgrade it, or use kubectl wait."
	case observed != reconcile.DigestOf(service):
		return nil, "The controller has not acted on the last edit. gcelb doctor says whether it runs."
	}
	return condition, ""
}
