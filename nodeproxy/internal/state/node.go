package state

import (
	"net/netip"

	v1 "k8s.io/api/core/v1"
)

// Node is what the proxy knows of the node it runs on.
type Node struct {
	Zone string
	// IPs holds at most one address per family, the primary one first.
	IPs      []netip.Addr
	PodCIDRs []netip.Prefix
	// Eligible says that load balancers should send the node new connections.
	Eligible bool
	// Departure says whether the node is leaving. That changes only the answers to probes at a VIP.
	Departure Departure
}

// IP returns the node's address in a family, if it has one.
func (n Node) IP(family v1.IPFamily) (netip.Addr, bool) {
	for _, ip := range n.IPs {
		if FamilyOf(ip) == family {
			return ip, true
		}
	}
	return netip.Addr{}, false
}

// Urgency says how soon a node is expected to go. Proxies send it to one another, so the values are fixed.
type Urgency int

const (
	// Staying is for a node that shows no sign of leaving.
	Staying Urgency = 0
	// Planned is for a node that something will remove once it has been drained.
	Planned Urgency = 1
	// Imminent is for a node that has seconds left.
	Imminent Urgency = 2
)

// Departure says whether a node is leaving. The zero value is that of one which stays.
type Departure struct {
	Urgency Urgency
	// Sign says how that is known, as in "it has the taint example.com/leaving".
	Sign string
}
