package gce

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	computev1 "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"
	utilnet "k8s.io/utils/net"

	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/nodes"
)

// interfaceIPv6Bits is the length of the IPv6 range that Compute Engine gives each interface.
const interfaceIPv6Bits = 96

// InstancesV2 returns what the cloud-node and cloud-node-lifecycle controllers need.
func (c *Cloud) InstancesV2() (cloudprovider.InstancesV2, bool) { return instances{c}, true }

// instances tells the node controllers about the VMs of Nodes. Its periodic calls grow with the
// number of nodes, so they run as background work in the API budget.
type instances struct{ cloud *Cloud }

// InstanceExists returns false, which deletes the Node, only when the VM is certainly gone.
func (i instances) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	_, err := i.cloud.machineOf(compute.Background(ctx), node)
	if errors.Is(err, cloudprovider.InstanceNotFound) && mustHaveVM(node) {
		return false, nil
	}
	return err == nil, err
}

// mustHaveVM reports whether a missing VM means that node is gone. A node without a gce:// provider ID
// may just be named differently from its VM, or run outside Compute Engine.
func mustHaveVM(node *v1.Node) bool {
	if node.Spec.ProviderID != "" {
		_, _, ours := nodes.ParseProviderID(node.Spec.ProviderID)
		return ours
	}
	return isUninitialized(node) && slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Type == v1.NodeReady && c.Status == v1.ConditionUnknown // The kubelet has stopped reporting.
	})
}

func isUninitialized(node *v1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == api.TaintExternalCloudProvider })
}

// InstanceShutdown reports whether the VM has stopped. One that is still stopping may be writing to its disks.
func (i instances) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	m, err := i.cloud.machineOf(compute.Background(ctx), node)
	if err != nil {
		return false, err
	}
	return compute.IsStopped(m.Details.Status), nil
}

// InstanceMetadata describes the VM as kubernetes/cloud-provider-gcp does.
func (i instances) InstanceMetadata(ctx context.Context, node *v1.Node) (*cloudprovider.InstanceMetadata, error) {
	if !isUninitialized(node) {
		ctx = compute.Background(ctx)
	}
	m, err := i.cloud.machineOf(ctx, node)
	if err != nil {
		return nil, err
	}
	providerID := node.Spec.ProviderID
	if providerID == "" {
		providerID = fmt.Sprintf("%s://%s/%s/%s", ProviderName, i.cloud.site.Cluster.Project, m.Zone, m.Name)
	}
	return &cloudprovider.InstanceMetadata{
		ProviderID:    providerID,
		InstanceType:  path.Base(m.Details.MachineType),
		NodeAddresses: nodeAddresses(m.Details.NetworkInterfaces, i.cloud.site.IPv6First),
		Zone:          m.Zone,
		Region:        m.Zone[:max(0, strings.LastIndexByte(m.Zone, '-'))],
	}, nil
}

// nodeAddresses lists one family before the other, because the first address is the node's primary one.
func nodeAddresses(nics []*computev1.NetworkInterface, ipv6First bool) []v1.NodeAddress {
	var first, second []v1.NodeAddress
	add := func(kind v1.NodeAddressType, ip string) {
		switch {
		case ip == "": // A stopped VM has given up its ephemeral public address.
		case utilnet.IsIPv6String(ip) == ipv6First:
			first = append(first, v1.NodeAddress{Type: kind, Address: ip})
		default:
			second = append(second, v1.NodeAddress{Type: kind, Address: ip})
		}
	}
	for _, nic := range nics {
		add(v1.NodeInternalIP, nic.NetworkIP)
		for _, access := range nic.AccessConfigs {
			add(v1.NodeExternalIP, access.NatIP)
		}
		// An interface has one IPv6 address, so nodes reach each other by it even if it is public.
		add(v1.NodeInternalIP, ipv6Of(nic))
	}
	return append(first, second...)
}

// ipv6Of returns the interface's IPv6 address, internal or external, or "".
func ipv6Of(nic *computev1.NetworkInterface) string {
	if nic.Ipv6Address == "" && len(nic.Ipv6AccessConfigs) > 0 {
		return nic.Ipv6AccessConfigs[0].ExternalIpv6
	}
	return nic.Ipv6Address
}

// machineOf reads the VM of node. The error wraps cloudprovider.InstanceNotFound only if the VM is certainly gone.
func (c *Cloud) machineOf(ctx context.Context, node *v1.Node) (nodes.Machine, error) {
	m, err := c.site.Locator.Read(ctx, c.client, node)
	if errors.Is(err, nodes.ErrNoVM) {
		err = fmt.Errorf("%w: %w", cloudprovider.InstanceNotFound, err)
	}
	return m, err
}
