package verify

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/gcelb/gcelb/internal/admin"
)

var (
	// No host has these, which are reserved for documentation.
	unusedSource      = netip.MustParsePrefix("192.0.2.1/32")
	otherUnusedSource = netip.MustParsePrefix("192.0.2.2/32")
	unusedIPv6        = netip.MustParseAddr("2001:db8::1")

	carrierNAT = netip.MustParsePrefix("100.64.0.0/10")
)

// ParseSource reads an address, or a range that is narrow enough to be one caller's.
func ParseSource(text string) (netip.Prefix, error) {
	text = strings.TrimSpace(text)
	source, err := netip.ParsePrefix(text)
	if ip, ipErr := netip.ParseAddr(text); ipErr == nil {
		source, err = only(ip.Unmap()), nil
	}
	switch {
	case err != nil || source.Addr().Is4In6():
		return source, fmt.Errorf("%q is neither an address nor a range, such as 198.51.100.7 or 198.51.100.0/28", text)
	case source.Addr().Is4() && source.Bits() < 24, source.Addr().Is6() && source.Bits() < 48:
		return source, fmt.Errorf("%s admits more than one caller; give at most a /24, or a /48 of IPv6", text)
	case !source.Addr().IsGlobalUnicast():
		return source, fmt.Errorf("no connection can come from %s; give the address that this machine has on the internet", text)
	}
	return source.Masked(), nil
}

func only(ip netip.Addr) netip.Prefix { return netip.PrefixFrom(ip, ip.BitLen()) }

// Caller is where the command runs, as the load balancers see it.
type Caller struct {
	// Sources are all that the load balancers admit.
	Sources []netip.Prefix
	// External and Internal are set if the caller can send packets through load balancers of that scheme.
	External, Internal bool
	// InCluster is set on a node or in a pod. The node takes packets from there to the pods itself, so they prove nothing.
	InCluster bool
}

// localAddress returns the source of this machine's packets to ip, or the zero address. It only asks the routing table.
func localAddress(ip netip.Addr) netip.Addr {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(ip, 9)))
	if err != nil {
		return netip.Addr{}
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap().WithZone("")
}

// locateCaller asks no outside service for its address. One behind a NAT is known only if it is given.
func locateCaller(
	given []netip.Prefix, subnets []admin.Subnet, sourceFor func(netip.Addr) netip.Addr, inCluster func(netip.Addr) bool,
) Caller {
	c := Caller{Sources: slices.Clone(given)}
	local := sourceFor(unusedSource.Addr())
	if inCluster(local) {
		return Caller{Sources: []netip.Prefix{unusedSource}, InCluster: true}
	}
	var inVPC []netip.Prefix
	for _, subnet := range subnets {
		if ip := sourceFor(subnet.IPv4.Addr()); subnet.IPv4.Contains(ip) {
			inVPC = append(inVPC, only(ip))
		}
		if ip := sourceFor(subnet.IPv6.Addr()); subnet.InternalIPv6 && subnet.IPv6.Contains(ip) {
			inVPC = append(inVPC, only(ip))
		}
	}
	for _, ip := range []netip.Addr{local, sourceFor(unusedIPv6)} {
		// A subnet may use a public range privately.
		isPublic := ip.IsGlobalUnicast() && !ip.IsPrivate() && !carrierNAT.Contains(ip) && !slices.Contains(inVPC, only(ip))
		if len(given) == 0 && isPublic {
			c.Sources = append(c.Sources, only(ip))
		}
	}
	c.External, c.Internal = hasIPv4(c.Sources), hasIPv4(inVPC)
	if c.Sources = append(c.Sources, inVPC...); !hasIPv4(c.Sources) {
		c.Sources = append(c.Sources, unusedSource) // A Service with no range would be open to everyone.
	}
	slices.SortFunc(c.Sources, netip.Prefix.Compare)
	c.Sources = slices.Compact(c.Sources)
	return c
}

func hasIPv4(ranges []netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Addr().Is4() })
}

// reaches reports whether the caller's packets can go through an address of a load balancer.
func (c Caller) reaches(ip netip.Addr, internal bool) bool {
	suitsIPv6 := func(p netip.Prefix) bool { return p.Addr().Is6() && p.Addr().IsPrivate() == internal }
	if ip.Is6() && !slices.ContainsFunc(c.Sources, suitsIPv6) {
		return false
	}
	return internal && c.Internal || !internal && c.External
}

// isInCluster reports whether a node or a pod has ip.
func isInCluster(ctx context.Context, kube kubernetes.Interface, nodes []*v1.Node, ip netip.Addr) bool {
	for _, node := range nodes {
		if slices.ContainsFunc(node.Status.Addresses, func(a v1.NodeAddress) bool { return a.Address == ip.String() }) {
			return true
		}
	}
	pods, err := kube.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Running,status.podIP=" + ip.String()})
	return err == nil && len(pods.Items) > 0 // The right to list all pods is optional.
}
