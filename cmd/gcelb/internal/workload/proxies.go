package workload

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/xslices"
)

// warningLifetime is a little longer than a proxy takes to report again a problem that lasts.
const warningLifetime = 35 * time.Minute

// IsProxy tells node proxies from controllers.
func (w Workload) IsProxy() bool { return w.Program == NodeProxy || w.Program == KubeProxy }

// AnswersOnlyProbes reports whether gcelb-nodeproxy is in health scope.
func (w Workload) AnswersOnlyProbes() bool { return w.value("scope") == "health" }

// RelaysOnly reports whether gcelb-nodeproxy fails probes while the data plane does not answer.
func (w Workload) RelaysOnly() bool { return w.isOn("relay-only", false) }

// Idles reports whether gcelb-nodeproxy has been told to do nothing, as it is while it is uninstalled.
func (w Workload) Idles() bool { return w.isOn("idle", false) }

// ProxiesReady reports whether gcelb-nodeproxy is among proxies, and all its pods are ready and at work.
func ProxiesReady(proxies []Workload) bool {
	ours := xslices.Filter(proxies, func(w Workload) bool { return w.Program == NodeProxy && w.Wanted > 0 })
	return len(ours) > 0 && !slices.ContainsFunc(ours, func(w Workload) bool { return w.Ready < w.Wanted || w.Idles() })
}

// ProxyWarnings returns the Warning events of gcelb-nodeproxy in namespace that may still hold, the newest first.
func ProxyWarnings(ctx context.Context, kube kubernetes.Interface, namespace string) ([]admin.ProxyWarning, error) {
	list, err := kube.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "reportingComponent=" + string(NodeProxy)})
	if err != nil {
		return nil, fmt.Errorf("listing the node proxy's events: %w", err)
	}
	events := list.Items
	slices.SortFunc(events, func(a, b v1.Event) int { return lastSeen(b).Compare(lastSeen(a)) })
	var warnings []admin.ProxyWarning
	restarted := map[v1.ObjectReference]bool{} // A proxy that starts reports again what is still wrong with its Node.
	for _, event := range events {
		switch about, seen := event.InvolvedObject, lastSeen(event); {
		case event.Reason == "Starting":
			restarted[about] = true
		case event.Type == v1.EventTypeWarning && !restarted[about] && time.Since(seen) < warningLifetime:
			warnings = append(warnings, admin.ProxyWarning{Reason: event.Reason, Message: event.Message, About: about, Seen: seen})
		}
	}
	return warnings, nil
}

func lastSeen(event v1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	return event.EventTime.Time
}
