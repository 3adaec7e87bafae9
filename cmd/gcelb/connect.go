package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/workload"
	"github.com/gcelb/gcelb/gce"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/xslices"
)

const (
	// reachTimeout bounds the first request, which shows whether the cluster is there at all.
	reachTimeout   = 10 * time.Second
	requestTimeout = 2 * time.Minute
)

// cluster is a Kubernetes cluster that answers.
type cluster struct {
	kube          kubernetes.Interface
	host, version string
	// namespace is that of the kubeconfig's context.
	namespace string
	// controllers and proxies are those of every namespace. workloadsErr says why they could not be looked for.
	controllers, proxies []workload.Workload
	workloadsErr         error
	// leaders have published their settings.
	leaders []workload.Leader
	// The options are those of leader or, if that is nil, of followed, which may be nil too.
	leader   *workload.Leader
	followed *workload.Workload
}

func (c *cluster) findWorkloads(ctx context.Context) {
	var all []workload.Workload
	all, c.workloadsErr = workload.Find(ctx, c.kube)
	c.proxies = xslices.Filter(all, workload.Workload.IsProxy)
	c.controllers = slices.DeleteFunc(all, workload.Workload.IsProxy)
}

func (a *app) kubeLoader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = a.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules,
		&clientcmd.ConfigOverrides{CurrentContext: a.kubeContext})
}

// connectCluster is dial with a progress line.
func (a *app) connectCluster(ctx context.Context) (*cluster, error) {
	return during(a, "Reaching the cluster", func() (*cluster, error) { return a.dial(ctx) })
}

// dial reads the kubeconfig, and checks that its cluster answers.
func (a *app) dial(ctx context.Context) (*cluster, error) {
	loader := a.kubeLoader()
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no kubeconfig names a cluster; set --kubeconfig or KUBECONFIG")
	}
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	config.QPS, config.Burst, config.Timeout, config.ContentType = 100, 200, requestTimeout, runtime.ContentTypeProtobuf
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("using the kubeconfig: %w", err)
	}
	c := &cluster{kube: kube, host: config.Host}
	if c.namespace, _, err = loader.Namespace(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	info, err := kube.ServerVersionWithContext(ctx)
	if err != nil {
		return nil, fmt.Errorf("reaching the cluster: %w", err)
	}
	c.version = info.GitVersion
	return c, nil
}

// connect returns the cluster and its cloud, set up as the cluster's controller is.
func (a *app) connect(ctx context.Context) (*cluster, admin.Cloud, error) {
	c, err := a.connectCluster(ctx)
	if err != nil {
		return nil, nil, err
	}
	cloud, err := a.cloudOf(ctx, c)
	return c, cloud, err
}

// cloudOf returns the cloud of c, which is nil if there is no cluster.
func (a *app) cloudOf(ctx context.Context, c *cluster) (admin.Cloud, error) {
	if err := a.readCloudConfig(); err != nil {
		return nil, err
	}
	if c != nil {
		if err := a.inheritSettings(ctx, c); err != nil {
			return nil, err
		}
	}
	cloud := a.newCloud(c)
	for _, warning := range cloud.ConfWarnings() {
		a.warnf("%s", warning)
	}
	return cloud, nil
}

func (a *app) newCloud(c *cluster) admin.Cloud {
	if c == nil {
		return gce.Administer(nil, a.settings, a.options)
	}
	return gce.Administer(c.kube, a.settings, a.options)
}

// runsGCELB reports whether a controller of ours is known to run.
func (c *cluster) runsGCELB(ctx context.Context) bool {
	for _, controller := range c.controllers {
		if controller.Program != workload.Foreign && controller.Ready > 0 {
			return true
		}
	}
	if slices.ContainsFunc(c.leaders, func(l workload.Leader) bool { return l.Live && l.Controllers.Services }) {
		return true
	}
	leads, _ := workload.Leads(ctx, c.kube, workload.Standalone) // A lease that cannot be read shows nothing.
	return leads
}
