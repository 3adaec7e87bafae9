package config

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // for the flags of that format
	"k8s.io/kube-proxy/config/v1alpha1"
)

const fileHeader = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n"

func load(args ...string) (*Config, []string, error) {
	fs := pflag.NewFlagSet("test", pflag.ContinueOnError)
	options := NewOptions(fs, ModeNFTables)
	if err := fs.Parse(append([]string{"--hostname-override=Node-1 "}, args...)); err != nil {
		return nil, nil, err
	}
	return options.Load()
}

func configFlag(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "config.conf")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return "--config=" + path
}

func linuxDefaults() *Config {
	return &Config{
		Scope: ScopeFull, NodeName: "node-1", ProbePort: 10356, SyncPeriod: 30 * time.Second,
		HealthzAddress: netip.MustParseAddrPort("0.0.0.0:10256"),
		MetricsAddress: netip.MustParseAddrPort("127.0.0.1:10249"),
		DrainTaints:    []string{"karpenter.sh/disrupted", "cloud.google.com/impending-node-termination"},
		Linux: Linux{MasqueradeMark: 0x4000, OOMScoreAdj: -999, Conntrack: v1alpha1.KubeProxyConntrackConfiguration{
			MaxPerCore: new(int32(32768)), Min: new(int32(131072)),
			TCPEstablishedTimeout: &metav1.Duration{Duration: 24 * time.Hour}, TCPCloseWaitTimeout: &metav1.Duration{Duration: time.Hour},
		}},
	}
}

func diff(want, got *Config) string {
	return cmp.Diff(want, got, cmpopts.IgnoreFields(Config{}, "Source", "file"), cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}, netip.Prefix{}))
}

func prefixes(texts ...string) (parsed []netip.Prefix) {
	for _, text := range texts {
		parsed = append(parsed, netip.MustParsePrefix(text))
	}
	return parsed
}

func TestLoad(t *testing.T) {
	for name, c := range map[string]struct {
		args, file string
		want       func(*Config)
		warning    string
	}{
		"defaults": {want: func(*Config) {}},
		"kOps' command line": {
			args: "--cluster-cidr=100.96.0.0/11 --conntrack-max-per-core=131072 --kubeconfig=/var/lib/kube-proxy/kubeconfig " +
				"--master=https://api.internal.example.com --oom-score-adj=-998 --v=2",
			want: func(c *Config) {
				c.APIServer, c.Linux.OOMScoreAdj, *c.Linux.Conntrack.MaxPerCore = "https://api.internal.example.com", -998, 131072
				c.Linux.LocalTraffic.ClusterCIDRs = prefixes("100.96.0.0/11")
			},
		},
		"iptables flags apply to nftables": {
			args: "--proxy-mode=NFTables --masquerade-all --iptables-masquerade-bit=0 --iptables-sync-period=5s --iptables-min-sync-period=1s",
			want: func(c *Config) {
				c.Linux.MasqueradeAll, c.Linux.MasqueradeMark, c.SyncPeriod, c.MinSyncPeriod = true, 1, 5*time.Second, time.Second
			},
		},
		"addresses": {
			args: "--bind-address=10.0.0.9 --healthz-bind-address=:: --metrics-bind-address= --nodeport-addresses=10.0.0.7/24,fd00::/8",
			want: func(c *Config) {
				c.NodeIP, c.HealthzAddress, c.MetricsAddress = netip.MustParseAddr("10.0.0.9"), netip.MustParseAddrPort("[::]:10256"), netip.AddrPort{}
				c.Linux.NodePortRanges = prefixes("10.0.0.0/24", "fd00::/8")
			},
		},
		"health scope takes the data plane's mode and keeps off its ports": {
			args: "--scope=health", file: "mode: ipvs",
			want: func(c *Config) { c.Scope, c.MetricsAddress = ScopeHealth, netip.MustParseAddrPort("127.0.0.1:10349") },
		},
		"with no mode the iptables section counts": {
			file: "iptables: {masqueradeAll: true, syncPeriod: 9s}",
			want: func(c *Config) { c.Linux.MasqueradeAll, c.SyncPeriod = true, 9*time.Second },
		},
		"with a mode it does not": {
			file: "mode: nftables\niptables: {masqueradeAll: true}\nnftables: {masqueradeBit: 1}",
			want: func(c *Config) { c.Linux.MasqueradeMark = 2 },
		},
		"zeros in the file stay zeros": {
			file: "oomScoreAdj: 0\nconntrack: {maxPerCore: 0, tcpCloseWaitTimeout: 0s}",
			want: func(c *Config) {
				c.Linux.OOMScoreAdj, *c.Linux.Conntrack.MaxPerCore, c.Linux.Conntrack.TCPCloseWaitTimeout.Duration = 0, 0, 0
			},
		},
		"the file replaces most flags": {
			args: "--masquerade-all --reject-unused-vip-ports", file: "hostnameOverride: other",
			want: func(c *Config) { c.Linux.RejectUnusedVIPPorts = true }, warning: "--masquerade-all is ignored because --config",
		},
		"all addresses": {
			args: "--nodeport-addresses=all",
			want: func(c *Config) { c.Linux.NodePortRanges = prefixes("0.0.0.0/0", "::/0") },
		},
		"keywords beside a range": {
			file: "nodePortAddresses: [primary, 10.0.0.0/8, localhost]",
			want: func(c *Config) {
				c.Linux.NodePortRanges = prefixes("10.0.0.0/8", "127.0.0.0/8", "::1/128")
				c.Linux.NodePortsOnPrimary = true
			},
			warning: "serves no NodePorts",
		},
		"ports as older releases take them": {
			args: "--healthz-port=1 --metrics-port=2 --metrics-bind-address=0.0.0.0",
			want: func(c *Config) {
				c.HealthzAddress = netip.MustParseAddrPort("0.0.0.0:1")
				c.MetricsAddress = netip.MustParseAddrPort("0.0.0.0:2")
			},
		},
		"a variable that was not expanded": {
			args: "--hostname-override=$(NODE)",
			want: func(c *Config) { c.NodeName = "$(node)" }, warning: `"$(NODE)", which no Node can be called`,
		},
		"klog's flags":         {args: "--logtostderr --log_file=log", want: func(*Config) {}, warning: "--log-file is ignored"},
		"two jobs":             {args: "--cleanup --init-only", want: func(*Config) {}, warning: "--init-only is ignored"},
		"flag of another mode": {args: "--ipvs-strict-arp", want: func(*Config) {}, warning: "--ipvs-strict-arp is ignored"},
		"unknown field":        {file: "clusterCDIR: 10.0.0.0/8", want: func(*Config) {}, warning: `unknown field "clusterCDIR"`},
	} {
		t.Run(name, func(t *testing.T) {
			args := strings.Fields(c.args)
			if c.file != "" {
				args = append(args, configFlag(t, fileHeader+c.file))
			}
			got, warnings, err := load(args...)
			if err != nil {
				t.Fatal(err)
			}
			want := linuxDefaults()
			c.want(want)
			if d := diff(want, got); d != "" {
				t.Errorf("(-want +got):\n%s", d)
			}
			if all := strings.Join(warnings, "\n"); !strings.Contains(all, c.warning) || c.warning == "" && all != "" {
				t.Errorf("got warnings %q, want %q", all, c.warning)
			}
		})
	}
}

// A start script passes an empty value when its variable is not set.
func TestEmptyHostnameOverrideLeavesTheFilesName(t *testing.T) {
	got, _, err := load("--hostname-override=", configFlag(t, fileHeader+"hostnameOverride: from-the-file"))
	if err != nil {
		t.Fatal(err)
	}
	if got.NodeName != "from-the-file" {
		t.Errorf("got the Node %q, want the one in the file", got.NodeName)
	}
}

func TestEveryLoggingFlagOverridesTheFile(t *testing.T) {
	values := map[string]string{"bool": "true", "duration": "7s", "pattern=N,...": "a=1"}
	flags := pflag.NewFlagSet("logging", pflag.ContinueOnError)
	logsapi.AddFlags(logsapi.NewLoggingConfiguration(), flags)
	if !flags.HasFlags() {
		t.Fatal("there are no logging flags to try")
	}
	flags.VisitAll(func(f *pflag.Flag) {
		value, known := values[f.Value.Type()]
		if !known {
			value = "7"
		}
		flag := "--" + f.Name + "=" + value
		want, _, wantErr := load(flag)
		got, _, gotErr := load(flag, configFlag(t, fileHeader))
		if err := errors.Join(wantErr, gotErr); err != nil {
			t.Fatal(err)
		}
		if d := cmp.Diff(want.Source.Logging, got.Source.Logging, cmpopts.EquateEmpty()); d != "" {
			t.Errorf("%s (-without the file +with it):\n%s", flag, d)
		}
	})
}

func TestKubeadmsFileHoweverItWasSaved(t *testing.T) {
	data, err := os.ReadFile("testdata/kubeadm.yaml")
	if err != nil {
		t.Fatal(err)
	}
	plain := string(data)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	if err != nil {
		t.Fatal(err)
	}
	want := linuxDefaults()
	want.Linux.LocalTraffic.ClusterCIDRs = prefixes("10.244.0.0/16", "fd00:244::/48")
	for name, content := range map[string]string{
		"as written":      plain,
		"CRLF and BOM":    "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"UTF-16":          utf16,
		"other case":      strings.ReplaceAll(plain, "clusterCIDR", "clusterCidr"),
		"spaces":          strings.ReplaceAll(plain, "/16,", "/16 , "),
		"among documents": "---\nkind: ClusterConfiguration\napiVersion: kubeadm.k8s.io/v1beta4\n---\n" + plain + "---\n",
	} {
		got, warnings, err := load(configFlag(t, content))
		if d := diff(want, got); err != nil || len(warnings) > 0 || d != "" {
			t.Errorf("%s: error %v, warnings %v, (-want +got):\n%s", name, err, warnings, d)
		}
	}
}

func TestWrittenFileReadsBackTheSame(t *testing.T) {
	want, _, err := load("--masquerade-all", "--detect-local-mode=NodeCIDR", "--iptables-sync-period=7s", "--conntrack-max-per-core=0")
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.TempDir(), "written.yaml")
	if err := want.WriteFile(path); err != nil {
		t.Fatal(err)
	}
	got, warnings, err := load("--config=" + path)
	if d := diff(want, got); err != nil || len(warnings) > 0 || d != "" {
		t.Errorf("error %v, warnings %v, (-want +got):\n%s", err, warnings, d)
	}
}

func TestBadSettingsAreNamedWithTheFix(t *testing.T) {
	file := func(content string) []string { return []string{configFlag(t, content)} }
	for want, args := range map[string][]string{
		`"iptables" is not supported; on this system use "nftables"`: {"--proxy-mode=iptables"},
		`(mode): "ipvs" is not supported`:                            file(fileHeader + "mode: ipvs"),
		`use "full" or "health"`:                                     {"--scope=some"},
		`"10.0.0.0" is not a CIDR`:                                   {"--cluster-cidr=10.0.0.0"},
		"at most one range of each IP family":                        {"--cluster-cidr=10.0.0.0/8,11.0.0.0/8"},
		`"all" and "localhost": "first" is not a CIDR`:               {"--nodeport-addresses=first,10.0.0.0/8"},
		"needs Linux and --scope=full":                               {"--scope=health", "--remove-kube-proxy-rules"},
		"with no value or effect":                                    {"--drain-taints=example.com/leaving:NoSchedule"},
		"needs --readyz-socket":                                      {"--check-ready"},
		`"localhost:1" is not an IP address and port`:                {"--metrics-bind-address=localhost:1"},
		"32 must be from 0 to 31":                                    {"--iptables-masquerade-bit=32"},
		"1001 must be from -1000 to 1000":                            {"--oom-score-adj=1001"},
		"between zero and the sync period":                           {"--iptables-min-sync-period=1m"},
		"must not be negative":                                       {"--conntrack-udp-timeout=-1s"},
		"use ClusterCIDR, NodeCIDR":                                  {"--detect-local-mode=guess"},
		"--pod-bridge-interface":                                     {"--detect-local-mode=BridgeInterface"},
		"needs --scope=full":                                         {"--scope=health", "--reject-unused-vip-ports"},
		"--idle: does no work":                                       {"--idle", "--cleanup"},
		"needs --scope=health":                                       {"--relay-only"},
		"belongs to the data plane":                                  {"--scope=health", "--probe-port=10256"},
		"holds no KubeProxyConfiguration":                            file("kind: ConfigMap"),
		"more than one":                                              file(fileHeader + "---\n" + fileHeader),
		`use "kubeproxy.config.k8s.io/v1alpha1"`:                     file("apiVersion: v1\nkind: KubeProxyConfiguration"),
		"oomScoreAdj takes a value of type int32":                    file(fileHeader + "oomScoreAdj: low"),
		"look for tabs":                                              file(fileHeader + "conntrack:\n\tmin: 1"),
		"larger than 1MiB":                                           file(strings.Repeat("#", maxFileSize+1)),
		"reading --config absent":                                    {"--config=absent"},
		"0 to 31\n--oom-score-adj":                                   {"--iptables-masquerade-bit=-1", "--oom-score-adj=-1001"},
	} {
		if _, _, err := load(args...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got error %v, want one that mentions %q", args, err, want)
		}
	}
}
