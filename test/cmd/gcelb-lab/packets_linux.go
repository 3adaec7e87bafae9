package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gcelb/gcelb/test/lab"
	"github.com/gcelb/gcelb/test/lab/network"
)

const demoRequests = 30

// demoPods maps pods to nodes. The third node has none, to tell the policies apart.
var demoPods = map[string]string{"web-1": "node-a", "web-2": "node-b"}

// startNetwork gives the lab its machines, proxies and pods.
func startNetwork(ctx context.Context, out *console, l *lab.Lab, options network.Options) (*network.Network, error) {
	net, err := network.Start(ctx, l, options)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, defaultPatience)
	defer cancel()
	if err := net.StartProxies(ctx); err != nil {
		return nil, errors.Join(err, net.Stop())
	}
	out.done("%s on each node, in a network namespace of its own", lab.NodeProxy)

	var placements []string
	for _, name := range slices.Sorted(maps.Keys(demoPods)) {
		pod := network.Pod{Namespace: metav1.NamespaceDefault, Name: name, Node: demoPods[name], Labels: map[string]string{"app": demoService}}
		if err := net.AddPod(ctx, pod); err != nil {
			return nil, errors.Join(err, net.Stop())
		}
		placements = append(placements, name+" on "+pod.Node)
	}
	out.done("Pods labelled app=%s: %s", demoService, strings.Join(placements, ", "))
	return net, nil
}

// realPackets checks the demo's claims on the network.
type realPackets struct {
	out *console
	lab *lab.Lab
	net *network.Network
}

func startPackets(ctx context.Context, out *console, l *lab.Lab) (packets, error) {
	net, err := startNetwork(ctx, out, l, network.Options{})
	if err != nil {
		return nil, err
	}
	return &realPackets{out, l, net}, nil
}

func (p *realPackets) stop() error { return p.net.Stop() }

func (p *realPackets) showCluster(ctx context.Context, vip netip.Addr) error {
	if err := p.showProbes(ctx, vip, func(string) bool { return true }); err != nil {
		return err
	}
	if err := p.showReplies(ctx, network.Outside, vip, false); err != nil {
		return err
	}
	p.out.done("Every node forwards, so pods see a node's address in place of the client's")
	return nil
}

func (p *realPackets) showLocal(ctx context.Context, vip netip.Addr) error {
	if err := p.showProbes(ctx, vip, hasPod); err != nil {
		return err
	}
	if err := p.showReplies(ctx, network.Outside, vip, true); err != nil {
		return err
	}
	p.out.done("Only nodes with a pod get traffic, and pods see the client's own address")
	return nil
}

func (p *realPackets) showInternal(ctx context.Context, vip netip.Addr) error {
	if err := p.showProbes(ctx, vip, hasPod); err != nil {
		return err
	}
	if err := p.showReplies(ctx, network.Inside, vip, true); err != nil {
		return err
	}
	return p.showDropped(ctx, network.Outside, vip)
}

func (p *realPackets) showGone(ctx context.Context, vip netip.Addr) error {
	return p.showDropped(ctx, network.Inside, vip)
}

func hasPod(node string) bool { return slices.Contains(slices.Collect(maps.Values(demoPods)), node) }

func (p *realPackets) showProbes(ctx context.Context, vip netip.Addr, shouldPass func(node string) bool) error {
	var health []network.Health
	err := lab.Eventually(ctx, func(context.Context) error {
		if health = p.net.Health(vip); len(health) != len(p.lab.Nodes()) {
			return fmt.Errorf("%d nodes are behind %s", len(health), vip)
		}
		for _, h := range health {
			want := network.Unhealthy
			if shouldPass(h.VM) {
				want = network.Healthy
			}
			if h.State != want || h.Passed != shouldPass(h.VM) || !h.Answered {
				return fmt.Errorf("%s should answer as %s, but is %s: %s", h.VM, want, h.State, h.Detail)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}

	p.out.say("\nHealth probes, sent to the load balancer's address on each node:")
	for _, h := range health {
		colour := yellow
		if h.Passed {
			colour = green
		}
		p.out.say("  %s  %s  %s", h.VM, p.out.paint(colour, fmt.Sprintf("%-9s", h.State)), p.out.paint(faint, h.Detail))
	}
	return nil
}

func (p *realPackets) showReplies(ctx context.Context, client string, vip netip.Addr, keepsAddress bool) error {
	host, err := p.net.Host(client)
	if err != nil {
		return err
	}
	var counts map[string]int
	err = lab.Eventually(ctx, func(ctx context.Context) (err error) {
		counts, err = p.sample(ctx, host, vip, keepsAddress)
		return err
	})
	if err != nil {
		return err
	}

	p.out.say("\n%d requests to http://%s/ from %s (%s):", demoRequests, vip, host.Addresses[0], client)
	for _, answer := range slices.Sorted(maps.Keys(counts)) {
		p.out.say("  %s  %2d %s", answer, counts[answer], p.out.paint(green, strings.Repeat("▪", counts[answer])))
	}
	p.out.say("")
	return nil
}

// sample counts the answers to some requests, all of which must be as expected.
func (p *realPackets) sample(ctx context.Context, from *network.Host, vip netip.Addr, keepsAddress bool) (map[string]int, error) {
	counts, pods := map[string]int{}, map[string]bool{}
	for range demoRequests {
		reply, err := from.Ask(ctx, httpTarget(vip))
		if err != nil {
			return nil, fmt.Errorf("request from %s to %s: %w", from.Name, vip, err)
		}
		if (reply.Client == from.Addresses[0]) != keepsAddress {
			return nil, fmt.Errorf("%s saw the client as %s", reply.Pod, reply.Client)
		}
		pods[reply.Pod] = true
		counts[fmt.Sprintf("%s on %s saw %s (%s)", reply.Pod, reply.Node, reply.Client, p.net.HostAt(reply.Client))]++
	}
	if len(pods) != len(demoPods) {
		return nil, fmt.Errorf("only %d of %d pods answered", len(pods), len(demoPods))
	}
	return counts, nil
}

func (p *realPackets) showDropped(ctx context.Context, client string, vip netip.Addr) error {
	host, err := p.net.Host(client)
	if err != nil {
		return err
	}
	if _, err = host.Ask(ctx, httpTarget(vip)); !errors.Is(err, network.ErrDropped) {
		return errors.Join(fmt.Errorf("a request from %s to %s was not dropped", client, vip), err)
	}
	p.out.done("A request from %s is %v", client, err)
	return nil
}

func httpTarget(vip netip.Addr) network.Target {
	return network.Target{Protocol: corev1.ProtocolTCP, Address: netip.AddrPortFrom(vip, 80)}
}
