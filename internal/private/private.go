// Package private declares what gcelb's own programs and tests need of package gce, and its users do not.
// Being internal, it keeps those names out of the Go API that a release promises.
package private

import (
	"context"
	"net/http"
	"net/netip"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/internal/published"
	"github.com/gcelb/gcelb/internal/reconcile"
)

// Cloud is what gce.Converger returns.
type Cloud interface {
	reconcile.Reconciler
	// ShareableConf returns the gce.conf that a controller publishes for the gcelb command.
	ShareableConf() published.Conf
	// VMRanges returns the ranges of the first interface of node's VM that pods could use: its alias IP ranges,
	// and its IPv6 range. For a Node that has no range yet, aliases from the secondary-range-name of gce.conf
	// are the only ones returned, if there are any.
	VMRanges(ctx context.Context, node *v1.Node) ([]netip.Prefix, error)
}

type httpClientKey struct{}

// WithHTTPClient returns a context with which gce.New sends Compute Engine's requests through client.
// The credentials of gce.conf are then not used.
func WithHTTPClient(ctx context.Context, client *http.Client) context.Context {
	return context.WithValue(ctx, httpClientKey{}, client)
}

// HTTPClient returns the client of WithHTTPClient, or nil.
func HTTPClient(ctx context.Context) *http.Client {
	client, _ := ctx.Value(httpClientKey{}).(*http.Client)
	return client
}
