package flags

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"
)

// LoadBalancers are the options that decide which Services get load balancers, and what those are like.
type LoadBalancers struct {
	SourceRanges SourceRanges

	Class           string
	ServeUnclassed  bool
	ServeGKEClasses bool
	// ServeNEGs is ignored by the stock service controller.
	ServeNEGs bool

	DefaultBackend    Backend
	DefaultPortChange PortChange
	// DefaultLabels is key=value,key=value.
	DefaultLabels      string
	DefaultKeepAddress bool
	// DefaultDrainingTimeout is how long an excluded node stays a backend. The stock service controller ignores it.
	DefaultDrainingTimeout time.Duration
	// PublicNamespaces is a label selector. The empty one matches every namespace.
	PublicNamespaces string

	// These four are the flags of kubernetes/cloud-provider-gcp.
	LeaveNewExternalToRBS bool
	OutputAnnotations     bool
	DenyFirewalls         bool
	RemoveDenyFirewalls   bool

	RequestsPerMinute int
	MaxOperations     int
	// PropagationTime is how long a write may take to reach packets. The stock service controller ignores it.
	PropagationTime time.Duration
}

// Backend is a kind of backend.
type Backend string

// The kinds of backend.
const (
	ClassicBackend Backend = "classic"
	NEGBackend     Backend = "neg"
)

// PortChange is a way of applying a change to a Service's ports.
type PortChange string

// The ways of changing ports.
const (
	AdditivePortChange PortChange = "additive"
	RecreatePortChange PortChange = "recreate"
)

// DefaultLoadBalancers returns the defaults for a program that is the cluster's only load balancer controller.
func DefaultLoadBalancers() LoadBalancers {
	return LoadBalancers{
		SourceRanges:      DefaultSourceRanges(),
		Class:             "gcelb.io/gce",
		ServeUnclassed:    true,
		DefaultBackend:    ClassicBackend,
		DefaultPortChange: AdditivePortChange,
		RequestsPerMinute: 1000,
		MaxOperations:     400,
		PropagationTime:   time.Minute,
	}
}

// AddFlags adds a flag for each option, with its present value as the default.
func (o *LoadBalancers) AddFlags(fs *pflag.FlagSet) {
	o.SourceRanges.AddFlags(fs)
	fs.StringVar(&o.Class, "load-balancer-class", o.Class, "Serve the Services that have this spec.loadBalancerClass.")
	fs.BoolVar(&o.ServeUnclassed, "serve-unclassed", o.ServeUnclassed,
		"Also serve Services with no class or a legacy GKE class. No other service controller may then be running.")
	fs.BoolVar(&o.ServeGKEClasses, "serve-gke-classes", o.ServeGKEClasses,
		"Also serve GKE's two regional classes and the cloud.google.com/l4-rbs annotation. ingress-gce may then not be serving them.")
	fs.BoolVar(&o.ServeNEGs, "serve-negs", o.ServeNEGs,
		"Keep the endpoint groups that Services ask for with cloud.google.com/neg. ingress-gce may then not be keeping them. "+
			"It needs permission to list and watch Pods, patch their status, and get Namespace kube-system.")
	fs.Var(choiceOf(&o.DefaultBackend, ClassicBackend, NEGBackend), "default-backend",
		"Kind of backend for a new load balancer whose Service has no gcelb.io/backend annotation.")
	fs.Var(choiceOf(&o.DefaultPortChange, AdditivePortChange, RecreatePortChange), "default-port-change",
		"How ports change for a Service with no gcelb.io/port-change annotation: "+
			"by adding forwarding rules, or by replacing the rule with a short outage.")
	fs.StringVar(&o.DefaultLabels, "default-labels", o.DefaultLabels,
		"Labels for all forwarding rules and addresses, as key=value,key=value.")
	fs.BoolVar(&o.DefaultKeepAddress, "default-keep-address", o.DefaultKeepAddress,
		"Keep the address of a deleted Service that has no gcelb.io/keep-address annotation, for the next Service of its name.")
	fs.DurationVar(&o.DefaultDrainingTimeout, "default-draining-timeout", o.DefaultDrainingTimeout,
		"How long a node that is excluded from load balancers stays a backend, so that its open connections can finish. "+
			"It needs gcelb-nodeproxy, which fails the node's probes meanwhile.")
	fs.StringVar(&o.PublicNamespaces, "public-namespaces", o.PublicNamespaces,
		"Label selector for the namespaces whose Services may get a new public address. The default is all. "+
			"It needs permission to list and watch Namespaces.")
	fs.BoolVar(&o.LeaveNewExternalToRBS, "enable-rbs-default-l4-netlb", o.LeaveNewExternalToRBS,
		"Leave new external Services that have no class to ingress-gce.")
	fs.BoolVar(&o.OutputAnnotations, "enable-l4-lb-annotations", o.OutputAnnotations,
		"Annotate each Service with the name of its target pool or backend service.")
	fs.BoolVar(&o.DenyFirewalls, "enable-l4-deny-firewall", o.DenyFirewalls,
		"Add a firewall rule that denies all other traffic to each external address.")
	fs.BoolVar(&o.RemoveDenyFirewalls, "enable-l4-deny-firewall-rollback-cleanup", o.RemoveDenyFirewalls,
		"Delete existing deny rules, unless --enable-l4-deny-firewall is set.")
	fs.IntVar(&o.RequestsPerMinute, "gce-requests-per-minute", o.RequestsPerMinute,
		"Most Compute Engine requests in any minute, for each of its rate quotas. They may come in one burst.")
	fs.IntVar(&o.MaxOperations, "gce-max-operations", o.MaxOperations,
		"Most Compute Engine operations that are running at once.")
	fs.DurationVar(&o.PropagationTime, "gce-propagation-time", o.PropagationTime,
		"How long packets may take to follow a write. A backend, health check or firewall rule that has been replaced stays for so long.")
}

// Validate reports options that cannot work.
func (o *LoadBalancers) Validate() error {
	_, selectorErr := labels.Parse(o.PublicNamespaces)
	if selectorErr != nil {
		selectorErr = fmt.Errorf("--public-namespaces must be a label selector such as exposure=public: %w", selectorErr)
	}
	return errors.Join(
		selectorErr,
		atLeast("--default-draining-timeout", o.DefaultDrainingTimeout, 0),
		atLeast("--gce-requests-per-minute", o.RequestsPerMinute, 1),
		atLeast("--gce-max-operations", o.MaxOperations, 1),
		atLeast("--gce-propagation-time", o.PropagationTime, 0),
	)
}
