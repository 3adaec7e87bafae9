// Package config turns gce.conf into the settings and credentials that the
// provider runs with. [Parse] checks the file and does no other I/O; [Resolve]
// asks the metadata server for what the file leaves out.
package config

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/oauth2"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/gce/internal/resource"
)

// Config says where a cluster runs and how to reach the Compute API.
type Config struct {
	// Project holds the VMs and load balancers. It is an ID or a number.
	Project string
	// NetworkProject holds the network and its firewall rules. It is an ID or
	// a number, and is another project only on a Shared VPC.
	NetworkProject string

	// Region is the region of LocalZone.
	Region    string
	LocalZone string
	// AllZones is whether nodes may be in any zone of Region, or only in LocalZone.
	AllZones bool

	// Network and Subnetwork are bare names. Subnetwork may be empty.
	Network    string
	Subnetwork string
	// PodRangeName is the secondary range that the VMs' alias ranges for pods are from, if given.
	PodRangeName string
	// IPv6Only is whether pods and Services have only IPv6 addresses.
	IPv6Only bool

	// NodeTags are the network tags that firewall rules target, if given.
	NodeTags []string
	// NodeInstancePrefix starts the name of each node's VM, if given.
	NodeInstancePrefix string
	// ExternalGroupsPrefix starts the names of instance groups that the
	// cluster's installer keeps, if given.
	ExternalGroupsPrefix string

	// ManageFirewalls is false when someone else keeps the firewall rules.
	ManageFirewalls bool
	// ILBSubsets leaves new internal load balancers to ingress-gce.
	ILBSubsets bool
	// SkipGroupManagement leaves instance groups to ingress-gce.
	SkipGroupManagement bool

	// APIEndpoint is the Compute API's base URL, ending in a slash, or empty
	// for Google's.
	APIEndpoint string
	// TokenSource authorises Compute calls. It fetches a token when first
	// asked, caches it, and is safe for concurrent use.
	TokenSource oauth2.TokenSource
}

// Resolve completes file from the metadata server, which it contacts only if
// the project, zone or network is missing. It calls no other API and fetches
// no token. The Config outlives ctx.
func Resolve(ctx context.Context, file File) (Config, error) {
	if err := fillFromMetadata(ctx, &file); err != nil {
		return Config{}, err
	}
	region := file.Region()
	networkProject, _, network := networkForm.split(file.Network)
	subnetProject, subnetRegion, subnet := subnetworkForm.split(file.Subnetwork)
	if subnetRegion != "" && subnetRegion != region {
		return Config{}, fmt.Errorf(
			"gce.conf: %s is in region %s, but zone %s is not; name a subnetwork in %s, or correct %s",
			keySubnetwork, subnetRegion, file.Zone, region, keyZone)
	}
	err := checkSameProject(
		namedProject{keyNetworkProject, file.NetworkProject},
		namedProject{keyNetwork, networkProject},
		namedProject{keySubnetwork, subnetProject},
	)
	if err != nil {
		return Config{}, err
	}
	return Config{
		Project:        file.Project,
		NetworkProject: file.ProjectOfNetwork(),
		Region:         region,
		LocalZone:      file.Zone,
		AllZones:       file.AllZones,
		Network:        network,
		Subnetwork:     subnet,
		PodRangeName:   file.PodRangeName,
		// Case matters, as in cloud-provider-gcp, so that no node's primary address changes when gcelb takes over.
		IPv6Only:             file.StackType == "IPV6",
		NodeTags:             slices.Clone(file.NodeTags),
		NodeInstancePrefix:   file.NodeInstancePrefix,
		ExternalGroupsPrefix: file.ExternalGroupsPrefix,
		ManageFirewalls:      file.ManagesFirewalls(),
		ILBSubsets:           slices.Contains(file.Features, featureILBSubsets),
		SkipGroupManagement:  slices.Contains(file.Features, featureSkipGroups),
		APIEndpoint:          file.APIEndpoint,
		TokenSource:          newTokenSource(klog.FromContext(ctx), file),
	}, nil
}

// namedProject is the project that a key names, if any.
type namedProject struct{ key, project string }

// checkSameProject returns an error if two keys disagree about the project that holds the network.
func checkSameProject(named ...namedProject) error {
	named = slices.DeleteFunc(named, func(n namedProject) bool { return n.project == "" })
	for i, a := range named {
		for _, b := range named[i+1:] {
			// Only the Compute API could tell whether a number and an ID agree.
			if a.project != b.project && resource.IsProjectNumber(a.project) == resource.IsProjectNumber(b.project) {
				return fmt.Errorf(
					"gce.conf: %s names project %q, but %s names %q; both must name the project that holds the network",
					a.key, a.project, b.key, b.project)
			}
		}
	}
	return nil
}
