package main

import (
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	componentconfig "k8s.io/component-base/config"
	componentoptions "k8s.io/component-base/config/options"
	logsapi "k8s.io/component-base/logs/api/v1"

	"github.com/gcelb/gcelb/cmd/internal/program"
	"github.com/gcelb/gcelb/internal/securemetrics"
)

type options struct {
	program.Options

	kubeconfig, cloudConfig       string
	kubeQPS                       float32
	kubeBurst                     int
	healthAddress, metricsAddress string
	profiling                     bool

	secureMetrics securemetrics.Options
	election      componentconfig.LeaderElectionConfiguration
	logs          *logsapi.LoggingConfiguration
}

func defaultOptions() *options {
	o := &options{
		Options:        program.DefaultOptions("gcelb-controller"),
		kubeQPS:        200,
		kubeBurst:      500,
		healthAddress:  ":10260",
		metricsAddress: "127.0.0.1:10261",
		logs:           logsapi.NewLoggingConfiguration(),
		election: componentconfig.LeaderElectionConfiguration{
			LeaderElect:   true,
			LeaseDuration: metav1.Duration{Duration: 15 * time.Second},
			RenewDeadline: metav1.Duration{Duration: 10 * time.Second},
			RetryPeriod:   metav1.Duration{Duration: 2 * time.Second},
			ResourceLock:  resourcelock.LeasesResourceLock,
			// Sharing a cloud-controller-manager's lease would let only one of the two run.
			ResourceName:      "gcelb-controller",
			ResourceNamespace: metav1.NamespaceSystem,
		},
	}
	o.LoadBalancers.ServeUnclassed = false // A cloud-controller-manager may be serving them.
	return o
}

func (o *options) addAllFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.kubeconfig, "kubeconfig", o.kubeconfig,
		"Path of a kubeconfig file. By default $KUBECONFIG, ~/.kube/config or the pod's service account is used.")
	fs.StringVar(&o.cloudConfig, "cloud-config", o.cloudConfig,
		"Path of gce.conf. Without one, everything comes from the metadata server.")
	fs.Float32Var(&o.kubeQPS, "kube-api-qps", o.kubeQPS, "Requests per second to the API server.")
	fs.IntVar(&o.kubeBurst, "kube-api-burst", o.kubeBurst, "Requests to the API server in one burst.")
	fs.StringVar(&o.healthAddress, "health-bind-address", o.healthAddress,
		"Address for /healthz and /readyz. Empty turns them off.")
	fs.StringVar(&o.metricsAddress, "metrics-bind-address", o.metricsAddress,
		"Address for /metrics, open to all unless --metrics-secure is set. Empty turns it off.")
	o.secureMetrics.AddFlags(fs)
	fs.BoolVar(&o.profiling, "profiling", o.profiling, "Serve /debug/pprof beside /metrics.")
	o.AddFlags(fs)
	componentoptions.BindLeaderElectionFlags(&o.election, fs)
	logsapi.AddFlags(o.logs, fs)
}
