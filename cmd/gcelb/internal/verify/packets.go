package verify

import (
	"context"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/traffic"
	"github.com/gcelb/gcelb/internal/reconcile"
)

// This file has the waits for packets. Each returns at once where the caller can send none.

const (
	askTimeout = 2 * time.Second
	// enoughConnections keeps a stall of this machine from passing for steady traffic.
	enoughConnections = 10
	noAnswerHint      = "Check that --source-range has the address that this machine is seen by, and that it may connect to the port."
)

func (t *trial) canSendTo(ip netip.Addr) bool {
	return ip.IsValid() && t.Caller.reaches(ip, isInternal(t.service)) && (ip.Is4() || t.podsHaveIPv6)
}

// streamTarget returns the zero address if there can be no stream.
func (t *trial) streamTarget() netip.AddrPort {
	if ip := ipv4Of(t.service); t.canSendTo(ip) {
		return netip.AddrPortFrom(ip, FirstPort)
	}
	return netip.AddrPort{}
}

// caveat says that an address was judged without packets, if one was.
func (t *trial) caveat() string {
	unreachable := slices.ContainsFunc(reconcile.Published(t.service), func(ip netip.Addr) bool { return !t.canSendTo(ip) })
	return when(unreachable, "by Compute Engine's reports, with no packets")
}

// awaitNewPorts waits for an answer from each port of each address that the Service did not have before.
func (t *trial) awaitNewPorts(ctx context.Context, s step, before *v1.Service, ready time.Time, outcome *Step) error {
	for _, ip := range reconcile.Published(t.service) {
		for _, p := range t.service.Spec.Ports {
			if !t.canSendTo(ip) || hasPort(before, p) && slices.Contains(reconcile.Published(before), ip) {
				continue
			}
			err := await(ctx, servicePoll, func() error {
				asked := time.Now()
				if _, err := traffic.Ask(ctx, p.Protocol, netip.AddrPortFrom(ip, uint16(p.Port)), askTimeout); err != nil {
					outcome.Lag = seconds(asked.Sub(ready))
					h := halted(broken, "the Service is ready, but %s port %d never answered", p.Protocol, p.Port)
					if s.movesAddress {
						h.row = ExternalServes
					}
					return pendingError{h.saying(err.Error() + ". " + noAnswerHint)}
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// awaitSteady waits until the stream has had no gap, and hardly a loss, for the settling time.
func (t *trial) awaitSteady(ctx context.Context, s step) error {
	if !t.streamTarget().IsValid() {
		return nil
	}
	return await(ctx, 0, func() error {
		began := time.Now()
		sleep(ctx, t.options.Settle)
		tally, err := t.stream.Tally(ctx, began)
		if err != nil || tally.Connections >= enoughConnections && tally.Gap == 0 && tally.Lost*50 <= tally.Connections {
			return err
		}
		h := halted(broken, "traffic never became steady: %d of the last %d connections were lost", tally.Lost, tally.Connections)
		if s.edit != nil {
			h.row = s.trafficRow()
		}
		return pendingError{h.saying("A NAT in front of this machine may be short of ports.")}
	})
}

// awaitSilence waits until the stream has had no answer for the settling time.
func awaitSilence(ctx context.Context, t *trial) error {
	return await(ctx, servicePoll, func() error {
		if time.Since(t.stream.LastAnswer()) < max(t.options.Settle, askTimeout) {
			return pending("the caller still gets answers")
		}
		return nil
	})
}

// awaitClientAddress waits until a pod sees the caller's own address, as it does under the policy Local.
func awaitClientAddress(ctx context.Context, t *trial) error {
	return await(ctx, servicePoll, func() error {
		seen, err := traffic.Ask(ctx, v1.ProtocolTCP, t.streamTarget(), askTimeout)
		if err != nil || !within(only(seen), t.Caller.Sources) {
			return pending("no pod saw the caller's own address")
		}
		return nil
	})
}
