//go:build linux

package nftables

import (
	"context"

	"golang.org/x/sys/unix"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/nft"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

var healthTable = tableOptions{name: healthTableName, owned: true}

// healthBackend only steers probes. Its tables are the process's own, so it
// inherits none and has nothing to watch.
type healthBackend struct{ *ruleset }

func newHealthBackend(env backend.Environment) (backend.Backend, error) {
	r, err := newRuleset(env, healthTable)
	if err != nil {
		return nil, err
	}
	return healthBackend{r}, nil
}

// Programmed implements backend.Backend.
func (healthBackend) Programmed(context.Context) (bool, error) { return false, nil }

// Sync implements backend.Backend.
func (b healthBackend) Sync(ctx context.Context, update backend.Update) error {
	if b.update(ctx, update) {
		return nil
	}
	return b.loadUnknown(ctx, b.newLayout, update.Services)
}

func (b healthBackend) newLayout(f family, g generation) layout {
	return healthLayout{newProbes(f, g, b.env.Config.HealthzAddress), b.env.Config.ProbePort}
}

// Watch implements backend.Backend.
func (healthBackend) Watch(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

// healthLayout steers probes to the proxy's own port and does nothing else.
type healthLayout struct {
	probes
	probePort uint16
}

func (healthLayout) keptSets() []*nft.Set { return nil }

func (l healthLayout) create(w *nft.Writer) { w.Atomically(func(b *nft.Batch) { b.AddSet(l.set.Set) }) }

func (l healthLayout) baseChains() []nft.Chain {
	return []nft.Chain{{
		Name:  "probes",
		Hook:  &nft.NATHook{Point: unix.NF_INET_PRE_ROUTING, Priority: priorityLast},
		Rules: []nft.Rule{l.steer(l.probePort)},
	}}
}

func (l healthLayout) plan(changes []state.Change) *plan {
	p := &plan{}
	l.set.plan(changes, &p.newEndpoints, &p.goneEndpoints)
	return p
}

func (healthLayout) prune(*nft.Writer) {}
