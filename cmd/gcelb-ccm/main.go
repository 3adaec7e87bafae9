// Command gcelb-ccm is a cloud-controller-manager for Google Compute Engine: gcelb's load balancer
// controller beside the stock node and route controllers. It takes the command line of
// kubernetes/cloud-provider-gcp.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // Metrics of the client, the work queue and leader election.
	_ "k8s.io/component-base/metrics/prometheus/version"  // kubernetes_build_info
	"k8s.io/component-base/version/verflag"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/internal/echo"
	"github.com/gcelb/gcelb/internal/version"
)

func main() {
	echo.ServeIfAsked()
	opts, err := defaultOptions()
	if err != nil {
		exit(err)
	}
	stopping, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := cli.Run(newCommand(stopping, opts))
	stop()
	os.Exit(status)
}

// newCommand returns a command that runs until stopping has ended and the changes under way have finished.
func newCommand(stopping context.Context, opts *options) *cobra.Command {
	services := &serviceController{options: opts}
	election := newElection(stopping)
	newCloud := func(cfg *config.CompletedConfig) cloudprovider.Interface {
		cloud, err := opts.Start(stopping, opts.manager.KubeCloudShared.CloudProvider.CloudConfigFile)
		if err == nil {
			err = election.await(cfg, opts.Settings(cloud, opts.running()))
		}
		if err != nil {
			exit(err)
		}
		election.stopAfter(services.drain, opts.ShutdownGrace)
		return cloud
	}

	app.ControllersDisabledByDefault.Insert(gkeOnlyControllers...)
	// The framework has no shutdown of its own: closing its channel ends the program.
	cmd := app.NewCloudControllerManagerCommand(opts.manager, newCloud, election.underLeases(controllers(opts, services)),
		controllerAliases(), opts.extraFlags(), election.stopped)
	cmd.Use = "gcelb-ccm"
	cmd.Long = "gcelb-ccm is a cloud-controller-manager for Google Compute Engine. It gives LoadBalancer Services\n" +
		"their load balancers, initializes Nodes, deletes those whose VM is gone, gives them pod ranges,\n" +
		"and keeps routes to pods."
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		// The framework owns --version, and would print that of Kubernetes. Only the linker can set that one,
		// and "go install" takes no linker flags from a module.
		if cmd.Flags().Lookup("version").Value.String() == string(verflag.VersionTrue) {
			fmt.Println(cmd.Name(), "version", version.String())
			os.Exit(0)
		}
		opts.complete(cmd.Flags())
		return opts.checkAll()
	}
	return cmd
}

// exit is for places where the framework lets no error be returned.
func exit(err error) {
	klog.ErrorS(err, "Cannot start")
	klog.FlushAndExit(klog.ExitFlushTimeout, 1)
}
