package l4_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/gcelb/gcelb/gce/internal/l4"
	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/nodes"
	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
)

var update = flag.Bool("update", false, "Rewrite the plan and model sections of the files in testdata/plans.")

// TestPlans runs the planner on each file in testdata/plans. See the README there for their sections.
func TestPlans(t *testing.T) {
	paths, err := filepath.Glob("testdata/plans/*.txtar")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no case: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txtar"), func(t *testing.T) {
			archive, err := txtar.ParseFile(path)
			must(t, err)
			c := planCase{t, archive}
			got := c.run()
			if !slices.ContainsFunc(archive.Files, func(f txtar.File) bool { return f.Name == "plan" }) {
				t.Fatal("the file has no plan section")
			}
			for i, file := range archive.Files {
				text, isGolden := got[file.Name]
				if isGolden && *update {
					archive.Files[i].Data = []byte(text)
				} else if diff := gocmp.Diff(string(file.Data), text); isGolden && diff != "" {
					t.Errorf("%s (-want +got):\n%s", file.Name, diff)
				}
			}
			if *update {
				must(t, os.WriteFile(path, txtar.Format(archive), 0o644))
			}
		})
	}
}

// shorthands are replaced in what a case gives, and the first three are put back in what it expects.
var shorthands = []string{
	"$LB", "a" + strings.Repeat("1", 31),
	"$OTHER", "a" + strings.Repeat("2", 31),
	"$OLD", "a" + strings.Repeat("3", 31),
	"$REGION", "projects/p/regions/r",
	"$GLOBAL", "projects/p/global",
	"$ZONE", "projects/p/zones/z",
	"$UPSTREAMS", `'{"kubernetes.io/service-name":"default/web"}'`,
	"$OURS", `'{"kubernetes.io/service-name":"default/web","gcelb.io/cluster-id":"c"}'`,
	"$SHARED", `'{"gcelb.io/cluster-id":"c"}'`,
}

type planCase struct {
	*testing.T
	archive *txtar.Archive
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (c planCase) section(name string) string {
	for _, file := range c.archive.Files {
		if file.Name == name {
			return strings.NewReplacer(shorthands...).Replace(string(file.Data))
		}
	}
	return ""
}

// decode reads a section over the defaults in into, and reports whether the case has it.
func decode[T any](c planCase, name string, into *T) bool {
	text := c.section(name)
	must(c.T, yaml.UnmarshalStrict([]byte(text), into))
	return text != ""
}

func (c planCase) run() map[string]string {
	cluster := &l4.Cluster{
		ID: "c", Project: "p", Region: "r", DefaultSubnet: "s", ManageFirewalls: true, DefaultBackend: spec.Classic,
		Network:     resource.ParseRef("projects/p/global/networks/n"),
		ProbeRanges: []netip.Prefix{netip.MustParsePrefix("35.191.0.0/16")},
	}
	decode(c, "cluster", cluster)
	in := plan.Input{
		State: c.state(), Nodes: c.nodes(), Claims: plan.NewClaims(),
		Subnets: []resource.Subnet{{
			Ref: cluster.Collection(resource.Subnetwork, "").Ref("s"), IPv4: netip.MustParsePrefix("10.0.0.0/24"),
			IPv6: netip.MustParsePrefix("2001:db8::/64"), IPv6Access: "EXTERNAL",
		}},
	}
	service := &v1.Service{}
	service.Namespace, service.Name, service.UID = "default", "web", "11111111-1111-1111-1111-111111111111"
	decode(c, "service", service)
	planner := cluster.ForService(service, spec.Defaults{})
	if service.DeletionTimestamp != nil {
		planner = cluster.ForRemoval(service, spec.Defaults{})
	} else { // As when the controller starts.
		in.Claims.Set(planner.Owner(), planner.HeldPorts().Plan(in).Claim)
	}
	if other := (v1.Service{}); decode(c, "other service", &other) {
		other.UID = "22222222-2222-2222-2222-222222222222"
		neighbor := cluster.ForService(&other, spec.Defaults{})
		in.Claims.Set(neighbor.Owner(), neighbor.HeldPorts().Plan(in).Claim)
		for _, p := range []plan.Planner{neighbor, planner, neighbor} {
			in.Claims.Set(p.Owner(), p.Plan(in).Claim)
		}
	}
	for _, predecessor := range planner.FindPredecessors(in) {
		planner.Predecessors = append(planner.Predecessors, predecessor.Name)
	}
	decode(c, "nodes only", &planner.NodesOnly)
	rejected := map[string]diag.Code{}
	if decode(c, "rejected", &rejected) {
		for _, step := range planner.Plan(in).Steps {
			if code, ok := rejected[step.Write.String()]; ok {
				in.Rejected = append(in.Rejected, plan.Rejection{Write: step.Write, Code: code})
			}
		}
	}
	p := planner.Plan(in)
	if errors.Is(p.Refusal, plan.ErrCycle) {
		c.Fatal(p.Refusal)
	}
	model, err := yaml.Marshal(planner.Model)
	must(c.T, err)
	shorten := strings.NewReplacer(shorthands[1], shorthands[0], shorthands[3], shorthands[2], shorthands[5], shorthands[4])
	return map[string]string{"plan": shorten.Replace(describe(p, planner.Status)), "model": shorten.Replace(string(model))}
}

func (c planCase) nodes() *nodes.Set {
	given := map[string]labels.Set{}
	if !decode(c, "nodes", &given) {
		given["z/vm"] = nil
	}
	set := &nodes.Set{Tags: []string{"node"}, Subnets: []string{"s"}}
	for _, id := range sets.List(sets.KeySet(given)) {
		zone, name, _ := strings.Cut(id, "/")
		set.Nodes = append(set.Nodes, nodes.Node{Name: name, Labels: given[id], VM: resource.VM{Zone: zone, Name: name}, Subnet: "s"})
	}
	set.Shared = set.Nodes
	return set
}

// state merges the named files of testdata/states, and then the case's own resources.
func (c planCase) state() *resource.State {
	var layers []string
	for name := range strings.FieldsSeq(c.section("states")) {
		text, err := os.ReadFile(filepath.Join("testdata", "states", name+".yaml"))
		must(c.T, err)
		layers = append(layers, strings.NewReplacer(shorthands...).Replace(string(text)))
	}
	merged := []byte("{}")
	for _, layer := range append(layers, cmp.Or(c.section("existing"), "{}")) {
		patch, err := yaml.YAMLToJSON([]byte(layer))
		must(c.T, err)
		merged, err = jsonpatch.MergePatch(merged, patch)
		must(c.T, err)
	}
	var resources map[string]json.RawMessage
	must(c.T, json.Unmarshal(merged, &resources))
	state := resource.NewState()
	for url, fields := range resources {
		state.Put(c.object(resource.ParseRef(url), fields))
	}
	return state
}

var bodyFields = map[resource.Kind]string{
	resource.ForwardingRule: "forwardingRule", resource.Address: "address", resource.TargetPool: "targetPool",
	resource.BackendService: "backendService", resource.InstanceGroup: "instanceGroup", resource.EndpointGroup: "endpointGroup",
	resource.HTTPHealthCheck: "httpHealthCheck", resource.HealthCheck: "healthCheck", resource.RegionHealthCheck: "healthCheck",
	resource.Firewall: "firewall",
}

func (c planCase) object(ref resource.Ref, fields []byte) *resource.Object {
	fields, err := jsonpatch.MergePatch(fields, fmt.Appendf(nil, `{"name": %q}`, ref.Name))
	must(c.T, err)
	var body resource.Body
	must(c.T, json.Unmarshal(fmt.Appendf(nil, `{%q: %s}`, bodyFields[ref.Kind], fields), &body))
	o := resource.NewObject(ref.Collection, body)
	if ref.Kind.IsGroup() {
		var group struct{ Members []string }
		must(c.T, json.Unmarshal(fields, &group))
		o.Members = sets.New[resource.VM]()
		for _, name := range group.Members {
			o.Members.Insert(resource.VM{Zone: ref.Location, Name: name})
		}
	}
	return o
}

// describe gives each step with the earliest round in which it can run, and then all else that the plan says.
func describe(p plan.Plan, status l4.Status) string {
	var lines []string
	for step, round := range p.Steps.Rounds() {
		line := fmt.Sprintf("%d %s", round, step)
		if step.Announcement.Code != "" {
			line += fmt.Sprintf("\n    %s: %s", step.Announcement.Code, step.Announcement)
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	for _, command := range p.Commands {
		lines = append(lines, "command: "+command)
	}
	for _, err := range []error{p.Refusal, status.Waiting} {
		if err != nil {
			lines = append(lines, fmt.Sprintf("%s: %v", diag.CodeOf(err), err))
		}
	}
	for _, d := range p.Diagnostics {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s", d.Severity, d.Code))+": "+d.String())
	}
	for _, ip := range slices.SortedFunc(maps.Keys(p.Claim.Ports), netip.Addr.Compare) {
		lines = append(lines, fmt.Sprintf("claims %s %s", ip, p.Claim.Ports[ip].Has))
	}
	lines = append(lines, fmt.Sprintf("serving: %t, addresses: %s", status.Serving, status.Addresses))
	return strings.Join(lines, "\n") + "\n"
}
