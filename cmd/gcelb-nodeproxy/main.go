// Command gcelb-nodeproxy answers GCE's health probes and forwards Service
// traffic on one node.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/gcelb/gcelb/internal/echo"
	"github.com/gcelb/gcelb/nodeproxy"
)

// gcPercent trades a little processor time for memory, which every node pays for.
const gcPercent = 50

func main() {
	echo.ServeIfAsked()
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := nodeproxy.NewCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "gcelb-nodeproxy:", err)
		os.Exit(1)
	}
}
