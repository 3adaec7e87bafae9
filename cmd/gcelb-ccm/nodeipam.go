package main

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	managerapp "k8s.io/controller-manager/app"
	managercontroller "k8s.io/controller-manager/controller"

	"github.com/gcelb/gcelb/cmd/gcelb-ccm/internal/ipam"
	"github.com/gcelb/gcelb/gce"
)

// allocates reports whether this program gives Nodes their pod ranges.
func (o *options) allocates() bool {
	return o.manager.KubeCloudShared.AllocateNodeCIDRs && o.runs(nodeIPAMController)
}

func (o *options) allocator() ipam.Type {
	return ipam.Type(o.manager.KubeCloudShared.CIDRAllocatorType)
}

func (o *options) ipamConfig() (ipam.Config, error) {
	return o.ipam.Config(o.allocator(), o.manager.KubeCloudShared.ClusterCIDR)
}

func (o *options) constructIPAM(
	identity app.ControllerInitContext, cfg *config.CompletedConfig, cloud cloudprovider.Interface,
) app.InitFunc {
	return func(ctx context.Context, _ managerapp.ControllerContext) (managercontroller.Interface, bool, error) {
		if !o.allocates() {
			return nil, false, nil
		}
		ipamConfig, err := o.ipamConfig()
		if err != nil {
			return nil, false, err
		}
		kube, err := cfg.ClientBuilder.Client(identity.ClientName)
		if err != nil {
			return nil, false, err
		}
		events := record.NewBroadcaster(record.WithContext(ctx))
		events.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: kube.CoreV1().Events("")})
		cluster := ipam.Cluster{
			Nodes:    kube.CoreV1().Nodes(),
			Informer: cfg.SharedInformers.Core().V1().Nodes(),
			Events:   events.NewRecorder(scheme.Scheme, v1.EventSource{Component: "cidrAllocator"}),
		}
		allocator, err := ipam.New(ipamConfig, cluster, gce.Converger(cloud.(*gce.Cloud)))
		if err != nil {
			return nil, false, err
		}
		go allocator.Run(ctx)
		return nil, true, nil
	}
}
