package l4

import (
	"cmp"
	"slices"

	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/ports"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
)

// carryOverSettings gives a new target what someone else has set on the backend that serves today. It refuses
// the edit if the target cannot be given all of that.
func (r *resolver) carryOverSettings(m *Model, target resource.Ref, protocol ports.Protocol) error {
	old, have := r.replacedBackend(m, target, protocol), r.State.Get(target)
	if old == nil {
		return nil
	}
	if old == have {
		have = nil // It is deleted, and made again.
	}
	r.leavesBackend = true
	change := backendChange{old: old, target: target}
	switch policy := SecurityPolicyOf(old); {
	case r.spec.SecurityPolicy == nil && policy != resource.Ref{} && policy != SecurityPolicyOf(have):
		return change.wouldLack("Cloud Armor policy").
			WithFix("undo the edit, or set annotation %s to its name or to none", spec.SecurityPolicyKey)
	case old.TargetPool != nil && old.TargetPool.BackupPool != "":
		return change.wouldLose("backup pool")
	case old.TargetPool != nil:
		return nil
	}
	return r.carryOverServiceSettings(m, change, have, protocol)
}

// carryOverServiceSettings is carryOverSettings for a backend service that is replaced.
// have is the target, if that exists and stays.
func (r *resolver) carryOverServiceSettings(m *Model, change backendChange, have *resource.Object, protocol ports.Protocol) error {
	old, target := change.old, change.target
	// A shared backend service is not one Service's to change, so it has to have the settings already.
	missing := foreignSettingsOf(old).without(foreignSettingsOf(have))
	if r.spec.LogSampleRate != nil && !r.spec.Logs() {
		missing.Logging = nil
	}
	tracksUDP := r.keepsTrackingUDP(old, m.Scheme, protocol)
	i := slices.IndexFunc(m.BackendServices, func(s BackendService) bool { return s.Ref == target })
	canSet := i >= 0 && !r.cluster.IsShared(target)
	canSetAll := canSet && schemeOfBackend(old) == m.Scheme // All but logging differ between the schemes.
	switch {
	case missing.Logging != nil && !canSet:
		return change.wouldLack("logging").WithFix("undo the edit, or set annotation %s to off", spec.LoggingKey)
	case tracksUDP && !canSet:
		return change.wouldLack("tracking of UDP flows").WithFix("undo the edit, or set annotation %s to false", spec.TrackUDPKey)
	case missing.ConnectionTracking != nil && !canSetAll:
		return change.wouldLose("connection tracking policy")
	case missing.Failover != nil && !canSetAll:
		return change.wouldLose("failover policy")
	case missing.Subsetting != nil && !canSetAll:
		return change.wouldLose("backend subsetting")
	case canSet:
		m.BackendServices[i].ForeignSettings = missing
		if tracksUDP {
			m.BackendServices[i].SessionAffinity = flowAffinity
		}
		if seconds := drainingSecondsOf(old.BackendService); seconds > 0 && protocol == ports.TCP {
			m.BackendServices[i].DrainingSeconds = cmp.Or(m.BackendServices[i].DrainingSeconds, &seconds)
		}
	}
	return nil
}

// backendChange is a move of traffic from one target pool or backend service to another.
type backendChange struct {
	old    *resource.Object
	target resource.Ref
}

// wouldLack refuses the change for the sake of a setting. The caller adds the fix.
func (c backendChange) wouldLack(setting string) diag.CodedError {
	return diag.Errorf(diag.ResourceConflict,
		"the edit needs a new backend, %s, which would lack the %s that someone has set on %s", c.target, setting, c.old.Ref)
}

// wouldLose is wouldLack for a setting that has no annotation.
func (c backendChange) wouldLose(setting string) error {
	return c.wouldLack(setting).WithFix("undo the edit, or remove that setting and set it again afterwards")
}

// replacedBackend returns the backend whose traffic target is about to take or share, or nil if target has it already.
func (r *resolver) replacedBackend(m *Model, target resource.Ref, protocol ports.Protocol) *resource.Object {
	if rules := slices.Concat(r.rules(), r.inheritedOfKind(resource.ForwardingRule)); len(rules) > 0 {
		if slices.ContainsFunc(rules, func(rule *resource.Object) bool { return rule.Target() == target }) {
			return nil
		}
		sameProtocol := slices.IndexFunc(rules, func(rule *resource.Object) bool { return rule.Protocol() == protocol })
		return r.State.Get(rules[max(sameProtocol, 0)].Target())
	}
	// The forwarding rules may have been deleted by hand. A pool that none uses is replaced under its own name.
	for _, o := range r.backends() {
		isDesired := slices.ContainsFunc(m.BackendServices, func(s BackendService) bool { return s.Ref == o.Ref })
		if !isDesired && (o.Ref != target || o.TargetPool != nil && affinityOf(o) != r.affinity()) {
			return o
		}
	}
	return nil
}

// foreignSettingsOf returns none for a target pool or nil. A setting that is at its default counts as absent.
func foreignSettingsOf(backend *resource.Object) (settings ForeignSettings) {
	if backend == nil || backend.BackendService == nil {
		return settings
	}
	service := backend.BackendService
	if service.LogConfig != nil && service.LogConfig.Enable {
		settings.Logging = service.LogConfig
	}
	settings.ConnectionTracking = service.ConnectionTrackingPolicy
	if f := service.FailoverPolicy; f != nil && (f.DropTrafficIfUnhealthy || f.DisableConnectionDrainOnFailover || f.FailoverRatio > 0) {
		settings.Failover = f
	}
	if service.Subsetting != nil && cmp.Or(service.Subsetting.Policy, "NONE") != "NONE" {
		settings.Subsetting = service.Subsetting
	}
	return settings
}

// without returns the settings of s of which others has none.
func (s ForeignSettings) without(others ForeignSettings) ForeignSettings {
	return ForeignSettings{
		Logging:            unless(others.Logging, s.Logging),
		ConnectionTracking: unless(others.ConnectionTracking, s.ConnectionTracking),
		Failover:           unless(others.Failover, s.Failover),
		Subsetting:         unless(others.Subsetting, s.Subsetting),
	}
}

func unless[T any](present, setting *T) *T {
	if present != nil {
		return nil
	}
	return setting
}
