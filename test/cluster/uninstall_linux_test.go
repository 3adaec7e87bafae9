package cluster

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"

	"github.com/gcelb/gcelb/test/lab"
	"github.com/gcelb/gcelb/test/lab/cluster"
)

// uninstall follows docs/leaving.md.
func (c *testCluster) uninstall() {
	c.t.Helper()
	if tables := c.nftTables(); len(tables) < len(c.Nodes()) {
		c.t.Fatalf("the proxies have only the tables %v to clean up", tables)
	}
	const namespace = "--namespace=" + cluster.Namespace
	timeout := "--timeout=" + patience.String()

	c.kubectl("delete", "deployment", web)
	c.kubectl("delete", "services", "--field-selector=spec.type=LoadBalancer", timeout)
	c.gcelb("gc")
	if c.form == cluster.CCM {
		c.helm("upgrade", cluster.ReleaseName, kit.Checkout().Chart, namespace, "--reuse-values", "--set=nodeProxy.cleanUp=true")
		c.kubectl("rollout", "status", "daemonset", namespace, "--selector="+gcelbPods, timeout)
	}
	c.helm("uninstall", cluster.ReleaseName, namespace)
	// A controller that still runs would make routes again. Helm 4's own --wait can give up before its watches have started.
	c.kubectl("wait", "pods", "--for=delete", namespace, "--selector="+gcelbPods, timeout)
	c.kubectl("delete", "lease", "gcelb-controller", namespace, "--ignore-not-found")

	// No successor takes these over.
	if c.form == cluster.CCM {
		c.kubectl("delete", "lease", "cloud-controller-manager", namespace)
		for _, route := range c.Cloud.Snapshot().Routes {
			if route.Description == "k8s-node-route" && strings.HasPrefix(route.Name, cluster.Name+"-") {
				_, err := c.Cloud.Console().Routes.Delete(c.Cloud.Config().Project, route.Name).Do()
				c.must(err)
			}
		}
	}
}

// checkNothingIsLeft looks at the cloud, at the nodes, and at the cluster, whose objects were those given.
func (c *testCluster) checkNothingIsLeft(before []string) {
	c.t.Helper()
	// The guide says to keep this one, which other controllers share.
	const clusterID = "ConfigMap kube-system/ingress-uid"
	c.eventually(func(context.Context) error {
		if pods := c.pods("", ""); len(pods) > 0 {
			return fmt.Errorf("%d pods are left, such as %s", len(pods), pods[0].Name)
		}
		after := slices.DeleteFunc(c.objects(), func(object string) bool { return object == clusterID })
		if diff := cmp.Diff(before, after); diff != "" {
			return fmt.Errorf("the cluster's objects differ (-before +after):\n%s", diff)
		}
		return nil
	})
	cloud := c.Cloud.Snapshot()
	if left := lab.Describe(cloud); len(left) > 0 || len(cloud.Routes) > 0 {
		c.t.Errorf("the cloud still holds %v, and %d routes", left, len(cloud.Routes))
	}
	if tables := c.nftTables(); len(tables) > 0 {
		c.t.Errorf("the nodes still hold %v", tables)
	}
	c.done("gcelb is uninstalled")
}

// objects lists the cluster's objects of every kind but events, which expire.
func (c *testCluster) objects() []string {
	c.t.Helper()
	kinds := slices.DeleteFunc(strings.Fields(c.kubectl("api-resources", "--verbs=list,delete", "--output=name")),
		func(kind string) bool { return kind == "events" || kind == "events.events.k8s.io" })
	listed := c.kubectl("get", strings.Join(kinds, ","), "--all-namespaces",
		`--output=jsonpath={range .items[*]}{.kind} {.metadata.namespace}/{.metadata.name}{"\n"}{end}`)
	// Kubernetes makes these for each node and namespace in its own time.
	objects := slices.DeleteFunc(strings.Split(listed, "\n"), func(object string) bool {
		return strings.Contains(object, " kube-node-lease/") || strings.HasPrefix(object, "CSINode ") ||
			strings.HasSuffix(object, "/kube-root-ca.crt") || strings.HasSuffix(object, "/default")
	})
	slices.Sort(objects)
	return objects
}

// nftTables lists the tables on the nodes, apart from kube-proxy's.
func (c *testCluster) nftTables() (tables []string) {
	c.t.Helper()
	for _, node := range c.Nodes() {
		host, err := c.Network.Host(node.Name)
		c.must(err)
		var listed []byte
		c.must(host.Namespace.Do(func() (err error) {
			listed, err = exec.Command("nft", "list", "tables").Output()
			return err
		}))
		for line := range strings.Lines(string(listed)) {
			if table := strings.TrimSpace(line); !strings.HasSuffix(table, " kube-proxy") {
				tables = append(tables, table+" on "+node.Name)
			}
		}
	}
	return tables
}
