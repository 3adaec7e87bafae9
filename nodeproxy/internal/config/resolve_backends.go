package config

import (
	"cmp"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxInterfaceName is the longest name that Linux gives an interface.
const maxInterfaceName = 15

func (r *resolver) linux() Linux {
	nft := &r.source.NFTables
	nft.MasqueradeBit = cmp.Or(nft.MasqueradeBit, new(int32(defaultMasqueradeBit)))
	linux := Linux{
		MasqueradeAll:        nft.MasqueradeAll,
		LocalTraffic:         r.localTraffic(),
		RejectUnusedVIPPorts: r.rejectUnusedVIPPorts,
		RemoveKubeProxyRules: r.removeKubeProxyRules,
		Conntrack:            r.source.Conntrack,
		OOMScoreAdj:          *r.source.OOMScoreAdj,
	}
	linux.NodePortRanges, linux.NodePortsOnPrimary = r.nodePortAddresses()
	if bit := *nft.MasqueradeBit; bit < 0 || bit > 31 {
		r.fail("--iptables-masquerade-bit (masqueradeBit)", "%d must be from 0 to 31", bit)
	} else {
		linux.MasqueradeMark = 1 << bit
	}
	if linux.OOMScoreAdj < -1000 || linux.OOMScoreAdj > 1000 {
		r.fail("--oom-score-adj (oomScoreAdj)", "%d must be from -1000 to 1000", linux.OOMScoreAdj)
	}
	ct := linux.Conntrack
	if min(*ct.MaxPerCore, *ct.Min) < 0 ||
		min(ct.TCPEstablishedTimeout.Duration, ct.TCPCloseWaitTimeout.Duration, ct.UDPTimeout.Duration,
			ct.UDPStreamTimeout.Duration) < 0 {
		r.fail("--conntrack-* (conntrack)", "limits and timeouts must not be negative; 0 leaves the kernel's value alone")
	}
	return linux
}

func (r *resolver) nodePortAddresses() (ranges []netip.Prefix, primary bool) {
	var cidrs []string
	for _, text := range r.source.NodePortAddresses {
		switch normalize(text) {
		case "primary":
			primary = true
		case "all":
			cidrs = append(cidrs, "0.0.0.0/0", "::/0")
		case "localhost":
			cidrs = append(cidrs, "127.0.0.0/8", "::1/128")
		default:
			cidrs = append(cidrs, text)
		}
	}
	ranges = r.prefixes(`--nodeport-addresses (nodePortAddresses), which takes CIDRs, "primary", "all" and "localhost"`,
		cidrs)
	if slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Addr().IsLoopback() }) {
		r.warnings = append(r.warnings,
			"--nodeport-addresses names loopback addresses, on which this proxy serves no NodePorts; "+
				"dial the node's address")
	}
	return ranges, primary
}

func (r *resolver) localTraffic() LocalTraffic {
	detect := r.source.DetectLocal
	switch normalize(string(r.source.DetectLocalMode)) {
	case "", "clustercidr":
		return LocalTraffic{ClusterCIDRs: r.clusterCIDRs()}
	case "nodecidr":
		return LocalTraffic{NodeCIDRs: true}
	case "bridgeinterface":
		const setting = "--pod-bridge-interface (detectLocal.bridgeInterface)"
		return LocalTraffic{Bridge: r.interfaceName(setting, detect.BridgeInterface)}
	case "interfacenameprefix":
		const setting = "--pod-interface-name-prefix (detectLocal.interfaceNamePrefix)"
		return LocalTraffic{InterfacePrefix: r.interfaceName(setting, detect.InterfaceNamePrefix)}
	}
	r.fail("--detect-local-mode (detectLocalMode)",
		"%q is unknown; use ClusterCIDR, NodeCIDR, BridgeInterface or InterfaceNamePrefix", r.source.DetectLocalMode)
	return LocalTraffic{}
}

func (r *resolver) interfaceName(setting, name string) string {
	if name = strings.TrimSpace(name); name == "" || len(name) > maxInterfaceName {
		r.fail(setting, "%q must have 1 to %d characters in mode %s", name, maxInterfaceName, r.source.DetectLocalMode)
	}
	return name
}

func (r *resolver) clusterCIDRs() []netip.Prefix {
	const setting = "--cluster-cidr (clusterCIDR)"
	if strings.TrimSpace(r.source.ClusterCIDR) == "" {
		return nil
	}
	cidrs := r.prefixes(setting, strings.Split(r.source.ClusterCIDR, ","))
	if len(cidrs) > 2 || len(cidrs) == 2 && cidrs[0].Addr().Is4() == cidrs[1].Addr().Is4() {
		r.fail(setting, "%q must hold at most one range of each IP family", r.source.ClusterCIDR)
	}
	return cidrs
}

func (r *resolver) windows() Windows {
	w := r.source.Winkernel
	windows := Windows{
		NetworkName:           cmp.Or(w.NetworkName, os.Getenv("KUBE_NETWORK")),
		EnableDSR:             w.EnableDSR,
		ForwardHealthCheckVIP: w.ForwardHealthCheckVip,
		RootEndpointName:      w.RootHnsEndpointName,
		RunAsService:          r.source.WindowsRunAsService,
		StateFile: cmp.Or(r.hnsStateFile,
			filepath.Join(cmp.Or(os.Getenv("ProgramData"), `C:\ProgramData`), "gcelb", "hns-state.json")),
		ClusterCIDRs: r.clusterCIDRs(),
	}
	if w.SourceVip != "" {
		windows.SourceVIP = r.addr("--source-vip (winkernel.sourceVip)", w.SourceVip)
	}
	return windows
}
