package workload

import (
	"maps"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gcelb/gcelb/flags"
	"github.com/gcelb/gcelb/internal/published"
)

// wantUsersFlagKept calls inherit on flags of which the user has set one. The result has to survive being published.
func wantUsersFlagKept(t *testing.T, inherit func(*pflag.FlagSet)) {
	t.Helper()
	options, fs := flags.DefaultLoadBalancers(), pflag.NewFlagSet("", pflag.ContinueOnError)
	options.AddFlags(fs)
	if err := fs.Set("default-backend", "classic"); err != nil {
		t.Fatal(err)
	}
	inherit(fs)
	if options.DefaultBackend != flags.ClassicBackend {
		t.Errorf("the user's --default-backend became %s", options.DefaultBackend)
	}

	values := published.FlagValues(options.AddFlags)
	again, fs := flags.DefaultLoadBalancers(), pflag.NewFlagSet("", pflag.ContinueOnError)
	again.AddFlags(fs)
	_, err := Leader{Settings: published.Settings{Flags: values}}.InheritFlags(fs)
	if got := published.FlagValues(again.AddFlags); err != nil || !maps.Equal(got, values) {
		t.Errorf("%v became %v, with error %v", values, got, err)
	}
}

// FuzzCommandLine reads any pod's arguments, which are separated by NUL here.
func FuzzCommandLine(f *testing.F) {
	f.Add("--default-backend=neg\x00--gce-max-operations\x00many\x00--serve_unclased\x00-v")
	f.Add("sh\x00-c\x00exec ccm \\\n --cloud-provider=gce --controllers='*,-route' --cloud-provider-gce-lb-src-cidrs=10.0.0.0/8")
	f.Fuzz(func(t *testing.T, args string) {
		w := Workload{container: v1.Container{Image: "ccm", Args: strings.Split(args, "\x00")}}
		w.Program = w.identify()
		for _, mistake := range w.Mistakes() {
			if mistake.Finding == "" || mistake.Fix == "" {
				t.Errorf("a mistake lacks its finding or its fix: %+v", mistake)
			}
		}
		wantUsersFlagKept(t, func(fs *pflag.FlagSet) { _ = w.InheritFlags(fs) }) // A bad value leaves the others.
	})
}

// FuzzPublishedSettings reads any annotation of a Lease.
func FuzzPublishedSettings(f *testing.F) {
	f.Add(`{"holder":"a","flags":{"default-backend":"neg","gce-propagation-time":"soon","serve-negs":"true","newer":""}}`)
	f.Fuzz(func(t *testing.T, annotation string) {
		settings, _ := published.Read(&coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{published.Annotation: annotation}},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("a")},
		})
		if settings != nil {
			wantUsersFlagKept(t, func(fs *pflag.FlagSet) { _, _ = Leader{Settings: *settings}.InheritFlags(fs) })
		}
	})
}
