package main

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection"

	"github.com/gcelb/gcelb/controller"
	"github.com/gcelb/gcelb/gce"
	"github.com/gcelb/gcelb/internal/lease"
	"github.com/gcelb/gcelb/internal/published"
)

// run serves until stopping ends, or the lease is lost.
func run(stopping context.Context, opts *options) error {
	if err := opts.Validate(); err != nil {
		return err
	}
	config, err := kubeConfig(opts)
	if err != nil {
		return err
	}
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	leader, watchdog := lease.Unelected(), leaderelection.NewLeaderHealthzAdaptor(lease.Overrun)
	if opts.election.LeaderElect {
		if leader, err = lease.For(opts.election, config, nil, watchdog); err != nil {
			return err
		}
	}
	servers, err := startServers(opts, config, watchdog)
	if err != nil {
		return err
	}
	defer servers.close()
	cloud, err := opts.Start(stopping, opts.cloudConfig)
	if err != nil {
		return err
	}
	servers.ready.Store(true)
	published.Publish(leader, opts.Settings(cloud, published.Controllers{Services: true}))
	return lead(stopping, leader, cloud, kube, opts)
}

// lead runs the controller once this process has the lease.
func lead(stopping context.Context, leader *lease.Lease, cloud *gce.Cloud, kube kubernetes.Interface, opts *options) error {
	leading, elected := leader.Acquire(stopping)
	if !elected {
		leader.Release(stopping)
		return nil
	}
	cloud.Attach(leading, kube)
	factory := informers.NewSharedInformerFactoryWithOptions(kube, 0, informers.WithTransform(controller.TrimForCache))
	c, err := controller.New(cloud, kube, factory, opts.Controller)
	if err != nil {
		leader.Release(stopping)
		return err
	}
	factory.Start(leading.Done())
	go c.Run(leading)
	select {
	case <-leading.Done(): // Another leader may have begun, so the changes under way are abandoned.
		return context.Cause(leading)
	case <-stopping.Done():
	}
	grace, cancel := context.WithTimeout(leading, opts.ShutdownGrace)
	defer cancel()
	opts.Drain(grace, c)
	leader.Release(grace)
	return nil
}

func kubeConfig(opts *options) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = opts.kubeconfig
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("finding the Kubernetes cluster (set --kubeconfig, or run in a pod): %w", err)
	}
	config.QPS, config.Burst, config.ContentType = opts.kubeQPS, opts.kubeBurst, runtime.ContentTypeProtobuf
	return config, nil
}
