package compute

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	computev1 "google.golang.org/api/compute/v1"

	"github.com/gcelb/gcelb/gce/internal/resource"
)

// ProjectID returns the ID of the project with the given number or ID. Only a number takes a request.
func (c *Client) ProjectID(ctx context.Context, project string) (string, error) {
	if !resource.IsProjectNumber(project) {
		return project, nil
	}
	req := request{name: "project_get", access: reading, scope: resource.Global}
	reply, err := fetch(ctx, c, req, c.api.Projects.Get(project).Fields("name"))
	if err != nil {
		return "", fmt.Errorf("reading project %s: %w", project, err)
	}
	return reply.Name, nil
}

// Zones returns the names of the zones of region, sorted.
func (c *Client) Zones(ctx context.Context, project, region string) ([]string, error) {
	byRegion, err := c.ZonesByRegion(ctx, project)
	return byRegion[region], err
}

// ZonesByRegion returns the names of each region's zones, sorted.
func (c *Client) ZonesByRegion(ctx context.Context, project string) (map[string][]string, error) {
	req := request{name: "zones_list", access: reading, scope: resource.Global}
	split := func(page *computev1.ZoneList) ([]*computev1.Zone, string) { return page.Items, page.NextPageToken }
	zones, err := twiceIfEmpty(func() ([]*computev1.Zone, error) {
		return fetchPaged(ctx, c, req, c.api.Zones.List(project), split)
	})
	if err != nil {
		return nil, fmt.Errorf("listing the zones of project %s: %w", project, err)
	}
	byRegion := map[string][]string{}
	for _, zone := range zones {
		region := path.Base(zone.Region)
		byRegion[region] = append(byRegion[region], zone.Name)
	}
	for _, names := range byRegion {
		slices.Sort(names)
	}
	return byRegion, nil
}

// Network reads a VPC network.
func (c *Client) Network(ctx context.Context, ref resource.Ref) (*computev1.Network, error) {
	network, err := fetch(ctx, c, requestOn(ref.Collection, reading, "get"), c.api.Networks.Get(ref.Project, ref.Name))
	if err != nil {
		return nil, fmt.Errorf("reading %s of project %s: %w", ref, ref.Project, err)
	}
	return network, nil
}

// Subnets returns the subnets that network has in region.
func (c *Client) Subnets(ctx context.Context, network resource.Ref, region string) ([]*computev1.Subnetwork, error) {
	from := resource.Collection{Kind: resource.Subnetwork, Project: network.Project, Location: region}
	call := c.api.Subnetworks.List(from.Project, region)
	split := func(p *computev1.SubnetworkList) ([]*computev1.Subnetwork, string) { return p.Items, p.NextPageToken }
	subnets, err := twiceIfEmpty(func() ([]*computev1.Subnetwork, error) {
		return fetchPaged(ctx, c, requestOn(from, reading, "list"), call, split)
	})
	if err != nil {
		return nil, fmt.Errorf("listing the subnets of project %s: %w", from.Project, err)
	}
	elsewhere := func(s *computev1.Subnetwork) bool { return resource.ParseRef(s.Network) != network }
	return slices.DeleteFunc(subnets, elsewhere), nil
}

// Quotas returns a project's resource quotas in region or, if that is empty, its global ones.
func (c *Client) Quotas(ctx context.Context, project, region string) ([]*computev1.Quota, error) {
	if region == "" {
		req := request{"project_get", reading, resource.Global, ""}
		reply, err := fetch(ctx, c, req, c.api.Projects.Get(project).Fields("quotas"))
		if err != nil {
			return nil, fmt.Errorf("reading the quotas of project %s: %w", project, err)
		}
		return reply.Quotas, nil
	}
	req := request{"region_get", reading, resource.Regional, region}
	reply, err := fetch(ctx, c, req, c.api.Regions.Get(project, region).Fields("quotas", "quotaStatusWarning"))
	if err == nil && reply.QuotaStatusWarning != nil { // The call succeeds even when it could not get them.
		err = errors.New(reply.QuotaStatusWarning.Message)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the quotas of project %s in %s: %w", project, region, err)
	}
	return reply.Quotas, nil
}
