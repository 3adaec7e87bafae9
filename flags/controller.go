package flags

import (
	"errors"
	"time"

	"github.com/spf13/pflag"
)

// Controller are the options of the Service controller.
type Controller struct {
	Workers      int
	ResyncPeriod time.Duration
	// BackendHealthPeriod is zero if the health of backends is not sampled.
	BackendHealthPeriod time.Duration
}

// DefaultController returns the defaults. Workers mostly wait for the cloud, so there can be many.
func DefaultController() Controller { return Controller{Workers: 200, ResyncPeriod: time.Minute} }

// AddFlags adds a flag for each option, with its present value as the default.
func (o *Controller) AddFlags(fs *pflag.FlagSet) {
	fs.IntVar(&o.Workers, "concurrent-service-syncs", o.Workers, "Most Services that are worked on at once.")
	fs.DurationVar(&o.ResyncPeriod, "resync-period", o.ResyncPeriod, "How often the cloud is read, and drift repaired.")
	fs.DurationVar(&o.BackendHealthPeriod, "backend-health-period", o.BackendHealthPeriod,
		"How often to ask Compute Engine for the health of each Service's backends, for the metric gcelb_backends. 0 is never.")
}

// Validate reports options that cannot work.
func (o *Controller) Validate() error {
	return errors.Join(
		atLeast("--concurrent-service-syncs", o.Workers, 1),
		atLeast("--resync-period", o.ResyncPeriod, 100*time.Millisecond),
		atLeast("--backend-health-period", o.BackendHealthPeriod, 0),
	)
}
