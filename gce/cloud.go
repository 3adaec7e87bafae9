// Package gce gives Kubernetes Services load balancers on Google Compute Engine.
//
// Importing it registers the cloud provider "gce", with default options, for a
// cloud-controller-manager built on k8s.io/cloud-provider. Use New to choose the options.
package gce

import (
	"context"
	"io"
	"net/netip"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	corev1listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/record"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/flags"
	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/config"
	"github.com/gcelb/gcelb/gce/internal/provider"
	"github.com/gcelb/gcelb/internal/private"
	"github.com/gcelb/gcelb/internal/published"
	"github.com/gcelb/gcelb/internal/xslices"
)

// ProviderName is the value of --cloud-provider.
const ProviderName = "gce"

func init() {
	cloudprovider.RegisterCloudProvider(ProviderName, func(conf io.Reader) (cloudprovider.Interface, error) {
		return New(context.Background(), conf, flags.DefaultLoadBalancers())
	})
}

// Cloud is the cloud provider. It is safe for concurrent use.
type Cloud struct {
	client     *compute.Client
	site       provider.Site
	reconciler *provider.Reconciler
	// podRangeName is the subnet's secondary range for pods, if gce.conf names it.
	podRangeName string
	conf         published.Conf
	// events is nil unless the Cloud runs under a cloud-controller-manager.
	events atomic.Pointer[record.EventRecorder]
	// nodeLister is nil until SetInformers.
	nodeLister atomic.Pointer[corev1listers.NodeLister]
	// ownsRoutes is set once a route of the cluster's name has been seen to lead to one of its nodes.
	ownsRoutes atomic.Bool
}

var _ cloudprovider.Interface = (*Cloud)(nil)

// zoneTimeout is how long a zone that does not answer can hold up the others.
const zoneTimeout = 8 * time.Second

// New returns a Cloud for the project that conf, a gce.conf, describes. conf may be nil.
// It reads the project, its zones and the network, and writes nothing.
func New(ctx context.Context, conf io.Reader, options flags.LoadBalancers) (*Cloud, error) {
	file, warnings, err := config.Parse(conf)
	for _, warning := range warnings {
		klog.Warning(warning)
	}
	if err != nil {
		return nil, err
	}
	cfg, err := config.Resolve(ctx, file)
	if err != nil {
		return nil, err
	}
	var universe string
	httpClient := private.HTTPClient(ctx)
	if httpClient == nil {
		if universe, err = file.Universe(ctx); err != nil {
			return nil, err
		}
	}
	client, err := compute.New(ctx, compute.Options{
		Universe:          universe,
		Endpoint:          cfg.APIEndpoint,
		TokenSource:       cfg.TokenSource,
		HTTPClient:        httpClient,
		RequestsPerMinute: options.RequestsPerMinute,
		MaxOperations:     options.MaxOperations,
		ZoneTimeout:       zoneTimeout,
	})
	if err != nil {
		return nil, err
	}
	p, err := provider.New(ctx, client, cfg, options)
	if err != nil {
		return nil, err
	}
	return &Cloud{
		client: client, site: p.Site, reconciler: provider.NewReconciler(p), podRangeName: cfg.PodRangeName,
		conf: published.Conf{Text: cfg.Shareable(), Warnings: warnings},
	}, nil
}

// Converger is how gcelb's own controllers reach what the cloud provider's interface lacks.
// Its type is internal to this module, and may change.
func Converger(c *Cloud) private.Cloud { return privateCloud{c.reconciler, c} }

type privateCloud struct {
	*provider.Reconciler
	cloud *Cloud
}

func (p privateCloud) ShareableConf() published.Conf { return p.cloud.conf }

// Attach gives the Cloud its Kubernetes cluster, for as long as ctx lasts. It or Initialize has to
// be called before anything is done for a Service.
func (c *Cloud) Attach(ctx context.Context, kube kubernetes.Interface) {
	c.reconciler.Attach(ctx, kube)
}

// Initialize is how a cloud-controller-manager calls Attach.
func (c *Cloud) Initialize(builder cloudprovider.ControllerClientBuilder, stop <-chan struct{}) {
	// Existing RBAC rules grant the cluster ID's ConfigMap to a service account of this name.
	ctx, kube := wait.ContextForChannel(stop), builder.ClientOrDie("cloud-provider")
	c.events.Store(new(recordEvents(ctx, kube)))
	c.Attach(ctx, kube)
}

// L4LoadBalancerSrcRanges returns the ranges that health probes of passthrough load balancers come from.
func (c *Cloud) L4LoadBalancerSrcRanges() []string {
	return xslices.Map(c.site.Cluster.ProbeRanges, netip.Prefix.String)
}

// L7LoadBalancerSrcRanges returns the ranges that Google's layer 7 proxies, and their probes, come from.
func (c *Cloud) L7LoadBalancerSrcRanges() []string {
	return xslices.Map(c.site.Cluster.L7Ranges, netip.Prefix.String)
}

// LoadBalancer returns the Cloud itself.
func (c *Cloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return c, true }

// Instances is not offered; InstancesV2 replaces it.
func (c *Cloud) Instances() (cloudprovider.Instances, bool) { return nil, false }

// Zones is not offered; InstancesV2 replaces it.
func (c *Cloud) Zones() (cloudprovider.Zones, bool) { return nil, false }

// Clusters is not offered. It is about GKE.
func (c *Cloud) Clusters() (cloudprovider.Clusters, bool) { return nil, false }

// ProviderName returns "gce".
func (c *Cloud) ProviderName() string { return ProviderName }

// HasClusterID returns true: the ID is created if the cluster has none.
func (c *Cloud) HasClusterID() bool { return true }
