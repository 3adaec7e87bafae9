// Package state turns Services and EndpointSlices into what one node should do
// with their traffic. It holds the meaning of a Service, once, for every
// operating system and IP family, and does no I/O.
package state

import (
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Service is what this node should do for one Service. It is never modified
// once built, and its lists are in a stable order.
type Service struct {
	Name    types.NamespacedName
	UID     types.UID
	Created time.Time

	// Ports has one entry for each Service port in each IP family.
	Ports []Port
	// VIPs are the load balancer addresses that reach the node untranslated.
	// Health probes are sent to them. Services may share one.
	VIPs []netip.Addr

	// HealthCheckNodePort is zero unless the external traffic policy is Local.
	HealthCheckNodePort uint16
	// LocalEndpoints counts the ready pods on this node in each of the
	// Service's families. It is nil without a HealthCheckNodePort.
	LocalEndpoints map[v1.IPFamily]int

	// AffinityTimeout is how long an idle client keeps its endpoint. Zero
	// means no session affinity.
	AffinityTimeout time.Duration
	// PreserveDestination is the Windows annotation "preserve-destination".
	PreserveDestination bool
}

// Protocols lists those that a Port can have. The nftables rules are in this order.
var Protocols = []v1.Protocol{v1.ProtocolTCP, v1.ProtocolUDP, v1.ProtocolSCTP}

// Port is one port of a Service in one IP family.
type Port struct {
	Name      string
	Family    v1.IPFamily
	Protocol  v1.Protocol
	Frontends []Frontend

	// Cluster is the cluster-wide pool: the ready endpoints that topology hints
	// allow or, with none ready, those that are terminating but still serve.
	// When it is empty, connections are refused.
	Cluster []Endpoint
	// Local is the pool on this node. It falls back by itself and ignores
	// hints. When only it is empty, connections that need it are dropped.
	Local []Endpoint
	// Serving lists every endpoint that may keep the flows it has, whether or
	// not it gets new ones.
	Serving []Endpoint
}

// Pool returns the endpoints that the frontend's traffic policy allows.
func (p *Port) Pool(f Frontend) []Endpoint {
	if f.Local {
		return p.Local
	}
	return p.Cluster
}

// InternalLocal says that the port has a cluster IP under the internal policy Local.
func (p *Port) InternalLocal() bool {
	return slices.ContainsFunc(p.Frontends, func(f Frontend) bool { return f.Local && f.Kind == ClusterIP })
}

// ExternalLocal says that the port has another frontend under the external policy Local.
func (p *Port) ExternalLocal() bool {
	return slices.ContainsFunc(p.Frontends, func(f Frontend) bool { return f.Local && f.Kind != ClusterIP })
}

// Endpoint is an address and port to which connections are sent.
type Endpoint struct {
	netip.AddrPort
	// Local says that the endpoint is on this node.
	Local bool
	// Unplaced says that the endpoint names no node, and so could be anywhere.
	Unplaced bool
}

// FrontendKind says which field of a Service gives a frontend.
type FrontendKind uint8

// The kinds of frontend. When two Services claim one, the earlier kind wins.
const (
	ClusterIP FrontendKind = iota
	NodePort
	LoadBalancerIP
	ExternalIP
)

// Frontend is an address and port that clients dial.
type Frontend struct {
	Kind FrontendKind
	// AddrPort has the family's unspecified address for a NodePort.
	netip.AddrPort
	// Local says that the traffic policy for this kind of frontend is Local.
	// Under the external policy, pods and the node itself still get the
	// cluster-wide pool.
	Local bool
	// Restricted says that only clients in SourceRanges may connect, which may
	// be nobody. The ranges do not overlap.
	Restricted   bool
	SourceRanges []netip.Prefix
}
