package hns

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// Backend programs HNS.
type Backend struct {
	config            *config.Config
	reporter          backend.Reporter
	version           Version
	file              stateFile
	unprogrammedGauge prometheus.Gauge

	// mu keeps Watch from seeing a sync half done, and guards all that follows.
	mu sync.Mutex
	writer
	canUpdate bool
	// lastSyncOK says that the last sync succeeded, so that no other is on its way.
	lastSyncOK bool
	retry      retry
}

var _ backend.Backend = (*Backend)(nil)

// Families checks that HNS can be used, and returns the IP families to plan for.
// That is always both: whether IPv6 works depends on a network that may not exist
// yet, and a Service that goes without it must hear of that.
func Families(api API) ([]v1.IPFamily, error) {
	if _, err := usableVersion(api); err != nil {
		return nil, err
	}
	return []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol}, nil
}

// New returns a Backend that continues from the state file, if there is one.
func New(api API, env backend.Environment) (*Backend, error) {
	settings := env.Config.Windows
	if settings.NetworkName == "" {
		return nil, errors.New("set --network-name (winkernel.networkName) or KUBE_NETWORK to the pods' HNS network; " +
			"Get-HnsNetwork lists the names")
	}
	if env.Config.Scope == config.ScopeHealth && !settings.ForwardHealthCheckVIP {
		return nil, errors.New("--scope=health has nothing to do while probe forwarding is off; " +
			"set --forward-healthcheck-vip=true")
	}
	version, err := usableVersion(api)
	if err != nil {
		return nil, err
	}

	file := stateFile{settings.StateFile}
	owned, err := file.load()
	if err != nil {
		env.Reporter.Warn(state.Problemf(nil, reasonStateFile,
			"Starting without the record of which HNS policies are ours; "+
				"those that no Service needs now must be removed by hand: %v", errors.Join(err, file.setAside())))
	}
	return &Backend{
		config: env.Config, reporter: env.Reporter, version: version, file: file,
		writer: newWriter(api, owned, env.Metrics), canUpdate: version.hasUpdate(),
		unprogrammedGauge: promauto.With(env.Metrics).NewGauge(prometheus.GaugeOpts{
			Name: "gcelb_nodeproxy_hns_unprogrammed_frontends",
			Help: "Frontends that the last sync could not program in HNS.",
		}),
	}, nil
}

// Programmed implements backend.Backend. It is true if the last process finished
// programming this network, and all its policies are still there.
func (b *Backend) Programmed(context.Context) (bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	recorded := b.owned.programmed
	b.owned.programmed = programmedState{}
	if recorded.Scope != b.config.Scope || len(b.owned.balancers) == 0 {
		return false, nil
	}
	network, err := b.network()
	if err != nil {
		return false, err
	}
	intact, err := b.policiesIntact()
	if err != nil || !intact || network.ID != recorded.Network {
		return false, err
	}
	b.owned.programmed = recorded
	return true, nil
}

// Sync implements backend.Backend. It plans the whole node each time, which is
// cheap beside a single write to HNS.
func (b *Backend) Sync(ctx context.Context, update backend.Update) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.saveState()
	b.lastSyncOK = false

	if err := b.checkNetwork(); err != nil {
		return err
	}
	if err := b.cache.refresh(b.api, update.Resync); err != nil {
		return err
	}
	if update.Resync {
		b.checkInterfaces(ctx, update)
	}
	lostPolicies := b.owned.reconcile(b.cache)
	applier := b.newApplier(newPlan(b.config, b.version, b.cache, update.Node, update.Services), update.Node)
	if lostPolicies && applier.hasMissingPolicy() {
		b.markUnprogrammed()
	}
	return b.apply(ctx, applier)
}

// apply runs a plan, reports its problems, and records whether the node is now programmed.
func (b *Backend) apply(ctx context.Context, applier *applier) error {
	err := applier.run(ctx)
	b.unprogrammedGauge.Set(float64(applier.unprogrammed))
	retryable := slices.Concat(applier.plan.retryable, applier.failures)
	for _, problem := range slices.Concat(applier.plan.unsupported, retryable) {
		b.reporter.Warn(problem)
	}
	if errors.Is(err, errCannotForward) {
		b.markUnprogrammed()
	}
	if err != nil {
		return err
	}
	b.retry.schedule(retryable)
	b.owned.programmed = programmedState{Network: b.cache.network.ID, Scope: b.config.Scope}
	b.lastSyncOK = true
	return nil
}

// checkNetwork finds the network, and notices if it is gone or has been rebuilt.
func (b *Backend) checkNetwork() error {
	network, err := b.network()
	if errors.Is(err, ErrNetworkNotFound) || err == nil && network.ID != b.owned.programmed.Network {
		b.markUnprogrammed()
	}
	if err != nil {
		return err
	}
	if network.Overlay && b.config.Scope == config.ScopeFull && !b.config.Windows.SourceVIP.Is4() {
		return fmt.Errorf("HNS network %q is an overlay; "+
			"set --source-vip (winkernel.sourceVip) to an IPv4 address reserved in this node's pod range",
			b.config.Windows.NetworkName)
	}
	b.cache.network = network
	return nil
}

func (b *Backend) network() (Network, error) {
	name := b.config.Windows.NetworkName
	network, err := b.api.Network(name)
	if errors.Is(err, ErrNetworkNotFound) {
		return Network{}, fmt.Errorf("HNS has no network named %q; check --network-name, "+
			"and that the CNI plugin has started: %w", name, err)
	} else if err != nil {
		return Network{}, fmt.Errorf("looking up HNS network %q: %w", name, err)
	}
	return network, nil
}

// markUnprogrammed makes the node unhealthy until it is programmed again, even
// across a restart.
func (b *Backend) markUnprogrammed() {
	if b.owned.programmed != (programmedState{}) {
		b.owned.programmed = programmedState{}
		b.reporter.RulesLost()
	}
}

// saveState only warns, because forwarding works without the file.
func (b *Backend) saveState() {
	if err := b.file.save(b.owned); err != nil {
		b.reporter.Warn(state.Problemf(nil, reasonStateFile,
			"Cannot record which HNS policies are ours, so a restart may leave stale ones; "+
				"make --hns-state-file writable: %v", err))
	}
}

// Close implements backend.Backend.
func (b *Backend) Close() error { return nil }
