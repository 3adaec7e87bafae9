package nodeproxy

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/kube-proxy/config/v1alpha1"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/nftables"
	"github.com/gcelb/gcelb/nodeproxy/internal/tuning"
)

type linux struct{}

func hostPlatform() platform { return linux{} }

func (linux) mode() v1alpha1.ProxyMode { return config.ModeNFTables }

func (linux) supervise(ctx context.Context, _ *config.Config, run func(context.Context) error) error {
	return run(ctx)
}

func (linux) setUp(ctx context.Context, cfg *config.Config, initOnly bool) error {
	if initOnly {
		// This loads the conntrack module, without which its settings do not exist.
		if _, err := nftables.SupportedFamilies(ctx, cfg.Scope); err != nil {
			return err
		}
	} else if err := tuning.Host.SetOOMScoreAdj(cfg.Linux.OOMScoreAdj); err != nil {
		klog.FromContext(ctx).Info("Cannot apply --oom-score-adj, which needs CAP_SYS_RESOURCE; carrying on", "err", err)
	}
	if cfg.Scope == config.ScopeHealth {
		if initOnly {
			klog.FromContext(ctx).Info("Health scope needs no set-up, since conntrack is the data plane's to tune")
		}
		return nil
	}
	changed, err := tuning.Host.SetConntrack(cfg.Linux.Conntrack)
	switch {
	case err != nil && initOnly:
		return fmt.Errorf("cannot apply the conntrack settings, which needs a privileged container: %w", err)
	case err != nil:
		return fmt.Errorf("cannot apply the conntrack settings; run --init-only first, with full privileges: %w", err)
	case len(changed) > 0:
		klog.FromContext(ctx).Info("Changed conntrack settings", "settings", changed)
	case initOnly:
		klog.FromContext(ctx).Info("The conntrack settings need no change")
	}
	return nil
}

func (linux) cleanUp(ctx context.Context, _ *config.Config) error {
	removed, err := nftables.CleanUp()
	switch {
	case err != nil:
		return err
	case len(removed) == 0:
		klog.FromContext(ctx).Info("Found no table of gcelb-nodeproxy to remove; " +
			"--cleanup does not touch kube-proxy's rules")
	default:
		klog.FromContext(ctx).Info("Removed the proxy's nftables tables", "tables", removed)
	}
	return nil
}

func (linux) families(ctx context.Context, scope config.Scope) ([]v1.IPFamily, error) {
	return nftables.SupportedFamilies(ctx, scope)
}

func (linux) newBackend(ctx context.Context, env backend.Environment) (backend.Backend, error) {
	return nftables.New(ctx, env)
}
