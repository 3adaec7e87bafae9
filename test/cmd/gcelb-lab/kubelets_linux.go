package main

import (
	"context"
	"encoding/json"
	"os"

	"github.com/gcelb/gcelb/test/lab"
	"github.com/gcelb/gcelb/test/lab/cluster"
)

const clusterHints = `
This shell is a client on the lab's internet. Try:

  kubectl get pods --all-namespaces --output=wide
  kubectl create service loadbalancer web --tcp=80:8080
  gcelb wait web --healthy
  lab traffic start web:80
  kubectl rollout restart deployment web
  lab traffic stop              counts the answers and failures
  helm get values gcelb --namespace=kube-system

Leaving the shell removes the lab.
`

// runClusterShell is the shell of a cluster with kubelets, which has only gcelb-ccm and the node proxy.
func runClusterShell(ctx context.Context, options *labOptions, command []string) error {
	kit, err := cluster.Isolate(ctx, os.Stderr)
	if err != nil {
		return err
	}
	out := newConsole(os.Stderr)
	out.say("Starting the control plane and the kubelets...")
	c, err := cluster.Start(ctx, kit, cluster.Options{Cloud: *options.cloud, Form: cluster.CCM})
	if err != nil {
		return err
	}
	defer c.Stop()
	out.done("A new cluster, with a kubelet and containerd on each of %d nodes", len(c.Nodes()))

	var values []string
	if len(options.controllerFlags) > 0 {
		list, err := json.Marshal(options.controllerFlags)
		if err != nil {
			return err
		}
		values = append(values, "--set-json=controller.extraArgs="+string(list))
	}
	if err := c.Install(ctx, kit.Checkout(), values...); err != nil {
		return err
	}
	out.done("%s and %s, from their images and the chart", lab.CCM, lab.NodeProxy)
	if err := c.DeployWeb(ctx, demoService, len(demoPods)); err != nil {
		return err
	}
	out.done("The Deployment %s, of the image %s", demoService, cluster.WebImage)

	if err := os.Setenv("GCELB_CHART", kit.Checkout().Chart); err != nil {
		return err
	}
	// The shell of a lab that root started cannot write to root's home.
	for _, name := range []string{"HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"} {
		if err := os.Setenv(name, c.Dir+"/helm"); err != nil {
			return err
		}
	}
	return openShell(ctx, out, &control{lab: c.Lab, net: c.Network, cluster: c}, clusterHints, command)
}
