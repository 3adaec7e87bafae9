package deploy

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/test/lab"
)

// recorded returns the lines of one of the first release's lists.
func recorded(t *testing.T, file string) []string {
	t.Helper()
	return strings.Split(strings.TrimSpace(readFile(t, released, file)), "\n")
}

func checkStillThere(t *testing.T, file string, current sets.Set[string]) {
	t.Helper()
	for _, line := range recorded(t, file) {
		if !current.Has(line) {
			t.Errorf("users may depend on this line of %s, which no longer holds: %s", file, line)
		}
	}
}

func TestAReleasedGoProgramCompiles(t *testing.T) {
	t.Parallel()
	run(t, exec.Command("go", "build", "./"+released+"/program"))
}

func TestReleasedFlagsKeepTheirFormsAndDefaults(t *testing.T) {
	t.Parallel()
	commands, current := sets.New[string](), sets.New[string]()
	for _, line := range recorded(t, "flags.txt") {
		command, _, _ := strings.Cut(line, ": ")
		commands.Insert(command)
	}
	for command := range commands {
		words := strings.Fields(command)
		for _, f := range flagsIn(t, run(t, exec.Command(filepath.Join(bin, words[0]), words[1:]...))) {
			switch {
			case f.name == "--root-hnsendpoint-name string" && f.value == "":
				f.value = "cbr0" // The proxy now looks for that one among others.
			case f.name == "--version version[=true]":
				f.name = "--version" // The framework's takes more values than true and false.
			}
			current.Insert(strings.TrimSuffix(fmt.Sprintf("%s: %s%s = %s", command, f.short, f.name, f.value), " = "))
		}
	}
	checkStillThere(t, "flags.txt", current)

	// These of kube-proxy's are hidden, and have no effect.
	run(t, exec.Command(filepath.Join(bin, lab.NodeProxy),
		"--boot-id-file=a", "--config-sync-period=1m", "--feature-gates=A=true", "--iptables-localhost-nodeports",
		"--ipvs-exclude-cidrs=10.0.0.0/8", "--ipvs-min-sync-period=1s", "--ipvs-scheduler=rr", "--ipvs-strict-arp",
		"--ipvs-sync-period=1s", "--ipvs-tcp-timeout=1s", "--ipvs-tcpfin-timeout=1s", "--ipvs-udp-timeout=1s",
		"--machine-id-file=a", "--show-hidden-metrics-for-version=1.33", "--help"))
}

func TestReleasedMetricsKeepTheirTypesAndLabels(t *testing.T) {
	t.Parallel()
	current := sets.New[string]()
	for program, table := range map[string]string{
		"controller": metricTable(t, "controller", "gce"), "nodeproxy": metricTable(t, "nodeproxy"),
	} {
		for row := range strings.Lines(strings.ReplaceAll(table, "`", "")) {
			nameTypeAndLabels := strings.Join(strings.Split(row, "|")[1:4], " ")
			current.Insert(program + ": " + strings.Join(strings.Fields(nameTypeAndLabels), " "))
		}
	}
	checkStillThere(t, "metrics.txt", current)
}

func TestReleasedReasonsAndAlertsRemain(t *testing.T) {
	t.Parallel()
	current := sets.New(regexp.MustCompile(`alert: \w+`).FindAllString(readFile(t, root, "deploy/monitoring/alerts.yaml"), -1)...)
	// A test in test/docs holds the first cells of this page's tables to the reasons in the code.
	for _, cell := range regexp.MustCompile("(?m)^\\| `[^|]+").FindAllString(readFile(t, root, "docs/troubleshooting.md"), -1) {
		for _, word := range regexp.MustCompile(`\w+`).FindAllString(cell, -1) {
			current.Insert("reason: " + word)
		}
	}
	checkStillThere(t, "names.txt", current)
}

func TestReleasedJSONFieldsKeepTheirPlacesAndTypes(t *testing.T) {
	t.Parallel()
	current := sets.New[string]()
	addFields(current, "doctor: .items", reflect.TypeFor[[]admin.Check]())
	addFields(current, "gc: ", reflect.TypeFor[admin.Garbage]())
	addFields(current, "plan: ", reflect.TypeFor[admin.Plans]())
	addFields(current, "status: ", reflect.TypeFor[admin.Statuses]())
	checkStillThere(t, "json.txt", current)
}

// addFields adds the strings and numbers that a value of type of has in JSON, each with its path.
func addFields(fields sets.Set[string], path string, of reflect.Type) {
	switch of.Kind() {
	case reflect.String:
		fields.Insert(path + " string")
	case reflect.Int, reflect.Int32, reflect.Int64:
		fields.Insert(path + " number")
	case reflect.Slice:
		addFields(fields, path+"[]", of.Elem())
	case reflect.Struct:
		for field := range of.Fields() {
			switch name, mayOmit, _ := strings.Cut(field.Tag.Get("json"), ","); {
			case field.Anonymous && name == "":
				addFields(fields, path, field.Type)
			case mayOmit != "":
				addFields(fields, path+"."+name+"?", field.Type)
			case name != "":
				addFields(fields, path+"."+name, field.Type)
			}
		}
	default:
	}
}
