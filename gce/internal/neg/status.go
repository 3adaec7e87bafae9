package neg

import (
	"encoding/json"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/internal/reconcile"
)

// status is the annotation cloud.google.com/neg-status. Anyone may have written it, so it proves no ownership.
type status struct {
	Groups map[int32]string `json:"network_endpoint_groups,omitempty"`
	Zones  []string         `json:"zones,omitempty"`
}

// layer4Port is where ingress-gce lists the groups of a passthrough load balancer.
const layer4Port = 0

func statusOf(service *v1.Service) (s status) {
	if json.Unmarshal([]byte(service.Annotations[reconcile.NEGStatusAnnotation]), &s) != nil {
		return status{}
	}
	return s
}

// resolveStatus lists only what exists: each of its names in each of its zones. A new port waits for its groups, and
// a new zone for those of every port, so that neither takes away what is listed already.
func (r *resolver) resolveStatus(wanted sets.Set[string]) string {
	old, next := r.published, status{Groups: map[int32]string{}}
	exists := func(zone, name string) bool { return slices.Contains(r.own, r.State.Get(r.cluster.ref(zone, name))) }
	// Nothing may be known of a zone that cannot be read.
	isPresumed := func(zone string, e exposedPort) bool {
		return r.Unreachable.Has(zone) && slices.Contains(old.Zones, zone) && old.Groups[e.Number] == e.name
	}
	zones := wanted.Clone()
	for _, e := range r.exposed {
		has, complete := sets.New[string](), true
		for zone := range wanted {
			if exists(zone, e.name) || isPresumed(zone, e) {
				has.Insert(zone)
			} else if !r.Unreachable.Has(zone) || slices.Contains(old.Zones, zone) {
				complete = false
			}
		}
		if has.Len() > 0 && (complete || old.Groups[e.Number] == e.name) {
			next.Groups[e.Number], zones = e.name, zones.Intersection(has)
		}
	}
	if next.Zones = sets.List(zones); len(next.Groups) == 0 {
		next.Zones = old.Zones
	}
	for number, name := range old.Groups {
		group := r.ownNamed(name)
		if next.Groups[number] == "" && (number == layer4Port || group != nil && r.isLeftToIngress(group)) {
			next.Groups[number] = name
		}
	}
	switch {
	case len(next.Groups) == 0:
		return ""
	case maps.Equal(next.Groups, old.Groups) && sets.New(next.Zones...).Equal(sets.New(old.Zones...)):
		return r.service.Annotations[reconcile.NEGStatusAnnotation]
	}
	text, _ := json.Marshal(next) // Numbers and strings cannot fail.
	return string(text)
}
