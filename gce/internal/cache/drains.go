package cache

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
)

const (
	// maxRemovalWait is how long a removal from a group is waited for if it is not expected to drain.
	maxRemovalWait = time.Minute
	// drainRetry is the pause after a failure to learn how a drain is going.
	drainRetry = 10 * time.Second
)

// drain is a running removal of VMs from a group. It lasts for the draining time, which can be an hour, so it
// is not a pending operation: the group's members can be changed meanwhile, and nobody waits for it.
type drain struct {
	operation string
	// members are those that are known to be leaving. If unsure is set there may be others.
	members sets.Set[resource.Endpoint]
	unsure  bool
}

// leaveAfter returns how long to wait for the operation of step, or nil for until it ends.
func (c *Cache) leaveAfter(step *plan.Step) *time.Duration {
	if step.Verb != resource.RemoveMembers || !step.Ref.Kind.IsGroup() {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// After a failure that nobody was waiting for, the next try waits, so that its owner is told.
	retries := c.failedDrains[step.Ref].HasAny(step.AllMembers()...)
	delete(c.failedDrains, step.Ref)
	if step.Drains && !retries {
		return new(time.Duration(0))
	}
	return new(cmp.Or(step.MaxWait, maxRemovalWait))
}

// followDrain keeps members out of the group of op until that ends. The caller holds mu.
func (c *Cache) followDrain(ctx context.Context, op compute.Operation, members []resource.Endpoint) {
	group := op.Target
	if slices.ContainsFunc(c.store.drains[group], func(d *drain) bool { return d.operation == op.Name }) {
		return
	}
	d := &drain{operation: op.Name, members: sets.New(members...), unsure: len(members) == 0}
	c.store.drains[group] = append(c.store.drains[group], d)
	if cached := c.store.state.Get(group); cached != nil {
		c.store.recordGet(group, new(*cached), c.store.next())
	}
	logger := klog.FromContext(ctx).WithValues("resource", group, "operation", op.Name)
	go func() {
		ctx := compute.Background(c.lifetime)
		err := c.awaitDrain(ctx, op)
		c.Locked(func(View) {
			c.store.forgetDrain(group, d)
			if err != nil {
				c.failedDrains[group] = d.members
			}
		})
		// If this get fails, the next listing reads the members.
		if err = errors.Join(err, c.get(ctx, group)); err != nil && ctx.Err() == nil {
			logger.Error(err, "The removal of VMs from a group did not end well; the next resync looks at it again")
		}
	}()
}

// awaitDrain outlasts an outage, since the VMs would look like members if it gave up.
func (c *Cache) awaitDrain(ctx context.Context, op compute.Operation) error {
	for {
		err := c.client.Await(ctx, op)
		if !errors.Is(err, compute.ErrUnknownOutcome) || compute.IsNotFound(err) || compute.IsForbidden(err) {
			return err
		}
		select {
		case <-time.After(drainRetry):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *store) forgetDrain(group resource.Ref, d *drain) {
	s.drains[group] = slices.DeleteFunc(s.drains[group], func(other *drain) bool { return other == d })
	if len(s.drains[group]) == 0 {
		delete(s.drains, group)
	}
}

// cancelDrains records that a write has added VMs to a group again or, unless sure, that it may have.
func (s *store) cancelDrains(w resource.Write, sure bool) {
	for _, d := range s.drains[w.Ref] {
		d.unsure = d.unsure || !sure
		d.members.Delete(w.AllMembers()...)
	}
}

// hasUnsureDrain reports whether only the cloud can say which VMs are leaving group.
func (s *store) hasUnsureDrain(group resource.Ref) bool {
	return slices.ContainsFunc(s.drains[group], func(d *drain) bool { return d.unsure })
}

// setDrainingApart moves the VMs that are leaving a group from its Members to its Draining.
func (s *store) setDrainingApart(group *resource.Object) {
	for _, d := range s.drains[group.Ref] {
		group.SetDraining(d.members)
	}
}

// readMembers fills in the VMs of a group that is not cached yet.
func (c *Cache) readMembers(ctx context.Context, group *resource.Object) error {
	listed, err := c.client.Endpoints(ctx, group.Ref)
	if err != nil {
		return err
	}
	group.SetMembers(listed)
	var unsure bool
	c.Locked(func(View) { unsure = c.store.hasUnsureDrain(group.Ref) })
	if !unsure {
		return nil
	}
	leaving, err := c.client.Draining(ctx, group.Ref)
	group.SetDraining(leaving)
	return err
}
