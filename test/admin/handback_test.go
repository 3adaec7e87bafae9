package admin_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/gcelb/gcelb/gce"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/test/cloudtest"
)

// serve stores service until the test ends, and builds its load balancer.
func serve(t *testing.T, r *cloudtest.Provider, service *v1.Service) admin.Selection {
	t.Helper()
	services := cloudtest.ControlPlane(t).Client.CoreV1().Services(service.Namespace)
	service.UID, service.Finalizers = "", []string{reconcile.Finalizer}
	service, err := services.Create(t.Context(), service, metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		ctx := context.WithoutCancel(t.Context())
		if err := errors.Join(removeFinalizers(ctx, t, service), services.Delete(ctx, service.Name, metav1.DeleteOptions{})); err != nil {
			t.Error(err)
		}
	})
	r.MustEnsure(service)
	if service, err = services.UpdateStatus(t.Context(), service, metav1.UpdateOptions{}); err != nil {
		t.Fatal(err)
	}
	return admin.Selection{Chosen: []*v1.Service{service}}
}

func removeFinalizers(ctx context.Context, t *testing.T, service *v1.Service) error {
	_, err := cloudtest.ControlPlane(t).Client.CoreV1().Services(service.Namespace).
		Patch(ctx, service.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	return err
}

func TestHandbackKeepsWhatItReplacesForThePropagationTime(t *testing.T) {
	r := newProvider(t, cloudtest.Options{})
	services := serve(t, r, cloudtest.Service("db", cloudtest.Internal, cloudtest.NEG))
	want := func(err, wantErr error, negs int, annotation string) {
		t.Helper()
		service, getErr := cloudtest.ControlPlane(t).Client.CoreV1().Services("default").Get(t.Context(), "db", metav1.GetOptions{})
		state, got := r.Sim.Snapshot(), service.Annotations["gcelb.io/handed-back"]
		if getErr != nil || !errors.Is(err, wantErr) || len(state.NetworkEndpointGroups) != negs || len(state.InstanceGroups) != 3 || got != annotation {
			t.Fatalf("the error is %v, the annotation is %q, and the project has %s; want %v, %q, %d NEGs and 3 instance groups",
				errors.Join(err, getErr), got, state.Leftovers(), wantErr, annotation, negs)
		}
	}

	// The operator interrupts the wait, as soon as it is announced.
	r.Flags.PropagationTime = time.Hour
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	err := cloudOf(t, r).HandBack(ctx, services, admin.HandbackOptions{Progress: func(admin.Name, string) {
		if len(r.Sim.Snapshot().InstanceGroups) > 0 {
			interrupt()
		}
	}})
	want(err, context.Canceled, 3, "started")

	r.Flags.PropagationTime = time.Second
	want(cloudOf(t, r).HandBack(t.Context(), services, admin.HandbackOptions{Progress: func(admin.Name, string) {}}), nil, 0, "true")
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// With many Services, --wait can run out before the command gets to look at one.
func TestHandbackLooksForTheReleaseBeforeItGivesUp(t *testing.T) {
	r := newProvider(t, cloudtest.Options{})
	services := serve(t, r, cloudtest.Service("web"))
	config := rest.CopyConfig(cloudtest.ControlPlane(t).Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			reply, err := next.RoundTrip(req)
			if err == nil && req.Method == http.MethodPatch { // The controller lets go at once.
				err = removeFinalizers(req.Context(), t, services.Chosen[0])
			}
			return reply, err
		})
	})
	cloud := gce.Administer(kubernetes.NewForConfigOrDie(config), admin.Settings{Conf: []byte(r.Conf)}, r.Flags)
	if err := cloud.HandBack(t.Context(), services, admin.HandbackOptions{ControllerRuns: true, Progress: func(admin.Name, string) {}}); err != nil {
		t.Error(err)
	}
}
