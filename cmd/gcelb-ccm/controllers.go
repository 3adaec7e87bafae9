package main

import (
	"context"
	"slices"
	"strings"

	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	managerapp "k8s.io/controller-manager/app"
	managercontroller "k8s.io/controller-manager/controller"
)

// The controllers that kubernetes/cloud-provider-gcp adds to the framework's.
const (
	nodeIPAMController = "node-ipam-controller"

	// These are only names, so that --controllers can mention them; checkGKE refuses a command line that needs one.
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

// runs reports whether --controllers turns on the controller of that name.
func (o *options) runs(name string) bool {
	return managerapp.IsControllerEnabled(name, app.ControllersDisabledByDefault, o.controllerList())
}

// mentions reports whether --controllers has entry, under any of the controller's names.
func (o *options) mentions(entry string) bool { return slices.Contains(o.controllerList(), entry) }

// controllerList returns --controllers with its aliases resolved.
func (o *options) controllerList() []string {
	aliases := controllerAliases()
	entries := slices.Clone(o.manager.Generic.Controllers)
	for i, entry := range entries {
		alias := strings.TrimPrefix(entry, "-")
		if name, ok := aliases[alias]; ok {
			entries[i] = strings.TrimSuffix(entry, alias) + name
		}
	}
	return entries
}
