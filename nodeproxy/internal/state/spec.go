package state

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// annotationPreserveDestination is the only Service annotation that the proxy reads.
const annotationPreserveDestination = "preserve-destination"

// Spec is the part of a Service object that the proxy uses, parsed. Every node
// keeps one for every Service, so it is small. It is never modified.
type Spec struct {
	Name           types.NamespacedName
	IsLoadBalancer bool

	externalLocal, internalLocal bool
	preserveDestination          bool
	// restricted is set even if none of the listed source ranges is valid.
	restricted          bool
	healthCheckNodePort uint16
	affinityTimeout     time.Duration

	uid     types.UID
	created time.Time
	ports   []specPort

	clusterIPs, externalIPs, ingressIPs []netip.Addr
	sourceRanges                        []netip.Prefix
	// invalid has a message for each value that was left out.
	invalid []string
}

type specPort struct {
	name           string
	protocol       v1.Protocol
	port, nodePort uint16
}

// ParseService returns the Spec of a Service.
func ParseService(svc *v1.Service) *Spec {
	s := &Spec{
		Name:           types.NamespacedName{Namespace: svc.Namespace, Name: svc.Name},
		IsLoadBalancer: svc.Spec.Type == v1.ServiceTypeLoadBalancer,

		externalLocal:       svc.Spec.ExternalTrafficPolicy == v1.ServiceExternalTrafficPolicyLocal,
		internalLocal:       ptr.Deref(svc.Spec.InternalTrafficPolicy, "") == v1.ServiceInternalTrafficPolicyLocal,
		preserveDestination: svc.Annotations[annotationPreserveDestination] == "true",
		restricted:          len(svc.Spec.LoadBalancerSourceRanges) > 0,
		affinityTimeout:     affinityTimeout(svc),
		uid:                 svc.UID,
		created:             svc.CreationTimestamp.Time,
	}
	if svc.Spec.Type == v1.ServiceTypeExternalName || svc.Spec.ClusterIP == v1.ClusterIPNone {
		return s // Without a cluster IP it is not served.
	}
	if s.IsLoadBalancer && s.externalLocal {
		s.healthCheckNodePort = uint16(svc.Spec.HealthCheckNodePort)
	}
	for _, port := range svc.Spec.Ports {
		s.ports = append(s.ports, specPort{port.Name, port.Protocol, uint16(port.Port), uint16(port.NodePort)})
	}
	s.externalIPs = s.parseAddresses("external IP", svc.Spec.ExternalIPs)
	s.ingressIPs = s.parseAddresses("load balancer IP", ingressIPs(svc))
	s.sourceRanges = s.parseSourceRanges(svc.Spec.LoadBalancerSourceRanges)
	s.clusterIPs = s.parseAddresses("cluster IP", svc.Spec.ClusterIPs)
	return s
}

func (s *Spec) parseSourceRanges(texts []string) []netip.Prefix {
	var ranges []netip.Prefix
	for _, text := range texts {
		if prefix, ok := ParsePrefix(text); ok {
			ranges = append(ranges, prefix)
		} else {
			s.invalidf("Source range %q is not a CIDR and admits nobody; correct spec.loadBalancerSourceRanges", text)
		}
	}
	return ranges
}

// parseAddresses parses a list of frontend addresses, dropping repeats.
func (s *Spec) parseAddresses(what string, texts []string) []netip.Addr {
	var addrs []netip.Addr
	for _, text := range texts {
		addr, ok := ParseAddr(text)
		switch {
		case !ok || !addr.IsGlobalUnicast() && !addr.IsLinkLocalUnicast():
			s.invalidf("The %s %q is not a unicast address that clients can reach, and is not served; replace it",
				what, text)
		case !slices.Contains(addrs, addr):
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

func (s *Spec) invalidf(format string, args ...any) {
	s.invalid = append(s.invalid, fmt.Sprintf(format, args...))
}

// ingressIPs lists the load balancer addresses that the node must intercept.
func ingressIPs(svc *v1.Service) []string {
	if svc.Spec.Type != v1.ServiceTypeLoadBalancer {
		return nil
	}
	var ips []string
	for _, ingress := range svc.Status.LoadBalancer.Ingress {
		if ingress.IP != "" && ptr.Deref(ingress.IPMode, v1.LoadBalancerIPModeVIP) == v1.LoadBalancerIPModeVIP {
			ips = append(ips, ingress.IP)
		}
	}
	return ips
}

func affinityTimeout(svc *v1.Service) time.Duration {
	if svc.Spec.SessionAffinity != v1.ServiceAffinityClientIP {
		return 0
	}
	seconds := v1.DefaultClientIPServiceAffinitySeconds
	if config := svc.Spec.SessionAffinityConfig; config != nil && config.ClientIP != nil {
		seconds = ptr.Deref(config.ClientIP.TimeoutSeconds, seconds)
	}
	return time.Duration(seconds) * time.Second
}
