package deploy

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gcelb/gcelb/test/lab"
)

var (
	// flagLine is how pflag prints a flag: its short form, name, type and usage.
	flagLine    = regexp.MustCompile(`^ +(-\w, )?(--\S+(?: \S+)?) {2,}(\S.*)$`)
	flagDefault = regexp.MustCompile(`^(.*) \(default ("[^"]*"|\S+)\)$`)
	// cellText keeps text from being taken for Markdown.
	cellText = strings.NewReplacer("|", `\|`, "*", `\*`, "<", "&lt;", `\`, `\\`)
)

func TestFlagReferenceIsCurrent(t *testing.T) {
	t.Parallel()
	help := func(program string) string { return run(t, exec.Command(filepath.Join(bin, program), "--help")) }
	_, ownCCMFlags, found := strings.Cut(help(lab.CCM), "\nLoad balancer flags:\n")
	if !found {
		t.Fatal("gcelb-ccm --help has no section for load balancers")
	}
	controller, ccm, proxy := flagRows(t, help(lab.Controller)), flagRows(t, ownCCMFlags), flagRows(t, help(lab.NodeProxy))
	withCCM, withProxy := takeShared(&controller, &ccm), takeShared(&controller, &proxy)
	generated(t, "docs/flags.md", "docs", "# Flags\n\n"+
		"`make docs` generates this page from the programs' `--help`. The operator's tool has [its own page](cli.md).\n\n"+
		"## gcelb-controller and gcelb-ccm\n\n"+flagTable(withCCM)+
		"\n## gcelb-controller\n\n"+flagTable(controller)+
		"\n## gcelb-ccm\n\n"+
		"It also has the flags of every cloud-controller-manager, which `gcelb-ccm --help` lists.\n\n"+flagTable(ccm)+
		"\n## gcelb-nodeproxy\n\n"+flagTable(proxy)+
		"\n## gcelb-controller and gcelb-nodeproxy\n\n"+flagTable(withProxy))
}

// takeShared removes the rows that both programs have, and returns them.
func takeShared(a, b *[]string) []string {
	shared := slices.DeleteFunc(slices.Clone(*a), func(row string) bool { return !slices.Contains(*b, row) })
	isShared := func(row string) bool { return slices.Contains(shared, row) }
	*a, *b = slices.DeleteFunc(*a, isShared), slices.DeleteFunc(*b, isShared)
	return shared
}

func flagTable(rows []string) string {
	return "| Flag | Default | Meaning |\n|---|---|---|\n" + strings.Join(rows, "")
}

func flagRows(t *testing.T, help string) (rows []string) {
	t.Helper()
	for _, f := range flagsIn(t, help) {
		if f.value != "" {
			f.value = "`" + f.value + "`"
		}
		rows = append(rows, fmt.Sprintf("| `%s` | %s | %s |\n", strings.ReplaceAll(f.name, "|", `\|`), f.value, cellText.Replace(f.usage)))
	}
	return rows
}

// flagHelp is what --help says of a flag. Its name is followed by its type, and value is its default.
type flagHelp struct{ short, name, value, usage string }

func flagsIn(t *testing.T, help string) (flags []flagHelp) {
	t.Helper()
	// A usage that has several lines goes on further to the right than any flag begins.
	help = regexp.MustCompile(`\n {10,}`).ReplaceAllString(help, "   ")
	for line := range strings.SplitSeq(help, "\n") {
		parts := flagLine.FindStringSubmatch(line)
		if parts == nil {
			if strings.HasPrefix(strings.TrimSpace(line), "-") && strings.HasPrefix(line, " ") {
				t.Errorf("cannot read this line of --help: %s", line)
			}
			continue
		}
		f := flagHelp{short: parts[1], name: parts[2], usage: strings.Join(strings.Fields(parts[3]), " ")}
		if split := flagDefault.FindStringSubmatch(f.usage); split != nil {
			f.usage, f.value = split[1], strings.Trim(split[2], `"`)
		}
		flags = append(flags, f)
	}
	return flags
}
