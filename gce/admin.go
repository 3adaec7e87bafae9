package gce

import (
	"k8s.io/client-go/kubernetes"

	"github.com/gcelb/gcelb/flags"
	"github.com/gcelb/gcelb/gce/internal/doctor"
	"github.com/gcelb/gcelb/gce/internal/gc"
	"github.com/gcelb/gcelb/gce/internal/handback"
	"github.com/gcelb/gcelb/gce/internal/inspect"
	"github.com/gcelb/gcelb/gce/internal/session"
	"github.com/gcelb/gcelb/gce/internal/status"
	"github.com/gcelb/gcelb/internal/admin"
)

// Administer is how the gcelb command reaches the controller's planner. Its types are internal to
// this module, and may change. kube is nil if there is no cluster. It makes no request.
func Administer(kube kubernetes.Interface, settings admin.Settings, options flags.LoadBalancers) admin.Cloud {
	c := &session.Connector{Kube: kube, Settings: settings, Options: options}
	return struct {
		*session.Connector
		doctor.Doctor
		*gc.Collector
		handback.Runner
		inspect.Opener
		status.Tracer
	}{
		c,
		doctor.Doctor{Connector: c},
		&gc.Collector{Connector: c},
		handback.Runner{Connector: c},
		inspect.Opener{Connector: c},
		status.Tracer{Connector: c},
	}
}
