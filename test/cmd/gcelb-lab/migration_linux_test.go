package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/lab"
)

// migrationSession has gcelb-ccm, with further flags, stand in for the peer. Unlike cloud-provider-gcp,
// it has to be told to take the Services that were handed back.
func migrationSession(t *testing.T, flags string) *session {
	peer := filepath.Join(installed, "peer-of-"+t.Name())
	script := fmt.Sprintf(`#!/bin/sh -e
%[1]s/kubectl annotate services --all gcelb.io/handed-back-
exec %[1]s/%[2]s "$@" --gce-propagation-time=0 %[3]s
`, installed, lab.CCM, flags)
	must(t, os.WriteFile(peer, []byte(script), 0o755))
	return labSession(t, "migration", "--peer="+peer, "--operation-time=200ms").start()
}

func TestMigration(t *testing.T) {
	s := migrationSession(t, "")
	s.expect(
		`^\| Swap .* \| 0 \| 0 of 6 \| 0 of [1-9]\d* \| 0 of 30 \| 0 \|$`,
		// Merging rules takes a gap, so the clients must have noticed.
		`^\| .gcelb handback. \| [1-9]\d* \| [1-3] of 10 \| [1-9]\d* of \d+ \| [1-9]\d* of 50 \| 0 \|$`,
		`^\| The peer deletes \| [1-9]`,
	)
	s.finish(0)
}

func TestMigrationFailsIfTheTakeoverWrites(t *testing.T) {
	s := migrationSession(t, "--cloud-provider-gce-lb-src-cidrs=0.0.0.0/0")
	s.expect(`^gcelb-lab: step "Swap .*: the cloud was written to: firewalls\.patch`)
	s.finish(1)
}

func TestMigrationNoticesEachBrokenPromise(t *testing.T) {
	lost := []error{errors.New("dropped")}
	const plan, swap, handback, edit = 1, 2, 4, 6
	write := func(name string) func(*stepCost) {
		return func(c *stepCost) { c.writes = []gcesim.Call{{Resource: gcesim.Key{Name: name}}} }
	}
	for name, test := range map[string]struct {
		step   int
		happen func(*stepCost)
		want   string
	}{
		"plan writes":              {plan, write("k8s-1-node-http-hc"), "written to"},
		"swap writes":              {swap, write("k8s-fw-a1"), "written to"},
		"swap opens to probes":     {swap, write("k8s-1-node-http-hc"), ""},
		"swap fails a connection":  {swap, func(c *stepCost) { c.clients[0].fresh.Failures = lost }, "failed 1 new"},
		"swap breaks a connection": {swap, func(c *stepCost) { c.clients[0].held.Failures = lost }, "broke 1 open"},
		"a gap with no warning":    {handback, func(c *stepCost) { c.clients[0].fresh.Failures = lost }, "failed 1 new"},
		"a planned gap": {
			handback, func(c *stepCost) { c.clients[0].fresh.Failures, c.clients[0].plannedGap = lost, true }, "",
		},
		"a new address": {edit, func(c *stepCost) { c.clients[0].address = netip.MustParseAddr("203.0.113.9") }, "moved"},
		"a stranger":    {edit, func(c *stepCost) { c.clients[0].strangers = 1 }, "outside its source ranges"},
	} {
		web := &balancer{Service: &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "web"}}}
		cost := stepCost{clients: []clientReport{{balancer: web}}}
		test.happen(&cost)
		err := new(migration).steps()[test.step].judge(cost)
		if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}
