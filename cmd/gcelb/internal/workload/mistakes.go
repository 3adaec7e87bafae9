package workload

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/pflag"

	"github.com/gcelb/gcelb/flags"
)

// maxTypos is the largest edit distance at which a flag counts as a misspelling of a known one.
const maxTypos = 2

// commonFlags are the controllers' other flags that installations set by hand.
var commonFlags = []string{
	"kubeconfig", "cloud-config", "cloud-provider", "leader-elect", "controllers", "cluster-cidr", "cluster-name",
	"configure-cloud-routes", "allocate-node-cidrs", "shutdown-grace-period", "metrics-bind-address", "health-bind-address",
}

// Mistake is something in a controller's command line that keeps it from starting.
type Mistake struct{ Finding, Fix string }

// Mistakes finds bad values of gcelb's own flags, and names that are nearly those of flags. It cannot call
// any other name wrong, since the controller may be newer than this program. LastFailure shows what became of those.
func (w Workload) Mistakes() []Mistake {
	options, controller := flags.DefaultLoadBalancers(), flags.DefaultController()
	fs := newFlagSet()
	options.AddFlags(fs)
	controller.AddFlags(fs)
	known := slices.Clone(commonFlags)
	fs.VisitAll(func(flag *pflag.Flag) { known = append(known, flag.Name) })

	var mistakes []Mistake
	for _, arg := range w.args() {
		name, _, _ := strings.Cut(strings.ReplaceAll(arg, "_", "-"), "=")
		name, isFlag := strings.CutPrefix(name, "--")
		near := slices.IndexFunc(known, func(k string) bool { return levenshtein.ComputeDistance(strings.ToLower(name), k) <= maxTypos })
		if isFlag && near >= 0 && !slices.Contains(known, name) {
			mistakes = append(mistakes, Mistake{fmt.Sprintf("%s has --%s, which is not a flag", w, name), "write --" + known[near]})
		}
	}
	_ = fs.ParseAll(w.args(), func(flag *pflag.Flag, value string) error { // Only a last flag that lacks its value fails.
		if hasVariable(value) {
			return nil
		}
		if err := trySet(flag, value); err != nil {
			mistakes = append(mistakes, Mistake{fmt.Sprintf("%s has --%s=%.80s: %v", w, flag.Name, value, err), "correct it"})
		}
		return nil
	})
	for _, err := range []error{options.Validate(), controller.Validate()} {
		if err != nil {
			mistakes = append(mistakes, Mistake{fmt.Sprintf("in %s, %v", w, err), "correct it"})
		}
	}
	return mistakes
}
