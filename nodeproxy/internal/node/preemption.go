package node

import (
	"context"
	"strings"
	"time"

	"cloud.google.com/go/compute/metadata"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

const preemptionRetry = 5 * time.Second

// WatchPreemption follows the VM's preemption notice, and tells warn if it cannot. It returns
// some seconds after ctx ends at the latest, as the library does not cut its pauses short.
func (w *Watcher) WatchPreemption(ctx context.Context, warn func(state.Problem)) {
	logger, reported := klog.FromContext(ctx), false
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := metadata.SubscribeWithContext(ctx, "instance/preempted", func(_ context.Context, value string, _ bool) error {
			reported = false
			w.setPreempted(logger, strings.TrimSpace(value) == "TRUE")
			return nil
		})
		if err != nil && ctx.Err() == nil && !reported {
			reported = true
			warn(state.Problemf(nil, "PreemptionUnknown",
				"Cannot ask the metadata server about preemption, and will keep trying; "+
					"let the proxy reach it, or remove --watch-preemption: %v", err))
		}
	}, preemptionRetry)
}

func (w *Watcher) setPreempted(logger klog.Logger, preempted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if preempted == w.preempted {
		return
	}
	logger.Info("The VM's preemption notice has changed", "preempted", preempted)
	w.preempted = preempted
	if len(w.current.IPs) > 0 {
		w.notify()
	}
}
