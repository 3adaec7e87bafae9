// Package program holds what gcelb-controller and gcelb-ccm do alike around the Service controller:
// its flags, its cloud provider, the settings that it publishes, and its shutdown.
package program

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/controller"
	"github.com/gcelb/gcelb/flags"
	"github.com/gcelb/gcelb/gce"
	"github.com/gcelb/gcelb/internal/lease"
	"github.com/gcelb/gcelb/internal/published"
	"github.com/gcelb/gcelb/internal/version"
)

// Options are those that both programs have.
type Options struct {
	// Name is the program's.
	Name          string
	LoadBalancers flags.LoadBalancers
	Controller    flags.Controller
	ShutdownGrace time.Duration
}

// DefaultOptions returns those of the program called name.
func DefaultOptions(name string) Options {
	return Options{
		Name:          name,
		LoadBalancers: flags.DefaultLoadBalancers(),
		Controller:    flags.DefaultController(),
		ShutdownGrace: 20 * time.Second,
	}
}

// AddFlags adds a flag for each option, with its present value as the default.
func (o *Options) AddFlags(fs *pflag.FlagSet) {
	o.LoadBalancers.AddFlags(fs)
	o.Controller.AddFlags(fs)
	fs.DurationVar(&o.ShutdownGrace, "shutdown-grace-period", o.ShutdownGrace,
		"How long changes under way may take to finish after SIGTERM.")
}

// Validate reports options that cannot work.
func (o *Options) Validate() error {
	return errors.Join(o.Controller.Validate(), o.LoadBalancers.Validate())
}

// Start logs the program's version, and returns the cloud provider for the gce.conf at confPath, which may be empty.
func (o *Options) Start(ctx context.Context, confPath string) (*gce.Cloud, error) {
	klog.InfoS("Starting "+o.Name, "version", version.String())
	var conf io.Reader
	if confPath != "" {
		file, err := os.Open(confPath)
		if err != nil {
			return nil, fmt.Errorf("--cloud-config: %w", err)
		}
		defer file.Close()
		conf = file
	}
	return gce.New(ctx, conf, o.LoadBalancers)
}

// Settings returns what the leader publishes for the gcelb command.
func (o *Options) Settings(cloud *gce.Cloud, running published.Controllers) published.Settings {
	return published.Settings{
		Program:     o.Name,
		Flags:       published.FlagValues(o.LoadBalancers.AddFlags),
		Conf:        gce.Converger(cloud).ShareableConf(),
		Controllers: running,
	}
}

// Drain returns when the changes that c has under way have finished, or grace has ended.
func (o *Options) Drain(grace context.Context, c *controller.Controller) {
	klog.InfoS("Finishing the changes under way", "gracePeriod", o.ShutdownGrace)
	if !lease.Finish(grace, c.Drain) {
		klog.InfoS("Leaving unfinished changes to the next leader")
	}
}
