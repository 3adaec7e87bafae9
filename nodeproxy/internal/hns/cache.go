package hns

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
)

// cache is what HNS held at the last listing, with our writes since.
type cache struct {
	network   Network
	endpoints map[ID]Endpoint
	balancers map[ID]LoadBalancer
}

// refresh lists the endpoints and policies. Unless full is set, it reads only those
// that are new to it, so that its cost does not grow with the cluster. After an
// error the cache is as it was.
func (c *cache) refresh(api API, full bool) error {
	endpointLister := lister[Endpoint]{api.Endpoints, api.EndpointIDs, api.Endpoint}
	endpoints, err := endpointLister.list(c.endpoints, full)
	if err != nil {
		return fmt.Errorf("listing HNS endpoints: %w", err)
	}
	balancerLister := lister[LoadBalancer]{api.LoadBalancers, api.LoadBalancerIDs, api.LoadBalancer}
	balancers, err := balancerLister.list(c.balancers, full)
	if err != nil {
		return fmt.Errorf("listing HNS load balancers: %w", err)
	}
	c.endpoints, c.balancers = endpoints, balancers
	return nil
}

// lister is the ways to read one kind of object.
type lister[T interface{ id() ID }] struct {
	all func() ([]T, error)
	ids func() ([]ID, error)
	one func(ID) (T, error)
}

func (l lister[T]) list(known map[ID]T, full bool) (map[ID]T, error) {
	if !full {
		return l.listByID(known)
	}
	objects, err := l.all()
	if isGone(err) {
		// One was deleted under the listing. On a busy node that could happen every time.
		return l.listByID(nil)
	} else if err != nil {
		return nil, err
	}
	listed := make(map[ID]T, len(objects))
	for _, object := range objects {
		listed[object.id()] = object
	}
	return listed, nil
}

func (l lister[T]) listByID(known map[ID]T) (map[ID]T, error) {
	ids, err := l.ids()
	if err != nil {
		return nil, err
	}
	listed := make(map[ID]T, len(ids))
	for _, id := range ids {
		object, ok := known[id]
		if !ok {
			if object, err = l.one(id); isGone(err) {
				continue
			} else if err != nil {
				return nil, err
			}
		}
		listed[id] = object
	}
	return listed, nil
}

// endpointIndex finds the network's endpoints by address. Windows Server 2019 can
// hold a local and a remote one for the same address.
type endpointIndex struct {
	local, remote map[netip.Addr]Endpoint
}

func (c *cache) endpointIndex() endpointIndex {
	index := endpointIndex{local: map[netip.Addr]Endpoint{}, remote: map[netip.Addr]Endpoint{}}
	for _, e := range inOrder(c.endpoints) {
		if e.Network != c.network.ID {
			continue
		}
		byIP := index.local
		if e.Remote {
			byIP = index.remote
		}
		for _, ip := range e.IPs {
			byIP[ip] = e
		}
	}
	return index
}

// holders returns the policies that hold each frontend.
func (c *cache) holders() map[Frontend][]ID {
	holders := make(map[Frontend][]ID, len(c.balancers))
	for _, b := range inOrder(c.balancers) {
		for _, f := range b.Frontends() {
			holders[f] = append(holders[f], b.ID)
		}
	}
	return holders
}

// inOrder sorts by ID, so that a choice between equals is the same at every sync.
func inOrder[T any](objects map[ID]T) []T {
	sorted := make([]T, 0, len(objects))
	for _, id := range slices.Sorted(maps.Keys(objects)) {
		sorted = append(sorted, objects[id])
	}
	return sorted
}
