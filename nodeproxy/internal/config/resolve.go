package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/kube-proxy/config/v1alpha1"
)

const (
	// maxSyncPeriod can be doubled without overflow, to give the age of stale rules.
	maxSyncPeriod = 1e6 * time.Hour
	// nodeAddress stands for the Node's addresses, which a new Node does not have when its pods start.
	nodeAddress = "node"
)

// resolver turns text into typed values, and gathers what is wrong with it.
type resolver struct {
	*Options
	source   *v1alpha1.KubeProxyConfiguration
	errs     []error
	warnings []string
}

func (o *Options) resolve(source *v1alpha1.KubeProxyConfiguration) (_ *Config, warnings []string, _ error) {
	r := &resolver{Options: o, source: source}
	r.resolveMode()
	c := &Config{
		Source:          source,
		Scope:           o.scope,
		NodeName:        r.nodeName(),
		NodeIP:          r.nodeIP(),
		APIServer:       o.apiServer,
		ProbePort:       o.probePort,
		RelayOnly:       o.relayOnly,
		ReadyzSocket:    o.readyzSocket,
		SecureMetrics:   o.secureMetrics,
		DrainTaints:     r.taintKeys(),
		WatchPreemption: o.watchPreemption,
		file:            o.file,
	}
	r.resolveServers(c)
	r.resolveSyncPeriods(c)
	if o.mode == ModeKernelspace {
		c.Windows = r.windows()
	} else {
		c.Linux = r.linux()
	}
	if source.ClientConnection.Burst < 0 {
		r.fail("--kube-api-burst (clientConnection.burst)", "must not be negative")
	}
	r.checkCombinations()
	if err := errors.Join(r.errs...); err != nil {
		return nil, nil, err
	}
	return c, r.warnings, nil
}

// checkCombinations checks the flags that depend on another, on the scope or on the operating system.
func (r *resolver) checkCombinations() {
	if r.Cleanup && r.InitOnly {
		r.warnings = append(r.warnings, "--init-only is ignored because --cleanup is given")
	}
	if r.Idle && (r.Cleanup || r.InitOnly) {
		r.fail("--idle", "does no work; give --cleanup or --init-only to an init container")
	}
	if r.CheckReady && r.readyzSocket == "" {
		r.fail("--check-ready", "needs --readyz-socket, with the path that the proxy was given")
	}
	if r.relayOnly && r.scope != ScopeHealth {
		r.fail("--relay-only", "needs --scope=health")
	}
	if r.removeKubeProxyRules && (r.scope != ScopeFull || r.mode != ModeNFTables) {
		r.fail("--remove-kube-proxy-rules", "needs Linux and --scope=full")
	}
	switch {
	case !r.rejectUnusedVIPPorts:
	case r.mode != ModeNFTables:
		r.fail("--reject-unused-vip-ports", "is not available on Windows; remove it")
	case r.scope != ScopeFull:
		r.fail("--reject-unused-vip-ports", "needs --scope=full")
	}
}

func (r *resolver) fail(setting, format string, args ...any) {
	r.errs = append(r.errs, fmt.Errorf("%s: %s", setting, fmt.Sprintf(format, args...)))
}

func (r *resolver) resolveMode() {
	mode := v1alpha1.ProxyMode(normalize(string(r.source.Mode)))
	switch {
	case mode == "":
		// kube-proxy reads the iptables section of a file with no mode, so its values still count.
		nft, ipt := &r.source.NFTables, r.source.IPTables
		nft.MasqueradeAll = nft.MasqueradeAll || ipt.MasqueradeAll
		nft.MasqueradeBit = cmp.Or(ipt.MasqueradeBit, nft.MasqueradeBit)
		nft.SyncPeriod = cmp.Or(ipt.SyncPeriod, nft.SyncPeriod)
		nft.MinSyncPeriod = cmp.Or(ipt.MinSyncPeriod, nft.MinSyncPeriod)
	case mode != r.mode && r.scope == ScopeFull && !r.Cleanup:
		r.fail("--proxy-mode (mode)", "%q is not supported; on this system use %q or leave it empty", r.source.Mode, r.mode)
	}
	r.source.Mode = r.mode
}

func (r *resolver) nodeName() string {
	const setting = "--hostname-override (hostnameOverride)"
	name := r.source.HostnameOverride
	if name == "" {
		var err error
		if name, err = os.Hostname(); err != nil {
			r.fail(setting, "must be set, since the host name cannot be read: %v", err)
			return ""
		}
	}
	if name = normalize(name); name == "" {
		r.fail(setting, "is blank; give the name of this Node")
	} else if r.source.HostnameOverride != "" && len(validation.IsDNS1123Subdomain(name)) > 0 {
		// It is no error, since --cleanup and --init-only need no Node.
		r.warnings = append(r.warnings, fmt.Sprintf("%s is %q, which no Node can be called; give the name of this Node",
			setting, r.source.HostnameOverride))
	}
	return name
}

// nodeIP is not valid unless --bind-address names one address.
func (r *resolver) nodeIP() netip.Addr {
	ip := r.addr("--bind-address (bindAddress)", cmp.Or(r.source.BindAddress, "0.0.0.0"))
	if ip.IsUnspecified() {
		return netip.Addr{}
	}
	return ip
}

func (r *resolver) taintKeys() []string {
	var keys []string
	for _, key := range r.drainTaints {
		key = strings.TrimSpace(key)
		if len(validation.IsQualifiedName(key)) > 0 {
			r.fail("--drain-taints",
				"%q is not the key of a taint; give keys such as example.com/leaving, with no value or effect", key)
		}
		keys = append(keys, key)
	}
	return keys
}

func (r *resolver) resolveServers(c *Config) {
	metricsPort := uint16(defaultMetricsPort)
	if r.scope == ScopeHealth {
		metricsPort = defaultHealthScopeMetricsPort
	}
	healthzPort := uint16(defaultHealthzPort)
	if r.file.path == "" {
		healthzPort = cmp.Or(r.healthzPort, healthzPort)
		metricsPort = cmp.Or(r.metricsPort, metricsPort)
	}
	if !r.turnedOff("healthz-bind-address") {
		address := cmp.Or(r.source.HealthzBindAddress, "0.0.0.0")
		c.HealthzAddress = r.addrPort("--healthz-bind-address (healthzBindAddress)", address, healthzPort)
		r.source.HealthzBindAddress = c.HealthzAddress.String()
	}
	if !r.turnedOff("metrics-bind-address") {
		r.resolveMetrics(c, metricsPort)
	}
	if r.scope == ScopeHealth && (c.ProbePort == 0 || c.ProbePort == c.HealthzAddress.Port()) {
		r.fail("--probe-port",
			"%d cannot be used; choose a free port other than the healthz port, which belongs to the data plane",
			c.ProbePort)
	}
}

func (r *resolver) resolveMetrics(c *Config, defaultPort uint16) {
	const setting = "--metrics-bind-address (metricsBindAddress)"
	address := cmp.Or(r.source.MetricsBindAddress, "127.0.0.1")
	if address == nodeAddress || strings.HasPrefix(address, nodeAddress+":") {
		c.MetricsOnNodeIPs = true
		c.MetricsAddress = r.addrPort(setting, "0.0.0.0"+strings.TrimPrefix(address, nodeAddress), defaultPort)
		return
	}
	c.MetricsAddress = r.addrPort(setting, address, defaultPort)
	r.source.MetricsBindAddress = c.MetricsAddress.String()
}

func (r *resolver) resolveSyncPeriods(c *Config) {
	period, least := &r.source.NFTables.SyncPeriod.Duration, &r.source.NFTables.MinSyncPeriod.Duration
	if r.mode == ModeKernelspace {
		period, least = &r.source.IPTables.SyncPeriod.Duration, &r.source.IPTables.MinSyncPeriod.Duration
	}
	*period = cmp.Or(*period, defaultSyncPeriod)
	if r.mode == ModeKernelspace && !r.all.Changed("iptables-min-sync-period") {
		*least = cmp.Or(*least, min(defaultWindowsMinSyncPeriod, *period))
	}
	c.SyncPeriod, c.MinSyncPeriod = *period, *least
	if c.SyncPeriod < 0 || c.SyncPeriod > maxSyncPeriod {
		r.fail("--iptables-sync-period (syncPeriod)", "%s must be above zero and at most %s", c.SyncPeriod, maxSyncPeriod)
	} else if c.MinSyncPeriod < 0 || c.MinSyncPeriod > c.SyncPeriod {
		r.fail("--iptables-min-sync-period (minSyncPeriod)",
			"%s must be between zero and the sync period, %s", c.MinSyncPeriod, c.SyncPeriod)
	}
}

func normalize(word string) string { return strings.ToLower(strings.TrimSpace(word)) }
