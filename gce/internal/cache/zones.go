package cache

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
)

const (
	// maxGroupsToGet is the most groups that are read one by one. For more, a listing takes fewer requests.
	maxGroupsToGet = 10
	// slowOperation is how long an operation may run before its zone is asked whether it still answers.
	slowOperation = 2 * time.Second
)

// Unreachable returns the zones whose resources cannot be known or written now, each with the reason.
// set may be nil.
func (v View) Unreachable(set *nodes.Set) map[string]error {
	zones := map[string]error{}
	if set != nil {
		for zone := range set.UnreadZones {
			zones[zone] = diag.Errorf(diag.CloudError, "the VMs of zone %s could not be read", zone)
		}
	}
	maps.Copy(zones, v.cache.store.missedZones)
	maps.Copy(zones, v.cache.client.UnresponsiveZones())
	for zone := range zones {
		v.cache.outages.Insert(zone)
	}
	return zones
}

// RetryZones reads the cloud again if a zone that was unreachable now answers. It reports whether a zone has
// come back that plans have had to do without. It returns an error if that reading left a zone unreachable.
func (c *Cache) RetryZones(ctx context.Context) (recovered bool, err error) {
	answers := func(zone string) bool {
		_, err := c.client.List(ctx, c.cluster.Collection(resource.InstanceGroup, zone), "")
		return err == nil
	}
	// A wait for an operation is meant to block, so only a read can show that its zone no longer answers.
	var asking sync.WaitGroup
	for zone := range c.zonesOfSlowOperations() {
		asking.Go(func() { answers(zone) })
	}
	asking.Wait()
	refreshes := slices.ContainsFunc(slices.Collect(maps.Keys(c.unreachable())), answers)
	if refreshes {
		err = c.Refresh(ctx, 0)
	}
	unreachable := c.unreachable()
	c.Locked(func(View) {
		for zone := range c.outages {
			if unreachable[zone] == nil {
				c.outages.Delete(zone)
				recovered = true
			} else if refreshes {
				err = errors.Join(err, unreachable[zone])
			}
		}
	})
	return recovered, err
}

func (c *Cache) zonesOfSlowOperations() sets.Set[string] {
	zones := sets.New[string]()
	c.Locked(func(View) {
		for ref, op := range c.pending {
			if ref.Kind.Scope() == resource.Zonal && time.Since(op.began) > slowOperation {
				zones.Insert(ref.Location)
			}
		}
	})
	return zones
}

func (c *Cache) unreachable() (zones map[string]error) {
	current, _ := c.Nodes.Current()
	c.Locked(func(v View) { zones = v.Unreachable(current) })
	return zones
}

// rereadGroupsOf reads again the groups that are cached as having any of vms. Compute Engine takes a
// deleted VM out of its groups, and does not put back another of the same name.
func (c *Cache) rereadGroupsOf(ctx context.Context, vms sets.Set[resource.VM]) error {
	var groups []resource.Ref
	c.Locked(func(View) {
		for _, kind := range slices.DeleteFunc(resource.Kinds(), func(kind resource.Kind) bool { return !kind.IsGroup() }) {
			for group := range c.store.state.OfKind(kind) {
				if group.Members.Intersection(vms).Len() > 0 {
					groups = append(groups, group.Ref)
				}
			}
		}
	})
	if len(groups) > maxGroupsToGet {
		return c.Relist(ctx)
	}
	return each(ctx, groups, c.get)
}
