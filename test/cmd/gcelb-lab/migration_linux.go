package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	compute "google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/lab"
	"github.com/gcelb/gcelb/test/lab/network"
)

const (
	commandName = "gcelb"
	// ccmName is that of the lease that both programs use, and of the peer's Deployment.
	ccmName      = "cloud-controller-manager"
	namedAddress = "named"
	// sharedProbeRule ends the name of the one resource that a takeover may write to.
	sharedProbeRule = "-node-http-hc"

	// The exit statuses with which gcelb reports a finding.
	exitProblem = 3
	exitPending = 4
)

// migration follows docs/migration.md, and then docs/leaving.md.
type migration struct {
	*migrationOptions
	lab       *lab.Lab
	net       *network.Network
	balancers []*balancer
	// controller is the cloud-controller-manager that was started last.
	controller *lab.Process
}

func runMigration(ctx context.Context, options *migrationOptions) (err error) {
	out, m := newConsole(os.Stderr), &migration{migrationOptions: options}
	if m.lab, err = lab.Start(ctx, lab.Options{Cloud: *options.cloud, Progress: os.Stderr}); err != nil {
		return err
	}
	defer m.lab.Stop()
	if err := m.lab.AddDefaultNodes(ctx); err != nil {
		return err
	}
	// Slow probes and patient clients keep a busy machine from failing a request by itself.
	if m.net, err = startNetwork(ctx, out, m.lab, network.Options{Speed: 10, Patience: 8 * time.Second}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.net.Stop()) }()

	var costs []stepCost
	defer func() { printCosts(os.Stdout, costs) }()
	for _, s := range m.steps() {
		cost, err := m.measure(ctx, s)
		if err == nil {
			costs = append(costs, cost)
			err = s.judge(cost)
		}
		if err != nil {
			return fmt.Errorf("step %q: %w", s.name, err)
		}
		out.done("%s", s.name)
	}
	return nil
}

func (m *migration) steps() []migrationStep {
	never := func(gcesim.Call) bool { return false }
	toProbeRule := func(call gcesim.Call) bool { return strings.HasSuffix(call.Resource.Name, sharedProbeRule) }
	return []migrationStep{
		{name: "The peer builds", do: m.build},
		{name: "`gcelb plan` and `doctor`", do: m.plan, mayWrite: never},
		{name: "Swap to `gcelb-ccm`", do: m.swap, mayWrite: toProbeRule},
		{name: "gcelb adds ports and Services", do: m.extend},
		{name: "`gcelb handback`", do: m.handBack, mayFail: func(b *balancer) bool { return b.plannedGap }},
		{name: "The peer returns, and narrows source ranges", do: m.resume},
		{name: "The peer adds ports, and removes a node", do: m.edit, mayFail: func(*balancer) bool { return true }},
		{name: "The peer deletes", do: m.remove, withoutTraffic: true},
	}
}

func (m *migration) build(ctx context.Context) error {
	cloud, addresses := m.lab.Cloud.Config(), m.lab.Cloud.Console().Addresses
	if _, err := addresses.Insert(cloud.Project, cloud.Region, &compute.Address{Name: namedAddress}).Do(); err != nil {
		return err
	}
	named, err := addresses.Get(cloud.Project, cloud.Region, namedAddress).Do()
	if err != nil {
		return err
	}
	if err := m.startPeer(); err != nil {
		return err
	}
	err = errors.Join(
		m.create(ctx, "external"),
		m.create(ctx, "external-local", withLocalPolicy, withSourceRange("198.51.100.0/24")),
		m.create(ctx, "external-udp", withUDP, withAddress(named.Address)),
		m.create(ctx, "internal", withInternal),
		m.create(ctx, "internal-local", withInternal, withLocalPolicy),
		m.create(ctx, "internal-udp", withInternal, withUDP),
	)
	if err != nil {
		return err
	}
	return m.settle(ctx, m.serving)
}

func (m *migration) plan(context.Context) error {
	plans, err := m.readPlans("plan", "-A")
	if err != nil {
		return err
	}
	steps := plans.Shared
	for _, p := range plans.Services {
		steps = append(steps, p.Steps...)
	}
	for _, step := range steps {
		if !strings.HasSuffix(step.Resource, sharedProbeRule) {
			return fmt.Errorf("gcelb would %s %s: %s", step.Action, step.Resource, step.Reason)
		}
	}
	_, err = m.gcelb([]string{"doctor"}, exitProblem) // The peer is a rival.
	return err
}

// swap starts gcelb-ccm before it stops the peer, as a rolling update would.
func (m *migration) swap(ctx context.Context) error {
	peer := m.controller
	peerID, err := m.leader(ctx)
	if err != nil {
		return err
	}
	if err := m.start(lab.CCM, lab.CCM); err != nil {
		return err
	}
	_ = peer.Stop(ctx) // cloud-provider-gcp dies of the signal, and leaves its lease to run out.
	if _, err := m.run(lab.Kubectl, []string{"delete", "deployment", ccmName, "-n", metav1.NamespaceSystem}); err != nil {
		return err
	}
	err = m.settle(ctx, func(ctx context.Context) error {
		if id, err := m.leader(ctx); err != nil || id == peerID || id == "" {
			return errors.Join(errors.New("the lease has not changed hands"), err)
		}
		if err := m.serving(ctx); err != nil {
			return err
		}
		for _, b := range m.balancers {
			if _, err := lab.ReadyAddresses(b.Service); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	// Backends whose probes the peer kept out take a moment to turn healthy.
	return lab.Eventually(ctx, func(context.Context) error {
		_, err := m.gcelb([]string{"status", "-A"})
		return err
	})
}

// extend makes what only gcelb can: second forwarding rules, and neg backends.
func (m *migration) extend(ctx context.Context) error {
	err := errors.Join(
		m.create(ctx, "new-external"),
		m.create(ctx, "new-internal", withInternal),
		m.create(ctx, "new-external-neg", withNEGBackend),
		m.create(ctx, "new-internal-neg", withNEGBackend, withInternal),
	)
	if err == nil {
		err = lab.Eventually(ctx, m.serving)
	}
	if err != nil {
		return err
	}
	// An internal address that the peer chose cannot have a second rule.
	extended := m.named("external", "new-internal")
	if err := m.update(ctx, extended, withPort(443)); err != nil {
		return err
	}
	for _, b := range append(m.named("new-external-neg", "new-internal-neg"), extended...) {
		b.reshaped = true
	}
	return m.settle(ctx, func(ctx context.Context) error {
		if got, want := len(m.lab.Cloud.Snapshot().ForwardingRules), len(m.balancers)+len(extended); got != want {
			return fmt.Errorf("there are %d forwarding rules, not %d", got, want)
		}
		return m.serving(ctx)
	})
}

func (m *migration) handBack(ctx context.Context) error {
	plans, err := m.readPlans("handback", "-A", "--dry-run")
	if err != nil {
		return err
	}
	for _, p := range plans.Services {
		for _, b := range m.named(p.Service.Name) {
			if b.plannedGap = p.Has(admin.Gap); b.plannedGap && !b.reshaped {
				return fmt.Errorf("the plan has a gap for %s, a classic load balancer with one rule", b.Name)
			}
		}
	}
	handback := []string{"handback", "-A", "--yes"}
	if _, err := m.gcelb(handback); err != nil {
		return err
	}
	if err := m.controller.Stop(ctx); err != nil {
		return err
	}
	if _, err := m.gcelb(handback); err != nil {
		return err
	}
	return lab.Eventually(ctx, m.serving)
}

// resume starts the peer, and makes an edit that needs no gap to learn when it has taken up each Service.
func (m *migration) resume(ctx context.Context) error {
	if err := m.startPeer(); err != nil {
		return err
	}
	for _, b := range m.balancers {
		if err := m.update(ctx, []*balancer{b}, withSourceRange(b.clientRange())); err != nil {
			return err
		}
	}
	return m.settle(ctx, func(ctx context.Context) error {
		firewalls := m.lab.Cloud.Snapshot().Firewalls
		for _, b := range m.balancers {
			if !slices.ContainsFunc(firewalls, b.admitsOnlyItsClient) {
				return fmt.Errorf("no firewall rule has the new source range of %s", b.Name)
			}
		}
		return m.serving(ctx)
	})
}

func (m *migration) edit(ctx context.Context) error {
	const node = "node-c" // It has no pod.
	if err := m.update(ctx, m.balancers, withPort(8443)); err != nil {
		return err
	}
	// With several workers, the peer can miss a change of nodes that comes during an edit.
	if err := m.settle(ctx, m.serving); err != nil {
		return err
	}
	label := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"true"}}}`, corev1.LabelNodeExcludeBalancers)
	if _, err := m.lab.Kube.Client.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, label, metav1.PatchOptions{}); err != nil {
		return err
	}
	return m.settle(ctx, func(ctx context.Context) error {
		for _, b := range m.balancers {
			if slices.ContainsFunc(m.net.Health(b.address), func(h network.Health) bool { return h.VM == node }) {
				return fmt.Errorf("%s is still a backend of %s", node, b.Name)
			}
		}
		return m.serving(ctx)
	})
}

func (m *migration) remove(ctx context.Context) error {
	for _, b := range m.balancers {
		if err := m.services().Delete(ctx, b.Name, metav1.DeleteOptions{}); err != nil {
			return err
		}
	}
	err := m.settle(ctx, func(ctx context.Context) error {
		list, err := m.services().List(ctx, metav1.ListOptions{FieldSelector: "spec.type=LoadBalancer"})
		if err == nil && len(list.Items) > 0 {
			return fmt.Errorf("%s still has the finalizers %v", list.Items[0].Name, list.Items[0].Finalizers)
		}
		return err
	})
	if err != nil {
		return err
	}
	want := []string{fmt.Sprintf("%s/%s", gcesim.Addresses, namedAddress)}
	if left := m.lab.Cloud.Snapshot().Leftovers(); !slices.Equal(left, want) {
		return fmt.Errorf("the project holds %v, and should hold only %v", left, want)
	}
	return nil
}

// commandLine is what both programs get, beside the lab's own flags.
func (m *migration) commandLine() []string {
	return append([]string{"--cloud-provider=gce", "--controllers=service", "--leader-elect=true"}, m.peerFlags...)
}

func (m *migration) start(name, program string) (err error) {
	m.controller, err = m.lab.StartController(name, program, m.commandLine()...)
	return err
}

// startPeer also creates a Deployment. It starts no pod here, but gcelb reads the peer's flags from it.
func (m *migration) startPeer() error {
	create := []string{"create", "deployment", ccmName, "-n", metav1.NamespaceSystem, "--image=" + ccmName, "--", ccmName}
	if _, err := m.run(lab.Kubectl, append(create, m.commandLine()...)); err != nil {
		return err
	}
	return m.start("peer", m.peer)
}

func (m *migration) leader(ctx context.Context) (string, error) {
	lease, err := m.lab.Kube.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, ccmName, metav1.GetOptions{})
	if err != nil || lease.Spec.HolderIdentity == nil {
		return "", err
	}
	return *lease.Spec.HolderIdentity, nil
}

// readPlans returns the plans that a gcelb command prints. None of the Services may be blocked or skipped.
func (m *migration) readPlans(args ...string) (plans admin.Plans, err error) {
	output, err := m.gcelb(append(args, "--output=json"), exitPending)
	if err != nil {
		return plans, err
	}
	if err := json.Unmarshal(output, &plans); err != nil {
		return plans, err
	}
	plans.Services = slices.DeleteFunc(plans.Services, func(p admin.Plan) bool { return p.Skipped != "" })
	if len(plans.Services) != len(m.balancers) {
		return plans, fmt.Errorf("gcelb %s plans for %d of %d Services:\n%s", args[0], len(plans.Services), len(m.balancers), output)
	}
	return plans, nil
}

func (m *migration) gcelb(args []string, allowed ...int) ([]byte, error) {
	return m.run(commandName, append([]string{"--cloud-config=" + m.lab.Cloud.ConfigFile}, args...), allowed...)
}

// run returns a program's standard output. It must succeed, or end with one of the allowed statuses.
func (m *migration) run(program string, args []string, allowed ...int) ([]byte, error) {
	cmd, err := m.lab.Command(program, args...)
	if err != nil {
		return nil, err
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil && !slices.Contains(allowed, cmd.ProcessState.ExitCode()) {
		return nil, fmt.Errorf("%s %s: %w\n%s%s", program, strings.Join(args, " "), err, output, &stderr)
	}
	return output, nil
}
