package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"time"

	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/lab/network"
)

const (
	// These are shorter than an operation, so that a gap meets new connections and open ones.
	connectEvery, askEvery = 25 * time.Millisecond, 80 * time.Millisecond

	openConnections = 5
)

// migrationStep is one row of the table, with what the docs promise of it.
// No step may change an address, or admit a client from outside a source range.
type migrationStep struct {
	name string
	do   func(context.Context) error
	// mayWrite, if set, limits the writes to the cloud.
	mayWrite func(gcesim.Call) bool
	// mayFail, if set, picks the load balancers whose connections may fail.
	mayFail        func(*balancer) bool
	withoutTraffic bool
}

// stepCost is what the cloud and the clients saw of a step.
type stepCost struct {
	name    string
	writes  []gcesim.Call
	clients []clientReport
}

// clientReport is what one load balancer's clients saw of a step.
type clientReport struct {
	*balancer
	addressBefore netip.Addr
	// fresh counts new connections, and held those that were open throughout.
	fresh, held network.Tally
	// strangers is the number of answers to a client outside the source ranges.
	strangers int
}

// judge returns the promises that a step broke.
func (s migrationStep) judge(cost stepCost) error {
	var broken []error
	for _, call := range cost.writes {
		if s.mayWrite != nil && !s.mayWrite(call) {
			broken = append(broken, fmt.Errorf("the cloud was written to: %s", call))
		}
	}
	for _, c := range cost.clients {
		if c.address != c.addressBefore {
			broken = append(broken, fmt.Errorf("%s moved from %s to %s", c.Name, c.addressBefore, c.address))
		}
		if c.strangers > 0 {
			broken = append(broken, fmt.Errorf("%s answered a client outside its source ranges", c.Name))
		}
		if s.mayFail != nil && s.mayFail(c.balancer) {
			continue
		}
		if failures := c.fresh.Failures; len(failures) > 0 {
			broken = append(broken, fmt.Errorf("%s failed %d new connections, first at %w", c.Name, len(failures), failures[0]))
		}
		if failures := c.held.Failures; len(failures) > 0 {
			broken = append(broken, fmt.Errorf("%s broke %d open connections: %w", c.Name, len(failures), failures[0]))
		}
	}
	return errors.Join(broken...)
}

// measure runs a step, with traffic to each load balancer that exists before it.
func (m *migration) measure(ctx context.Context, s migrationStep) (stepCost, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, m.patience, fmt.Errorf("gave up after %s", m.patience))
	defer cancel()
	var stops []func() clientReport
	for _, b := range m.balancers {
		if s.withoutTraffic {
			break
		}
		stop, err := m.startClients(ctx, b)
		if err != nil {
			return stepCost{}, fmt.Errorf("connecting to %s: %w", b.Name, err)
		}
		stops = append(stops, stop)
	}
	m.lab.Cloud.ResetCalls()
	if err := s.do(ctx); err != nil {
		return stepCost{}, err
	}
	cost := stepCost{name: s.name, writes: m.lab.Cloud.Calls(gcesim.Write)}
	for _, stop := range stops {
		cost.clients = append(cost.clients, stop())
	}
	return cost, nil
}

// startClients opens connections to a load balancer's first port, until stop is called or ctx is done.
func (m *migration) startClients(ctx context.Context, b *balancer) (stop func() clientReport, err error) {
	report, target := clientReport{balancer: b, addressBefore: b.address}, b.target(b.Spec.Ports[0])
	held, err := b.client.HoldConnections(ctx, target, openConnections, askEvery)
	if err != nil {
		return nil, err
	}
	var strangers *network.Traffic
	if len(b.Spec.LoadBalancerSourceRanges) > 0 {
		stranger, err := m.net.Host(network.Stranger)
		if err != nil {
			return nil, err
		}
		strangers = stranger.StartTrafficEvery(ctx, target, connectEvery)
	}
	fresh := b.client.StartTrafficEvery(ctx, target, connectEvery)

	return func() clientReport {
		report.fresh, report.held = fresh.Stop(), held.Stop()
		if strangers != nil {
			report.strangers = strangers.Stop().Replies
		}
		return report
	}, nil
}

// settle waits until the controller has left the cloud alone for a while, and check passes.
func (m *migration) settle(ctx context.Context, check func(context.Context) error) error {
	// cloud-provider-gcp pauses for a second after each write. Counting naps leaves out a stall of the machine.
	const naps, nap = 30, 50 * time.Millisecond
	cloud := m.lab.Cloud
	return m.controller.WaitReady(ctx, func(ctx context.Context) error {
		calls := len(cloud.Calls())
		for range naps {
			time.Sleep(nap)
			if len(cloud.Calls()) != calls {
				return errors.New("the cloud is still being called")
			}
		}
		if err := check(ctx); err != nil {
			return err
		}
		if len(cloud.Calls()) != calls || !cloud.Idle() {
			return errors.New("the cloud is still changing")
		}
		return nil
	})
}

// printCosts writes a Markdown table.
func printCosts(out io.Writer, costs []stepCost) {
	fmt.Fprint(out, "\n| Step | Cloud writes | Services with a gap | New connections failed | Open ones broken | Addresses changed |\n")
	fmt.Fprint(out, "|---|---|---|---|---|---|\n")
	for _, cost := range costs {
		if len(cost.clients) == 0 {
			fmt.Fprintf(out, "| %s | %d | | | | |\n", cost.name, len(cost.writes))
			continue
		}
		var gaps, failed, opened, broken, moved int
		for _, c := range cost.clients {
			failed += len(c.fresh.Failures)
			opened += len(c.fresh.Failures) + c.fresh.Replies
			broken += len(c.held.Failures)
			if len(c.fresh.Failures) > 0 {
				gaps++
			}
			if c.address != c.addressBefore {
				moved++
			}
		}
		fmt.Fprintf(out, "| %s | %d | %d of %d | %d of %d | %d of %d | %d |\n", cost.name, len(cost.writes),
			gaps, len(cost.clients), failed, opened, broken, len(cost.clients)*openConnections, moved)
	}
}
