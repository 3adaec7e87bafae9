package nodeproxy

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gcelb/gcelb/nodeproxy/internal/hns/hnstest"
)

// arrivingAt is a host whose connections seem to arrive at a chosen address, as the tests have only loopback.
type arrivingAt struct {
	platform
	address atomic.Pointer[netip.Addr]
}

func (h *arrivingAt) originalDestination(conn net.Conn) (netip.AddrPort, error) {
	local, err := h.platform.originalDestination(conn)
	return netip.AddrPortFrom(*h.address.Load(), local.Port()), err
}

func TestWindowsNodeThatLeavesFailsOnlyWhatHNSDelivers(t *testing.T) {
	n := newWindowsNode(t)
	windows, err := platformOn(n.HNS)
	must(t, err)
	host := &arrivingAt{platform: windows}
	host.address.Store(new(hnstest.Addr("host", false)))
	cmd := newCommand(host)
	cmd.SetArgs(n.flags())
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- cmd.ExecuteContext(ctx) }()
	defer func() {
		cancel()
		must(t, <-done)
	}()
	n.awaitHealthz(http.StatusOK)

	const shutdown = `{"status": {"conditions": [{"type": "Ready", "status": "False", "message": "node is shutting down"}]}}`
	_, err = n.client.CoreV1().Nodes().Patch(ctx, n.name, types.MergePatchType, []byte(shutdown), metav1.PatchOptions{}, "status")
	must(t, err)
	n.awaitHealthz(http.StatusServiceUnavailable)

	host.address.Store(new(hnstest.Addr("node", false)))
	code, _ := get(healthzPort, "/healthz")
	expect(t, "/healthz at the Node's address", http.StatusOK, code)
}
