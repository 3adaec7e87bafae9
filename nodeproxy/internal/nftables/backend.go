//go:build linux

// Package nftables is the Linux backend. It keeps one nftables table for each IP
// family, in which Services are elements of shared maps, so that a change costs
// what it touches.
package nftables

import (
	"context"

	"github.com/gcelb/gcelb/nodeproxy/internal/backend"
	"github.com/gcelb/gcelb/nodeproxy/internal/config"
)

// New returns the backend for env's scope, in the calling thread's network namespace.
func New(ctx context.Context, env backend.Environment) (backend.Backend, error) {
	if env.Config.Scope == config.ScopeHealth {
		return newHealthBackend(env)
	}
	return newFullBackend(ctx, env)
}
