package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/workload"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/xslices"
)

func checkProxies(ctx context.Context, c *cluster) []admin.Check {
	f := findings{topic: "node proxy"}
	ours := xslices.Filter(c.proxies, func(w workload.Workload) bool { return w.Program == workload.NodeProxy })
	kubeProxies := xslices.Filter(c.proxies, func(w workload.Workload) bool { return w.Program == workload.KubeProxy && w.Wanted > 0 })
	for _, w := range ours {
		if w.Idles() {
			f.add(admin.Warn, w.String()+" only cleans up, and answers no probe", "finish uninstalling it, or unset nodeProxy.cleanUp")
			continue
		}
		if w.Wanted == 0 && w.Observed && !w.Windows {
			f.add(admin.Warn, w.String()+" runs on no node", "correct its nodeSelector, affinity or tolerations")
		} else {
			f.addPods(ctx, c, w)
		}
		switch i := slices.IndexFunc(kubeProxies, func(k workload.Workload) bool { return k.Windows == w.Windows }); {
		case i < 0, w.Wanted == 0:
		case !w.AnswersOnlyProbes():
			f.add(admin.Warn, fmt.Sprintf("%s and %s both forward Service traffic", w, kubeProxies[i]),
				"unless they are on different nodes, finish the move in docs/node-proxy.md, or set --scope=health")
		case !w.RelaysOnly():
			f.add(admin.Warn, fmt.Sprintf("beside %s, a node passes probes before it forwards", kubeProxies[i]), "give "+w.String()+" --relay-only")
		}
	}
	switch {
	case len(ours) > 0:
	case c.workloadsErr != nil:
		f.add(admin.Warn, "cannot look for it", "run this as a user who may list DaemonSets")
	case len(kubeProxies) > 0:
		f.addPods(ctx, c, kubeProxies[0])
	default:
		f.add(admin.Warn, "neither gcelb-nodeproxy nor kube-proxy has a DaemonSet, so nothing may answer health probes",
			"if gcelb status -A shows unhealthy nodes, run gcelb-nodeproxy --scope=health beside your data plane")
	}
	f.addProxyWarnings(ctx, c)
	return f.checks
}

// addProxyWarnings adds one check for each reason.
func (f *findings) addProxyWarnings(ctx context.Context, c *cluster) {
	warnings, err := workload.ProxyWarnings(ctx, c.kube, metav1.NamespaceAll)
	if err != nil {
		f.add(admin.Warn, err.Error(), "run this as a user who may list Events")
	}
	var newest []admin.ProxyWarning
	about := map[string][]string{}
	for _, w := range warnings {
		if w.Reason == "AnotherProxyRuns" { // Every rolling update raises it.
			continue
		}
		if about[w.Reason] == nil {
			newest = append(newest, w)
		}
		name := w.About.Name
		if w.About.Namespace != "" {
			name = w.About.Namespace + "/" + name
		}
		if !slices.Contains(about[w.Reason], name) {
			about[w.Reason] = append(about[w.Reason], name)
		}
	}
	for _, w := range newest {
		f.add(admin.Warn, fmt.Sprintf("%s on %s, last %v ago: %s", w.Reason, diag.List(about[w.Reason]), time.Since(w.Seen).Round(time.Second), w.Message),
			"see docs/node-proxy.md#metrics-and-events; once the cause is gone, this goes within 35 minutes")
	}
}
