//go:build linux

package leftovers

import (
	"errors"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/nodeproxy/internal/xtables"
)

// findInLegacyIPTables finds what cannot be removed: iptables-legacy replaces a table only
// whole, under a lock file of the host's that a container does not see.
func (c *Checker) findInLegacyIPTables(family v1.IPFamily) ([]leftover, error) {
	advice := runCleanup
	filter, filterErr := xtables.Read(family, filterTable)
	for _, accept := range acceptChains {
		if filter.Drops(accept.builtin) && filter.HasChain(accept.chain) {
			c.warnOfDependence("iptables-legacy", family, accept, denialByPolicy)
			advice = firewallFirst
		}
	}
	if errors.Is(filterErr, xtables.ErrTooLarge) {
		filterErr = nil
		advice = "check that the FORWARD policy is not DROP; then, " + runCleanup
	}

	nat, err := xtables.Read(family, natTable)
	// Little but a Service proxy writes a very large nat table.
	if nat.HasChain(servicesChain) || errors.Is(err, xtables.ErrTooLarge) {
		return []leftover{{table: natTable, owner: "kube-proxy using iptables-legacy", advice: advice}}, filterErr
	}
	return nil, errors.Join(filterErr, err)
}
