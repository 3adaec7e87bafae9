package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/ui"
	"github.com/gcelb/gcelb/internal/admin"
)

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
		case node.Health == admin.Unhealthy && node.Leaving != "":
			health.Style, pods = ui.Faint, "as it should be, since "+node.Leaving
		case node.Health == admin.Unhealthy:
			health.Style = ui.Red
		}
		branch.Add(ui.Plain.Of(node.Name+"  "), health, ui.Faint.Of("  "+pods))
	}
	if unknown := countHealth(backend.Nodes, admin.Unknown); unknown > 0 {
		branch.Add(ui.Faint.Of(ui.Count(unknown, "node") + " of unknown health"))
	}
}

var healthStyles = map[admin.Health]ui.Style{admin.Healthy: ui.Green, admin.Unhealthy: ui.Red, admin.Unknown: ui.Faint}

func addNEGs(tree *ui.Tree, groups []admin.NEG) {
	for _, group := range groups {
		users := cmp.Or(strings.Join(group.UsedBy, " and "), "no backend service")
		branch := tree.Add(ui.Plain.Sprintf("NEG %s in %s", group.Name, group.Zone),
			ui.Faint.Sprintf("  %s of port %d, used by %s", group.Mode, group.Port, users))
		for _, e := range group.Endpoints {
			branch.Add(ui.Plain.Sprintf("%s on %s  ", e.Address, e.VM), healthStyles[e.Health].Of(string(e.Health)))
		}
	}
}

// backendsOf returns the nodes of a Service's passthrough load balancer or, without one, the endpoints of its NEGs.
func backendsOf(s admin.Status) []admin.Node {
	nodes := s.Nodes()
	if len(s.Addresses) > 0 {
		return nodes
	}
	for _, group := range s.NEGs {
		for _, e := range group.Endpoints {
			nodes = append(nodes, admin.Node{Name: e.Address, Health: e.Health})
		}
	}
	return nodes
}

// schemeOf is the table's column, which also tells the Services that have standalone NEGs.
func schemeOf(s admin.Status) string {
	if len(s.NEGs) == 0 {
		return s.Scheme
	}
	return strings.TrimPrefix(s.Scheme+",NEGs", ",")
}
