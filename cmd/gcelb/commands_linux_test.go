package main

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
)

// prints runs gcelb without a terminal, and checks that its output matches pattern.
func (s *site) prints(pattern string, args ...string) {
	s.t.Helper()
	cmd := exec.CommandContext(s.t.Context(), os.Args[0], append(args, "--cloud-config="+s.conf)...)
	cmd.Env = s.env
	if out, err := cmd.CombinedOutput(); !regexp.MustCompile(pattern).Match(out) {
		s.t.Errorf("gcelb %q ended with %v, and nothing matches %#q in:\n%s", args, err, pattern, out)
	}
}

func TestANamespaceMayBeCalledServices(t *testing.T) {
	s, core := newSite(t, "twice"), cloudtest.ControlPlane(t).Client.CoreV1()
	_, err := core.Namespaces().Create(t.Context(), &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "services"}}, metav1.CreateOptions{})
	must(t, err)
	for _, name := range []string{"once", "twice"} {
		service := cloudtest.Service(name)
		service.UID, service.Namespace = "", "services"
		_, err := core.Services(service.Namespace).Create(t.Context(), service, metav1.CreateOptions{})
		must(t, err)
	}
	s.prints(`(?m)^services/once\b`, "plan", "services/once")
	s.prints(`^services/once is not ready`, "wait", "--timeout=0", "services/once")
	s.prints(`(?m)^default/twice\b`, "plan", "service/twice")
	s.prints(`(?m)^default/twice\b`, "plan", "-n", "default", "services/twice")
	s.prints(`^error: services/twice could also mean default/twice.* -n `, "handback", "--dry-run", "services/twice")
}

func TestANewUsersMistakesGetTheRightFix(t *testing.T) {
	s := newSite(t, "mistaken")
	service := cloudtest.Service("shop", cloudtest.Annotation(reconcile.NEGAnnotation, `{"exposed_ports": {"80": {}}}`))
	service.UID, service.Spec.Type = "", v1.ServiceTypeNodePort
	_, err := cloudtest.ControlPlane(t).Client.CoreV1().Services(service.Namespace).Create(t.Context(), service, metav1.CreateOptions{})
	must(t, err)

	s.prints(`^default/shop is not ready: .* run gcelb status default/shop`, "wait", "shop")
	s.prints(`^error: name a Service`, "wait")
	s.prints(`^error: "examples/web.yaml" .* -f `, "plan", "examples/web.yaml")
	s.prints(`(?s)FAIL +location [^\n]*\n +fix: correct the name.*warn +quotas [^\n]*\n +fix: correct the name`, "doctor", "--project=misspelt")
}

func TestStatusSaysWhyALeavingNodeIsUnhealthy(t *testing.T) {
	s, nodes := newSite(t, "drained"), cloudtest.ControlPlane(t).Client.CoreV1().Nodes()
	setTaints := func(taints string) {
		patch := []byte(`{"spec": {"taints": ` + taints + `}}`)
		_, err := nodes.Patch(t.Context(), "node-c", types.MergePatchType, patch, metav1.PatchOptions{})
		must(t, err)
	}
	setTaints(`[{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]`)
	defer setTaints("null")
	s.provider.Sim.SetHealth("", "node-c", gcesim.Health{})

	s.prints(`node-c +unhealthy +as it should be, since it has the taint karpenter`, "status", s.name)
}

func TestDoctorFindsIngressGCE(t *testing.T) {
	s, leases := newSite(t, "examined"), cloudtest.ControlPlane(t).Client.CoordinationV1().Leases(metav1.NamespaceSystem)
	s.prints(`ok +rivals`, "doctor", "--serve-negs", "--serve-gke-classes")
	for _, name := range []string{"ingress-gce-neg-lock", "l4-lb-controller-gce-lock"} {
		_, err := leases.Create(t.Context(), &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("glbc"), LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro())},
		}, metav1.CreateOptions{})
		must(t, err)
		t.Cleanup(func() { must(t, leases.Delete(context.WithoutCancel(t.Context()), name, metav1.DeleteOptions{})) })
	}
	s.prints(`ok +rivals`, "doctor")
	s.prints(`FAIL +rivals +ingress-gce.*ingress-gce-neg-lock.*\n +fix: .*--serve-negs`, "doctor", "--serve-negs")
	s.prints(`warn +rivals +ingress-gce.*l4-lb-controller-gce-lock.*\n +fix: .*--serve-gke-classes`, "doctor", "--serve-gke-classes")
}

func TestWaitingForHealthEndsWhenTheServiceIsDeleted(t *testing.T) {
	s, services := newSite(t, "doomed"), cloudtest.ControlPlane(t).Client.CoreV1().Services(metav1.NamespaceDefault)
	s.provider.Sim.SetHealth("", "", gcesim.Health{})
	service, err := services.Get(t.Context(), s.name, metav1.GetOptions{})
	must(t, err)
	meta.SetStatusCondition(&service.Status.Conditions, metav1.Condition{Type: reconcile.ReadyCondition, Status: metav1.ConditionTrue, Reason: "Ready"})
	reconcile.SetObserved(service, reconcile.DigestOf(service))
	_, err = services.UpdateStatus(t.Context(), service, metav1.UpdateOptions{})
	must(t, err)

	term := s.start("wait", "--healthy", "--timeout=1h").expect("Waiting for a healthy backend")
	must(t, services.Delete(t.Context(), s.name, metav1.DeleteOptions{}))
	term.expect("It is being deleted").finish(exitProblem)
}
