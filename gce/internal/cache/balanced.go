package cache

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/resource"
)

// A VM can be in only one load-balanced instance group. This file has the two ways, besides the zonal lists, in
// which the cache learns that a VM is in someone else's.

// balancedElsewhereFor is how long a refusal is believed. Only another write can show that it no longer holds.
const balancedElsewhereFor = 10 * time.Minute

// listRegionalGroups lists the regional managed groups, if a listed backend service uses one.
func (c *Cache) listRegionalGroups(ctx context.Context, l *listing) error {
	groups := c.cluster.Collection(resource.RegionInstanceGroup, "")
	for o := range l.state.All() {
		if slices.ContainsFunc(o.Uses, func(ref resource.Ref) bool { return ref.Collection == groups }) {
			return c.list(ctx, l, groups)
		}
	}
	return nil
}

// noteBalancedElsewhere remembers the VM for whose sake a write was refused. Its group may be one that we
// may not see, or one whose VMs were replaced without a change of its size.
func (c *Cache) noteBalancedElsewhere(err error) {
	if vm, ok := compute.BalancedElsewhere(err); ok {
		c.Locked(func(View) { c.balancedElsewhere[vm] = time.Now() })
	}
}

// hasRecentRefusals forgets old refusals, and reports whether any remain. The caller holds the lock.
func (c *Cache) hasRecentRefusals() bool {
	maps.DeleteFunc(c.balancedElsewhere, func(_ resource.VM, at time.Time) bool {
		return time.Since(at) > balancedElsewhereFor
	})
	return len(c.balancedElsewhere) > 0
}
