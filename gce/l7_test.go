package gce_test

import (
	"net/netip"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/flags"
	ct "github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/proof"
)

const (
	l7Annotation = "gcelb.io/allow-l7-proxies"
	l7Rule       = clusterPrefix + "-gcelb-l7"
	l7Summary    = "allow tcp:%s from 130.211.0.0/22,35.191.0.0/16 on demo-node at 1000"
)

// proxied makes a NodePort Service that opens its node ports to the proxies.
func proxied(nodePorts ...int32) ct.Edit {
	return func(s *v1.Service) {
		ct.Apply(s, ct.TCP(nodePorts...), ct.Annotation(l7Annotation, "true"))
		s.Spec.Type = v1.ServiceTypeNodePort
		for i, port := range nodePorts {
			s.Spec.Ports[i].Port, s.Spec.Ports[i].NodePort = int32(80+i), port
		}
	}
}

func loadBalancer(s *v1.Service) { s.Spec.Type = v1.ServiceTypeLoadBalancer }

// wantL7Explained is wantExplained for the layer 7 rule, whose failures are reported in events.
func (w watched) wantL7Explained(service string, phrases ...string) string {
	w.Helper()
	w.AwaitQuiet()
	w.wantWarned(service, "L7FirewallFailed", phrases...)
	w.wantNoRetry()
	return w.warning(service, "L7FirewallFailed")
}

func TestL7RuleAdmitsExactlyTheNodePortsThatAskForIt(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		// This is the rule of ingress-gce.
		w.Foreign("global/firewalls", `{"name": "k8s-fw-l7--`+ct.ClusterID+`", "network": "global/networks/demo-network",
			"sourceRanges": ["35.191.0.0/16"], "targetTags": ["demo-node"], "allowed": [{"IPProtocol": "tcp"}]}`)
		w.forbidOpenFirewalls(true)

		w.Create("silent", proxied(31000), ct.Without(l7Annotation))
		w.Create("unwilling", proxied(31001), ct.Annotation(l7Annotation, "false"))
		w.Create("udp", proxied(31002), func(s *v1.Service) { s.Spec.Ports[0].Protocol = v1.ProtocolUDP })
		w.Create("leaving", proxied(31003), withFinalizer("example.com/slow"))
		w.Delete("leaving")
		w.Create("no-node-port", proxied(0))
		w.Start()
		w.Settle()
		w.wantOnlyWrites()

		w.Create("shop", proxied(30080, 30443))
		w.Create("api", proxied(30081))
		w.Settle()
		w.wantOnlyWrites("firewalls.insert " + l7Rule)
		w.wantFirewall(l7Rule, l7Summary, "30080-30081,30443")

		// A load balancer's clean-up must not take the rule for one of its own.
		w.change("api", loadBalancer)
		w.wantFirewall(l7Rule, l7Summary, "30080-30081,30443")
		w.remove("api")
		w.wantNoWrite("firewalls.delete " + l7Rule)
		w.wantFirewall(l7Rule, l7Summary, "30080,30443")

		w.Stop()
		w.Delete("shop")
		w.startAndSettle()
		w.wantResources()
	})
}

func TestL7RuleFollowsTheFlag(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		restartWith := func(ranges ...netip.Prefix) {
			w.RestartWith(func(f *flags.LoadBalancers) { f.SourceRanges.L7 = flags.NewCIDRs(ranges...) })
			w.Settle()
		}
		ipv4, ipv6 := netip.MustParsePrefix("10.129.0.0/23"), netip.MustParsePrefix("2001:db8::/48")
		w.forbidOpenFirewalls(false)
		w.Create("shop", proxied(30080))
		w.startAndSettle()

		restartWith(ipv4, ipv6)
		w.wantFirewall(l7Rule, "allow tcp:30080 from 10.129.0.0/23 on demo-node at 1000")
		w.wantFirewall(l7Rule+"-ipv6", "allow tcp:30080 from 2001:db8::/48 on demo-node at 1000")

		restartWith(ipv6)
		w.wantFirewall(l7Rule, "absent")
		w.remove("shop")
		w.wantResources()
	})
}

func TestL7RulesGrowRatherThanDropAPort(t *testing.T) {
	nodePorts := func(step int32) (ports []int32) {
		for port := int32(30000); port < 30200; port += step {
			ports = append(ports, port)
		}
		return ports
	}
	watch(t, proof.Options{}, func(w watched) {
		w.Create("shop", proxied(31000))
		w.Create("tenant/many", proxied(nodePorts(1)...))
		w.startAndSettle()

		w.Edit("tenant/many", proxied(nodePorts(2)...))
		w.Settle()
		if want := []string{"firewalls.insert " + l7Rule + "-2", "firewalls.patch " + l7Rule}; !slices.Equal(w.Writes(), want) {
			t.Errorf("got writes %q, want %q in that order", w.Writes(), want)
		}
		w.wantFirewall(l7Rule+"-2", l7Summary, "31000")

		w.remove("tenant/many", "shop")
		w.wantResources()
	})
}

func TestL7RuleNeedsATargetTag(t *testing.T) {
	watch(t, proof.Options{NoNodes: true}, func(w watched) {
		w.Create("shop", proxied(30080))
		w.Start()
		w.wantL7Explained("shop", "node-tags")
		w.wantOnlyWrites()
	})
}
