package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/lab"
)

const released = "testdata/released"

func releasedValues(t *testing.T) []string {
	t.Helper()
	files, err := filepath.Glob(released + "/*.yaml")
	if err != nil || len(files) == 0 {
		t.Fatalf("there are no values files in %s: %v", released, err)
	}
	return files
}

func templateOf(chart, values string) *exec.Cmd {
	return helm.command("template", "gcelb", chart, "--namespace=gcelb", "--values="+values)
}

func TestReleasedValuesMeanTheSame(t *testing.T) {
	t.Parallel()
	for _, values := range releasedValues(t) {
		t.Run(filepath.Base(values), func(t *testing.T) {
			before, now := render(t, templateOf(released+"/chart", values)), render(t, templateOf(chart, values))
			if diff := cmp.Diff(before.keys(), now.keys()); diff != "" {
				t.Fatalf("the objects differ (-released +now):\n%s", diff)
			}
			for _, key := range before.keys() {
				if diff := difference(t, before, now, key); diff != "" {
					t.Errorf("%s differs (-released +now):\n%s", key, diff)
				}
			}
		})
	}
}

// Only the images are new: the arguments, the RBAC rules and the Google Cloud roles are those of the first release.
func TestNewProgramsRunInAReleasedInstallation(t *testing.T) {
	t.Parallel()
	cloud := gcesim.DefaultConfig()
	cloud.HostProject = "host-project"
	c := startCluster(t, cloud, lab.NodeSpec{Name: "node-a"}, lab.NodeSpec{Name: "node-b", Uninitialized: true})
	c.hasOldRoles = true
	c.Cloud.GrantOnly(cloud.Project, permissionsIn(t, released+"/gcp", mainRole)...)
	c.Cloud.GrantOnly(cloud.HostProject, permissionsIn(t, released+"/gcp", sharedVPCRole, routesRole)...)

	// That chart's exposed metrics need the pod's host IP, which a Node lacks until it is initialized.
	c.helm(slices.Concat([]string{"install", "gcelb", released + "/chart", "--namespace=kube-system"}, c.ccmValues(),
		[]string{"--set=metrics.exposeNodeProxy=false"})...)
	c.createKey(metav1.NamespaceSystem)
	deployment, daemonSet := c.deployment(metav1.NamespaceSystem, lab.CCM), c.daemonSet(metav1.NamespaceSystem, lab.NodeProxy)
	manager := c.startPod(deployment, deployment.Spec.Template, "node-a")
	for _, p := range append(c.startOnEachNode(daemonSet, daemonSet.Spec.Template), manager) {
		p.awaitProbes()
	}
	c.awaitCalls("routes.insert")
	c.useEveryKindOfLoadBalancer()
	c.deleteServices()
}

// difference compares an object, apart from the changes that were made on purpose.
func difference(t *testing.T, before, now objects, key string) string {
	labels := now[key].GetLabels()
	for _, label := range releaseLabels {
		delete(labels, label)
	}
	now[key].SetLabels(labels)

	switch before[key].GetKind() {
	case "Role", "ClusterRole":
		old, current := typed[rbacv1.ClusterRole](t, before, key), typed[rbacv1.ClusterRole](t, now, key)
		_, lost := validation.Covers(current.Rules, old.Rules)
		// An upgrade needs no new permission.
		_, gained := validation.Covers(old.Rules, current.Rules)
		return cmp.Diff(old.ObjectMeta, current.ObjectMeta) + cmp.Diff(lost, gained, cmpopts.EquateEmpty())
	case "Deployment":
		old := typed[appsv1.Deployment](t, before, key)
		// The chart now spells out these defaults of Kubernetes.
		old.Spec.RevisionHistoryLimit, old.Spec.Template.Spec.TerminationGracePeriodSeconds = new(int32(10)), new(int64(30))
		return cmp.Diff(old, typed[appsv1.Deployment](t, now, key))
	case "DaemonSet":
		return cmp.Diff(meaningOf(typed[appsv1.DaemonSet](t, before, key)), meaningOf(typed[appsv1.DaemonSet](t, now, key)))
	}
	return cmp.Diff(before[key].Object, now[key].Object)
}

// proxyMeaning is what values decide about a node proxy. How its pods are replaced is not part of it.
type proxyMeaning struct {
	Meta, PodMeta metav1.ObjectMeta
	Selector      *metav1.LabelSelector
	// Pod has one container, that which does the work.
	Pod        corev1.PodSpec
	Ports      []corev1.ContainerPort
	Privileged bool
}

func meaningOf(daemonSet *appsv1.DaemonSet) proxyMeaning {
	template := daemonSet.Spec.Template
	m := proxyMeaning{Meta: daemonSet.ObjectMeta, PodMeta: template.ObjectMeta, Selector: daemonSet.Spec.Selector, Pod: template.Spec}
	worker := m.Pod.Containers[0]
	for _, container := range slices.Concat(m.Pod.InitContainers, m.Pod.Containers) {
		m.Ports = append(m.Ports, container.Ports...)
		m.Privileged = m.Privileged || container.SecurityContext != nil && container.SecurityContext.Privileged != nil
		if slices.Contains(container.Args, "--cleanup") {
			worker = container
		}
	}
	// --relay-only is the one default that has changed, as it was unsafe beside kube-proxy. --watch-preemption is new.
	worker.Args = slices.DeleteFunc(worker.Args, func(arg string) bool {
		return arg == "--relay-only" || arg == "--watch-preemption=true" || strings.HasPrefix(arg, "--readyz-socket=")
	})
	if i := slices.Index(worker.Args, "--metrics-bind-address=$(NODE_IP)"); i >= 0 {
		worker.Args[i] = "--metrics-bind-address=node"
		worker.Env = slices.DeleteFunc(worker.Env, func(v corev1.EnvVar) bool { return v.Name == "NODE_IP" })
	}
	worker.Name, worker.Ports, worker.ReadinessProbe, worker.VolumeMounts = "", nil, nil, nil
	m.Pod.InitContainers, m.Pod.Containers, m.Pod.Volumes = nil, []corev1.Container{worker}, nil
	return m
}

// With --reuse-values, Helm renders the new templates over the installed chart's values.yaml.
func TestReusedValuesGiveTheSameAsAValuesFile(t *testing.T) {
	t.Parallel()
	reusing := filepath.Join(t.TempDir(), "gcelb")
	check(t, os.CopyFS(reusing, os.DirFS(chart)))
	writeFile(t, filepath.Join(reusing, "values.yaml"), readFile(t, released, "chart/values.yaml"))
	for _, values := range releasedValues(t) {
		if diff := cmp.Diff(render(t, templateOf(chart, values)), render(t, templateOf(reusing, values))); diff != "" {
			t.Errorf("%s (-values file +reused):\n%s", values, diff)
		}
	}
	// A user may then turn on any one thing, with none of the values around it.
	for _, value := range []string{
		"controller.nodeIPAM.enabled=true", "metrics.podMonitor.enabled=true", "metrics.prometheusRule.enabled=true",
		"metrics.service.enabled=true", "metrics.secure=true", "logging.verbosity=2", "controller.serviceAccount.name=own",
		"admissionPolicy.enabled=true",
	} {
		current, reused := templateOf(chart, released+"/ccm.yaml"), templateOf(reusing, released+"/ccm.yaml")
		current.Args, reused.Args = append(current.Args, "--set="+value), append(reused.Args, "--set="+value)
		if diff := cmp.Diff(render(t, current), render(t, reused)); diff != "" {
			t.Errorf("%s (-values file +reused):\n%s", value, diff)
		}
	}
}
