package hns_test

import (
	"os"
	"testing"

	"github.com/gcelb/gcelb/nodeproxy/internal/hns/hnstest"
)

// FuzzStateFile holds that no state file keeps the proxy from forwarding, and that one sync makes the file good again.
func FuzzStateFile(f *testing.F) {
	stored, err := os.ReadFile("testdata/state-v1.json")
	must(f, err)
	f.Add(string(stored))
	f.Add(`{"version": 1, "loadBalancers": {"": null}, "endpoints": ["", ""], "pending": [{"address": ""}]}`)
	f.Add(`{"version": 1, "programmed": {"scope": "other"}, "pending": [{"address": "[fe80::1%a]:0", "protocol": 9}]}`)

	f.Fuzz(func(t *testing.T, contents string) {
		node := newFixture(t, hnstest.Server2019, l2bridge)
		node.set(1, described{Balanced: true, Pods: pods("remote1")})
		node.writeState(contents)
		node.restart()
		node.sync()
		node.expectRoute(at("vip1", 80), "remote1*")

		node.take()
		expect(t, "programmed after another restart", true, node.restart())
		node.expectNoEvent()
	})
}
