package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
)

const (
	// operationListTimeout bounds a list of running operations, which filters those of the last two weeks.
	operationListTimeout = 30 * time.Second
	// operationListGrace is for how long the failure of that list holds up everything else.
	operationListGrace = 2 * time.Minute
)

// Operation is a pending write. A resource has at most one. Whoever else would write to it waits and then
// plans again, which is how owners share a resource without a lock. The cache's lock guards its fields.
type Operation struct {
	Ref resource.Ref
	// Step is nil for an adopted operation: one that was found running.
	Step *plan.Step
	Done bool
	Err  error

	// namedAfter is the owner in the resource's name.
	namedAfter plan.Owner
	watchers   []chan<- struct{}
	// changesMembers is set if the operation only adds VMs or removes them.
	changesMembers bool
	withdraw       context.CancelFunc
	began          time.Time
	// restsOnFirstListing is set if its step was planned on a listing that no other had confirmed.
	restsOnFirstListing bool
}

// Withdraw fails an operation of View.Start whose write is still waiting for its turn. Any other goes on.
func (op *Operation) Withdraw() { op.withdraw() }

// Notify sends on wake, without blocking, when the operation ends.
func (op *Operation) Notify(wake chan<- struct{}) {
	if !slices.Contains(op.watchers, wake) {
		op.watchers = append(op.watchers, wake)
	}
}

func (op *Operation) isOn(owner plan.Owner) bool { return op.namedAfter == owner }

func (op *Operation) isAdopted() bool { return op.Step == nil }

// mayReshape reports whether op was found running, and may be doing more than to change members.
func (op *Operation) mayReshape() bool { return op.isAdopted() && !op.changesMembers }

func (v View) pending(match func(*Operation) bool) []*Operation {
	var ops []*Operation
	for _, op := range v.cache.pending {
		if match(op) {
			ops = append(ops, op)
		}
	}
	return ops
}

// Start carries out step in the background. Its resource must have no pending operation.
func (v View) Start(ctx context.Context, owner plan.Owner, step *plan.Step) *Operation {
	switch {
	case v.cache.IsShared(step.Ref): // Whoever else needs it waits for this operation, however urgent they are.
		ctx = compute.Foreground(ctx)
	case step.FollowsNodes:
		ctx = compute.Background(ctx)
	}
	queueing, withdraw := context.WithCancel(ctx)
	op := &Operation{Ref: step.Ref, Step: step, changesMembers: step.ChangesMembers(), withdraw: withdraw}
	op.restsOnFirstListing = v.cache.store.hasListedOnlyOnce()
	return v.cache.track(owner, op, func() error {
		defer withdraw()
		return v.cache.write(ctx, queueing, step)
	})
}

// track keeps op pending until run returns. The caller holds mu.
func (c *Cache) track(owner plan.Owner, op *Operation, run func() error) *Operation {
	op.namedAfter, _ = c.cluster.OwnerOf(op.Ref)
	op.began = time.Now()
	c.pending[op.Ref] = op
	go func() {
		err := run()
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.pending, op.Ref)
		op.Done, op.Err = true, err
		if errors.Is(err, compute.ErrUnknownOutcome) {
			c.store.invalidate()
			if !owner.IsCluster() && c.store.state.Get(op.Ref) == nil {
				c.maybeCreated[owner] = sets.New(op.Ref).Union(c.maybeCreated[owner])
			}
		}
		for _, watcher := range op.watchers {
			select {
			case watcher <- struct{}{}:
			default:
			}
		}
	}()
	return op
}

// write carries out a step, and brings the cache up to date with it.
func (c *Cache) write(ctx, queueing context.Context, step *plan.Step) error {
	klog.FromContext(ctx).Info("Writing to Compute Engine", "verb", step.Verb, "resource", step.Ref, "reason", step.Reason)
	running, err := c.client.ApplyWith(ctx, step.Write, compute.WriteOptions{
		// A group may be following its Service's pods, which must not wait for every target pool to get a node.
		Bulk:       step.FollowsNodes && !step.Ref.Kind.IsGroup(),
		Queueing:   queueing,
		LeaveAfter: c.leaveAfter(step),
	})
	if step.Verb == resource.AddMembers && (err == nil || errors.Is(err, compute.ErrUnknownOutcome)) {
		c.Locked(func(View) { c.store.cancelDrains(step.Write, err == nil) })
	}
	switch {
	case running != nil:
		c.Locked(func(View) { c.followDrain(ctx, *running, step.AllMembers()) })
	case compute.IsStale(err):
		c.noteBalancedElsewhere(err)
		return errors.Join(err, c.get(ctx, step.Ref))
	case step.Verb == resource.RemoveMembers && step.Ref.Kind.IsGroup() && diag.CodeOf(err) == diag.InvalidConfiguration:
		// A deleted VM has left by itself, which a list that lags would not show.
		return errors.Join(err, c.get(ctx, step.Ref))
	case err != nil:
		return err
	case step.Verb == resource.Delete:
		c.Locked(func(View) { c.store.recordGet(step.Ref, nil, c.store.next()) })
	case len(step.Members) > 0 && !step.Ref.Kind.IsGroup():
		// A node change writes to every target pool. A get of each would double its use of the rate quotas.
		c.Locked(func(View) { c.store.recordMembers(step.Write) })
	default:
		return c.getAfterWrite(ctx, step.Ref)
	}
	return nil
}

func (c *Cache) getAfterWrite(ctx context.Context, ref resource.Ref) error {
	if err := c.get(ctx, ref); err != nil {
		return fmt.Errorf("%w; %w", err, compute.ErrUnknownOutcome)
	}
	return nil
}

// adoptRunningOperations tracks the operations that we lost sight of, or that a previous leader started.
// Otherwise a resource could appear after its owner's removal was called complete. Unless everywhere is set,
// it looks only in the zones where it could not before.
func (c *Cache) adoptRunningOperations(ctx context.Context, everywhere bool) error {
	written := slices.DeleteFunc(c.collections(), func(c resource.Collection) bool { return !c.Kind.Writable() })
	places := sets.New[place]()
	c.Locked(func(View) {
		for _, collection := range written {
			if everywhere || c.unadopted.Has(collection.Location) {
				places.Insert(place{collection.Project, collection.Kind.Scope(), collection.Location})
			}
		}
	})
	return each(ctx, places.UnsortedList(), func(ctx context.Context, p place) error {
		running, err := c.listRunning(ctx, p)
		for _, op := range running {
			if owner, named := c.cluster.OwnerOf(op.Target); named && slices.Contains(written, op.Target.Collection) {
				c.adopt(ctx, owner, op)
			}
		}
		if p.scope == resource.Zonal && isOutage(ctx, err) {
			c.Locked(func(View) { c.unadopted.Insert(p.location) })
			return nil
		}
		if ctx.Err() == nil {
			c.Locked(func(View) { c.unadopted.Delete(p.location) })
		}
		return unlessForbidden(err)
	})
}

// place is what has a list of operations.
type place struct {
	project  string
	scope    resource.Scope
	location string
}

// listRunning returns the running operations of p. They only guard against a leak, so it returns none, and no error,
// if the list is refused, or has been failing for longer than an operation usually runs.
func (c *Cache) listRunning(ctx context.Context, p place) ([]compute.Operation, error) {
	limited, cancel := context.WithTimeout(ctx, operationListTimeout)
	defer cancel()
	began := time.Now()
	running, err := c.client.Running(limited, p.project, p.scope, p.location)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		delete(c.unlistableSince, p)
	}
	if err == nil || ctx.Err() != nil || compute.IsForbidden(err) {
		return running, err
	}
	c.unlistableSince[p] = cmp.Or(c.unlistableSince[p], began)
	if !compute.IsRefusal(err) && time.Since(c.unlistableSince[p]) < operationListGrace {
		return nil, err
	}
	klog.FromContext(ctx).Error(err, "Going on without the running operations; gcelb gc finds what one of them may leave behind")
	return nil, nil
}

func (c *Cache) adopt(ctx context.Context, owner plan.Owner, running compute.Operation) {
	c.mu.Lock()
	defer c.mu.Unlock()
	pending := c.pending[running.Target]
	if running.MemberVerb == resource.RemoveMembers && running.Target.Kind.IsGroup() {
		// A removal that we are making may be this one.
		if pending == nil || pending.isAdopted() || pending.Step.Verb != resource.RemoveMembers {
			c.followDrain(ctx, running, nil)
		}
		return
	}
	if pending != nil {
		return
	}
	c.track(owner, &Operation{Ref: running.Target, changesMembers: running.MemberVerb != ""}, func() error {
		if err := c.client.Await(c.lifetime, running); errors.Is(err, compute.ErrUnknownOutcome) {
			return err
		}
		return c.getAfterWrite(c.lifetime, running.Target)
	})
}
