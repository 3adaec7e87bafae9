package compute

import (
	"context"
	"errors"
	"fmt"
	"slices"

	computev1 "google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/resource"
)

// IsStopped reports whether a VM of that status runs nothing until someone starts it.
func IsStopped(status string) bool {
	return status == "STOPPED" || status == "SUSPENDED" || status == "TERMINATED"
}

// Instance reads a VM's status, machine type and interfaces. It returns nil only if Compute Engine
// says that this very VM does not exist: a 404 for its project, or one from a gateway, is an error.
func (c *Client) Instance(ctx context.Context, ref resource.Ref) (*computev1.Instance, error) {
	call := c.api.Instances.Get(ref.Project, ref.Location, ref.Name).Fields("status", "machineType", "networkInterfaces")
	vm, err := fetch(ctx, c, requestOn(ref.Collection, reading, "get"), call)
	refusal, ok := errors.AsType[*Error](err)
	if ok && refusal.hasCode("notFound") && refusal.mentions("/instances/"+ref.Name) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", ref, err)
	}
	return vm, nil
}

// Instances returns the VMs of zone with only their names, tags, subnets and addresses:
// whole VMs, with their metadata, run to tens of kilobytes each.
func (c *Client) Instances(ctx context.Context, project, zone string) ([]*computev1.Instance, error) {
	const fields = "items(name,tags/items,networkInterfaces(network,subnetwork,networkIP,aliasIpRanges/ipCidrRange))"
	return c.listInstances(ctx, project, zone, fields)
}

// InstanceStates returns the VMs of zone with their names, their statuses, and what firewall rules know them by.
func (c *Client) InstanceStates(ctx context.Context, project, zone string) ([]*computev1.Instance, error) {
	return c.listInstances(ctx, project, zone, "items(name,status,tags/items,serviceAccounts/email)")
}

// RunningInstances returns the VMs of zone that are not stopped, with only their names and addresses.
func (c *Client) RunningInstances(ctx context.Context, project, zone string) ([]*computev1.Instance, error) {
	vms, err := c.listInstances(ctx, project, zone, "items(name,status,networkInterfaces(network,networkIP))")
	return slices.DeleteFunc(vms, func(vm *computev1.Instance) bool { return IsStopped(vm.Status) }), err
}

// RunningVMs returns those of vms that exist and are not stopped.
func (c *Client) RunningVMs(ctx context.Context, project string, vms sets.Set[resource.VM]) (sets.Set[resource.VM], error) {
	zones, running := sets.New[string](), sets.New[resource.VM]()
	for vm := range vms {
		zones.Insert(vm.Zone)
	}
	for zone := range zones {
		instances, err := c.RunningInstances(ctx, project, zone)
		if err != nil {
			return nil, err
		}
		for _, instance := range instances {
			running.Insert(resource.VM{Zone: zone, Name: instance.Name})
		}
	}
	return running.Intersection(vms), nil
}

func (c *Client) listInstances(ctx context.Context, project, zone string, fields googleapi.Field) ([]*computev1.Instance, error) {
	from := resource.Collection{Kind: resource.Instance, Project: project, Location: zone}
	call := c.api.Instances.List(project, zone).Fields("nextPageToken", fields)
	split := func(page *computev1.InstanceList) ([]*computev1.Instance, string) {
		return page.Items, page.NextPageToken
	}
	vms, err := twiceIfEmpty(func() ([]*computev1.Instance, error) {
		return fetchPaged(ctx, c, requestOn(from, reading, "list"), call, split)
	})
	if err != nil {
		return nil, fmt.Errorf("listing the VMs of zone %s: %w", zone, err)
	}
	return vms, nil
}
