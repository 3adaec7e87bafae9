//go:build linux

package xtables

import (
	"bytes"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

// FuzzTable holds that a table's bytes give no chain or policy that is not in them. Tables
// from the kernel are read in the tests of package leftovers.
func FuzzTable(f *testing.F) {
	const (
		chain = "KUBE-FORWARD"
		// verdictOffset is where a rule without matches has its verdict, in IPv4.
		verdictOffset = 144
	)
	drop := []byte{0xff, 0xff, 0xff, 0xff}
	f.Add(uint32(0), slices.Concat(make([]byte, verdictOffset), drop))
	f.Add(uint32(0), slices.Concat(make([]byte, verdictOffset), drop[:3]))
	f.Add(uint32(1<<30), slices.Concat([]byte("ERROR"), make([]byte, 25), []byte(chain+"\x00")))

	f.Fuzz(func(t *testing.T, policyOffset uint32, entries []byte) {
		table := Table{protocol: protocols[v1.IPv4Protocol], entries: entries}
		table.info.ValidHooks, table.info.Policy[unix.NF_INET_FORWARD] = 1<<unix.NF_INET_FORWARD, policyOffset

		verdict := entries[min(uint64(policyOffset)+verdictOffset, uint64(len(entries))):]
		if got, want := table.Drops("FORWARD"), bytes.HasPrefix(verdict, drop); got != want {
			t.Errorf("FORWARD drops: got %v, want %v", got, want)
		}
		if table.Drops("INPUT") {
			t.Error("INPUT drops, but the table has no such chain")
		}
		if table.HasChain(chain) && !bytes.Contains(entries, []byte(chain+"\x00")) {
			t.Errorf("found the chain %s in %q", chain, entries)
		}
	})
}
