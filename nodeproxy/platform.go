package nodeproxy

import (
	"context"
	"net"
	"net/netip"

	v1 "k8s.io/api/core/v1"
	"k8s.io/kube-proxy/config/v1alpha1"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/config"
)

// platform is all that differs between operating systems. Each has a file that
// defines hostPlatform.
type platform interface {
	// mode is the system's proxy mode.
	mode() v1alpha1.ProxyMode
	// supervise calls run, under the system's service manager if cfg asks for that.
	supervise(ctx context.Context, cfg *config.Config, run func(context.Context) error) error
	// setUp does what needs full privileges: for --init-only, and at every start,
	// where it follows families.
	setUp(ctx context.Context, cfg *config.Config, initOnly bool) error
	// cleanUp removes everything that the proxy has programmed.
	cleanUp(ctx context.Context, cfg *config.Config) error
	// families returns the IP families that the host can proxy, or says why it
	// can proxy none.
	families(ctx context.Context, scope config.Scope) ([]v1.IPFamily, error)
	// serve opens the proxy's ports and programs the node, until ctx ends.
	serve(ctx context.Context, p *proxy) error
	// newBackend returns the backend for env.Config.Scope.
	newBackend(ctx context.Context, env backend.Environment) (backend.Backend, error)
	// originalDestination returns the address that the client of a connection dialled.
	// A system that redirects nothing returns the connection's local address.
	originalDestination(conn net.Conn) (netip.AddrPort, error)
}
