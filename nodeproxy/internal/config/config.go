// Package config reads the node proxy's settings from kube-proxy's flags and
// KubeProxyConfiguration file, and checks them.
package config

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/kube-proxy/config/v1alpha1"

	"github.com/gcelb/gcelb/internal/securemetrics"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// Config is the checked form of the settings.
type Config struct {
	// Source holds the settings in kube-proxy's form, with defaults filled in.
	Source *v1alpha1.KubeProxyConfiguration

	Scope    Scope
	NodeName string
	// NodeIP, if valid, replaces the Node's primary address.
	NodeIP netip.Addr
	// APIServer, if set, replaces the server named in the kubeconfig.
	APIServer string

	// HealthzAddress has the port at which load balancers probe the node. It
	// is not valid when that server is turned off.
	HealthzAddress netip.AddrPort
	// ProbePort is where the proxy listens in ScopeHealth.
	ProbePort uint16
	// RelayOnly says that in ScopeHealth the data plane has health ports of its own.
	RelayOnly bool
	// ReadyzSocket, if set, is the path of a Unix socket on which the process answers /readyz.
	ReadyzSocket string
	// MetricsAddress is not valid when that server is turned off.
	MetricsAddress netip.AddrPort
	// MetricsOnNodeIPs limits that server to the Node's primary addresses and loopback.
	MetricsOnNodeIPs bool
	SecureMetrics    securemetrics.Options

	// DrainTaints are the keys of the taints which say that a node is leaving.
	DrainTaints     []string
	WatchPreemption bool

	SyncPeriod    time.Duration
	MinSyncPeriod time.Duration

	Linux   Linux
	Windows Windows

	file file
}

// Linux holds the settings that only Linux uses.
type Linux struct {
	MasqueradeAll  bool
	MasqueradeMark uint32
	// NodePortRanges selects the node addresses that serve NodePorts. Empty
	// means the Node's primary address in each family.
	NodePortRanges []netip.Prefix
	// NodePortsOnPrimary adds the primary addresses to NodePortRanges.
	NodePortsOnPrimary bool
	LocalTraffic       LocalTraffic
	// RejectUnusedVIPPorts refuses connections to ports of a VIP that no Service uses.
	RejectUnusedVIPPorts bool
	// RemoveKubeProxyRules removes kube-proxy's rules once the proxy's own are in place.
	RemoveKubeProxyRules bool
	Conntrack            v1alpha1.KubeProxyConntrackConfiguration
	OOMScoreAdj          int32
}

// NodePortsIn says where NodePorts are served in an IP family: at the node's local
// destinations within ranges, other than loopback, and perhaps at its primary address.
func (l Linux) NodePortsIn(family v1.IPFamily) (ranges []netip.Prefix, onPrimary bool) {
	ranges = state.Disjoint(l.NodePortRanges, family)
	return ranges, len(ranges) == 0 || l.NodePortsOnPrimary
}

// LocalTraffic says how to recognize packets from pods. At most one field is set.
type LocalTraffic struct {
	ClusterCIDRs    []netip.Prefix
	NodeCIDRs       bool
	Bridge          string
	InterfacePrefix string
}

// IsSet says whether the operator has said how to recognize pods in an IP family.
func (l LocalTraffic) IsSet(family v1.IPFamily) bool {
	return l.NodeCIDRs || l.Bridge != "" || l.InterfacePrefix != "" || len(state.Disjoint(l.ClusterCIDRs, family)) > 0
}

// UsableNodeRanges returns those of the Node's pod ranges by which to recognize pods. In a
// family with no setting they are only a guess, since a network plugin may ignore them.
func (l LocalTraffic) UsableNodeRanges(podCIDRs []netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(podCIDRs), func(cidr netip.Prefix) bool {
		return !l.NodeCIDRs && l.IsSet(state.FamilyOf(cidr.Addr()))
	})
}

// Windows holds the settings that only Windows uses.
type Windows struct {
	NetworkName string
	// SourceVIP is not valid unless it was given.
	SourceVIP             netip.Addr
	EnableDSR             bool
	ForwardHealthCheckVIP bool
	// RootEndpointName is empty unless it was given.
	RootEndpointName string
	RunAsService     bool
	// StateFile records which HNS objects are the proxy's.
	StateFile string
	// ClusterCIDRs are the pod ranges, if they were given.
	ClusterCIDRs []netip.Prefix
}

// Scope says which of the node's traffic the proxy handles.
type Scope string

const (
	// ScopeFull forwards Service traffic and answers probes.
	ScopeFull Scope = "full"
	// ScopeHealth only answers probes, beside another data plane.
	ScopeHealth Scope = "health"
)

// Set implements pflag.Value.
func (s *Scope) Set(value string) error {
	scope := Scope(normalize(value))
	if scope != ScopeFull && scope != ScopeHealth {
		return fmt.Errorf("use %q or %q", ScopeFull, ScopeHealth)
	}
	*s = scope
	return nil
}

func (s *Scope) String() string { return string(*s) }

// Type implements pflag.Value.
func (s *Scope) Type() string { return "scope" }

// The proxy has one mode on each operating system.
const (
	ModeNFTables    v1alpha1.ProxyMode = "nftables"
	ModeKernelspace v1alpha1.ProxyMode = "kernelspace"
)
