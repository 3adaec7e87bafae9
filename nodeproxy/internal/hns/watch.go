package hns

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// pollPeriod is how often Watch looks at HNS, for which hcsshim has no notifications.
const pollPeriod = time.Second

// Watch implements backend.Backend. It asks for a resync when HNS has lost
// something of ours, and when it is time to try failed writes again.
func (b *Backend) Watch(ctx context.Context) error {
	ticker := time.NewTicker(pollPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			b.poll()
		}
	}
}

func (b *Backend) poll() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lastSyncOK && (b.retry.due() || b.drifted()) {
		b.lastSyncOK = false
		b.reporter.RequestResync()
	}
}

// drifted returns false on most errors, because HNS keeps forwarding while it restarts.
// If the error lasts, the periodic resync reports it.
func (b *Backend) drifted() bool {
	network, err := b.network()
	if err != nil {
		return errors.Is(err, ErrNetworkNotFound)
	}
	known := b.cache.network
	if network.ID != known.ID || !sets.New(network.RemoteSubnets...).Equal(sets.New(known.RemoteSubnets...)) {
		return true
	}
	if intact, err := b.policiesIntact(); err == nil && !intact {
		return true
	}
	intact, err := b.endpointsIntact()
	return err == nil && !intact
}

func (b *Backend) policiesIntact() (bool, error) {
	ids, err := b.api.LoadBalancerIDs()
	return sets.New(ids...).IsSuperset(sets.KeySet(b.owned.balancers)), err
}

// endpointsIntact covers our own endpoints, and the others that our policies name.
func (b *Backend) endpointsIntact() (bool, error) {
	needed := b.owned.endpoints.Clone()
	for id := range b.owned.balancers {
		needed.Insert(b.cache.balancers[id].Endpoints...)
	}
	needed = needed.Intersection(sets.KeySet(b.cache.endpoints)) // The last sync knew of the rest.
	ids, err := b.api.EndpointIDs()
	return sets.New(ids...).IsSuperset(needed), err
}
