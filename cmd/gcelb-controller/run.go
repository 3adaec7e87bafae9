package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/controller"
	"github.com/gcelb/gcelb/gce"
	"github.com/gcelb/gcelb/internal/lease"
	"github.com/gcelb/gcelb/internal/published"
)

// run serves until stopping ends, or the lease is lost.
func run(stopping context.Context, opts *options) error {
	if err := errors.Join(opts.controller.Validate(), opts.loadBalancers.Validate()); err != nil {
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
	cloud, err := newCloud(stopping, opts)
	if err != nil {
		return err
	}
	servers.ready.Store(true)
	published.Publish(leader, published.Settings{
		Program:     "gcelb-controller",
		Flags:       published.FlagValues(opts.loadBalancers.AddFlags),
		Conf:        gce.Converger(cloud).ShareableConf(),
		Controllers: published.Controllers{Services: true},
	})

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
	c, err := controller.New(cloud, kube, factory, opts.controller)
	if err != nil {
		leader.Release(stopping)
		return err
	}
	factory.Start(leading.Done())
	go c.Run(leading)
	select {
	case <-leading.Done(): // Another leader may have begun, so nothing is finished.
		return context.Cause(leading)
	case <-stopping.Done():
	}
	grace, cancel := context.WithTimeout(leading, opts.shutdownGrace)
	defer cancel()
	if !lease.Finish(grace, c.Drain) {
		klog.InfoS("Leaving unfinished changes to the next leader")
	}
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

func newCloud(ctx context.Context, opts *options) (*gce.Cloud, error) {
	var conf io.Reader
	if opts.cloudConfig != "" {
		file, err := os.Open(opts.cloudConfig)
		if err != nil {
			return nil, fmt.Errorf("--cloud-config: %w", err)
		}
		defer file.Close()
		conf = file
	}
	return gce.New(ctx, conf, opts.loadBalancers)
}
