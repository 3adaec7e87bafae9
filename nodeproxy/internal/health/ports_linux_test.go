package health

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"

	"github.com/gcelb/gcelb/nodeproxy/internal/state"
	"github.com/gcelb/gcelb/test/netns"
)

func TestMain(m *testing.M) { netns.Main(m) }

// breakListener does to this process's listener what "ss --kill" would.
func breakListener(t *testing.T, port int) {
	for fd := range 256 {
		listening, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
		address, _ := unix.Getsockname(fd)
		if bound, ok := address.(*unix.SockaddrInet6); ok && listening == 1 && bound.Port == port {
			if err := unix.Shutdown(fd, unix.SHUT_RD); err != nil {
				t.Fatal(err)
			}
			return
		}
	}
	t.Fatalf("nothing listens on port %d", port)
}

func TestListenerThatFailsIsReportedAndOpenedAgain(t *testing.T) {
	const port = 32000
	awaitAnswer := func() {
		t.Helper()
		if wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, 20*time.Second, true, func(ctx context.Context) (bool, error) {
			reply, err := get(ctx, fmt.Sprint("http://127.0.0.1:", port))
			return err == nil && reply.code == http.StatusOK, nil
		}) != nil {
			t.Fatal("the port does not answer")
		}
	}
	status := NewStatus(clock.RealClock{}, time.Minute, nil)
	status.RulesInherited()
	service := &state.Service{HealthCheckNodePort: port, LocalEndpoints: map[v1.IPFamily]int{v1.IPv4Protocol: 1}}
	checks, changes, problems := NewChecks(status), []state.Change{{New: service}}, make(chan state.Problem, 100)
	drain := &Drain{Checks: checks, ProbedPort: func(net.Conn) (uint16, bool) { return 0, false }}
	ports := NewPorts(checks, drain, NewListeners(), func(p state.Problem) { problems <- p })
	defer ports.CloseAll()
	checks.Apply(changes)
	ports.Apply(changes)
	awaitAnswer()

	breakListener(t, port)
	awaitAnswer()
	if len(problems) != 1 || (<-problems).Service != service {
		t.Error("want one problem, about the Service")
	}
}
