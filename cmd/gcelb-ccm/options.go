package main

import (
	"github.com/spf13/pflag"
	"k8s.io/cloud-provider/names"
	ccmoptions "k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/cmd/gcelb-ccm/internal/ipam"
	"github.com/gcelb/gcelb/cmd/internal/program"
	"github.com/gcelb/gcelb/gce"
	"github.com/gcelb/gcelb/internal/published"
)

type options struct {
	program.Options

	manager *ccmoptions.CloudControllerManagerOptions
	ipam    ipam.Options

	// These turn on parts of kubernetes/cloud-provider-gcp that gcelb lacks.
	multiProject, gkeTenants, multiSubnet, multiNetworking bool
}

func defaultOptions() (*options, error) {
	manager, err := ccmoptions.NewCloudControllerManagerOptions()
	if err != nil {
		return nil, err
	}
	o := &options{Options: program.DefaultOptions("gcelb-ccm"), manager: manager}
	manager.KubeCloudShared.CloudProvider.Name = gce.ProviderName
	manager.ServiceController.ConcurrentServiceSyncs = int32(o.Controller.Workers)
	manager.Generic.ClientConnection.QPS, manager.Generic.ClientConnection.Burst = 200, 500
	return o, nil
}

// extraFlags returns the flags that the framework does not have.
func (o *options) extraFlags() cliflag.NamedFlagSets {
	var sets cliflag.NamedFlagSets
	shared := pflag.NewFlagSet("", pflag.ContinueOnError)
	o.AddFlags(shared)
	shared.VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "concurrent-service-syncs" { // The framework has its own.
			sets.FlagSet("load balancer").AddFlag(flag)
		}
	})
	o.ipam.AddFlags(sets.FlagSet("node IPAM"))
	o.addUpstreamFlags(sets.FlagSet("cloud-provider-gcp compatibility"))
	return sets
}

func (o *options) addUpstreamFlags(fs *pflag.FlagSet) {
	const refused = "Not supported: the program stops if this is set."
	fs.BoolVar(&o.multiProject, "enable-multi-project", false, refused)
	fs.BoolVar(&o.gkeTenants, "enable-gke-tenant-controller", false, refused)

	fs.Bool("enable-l4-ilb-fine-grained-lock", false, "No effect: Services never wait for each other.")

	const refusedWithIPAM = "Not supported: the program stops if this is set while CloudAllocator runs."
	fs.BoolVar(&o.multiSubnet, "enable-multi-subnet-cluster", false, refusedWithIPAM)
	fs.BoolVar(&o.multiNetworking, "enable-multi-networking", false, refusedWithIPAM)
}

// complete works out the options that follow from others, once fs has been parsed.
func (o *options) complete(fs *pflag.FlagSet) {
	o.Controller.Workers = int(o.manager.ServiceController.ConcurrentServiceSyncs)

	// The framework turns routes on by default, and then fails because there is no range.
	shared := o.manager.KubeCloudShared
	if shared.ClusterCIDR == "" && !fs.Changed("configure-cloud-routes") && !o.mentions(names.NodeRouteController) {
		shared.ConfigureCloudRoutes = false
		klog.InfoS("Keeping no routes to pods, since there is no --cluster-cidr")
	}
	if o.LoadBalancers.ServeUnclassed && o.runs(names.ServiceLBController) && o.mentions("-"+gkeServiceController) {
		klog.Warning("Services of GKE's legacy classes are served although --controllers has -gke-service: " +
			"one controller serves them with the rest")
	}
}

// running says which controllers the command line turns on.
func (o *options) running() published.Controllers {
	return published.Controllers{
		Services: o.runs(names.ServiceLBController),
		Nodes:    o.runs(names.CloudNodeController) || o.runs(names.CloudNodeLifecycleController),
		Routes:   o.manager.KubeCloudShared.ConfigureCloudRoutes && o.runs(names.NodeRouteController),
	}
}
