// Package program uses every name that the first release exports, with the type that it had then.
package program

import (
	"context"
	"io"
	"net/netip"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/gcelb/gcelb/controller"
	"github.com/gcelb/gcelb/flags"
	"github.com/gcelb/gcelb/gce"
	"github.com/gcelb/gcelb/nodeproxy"
)

type options interface {
	AddFlags(*pflag.FlagSet)
	Validate() error
}

var (
	_ func() flags.Controller           = flags.DefaultController
	_ func() flags.LoadBalancers        = flags.DefaultLoadBalancers
	_ func() flags.SourceRanges         = flags.DefaultSourceRanges
	_ func(...netip.Prefix) flags.CIDRs = flags.NewCIDRs

	_ pflag.Value                            = &flags.CIDRs{}
	_ interface{ Prefixes() []netip.Prefix } = flags.CIDRs{}
	_ interface{ AddFlags(*pflag.FlagSet) }  = &flags.SourceRanges{L4: flags.CIDRs{}, L7: flags.CIDRs{}}

	_ options = &flags.Controller{Workers: int(1), ResyncPeriod: time.Minute}
	_ options = &flags.LoadBalancers{
		SourceRanges: flags.SourceRanges{}, Class: string("a"), DefaultLabels: string("a=b"),
		DefaultBackend: flags.Backend("neg"), DefaultPortChange: flags.PortChange("recreate"),
		ServeUnclassed: true, ServeGKEClasses: true, LeaveNewExternalToRBS: true, OutputAnnotations: true,
		DenyFirewalls: true, RemoveDenyFirewalls: true, RequestsPerMinute: int(1), MaxOperations: int(1),
	}
)

const (
	_, _ flags.Backend    = flags.ClassicBackend, flags.NEGBackend
	_, _ flags.PortChange = flags.AdditivePortChange, flags.RecreatePortChange
	_    string           = gce.ProviderName
)

var (
	_ func(context.Context, io.Reader, flags.LoadBalancers) (*gce.Cloud, error) = gce.New

	_ interface {
		cloudprovider.Interface
		cloudprovider.InformerUser
		cloudprovider.LoadBalancer
		Attach(context.Context, kubernetes.Interface)
		L4LoadBalancerSrcRanges() []string
		L7LoadBalancerSrcRanges() []string
	} = &gce.Cloud{}

	// The release says that the types of these two are internal, and may change.
	_, _ = gce.Administer, gce.Converger
)

var (
	_ func(*gce.Cloud, kubernetes.Interface, informers.SharedInformerFactory, flags.Controller) (*controller.Controller, error) = controller.New

	_ cache.TransformFunc = controller.TrimForCache
	_ interface {
		Run(context.Context)
		Drain()
	} = &controller.Controller{}

	_ func() *cobra.Command = nodeproxy.NewCommand
)
