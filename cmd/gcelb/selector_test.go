package main

import (
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gcelb/gcelb/internal/admin"
)

// FuzzParseNames checks that a Service's name, as the commands print it, can be given back to them.
func FuzzParseNames(f *testing.F) {
	for _, arg := range []string{"web", "Shop/Web", "svc/web", "services/", "a/b/c"} {
		f.Add(arg, "services")
	}
	f.Fuzz(func(t *testing.T, arg, namespace string) {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return
		}
		s := &selector{}
		first, err := s.parseNames([]string{arg}, namespace, func(admin.Name) bool { return false })
		if err != nil {
			t.Fatal(err)
		}
		second, err := s.parseNames([]string{first[0].String()}, "other", func(name admin.Name) bool { return name == first[0] })
		if err != nil || second[0] != first[0] {
			t.Errorf("%q gives %v, which gives %v and error %v", arg, first, second, err)
		}
	})
}
