package workload

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// args returns the words of the command line, those of a script for "sh -c" included.
func (w Workload) args() []string {
	var args []string
	for _, arg := range slices.Concat(w.container.Command, w.container.Args) {
		if strings.HasPrefix(arg, "-") {
			args = append(args, arg)
		} else {
			args = append(args, strings.Fields(strings.NewReplacer(`"`, "", `'`, "", "\\\n", " ").Replace(arg))...)
		}
	}
	return args
}

// values returns the comma-separated values of one flag.
func (w Workload) values(name string) []string {
	fs := newFlagSet()
	values := fs.StringSlice(name, nil, "")
	_ = fs.Parse(w.args()) // A program that cannot parse its flags does not run.
	return *values
}

// value returns the last value of a flag that takes one, or "".
func (w Workload) value(name string) string {
	fs := newFlagSet()
	value := fs.String(name, "", "")
	_ = fs.Parse(w.args()) // As above.
	return *value
}

func (w Workload) isOn(name string, byDefault bool) bool {
	fs := newFlagSet()
	on := fs.Bool(name, byDefault, "")
	_ = fs.Parse(w.args()) // As above.
	return *on
}

func newFlagSet() *pflag.FlagSet {
	fs := pflag.NewFlagSet("", pflag.ContinueOnError)
	fs.ParseErrorsAllowlist.UnknownFlags = true
	fs.SetOutput(io.Discard)
	fs.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-")) // As the programs do.
	})
	return fs
}

// InheritFlags gives each of flags that the user has not set the value that the controller has for it.
func (w Workload) InheritFlags(flags *pflag.FlagSet) error {
	args := w.args()
	if w.Program == Standalone { // Its default is unlike the others'.
		args = append([]string{"--serve-unclassed=false"}, args...)
	}
	fs := newFlagSet()
	fs.AddFlagSet(flags)
	var errs []error
	err := fs.ParseAll(args, func(flag *pflag.Flag, value string) error {
		if hasVariable(value) && !flag.Changed {
			errs = append(errs, fmt.Errorf("%s has --%s=%.80s, which only its pod can expand; give that flag yourself", w, flag.Name, value))
		} else {
			errs = append(errs, inherit(w, flag, value))
		}
		return nil
	})
	return errors.Join(append(errs, err)...)
}

// hasVariable reports whether the kubelet or a shell fills in part of value.
func hasVariable(value string) bool { return strings.Contains(value, "$") }

func inherit(from fmt.Stringer, flag *pflag.Flag, value string) error {
	if flag.Changed {
		return nil
	}
	if err := trySet(flag, value); err != nil {
		return fmt.Errorf("%s has --%s=%.80s: %w; give that flag yourself", from, flag.Name, value, err)
	}
	return nil
}

// trySet leaves flag as it was if value is bad. pflag's numbers and booleans would become zero.
func trySet(flag *pflag.Flag, value string) error {
	before := flag.Value.String()
	err := flag.Value.Set(value)
	if err != nil {
		_ = flag.Value.Set(before) // It has had that value.
	}
	return err
}

// ServesServices reports whether it is meant to have a pod that runs a service controller.
func (w Workload) ServesServices() bool {
	return w.Wanted > 0 && (w.Program == Standalone || w.runsServiceController())
}

// runsServiceController reports whether a cloud-controller-manager's --controllers has the service controller on.
func (w Workload) runsServiceController() bool {
	return w.runs("service", "service-lb-controller")
}

// KeepsRoutes reports whether gcelb-ccm, given this command line, keeps routes to pods.
func (w Workload) KeepsRoutes() bool {
	return w.isOn("configure-cloud-routes", true) && len(w.values("cluster-cidr")) > 0 && w.runs("route", "node-route-controller")
}

// runs reports whether --controllers has a controller on, by either of its names.
func (w Workload) runs(alias, name string) bool {
	controllers := w.values("controllers")
	has := func(prefix string) bool {
		return slices.Contains(controllers, prefix+alias) || slices.Contains(controllers, prefix+name)
	}
	return has("") || (len(controllers) == 0 || slices.Contains(controllers, "*")) && !has("-")
}
