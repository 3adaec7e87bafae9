package manifest

import (
	"maps"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const web = "apiVersion: v1\nkind: Service\nmetadata:\n  name: web\nspec:\n  type: LoadBalancer\n  ports: [{port: 8080}]\n"

func TestReadTakesFilesAsPeopleSaveThem(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(web)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"byte-order mark and CRLF": "\ufeff" + strings.ReplaceAll("---\n"+web+"---\n", "\n", "\r\n"),
		"UTF-16":                   utf16,
		"among other documents":    "# Source: chart\n---\nkind: Deployment\n---\napiVersion: serving.knative.dev/v1\nkind: Service\n---\n" + web,
		"JSON objects in a row":    `{"kind": "Pod"}` + "\n" + `{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}`,
		"JSON with escapes":        `{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "annotations": {"a\/b": "\ud83d\ude00"}}}`,
		"YAML in flow style":       "{apiVersion: v1, kind: Service, metadata: {name: web}}\n---\n{kind: Pod}\n",
		"a whole number as 80.0":   `{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"ports": [{"port": 80.0}]}}`,
		"the API server's list":    `{"apiVersion": "v1", "kind": "ServiceList", "items": [{"metadata": {"name": "web"}}]}`,
		"JSON list":                `{"kind": "List", "items": [{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}]}`,
	} {
		if got, err := Read(strings.NewReader(text)); err != nil || len(got) != 1 || got[0].Name != "web" {
			t.Errorf("%s: got %d Services and error %v, want web", name, len(got), err)
		}
	}
}

func TestReadNamesMistakes(t *testing.T) {
	for text, want := range map[string]string{
		web + "---\n" + web + "  loadBalancerSourceRange: []": `document 2: unknown field "spec.loadBalancerSourceRange"`,
		"apiVersion: v1\nkind: Service":                       "no metadata.name",
		"apiVersion: v1\nkind: service":                       `exactly "apiVersion: v1" and "kind: Service"`,
		"kind: Service":                                       `exactly "apiVersion: v1"`,
		"apiVersion: v1\nkind: Service.\n---\n" + web:         `document 1: v1 has no kind "Service."`,
		strings.Replace(web, "web", "my web", 1):              `metadata.name is "my web"`,
		strings.Replace(web, "Balancer", "balancer", 1):       `spec.type is "Loadbalancer"`,
		strings.Replace(web, "}", ", protocol: udp}", 1):      `protocol is "udp"`,
		web + "  externalTrafficPolicy: local":                `"local"; it must be one of [Cluster Local]`,
		"just words":                                          "not a Kubernetes object",
		"kind: [":                                             "line 1",
	} {
		if _, err := Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("reading %q gave error %v, want %q", text, err, want)
		}
	}
}

func TestApplyKeepsWhatTheFileNeverStated(t *testing.T) {
	manifests, err := Read(strings.NewReader(web))
	if err != nil {
		t.Fatal(err)
	}
	const lastApplied = `{"metadata": {"annotations": {"applied": "1"}}}`
	live := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "web", UID: "uid", Annotations: map[string]string{
			v1.LastAppliedConfigAnnotation: lastApplied, "applied": "1", "by-hand": "1",
		}},
		Spec: v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 80}}, LoadBalancerIP: "192.0.2.1"},
	}
	got, err := manifests[0].Apply(live)
	if err != nil {
		t.Fatal(err)
	}
	delete(got.Annotations, v1.LastAppliedConfigAnnotation)
	if !maps.Equal(got.Annotations, map[string]string{"by-hand": "1"}) {
		t.Errorf("the annotations are %v, want only by-hand", got.Annotations)
	}
	if got.UID != live.UID || got.Spec.LoadBalancerIP != "192.0.2.1" || len(got.Spec.Ports) != 1 || got.Spec.Ports[0].Port != 8080 {
		t.Errorf("got %v, want the live Service with only port 8080", got)
	}
}
