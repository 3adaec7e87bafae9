package l4

import (
	"slices"
	"time"

	"github.com/gcelb/gcelb/gce/internal/resource"
)

// Packets may follow a write some time after its operation has ended. So a backend, group or health check that a write
// has replaced is not pruned until the propagation time has passed, and neither is the firewall rule for its probes.
// Nothing that admits or forwards clients is held back, and no other step waits for what is.

// mayStillServe returns for how much longer packets or probes may depend on o, which is no longer desired.
// That is zero or less if it can go.
func (d *differ) mayStillServe(o *resource.Object) time.Duration {
	shared := d.cluster.IsShared(o.Ref)
	hasTraffic := slices.ContainsFunc(d.model.Frontends, (*Frontend).isSteady) || shared && d.Claims.HasOthers(d.owner)
	switch {
	case d.propagationTime == 0, !hasTraffic, slices.Contains(d.inherited, o):
		return 0
	case isBackend(o.Ref), o.Kind.IsGroup(), isHealthCheck(o.Ref):
		return d.propagationLeft(o.Ref)
	}
	var left time.Duration
	for _, check := range d.checksAdmittedBy(o.Ref) {
		left = max(left, d.propagationLeft(check))
		for backend := range d.State.Users(check) {
			left = max(left, d.propagationLeft(backend.Ref))
		}
	}
	return left
}

func (e *existing) propagationLeft(ref resource.Ref) time.Duration {
	since, known := e.Released[ref]
	if !known {
		return 0
	}
	return e.propagationTime - e.Now.Sub(since)
}

// checksAdmittedBy returns the health checks whose probes ref admits, if it is a firewall rule for those.
func (d *differ) checksAdmittedBy(ref resource.Ref) (checks []resource.Ref) {
	for _, probing := range d.cluster.sharedProbing() {
		if probing.firewall == ref {
			checks = append(checks, probing.checks...)
		}
	}
	for _, f := range d.model.Frontends {
		if ref == d.cluster.ref(resource.Firewall, d.name.ProbeFirewall(d.model.Scheme, f.Family)) {
			for _, o := range d.ownOfKind(resource.HTTPHealthCheck, resource.HealthCheck, resource.RegionHealthCheck) {
				checks = append(checks, o.Ref)
			}
		}
	}
	return checks
}
