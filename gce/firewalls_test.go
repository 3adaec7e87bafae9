package gce_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gcelb/gcelb/flags"
	ct "github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/proof"
)

const externalProbeRule = clusterPrefix + "-node-http-hc"

// forbidOpenFirewalls fails the test if a rule ever lacks sources or targets, which GCE reads as everyone and every VM.
func (w watched) forbidOpenFirewalls(mayAdmitEveryone bool) {
	w.Cleanup(w.Sim.OnChange(func(change gcesim.Change) {
		for _, f := range w.Ours().Firewalls {
			everyone := len(f.Allowed) > 0 &&
				slices.ContainsFunc(f.SourceRanges, func(r string) bool { return strings.HasSuffix(r, "/0") })
			if len(f.TargetTags) == 0 || len(f.SourceRanges) == 0 || everyone && !mayAdmitEveryone {
				w.Errorf("after %s, %s has sources %v and targets %v", change.Call, f.Name, f.SourceRanges, f.TargetTags)
			}
		}
	}))
}

func TestSourceRangesOfAnotherFamilyAdmitNobody(t *testing.T) {
	everyShape(t, func(w watched, shape ct.Edit) {
		w.forbidOpenFirewalls(false)
		wantClosed := func() {
			w.Helper()
			w.wantFirewall("k8s-fw-"+w.lb("web"), "absent")
			w.wantWarned("web", "FamilyClosed", "IPv4")
		}
		w.serving(shape, ct.Sources("2001:db8::/32"))
		wantClosed()
		w.change("web", ct.Sources("192.0.2.0/24"))
		w.change("web", ct.Sources("2001:db8::/32"))
		wantClosed()
	})
}

func TestProbeRangesOfAnotherFamilyAdmitNobody(t *testing.T) {
	everyShape(t, func(w watched, shape ct.Edit) {
		w.forbidOpenFirewalls(false)
		lb := w.serving(shape, ct.Sources("192.0.2.0/24"))
		w.Waive(proof.PortsServed, proof.ReadyIsTrue) // The checker expects probes from Google's ranges.
		w.RestartWith(func(f *flags.LoadBalancers) {
			f.SourceRanges.L4 = flags.NewCIDRs(netip.MustParsePrefix("2001:db8::/32"))
		})
		w.awaitReady("web")
		if firewalls := w.Ours().Firewalls; len(firewalls) != 1 || firewalls[0].Name != "k8s-fw-"+lb {
			w.Errorf("got %v, want only the firewall rule for clients", w.resources())
		}
	})
}

func TestNothingIsBuiltWithoutATargetTag(t *testing.T) {
	watch(t, proof.Options{NoNodes: true}, func(w watched) {
		w.forbidOpenFirewalls(true)
		w.Create("web")
		w.Start()
		w.wantRefused("web", "no node", "node-tags")

		w.Register(w.AddVM("a1", gcesim.Instance{Tags: []string{"ssh"}}))
		w.wantRefused("web", "demo-node-a1", "node-tags")
		wantPhrases(w.T, w.nodeProblems()["demo-node-a1"], "node-tags")
	})
}

func TestServiceNamesTheVMsThatTheConfiguredTagsMiss(t *testing.T) {
	watch(t, proof.Options{Conf: "node-tags = ndoe"}, func(w watched) {
		w.Waive(proof.NoWider, proof.PublishedReady, proof.ReadyIsTrue) // The checker expects the tags that the VMs have.
		w.Create("web")
		w.Start()
		w.awaitReady("web")
		w.wantWarned("web", "NodesSkipped", "demo-node-a1", "node-tags")
	})
}

func TestFirewallRulesKeepTheirTargetsWhenTheLastNodeGoes(t *testing.T) {
	everyShape(t, func(w watched, shape ct.Edit) {
		w.forbidOpenFirewalls(true)
		lb := w.serving(shape)
		w.RemoveNode(w.Nodes()...)
		w.Start()
		w.Edit("web", ct.Sources("192.0.2.0/24"))
		w.Settle()
		w.wantExplained("web", "NoBackends")
		w.wantWarned("web", "UnAvailableLoadBalancer")
		wantPhrases(w.T, w.firewallSummary("k8s-fw-"+lb), "from 192.0.2.0/24", "on demo-node ")
		w.wantBackends(sixNodes)
	})
}

func TestTargetTagsFollowTheNodesUnlessConfigured(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		lb := w.serving()
		wantTargets := func(tags string) {
			w.Helper()
			w.awaitReady("web")
			w.wantFirewall("k8s-fw-"+lb, "allow tcp:80 from 0.0.0.0/0 to %s on %s at 1000", w.ip("web"), tags)
			w.wantFirewall(externalProbeRule, "allow tcp:10256 from probes to %s on %s at 1000", w.ip("web"), tags)
		}
		wantTargets("demo-node")
		// The longest tag that the VM's name starts with is taken.
		w.Register(w.AddVM("a-gpu-1", gcesim.Instance{Tags: []string{"demo", "demo-node-a-gpu", "unrelated-and-very-long", "master"}}))
		wantTargets("demo-node,demo-node-a-gpu")
		w.must(w.Sim.SetInstanceTags("demo-node-a-gpu-1", "demo"))
		w.awaitResync()
		wantTargets("demo,demo-node")
		w.RemoveNode("a-gpu-1")
		wantTargets("demo-node")

		w.RestartWithConf("node-tags = demo-node\nnode-tags = master")
		wantTargets("demo-node,master")
	})
}

func withDenyRules(f *flags.LoadBalancers) { f.DenyFirewalls, f.RemoveDenyFirewalls = true, true }

// forbidShadowedAllowRules fails the test if a deny rule ever outranks an allow rule for a live address.
func (w watched) forbidShadowedAllowRules() {
	w.Cleanup(w.Sim.OnChange(func(change gcesim.Change) {
		state := w.Ours()
		for _, deny := range state.Firewalls {
			for _, allow := range state.Firewalls {
				sameAddress := len(allow.DestinationRanges) == 0 || slices.Equal(allow.DestinationRanges, deny.DestinationRanges)
				if len(deny.Denied) > 0 && len(allow.Allowed) > 0 && sameAddress && allow.Priority >= deny.Priority {
					w.Errorf("after %s, %s shuts out what %s admits", change.Call, deny.Name, allow.Name)
				}
			}
		}
	}))
}

func TestDenyRulesAreRolledOutAndBackWithoutShuttingAnyoneOut(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		services := []string{"first", "second", "local"}
		w.Create("first")
		w.Create("second")
		local := w.Create("local", ct.Local)
		w.forbidShadowedAllowRules()
		for _, phase := range []struct {
			add, remove bool
			denies      bool
			priority    int
		}{
			{false, false, false, 1000},
			{true, true, true, 999},
			{false, false, true, 999},
			{false, true, false, 1000},
		} {
			w.RestartWith(func(f *flags.LoadBalancers) { f.DenyFirewalls, f.RemoveDenyFirewalls = phase.add, phase.remove })
			w.Settle()
			for _, service := range services {
				w.wantDenyRule(service, phase.denies, phase.priority)
			}
			// The shared rule moves back at the first resync after the last deny rule has gone.
			w.awaitResync()
			w.wantFirewall(externalProbeRule, "allow tcp:10256 from probes on demo-node at %d", phase.priority)
			w.wantFirewall("k8s-"+local+"-http-hc", "allow tcp:%d from probes to %s on demo-node at %d",
				w.Service("local").Spec.HealthCheckNodePort, w.ip("local"), phase.priority)
			w.wantSettled(services...)
		}
	})
}

// wantDenyRule checks whether a Service has a deny rule, and the priority of its allow rule.
func (w watched) wantDenyRule(service string, exists bool, allowPriority int) {
	w.Helper()
	traffic := "k8s-fw-" + w.lb(service)
	w.wantFirewall(traffic, "allow tcp:80 from 0.0.0.0/0 to %s on demo-node at %d", w.ip(service), allowPriority)
	if exists {
		w.wantFirewall(traffic+"-deny", "deny all from 0.0.0.0/0 to %s on demo-node at 1000", w.ip(service))
	} else {
		w.wantFirewall(traffic+"-deny", "absent")
	}
}

func TestExternalAddressIsNeverForwardedWithoutItsDenyRule(t *testing.T) {
	watch(t, proof.Options{Flags: withDenyRules}, func(w watched) {
		w.Cleanup(w.Sim.OnChange(func(change gcesim.Change) {
			state := change.State()
			var denied []string
			for _, f := range state.Firewalls {
				if len(f.Denied) > 0 {
					denied = append(denied, f.DestinationRanges...)
				}
			}
			for _, rule := range state.ForwardingRules {
				if slices.Contains(denied, rule.IPAddress) != (rule.LoadBalancingScheme == "EXTERNAL") {
					w.Errorf("after %s, %s address %s is forwarded and %v are denied",
						change.Call, rule.LoadBalancingScheme, rule.IPAddress, denied)
				}
			}
		}))
		w.serving()
		for _, edit := range []ct.Edit{ct.Annotation(tierAnnotation, "Standard"), ct.Internal, ct.External} {
			w.change("web", edit)
		}
		// Deletion does not depend on today's flags.
		w.RestartWith(func(f *flags.LoadBalancers) { f.DenyFirewalls, f.RemoveDenyFirewalls = false, false })
		w.remove("web")
		w.wantResources()
	})
}

func TestDenyRuleWaitsForAnAdministratorToMoveTheAllowRules(t *testing.T) {
	watch(t, withSim(onSharedVPC), func(w watched) {
		w.serving()
		w.forbidShadowedAllowRules()
		w.Sim.Deny(sharedHostProject, "compute.firewalls.update")
		w.RestartWith(withDenyRules)
		w.actAsAdministrator(w.wantExplained("web", "FirewallChangeRequired", "--priority=999"))
		w.Settle()
		w.wantDenyRule("web", true, 999)
	})
}

const noFirewallManagement = "firewall-rules-management = Disabled"

// openEveryPort adds the firewall rule that an administrator needs if the controller manages none.
func (w watched) openEveryPort() {
	w.Helper()
	w.Foreign("global/firewalls", `{"name": "open", "network": "global/networks/demo-network", "allowed": [{"IPProtocol": "tcp"}]}`)
}

func TestDisabledFirewallManagementMakesNoFirewallCall(t *testing.T) {
	watch(t, proof.Options{Conf: noFirewallManagement, Flags: withDenyRules, NoNodes: true}, func(w watched) {
		w.openEveryPort()
		w.Register(w.AddVM("a1", gcesim.Instance{Tags: []string{}}))
		w.Create("web")
		w.Start()
		for _, edit := range []ct.Edit{ct.External, ct.Sources("192.0.2.0/24"), ct.Local, ct.Internal, ct.TCP(443), ct.NEG} {
			w.Edit("web", edit)
			w.awaitReady("web")
		}
		w.add("proxied", proxied(30080), loadBalancer, ct.Internal)
		w.awaitResync()
		w.remove("proxied", "web")
		w.wantResources()
		if problems := w.nodeProblems(); len(problems) > 0 {
			w.Errorf("a node without a tag has a problem: %v", problems)
		}
		for _, call := range w.Sim.Calls() {
			if call.Resource.Kind == gcesim.Firewalls && !call.Console {
				w.Errorf("got call %s", call)
			}
		}
	})
}
