package gce_test

import (
	"net/netip"
	"strconv"
	"testing"

	ct "github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/proof"
)

const noSubnetConf = `subnetwork-name = ""`

func TestSubnetOfTheNodesIsUsedIfThereIsJustOne(t *testing.T) {
	watch(t, proof.Options{Conf: noSubnetConf, NoNodes: true}, func(w watched) {
		w.Register(w.AddVM("a1", gcesim.Instance{Subnet: proof.InnerSubnet}))
		w.serving(ct.Internal)
		w.wantRules("INTERNAL inner TCP 80")
		ip := w.ip("web")

		// A second subnet leaves the live load balancer where it is, and a new one without an answer.
		w.AddNode("b1")
		w.Start()
		w.awaitReady("web")
		w.wantIP("web", ip)
		w.Sim.ResetCalls()
		w.Create("new", ct.Internal)
		w.wantRefused("new", "subnetwork-name", subnetAnnotation, "demo-subnet, inner")
		w.Create("external")
		w.awaitReady("external")
	})
}

func TestConfiguredSubnetGoesBeforeThatOfTheNodes(t *testing.T) {
	watch(t, proof.Options{Conf: "subnetwork-name = inner\nnetwork-name = demo-network"}, func(w watched) {
		w.serving(ct.Internal)
		w.wantRules("INTERNAL inner TCP 80")
		// The names are short and the endpoint is not Google's, so no link that comes back is spelt as configured.
		w.wantSettled("web")
	})
}

func TestAutoModeNetworkUsesItsOwnSubnet(t *testing.T) {
	autoMode := func(c *gcesim.Config) {
		c.NetworkMode = gcesim.AutoMode
		c.Subnets = []gcesim.Subnet{
			{Name: "added", Range: netip.MustParsePrefix("10.1.0.0/24")},
			{Name: "default", Range: netip.MustParsePrefix("10.128.0.0/20")},
		}
	}
	watch(t, proof.Options{Conf: noSubnetConf, NoNodes: true, NoNeighbours: true, Sim: autoMode}, func(w watched) {
		w.Register(w.AddVM("a1", gcesim.Instance{Subnet: "added"}))
		w.serving(ct.Internal)
		w.wantRules("INTERNAL default TCP 80")
	})
}

func TestLegacyNetwork(t *testing.T) {
	legacyMode := func(c *gcesim.Config) {
		c.NetworkMode = gcesim.LegacyMode
		c.Subnets = c.Subnets[:1]
		c.Subnets[0].IPv6 = gcesim.NoIPv6
	}
	watch(t, proof.Options{NoNeighbours: true, Sim: legacyMode}, func(w watched) {
		// The checker expects the annotations to be followed, and the address to be reserved in a subnet.
		w.Waive(proof.MatchesSpec, proof.AddressHeld)
		lb := w.serving(ct.Internal, ct.Annotation(subnetAnnotation, "other"), ct.Annotation(globalAccessAnnotation, "true"))
		w.wantWarned("web", "ILBOptionsIgnored", "legacy network")
		w.wantRules("INTERNAL TCP 80")
		w.changeKeepingAddress("web", ct.TCP(80, 443))
		w.wantRules("INTERNAL TCP 443,80")
		w.wantEvent("TrafficInterrupted", "cannot be reserved")
		w.wantFirewall("k8s-fw-"+lb, "allow tcp:80,443 from 0.0.0.0/0 to %s on demo-node at 1000", w.ip("web"))
		if addresses := w.Ours().Addresses; len(addresses) > 0 {
			w.Errorf("got reservation %+v", addresses[0])
		}
		w.wantSettled("web")
		w.change("web", ct.External)
		w.add("kept", ct.Internal, ct.Annotation(proof.KeepKey, "true"))
		w.remove("web", "kept")
		w.wantEvent("SettingIgnored", "cannot be kept")
		w.wantResources()
	})
}

func TestProjectCanBeGivenByNumber(t *testing.T) {
	byNumber := "project-id = " + strconv.FormatUint(gcesim.DefaultConfig().ProjectNumber, 10)
	watch(t, proof.Options{Conf: byNumber}, func(w watched) {
		w.adopt(readUpstreamRecording(w.T, "internal-cluster"))
		w.wantOnlyWrites()
	})
}
