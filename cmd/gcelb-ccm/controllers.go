package main

import (
	"context"
	"sync/atomic"

	"k8s.io/client-go/kubernetes"
	discoveryv1client "k8s.io/client-go/kubernetes/typed/discovery/v1"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	managerapp "k8s.io/controller-manager/app"
	managercontroller "k8s.io/controller-manager/controller"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/controller"
	"github.com/gcelb/gcelb/gce"
	"github.com/gcelb/gcelb/internal/lease"
)

// The controllers that kubernetes/cloud-provider-gcp adds to the framework's.
const (
	nodeIPAMController = "node-ipam-controller"

	// These are only names, so that --controllers can mention them; validate refuses a command line that needs one.
	gkeServiceController = "gke-service-lb-controller"
	gkeNetworkController = "gkenetworkparamset"
	gkeTenantController  = "gke-tenant-controller-manager"
)

// gkeOnlyControllers are not among those that --controllers=* stands for.
var gkeOnlyControllers = []string{gkeServiceController, gkeNetworkController, gkeTenantController}

func controllerAliases() map[string]string {
	aliases := names.CCMControllerAliases()
	aliases["nodeipam"] = nodeIPAMController
	aliases["gke-service"] = gkeServiceController
	aliases["gke-tenant"] = gkeTenantController
	return aliases
}

func controllers(opts *options, services *serviceController) map[string]app.ControllerInitFuncConstructor {
	all := stockControllers()
	all[names.ServiceLBController] = app.ControllerInitFuncConstructor{
		// With the stock controller's account, its built-in role applies.
		InitContext: all[names.ServiceLBController].InitContext,
		Constructor: services.construct,
	}
	all[nodeIPAMController] = app.ControllerInitFuncConstructor{
		// Upstream uses this account too, so installers have granted it enough.
		InitContext: all[names.CloudNodeController].InitContext,
		Constructor: opts.constructIPAM,
	}
	for _, name := range gkeOnlyControllers {
		all[name] = app.ControllerInitFuncConstructor{Constructor: nameOnly}
	}
	return all
}

func nameOnly(app.ControllerInitContext, *config.CompletedConfig, cloudprovider.Interface) app.InitFunc {
	return func(context.Context, managerapp.ControllerContext) (managercontroller.Interface, bool, error) {
		return nil, false, nil
	}
}

// serviceController runs gcelb's controller in place of the stock one.
type serviceController struct {
	options *options
	// running is nil on a standby.
	running atomic.Pointer[controller.Controller]
}

func (s *serviceController) construct(
	identity app.ControllerInitContext, cfg *config.CompletedConfig, cloud cloudprovider.Interface,
) app.InitFunc {
	return func(ctx context.Context, _ managerapp.ControllerContext) (managercontroller.Interface, bool, error) {
		kube, err := cfg.ClientBuilder.Client(identity.ClientName)
		if err != nil {
			return nil, false, err
		}
		c, err := controller.New(cloud.(*gce.Cloud), serviceClient{kube, cfg.VersionedClient}, cfg.SharedInformers,
			s.options.controller)
		if err != nil {
			return nil, false, err
		}
		s.running.Store(c)
		go c.Run(ctx)
		return nil, true, nil
	}
}

// drain returns when the changes under way have finished, or the grace period has.
func (s *serviceController) drain(grace context.Context) {
	c := s.running.Load()
	if c == nil {
		return
	}
	klog.InfoS("Finishing the changes under way", "gracePeriod", s.options.shutdownGrace)
	if !lease.Finish(grace, c.Drain) {
		klog.InfoS("Leaving unfinished changes to the next leader")
	}
}

// serviceClient watches EndpointSlices as the shared informers' account, since the built-in
// role of the service controller does not cover them.
type serviceClient struct {
	kubernetes.Interface
	informers kubernetes.Interface
}

func (c serviceClient) DiscoveryV1() discoveryv1client.DiscoveryV1Interface {
	return c.informers.DiscoveryV1()
}
