//go:build !linux && !windows

package nodeproxy

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"runtime"

	v1 "k8s.io/api/core/v1"
	"k8s.io/kube-proxy/config/v1alpha1"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/config"
)

var errUnsupported = errors.New("gcelb-nodeproxy does not run on " + runtime.GOOS)

// unsupported lets the module build, and --help work, on any system.
type unsupported struct{}

func hostPlatform() platform { return unsupported{} }

func (unsupported) mode() v1alpha1.ProxyMode { return config.ModeNFTables }

func (unsupported) supervise(context.Context, *config.Config, func(context.Context) error) error {
	return errUnsupported
}

func (unsupported) setUp(context.Context, *config.Config, bool) error { return errUnsupported }

func (unsupported) cleanUp(context.Context, *config.Config) error { return errUnsupported }

func (unsupported) families(context.Context, config.Scope) ([]v1.IPFamily, error) {
	return nil, errUnsupported
}

func (unsupported) newBackend(context.Context, backend.Environment) (backend.Backend, error) {
	return nil, errUnsupported
}

func (unsupported) serve(context.Context, *proxy) error { return errUnsupported }

func (unsupported) originalDestination(net.Conn) (netip.AddrPort, error) {
	return netip.AddrPort{}, errUnsupported
}
