//go:build linux

package leftovers

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	v1 "k8s.io/api/core/v1"
)

// acceptChain is a chain with which kube-proxy in iptables mode lets traffic through a
// host firewall. This proxy cannot do the same, because an accept in one table does
// not overrule a drop in another.
type acceptChain struct {
	// builtin is the firewall's chain, which jumps to chain.
	builtin, chain string
	admits         string
}

var acceptChains = []acceptChain{
	{builtin: "FORWARD", chain: "KUBE-FORWARD", admits: "Service traffic"},
	{builtin: "INPUT", chain: "KUBE-NODEPORTS", admits: "probes of health check node ports"},
}

// denial says how a chain refuses the packets that no rule has accepted.
type denial string

const (
	noDenial       denial = ""
	denialByPolicy denial = "has the policy DROP"
	denialByRule   denial = "ends in a rule that refuses everything"
)

// firewallFirst replaces the usual advice, which would stop the traffic.
const firewallFirst = "first see the event " + reasonFirewall + "; then, " + runCleanup

func (c *Checker) warnOfDependence(program string, family v1.IPFamily, accept acceptChain, d denial) {
	c.warnf(reasonFirewall,
		"The %s chain of %s (%s) %s, so %s may depend on kube-proxy's chain %s, which this proxy leaves in place; "+
			`make the host's firewall accept that traffic before you run "kube-proxy --cleanup" or reboot`,
		accept.builtin, program, family, d, accept.admits, accept.chain)
}

func denialOf(chain *nftables.Chain, rules []*nftables.Rule) denial {
	switch {
	case chain.Policy != nil && *chain.Policy == nftables.ChainPolicyDrop:
		return denialByPolicy
	case slices.ContainsFunc(rules, refusesEverything):
		return denialByRule
	default:
		return noDenial
	}
}

// refusesEverything is true of a DROP or REJECT rule with no condition.
func refusesEverything(rule *nftables.Rule) bool {
	for _, e := range rule.Exprs {
		switch e := e.(type) {
		case *expr.Counter, *expr.Log:
		case *expr.Match:
			if e.Name != "comment" {
				return false
			}
		case *expr.Reject:
			return true
		case *expr.Target:
			return e.Name == "REJECT"
		case *expr.Verdict:
			return e.Kind == expr.VerdictDrop
		default:
			return false
		}
	}
	return false
}
