package main

import (
	"context"
	"sync/atomic"

	"k8s.io/client-go/kubernetes"
	discoveryv1client "k8s.io/client-go/kubernetes/typed/discovery/v1"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	managerapp "k8s.io/controller-manager/app"
	managercontroller "k8s.io/controller-manager/controller"

	"github.com/gcelb/gcelb/controller"
	"github.com/gcelb/gcelb/gce"
)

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
			s.options.Controller)
		if err != nil {
			return nil, false, err
		}
		s.running.Store(c)
		go c.Run(ctx)
		return nil, true, nil
	}
}

// drain returns at once on a standby.
func (s *serviceController) drain(grace context.Context) {
	if c := s.running.Load(); c != nil {
		s.options.Drain(grace, c)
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
