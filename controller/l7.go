package controller

import (
	"cmp"
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
)

// affectsL7 reports whether service, which may be nil, asks for the layer 7 firewall rule, or tries
// to and has no condition of ours that would say why it fails.
func (c *Controller) affectsL7(service *v1.Service) bool {
	if service == nil {
		return false
	}
	allows, err := c.cloud.AllowsL7Proxies(service)
	return allows || err != nil && !c.isServed(service)
}

// syncL7 reconciles the one firewall rule that admits Google's layer 7 proxies. It is for Services
// of any type, so it reports in events: one without a load balancer has no condition of ours.
func (c *Controller) syncL7(ctx context.Context) (time.Duration, error) {
	services := c.servicesThat(c.affectsL7)
	result := c.cloud.ReconcileL7(ctx, services)
	return 0, c.reportFirewall(ctx, &c.reported.l7, result, services, func(service *v1.Service) error {
		_, invalid := c.cloud.AllowsL7Proxies(service)
		return invalid
	})
}

// firewallReport is what has been said of the rules that one task keeps.
type firewallReport struct {
	// warnings has the last one that each Service was given.
	warnings map[types.UID]string
	failing  bool
}

// reportFirewall tells services why rules for the proxies are not as they ask. It returns an error that is worth a retry.
func (c *Controller) reportFirewall(
	ctx context.Context, last *firewallReport, result reconcile.Result, services []*v1.Service, invalid func(*v1.Service) error,
) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	warnings := map[types.UID]string{}
	for _, service := range services {
		if err := cmp.Or(invalid(service), result.Err); err != nil {
			warnings[service.UID] = truncate(diag.OneLine(err))
		}
		if warning := warnings[service.UID]; warning != "" && warning != last.warnings[service.UID] {
			c.events.Event(service, v1.EventTypeWarning, "L7FirewallFailed", warning)
		}
	}
	c.reported.firewalls.Lock()
	*last = firewallReport{warnings, result.Err != nil}
	l7Failing.Set(gauge(c.reported.l7.failing || c.reported.negs.failing))
	c.reported.firewalls.Unlock()
	if result.Err != nil && result.RetryErr == nil {
		klog.FromContext(ctx).Error(result.Err, "The firewall rule for layer 7 proxies is not in its desired state")
	}
	return result.RetryErr
}

func gauge(on bool) float64 {
	if on {
		return 1
	}
	return 0
}
