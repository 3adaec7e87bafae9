package gce_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"golang.org/x/oauth2"
	computev1 "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/flags"
	"github.com/gcelb/gcelb/gce/internal/compute"
	"github.com/gcelb/gcelb/gce/internal/resource"
	ct "github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/proof"
)

// A mistake that gcelb and the simulator share passes every other test. These hold both to
// Google's own description of the API.

// discovery is what they read of that description.
type discovery struct {
	Schemas   map[string]*apiSchema
	Resources map[string]struct{ Methods map[string]apiMethod }
}

type apiMethod struct {
	HTTPMethod, Path  string
	Parameters        map[string]*apiSchema
	Request, Response *apiSchema
}

type apiSchema struct {
	Ref                  string `json:"$ref"`
	Description          string
	ReadOnly, Deprecated bool
	Enum                 []string
	Annotations          struct{ Required []string }
	Properties           map[string]*apiSchema
	// Items are those of a list, and AdditionalProperties the values of a map.
	Items, AdditionalProperties *apiSchema
}

var loadDiscovery = sync.OnceValues(func() (d discovery, err error) {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "google.golang.org/api").Output()
	if err != nil {
		return d, fmt.Errorf("finding module google.golang.org/api: %w", err)
	}
	text, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "compute", "v1", "compute-api.json"))
	if err == nil {
		err = json.Unmarshal(text, &d)
	}
	return d, err
})

func mustLoadDiscovery(t *testing.T) discovery {
	t.Helper()
	d, err := loadDiscovery()
	if err != nil {
		t.Fatal(err)
	}
	return d
}

// element returns the schema of s or, if s is a list, of its items.
func (d discovery) element(s *apiSchema) *apiSchema {
	s = cmp.Or(s.Items, s)
	return cmp.Or(d.Schemas[s.Ref], s)
}

// bodyFaults says what is wrong with the value at path in the body of a call to method.
func (d discovery) bodyFaults(method, path string, value any, s *apiSchema) (faults []string) {
	switch {
	case s == nil:
		return []string{path + " does not exist"}
	case method == "instanceGroups.insert" && path == "body.network":
		// The document calls it output only, but Terraform and Cluster API send it, and recorded traffic shows
		// Compute Engine accepting it. If it is ignored, the group is filled first.
	case s.ReadOnly || s.Deprecated || strings.Contains(strings.ToLower(s.Description), "[output only]"):
		return []string{path + " is deprecated or output only"}
	}
	s = d.element(s)
	switch value := value.(type) {
	case string:
		if s.Enum != nil && !slices.Contains(s.Enum, value) {
			faults = append(faults, fmt.Sprintf("%s cannot be %q", path, value))
		}
	case []any:
		for _, item := range value {
			faults = append(faults, d.bodyFaults(method, path, item, s)...)
		}
	case map[string]any:
		for name, child := range value {
			faults = append(faults, d.bodyFaults(method, path+"."+name, child, cmp.Or(s.Properties[name], s.AdditionalProperties))...)
		}
		for name, field := range s.Properties {
			if value[name] == nil && slices.Contains(field.Annotations.Required, "compute."+method) {
				faults = append(faults, path+"."+name+" is required")
			}
		}
	}
	return faults
}

var maskToken = regexp.MustCompile(`\w+|[(),]`)

// maskFaults returns the names in a mask, such as "a,b(c/d)", that the reply does not have.
func (d discovery) maskFaults(mask string, reply *apiSchema) []string {
	at := reply
	enclosing := []*apiSchema{reply}
	for _, token := range maskToken.FindAllString(mask, -1) {
		switch token {
		case "(":
			enclosing = append(enclosing, at)
		case ")":
			enclosing = enclosing[:len(enclosing)-1]
		case ",":
			at = enclosing[len(enclosing)-1]
		default:
			if at = d.element(at).Properties[token]; at == nil {
				return []string{"the reply has no field " + token}
			}
		}
	}
	return nil
}

func (d discovery) callFaults(call gcesim.Call) []string {
	collection, verb, _ := strings.Cut(call.Method, ".")
	method, known := d.Resources[collection].Methods[verb]
	if !known {
		return []string{"there is no such method"}
	}
	faults := d.maskFaults(call.Fields, method.Response)
	if takes := method.Parameters["requestId"] != nil; takes != (call.RequestID != "") {
		faults = append(faults, fmt.Sprintf("taking a request ID is %t", takes))
	}
	var body any
	if json.Unmarshal([]byte(call.Body), &body) == nil {
		faults = append(faults, d.bodyFaults(call.Method, "body", body, method.Request)...)
	}
	return faults
}

func TestCallsFitTheDiscoveryDocument(t *testing.T) {
	t.Parallel()
	d, faults := mustLoadDiscovery(t), sets.New[string]()
	r := newRoutedCluster(t, ct.Options{})
	r.mustCreate("prod", routedPods)
	calls := r.Sim.Calls()
	synctest.Test(t, func(t *testing.T) {
		calls = append(calls, everyKindOfCall(watched{World: proof.New(t, proof.Options{}), T: t})...)
	})
	synctest.Test(t, func(t *testing.T) {
		options := proof.Options{AliasRanges: true, Flags: func(f *flags.LoadBalancers) { f.ServeNEGs, f.DenyFirewalls = true, true }}
		calls = append(calls, callsOfOptionalFeatures(watched{World: proof.New(t, options), T: t})...)
	})
	// Only a planner gives a write its body, so each write has to occur above.
	for _, call := range everyCallOfTheClient(t) {
		switch {
		case call.Type != gcesim.Write || strings.HasSuffix(call.Method, ".delete"):
			calls = append(calls, call)
		case !slices.ContainsFunc(calls, func(made gcesim.Call) bool { return made.Method == call.Method }):
			faults.Insert(call.Method + ": no load balancer of this test needs it, so its body is not checked")
		}
	}
	for _, call := range calls {
		for _, fault := range d.callFaults(call) {
			faults.Insert(call.Method + ": " + fault)
		}
	}
	for _, fault := range sets.List(faults) {
		t.Error(fault)
	}
}

// everyCallOfTheClient makes each request once. The resources do not exist, so the replies are of no interest.
func everyCallOfTheClient(t *testing.T) []gcesim.Call {
	ctx, config := t.Context(), gcesim.DefaultConfig()
	sim := gcesim.New(config)
	server := httptest.NewServer(sim)
	defer server.Close()
	defer sim.Close()
	client, err := compute.New(ctx, compute.Options{
		Endpoint: server.URL + gcesim.ComputePath, RequestsPerMinute: 1000, MaxOperations: 10,
		TokenSource: oauth2.StaticTokenSource(&oauth2.Token{AccessToken: sim.Token()}),
	})
	if err != nil {
		t.Fatal(err)
	}
	project, region, zone := config.Project, config.Region, config.Region+"-a"
	locations := map[resource.Scope]string{resource.Global: "", resource.Regional: region, resource.Zonal: zone}
	refOf := func(kind resource.Kind) resource.Ref {
		return resource.Collection{Kind: kind, Project: project, Location: locations[kind.Scope()]}.Ref("absent")
	}
	for _, kind := range resource.Kinds() {
		ref := refOf(kind)
		_, _ = client.Get(ctx, ref)
		_, _ = client.List(ctx, ref.Collection, "a.*")
		_, _ = client.Members(ctx, ref)
		_, _ = client.Draining(ctx, ref)
		for verb := range ref.Calls(sim.Console()).Writes {
			_ = client.Apply(ctx, resource.Write{Verb: verb, Ref: ref})
		}
	}
	clearing := resource.Body{BackendService: &computev1.BackendService{NullFields: []string{"LocalityLbPolicy"}}}
	_ = client.Apply(ctx, resource.Write{Verb: resource.Update, Ref: refOf(resource.BackendService), Body: clearing})
	for scope, location := range locations {
		_, _ = client.Running(ctx, project, scope, location)
	}
	_, _ = client.Probes(ctx, refOf(resource.TargetPool), refOf(resource.Instance))
	_, _ = client.Probes(ctx, refOf(resource.BackendService), refOf(resource.InstanceGroup))
	_, _ = client.EndpointHealth(ctx, refOf(resource.EndpointGroup))
	_, _ = client.Instance(ctx, refOf(resource.Instance))
	_, _ = client.InstanceStates(ctx, project, zone)
	_, _ = client.RunningInstances(ctx, project, zone)
	_, _ = client.ProjectID(ctx, "1")
	_, _ = client.Quotas(ctx, project, "")
	_, _ = client.Quotas(ctx, project, region)
	if len(sim.Calls(gcesim.Write)) == 0 {
		t.Fatal("no write reached the simulator")
	}
	return sim.Calls()
}

// callsOfOptionalFeatures has a Service of each feature that needs a flag, or a firewall rule of its own kind.
func callsOfOptionalFeatures(w watched) []gcesim.Call {
	w.Create("pods", proof.Exposed(80))
	w.Create("nodes", proof.Exposed(80), ct.Annotation(proof.NEGEndpointsKey, "nodes"))
	for _, service := range []string{"pods", "nodes"} {
		w.RunPods(service, proof.Pods("a1", "b1")...)
	}
	w.Start()
	w.add("web", ct.NEG, dualStack, ct.Annotation("gcelb.io/allow-l7-proxies", "true"))
	w.RunPods("pods", proof.Pods("a1")...)
	w.Settle()
	for _, verb := range []string{"attachNetworkEndpoints", "detachNetworkEndpoints"} {
		withPort := func(c gcesim.Call) bool {
			return strings.HasSuffix(c.Method, verb) && strings.Contains(c.Body, `"port"`)
		}
		if !slices.ContainsFunc(w.Sim.Calls(), withPort) {
			w.Errorf("no call of %s had a port", verb)
		}
	}
	return w.Sim.Calls()
}

// everyKindOfCall takes load balancers through each setting that has a field, and returns the calls.
func everyKindOfCall(w watched) []gcesim.Call {
	w.Start()
	tuned := ct.Annotation("gcelb.io/health-check-interval", "2s")
	draining := ct.Annotation("gcelb.io/draining-timeout", "0s")
	closeBy := func(s *v1.Service) { s.Spec.TrafficDistribution = new(v1.ServiceTrafficDistributionPreferSameZone) }
	var services []string
	for name, edits := range map[string][]ct.Edit{
		"pool":     {ct.Annotation("gcelb.io/labels", "team=shop"), ct.Local, tuned, ct.Sources("192.0.2.0/24"), ct.ClientIP},
		"external": {ct.Local, ct.NEG, dualStack, tuned, weighted, draining, ct.Without("networking.gke.io/weighted-load-balancing")},
		"settings": {armored, ct.NEG, logging("0.5"), trackUDP("true"), alsoUDP, logging("off"), policy("none")},
		"groups":   {ct.Internal, ct.Local, tuned, ct.Annotation("networking.gke.io/internal-load-balancer-allow-global-access", "true"), ct.TCP(1, 2, 3, 4, 5, 6)},
		"internal": {ct.Internal, ct.NEG, ct.Annotation("networking.gke.io/load-balancer-subnet", "inner"), dualStack, closeBy,
			ct.Local, weighted, ct.Without(proof.WeightedKey)},
	} {
		w.add(name, edits[0])
		for _, edit := range edits[1:] {
			w.change(name, edit)
		}
		services = append(services, name)
	}
	w.AddNode("a3")
	w.RemoveNode("a1")
	w.Settle()
	w.remove(services...)
	return w.Sim.Calls()
}

var pathParameter = regexp.MustCompile(`\{[^}]+\}`)

func TestSimulatorRoutesAsTheDiscoveryDocumentDoes(t *testing.T) {
	t.Parallel()
	sim, served := gcesim.New(gcesim.DefaultConfig()), 0
	defer sim.Close()
	for collection, described := range mustLoadDiscovery(t).Resources {
		for verb, method := range described.Methods {
			sim.ResetCalls()
			path := gcesim.ComputePath + pathParameter.ReplaceAllString(method.Path, "x")
			sim.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), method.HTTPMethod, path, nil))
			call := sim.Calls()[0]
			if call.Status == http.StatusNotImplemented {
				continue
			}
			served++
			if isWrite := method.Parameters["requestId"] != nil; call.Method != collection+"."+verb || isWrite != (call.Type == gcesim.Write) {
				t.Errorf("%s.%s is taken for the %s %s", collection, verb, call.Type, call.Method)
			}
		}
	}
	if served == 0 {
		t.Error("the simulator serves no method of the document")
	}
}
