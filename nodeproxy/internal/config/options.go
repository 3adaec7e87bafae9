package config

import (
	"time"

	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/kube-proxy/config/v1alpha1"

	"github.com/gcelb/gcelb/internal/eligible"
	"github.com/gcelb/gcelb/internal/securemetrics"
)

// Options is the command line.
type Options struct {
	// CheckReady, Cleanup, InitOnly and WriteConfigTo each ask for one job and an exit.
	CheckReady    bool
	Cleanup       bool
	InitOnly      bool
	WriteConfigTo string
	// Idle asks for nothing but to keep running.
	Idle bool

	file                 file
	mode                 v1alpha1.ProxyMode
	scope                Scope
	probePort            uint16
	healthzPort          uint16
	metricsPort          uint16
	secureMetrics        securemetrics.Options
	relayOnly            bool
	rejectUnusedVIPPorts bool
	removeKubeProxyRules bool
	drainTaints          []string
	watchPreemption      bool
	readyzSocket         string
	hnsStateFile         string
	apiServer            string
	source               *v1alpha1.KubeProxyConfiguration

	all *pflag.FlagSet
	// fileFlags are the flags that a configuration file replaces.
	fileFlags *pflag.FlagSet
	// unusedFlags are kube-proxy's flags for things that this proxy does not have.
	unusedFlags *pflag.FlagSet
}

// NewOptions adds the flags to fs. The mode is that of this operating system.
func NewOptions(fs *pflag.FlagSet, mode v1alpha1.ProxyMode) *Options {
	o := &Options{
		mode:        mode,
		scope:       ScopeFull,
		source:      newSource(),
		all:         fs,
		fileFlags:   pflag.NewFlagSet("", pflag.ContinueOnError),
		unusedFlags: pflag.NewFlagSet("", pflag.ContinueOnError),
	}
	setDefaults(o.source)
	o.addProgramFlags(fs)
	o.addCommonFlags(o.fileFlags)
	o.addLinuxFlags(o.fileFlags)
	o.addWindowsFlags(o.fileFlags)
	o.addOldPortFlags(o.fileFlags)
	addUnusedFlags(o.unusedFlags)
	fs.AddFlagSet(o.fileFlags)
	fs.AddFlagSet(o.unusedFlags)
	logsapi.AddFlags(&o.source.Logging, fs)
	// kube-proxy takes underscores for hyphens.
	fs.SetNormalizeFunc(cliflag.WordSepNormalizeFunc)
	return o
}

// addProgramFlags adds the flags that apply with or without a configuration file.
func (o *Options) addProgramFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.file.path, "config", "",
		"Path of a KubeProxyConfiguration file. As in kube-proxy, it replaces most flags.")
	fs.StringVar(&o.WriteConfigTo, "write-config-to", "", "Write the configuration to this file and exit.")
	fs.BoolVar(&o.Cleanup, "cleanup", false, "Remove the proxy's rules and exit.")
	fs.BoolVar(&o.Idle, "idle", false,
		"Do nothing until stopped. It keeps a DaemonSet's pod ready once an init container has run --cleanup.")
	fs.BoolVar(&o.InitOnly, "init-only", false,
		"Do the set-up that needs full privileges and exit. The proxy then needs only CAP_NET_ADMIN.")
	fs.Var(&o.scope, "scope",
		`"full" replaces kube-proxy; "health" only answers load balancer probes, beside another data plane.`)
	fs.Uint16Var(&o.probePort, "probe-port", defaultProbePort,
		"In health scope, the port on which the proxy listens and to which it steers probes.")
	fs.BoolVar(&o.relayOnly, "relay-only", false,
		"In health scope, fail a probe when the data plane does not listen on its port. Set it beside kube-proxy.")
	fs.BoolVar(&o.rejectUnusedVIPPorts, "reject-unused-vip-ports", false,
		"Refuse connections to ports of a load balancer address that no Service uses. Linux, full scope.")
	fs.BoolVar(&o.removeKubeProxyRules, "remove-kube-proxy-rules", false,
		"Remove kube-proxy's nftables and iptables-nft rules once it has stopped and ours are in place. Linux, full scope.")
	fs.StringSliceVar(&o.drainTaints, "drain-taints", eligible.DefaultDrainTaints(),
		"Keys of the taints which say that the node is leaving. It then fails load balancers' probes, and goes on forwarding.")
	fs.BoolVar(&o.watchPreemption, "watch-preemption", false,
		"Ask the metadata server whether the VM is being preempted, and then fail load balancers' probes.")
	fs.StringVar(&o.readyzSocket, "readyz-socket", "",
		"Path of a Unix socket on which this process answers /readyz, even while another proxy has the ports.")
	fs.BoolVar(&o.CheckReady, "check-ready", false,
		"Ask the process at --readyz-socket for /readyz, and exit with 0 if it is ready.")
	o.secureMetrics.AddFlags(fs)
	fs.StringVar(&o.apiServer, "master", "", "Address of the API server, in place of the one in the kubeconfig.")
	fs.StringVar(&o.source.HostnameOverride, "hostname-override", "", "Name of this Node. The default is the host name.")
	fs.BoolVar(&o.source.WindowsRunAsService, "windows-service", false, "Run under the Windows service control manager.")
	fs.StringVar(&o.hnsStateFile, "hns-state-file", "",
		`On Windows, the file that records which HNS objects are the proxy's (default %ProgramData%\gcelb\hns-state.json).`)
	fs.BoolVar(&o.source.Winkernel.ForwardHealthCheckVip, "forward-healthcheck-vip", true,
		"On Windows, forward probes sent to a load balancer address to this host.")
}

func (o *Options) addCommonFlags(fs *pflag.FlagSet) {
	c := o.source
	fs.StringVar((*string)(&c.Mode), "proxy-mode", "",
		`"nftables" on Linux and "kernelspace" on Windows, which are also the defaults.`)
	fs.StringVar(&c.ClientConnection.Kubeconfig, "kubeconfig", "",
		"Path of a kubeconfig. The default is the pod's service account.")
	fs.StringVar(&c.ClientConnection.ContentType, "kube-api-content-type", c.ClientConnection.ContentType,
		"Content type of requests to the API server.")
	fs.Float32Var(&c.ClientConnection.QPS, "kube-api-qps", c.ClientConnection.QPS, "Requests per second to the API server.")
	fs.Int32Var(&c.ClientConnection.Burst, "kube-api-burst", c.ClientConnection.Burst,
		"Burst of requests to the API server.")
	fs.StringVar(&c.BindAddress, "bind-address", c.BindAddress,
		"This node's primary address, in place of the one in its Node. Nothing is bound to it.")
	fs.StringVar(&c.HealthzBindAddress, "healthz-bind-address", "",
		"Address and port for /healthz, /livez and /readyz (default 0.0.0.0:10256). Empty turns them off.")
	fs.StringVar(&c.MetricsBindAddress, "metrics-bind-address", "",
		"Address and port for /metrics (default 127.0.0.1:10249, or port 10349 in health scope). "+
			`The address "node" means the Node's own, once it has one. Empty turns it off.`)
	fs.BoolVar(&c.BindAddressHardFail, "bind-address-hard-fail", false,
		"Exit if the healthz or metrics port is taken, rather than trying again.")
	fs.BoolVar(&c.EnableProfiling, "profiling", false, "Serve /debug/pprof on the metrics port.")
	fs.StringVar(&c.ClusterCIDR, "cluster-cidr", "",
		"Pod range of the cluster, or one for each family, separated by a comma.")
	fs.DurationVar(&c.IPTables.SyncPeriod.Duration, "iptables-sync-period", defaultSyncPeriod,
		"How often rules are checked. They are stale once a change has waited twice as long.")
	fs.DurationVar(&c.IPTables.MinSyncPeriod.Duration, "iptables-min-sync-period", 0,
		"Least time between syncs (default none on Linux, 1s on Windows).")
}

func (o *Options) addLinuxFlags(fs *pflag.FlagSet) {
	c := o.source
	fs.StringVar((*string)(&c.DetectLocalMode), "detect-local-mode", "",
		"How to recognize packets from pods: ClusterCIDR (default), NodeCIDR, BridgeInterface or InterfaceNamePrefix.")
	fs.StringVar(&c.DetectLocal.BridgeInterface, "pod-bridge-interface", "",
		"The pods' bridge, for --detect-local-mode=BridgeInterface.")
	fs.StringVar(&c.DetectLocal.InterfaceNamePrefix, "pod-interface-name-prefix", "",
		"How the pods' interface names begin, for --detect-local-mode=InterfaceNamePrefix.")
	fs.StringSliceVar(&c.NodePortAddresses, "nodeport-addresses", nil,
		`The node addresses that serve NodePorts: CIDRs, "primary" (default) and "all", in any combination.`)
	fs.BoolVar(&c.IPTables.MasqueradeAll, "masquerade-all", false, "Masquerade all traffic sent to cluster IPs.")
	c.IPTables.MasqueradeBit = fs.Int32("iptables-masquerade-bit", defaultMasqueradeBit,
		"Bit of the packet mark that asks for masquerading, from 0 to 31.")
	fs.Int32Var(c.OOMScoreAdj, "oom-score-adj", *c.OOMScoreAdj,
		"The process's oom_score_adj, from -1000 to 1000. 0 leaves it alone.")

	ct := &c.Conntrack
	fs.Int32Var(ct.MaxPerCore, "conntrack-max-per-core", *ct.MaxPerCore,
		"Connections to track for each core. 0 leaves the kernel's limit alone.")
	fs.Int32Var(ct.Min, "conntrack-min", *ct.Min, "Least number of connections to track, however few the cores.")
	fs.BoolVar(&ct.TCPBeLiberal, "conntrack-tcp-be-liberal", false, "Set nf_conntrack_tcp_be_liberal.")
	timeout := func(d *time.Duration, name, of string) {
		fs.DurationVar(d, name, *d, "Idle timeout of "+of+". 0 leaves the kernel's alone.")
	}
	timeout(&ct.TCPEstablishedTimeout.Duration, "conntrack-tcp-timeout-established", "established TCP connections")
	timeout(&ct.TCPCloseWaitTimeout.Duration, "conntrack-tcp-timeout-close-wait", "TCP connections in CLOSE_WAIT")
	timeout(&ct.UDPTimeout.Duration, "conntrack-udp-timeout", "unanswered UDP flows")
	timeout(&ct.UDPStreamTimeout.Duration, "conntrack-udp-timeout-stream", "answered UDP flows")
}

func (o *Options) addWindowsFlags(fs *pflag.FlagSet) {
	w := &o.source.Winkernel
	fs.StringVar(&w.NetworkName, "network-name", "", "On Windows, the HNS network. The default is $KUBE_NETWORK.")
	fs.StringVar(&w.SourceVip, "source-vip", "", "On Windows, the source address for an overlay network.")
	fs.BoolVar(&w.EnableDSR, "enable-dsr", false, "On Windows, use direct server return for cluster IPs.")
	fs.StringVar(&w.RootHnsEndpointName, "root-hnsendpoint-name", "",
		"On Windows, the host's HNS endpoint, to which probes are forwarded. The default is that of kube-up, Calico or flannel.")
}

// addOldPortFlags adds what older kube-proxy releases take for a bind address without a port.
func (o *Options) addOldPortFlags(fs *pflag.FlagSet) {
	for name, port := range map[string]*uint16{"healthz-port": &o.healthzPort, "metrics-port": &o.metricsPort} {
		fs.Uint16Var(port, name, 0, "")
		fs.Lookup(name).Hidden = true
	}
}

// addUnusedFlags lets a command line written for kube-proxy work unchanged.
func addUnusedFlags(fs *pflag.FlagSet) {
	for _, name := range []string{
		"boot-id-file", "config-sync-period", "feature-gates", "ipvs-exclude-cidrs", "ipvs-min-sync-period",
		"ipvs-scheduler", "ipvs-sync-period", "ipvs-tcp-timeout", "ipvs-tcpfin-timeout", "ipvs-udp-timeout",
		"machine-id-file", "proxy-port-range", "show-hidden-metrics-for-version",
		// Older releases have these of klog's. The proxy always logs to standard error.
		"log-backtrace-at", "log-dir", "log-file", "log-file-max-size", "stderrthreshold",
	} {
		fs.String(name, "", "")
	}
	for _, name := range []string{
		"iptables-localhost-nodeports", "ipvs-strict-arp",
		// These are klog's too.
		"add-dir-header", "alsologtostderr", "logtostderr", "one-output", "skip-headers", "skip-log-headers",
	} {
		fs.Bool(name, false, "")
	}
	fs.VisitAll(func(f *pflag.Flag) { f.Hidden = true })
}
