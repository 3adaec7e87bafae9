package main

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/cloud-provider/names"
	utilnet "k8s.io/utils/net"

	"github.com/gcelb/gcelb/cmd/gcelb-ccm/internal/ipam"
	"github.com/gcelb/gcelb/gce"
)

const besideUpstream = "keep cloud-provider-gcp with -service in its --controllers (as in --controllers=*,-service), " +
	"and run gcelb-controller --serve-unclassed beside it"

// checkAll refuses a command line that asks for something that would not happen. The framework
// would start anyway, and the damage would show only when the next node joins.
func (o *options) checkAll() error {
	return errors.Join(o.checkProvider(), o.checkIPAM(), o.checkGKE(), o.checkRoutes(), o.Validate())
}

func (o *options) checkProvider() error {
	if name := o.manager.KubeCloudShared.CloudProvider.Name; name != gce.ProviderName {
		return fmt.Errorf("--cloud-provider is %q; it must be %s", name, gce.ProviderName)
	}
	return nil
}

func (o *options) checkIPAM() error {
	if !o.allocates() {
		return nil
	}
	_, err := o.ipamConfig()
	return err
}

func (o *options) checkGKE() error {
	var errs []error
	refuse := func(asked bool, what string) {
		if asked {
			errs = append(errs, fmt.Errorf("gcelb-ccm does not have %s; do without it, or %s", what, besideUpstream))
		}
	}
	refuse(o.multiProject, "--enable-multi-project")
	refuse(o.gkeTenants, "--enable-gke-tenant-controller")
	copiesRanges := o.allocates() && o.allocator() == ipam.CloudAllocator
	refuse(o.multiSubnet && copiesRanges, "--enable-multi-subnet-cluster")
	refuse(o.multiNetworking && copiesRanges, "--enable-multi-networking")
	refuse(o.runs(gkeNetworkController), "the controller "+gkeNetworkController)
	refuse(o.runs(gkeTenantController), "the controller "+gkeTenantController)
	if o.runs(gkeServiceController) && (!o.runs(names.ServiceLBController) || !o.LoadBalancers.ServeUnclassed) {
		errs = append(errs, errors.New("gke-service cannot run alone, since one controller serves GKE's legacy classes and Services with no class; "+
			"add service to --controllers and leave --serve-unclassed on, or remove gke-service"))
	}
	return errors.Join(errs...)
}

// checkRoutes finds now what the framework would find only on becoming the leader.
func (o *options) checkRoutes() error {
	shared := o.manager.KubeCloudShared
	if !shared.ConfigureCloudRoutes || !o.runs(names.NodeRouteController) {
		return nil
	}
	ranges, err := utilnet.ParseCIDRs(strings.Split(strings.TrimSpace(shared.ClusterCIDR), ","))
	if err != nil || len(ranges) > 2 || len(ranges) == 2 && utilnet.IsIPv6CIDR(ranges[0]) == utilnet.IsIPv6CIDR(ranges[1]) {
		return fmt.Errorf("--cluster-cidr is %q, but routes need the pods' range there, or one of each family with a comma between; "+
			"correct it, or set --configure-cloud-routes=false", shared.ClusterCIDR)
	}
	return nil
}
