package status

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/ports"
	"github.com/gcelb/gcelb/gce/internal/provider"
	"github.com/gcelb/gcelb/gce/internal/session"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
	"github.com/gcelb/gcelb/internal/xslices"
)

// target is one port of the Service, on one of its published addresses.
type target struct {
	ip   netip.Addr
	port v1.ServicePort
	// frontend is nil if no forwarding rule of the Service has the port.
	*frontend
}

func (g target) protocol() ports.Protocol { return ports.Protocol(g.port.Protocol) }

// diagnose sets the state and its cause. A load balancer is Down only if every target has a fatal fault.
func (t *trace) diagnose() {
	_, handedBack := t.service.Annotations[string(spec.HandedBackKey)]
	if t.status.Skipped != "" && len(t.frontends) == 0 && !handedBack && t.unserved != session.MisspeltClass && t.unserved != session.Abandoned {
		t.status.State, t.status.Cause = admin.Elsewhere, t.notServed()
		return
	}
	targets, whole := t.targets()
	if whole.reason != "" {
		t.status.State, t.status.Reason, t.status.Cause = admin.Down, whole.reason, whole.cause(nil)
		return
	}
	faults := xslices.Map(targets, t.worstFault)
	worst := worstOf(faults)
	concerned := ports.ByProtocol{}
	for i, f := range faults {
		if f == worst {
			concerned.Add(targets[i].protocol(), ports.Of(int(targets[i].port.Port)))
		}
	}
	if worst.reason == "" {
		worst = t.checkReconciled()
	}
	worst.fatal = allFatal(faults)
	t.status.State, t.status.Reason, t.status.Cause = worst.state(), worst.reason, worst.cause(concerned)
}

func (t *trace) worstFault(g target) fault {
	return firstFault(g,
		t.checkForwarded, t.checkClient, t.checkBackends, t.checkFirewalls, t.checkProxy, t.checkPods, t.checkProbes, t.checkPlacement)
}

// targets returns those that clients are meant to reach, or else the fault that leaves none.
func (t *trace) targets() ([]target, fault) {
	switch {
	case t.service.DeletionTimestamp != nil && t.status.Skipped != "":
		return nil, fatalf(admin.Deleting, "It is being deleted, and waits for another controller to remove its load balancer. %s", t.notServed())
	case t.service.DeletionTimestamp != nil || t.service.Spec.Type != v1.ServiceTypeLoadBalancer:
		return nil, fatalf(admin.Deleting, "Its load balancer is being deleted. %s", t.whyNotRepaired())
	case t.unserved == session.MisspeltClass:
		return nil, fatalf(admin.NotServed, "%s", t.notServed())
	case len(t.frontends) == 0:
		return nil, fatalf(admin.NoForwardingRule, "It has no forwarding rule. %s", t.whyNotRepaired())
	}
	addresses := t.proxiedAddresses()
	if len(addresses) == 0 {
		return nil, fatalf(admin.AddressNotPublished,
			"Its status lacks the load balancer's address, so the nodes do not forward it. %s", t.whyNotRepaired())
	}
	addresses, closed := t.addressesForClients(addresses)
	var targets []target
	for _, ip := range addresses {
		for _, port := range t.service.Spec.Ports {
			g := target{ip: ip, port: port}
			for _, r := range t.frontends {
				if r.rule.IP == ip && r.rule.Protocol() == g.protocol() && r.rule.Ports().Overlaps(ports.Of(int(port.Port))) {
					g.frontend = r
				}
			}
			targets = append(targets, g)
		}
	}
	if len(targets) == 0 && closed.reason == "" {
		closed = fatalf(admin.NoForwardingRule, "It has no port; add one to spec.ports.")
	}
	return targets, closed
}

// proxiedAddresses returns the addresses in the Service's status that node proxies forward.
func (t *trace) proxiedAddresses() []netip.Addr {
	var addresses []netip.Addr
	for _, ingress := range t.service.Status.LoadBalancer.Ingress {
		if ip, err := netip.ParseAddr(ingress.IP); err == nil && ptr.Deref(ingress.IPMode, "") != v1.LoadBalancerIPModeProxy {
			addresses = append(addresses, ip)
		}
	}
	return addresses
}

func (t *trace) checkForwarded(g target) fault {
	if g.frontend != nil {
		return fault{}
	}
	return fatalf(admin.NoForwardingRule, "No forwarding rule takes ").thenPortsf(" at %s. %s", g.ip, t.whyNotRepaired())
}

func (t *trace) checkBackends(g target) fault {
	switch {
	case len(g.running()) > 0:
		return fault{}
	case slices.ContainsFunc(g.members, func(m member) bool { return m.exists }):
		return fatalf(admin.NoBackends, "No VM behind it is running. Start %s, or add a node.", namesOf(g.members))
	}
	what := "No VM is behind it."
	if len(g.members) > 0 {
		what = "The VMs behind it have all been deleted: " + namesOf(g.members) + "."
	}
	if t.status.Skipped == "" && len(t.Nodes.Nodes) == 0 {
		return fatalf(admin.NoBackends, "%s No node can be a backend; run gcelb doctor to see why.", what)
	}
	return fatalf(admin.NoBackends, "%s %s", what, t.whyNotRepaired())
}

// checkReconciled finds what is wrong with a load balancer whose ports all answer.
func (t *trace) checkReconciled() fault {
	switch {
	case t.unserved == session.Abandoned, provider.HandbackInProgress(t.service):
		return partialf(admin.NotServed, "It follows no edit or node. %s", t.notServed())
	case t.status.Skipped != "":
		return fault{}
	case t.plan.Refusal != nil:
		return partialf(admin.NotReconciled, "It serves as it did before its last edit. %s", t.whyNotRepaired())
	}
	if due := t.plan.Steps.Filter(func(step *plan.Step) bool { return !step.Optional }); len(due) > 0 {
		return partialf(admin.NotReconciled, "It is not as the Service asks; the next write is to %s. %s", due[0], t.whyNotRepaired())
	}
	return fault{}
}

func (t *trace) notServed() string {
	if t.unservedFix == "" {
		return "gcelb does not serve it: " + t.status.Skipped + "."
	}
	return fmt.Sprintf("gcelb does not serve it: %s. %s%s.", t.status.Skipped, strings.ToUpper(t.unservedFix[:1]), t.unservedFix[1:])
}

const repairedAtResync = "A running controller repairs that at its next resync; if this lasts, run gcelb doctor."

// whyNotRepaired explains why the controller has not repaired a fault that is its job.
func (t *trace) whyNotRepaired() string {
	condition := meta.FindStatusCondition(t.service.Status.Conditions, reconcile.ReadyCondition)
	switch {
	case t.status.Skipped != "":
		return t.notServed()
	case t.plan.Refusal != nil:
		return "The controller cannot go on: " + diag.OneLine(t.plan.Refusal)
	case spec.Paused(t.service):
		return fmt.Sprintf("Remove annotation %s, which keeps the controller from writing.", spec.PausedKey)
	case condition == nil:
		return "No controller has reconciled it; run gcelb doctor."
	case condition.Status != metav1.ConditionTrue:
		return fmt.Sprintf("The controller says %s: %s", condition.Reason, condition.Message)
	}
	return repairedAtResync
}

// warnf adds a warning, unless another target has.
func (t *trace) warnf(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(t.status.Warnings, warning) {
		t.status.Warnings = append(t.status.Warnings, warning)
	}
}
