package network

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/gcelb/gcelb/test/lab"
	"github.com/gcelb/gcelb/test/lab/internal/vpc"
)

// machine is the namespace of one of the lab's nodes.
type machine struct {
	lab.Node
	host    *Host
	lastPod []netip.Addr
	// cutAPI is nil while the node cannot reach the API server.
	cutAPI   func()
	metadata *http.Server
}

// Boot gives one of the lab's nodes a namespace on the network. Start does so
// for the nodes that exist by then.
func (n *Network) Boot(node lab.Node) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	host, err := n.attach(vpc.Host{Name: node.Name, Place: vpc.Node, Zone: node.Zone, Ranges: node.PodRanges}, node.Addresses)
	if err != nil {
		return err
	}
	m := &machine{Node: node, host: host}
	for _, podRange := range node.PodRanges {
		m.lastPod = append(m.lastPod, podRange.Addr().Next())
	}
	n.nodes[node.Name] = m

	if err := host.Namespace.EnableForwarding(); err != nil {
		return err
	}
	if m.cutAPI, err = host.Namespace.Relay(n.lab.Kube.Address); err != nil {
		return err
	}
	if err := n.serveMetadata(m); err != nil {
		return err
	}
	return n.agents.add(node.Name, host.Namespace)
}

// RoutePods sends the packets for some ranges to a node, in place of those that it booted with.
func (n *Network) RoutePods(name string, ranges []netip.Prefix) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	m, err := n.node(name)
	if err == nil {
		n.vpc.Attach(vpc.Host{Name: name, Place: vpc.Node, Zone: m.Zone, Ranges: append(single(m.Addresses), ranges...)})
	}
	return err
}

// PowerOff takes a node off the network, with its pods and proxies.
func (n *Network) PowerOff(ctx context.Context, name string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	m, err := n.node(name)
	if err != nil {
		return err
	}
	return errors.Join(n.powerOff(m), n.writeSlices(ctx))
}

func (n *Network) powerOff(m *machine) error {
	n.fabric.detach(m.Name)
	n.agents.remove(m.Name)
	for _, program := range []string{lab.NodeProxy, lab.KubeProxy} {
		if proxy := n.lab.Processes()[ProxyName(program, m.Name)]; proxy != nil {
			proxy.Kill()
		}
	}
	if m.cutAPI != nil {
		m.cutAPI()
	}
	var errs []error
	if m.metadata != nil {
		errs = append(errs, m.metadata.Close())
	}
	for name, pod := range n.pods {
		if pod.Node == m.Name {
			errs = append(errs, pod.stop())
			delete(n.pods, name)
		}
	}
	delete(n.nodes, m.Name)
	return errors.Join(append(errs, m.host.Namespace.Close())...)
}

// Unplug takes a node off the network and tells nobody, so its pods stay in their EndpointSlices.
func (n *Network) Unplug(name string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	_, err := n.node(name)
	if err == nil {
		n.fabric.detach(name)
	}
	return err
}

// SetAPIReachable cuts a node off from the API server, or connects it again.
func (n *Network) SetAPIReachable(name string, reachable bool) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	m, err := n.node(name)
	switch {
	case err != nil:
	case reachable && m.cutAPI == nil:
		m.cutAPI, err = m.host.Namespace.Relay(n.lab.Kube.Address)
	case !reachable && m.cutAPI != nil:
		m.cutAPI()
		m.cutAPI = nil
	}
	return err
}

func (n *Network) node(name string) (*machine, error) {
	if m := n.nodes[name]; m != nil {
		return m, nil
	}
	return nil, fmt.Errorf("no node is named %q; there are: %s", name, strings.Join(slices.Sorted(maps.Keys(n.nodes)), ", "))
}
