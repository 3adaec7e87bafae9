package cache

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
)

// parallelReads bounds the requests that one listing has under way.
const parallelReads = 16

// depth says how thorough a listing is.
type depth uint8

const (
	// shallow reads the members of a group only if its size has changed.
	shallow depth = iota
	// deep also reads those of every shared group.
	deep
	depths
)

// listing is one list of every collection.
type listing struct {
	began seq
	depth depth

	mu          sync.Mutex
	state       *resource.State
	collections sets.Set[resource.Collection]
	subnets     []resource.Subnet
	// missed are the zonal collections that could not be read. One zone's outage must not stop the others.
	missed map[resource.Collection]error
}

func newListing(began seq, d depth) *listing {
	return &listing{
		began: began, depth: d, state: resource.NewState(),
		collections: sets.New[resource.Collection](), missed: map[resource.Collection]error{},
	}
}

// miss drops whatever was read of c, so that the cache keeps what it had.
func (l *listing) miss(c resource.Collection, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.missed[c] = err
	l.collections.Delete(c)
}

// Refresh lists the resources and the VMs again, unless that was done within maxAge.
func (c *Cache) Refresh(ctx context.Context, maxAge time.Duration) error {
	c.mu.Lock()
	recent := time.Since(c.store.listedTime) < maxAge
	c.mu.Unlock()
	if recent {
		return nil
	}
	return errors.Join(c.relistUnless(ctx, deep, nil), c.Nodes.resolve(ctx, true))
}

// Relist lists the resources again.
func (c *Cache) Relist(ctx context.Context) error { return c.relistUnless(ctx, shallow, nil) }

// Fill reads what has never been read, or has been invalidated. A removal does not need the nodes.
func (c *Cache) Fill(ctx context.Context, purpose Purpose) error {
	if current, _ := c.Nodes.Current(); current == nil && purpose != Removal {
		if err := c.Nodes.resolve(ctx, false); err != nil {
			return err
		}
	}
	c.mu.Lock()
	valid := c.store.isValid()
	c.mu.Unlock()
	if valid {
		return nil
	}
	return c.relistUnless(ctx, shallow, (*store).isValid)
}

// IsFilled reports whether the resources and the nodes have each been read at some time.
func (c *Cache) IsFilled() bool {
	current, _ := c.Nodes.Current()
	c.mu.Lock()
	defer c.mu.Unlock()
	return current != nil && c.store.listings > 0
}

// relistUnless returns when a listing that began after the call has ended, or when goodEnough, which may
// be nil, is true. Callers that come while a listing is under way all share the next one.
func (c *Cache) relistUnless(ctx context.Context, d depth, goodEnough func(*store) bool) error {
	asked := c.nextSeq()
	ctx, err := c.client.GiveWay(ctx)
	if err != nil {
		return err
	}
	if err := c.listing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.listing.Release(1)

	c.mu.Lock()
	answered := c.store.listed[d] > asked || goodEnough != nil && goodEnough(c.store)
	failed, failure := c.store.failed > asked, c.store.failure
	l, valid := newListing(c.store.next(), d), c.store.isValid()
	c.mu.Unlock()
	switch {
	case answered:
		return nil
	case failed:
		return failure
	}
	if err = c.adoptRunningOperations(ctx, !valid); err == nil {
		err = c.read(ctx, l)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.store.merge(l, c.isBeingWritten)
		c.subnets = l.subnets
	} else if ctx.Err() == nil {
		c.store.failed, c.store.failure = l.began, err
	}
	return err
}

func (c *Cache) nextSeq() seq {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.store.next()
}

// isBeingWritten reports whether to skip a listed resource, because its pending operation may have left it
// half-made. The exception is an uncached resource under an adopted operation: we need its references, or
// what it uses would look unused.
func (c *Cache) isBeingWritten(ref resource.Ref) bool {
	op := c.pending[ref]
	return op != nil && (op.Step != nil || c.store.state.Get(ref) != nil)
}

func (c *Cache) read(ctx context.Context, l *listing) error {
	reads := []func(context.Context) error{func(ctx context.Context) error { return unlessForbidden(c.listSubnets(ctx, l)) }}
	for _, collection := range c.collections() {
		reads = append(reads, func(ctx context.Context) error { return c.list(ctx, l, collection) })
	}
	err := each(ctx, reads, func(ctx context.Context, read func(context.Context) error) error { return read(ctx) })
	if err == nil {
		err = c.listRegionalGroups(ctx, l)
	}
	if err != nil {
		return err
	}
	c.mu.Lock()
	groups, conflicts, vanished := c.groupsToRead(l), c.store.conflicts(l), c.vanished(l)
	c.mu.Unlock()
	err = each(ctx, vanished, func(ctx context.Context, ref resource.Ref) error { return unlessForbidden(c.get(ctx, ref)) })
	if err != nil {
		return err
	}
	err = each(ctx, groups, func(ctx context.Context, group *resource.Object) (err error) {
		if err = c.readMembers(ctx, group); isOutage(ctx, err) {
			l.miss(group.Collection, err)
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	return each(ctx, conflicts, func(ctx context.Context, ref resource.Ref) error {
		if err := c.get(ctx, ref); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Keeping the cached version of a resource that a list contradicts")
		}
		return ctx.Err()
	})
}

// vanished returns what the collections that were listed as empty should have had: their cached resources, and those
// that a listed one uses. It leaves out those that we are writing.
func (c *Cache) vanished(l *listing) []resource.Ref {
	empty := l.collections.Clone()
	for o := range l.state.All() {
		empty.Delete(o.Collection)
	}
	refs := sets.New[resource.Ref]()
	expect := func(ref resource.Ref) {
		if empty.Has(ref.Collection) && c.pending[ref] == nil && c.store.gets[ref].began == 0 {
			refs.Insert(ref) // One that has had a get is among the conflicts.
		}
	}
	for o := range c.store.state.All() {
		expect(o.Ref)
	}
	for o := range l.state.All() {
		for _, used := range o.Uses {
			expect(used)
		}
	}
	return refs.UnsortedList()
}

// collections returns every collection that is cached.
func (c *Cache) collections() []resource.Collection {
	var collections []resource.Collection
	for _, kind := range resource.Kinds() {
		switch {
		case kind.Listing() == resource.NotListed, kind.Listing() == resource.ListIfUsed, !c.cluster.Reads(kind):
		case kind.Scope() != resource.Zonal:
			collections = append(collections, c.cluster.Collection(kind, ""))
		default:
			for _, zone := range c.locator.RegionZones {
				collections = append(collections, c.cluster.Collection(kind, zone))
			}
		}
	}
	return collections
}

func (c *Cache) list(ctx context.Context, l *listing, collection resource.Collection) error {
	objects, err := c.client.List(ctx, collection, "")
	switch kind := collection.Kind; {
	case err == nil:
	case kind.Scope() == resource.Zonal && isOutage(ctx, err):
		l.miss(collection, err)
		return nil
	case kind.Listing() != resource.ListRequired:
		return unlessForbidden(err)
	case kind == resource.Firewall && compute.IsForbidden(err):
		// Going on without them would leave rules behind, and open, when their Service is deleted.
		return diag.Wrap(err).WithFix("grant compute.firewalls.list, or set firewall-rules-management = Disabled in gce.conf")
	default:
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.collections.Insert(collection)
	for _, o := range objects {
		l.state.Put(o)
	}
	return nil
}

func (c *Cache) listSubnets(ctx context.Context, l *listing) error {
	subnets, err := c.client.Subnets(ctx, c.locator.Network, c.cluster.Collection(resource.Subnetwork, "").Location)
	if err != nil {
		return err
	}
	l.subnets = []resource.Subnet{} // Not nil, which means that they may not be listed.
	for _, subnet := range subnets {
		l.subnets = append(l.subnets, resource.SubnetOf(subnet))
	}
	return nil
}

// groupsToRead returns the listed groups whose members have to be read, and gives the other groups their
// cached members. So a listing costs a read for each zone, not for each Service.
func (c *Cache) groupsToRead(l *listing) []*resource.Object {
	var groups []*resource.Object
	refused := c.hasRecentRefusals()
	for group := range l.state.All() {
		if !group.Kind.IsGroup() || !c.cluster.NeedsMembers(l.state, group) {
			continue
		}
		cached := c.store.state.Get(group.Ref)
		var sameSize, drainEnded bool
		if cached != nil && cached.Members != nil {
			members, draining := cached.CountMembers()
			sameSize, drainEnded = members+draining == group.Size(), draining > 0 && len(c.store.drains[group.Ref]) == 0
		}
		audited := l.depth == deep && (c.IsShared(group.Ref) || c.store.hasUnsureDrain(group.Ref))
		if !sameSize || drainEnded || audited || refused && group.InstanceGroup != nil {
			groups = append(groups, group)
		} else {
			group.CopyMembers(cached)
		}
	}
	return groups
}

// get reads one resource into the cache.
func (c *Cache) get(ctx context.Context, ref resource.Ref) error {
	began := c.nextSeq()
	o, err := c.client.Get(ctx, ref)
	if o != nil && ref.Kind.IsGroup() {
		err = c.readMembers(ctx, o)
	}
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.store.recordGet(ref, o, began)
	return nil
}

// isOutage reports whether err is the cloud's own failure.
func isOutage(ctx context.Context, err error) bool {
	return err != nil && ctx.Err() == nil && diag.CodeOf(err) == diag.CloudError
}

func unlessForbidden(err error) error {
	if compute.IsForbidden(err) {
		return nil
	}
	return err
}

// each calls do for every item, several at a time, and returns the first error.
func each[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReads)
	for _, item := range items {
		group.Go(func() error { return do(ctx, item) })
	}
	return group.Wait()
}
