package status

import (
	"context"
	"slices"

	computev1 "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/firewall"
	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/gce/internal/session"
	"github.com/gcelb/gcelb/internal/admin"
)

// snapshot is the cluster and its cloud as they were read. All traces share it, and none changes it.
type snapshot struct {
	plan.Input
	admin.StatusOptions
	Cluster *l4.Cluster
	client  *compute.Client

	// firewalls are all of the network's, unless firewallsHidden is set.
	firewalls       firewall.Rules
	firewallsHidden bool
	// instances are the VMs of the zones that the load balancers have backends in.
	instances map[resource.VM]*computev1.Instance
	nodes     map[resource.VM]*v1.Node
}

func readSnapshot(
	ctx context.Context, s *session.Session, services []*v1.Service, negs map[admin.Name]*session.NEGPreview,
	options admin.StatusOptions,
) (*snapshot, error) {
	sn := &snapshot{
		Input: s.Engine.Snapshot(), StatusOptions: options, Cluster: &s.Cluster, client: s.Client,
		instances: map[resource.VM]*computev1.Instance{}, nodes: map[resource.VM]*v1.Node{},
	}
	for _, node := range s.Nodes {
		candidates, _ := s.Locator.Candidates(node) // A Node that cannot have a VM here is no backend.
		for _, vm := range candidates {
			sn.nodes[vm] = node
		}
	}
	if err := sn.readFirewalls(ctx); err != nil {
		return nil, err
	}
	return sn, sn.readInstances(ctx, services, negs)
}

// readFirewalls lists them itself where the controller does not, and may then lack the permission.
func (sn *snapshot) readFirewalls(ctx context.Context) (err error) {
	all := slices.Collect(sn.State.OfKind(resource.Firewall))
	if !sn.Cluster.ManageFirewalls {
		all, err = sn.client.List(ctx, sn.Cluster.Collection(resource.Firewall, ""), "")
	}
	sn.firewalls = firewall.InForce(all, sn.Cluster.Network)
	if sn.firewallsHidden = compute.IsForbidden(err); sn.firewallsHidden {
		return nil
	}
	return err
}

func (sn *snapshot) readInstances(ctx context.Context, services []*v1.Service, negs map[admin.Name]*session.NEGPreview) error {
	zones := sets.New[string]()
	for _, p := range negs {
		for _, group := range p.Model.Groups {
			zones.Insert(group.Ref.Location)
		}
	}
	for _, service := range services {
		for _, rule := range session.ForwardingRules(sn.State, service) {
			if backend := sn.State.Get(rule.Target()); backend != nil {
				for vm := range l4.BackendVMs(sn.State, backend) {
					zones.Insert(vm.Zone)
				}
			}
		}
	}
	for zone := range zones {
		instances, err := sn.client.InstanceStates(ctx, sn.Cluster.Project, zone)
		if err != nil {
			return err
		}
		for _, instance := range instances {
			sn.instances[resource.VM{Zone: zone, Name: instance.Name}] = instance
		}
	}
	return nil
}

// vmInfo is what is known of a VM that is a backend.
type vmInfo struct {
	vm              resource.VM
	exists, running bool
	// identities are its network tags and service accounts.
	identities []string
	// node is nil if it is no Node of the cluster.
	node *v1.Node
}

func (sn *snapshot) vmInfo(vm resource.VM) vmInfo {
	m, instance := vmInfo{vm: vm, node: sn.nodes[vm]}, sn.instances[vm]
	if instance == nil {
		return m
	}
	m.exists, m.running = true, instance.Status == "RUNNING"
	if instance.Tags != nil {
		m.identities = slices.Clone(instance.Tags.Items)
	}
	for _, account := range instance.ServiceAccounts {
		m.identities = append(m.identities, account.Email)
	}
	return m
}

func (m vmInfo) nodeName() string {
	if m.node == nil {
		return ""
	}
	return m.node.Name
}
