package workload

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/flags"
)

func TestControllersAreRecognised(t *testing.T) {
	type words = []string
	for name, tc := range map[string]struct {
		container v1.Container
		program   Program
		services  bool
	}{
		"by image":      {v1.Container{Image: "registry.example:5000/gcelb-controller:v1@sha256:0"}, Standalone, true},
		"swapped image": {v1.Container{Image: "gcelb-ccm", Command: words{"/cloud-controller-manager", "--cloud-provider=gce"}}, CCM, true},
		"service off":   {v1.Container{Image: "ccm", Args: words{"--cloud-provider", "gce", "--controllers=*,-service"}}, Foreign, false},
		"named only":    {v1.Container{Image: "ccm", Args: words{"--cloud-provider=gce", "--controllers=route"}}, Foreign, false},
		"in a script":   {v1.Container{Image: "ccm", Command: words{"sh", "-c", "exec ccm \\\n --cloud-provider=gce --controllers='*,-nodeipam'"}}, Foreign, true},
		"autoscaler":    {v1.Container{Image: "cluster-autoscaler:v1", Args: words{"--cloud-provider=gce"}}, "", true},
		"another cloud": {v1.Container{Image: "ccm", Args: words{"--cloud-provider=aws"}}, "", true},
	} {
		w := Workload{container: tc.container}
		if program, services := w.identify(), w.runsServiceController(); program != tc.program || services != tc.services {
			t.Errorf("%s: it is %q and serves Services: %t; want %q and %t", name, program, services, tc.program, tc.services)
		}
	}
}

func TestWhoKeepsRoutes(t *testing.T) {
	for args, want := range map[string]bool{
		"":                          false,
		"--cluster-cidr=10.0.0.0/8": true,
		"--configure-cloud-routes --cluster-cidr 10.0.0.0/8":       true,
		"--cluster-cidr=10.0.0.0/8 --configure-cloud-routes=false": false,
		"--cluster-cidr=10.0.0.0/8 --controllers=*,-route":         false,
	} {
		if got := (Workload{container: v1.Container{Args: strings.Fields(args)}}).KeepsRoutes(); got != want {
			t.Errorf("with %q it keeps routes: %t", args, got)
		}
	}
}

func TestAVariableIsNotTakenForTheValueOfAFlag(t *testing.T) {
	options, fs := flags.DefaultLoadBalancers(), pflag.NewFlagSet("", pflag.ContinueOnError)
	options.AddFlags(fs)
	w := Workload{container: v1.Container{Args: []string{"--load-balancer-class=$(CLASS)"}}}
	if err := w.InheritFlags(fs); err == nil || options.Class != flags.DefaultLoadBalancers().Class {
		t.Errorf("the class is %q, and the error is %v", options.Class, err)
	}
	if err := errors.Join(fs.Set("load-balancer-class", "example.com/lb"), w.InheritFlags(fs)); err != nil {
		t.Errorf("although the user has given the flag: %v", err)
	}
}

func TestTheUsersFlagsGoBeforeTheControllers(t *testing.T) {
	options, fs := flags.DefaultLoadBalancers(), pflag.NewFlagSet("", pflag.ContinueOnError)
	options.AddFlags(fs)
	if err := fs.Parse([]string{"--default-backend=classic"}); err != nil {
		t.Fatal(err)
	}
	w := Workload{Program: Standalone, container: v1.Container{Args: []string{
		"--leader-elect", "--enable-l4-deny-firewall", "-v", "2", "--default-backend=neg", "--default-port-change", "recreate",
	}}}
	if err := w.InheritFlags(fs); err != nil {
		t.Fatal(err)
	}
	if options.ServeUnclassed || !options.DenyFirewalls || options.DefaultBackend != flags.ClassicBackend || options.DefaultPortChange != flags.RecreatePortChange {
		t.Errorf("the options are %+v", options)
	}
}
