//go:build linux

package nftables

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/gcelb/gcelb/nodeproxy/internal/config"
	"github.com/gcelb/gcelb/nodeproxy/internal/nft"
	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

// The chains that every full-scope table has.
const (
	chainPrerouting  = "prerouting"
	chainOutput      = "output"
	chainPostrouting = "postrouting"
)

// fullLayout forwards Service traffic. All its base chains are of type nat, so only
// the first packet of a connection meets any rule. That packet goes from its
// frontend to a picker, which draws a slot and looks up the endpoint in it.
type fullLayout struct {
	family
	config.Linux
	nodeInputs
	generation generation
	knowsPods  bool

	addresses, nodePorts *frontendMaps
	pickers              *pickers
	sources              *sourceRanges
	probes               probes
	local                *localDestinations
	// overridden holds the frontends at an address that have source ranges or an
	// entry for pods and the node. It saves all the others those look-ups.
	overridden *nft.Set

	clusterIPs, closedVIPs, hairpins *sharedSet
}

// newFullLayout calls localAddrs in each plan, so those can change without a load.
func newFullLayout(
	f family, g generation, cfg *config.Config, inputs nodeInputs, localAddrs func() []netip.Addr,
) *fullLayout {
	l := &fullLayout{
		family: f, Linux: cfg.Linux, nodeInputs: inputs, generation: g,
		addresses: newFrontendMaps(f, g.name("services"), f.addressKey()),
		nodePorts: newFrontendMaps(f, g.name("nodeports"), key{l4proto, dport}),
		sources:   newSourceRanges(f, g),
		probes:    newProbes(f, g, cfg.HealthzAddress),
		local:     newLocalDestinations(f, g, inputs.localRanges, localAddrs),
	}
	l.overridden = newSet(g.name("overridden"), f.addressKey())
	l.knowsPods = len(l.fromPod(expr.CmpOpEq)) > 0
	l.pickers = newPickers(g, l.markRules)
	l.clusterIPs = newSharedSet(newSet(g.name("cluster-ips"), key{f.daddr}), l.clusterIPKeys)
	l.closedVIPs = newSharedSet(newSet(g.name("closed-vips"), key{f.daddr}), l.closedVIPKeys)
	l.hairpins = newSharedSet(newSet(g.name("hairpins"), key{f.saddr, f.daddr}), l.hairpinKeys)
	return l
}

func (l *fullLayout) keptSets() []*nft.Set { return []*nft.Set{affinityClients(l.family)} }

func (l *fullLayout) create(w *nft.Writer) {
	w.Atomically(func(b *nft.Batch) {
		b.AddSet(l.pickers.chains)
		b.AddSet(l.local.set)
		for _, shared := range []*sharedSet{l.probes.set, l.clusterIPs, l.closedVIPs, l.hairpins} {
			b.AddSet(shared.Set)
		}
		l.sources.create(b)
		l.addresses.create(b)
		l.nodePorts.create(b)
		b.AddSet(l.overridden)
		for _, base := range []string{chainPrerouting, chainOutput} {
			b.AddChain(l.overrideChain(base))
		}

		rejecting := nft.Chain{Name: l.generation.name("no-endpoints"), Rules: []nft.Rule{l.reject()}}
		dropping := nft.Chain{Name: l.generation.name("no-local-endpoints"), Rules: []nft.Rule{drop()}}
		b.AddChain(rejecting)
		b.AddChain(dropping)
		b.AddElements(l.pickers.chains, []nft.Element{
			{Key: numberField(numberReject), Value: rejecting.Name},
			{Key: numberField(numberDrop), Value: dropping.Name},
		})
	})
}

func (l *fullLayout) baseChains() []nft.Chain {
	chain := func(name string, point uint32, priority int32, rules []nft.Rule) nft.Chain {
		return nft.Chain{Name: name, Hook: &nft.NATHook{Point: point, Priority: priority}, Rules: rules}
	}
	unclaimed := slices.Concat([]nft.Rule{l.probes.steer(0)}, l.closedVIPRules(), l.unusedClusterIPRules())
	return []nft.Chain{
		chain(chainPostrouting, unix.NF_INET_POST_ROUTING, prioritySource, l.masqueradeRules()),
		chain(chainPrerouting, unix.NF_INET_PRE_ROUTING, priorityFirst, l.serviceRules(chainPrerouting)),
		chain(chainOutput, unix.NF_INET_LOCAL_OUT, priorityFirst, l.serviceRules(chainOutput)),
		chain("unclaimed-prerouting", unix.NF_INET_PRE_ROUTING, priorityLast, unclaimed),
		chain("unclaimed-output", unix.NF_INET_LOCAL_OUT, priorityLast, l.unusedClusterIPRules()),
	}
}

func (l *fullLayout) plan(changes []state.Change) *plan {
	p := &plan{pickerMap: l.pickers.chains}
	l.planFrontends(p, changes)
	l.probes.set.plan(changes, &p.newEndpoints, &p.goneEndpoints)
	l.hairpins.plan(changes, &p.newEndpoints, &p.goneEndpoints)
	l.clusterIPs.plan(changes, &p.newRejections, &p.goneOverrides)
	l.closedVIPs.plan(changes, &p.newRejections, &p.goneOverrides)
	l.local.plan(p)
	return p
}

func (l *fullLayout) prune(w *nft.Writer) { l.pickers.prune(w) }

// serviceRules sends a packet in a base chain to its frontend's picker.
func (l *fullLayout) serviceRules(base string) []nft.Rule {
	rules := []nft.Rule{rule(l.addresses.key.in(l.overridden), jump(l.overrideChain(base).Name))}
	rules = append(rules, l.dispatch(nil, l.addresses.key, l.addresses.everyone)...)
	for _, destination := range l.toNodePortAddress() {
		for _, source := range l.fromInside(base) {
			rules = append(rules, l.dispatch(rule(destination, source), l.nodePorts.key, l.nodePorts.inside)...)
		}
		rules = append(rules, l.dispatch(destination, l.nodePorts.key, l.nodePorts.everyone)...)
	}
	return rules
}

// overrideChain is what a packet to an overridden frontend meets first.
func (l *fullLayout) overrideChain(base string) nft.Chain {
	rules := []nft.Rule{l.sources.enforce()}
	for _, source := range l.fromInside(base) {
		rules = append(rules, l.dispatch(source, l.addresses.key, l.addresses.inside)...)
	}
	return nft.Chain{Name: l.generation.name("overrides/" + base), Rules: rules}
}

// dispatch goes to the picker that a map has for the frontend. It looks twice,
// because on older kernels a look-up that races with the replacement of its
// element can find neither the old nor the new.
func (l *fullLayout) dispatch(condition nft.Rule, frontend key, set *nft.Set) []nft.Rule {
	r := rule(condition, key{number(mapped(frontend, set))}.dispatch(l.pickers.chains))
	return []nft.Rule{r, r}
}

// fromInside returns alternative clauses for a packet from a pod or the node.
func (l *fullLayout) fromInside(base string) []nft.Rule {
	if base == chainOutput {
		return []nft.Rule{nil} // Every packet there is the node's.
	}
	return l.fromPod(expr.CmpOpEq)
}

// toNodePortAddress returns alternative clauses.
func (l *fullLayout) toNodePortAddress() []nft.Rule {
	var clauses []nft.Rule
	ranges, onPrimary := l.NodePortsIn(l.name)
	for _, prefix := range ranges {
		selected := rule(l.daddr.inRange(expr.CmpOpEq, prefix), l.daddr.inRange(expr.CmpOpNeq, l.loopback))
		for _, local := range l.local.matches() {
			clauses = append(clauses, rule(selected, local, key{l.daddr}.notIn(l.closedVIPs.Set)))
		}
	}
	if ip, ok := (state.Node{IPs: l.nodeIPs}).IP(l.name); ok && onPrimary {
		clauses = append(clauses, l.daddr.compare(expr.CmpOpEq, addrField(ip)))
	}
	return clauses
}

// fromPod returns a clause that matches packets from pods, or for CmpOpNeq all
// others. It returns none if pods cannot be recognized.
func (l *fullLayout) fromPod(op expr.CmpOp) []nft.Rule {
	detect := l.LocalTraffic
	cidrs := state.Disjoint(slices.Concat(detect.ClusterCIDRs, l.podCIDRs), l.name)
	switch {
	case detect.Bridge != "":
		name := make([]byte, nftables.TypeIFName.Bytes)
		copy(name, detect.Bridge)
		return []nft.Rule{iifname.compare(op, string(name))}
	case detect.InterfacePrefix != "":
		return []nft.Rule{iifname.compare(op, detect.InterfacePrefix)}
	case len(cidrs) > 0:
		return []nft.Rule{l.saddr.inRange(op, cidrs[0])}
	default:
		return nil
	}
}
