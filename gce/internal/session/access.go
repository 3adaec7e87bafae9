package session

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/config"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
)

// SignInHint is the fix for missing credentials.
const SignInHint = "run `gcloud auth application-default login`"

// Access is a Compute client, and a gce.conf that may not yet say where the cluster is.
// It never asks a metadata server for that: the operator's machine is not the cluster's.
type Access struct {
	settings admin.Settings
	file     config.File
	Options  compute.Options
	Client   *compute.Client
}

// ConfWarnings implements admin.Cloud. An error in gce.conf is left to Configure.
func (c *Connector) ConfWarnings() []string {
	_, warnings, _ := config.Parse(bytes.NewReader(c.Settings.Conf))
	return slices.Concat(c.Settings.ConfWarnings, warnings)
}

// Configure reads gce.conf and the flags that override it. It makes no request.
func (c *Connector) Configure(ctx context.Context) (*Access, error) {
	a := &Access{settings: c.Settings}
	var err error
	if a.file, _, err = config.Parse(bytes.NewReader(c.Settings.Conf)); err != nil {
		return nil, err
	}
	if err := errors.Join(a.override(), c.Options.Validate()); err != nil {
		return nil, err
	}
	a.Options = compute.Options{RequestsPerMinute: c.Options.RequestsPerMinute, MaxOperations: c.Options.MaxOperations}
	a.Options.Endpoint, a.Options.TokenSource = a.file.APIEndpoint, a.file.UserCredentials(klog.FromContext(ctx))
	if a.Options.Universe, err = a.file.UserUniverse(ctx); err != nil {
		return nil, err
	}
	a.Client, err = compute.New(ctx, a.Options)
	return a, err
}

func (a *Access) override() error {
	s := a.settings
	if s.ConfFromCluster {
		a.file.APIEndpoint, a.file.TokenURL = "", ""
	}
	a.file.Project = cmp.Or(s.Project, a.file.Project)
	a.file.Network = cmp.Or(s.Network, a.file.Network)
	a.file.NetworkProject = cmp.Or(s.NetworkProject, a.file.NetworkProject)
	a.file.Subnetwork = cmp.Or(s.Subnetwork, a.file.Subnetwork)
	a.file.APIEndpoint = cmp.Or(s.APIEndpoint, a.file.APIEndpoint)
	if len(s.NodeTags) > 0 {
		a.file.NodeTags = s.NodeTags
	}
	if err := a.file.Normalize(); err != nil {
		return fmt.Errorf("a flag that overrides gce.conf: %w", err)
	}
	return nil
}

// SignIn is Configure for a caller that cannot go on without credentials.
func (c *Connector) SignIn(ctx context.Context) (*Access, error) {
	if c.access != nil {
		return c.access, nil
	}
	a, err := c.Configure(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := a.Options.TokenSource.Token(); err != nil {
		return nil, fmt.Errorf("%w\nTo sign in as yourself, %s", err, SignInHint)
	}
	c.access = a
	return a, nil
}

// Locate returns the configuration, with the project, region and network of all where it names none.
func (a *Access) Locate(ctx context.Context, all []*v1.Node) (config.Config, error) {
	project, vms := VMsOf(all)
	if err := a.findRegion(ctx, project, vms); err != nil {
		return config.Config{}, err
	}
	if a.file.Network == "" {
		if err := a.findNetwork(ctx, vms); err != nil {
			return config.Config{}, err
		}
	}
	cfg, err := config.Resolve(ctx, a.file)
	cfg.TokenSource = a.Options.TokenSource
	return cfg, err
}

// LocateRegion is Locate for a cluster that is gone, perhaps with its network.
func (a *Access) LocateRegion(ctx context.Context) (config.Config, error) {
	a.file.Network = cmp.Or(a.file.Network, "default") // Only its project matters.
	return a.Locate(ctx, nil)
}

// PartialConfig returns what gce.conf and the nodes have told, after Locate has failed.
func (a *Access) PartialConfig() config.Config {
	return config.Config{
		Project: a.file.Project, NetworkProject: a.file.ProjectOfNetwork(), Region: a.file.Region(),
		ManageFirewalls: a.file.ManagesFirewalls(),
	}
}

// VMsOf returns the VMs that the provider IDs of nodes name, and their project.
func VMsOf(all []*v1.Node) (project string, vms []resource.VM) {
	for _, node := range all {
		if in, vm, ok := nodes.ParseProviderID(node.Spec.ProviderID); ok && (project == "" || in == project) {
			project, vms = in, append(vms, vm)
		}
	}
	return project, vms
}

func (a *Access) findRegion(ctx context.Context, nodesProject string, vms []resource.VM) error {
	if a.file.Project == "" {
		a.file.Project = nodesProject
		if err := a.file.Normalize(); err != nil {
			return fmt.Errorf("the project in the nodes' provider IDs: %w", err)
		}
	}
	region := strings.ToLower(strings.TrimSpace(a.settings.Region))
	switch {
	case a.file.Project == "":
		return diag.Invalidf("the project is not known, and no node's provider ID names it").
			WithFix("set --project and --region, or --cloud-config")
	case region != "" && region != a.file.Region():
		zones, err := a.Client.Zones(ctx, a.file.Project, region)
		if err != nil {
			return err
		}
		if len(zones) == 0 {
			return diag.Invalidf("project %s has no region %q", a.file.Project, region).
				WithFix("set --region to one such as us-central1")
		}
		return a.setZone(zones[0])
	case a.file.Region() != "":
		return nil
	case len(vms) > 0:
		return a.setZone(vms[0].Zone)
	}
	return diag.Invalidf("the region is not known, and no node's provider ID names it").
		WithFix("set --region")
}

// setZone selects the whole region of zone: we cannot know which zone the controller would take for its own.
func (a *Access) setZone(zone string) error {
	a.file.Zone, a.file.AllZones = zone, true
	return a.file.Normalize()
}

// findNetwork goes on to the next zone if the VMs of one have been deleted.
func (a *Access) findNetwork(ctx context.Context, vms []resource.VM) error {
	var searched []string
	for _, vm := range vms {
		if slices.Contains(searched, vm.Zone) {
			continue
		}
		searched = append(searched, vm.Zone)
		instances, err := a.Client.Instances(ctx, a.file.Project, vm.Zone)
		if err != nil {
			return err
		}
		for _, instance := range instances {
			if slices.Contains(vms, resource.VM{Zone: vm.Zone, Name: instance.Name}) {
				return a.setNetwork(nodes.InstanceOf(instance).Network)
			}
		}
	}
	return diag.Invalidf("the network is not known, and no node's VM was found to take it from").
		WithFix("set --network")
}

// setNetwork leaves it to a gce.conf to name a Shared VPC's host project, as the controller does.
func (a *Access) setNetwork(network resource.Ref) error {
	a.file.Network = network.URL()
	if len(a.settings.Conf) > 0 {
		a.file.Network = network.Name
	}
	return a.file.Normalize()
}
