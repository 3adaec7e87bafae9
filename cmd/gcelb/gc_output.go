package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/ui"
	"github.com/gcelb/gcelb/internal/admin"
)

func (a *app) printGarbage(garbage admin.Garbage) {
	a.printSite(garbage.Site)
	for _, orphan := range slices.Concat(garbage.Orphans, garbage.NEGs) {
		a.out.Line()
		a.out.Line(ui.Bold.Of(cmp.Or(orphan.Service, orphan.Name)),
			ui.Plain.Of(": its Service is gone, and "+orphan.Evidence))
		a.printResources(orphan.Resources)
	}
	if len(garbage.Shared) > 0 {
		a.out.Line()
		a.out.Line(ui.Bold.Of("shared resources"), ui.Plain.Of(": no Service uses them"))
		a.printResources(garbage.Shared)
	}
	if len(garbage.Unplaced) > 0 {
		a.out.Line()
		a.out.Line(ui.Bold.Of("unplaced"),
			ui.Plain.Of(": they have the cluster's ID, but their load balancers have nothing in this project and region"))
		a.printResources(garbage.Unplaced)
	}
	a.printKeptAddresses(garbage.KeptAddresses)
	a.printRoutes(garbage)
	a.out.Line()
	for _, kept := range garbage.Kept {
		a.out.Line(ui.Yellow.Of("kept: "), ui.Plain.Of(kept))
	}
	if total := len(garbage.Resources()) + len(garbage.Unplaced); total > 0 {
		a.out.Linef("%s, %s in all.", ui.Count(len(garbage.Orphans), "load balancer"), ui.Count(total, "resource"))
		return
	}
	a.out.Linef("Nothing to delete.")
	if len(garbage.OtherClusters) > 0 {
		a.out.Linef("Other clusters, live or not, with resources in this project: %s",
			strings.Join(garbage.OtherClusters, ", "))
	}
}

func (a *app) printRoutes(garbage admin.Garbage) {
	if len(garbage.Routes) == 0 {
		return
	}
	a.out.Line()
	a.out.Line(ui.Bold.Of("routes to pods"),
		ui.Plain.Of(": their VMs are gone, but they have no cluster ID, so gc leaves them"))
	var names []string
	for _, route := range garbage.Routes {
		a.out.Linef("    %s  %s to %s, in network %s", route.Name, route.Range, route.VM, route.Network)
		names = append(names, route.Name)
	}
	a.out.Linef("They keep their network from being deleted. If they are this cluster's, run:")
	a.out.Linef("  gcloud compute routes delete --project=%s %s", garbage.Project, strings.Join(names, " "))
}

func (a *app) printResources(resources []admin.Resource) {
	for _, r := range resources {
		a.out.Line(ui.Red.Of("  - "), ui.Plain.Of(r.Title+"  "+r.IP))
	}
}
