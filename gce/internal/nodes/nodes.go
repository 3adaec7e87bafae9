// Package nodes matches Kubernetes Nodes to their VMs, for load balancers, routes and the node controllers.
package nodes

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	computev1 "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/xslices"
)

// MaxEligible is the most backends that an internal backend service sends traffic to.
// External ones get the same subset, so that both can share groups.
const MaxEligible = 250

// Instance is what load balancers need to know of a VM.
type Instance struct {
	Network resource.Ref
	// Subnet is that of the VM's first interface, and empty on a legacy network.
	Subnet string
	Tags   []string
	Addresses
	// Unread is set, and the rest is empty, if the VM's zone could not be read.
	Unread bool
}

// Addresses are the IPv4 addresses of a VM's first interface.
type Addresses struct {
	IP      netip.Addr
	Aliases []netip.Prefix
}

// HasAlias reports whether ip is in one of the alias ranges.
func (a Addresses) HasAlias(ip netip.Addr) bool {
	return slices.ContainsFunc(a.Aliases, func(alias netip.Prefix) bool { return alias.Contains(ip) })
}

// InstanceOf returns the fields of a VM that load balancers need.
func InstanceOf(vm *computev1.Instance) Instance {
	var instance Instance
	if vm.Tags != nil {
		instance.Tags = vm.Tags.Items
	}
	if len(vm.NetworkInterfaces) > 0 { // Only the first receives balanced traffic.
		instance.Network = resource.ParseRef(vm.NetworkInterfaces[0].Network)
		instance.Subnet = resource.ParseRef(vm.NetworkInterfaces[0].Subnetwork).Name
		instance.IP, _ = netip.ParseAddr(vm.NetworkInterfaces[0].NetworkIP) // An IPv6-only VM has none.
		for _, alias := range vm.NetworkInterfaces[0].AliasIpRanges {
			if prefix, err := netip.ParsePrefix(alias.IpCidrRange); err == nil {
				instance.Aliases = append(instance.Aliases, prefix)
			} else if ip, err := netip.ParseAddr(alias.IpCidrRange); err == nil {
				instance.Aliases = append(instance.Aliases, netip.PrefixFrom(ip, ip.BitLen()))
			}
		}
	}
	return instance
}

// Node is a Node whose VM was found.
type Node struct {
	Name   string
	Labels labels.Set
	VM     resource.VM
	Subnet string
	Addresses
	// PodRange is the IPv4 one of the Node's spec, if that has one.
	PodRange netip.Prefix
	// Created is when the Node was registered.
	Created time.Time
	// Unread is set if the VM is only taken to exist, because its zone could not be read. Subnet is then a guess.
	Unread bool
	// rank orders nodes at random, but the same way in every process.
	rank uint64
}

// Problem says what is wrong with a Node.
type Problem struct{ Node, Message string }

// Set is the nodes that can be backends. It is not changed once made.
type Set struct {
	// Nodes are in an order that Subset relies on, and filtering keeps.
	Nodes []Node
	// Shared is the subset of Nodes that serves the Services that do not choose their own.
	Shared []Node
	// Draining are the VMs of excluded nodes, which stay wherever they are backends. They are not among Nodes.
	Draining sets.Set[resource.VM]
	// Excluded are the nodes that are no backends, and yet may run pods. Only layer 7 endpoint groups need them.
	Excluded []Node
	// Subnets are the names of the nodes' subnets, sorted.
	Subnets []string
	// Tags are the network tags that firewall rules target, sorted.
	Tags []string
	// Untagged are the VMs that none of Tags reaches.
	Untagged []string
	Problems []Problem
	// UnreadZones are those in which the VM of an Unread node may be.
	UnreadZones sets.Set[string]
	// Since is when the set of VMs last changed.
	Since time.Time

	index index
}

// Resolve finds each node among instances. A node that cannot be used becomes a Problem.
func (l Locator) Resolve(all []*v1.Node, instances map[resource.VM]Instance) *Set {
	set := &Set{UnreadZones: sets.New[string]()}
	seen := sets.New[resource.VM]()
	byName := func(a, b *v1.Node) int { return cmp.Compare(a.Name, b.Name) }
	for _, node := range slices.SortedFunc(slices.Values(all), byName) {
		vm, err := l.find(node, instances)
		if unread := l.unreadCandidates(node, instances); err != nil && len(unread) > 0 {
			vm, err = unread[0], nil
			set.UnreadZones.Insert(xslices.Map(unread, func(vm resource.VM) string { return vm.Zone })...)
		}
		switch {
		case err != nil:
			set.Problems = append(set.Problems, Problem{node.Name, fmt.Sprintf("Load balancers skip this node: %v.", err)})
		case !seen.Has(vm):
			seen.Insert(vm)
			set.Nodes = append(set.Nodes, Node{
				Name: node.Name, Labels: node.Labels, Created: node.CreationTimestamp.Time,
				VM: vm, Subnet: instances[vm].Subnet, Unread: instances[vm].Unread, rank: rankOf(vm),
				Addresses: instances[vm].Addresses, PodRange: podRangeOf(node),
			})
		}
	}
	set.guessSubnets()
	if l.NeedTags {
		set.chooseTags(l.Tags, instances)
	}
	slices.SortFunc(set.Nodes, func(a, b Node) int { return cmp.Or(cmp.Compare(a.rank, b.rank), a.VM.Compare(b.VM)) })
	set.Shared = Subset(set.Nodes, MaxEligible)
	set.Subnets = sets.List(sets.New(xslices.Map(set.Nodes, func(node Node) string { return node.Subnet })...))
	return set
}

func podRangeOf(node *v1.Node) netip.Prefix {
	for _, text := range node.Spec.PodCIDRs {
		if prefix, err := netip.ParsePrefix(text); err == nil && prefix.Addr().Is4() {
			return prefix
		}
	}
	return netip.Prefix{}
}

// unreadCandidates returns the VMs that node may be, and that could not be looked for.
func (l Locator) unreadCandidates(node *v1.Node, instances map[resource.VM]Instance) []resource.VM {
	candidates, _ := l.Candidates(node) // find reports the error.
	return slices.DeleteFunc(candidates, func(vm resource.VM) bool { return !instances[vm].Unread })
}

// guessSubnets puts the Unread nodes in the subnet that most others are in, so that they cause no decision
// that a cluster with several subnets would need.
func (s *Set) guessSubnets() {
	var commonest string
	count := map[string]int{}
	for _, node := range Filter(s.Nodes, func(node Node) bool { return !node.Unread }) {
		if count[node.Subnet]++; count[node.Subnet] > count[commonest] {
			commonest = node.Subnet
		}
	}
	for i := range s.Nodes {
		if s.Nodes[i].Unread {
			s.Nodes[i].Subnet = commonest
		}
	}
}

// Registration tells one life of a Node's VM from the next, which may be another VM of the same name.
type Registration struct {
	uid    types.UID
	bootID string
}

// RegistrationOf returns the present Registration of node.
func RegistrationOf(node *v1.Node) Registration {
	return Registration{node.UID, node.Status.NodeInfo.BootID}
}

func rankOf(vm resource.VM) uint64 {
	sum := sha256.Sum256([]byte(vm.Name))
	return binary.BigEndian.Uint64(sum[:])
}

// chooseTags takes the configured tags, or else each VM's longest tag that is a prefix of its name.
// A VM that no tag reaches stays a backend: a firewall rule of the user's may cover it, and if
// none does, its probes fail and it gets no traffic.
func (s *Set) chooseTags(configured []string, instances map[resource.VM]Instance) {
	tags := sets.New(configured...)
	if len(configured) == 0 {
		for _, node := range s.Nodes {
			if tag := longestPrefix(node.VM.Name, instances[node.VM].Tags); tag != "" {
				tags.Insert(tag)
			}
		}
	}
	s.Tags = sets.List(tags)
	for _, node := range s.Nodes {
		if !node.Unread && !tags.HasAny(instances[node.VM].Tags...) {
			s.Untagged = append(s.Untagged, node.VM.Name)
			s.Problems = append(s.Problems, Problem{node.Name, fmt.Sprintf(
				"Load balancer firewall rules do not reach VM %s. Give it a network tag that node-tags in gce.conf lists "+
					"or, if that is unset, one that begins the VM's name.", node.VM.Name)})
		}
	}
}

func longestPrefix(name string, tags []string) string {
	var longest string
	for _, tag := range tags {
		if strings.HasPrefix(name, tag) && len(tag) > len(longest) {
			longest = tag
		}
	}
	return longest
}

// UnreadErr returns an error if there are UnreadZones.
func (s *Set) UnreadErr() error {
	if len(s.UnreadZones) == 0 {
		return nil
	}
	return fmt.Errorf("the VMs of %s could not be read", strings.Join(sets.List(s.UnreadZones), ", "))
}

// SameVMs reports whether both sets have the same VMs.
func (s *Set) SameVMs(other *Set) bool {
	return slices.EqualFunc(s.Nodes, other.Nodes, func(a, b Node) bool { return a.VM == b.VM })
}

// Filter returns the nodes for which keep is true.
func Filter(nodes []Node, keep func(Node) bool) []Node {
	var kept []Node
	for _, node := range nodes {
		if keep(node) {
			kept = append(kept, node)
		}
	}
	return kept
}

// Subset returns at most limit of nodes, spread as evenly over their zones as they allow.
// The choice is stable without stored state: a node that is added or removed displaces few others.
func Subset(nodes []Node, limit int) []Node {
	if len(nodes) <= limit {
		return nodes
	}
	available := map[string]int{}
	for _, node := range nodes {
		available[node.VM.Zone]++
	}
	share := map[string]int{}
	for zones := sets.List(sets.KeySet(available)); limit > 0; {
		for _, zone := range zones {
			if limit > 0 && share[zone] < available[zone] {
				share[zone]++
				limit--
			}
		}
	}
	return Filter(nodes, func(node Node) bool {
		share[node.VM.Zone]--
		return share[node.VM.Zone] >= 0
	})
}

// VMs returns the VMs of nodes.
func VMs(nodes []Node) sets.Set[resource.VM] {
	vms := make(sets.Set[resource.VM], len(nodes))
	for _, node := range nodes {
		vms.Insert(node.VM)
	}
	return vms
}

// CommonestSubnet returns preferred if there are no nodes or any is in it, and otherwise the subnet that most are in.
func CommonestSubnet(nodes []Node, preferred string) string {
	count := map[string]int{}
	for _, node := range nodes {
		count[node.Subnet]++
	}
	if len(nodes) == 0 || count[preferred] > 0 {
		return preferred
	}
	return slices.MaxFunc(slices.Sorted(maps.Keys(count)), func(a, b string) int { return count[a] - count[b] })
}
