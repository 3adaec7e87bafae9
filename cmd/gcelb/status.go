package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/ui"
	"github.com/gcelb/gcelb/cmd/gcelb/internal/workload"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/xslices"
)

// A target pool tells the health of one VM at a time, so only so many are asked about. Those with pods go first.
const (
	smallSample = 5
	largeSample = 250
)

type statusOptions struct {
	*selector
	from     netip.Addr
	watch    bool
	interval time.Duration
}

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [SERVICE...]",
		Short: "Show whether load balancers serve, and why not",
		Long: `Show a table of load balancers or, for a named Service, a tree from its address
to its rules, backends, nodes and firewall rules. If a port does not answer, the
likely cause ends the output. It writes nothing, and sends no packet.

It exits with 3 if a load balancer is down or degraded.`,
		Example: "  gcelb status -A\n  gcelb status -n shop web --from=198.51.100.10\n  gcelb status -l app=web -w",
	}
	opts := statusOptions{selector: a.addSelector(cmd)}
	cmd.Flags().Func("from", "Answer for the one client that has this `IP` address.", func(text string) error {
		ip, err := netip.ParseAddr(strings.TrimSpace(text))
		if err != nil {
			return errors.New("it must be one IP address, such as 198.51.100.10")
		}
		opts.from = ip.WithZone("").Unmap()
		return nil
	})
	cmd.Flags().BoolVarP(&opts.watch, "watch", "w", false, "Print again whenever something changes, until interrupted.")
	cmd.Flags().DurationVar(&opts.interval, "interval", 10*time.Second, "How long --watch waits between readings, each of which lists the cloud.")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if opts.interval <= 0 {
			return usagef("--interval must be positive")
		}
		return a.status(cmd.Context(), opts, args)
	}
	return cmd
}

func (a *app) status(ctx context.Context, opts statusOptions, args []string) error {
	c, cloud, err := a.connect(ctx)
	if err != nil {
		return err
	}
	opts.also = cloud.KeepsNEGs
	sample, printText := largeSample, a.printTrees
	if len(args) == 0 {
		sample, printText = smallSample, func(statuses admin.Statuses) {
			a.printTable(statuses.Items, opts)
			a.printKeptAddresses(statuses.KeptAddresses)
		}
	}
	var services admin.Selection
	read := func() (_ admin.Statuses, err error) {
		if services, err = opts.choose(ctx, c, args); err != nil {
			return admin.Statuses{}, err
		}
		if opts.watch {
			c.findWorkloads(ctx)
		}
		return cloud.Status(ctx, services, admin.StatusOptions{
			Sample: sample, From: opts.from,
			ProxiesReady: workload.ProxiesReady(c.proxies), ProxyWarnings: a.proxyWarnings(ctx, c, services),
		})
	}
	report := func(statuses admin.Statuses) error {
		defer a.noteOthers(opts.selector, services, args)
		a.exit = exitOK
		if slices.ContainsFunc(statuses.Items, isFailing) {
			a.exit = exitProblem
		}
		return show(a, statuses, printText)
	}
	if opts.watch {
		return watch(ctx, a, opts.interval, read, report)
	}
	statuses, err := during(a, "Reading the cloud", read)
	if err != nil {
		return err
	}
	return report(statuses)
}

// proxyWarnings does without the events if they cannot be read, so that status needs no permission for them.
func (a *app) proxyWarnings(ctx context.Context, c *cluster, services admin.Selection) []admin.ProxyWarning {
	namespaces := slices.Compact(xslices.Map(services.Chosen, (*v1.Service).GetNamespace))
	if len(namespaces) != 1 {
		namespaces = []string{metav1.NamespaceAll}
	}
	warnings, err := workload.ProxyWarnings(ctx, c.kube, namespaces[0])
	if err != nil {
		a.detailf("Going on without: %v", err)
	}
	return warnings
}

func isFailing(s admin.Status) bool { return s.State == admin.Down || s.State == admin.Degraded }

var stateStyles = map[admin.State]ui.Style{
	admin.Serving: ui.Green, admin.Degraded: ui.Yellow, admin.Down: ui.Red, admin.Elsewhere: ui.Faint,
}

func stateOf(s admin.Status) ui.Span { return stateStyles[s.State].Of(string(s.State)) }

func (a *app) printTable(statuses []admin.Status, opts statusOptions) {
	if len(statuses) == 0 {
		a.notes.Linef("No LoadBalancer Services found.")
		return
	}
	cells := func(texts ...string) (row []ui.Span) {
		for _, text := range texts {
			row = append(row, ui.Plain.Of(cmp.Or(text, "-")))
		}
		return row
	}
	rows := [][]ui.Span{cells("NAMESPACE", "NAME", "STATE", "SCHEME", "ADDRESS", "RULES", "HEALTHY", "CONDITION", "HANDBACK")}
	for _, s := range statuses {
		var ips []string
		for _, address := range s.Addresses {
			ips = append(ips, address.IP)
		}
		rows = append(rows, slices.Concat(cells(s.Service.Namespace, s.Service.Name), []ui.Span{stateOf(s)},
			cells(schemeOf(s), strings.Join(ips, ","), strconv.Itoa(len(s.Rules())), healthOf(backendsOf(s)), s.Condition,
				string(s.HandbackCost))))
	}
	for i := range rows {
		if !opts.all {
			rows[i] = rows[i][1:]
		}
	}
	a.out.Table(rows)
	for _, s := range statuses {
		for _, warning := range s.Warnings {
			a.warnf("%s: %s", s.Service, warning)
		}
	}
	if i := slices.IndexFunc(statuses, isFailing); i >= 0 {
		command := "gcelb status " + statuses[i].Service.String()
		if opts.from.IsValid() {
			command += " --from=" + opts.from.String()
		}
		a.notes.Linef("To see why, run: %s", command)
	}
}

// healthOf returns "2/3", or "5/5+" if there are more nodes whose health is not known.
func healthOf(nodes []admin.Node) string {
	if len(nodes) == 0 {
		return ""
	}
	unknown := countHealth(nodes, admin.Unknown)
	text := fmt.Sprintf("%d/%d", countHealth(nodes, admin.Healthy), len(nodes)-unknown)
	if unknown > 0 {
		text += "+"
	}
	return text
}

func countHealth(nodes []admin.Node, health admin.Health) int {
	return count(nodes, func(node admin.Node) bool { return node.Health == health })
}

func (a *app) printTrees(statuses admin.Statuses) {
	for i, s := range statuses.Items {
		if i > 0 {
			a.out.Line()
		}
		a.out.Tree(treeOf(s))
		a.printWarnings(s.Warnings)
		a.printNotes(s.Notes...)
		if note := handbackNotes[s.HandbackCost]; note != "" {
			a.printNotes(fmt.Sprintf("%s See: gcelb handback --dry-run %s", note, s.Service))
		}
		if s.Skipped != "" && s.State == admin.Serving { // Any other state's cause says so where it matters.
			a.out.Line(ui.Faint.Sprintf("gcelb does not serve it: %s.", s.Skipped))
		}
		if s.Cause != "" {
			a.out.Line()
			a.out.Line(stateOf(s), ui.Plain.Of(": "+s.Cause))
		}
	}
}

var handbackNotes = map[admin.HandbackCost]string{
	admin.WithGap:    "cloud-provider-gcp could not take this over as it is: handing it back takes a gap.",
	admin.Impossible: "This cannot go back to cloud-provider-gcp.",
}

func treeOf(s admin.Status) *ui.Tree {
	facts := []string{s.Scheme, reachOf(s), "policy " + cmp.Or(s.Policy, "Cluster"), ui.Count(s.ReadyPods, "ready pod")}
	facts = slices.DeleteFunc(facts, func(fact string) bool { return fact == "" })
	tree := &ui.Tree{Line: []ui.Span{ui.Bold.Of(s.Service.String() + "  "), stateOf(s), ui.Faint.Of("  " + strings.Join(facts, ", "))}}
	for _, address := range s.Addresses {
		holder := "ephemeral"
		if address.Reservation != "" {
			holder = "reserved as " + address.Reservation
		}
		branch := tree.Add(ui.Bold.Of(address.IP), ui.Faint.Of("  "+holder))
		for i, rule := range address.Rules {
			ruleBranch := branch.Add(ui.Plain.Sprintf("forwarding rule %s  %s", rule.Name, rule.Ports))
			if slices.ContainsFunc(address.Rules[:i], func(earlier admin.ForwardingRule) bool {
				return earlier.Backend.Resource == rule.Backend.Resource
			}) {
				ruleBranch.Add(ui.Plain.Of(rule.Backend.Resource), ui.Faint.Of("  as above"))
			} else {
				addBackend(ruleBranch, rule.Backend, s.Policy == "Local")
			}
		}
	}
	for _, firewall := range s.Firewalls {
		tree.Add(ui.Plain.Of("firewall rule "+firewall.Name), ui.Faint.Of("  "+firewall.Summary),
			ui.Red.Of("  "+firewall.Fault))
	}
	addNEGs(tree, s.NEGs)
	return tree
}

func reachOf(s admin.Status) string {
	switch {
	case s.Scheme != "internal":
		return ""
	case s.GlobalAccess:
		return "global access"
	}
	return "no global access"
}

func addBackend(tree *ui.Tree, backend admin.Backend, local bool) {
	probing := "  has no health check"
	if backend.HealthCheck != "" {
		probing = fmt.Sprintf("  probed on port %d by %s", backend.HealthCheckPort, backend.HealthCheck)
	}
	branch := tree.Add(ui.Plain.Of(backend.Resource), ui.Faint.Of(probing))
	for _, node := range backend.Nodes {
		health, pods := ui.Green.Of(string(node.Health)), ui.Count(node.ReadyPods, "ready pod")
		switch {
		case node.Health == admin.Unknown:
			continue
		case node.Health == admin.Unhealthy && local && node.ReadyPods == 0:
			health.Style, pods = ui.Faint, "as it should be with no ready pod"
		case node.Health == admin.Unhealthy:
			health.Style = ui.Red
		}
		branch.Add(ui.Plain.Of(node.Name+"  "), health, ui.Faint.Of("  "+pods))
	}
	if unknown := countHealth(backend.Nodes, admin.Unknown); unknown > 0 {
		branch.Add(ui.Faint.Of(ui.Count(unknown, "node") + " of unknown health"))
	}
}
