package main

import (
	"cmp"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/ui"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

// printPlans labels a Service that has obstacles with blockedLabel.
func (a *app) printPlans(plans admin.Plans, blockedLabel string) {
	a.printSite(plans.Site)
	a.out.Line()
	for _, p := range plans.Services {
		a.printPlan(p, blockedLabel)
	}
	if len(plans.Shared) > 0 {
		a.out.Line(ui.Bold.Of("shared resources"), ui.Plain.Of(": "+ui.Count(len(plans.Shared), "write")))
		a.printSteps(plans.Shared)
	}
	with := func(effect admin.Effect) int {
		return count(plans.Services, func(p admin.Plan) bool { return p.Has(effect) })
	}
	a.out.Line()
	a.out.Linef("%s, %s: %d with a gap, %d changing address, %d %s.", ui.Count(len(plans.Services), "Service"),
		ui.Count(countSteps(plans), "write"),
		with(admin.Gap), with(admin.AddressChange), count(plans.Services, hasObstacles), blockedLabel)
}

func (a *app) printPlan(p admin.Plan, blockedLabel string) {
	verdict := ui.Plain.Of(ui.Count(len(p.Steps), "write"))
	switch {
	case p.Skipped != "":
		verdict = ui.Faint.Of("skipped: " + p.Skipped)
	case hasObstacles(p):
		verdict = ui.Red.Of(blockedLabel)
	case len(p.Steps) == 0:
		verdict = ui.Green.Of("no writes")
	}
	var addresses string
	if len(p.Addresses) > 0 {
		addresses = " (" + strings.Join(p.Addresses, ", ") + ")"
	}
	a.out.Line(ui.Bold.Of(p.Service.String()), ui.Plain.Of(addresses+": "), verdict)
	if p.Fix != "" {
		a.out.Linef("  fix: %s", p.Fix)
	}
	a.printExposure(p)
	for _, obstacle := range p.Obstacles {
		a.out.Line(ui.Red.Of("  ! "), ui.Plain.Of(obstacle))
	}
	a.printSteps(p.Steps)
	a.printWarnings(p.Warnings)
	a.printNotes(p.Notes...)
}

var (
	actionMarks = map[string]ui.Span{"create": ui.Green.Of("  + "), "delete": ui.Red.Of("  - ")}
	effectMarks = map[admin.Effect]ui.Span{admin.Gap: ui.Red.Of("GAP: "),
		admin.AddressChange: ui.Red.Of("ADDRESS CHANGE: ")}
)

func (a *app) printSteps(steps []admin.Step) {
	for _, step := range steps {
		a.out.Line(cmp.Or(actionMarks[step.Action], ui.Yellow.Of("  ~ ")), ui.Plain.Of(step.Action+" "+step.Resource),
			ui.Faint.Of(": "+step.Reason))
		if step.Notice != "" {
			a.out.Line(ui.Plain.Of("      "), effectMarks[step.Effect], ui.Plain.Of(step.Notice))
		}
	}
}

// printExposure says who can reach the Service of p, and whom else p concerns.
func (a *app) printExposure(p admin.Plan) {
	if p.After != nil {
		scheme := ui.Bold.Of("internal")
		if p.After.Public {
			scheme = ui.Yellow.Of("PUBLIC")
		}
		a.out.Line(ui.Plain.Of("  "), scheme, ui.Plain.Of(portsAndClients(*p.After)))
	}
	if p.Before != nil && !reflect.DeepEqual(p.Before, p.After) {
		scheme := "internal"
		if p.Before.Public {
			scheme = "PUBLIC"
		}
		a.out.Linef("  until now: %s%s", scheme, portsAndClients(*p.Before))
	}
	for _, impact := range p.Affected {
		a.out.Line(ui.Yellow.Of("  affects "), ui.Plain.Of(diag.List(xslices.Map(impact.Services, admin.Name.String))+": "+impact.How))
	}
}

func portsAndClients(e admin.Exposure) string {
	text := ", " + strings.Join(e.Ports, " and ") + ", open to " + clientsOf(e)
	switch {
	case e.Public:
		return text
	case e.GlobalAccess:
		return text + ", in every region"
	}
	return text + ", in this region"
}

func clientsOf(e admin.Exposure) string {
	everyone := "everyone"
	if !e.Public {
		everyone = "the whole network"
	}
	// A long list is cut short, so the widest ranges go first.
	sources := slices.SortedStableFunc(slices.Values(e.Sources), func(a, b netip.Prefix) int { return a.Bits() - b.Bits() })
	switch {
	case e.UnmanagedFirewalls:
		return "whatever your own firewall rules admit"
	case len(sources) == 0:
		return "no one"
	case sources[len(sources)-1].Bits() == 0:
		return everyone
	}
	return diag.List(xslices.Map(sources, func(source netip.Prefix) string {
		if source.Bits() == 0 {
			return everyone + " (" + source.String() + ")"
		}
		return source.String()
	}))
}
