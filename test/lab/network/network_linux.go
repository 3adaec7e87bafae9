package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/lab"
	"github.com/gcelb/gcelb/test/lab/internal/vpc"
)

// The clients' names.
const (
	// Outside and Stranger are on the internet, in different ranges.
	Outside  = "outside"
	Stranger = "stranger"
	// Inside is a VM in the cluster's network and first zone.
	Inside = "inside"
	// Remote is a VM in the cluster's network but another region.
	Remote = "remote"
)

var clients = []struct {
	name       string
	place      vpc.Place
	ipv4, ipv6 string
}{
	{Outside, vpc.Internet, "198.51.100.10", "3fff:1::10"},
	{Stranger, vpc.Internet, "192.0.2.10", "3fff:2::10"},
	{Inside, vpc.Region, "10.129.0.10", "fd20:1::10"},
	{Remote, vpc.OtherRegion, "10.132.0.10", "fd20:2::10"},
}

// Speed is how many times faster than life health checks repeat and connections drain.
const Speed = 40

// Health is what the probes say of one node behind one address.
type Health = vpc.Health

// The states in a Health.
const (
	Healthy   = vpc.Healthy
	Unhealthy = vpc.Unhealthy
)

// Options configure a Network.
type Options struct {
	// NoGuestAgent leaves nodes without local routes for load balancer addresses.
	NoGuestAgent bool
	// NoEndpointSlices leaves those to a real controller. AddPod is then of no use.
	NoEndpointSlices bool
	// Patience is how long a client's first packet may take to be answered, if more than a second.
	// The switch withholds its repeats meanwhile, so a lost packet still fails the request.
	// Probes get at least as long.
	Patience time.Duration
	// Speed, if set, takes the place of the constant. A lower one means fewer probes, and 1 is as in life.
	Speed int
}

// Network is the machines of a lab. Its methods are safe for concurrent use.
type Network struct {
	lab      *lab.Lab
	vpc      *vpc.Network
	fabric   *fabric
	prober   *prober
	agents   *guestAgents
	services cache.Store
	options  Options
	// ctx is done when the network stops.
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	// following is held while a change of the cloud is applied.
	following sync.Mutex

	mu      sync.Mutex
	clients []*Host
	nodes   map[string]*machine
	pods    map[string]*runningPod
	slices  map[types.NamespacedName]*discoveryv1.EndpointSlice // as last written

	l7Proxies map[gcesim.Key]*L7Proxy
}

// Start boots the lab's nodes and the clients, but no proxies. The network
// follows the cloud and the Services until Stop, or until ctx is done.
func Start(ctx context.Context, l *lab.Lab, options Options) (*Network, error) {
	options.Speed = cmp.Or(options.Speed, Speed)
	l.Cloud.SetFirstProbeDelay(l.Cloud.Config().FirstProbeDelay / time.Duration(options.Speed))
	n := &Network{
		lab:    l,
		prober: &prober{claimed: map[netip.Addr]bool{}},
		agents: &guestAgents{disabled: options.NoGuestAgent, model: &vpc.Model{}, byNode: map[string]*guestAgent{}},
		nodes:  map[string]*machine{},
		pods:   map[string]*runningPod{},
		slices: map[types.NamespacedName]*discoveryv1.EndpointSlice{},

		options:   options,
		l7Proxies: map[gcesim.Key]*L7Proxy{},
	}
	n.vpc = vpc.New(vpc.Options{Speed: options.Speed, Probe: n.prober.probe, Patience: options.Patience})
	var err error
	if n.fabric, err = newFabric(n.vpc); err != nil {
		return nil, err
	}
	n.ctx, n.stop = context.WithCancel(ctx)
	if err := n.populate(n.ctx, options); err != nil {
		return nil, errors.Join(err, n.Stop())
	}
	return n, nil
}

func (n *Network) populate(ctx context.Context, options Options) (err error) {
	if n.prober.host, err = n.attach(vpc.Host{Name: "prober", Place: vpc.Prober, Ranges: everywhere}, nil); err != nil {
		return err
	}
	for _, c := range clients {
		host := vpc.Host{Name: c.name, Place: c.place}
		if c.place == vpc.Region {
			host.Zone = n.lab.Cloud.Config().Zones[0]
		}
		client, err := n.attach(host, []netip.Addr{netip.MustParseAddr(c.ipv4), netip.MustParseAddr(c.ipv6)})
		if err != nil {
			return err
		}
		n.clients = append(n.clients, client)
	}
	for _, node := range n.lab.Nodes() {
		if err := n.Boot(node); err != nil {
			return err
		}
	}
	n.followCloud(ctx)
	if options.NoEndpointSlices {
		n.services = cache.NewStore(cache.MetaNamespaceKeyFunc)
		return nil
	}
	return n.followServices(ctx)
}

// AddServer adds a host that is no node, but that nodes and pods reach as freely as each other.
func (n *Network) AddServer(name string, address netip.Addr) (*Host, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	host, err := n.attach(vpc.Host{Name: name, Place: vpc.Node}, []netip.Addr{address})
	if err == nil {
		n.clients = append(n.clients, host)
	}
	return host, err
}

func (n *Network) attach(host vpc.Host, addresses []netip.Addr) (*Host, error) {
	ns, err := n.fabric.attach(host, addresses)
	if err != nil {
		return nil, err
	}
	return &Host{Name: host.Name, Addresses: addresses, Namespace: ns, vpc: n.vpc, patience: n.options.Patience}, nil
}

// followCloud applies each change before its operation is reported done, unless the cloud has it lag.
func (n *Network) followCloud(ctx context.Context) {
	apply := func() {
		n.following.Lock()
		defer n.following.Unlock()
		if ctx.Err() != nil {
			return
		}
		model := vpc.Compile(n.lab.Cloud.InForce())
		if err := n.agents.apply(model); err != nil {
			klog.FromContext(ctx).Error(err, "The guest agent failed")
		}
		n.vpc.Apply(model)
	}
	context.AfterFunc(ctx, n.lab.Cloud.OnInForce(apply))
	apply()
	n.lab.Cloud.SetHealthSource(n.reportHealth)
	n.lab.Cloud.SetEndpointHealthSource(n.reportEndpointHealth)
}

// reportHealth answers the Compute API's getHealth.
func (n *Network) reportHealth(probe gcesim.Probe) gcesim.Health {
	var report gcesim.Health
	for _, h := range n.vpc.Health(probe.VIP) {
		if h.Backend == probe.Backend.URL() && h.VM == probe.Instance.Name {
			report.Healthy = h.State == Healthy
			if h.Weight != vpc.NoWeight {
				report.Weight = strconv.Itoa(h.Weight)
			}
		}
	}
	return report
}

// Stop removes the machines, and kills their proxies.
func (n *Network) Stop() error {
	n.following.Lock()
	n.stop()
	n.following.Unlock()
	n.running.Wait()
	n.vpc.Close()

	n.mu.Lock()
	defer n.mu.Unlock()
	var errs []error
	for _, m := range n.nodes {
		errs = append(errs, n.powerOff(m))
	}
	for _, host := range append(slices.Clip(n.clients), n.prober.host) {
		if host != nil {
			errs = append(errs, host.Namespace.Close())
		}
	}
	return errors.Join(append(errs, n.fabric.close())...)
}

// Health returns the state of each node behind a load balancer address.
func (n *Network) Health(vip netip.Addr) []Health { return n.vpc.Health(vip) }

// Hosts returns the clients, nodes and pods, ordered by name.
func (n *Network) Hosts() []*Host {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.hosts()
}

// Host returns a client, node or pod.
func (n *Network) Host(name string) (*Host, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if host := n.host(name); host != nil {
		return host, nil
	}
	return nil, fmt.Errorf("no client, node or pod is named %q", name)
}

// HostAt names the host that has an address, or else returns the address.
func (n *Network) HostAt(address netip.Addr) string {
	for _, host := range n.Hosts() {
		if slices.Contains(host.Addresses, address) {
			return host.Name
		}
	}
	return address.String()
}

func (n *Network) hosts() []*Host {
	hosts := slices.Clone(n.clients)
	for _, m := range n.nodes {
		hosts = append(hosts, m.host)
	}
	for _, pod := range n.pods {
		hosts = append(hosts, pod.host)
	}
	slices.SortFunc(hosts, func(a, b *Host) int { return cmp.Compare(a.Name, b.Name) })
	return hosts
}

func (n *Network) host(name string) *Host {
	for _, host := range n.hosts() {
		if host.Name == name {
			return host
		}
	}
	return nil
}
