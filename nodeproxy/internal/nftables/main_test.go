//go:build linux

package nftables

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
	"github.com/gcelb/gcelb/test/netns"
	"github.com/gcelb/gcelb/test/tools"
)

func TestMain(m *testing.M) {
	tools.MustProvide(tools.Nft, tools.IP)
	netns.Main(m)
}

// failer is what testing.T and rapid.T have in common.
type failer interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

const nodeName = "here"

var (
	nodeIP   = netip.MustParseAddr("10.0.0.2")
	testNode = state.Node{Zone: "a", IPs: []netip.Addr{nodeIP, netip.MustParseAddr("fd00::2")}}
	podRange = netip.MustParsePrefix("10.244.0.0/16")
)

// kernel is a Backend in a network namespace of its own.
type kernel struct {
	backend.Backend
	t        failer
	ns       *netns.Namespace
	desired  *state.Table
	problems []state.Problem

	config         *config.Config
	synced         bool
	resyncRequests chan struct{}
}

func (k *kernel) Warn(p state.Problem) {
	// testNode has no IPv6 pod range, so that the rules for that case are tested too.
	if p.Reason != reasonPodRangeUnknown {
		k.problems = append(k.problems, p)
	}
}

func (k *kernel) RequestResync() {
	select {
	case k.resyncRequests <- struct{}{}:
	default:
	}
}

func (k *kernel) RulesLost() { k.RequestResync() }

func newKernel(t failer, scope config.Scope) *kernel {
	ns, err := netns.New()
	must(t, err)
	t.Cleanup(func() { ns.Close() })
	k := &kernel{t: t, ns: ns, desired: state.NewTable(), resyncRequests: make(chan struct{}, 1)}
	k.config = &config.Config{
		Scope: scope, HealthzAddress: netip.MustParseAddrPort("0.0.0.0:10256"), ProbePort: 10356,
		Linux: config.Linux{
			MasqueradeMark:       1 << 14,
			RejectUnusedVIPPorts: true,
			LocalTraffic:         config.LocalTraffic{ClusterCIDRs: []netip.Prefix{podRange}},
		},
	}
	k.open()
	t.Cleanup(func() { k.Close() })
	return k
}

func (k *kernel) open() {
	env := backend.Environment{Config: k.config, Families: allFamilies, Reporter: k, Metrics: prometheus.NewRegistry()}
	must(k.t, k.ns.Do(func() (err error) {
		k.Backend, err = New(context.Background(), env)
		return err
	}))
	k.synced = false
}

// restart does what a new process would.
func (k *kernel) restart() {
	k.t.Helper()
	must(k.t, k.Close())
	k.open()
	k.resync()
}

// rules returns the part that the backends of both scopes have.
func (k *kernel) rules() *ruleset {
	if full, ok := k.Backend.(*fullBackend); ok {
		return full.ruleset
	}
	return k.Backend.(healthBackend).ruleset
}

func (k *kernel) apply(updates state.Services) {
	k.t.Helper()
	changes, _ := k.desired.Apply(updates)
	must(k.t, k.sync(changes, !k.synced))
}

func (k *kernel) resync() {
	k.t.Helper()
	must(k.t, k.sync(nil, true))
}

func (k *kernel) sync(changes []state.Change, resync bool) error {
	k.synced = true
	update := backend.Update{Services: k.desired.Services(), Changes: changes, Resync: resync, Node: testNode}
	return k.ns.Do(func() error { return k.Sync(context.Background(), update) })
}

// run runs a program in the namespace, and returns its output.
func (k *kernel) run(input, program string, args ...string) (output []byte) {
	k.t.Helper()
	cmd := exec.Command(program, args...)
	var stderr strings.Builder
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	if err := k.ns.Do(func() (err error) {
		output, err = cmd.Output()
		return err
	}); err != nil {
		k.t.Fatalf("%s %v: %v: %s", program, args, err, &stderr)
	}
	return output
}

func (k *kernel) nft(args ...string) []byte {
	k.t.Helper()
	return k.run("", "nft", args...)
}

func (k *kernel) ip(commands ...string) {
	k.t.Helper()
	k.run(strings.Join(commands, "\n")+"\n", "ip", "-batch", "-")
}

// object is a table, chain, rule, set or map, as nft prints it in JSON.
type object struct {
	Family, Name, Chain string
	Expr                json.RawMessage
	Elem                []json.RawMessage
}

var generationPrefix = regexp.MustCompile(`(["@])[ab]/`)

// list describes the ruleset as nft sees it, in lines that do not depend on its
// history: the generation, the order in which things were added, the numbers that
// pickers were given, and which endpoint is in which slot.
func (k *kernel) list() []string {
	k.t.Helper()
	var ruleset struct{ Nftables []map[string]object }
	must(k.t, json.Unmarshal(generationPrefix.ReplaceAll(k.nft("--json", "list ruleset"), []byte("$1")), &ruleset))

	pickers := map[string]string{}
	var lines []string
	position := map[string]int{}
	for _, entry := range ruleset.Nftables {
		for kind, o := range entry {
			where := fmt.Sprintf("%s %s %s%s", o.Family, kind, o.Name, o.Chain)
			position[where]++
			lines = append(lines, fmt.Sprintf("%s #%d %s", where, position[where], o.Expr))
			for _, element := range o.Elem {
				var pair [2]json.RawMessage
				if kind == "map" {
					must(k.t, json.Unmarshal(element, &pair))
				}
				key, value, text := string(pair[0]), string(pair[1]), string(element)
				switch name := strings.TrimSuffix(o.Name, "/inside"); {
				case name == "pickers": // It comes before the maps that refer to it.
					pickers[o.Family+key] = value
					text = value
				case name == "services" || name == "nodeports":
					text = key + pickers[o.Family+value]
				case strings.HasSuffix(name, "/slots"):
					lines = append(lines, fmt.Sprintf("%s has the slot %s", where, key))
					text = key[:strings.LastIndex(key, ",")] + value
				}
				lines = append(lines, fmt.Sprintf("%s: %s", where, text))
			}
		}
	}
	slices.Sort(lines)
	return lines
}

// plainService has a cluster IP and endpoints that follow from its number.
func plainService(number, endpoints int) *state.Service {
	port := state.Port{Family: v1.IPv4Protocol, Protocol: v1.ProtocolTCP, Frontends: []state.Frontend{
		{AddrPort: netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 96, byte(number >> 8), byte(number)}), 80)},
	}}
	for i := range endpoints {
		addr := netip.AddrFrom4([4]byte{10, 244, byte(i >> 8), byte(i)})
		port.Cluster = append(port.Cluster, state.Endpoint{AddrPort: netip.AddrPortFrom(addr, uint16(1+number))})
	}
	service := &state.Service{Ports: []state.Port{port}}
	service.Name.Name = fmt.Sprint("service-", number)
	return service
}
