package deploy

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/lab"
	"github.com/gcelb/gcelb/test/lab/network"
)

// refusal matches what the API server says when RBAC lacks a rule.
var refusal = regexp.MustCompile(`(?m)^.*\bis forbidden\b.*$`)

// cluster is a lab in which manifests are installed. Its methods fail the test on any error.
type cluster struct {
	*lab.Lab
	t       *testing.T
	network *network.Network
	// hasOldRoles lets the cloud refuse the two lists with which the controller looks for a forwarding rule's dependents.
	hasOldRoles bool
}

// startCluster returns a cluster with a pod for app=web. The test fails if, by its end, the API
// server or the cloud has refused a program anything.
func startCluster(t *testing.T, cloud gcesim.Config, nodes ...lab.NodeSpec) *cluster {
	t.Helper()
	l, err := lab.Start(t.Context(), lab.Options{Cloud: cloud, Bin: bin})
	check(t, err)
	t.Cleanup(l.Stop)
	for _, node := range nodes {
		_, err := l.AddNode(t.Context(), node)
		check(t, err)
	}
	c := &cluster{Lab: l, t: t}
	c.network, err = network.Start(context.WithoutCancel(t.Context()), l, network.Options{})
	check(t, err)
	t.Cleanup(func() {
		c.judge()
		check(t, c.network.Stop())
	})
	check(t, c.network.AddPod(t.Context(), network.Pod{
		Namespace: metav1.NamespaceDefault, Name: "web-1", Node: nodes[0].Name, Labels: map[string]string{"app": "web"},
	}))
	return c
}

func (c *cluster) judge() {
	for _, call := range c.Cloud.Calls() {
		excused := c.hasOldRoles && (call.Method == "serviceAttachments.list" || call.Method == "routes.list")
		if call.Err != nil && call.Err.Status == http.StatusForbidden && !excused {
			c.t.Errorf("the roles do not allow %s: %s", call, call.Err.Message)
		}
	}
	for name, p := range c.Processes() {
		if line := refusal.FindString(p.Output()); line != "" {
			c.t.Errorf("RBAC refused %s: %s", name, line)
		}
	}
	if c.t.Failed() {
		for name, p := range c.Processes() {
			c.t.Logf("log of %s:\n%s", name, p.Output())
		}
	}
}

func (c *cluster) command(program string, args ...string) *exec.Cmd {
	c.t.Helper()
	cmd, err := c.Command(program, args...)
	check(c.t, err)
	return cmd
}

func (c *cluster) kubectl(args ...string) string {
	c.t.Helper()
	return run(c.t, c.command(lab.Kubectl, args...))
}

func (c *cluster) helm(args ...string) {
	c.t.Helper()
	cmd := helm.command(args...)
	cmd.Env = c.Environment()
	run(c.t, cmd)
}

// applyKustomization does what a folder of deploy/manifests tells its reader to.
func (c *cluster) applyKustomization(folder, gceConf string) {
	c.t.Helper()
	dir := filepath.Join(c.t.TempDir(), folder)
	check(c.t, os.CopyFS(dir, os.DirFS(filepath.Join(root, "deploy/manifests", folder))))
	apiHost, apiPort, _ := net.SplitHostPort(c.Kube.Address)
	edits := strings.NewReplacer("REGISTRY", testRegistry, "VERSION", testVersion, "HNS_NETWORK", "l2bridge",
		"API_HOST", apiHost, "6443", apiPort)
	writeFile(c.t, filepath.Join(dir, "kustomization.yaml"), edits.Replace(readFile(c.t, dir, "kustomization.yaml")))
	if gceConf != "" {
		writeFile(c.t, filepath.Join(dir, "gce.conf"), readFile(c.t, dir, "gce.conf")+gceConf)
	}
	c.kubectl("apply", "--warnings-as-errors", "-k", dir)
}

func (c *cluster) deployment(namespace, name string) *appsv1.Deployment {
	c.t.Helper()
	deployment, err := c.Kube.Client.AppsV1().Deployments(namespace).Get(c.t.Context(), name, metav1.GetOptions{})
	check(c.t, err)
	return deployment
}

func (c *cluster) daemonSet(namespace, name string) *appsv1.DaemonSet {
	c.t.Helper()
	daemonSet, err := c.Kube.Client.AppsV1().DaemonSets(namespace).Get(c.t.Context(), name, metav1.GetOptions{})
	check(c.t, err)
	return daemonSet
}

func (c *cluster) token(namespace, account string) string {
	c.t.Helper()
	issued, err := c.Kube.Client.CoreV1().ServiceAccounts(namespace).CreateToken(c.t.Context(), account, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	check(c.t, err)
	return issued.Status.Token
}

// addService creates a Service of gcelb's class for port 80 of app=web. Annotations are KEY=VALUE.
func (c *cluster) addService(name string, annotations ...string) {
	c.t.Helper()
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.ServiceSpec{
			Type:              corev1.ServiceTypeLoadBalancer,
			LoadBalancerClass: new("gcelb.io/gce"),
			Selector:          map[string]string{"app": "web"},
			Ports:             []corev1.ServicePort{{Name: "http", Port: 80, TargetPort: intstr.FromInt32(8080)}},
		},
	}
	for _, annotation := range annotations {
		key, value, _ := strings.Cut(annotation, "=")
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, key, value)
	}
	_, err := c.Kube.Client.CoreV1().Services(metav1.NamespaceDefault).Create(c.t.Context(), service, metav1.CreateOptions{})
	check(c.t, err)
}

func (c *cluster) patchService(name, patch string) {
	c.t.Helper()
	_, err := c.Kube.Client.CoreV1().Services(metav1.NamespaceDefault).Patch(c.t.Context(), name, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
	check(c.t, err)
}

// awaitServing waits until a port of each of the Service's addresses has a healthy node and answers a client.
func (c *cluster) awaitServing(name string, port uint16) {
	c.t.Helper()
	client, err := c.network.Host(network.Inside)
	check(c.t, err)
	eventually(c.t, func(ctx context.Context) error {
		service, err := c.Service(ctx, name)
		if err != nil {
			return err
		}
		addresses, err := lab.ReadyAddresses(service)
		if err != nil {
			return err
		}
		if len(addresses) != len(service.Spec.IPFamilies) {
			return fmt.Errorf("%s has only %v", name, addresses)
		}
		for _, address := range addresses {
			if health := c.network.Health(address); !slices.ContainsFunc(health, func(h network.Health) bool { return h.State == network.Healthy }) {
				return fmt.Errorf("no node is healthy for %s: %v", name, health)
			}
			if _, err := client.Ask(ctx, network.Target{Protocol: corev1.ProtocolTCP, Address: netip.AddrPortFrom(address, port)}); err != nil {
				return fmt.Errorf("asking %s: %w", name, err)
			}
		}
		return nil
	})
}

// awaitCalls waits until the cloud has accepted a call of each method.
func (c *cluster) awaitCalls(methods ...string) {
	c.t.Helper()
	eventually(c.t, func(context.Context) error {
		missing := slices.Clone(methods)
		for _, call := range c.Cloud.Calls() {
			missing = slices.DeleteFunc(missing, func(method string) bool { return method == call.Method && call.Status == http.StatusOK })
		}
		if len(missing) > 0 {
			return fmt.Errorf("the cloud has seen no %v", missing)
		}
		return nil
	})
}

// deleteServices deletes those of the default namespace, and waits until nothing of them is left.
func (c *cluster) deleteServices() {
	c.t.Helper()
	c.kubectl("delete", "services", "--field-selector=spec.type=LoadBalancer", "--timeout="+patience.String())
	eventually(c.t, func(context.Context) error {
		if left := lab.Describe(c.Cloud.Snapshot()); len(left) > 0 {
			return fmt.Errorf("the cloud still holds %v", left)
		}
		return nil
	})
}
