package doctor

import (
	"context"
	"fmt"
	"slices"

	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/config"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
)

// quotaUse is what a new Service takes of a quota.
type quotaUse struct {
	perService int
	// avoidable is set if an external Service can be built without.
	avoidable bool
}

var quotaUses = map[string]quotaUse{
	"FIREWALLS":                            {perService: 2},
	"HEALTH_CHECKS":                        {perService: 1},
	"TARGET_POOLS":                         {perService: 1},
	"IN_USE_ADDRESSES":                     {perService: 1},
	"EXTERNAL_NETWORK_LB_FORWARDING_RULES": {perService: 1},

	"STATIC_ADDRESSES":                              {1, true},
	"INTERNAL_ADDRESSES":                            {1, true},
	"INSTANCE_GROUPS":                               {1, true},
	"NETWORK_ENDPOINT_GROUPS":                       {1, true},
	"REGIONAL_EXTERNAL_NETWORK_LB_BACKEND_SERVICES": {1, true},
	"REGIONAL_INTERNAL_LB_BACKEND_SERVICES":         {1, true},
}

// fewServices is the headroom below which a quota earns a warning.
const fewServices = 5

func (c *checker) checkQuotas(ctx context.Context, client *compute.Client, cfg config.Config) {
	type location struct{ project, region string }
	least, tightest := 0, ""
	locations := []location{{cfg.Project, cfg.Region}, {cfg.Project, ""}, {cfg.NetworkProject, ""}}
	for _, in := range slices.Compact(locations) {
		quotas, err := client.Quotas(ctx, in.project, in.region)
		if compute.IsNotFound(err) {
			c.add(topicQuotas, admin.Warn, diag.OneLine(err), fixNames)
		} else if err != nil {
			c.add(topicQuotas, admin.Warn, diag.OneLine(err), "grant compute.projects.get and compute.regions.get there")
		}
		for _, quota := range quotas {
			use, used := quotaUses[quota.Metric]
			if quota.Metric == "FIREWALLS" {
				used = cfg.ManageFirewalls && in.project == cfg.NetworkProject
			} else {
				used = used && in.project == cfg.Project
			}
			if !used || quota.Limit < 0 {
				continue
			}
			room := max(int(quota.Limit-quota.Usage), 0) / use.perService
			if tightest == "" || room < least {
				least, tightest = room, quota.Metric
			}
			if room < fewServices {
				usage := fmt.Sprintf("%s of project %s is at %.0f of %.0f", quota.Metric, in.project, quota.Usage,
					quota.Limit)
				c.addQuota(use, room, usage)
			}
		}
	}
	if len(c.results[topicQuotas]) == 0 && tightest != "" {
		c.passf(topicQuotas, "room for %d more Services; %s runs out first", least, tightest)
	}
}

func (c *checker) addQuota(use quotaUse, room int, usage string) {
	grade := admin.Warn
	if room == 0 && !use.avoidable {
		grade = admin.Fail
	}
	c.add(topicQuotas, grade, fmt.Sprintf("%s: room for %d more Services that use it", usage, room),
		"ask for more in the console, under IAM & Admin > Quotas; gcelb gc finds leftovers that hold some")
}
