package state

import (
	"math"
	"net/netip"
	"slices"
	"time"
	"unique"

	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/gcelb/gcelb/internal/eligible"
)

// Slice is the part of an EndpointSlice that one node uses, parsed. So a change to
// one slice of a large Service does not parse the others again. It is never modified.
type Slice struct {
	Name, Service types.NamespacedName
	Family        v1.IPFamily
	// TriggerTime is when the pod or Service changed, or zero if the slice does not say.
	TriggerTime time.Time

	ports     []slicePort
	endpoints []sliceEndpoint
}

type slicePort struct {
	name     string
	protocol v1.Protocol
	number   int32
}

// sliceEndpoint has the facts that decide which pools an endpoint joins.
type sliceEndpoint struct {
	addr                        netip.Addr
	node                        unique.Handle[string]
	local, unplaced             bool
	ready, serving, terminating bool
	hasNodeHints, forThisNode   bool
	forZones                    []discoveryv1.ForZone
}

// ParseSlice returns what the named node needs of a slice. Endpoints without a
// valid address of the slice's family are left out.
func ParseSlice(slice *discoveryv1.EndpointSlice, nodeName string) *Slice {
	s := &Slice{
		Name:      types.NamespacedName{Namespace: slice.Namespace, Name: slice.Name},
		Service:   eligible.ServiceOf(slice),
		Family:    v1.IPFamily(slice.AddressType),
		endpoints: make([]sliceEndpoint, 0, len(slice.Endpoints)),
	}
	if text, ok := slice.Annotations[v1.EndpointsLastChangeTriggerTime]; ok {
		s.TriggerTime, _ = time.Parse(time.RFC3339Nano, text) // It only feeds a metric.
	}
	for _, p := range slice.Ports {
		s.ports = append(s.ports, slicePort{
			name: ptr.Deref(p.Name, ""), protocol: ptr.Deref(p.Protocol, v1.ProtocolTCP), number: ptr.Deref(p.Port, 0),
		})
	}
	for _, e := range slice.Endpoints {
		if len(e.Addresses) == 0 {
			continue
		}
		addr, ok := ParseAddr(e.Addresses[0])
		if !ok || FamilyOf(addr) != s.Family {
			continue
		}
		on, hints := ptr.Deref(e.NodeName, ""), ptr.Deref(e.Hints, discoveryv1.EndpointHints{})
		s.endpoints = append(s.endpoints, sliceEndpoint{
			addr:         addr,
			node:         unique.Make(on),
			local:        on == nodeName,
			unplaced:     on == "",
			ready:        ptr.Deref(e.Conditions.Ready, true),
			serving:      ptr.Deref(e.Conditions.Serving, true),
			terminating:  ptr.Deref(e.Conditions.Terminating, false),
			hasNodeHints: len(hints.ForNodes) > 0,
			forThisNode:  slices.Contains(hints.ForNodes, discoveryv1.ForNode{Name: nodeName}),
			forZones:     hints.ForZones,
		})
	}
	return s
}

// ReadyElsewhere returns the other nodes that have a ready endpoint in any of endpointSlices, in no order.
func ReadyElsewhere(endpointSlices []*Slice) []string {
	nodes := sets.New[string]()
	for _, slice := range endpointSlices {
		for _, e := range slice.endpoints {
			if e.ready && !e.local && !e.unplaced {
				nodes.Insert(e.node.Value())
			}
		}
	}
	return nodes.UnsortedList()
}

// targetPort returns the port on which the slice's endpoints serve a Service port, or 0 if they do not.
func (s *Slice) targetPort(port specPort) uint16 {
	for _, p := range s.ports {
		if p.name == port.name && p.protocol == port.protocol && p.number > 0 && p.number <= math.MaxUint16 {
			return uint16(p.number)
		}
	}
	return 0
}
