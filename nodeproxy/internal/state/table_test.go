package state

import (
	"net/netip"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

func claimant(name string, kind FrontendKind, created int64) *Service {
	return &Service{Name: types.NamespacedName{Name: name}, Created: time.Unix(created, 0), Ports: []Port{{
		Frontends: []Frontend{{Kind: kind, AddrPort: netip.MustParseAddrPort("198.18.0.1:80")}},
	}}}
}

func TestContestedFrontendGoesByKindThenAgeThenName(t *testing.T) {
	ranked := []*Service{
		claimant("z", ClusterIP, 9), claimant("y", LoadBalancerIP, 8), claimant("x", ExternalIP, 1), claimant("a", ExternalIP, 2), claimant("b", ExternalIP, 2),
	}
	table := NewTable()
	for _, i := range []int{3, 4, 1, 2, 0} {
		table.Apply(Services{ranked[i].Name: ranked[i]})
	}
	for i, winner := range ranked {
		for name, service := range table.Services() {
			if has := len(service.Ports[0].Frontends) == 1; has != (name == winner.Name) {
				t.Fatalf("%s should win, but whether %s has the frontend is %v", winner.Name, name, has)
			}
		}
		changes, _ := table.Apply(Services{winner.Name: nil})
		if want := min(2, len(ranked)-i); len(changes) != want {
			t.Errorf("removing %s made %d changes, want %d: itself and the next winner", winner.Name, len(changes), want)
		}
	}
	if len(table.claims)+len(table.wanted)+len(table.granted) > 0 {
		t.Errorf("an empty table still holds %+v", table)
	}
}

func TestEqualServiceIsNoChange(t *testing.T) {
	table, name := NewTable(), types.NamespacedName{Name: "a"}
	table.Apply(Services{name: claimant("a", ClusterIP, 1)})
	if changes, problems := table.Apply(Services{name: claimant("a", ClusterIP, 1)}); len(changes)+len(problems) > 0 {
		t.Errorf("got changes %v and problems %v", changes, problems)
	}
}
