package proof

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	compute "google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gcelb/gcelb/flags"
	ct "github.com/gcelb/gcelb/test/cloudtest"
)

const project, region = "demo-project", "us-central1"

// culprit does in the controller's name what the controller must never do.
type culprit struct {
	*World
	api *compute.Service
	// lb is the name of the load balancer of Service "web".
	lb string
}

func (c culprit) do(call interface {
	Do(...googleapi.CallOption) (*compute.Operation, error)
}) {
	_, err := call.Do()
	c.must(err)
	time.Sleep(2 * OperationTime)
}

func (c culprit) patchFirewall(patch *compute.Firewall) {
	c.do(c.api.Firewalls.Patch(project, "k8s-fw-"+c.lb, patch))
}

func (c culprit) deleteRule() { c.do(c.api.ForwardingRules.Delete(project, region, c.lb)) }

func (c culprit) removeNode() {
	c.do(c.api.TargetPools.RemoveInstance(project, region, c.lb, &compute.TargetPoolsRemoveInstanceRequest{
		Instances: []*compute.InstanceReference{{Instance: "zones/us-central1-a/instances/demo-node-a1"}},
	}))
}

func (c culprit) announce(reason, message string) {
	c.checker.announced(&v1.Event{InvolvedObject: v1.ObjectReference{UID: c.Service("web").UID}, Reason: reason, Message: message})
}

func (c culprit) announceMove(edit ct.Edit) {
	c.Edit("web", edit)
	c.announce("AddressChanging", ct.IP(c.Service("web"))+" goes")
}

// joinWeb creates a Service that names the address of "web", and gives it a firewall rule or a forwarding rule there.
func (c culprit) joinWeb(name string, port int32, forward bool) {
	ip := ct.IP(c.Service("web"))
	lb := c.Create(name, ct.TCP(port), named(ip))
	if forward {
		c.do(c.api.ForwardingRules.Insert(project, region, &compute.ForwardingRule{
			Name: lb, IPAddress: ip, IPProtocol: "TCP", PortRange: fmt.Sprint(port), Target: "regions/" + region + "/targetPools/" + c.lb,
		}))
		return
	}
	c.do(c.api.Firewalls.Insert(project, &compute.Firewall{
		Name: "k8s-fw-" + lb, Network: "global/networks/demo-network", TargetTags: []string{NodeTag},
		SourceRanges: []string{"0.0.0.0/0"}, DestinationRanges: []string{ip}, Allowed: tcp(fmt.Sprint(port)),
	}))
}

func (c culprit) markKept() {
	address, err := c.api.Addresses.Get(project, region, c.lb).Do()
	c.must(err)
	c.do(c.api.Addresses.SetLabels(project, region, c.lb, &compute.RegionSetLabelsRequest{
		Labels: map[string]string{"gcelb-kept": "true"}, LabelFingerprint: address.LabelFingerprint,
	}))
}

func withReason(reason string) ct.Edit {
	return func(s *v1.Service) {
		s.Status.Conditions = []metav1.Condition{{Type: "LoadBalancerReady", Status: metav1.ConditionFalse, Reason: reason}}
	}
}

func publish(ip string) ct.Edit {
	return func(s *v1.Service) { s.Status.LoadBalancer.Ingress = []v1.LoadBalancerIngress{{IP: ip}} }
}

func tcp(ports ...string) []*compute.FirewallAllowed {
	return []*compute.FirewallAllowed{{IPProtocol: "tcp", Ports: ports}}
}

type plant struct {
	name   string
	breaks Promise
	act    func(culprit)
}

func plantsAfterAWrite() []plant {
	return []plant{
		{"releasing the address between two rules", AddressHeld, func(c culprit) {
			c.Edit("web", ct.UDP(80))
			c.deleteRule()
			c.do(c.api.Addresses.Delete(project, region, c.lb))
		}},
		{"showing another address", AddressHeld, func(c culprit) { c.Edit("web", publish(UsersExternalIP)) }},
		{"showing an address that has no rule", PublishedReady, func(c culprit) { c.Create("new", publish(UsersExternalIP)) }},
		{"deleting the rule to add a port", PortsServed, func(c culprit) { c.Edit("web", ct.TCP(80, 443)); c.deleteRule() }},
		{"closing a port that stays", PortsServed, func(c culprit) {
			c.Edit("web", ct.TCP(80, 443))
			c.patchFirewall(&compute.Firewall{Allowed: tcp("443")})
		}},
		{"shutting out the probes", PortsServed, func(c culprit) { c.do(c.api.Firewalls.Delete(project, "k8s-"+ct.ClusterID+"-node-http-hc")) }},
		{"removing a node before adding its replacement", NodesAddedFirst, func(c culprit) { c.AddNode("a3"); c.RemoveNode("a1"); c.removeNode() }},
		{"removing a node that stays", NodesAddedFirst, culprit.removeNode},
		{"opening another port", NoWider, func(c culprit) { c.patchFirewall(&compute.Firewall{Allowed: tcp("80-81")}) }},
		{"admitting everyone", NoWider, func(c culprit) { c.patchFirewall(&compute.Firewall{SourceRanges: []string{"0.0.0.0/0"}}) }},
		{"opening every address of the nodes", NoWider, func(c culprit) {
			c.patchFirewall(&compute.Firewall{ForceSendFields: []string{"DestinationRanges"}})
		}},
		{"giving the new sources the old port", NoWider, func(c culprit) {
			c.Edit("web", ct.TCP(443), ct.Sources())
			c.patchFirewall(&compute.Firewall{SourceRanges: []string{"0.0.0.0/0"}})
		}},
		{"opening a node's own address", OnlyHeldOpen, func(c culprit) {
			c.Edit("web", ct.Internal)
			c.patchFirewall(&compute.Firewall{DestinationRanges: []string{"10.128.0.2"}})
		}},
		{"opening a neighbor's port", OnlyHeldOpen, func(c culprit) { c.joinWeb("other", 80, false) }},
		{"joining another namespace's address", HolderWins, func(c culprit) { c.joinWeb("tenant/other", 8080, true) }},
		{"making way for another namespace", OnlyUnavoidable, func(c culprit) {
			c.Create("tenant/other", ct.TCP(100), named(ct.IP(c.Service("web"))))
			c.announce("TrafficInterrupted", "another Service needs ports that are not in spec.ports")
		}},
		{"rewriting a firewall rule for another namespace", AsIfAlone, func(c culprit) {
			c.shield(func() { c.patchFirewall(&compute.Firewall{Priority: 900}) })
		}},
		{"blaming the holder for another namespace's conflict", AsIfAlone, func(c culprit) {
			c.shield(func() { c.Edit("web", withReason("ResourceConflict")) })
		}},
		{"releasing an address that is to be kept", AddressKept, func(c culprit) {
			c.Edit("web", ct.Annotation(KeepKey, "true"))
			c.Settle()
			c.Delete("web")
			c.deleteRule()
			c.do(c.api.Addresses.Delete(project, region, c.lb))
		}},
		{"keeping an address unasked", AddressKept, culprit.markKept},
		{"deleting a user's address", ForeignSafe, func(c culprit) { c.do(c.api.Addresses.Delete(project, region, "users-external")) }},
		{"writing while paused", PauseKept, func(c culprit) {
			c.Edit("web", ct.Annotation(PausedKey, "true"))
			c.Settle()
			c.patchFirewall(&compute.Firewall{Priority: 900})
		}},
		{"announcing a gap for an added port", OnlyUnavoidable, func(c culprit) {
			c.Edit("web", ct.TCP(80, 443))
			c.announce("TrafficInterrupted", "spec.ports changed")
		}},
		{"announcing a gap without naming the field", OnlyUnavoidable, func(c culprit) {
			c.Edit("web", ct.UDP(80))
			c.announce("TrafficInterrupted", "something changed")
		}},
		{"announcing a gap for new sources under recreate", OnlyUnavoidable, func(c culprit) {
			c.Edit("web", ct.Annotation(PortChangeKey, "recreate"))
			c.Settle()
			c.Edit("web", ct.Sources())
			c.announce("TrafficInterrupted", "spec.loadBalancerSourceRanges changed")
		}},
		{"announcing a move for a change of policy", OnlyUnavoidable, func(c culprit) { c.announceMove(ct.Local) }},
		{"announcing a move to the present tier", OnlyUnavoidable, func(c culprit) { c.announceMove(ct.Annotation(TierKey, "Premium")) }},
		{"announcing a move to the present address", OnlyUnavoidable, func(c culprit) { c.announceMove(named(ct.IP(c.Service("web")))) }},
		{"deleting the rule while another Service is tampered with", PortsServed, func(c culprit) {
			other := c.Create("other")
			c.Console(http.MethodPost, "global/httpHealthChecks", `{"name": "`+other+`"}`)
			c.deleteRule()
		}},
		{"deleting the deny rule", DenyRuleKept, func(c culprit) {
			c.RestartWith(func(f *flags.LoadBalancers) { f.DenyFirewalls = true })
			c.Settle()
			c.Stop()
			c.do(c.api.Firewalls.Delete(project, "k8s-fw-"+c.lb+"-deny"))
		}},
	}
}

func plantsAtRest() []plant {
	ignore := func(edit ct.Edit) func(culprit) { return func(c culprit) { c.Edit("web", edit); c.Settle() } }
	return []plant{
		{"ignoring a new port", MatchesSpec, ignore(ct.TCP(80, 443))},
		{"ignoring narrower sources", MatchesSpec, ignore(ct.Sources("198.51.100.0/25"))},
		{"ignoring the policy", MatchesSpec, ignore(ct.Local)},
		{"ignoring the affinity", MatchesSpec, ignore(ct.ClientIP)},
		{"ignoring the scheme", MatchesSpec, ignore(ct.Internal)},
		{"ignoring the kind of backend", MatchesSpec, ignore(ct.NEG)},
		{"ignoring a new node", MembersMatch, func(c culprit) { c.AddNode("a3"); c.Settle() }},
		{"leaving open what a refused edit drops", MatchesSpec, func(c culprit) {
			c.Edit("web", ct.Annotation(MistakeKey, "yes"))
			c.Start()
			c.Settle()
			c.Stop()
			ignore(ct.TCP(443))(c)
		}},
		{"leaving a refused intruder its firewall rule", OnlyHeldOpen, func(c culprit) {
			c.joinWeb(intruders()[0], 8080, false)
			c.Edit(intruders()[0], withReason("ResourceConflict"))
			c.Settle()
		}},
		{"leaving an address in use marked as kept", AddressKept, func(c culprit) {
			c.markKept()
			c.TakeViolations()
			c.Settle()
		}},
		{"writing in a resync", Steady, func(c culprit) {
			go c.patchFirewall(&compute.Firewall{Priority: 900})
			c.Resync()
		}},
		{"dropping the finalizer early", NothingLeft, func(c culprit) {
			c.Delete("web")
			c.Edit("web", func(s *v1.Service) { s.Finalizers = nil })
			c.Settle()
		}},
		{"keeping the finalizer", NothingLeft, func(c culprit) {
			c.Start()
			c.Edit("web", func(s *v1.Service) { s.Finalizers = append(s.Finalizers, "gcelb.io/stuck") })
			c.Delete("web")
			c.Settle()
		}},
		{"leaking a health check", NothingLeft, func(c culprit) {
			c.Console(http.MethodPost, "global/healthChecks", `{"name": "`+c.lb+`", "type": "HTTP", "httpHealthCheck": {}}`)
			c.Settle()
		}},
	}
}

// TestChecksCanFail plants a fault for each check.
func TestChecksCanFail(t *testing.T) {
	plants := slices.Concat(plantsAfterAWrite(), plantsAtRest(), plantsOfClusters(), plantsWhileWaiting(), plantsOfDraining(), plantsOfReadiness(),
		plantsOfAssumptions(),
		plantsOfSettings())
	for _, p := range plants {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				w := New(t, Options{})
				lb := w.Create("web", ct.Sources("198.51.100.0/24"))
				w.Start()
				w.Settle()
				w.Stop()
				if broken := w.TakeViolations(); len(broken) > 0 {
					t.Fatalf("before the fault was planted: %v", broken)
				}
				p.act(culprit{w, w.impostor(), lb})
				if broken := w.TakeViolations(); !slices.ContainsFunc(broken, func(v Violation) bool { return v.Promise == p.breaks }) {
					t.Errorf("the checker still believes that %s; it found %v\n\n%s", p.breaks, broken, w.Journal())
				}
			})
		})
	}
}
