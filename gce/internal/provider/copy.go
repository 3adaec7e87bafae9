package provider

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/apply"
	"github.com/gcelb/gcelb/gce/internal/cache"
	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/l4/naming"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

// A backup that is restored into a second cluster brings along the cluster's ID and, from etcd, even the UIDs of the
// Services. What no backup brings along is the VMs, so they decide whose the load balancers are.

// copyRecheck is how long the finding that the original's VMs are running is used, before they are listed again.
const copyRecheck = 15 * time.Second

// CopyCheck finds out whether the cluster is a copy of one that is still running. The zero value is ready to use.
type CopyCheck struct {
	// checking lets one caller at a time ask the cloud, for all.
	checking keyedLocks[struct{}]
	last     atomic.Pointer[copyFinding]
}

// copyFinding is what a check has learnt.
type copyFinding struct {
	// original is set for good once the load balancers have been seen to be this cluster's, so that replacing every
	// node does not put that in doubt.
	original bool
	// foreignVMs are the running VMs of the other cluster, as of listedAt. They are remembered because deleting a
	// restored Service can remove the evidence, while its load balancer is still to be protected.
	foreignVMs sets.Set[resource.VM]
	listedAt   time.Time
	// unread are the groups that may have further VMs.
	unread []resource.Ref
}

func (c *CopyCheck) load() copyFinding { return *cmp.Or(c.last.Load(), &copyFinding{}) }

// CheckNotCopy returns an error if the load balancers that look like the cluster's own serve another one, or if
// that cannot be known. It calls read only while that is in doubt.
func (p *Provider) CheckNotCopy(ctx context.Context, c *CopyCheck, e *apply.Engine, read func() Objects) error {
	if c.load().original {
		return nil
	}
	if err := e.Fill(ctx, cache.Removal); err != nil {
		return err
	}
	unlock, err := c.checking.lock(ctx, struct{}{})
	if err != nil {
		return err
	}
	defer unlock()
	last := c.load()
	if last.original {
		return nil
	}
	found, err := p.examine(ctx, e, read(), last)
	if err == nil && last.foreignVMs.Len() > 0 && found.foreignVMs.Len() == 0 && !found.original {
		// The original may have replaced those VMs since the cloud was listed.
		if err = e.Refresh(ctx, 0); err == nil {
			found, err = p.examine(ctx, e, read(), copyFinding{})
		}
	}
	if err != nil {
		return err
	}
	c.last.Store(&found)
	switch {
	case found.foreignVMs.Len() > 0:
		return p.errCopy(found.foreignVMs)
	case len(found.unread) > 0:
		return diag.Errorf(diag.CloudError, "%s could not be read, so it is not known whether the load balancers "+
			"with this cluster's ID serve another cluster", slices.MinFunc(found.unread, resource.Ref.Compare))
	}
	return nil
}

// examine returns what the cache, and the cloud's VMs, add to last.
func (p *Provider) examine(ctx context.Context, e *apply.Engine, objects Objects, last copyFinding) (copyFinding, error) {
	reporting := nodes.Reporting(objects.Nodes)
	var footprint l4.Footprint
	var built []*v1.Service
	e.Locked(func(v cache.View) {
		state := v.Input().State
		footprint = p.Cluster.Footprint(state, objects.loadBalancers())
		vms, withNEGs := p.NEGs().Footprint(state)
		footprint.VMs = footprint.VMs.Union(vms)
		built = xslices.Filter(objects.Services, func(service *v1.Service) bool {
			return isBuilt(state, service) || withNEGs.Has(service.UID)
		})
	})
	switch {
	case nodes.AnyMayBe(reporting, footprint.VMs), anyIsYounger(built, reporting):
		return copyFinding{original: true}, nil
	case last.foreignVMs.Len() == 0 && len(objects.Nodes) == 0 && len(built) > 0:
		return last, nil // A backup that keeps UIDs keeps the Nodes too, so this is a cluster whose Nodes were all deleted.
	case last.foreignVMs.Len() > 0 && time.Since(last.listedAt) <= copyRecheck:
		return last, nil
	}
	candidates := footprint.VMs.Union(last.foreignVMs)
	// Only the first check looks further, since what is global and has no backend may later be our own, half built.
	if last.listedAt.IsZero() && candidates.Len() == 0 && footprint.Unread.Len() == 0 && footprint.HasGlobal {
		var err error
		if candidates, err = p.vmsInOtherRegions(ctx, objects); err != nil {
			return last, err
		}
	}
	foreignVMs, err := p.Client.RunningVMs(ctx, p.Cluster.Project, candidates)
	return copyFinding{foreignVMs: foreignVMs, listedAt: time.Now(), unread: footprint.Unread.UnsortedList()}, err
}

func isBuilt(state *resource.State, service *v1.Service) bool {
	kinds := []resource.Kind{resource.ForwardingRule, resource.TargetPool, resource.BackendService}
	return slices.ContainsFunc(kinds, func(kind resource.Kind) bool {
		return len(state.NamedAfter(kind, string(naming.ForUID(service.UID)))) > 0
	})
}

// anyIsYounger reports whether one of services was created after one of the Nodes. In a copy, every restored Service
// is older than every Node that reports. This recognises a cluster whose backends were all replaced while no controller ran.
func anyIsYounger(services []*v1.Service, reporting []*v1.Node) bool {
	if len(reporting) == 0 {
		return false
	}
	oldest := slices.MinFunc(reporting, func(a, b *v1.Node) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return slices.ContainsFunc(services, func(service *v1.Service) bool { return oldest.CreationTimestamp.Before(&service.CreationTimestamp) })
}

func (p *Provider) errCopy(foreignVMs sets.Set[resource.VM]) error {
	example := slices.MinFunc(foreignVMs.UnsortedList(), resource.VM.Compare)
	return diag.Errorf(diag.ClusterIDInUse, "this cluster seems to be a copy of a live one, so nothing is changed: the load "+
		"balancers of its ID, %q, and of its Services send traffic to running VMs such as %s, and to none of its own nodes",
		p.Cluster.ID, example.Name).
		WithFix("to give it an ID of its own, set uid and provider-uid in ConfigMap kube-system/ingress-uid to the same 16 " +
			"random hex digits, recreate any Service that kept its UID, and restart the controller; " +
			"to have it take the other's place, stop or delete those VMs")
}

func (c *CopyCheck) isCopy() bool {
	return c.load().foreignVMs.Len() > 0
}
