package nodeproxy

import (
	"context"
	"net"
	"net/netip"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/kube-proxy/config/v1alpha1"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/health"
	"github.com/gcelb/gcelb/nodeproxy/internal/hns"
)

// hnsPlatform is Windows. It builds everywhere, so that the whole program can be
// tested against a stand-in for HNS.
type hnsPlatform struct {
	api          hns.API
	runAsService func(ctx context.Context, run func(context.Context) error) error
}

func (hnsPlatform) mode() v1alpha1.ProxyMode { return config.ModeKernelspace }

func (p hnsPlatform) supervise(ctx context.Context, cfg *config.Config, run func(context.Context) error) error {
	if cfg.Windows.RunAsService {
		return p.runAsService(ctx, run)
	}
	return run(ctx)
}

// setUp succeeds with --init-only, so that one manifest can serve both systems.
func (hnsPlatform) setUp(ctx context.Context, _ *config.Config, initOnly bool) error {
	if initOnly {
		klog.FromContext(ctx).Info("Windows needs no set-up")
	}
	return nil
}

func (p hnsPlatform) cleanUp(ctx context.Context, cfg *config.Config) error {
	return hns.CleanUp(ctx, p.api, cfg.Windows.StateFile)
}

func (p hnsPlatform) families(context.Context, config.Scope) ([]v1.IPFamily, error) {
	return hns.Families(p.api)
}

func (p hnsPlatform) newBackend(_ context.Context, env backend.Environment) (backend.Backend, error) {
	return hns.New(p.api, env)
}

// serve has no handover: on Windows the old process stops before the new one starts.
func (hnsPlatform) serve(ctx context.Context, p *proxy) error {
	b, err := p.newBackend(ctx)
	if err != nil {
		return err
	}
	defer b.Close()
	p.openPorts()
	defer p.closePorts()
	return p.program(ctx, b)
}

// originalDestination returns the local address. HNS does not tell a listener
// what was dialled, so probes keep their port and none is steered here.
func (hnsPlatform) originalDestination(conn net.Conn) (netip.AddrPort, error) {
	return health.LocalAddress(conn), nil
}
