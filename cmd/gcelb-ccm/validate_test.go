package main

import (
	"strings"
	"testing"

	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/names"
)

// parse takes a command line as far as the program does before it contacts anything.
func parse(t *testing.T, line string) (*options, error) {
	t.Helper()
	opts, err := defaultOptions()
	if err != nil {
		t.Fatal(err)
	}
	cmd := newCommand(t.Context(), opts)
	if err := cmd.ParseFlags(strings.Fields(line)); err != nil {
		return nil, err
	}
	if err := cmd.PreRunE(cmd, nil); err != nil {
		return nil, err
	}
	return opts, opts.manager.Validate(app.ControllerNames(controllers(opts, nil)), gkeOnlyControllers, controllerAliases(), nil, nil)
}

func TestCommandLinesThatWork(t *testing.T) {
	const (
		withoutRoutes = "cloud-node cloud-node-lifecycle service"
		withRoutes    = withoutRoutes + " route"
	)
	for name, tc := range map[string]struct{ line, runs string }{
		"kOps":                           {kOps, withRoutes + " nodeipam"},
		"kOps, alias addresses":          {kOpsAliases, withoutRoutes + " nodeipam"},
		"kOps, IPv6 only":                {kOpsIPv6Only, withoutRoutes},
		"Cluster API":                    {clusterAPI, withoutRoutes + " nodeipam"},
		"Gardener":                       {gardener, withRoutes + " nodeipam"},
		"Gardener, dual stack":           {gardenerDualStack, withoutRoutes + " nodeipam"},
		"kube-up":                        {kubeUp + " --allocate-node-cidrs=true", withRoutes + " nodeipam"},
		"OpenShift":                      {openShift, withoutRoutes},
		"Talos":                          {talos, withoutRoutes},
		"kube-up, allocating elsewhere":  {kubeUp, withRoutes},
		"Gardener, allocating elsewhere": {gardener + " --controllers=*,-nodeipam", withRoutes},
		"no flags":                       {"", withoutRoutes},
		"dual-stack routes":              {"--cluster-cidr=10.64.0.0/14,fd00::/48", withRoutes},
		"load balancers alone":           {"--controllers=service-lb-controller --allocate-node-cidrs", "service"},
		"no load balancers":              {"--controllers=*,-service", "cloud-node cloud-node-lifecycle"},
		"GKE's legacy classes":           {"--controllers=*,gke-service", withoutRoutes},
		"GKE's controllers turned off":   {"--controllers=*,-gke-service-lb-controller,-gke-tenant,-gkenetworkparamset", withoutRoutes},
		"flags that change nothing":      {"--enable-l4-ilb-fine-grained-lock --enable-multi-project=false --node-cidr-mask-size=24", withoutRoutes},
	} {
		t.Run(name, func(t *testing.T) {
			opts, err := parse(t, tc.line)
			if err != nil {
				t.Fatal(err)
			}
			var running []string
			for alias := range strings.FieldsSeq(withRoutes) {
				if opts.runs(names.CCMControllerAliases()[alias]) && (alias != "route" || opts.manager.KubeCloudShared.ConfigureCloudRoutes) {
					running = append(running, alias)
				}
			}
			if opts.allocates() {
				running = append(running, "nodeipam")
			}
			if got := strings.Join(running, " "); got != tc.runs {
				t.Errorf("it runs %s, want %s", got, tc.runs)
			}
		})
	}
}

func TestCommandLinesThatStop(t *testing.T) {
	const allocate = "--allocate-node-cidrs --cluster-cidr=10.64.0.0/14 "
	for name, tc := range map[string]struct {
		line string
		says []string
	}{
		"IPAMFromCloud":           {allocate + "--cidr-allocator-type=IPAMFromCloud", []string{"IPAMFromCloud", "use CloudAllocator"}},
		"IPAMFromCluster":         {allocate + "--cidr-allocator-type=IPAMFromCluster", []string{"IPAMFromCluster", "instance template"}},
		"a misspelt allocator":    {allocate + "--cidr-allocator-type=cloudallocator", []string{"must be RangeAllocator or"}},
		"nothing to cut up":       {"--allocate-node-cidrs", []string{"needs --cluster-cidr"}},
		"a bad Service range":     {allocate + "--service-cluster-ip-range=10.0.0.0", []string{"--service-cluster-ip-range"}},
		"too small a cluster":     {allocate + "--cluster-cidr=10.0.0.0/25", []string{"--node-cidr-mask-size-ipv4 between 25 and 32"}},
		"too long a mask":         {allocate + "--node-cidr-mask-size=33", []string{"--node-cidr-mask-size between 14 and 32"}},
		"two mask flags":          {allocate + "--node-cidr-mask-size=24 --node-cidr-mask-size-ipv4=24", []string{"remove it"}},
		"one mask for two":        {allocate + "--cluster-cidr=10.0.0.0/16,fd00::/48 --node-cidr-mask-size=24", []string{"both families"}},
		"several networks":        {kOps + " --enable-multi-networking", []string{"--enable-multi-networking"}},
		"several subnets":         {kOps + " --enable-multi-subnet-cluster", []string{"--enable-multi-subnet-cluster"}},
		"another provider":        {"--cloud-provider=external", []string{"must be gce"}},
		"several projects":        {"--enable-multi-project", []string{"--enable-multi-project", "gcelb-controller"}},
		"tenants":                 {"--enable-gke-tenant-controller --controllers=*,gke-tenant", []string{"--enable-gke-tenant-controller", gkeTenantController}},
		"GKE's networks":          {"--controllers=*,gkenetworkparamset", []string{gkeNetworkController}},
		"legacy classes alone":    {"--controllers=*,-service,gke-service", []string{"gke-service cannot run alone"}},
		"legacy classes unserved": {"--controllers=*,gke-service --serve-unclassed=false", []string{"--serve-unclassed"}},
		"routes without a range":  {"--configure-cloud-routes", []string{"--cluster-cidr", "--configure-cloud-routes=false"}},
		"routes by name":          {"--controllers=route", []string{"--cluster-cidr"}},
		"two ranges of a family":  {"--cluster-cidr=10.0.0.0/16,10.1.0.0/16", []string{"one of each family"}},
		"no workers":              {"--concurrent-service-syncs=0", []string{"at least 1"}},
		"a misspelt controller":   {"--controllers=*,-servcie", []string{"servcie"}},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := parse(t, tc.line)
			for _, text := range tc.says {
				if err == nil || !strings.Contains(err.Error(), text) {
					t.Errorf("got %v, want an error with %q", err, text)
				}
			}
		})
	}
}

func TestFlagsReachTheController(t *testing.T) {
	defaults, err := parse(t, "")
	if err != nil {
		t.Fatal(err)
	}
	if !defaults.LoadBalancers.ServeUnclassed || defaults.Controller.Workers != 200 || defaults.manager.Generic.ClientConnection.QPS != 200 {
		t.Errorf("the defaults are %+v, %+v and %+v", defaults.LoadBalancers, defaults.Controller, defaults.manager.Generic.ClientConnection)
	}
	set, err := parse(t, "--concurrent-service-syncs=10 --resync-period=5m --enable-l4-deny-firewall")
	if err != nil {
		t.Fatal(err)
	}
	if set.Controller.Workers != 10 || set.Controller.ResyncPeriod.Minutes() != 5 || !set.LoadBalancers.DenyFirewalls {
		t.Errorf("the options are %+v and %+v", set.LoadBalancers, set.Controller)
	}
}
