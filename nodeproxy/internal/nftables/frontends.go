//go:build linux

package nftables

import (
	"iter"
	"slices"

	"github.com/gcelb/gcelb/nodeproxy/internal/nft"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// frontendMaps hold the frontends that have one kind of key: an address with a
// protocol and port, or for NodePorts only the last two.
type frontendMaps struct {
	key key
	// Both map a frontend to the number of its picker. inside gives pods and the
	// node the cluster-wide pool of a frontend whose external policy is Local.
	everyone, inside *nft.Set
	pools            map[poolKind]*endpointMaps
}

type poolKind struct{ local, affinity bool }

var poolKinds = []poolKind{{}, {local: true}, {affinity: true}, {local: true, affinity: true}}

func newFrontendMaps(f family, name string, frontend key) *frontendMaps {
	return &frontendMaps{
		key:      frontend,
		everyone: newSet(name, frontend, priority.datatype),
		inside:   newSet(name+"/inside", frontend, priority.datatype),
		pools: map[poolKind]*endpointMaps{
			{}:                            newEndpointMaps(f, name+"/cluster", frontend),
			{local: true}:                 newEndpointMaps(f, name+"/local", frontend),
			{affinity: true}:              newAffinityEndpointMaps(f, name+"/cluster-affinity", frontend),
			{local: true, affinity: true}: newAffinityEndpointMaps(f, name+"/local-affinity", frontend),
		},
	}
}

func (m *frontendMaps) create(b *nft.Batch) {
	b.AddSet(m.everyone)
	b.AddSet(m.inside)
	for _, kind := range poolKinds {
		m.pools[kind].create(b)
	}
}

// frontendID is a frontend's place in the maps. It can pass from one Service to another.
type frontendID struct {
	maps *frontendMaps
	key  string
}

// frontend is a frontend with the Service port that it belongs to. The zero value is an absent one.
type frontend struct {
	state.Frontend
	service *state.Service
	port    *state.Port
}

// overridden says whether the frontend belongs in the set of that name.
func (f frontend) overridden() bool {
	return f.Restricted || f.Local && (f.Kind == state.LoadBalancerIP || f.Kind == state.ExternalIP)
}

// route is an entry in a frontend map, with the pool that it leads to.
type route struct {
	service      *state.Service
	port         *state.Port
	set          *nft.Set
	maps         *endpointMaps
	endpoints    []state.Endpoint
	masquerading masquerading
}

// planFrontends compares frontends and not Services, so that one which passes
// to another Service is served throughout.
func (l *fullLayout) planFrontends(p *plan, changes []state.Change) {
	old, current := map[frontendID]frontend{}, make(map[frontendID]frontend, len(changes))
	for _, change := range changes {
		l.collectFrontends(old, change.Old)
		l.collectFrontends(current, change.New)
	}
	for id, f := range current {
		l.planFrontend(p, id, old[id], f)
		delete(old, id)
	}
	for id, f := range old {
		l.planFrontend(p, id, f, frontend{})
	}
}

func (l *fullLayout) collectFrontends(into map[frontendID]frontend, service *state.Service) {
	if service == nil {
		return
	}
	for port := range l.ports(service) {
		for _, f := range port.Frontends {
			id := frontendID{l.nodePorts, protocolField(port.Protocol) + portField(f.Port())}
			if f.Kind != state.NodePort {
				id = frontendID{l.addresses, addrField(f.Addr()) + id.key}
			}
			into[id] = frontend{f, service, port}
		}
	}
}

// routes lists a frontend's entries. No two have the same set or maps.
func (l *fullLayout) routes(maps *frontendMaps, f frontend) []route {
	if f.service == nil {
		return nil
	}
	newRoute := func(set *nft.Set, local bool, m masquerading) route {
		r := route{service: f.service, port: f.port, set: set, endpoints: f.port.Cluster, masquerading: m}
		r.maps = maps.pools[poolKind{local: local, affinity: f.service.AffinityTimeout > 0}]
		if local {
			r.endpoints = f.port.Local
		}
		return r
	}
	switch {
	case f.Kind == state.ClusterIP:
		return []route{newRoute(maps.everyone, f.Local, l.clusterIPMasquerading())}
	case f.Local:
		return []route{newRoute(maps.everyone, true, masqueradeNone), newRoute(maps.inside, false, masqueradeNonPods)}
	default:
		return []route{newRoute(maps.everyone, false, masqueradeAll)}
	}
}

func (l *fullLayout) planFrontend(p *plan, id frontendID, old, current frontend) {
	oldRoutes, routes := l.routes(id.maps, old), l.routes(id.maps, current)
	planPools(p, id.key, oldRoutes, routes)
	l.planEntries(p, id, oldRoutes, routes)
	l.sources.plan(p, id, old, current)
	switch {
	case current.overridden() && !old.overridden():
		p.newOverrides.add(l.overridden, nft.Element{Key: id.key})
	case old.overridden() && !current.overridden():
		p.goneOverrides.add(l.overridden, nft.Element{Key: id.key})
	}
}

// planPools brings the endpoints behind a frontend up to date.
func planPools(p *plan, frontend string, oldRoutes, routes []route) {
	for _, r := range routes {
		old, existed := find(oldRoutes, r.sameMaps)
		r.maps.planPool(p, frontend, old.endpoints, r.endpoints)
		if r.maps.affinity == nil {
			continue
		}
		element := nft.Element{Key: frontend, Value: r.portID()}
		if !existed {
			p.newEndpoints.add(r.maps.affinity.portIDs, element)
		} else if old.portID() != element.Value {
			p.changedEndpoints.add(r.maps.affinity.portIDs, element)
		}
	}
	for _, old := range oldRoutes {
		if len(routes) == 0 {
			old.maps.planRemoval(&p.goneEndpoints, frontend)
		} else if !slices.ContainsFunc(routes, old.sameMaps) {
			old.maps.planRemoval(&p.retired, frontend)
		}
	}
}

// planEntries points a frontend at its pickers.
func (l *fullLayout) planEntries(p *plan, id frontendID, oldRoutes, routes []route) {
	acquire := func(wanted picker) string { return l.pickers.acquire(p, wanted) }
	for _, r := range routes {
		element := nft.Element{Key: id.key, Value: r.pickerNumber(acquire)}
		switch old, existed := find(oldRoutes, r.sameSet); {
		case !existed && r.set == id.maps.inside:
			p.newOverrides.add(r.set, element)
		case !existed:
			p.newFrontends.add(r.set, element)
		case old.pickerNumber(l.pickers.release) != element.Value:
			p.changedFrontends.add(r.set, element)
		}
	}
	for _, old := range oldRoutes {
		if slices.ContainsFunc(routes, old.sameSet) {
			continue
		}
		element := nft.Element{Key: id.key, Value: old.pickerNumber(l.pickers.release)}
		if old.set == id.maps.inside {
			p.goneOverrides.add(old.set, element)
		} else {
			p.goneFrontends.add(old.set, element)
		}
	}
}

// pickerNumber returns the value of a route's entry. It asks numberOf if the route has endpoints.
func (r route) pickerNumber(numberOf func(picker) string) string {
	switch {
	case len(r.port.Cluster) == 0:
		return numberField(numberReject)
	case len(r.endpoints) == 0:
		return numberField(numberDrop)
	default:
		return numberOf(picker{r.maps, sizeClassOf(len(r.endpoints)), r.masquerading, r.service.AffinityTimeout})
	}
}

func (r route) portID() string { return numberField(portID(r.service, r.port)) }

func (r route) sameMaps(other route) bool { return r.maps == other.maps }

func (r route) sameSet(other route) bool { return r.set == other.set }

func find(routes []route, match func(route) bool) (route, bool) {
	if i := slices.IndexFunc(routes, match); i >= 0 {
		return routes[i], true
	}
	return route{}, false
}

// ports yields a Service's ports in the table's IP family.
func (l *fullLayout) ports(service *state.Service) iter.Seq[*state.Port] {
	return func(yield func(*state.Port) bool) {
		for i := range service.Ports {
			if port := &service.Ports[i]; port.Family == l.name && !yield(port) {
				return
			}
		}
	}
}
