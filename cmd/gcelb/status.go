package main

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/workload"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/xslices"
)

// A target pool tells the health of one VM at a time, so only so many are asked about. Those with pods go first.
const (
	smallSample = 5
	largeSample = 250
)

type statusOptions struct {
	*selector
	from     netip.Addr
	watch    bool
	interval time.Duration
}

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [SERVICE...]",
		Short: "Show whether load balancers serve, and why not",
		Long: `Show a table of load balancers or, for a named Service, a tree from its address
to its rules, backends, nodes and firewall rules. If a port does not answer, the
likely cause ends the output. It writes nothing, and sends no packet.

It exits with 3 if a load balancer is down or degraded.`,
		Example: "  gcelb status -A\n  gcelb status -n shop web --from=198.51.100.10\n  gcelb status -l app=web -w",
	}
	opts := statusOptions{selector: a.addSelector(cmd)}
	cmd.Flags().Func("from", "Answer for the one client that has this `IP` address.", func(text string) error {
		ip, err := netip.ParseAddr(strings.TrimSpace(text))
		if err != nil {
			return errors.New("it must be one IP address, such as 198.51.100.10")
		}
		opts.from = ip.WithZone("").Unmap()
		return nil
	})
	cmd.Flags().BoolVarP(&opts.watch, "watch", "w", false, "Print again whenever something changes, until interrupted.")
	cmd.Flags().DurationVar(&opts.interval, "interval", 10*time.Second, "How long --watch waits between readings, each of which lists the cloud.")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if opts.interval <= 0 {
			return usagef("--interval must be positive")
		}
		return a.status(cmd.Context(), opts, args)
	}
	return cmd
}

func (a *app) status(ctx context.Context, opts statusOptions, args []string) error {
	c, cloud, err := a.connect(ctx)
	if err != nil {
		return err
	}
	opts.also = cloud.KeepsNEGs
	sample, printText := largeSample, a.printTrees
	if len(args) == 0 {
		sample, printText = smallSample, func(statuses admin.Statuses) {
			a.printTable(statuses.Items, opts)
			a.printKeptAddresses(statuses.KeptAddresses)
		}
	}
	var services admin.Selection
	read := func() (_ admin.Statuses, err error) {
		if services, err = opts.choose(ctx, c, args); err != nil {
			return admin.Statuses{}, err
		}
		if opts.watch {
			c.findWorkloads(ctx)
		}
		return cloud.Status(ctx, services, admin.StatusOptions{
			Sample: sample, From: opts.from,
			ProxiesReady: workload.ProxiesReady(c.proxies), ProxyWarnings: a.proxyWarnings(ctx, c, services),
		})
	}
	report := func(statuses admin.Statuses) error {
		defer a.noteOthers(opts.selector, services, args)
		a.exit = exitOK
		if slices.ContainsFunc(statuses.Items, isFailing) {
			a.exit = exitProblem
		}
		return show(a, statuses, printText)
	}
	if opts.watch {
		return watch(ctx, a, opts.interval, read, report)
	}
	statuses, err := during(a, "Reading the cloud", read)
	if err != nil {
		return err
	}
	return report(statuses)
}

// proxyWarnings does without the events if they cannot be read, so that status needs no permission for them.
func (a *app) proxyWarnings(ctx context.Context, c *cluster, services admin.Selection) []admin.ProxyWarning {
	namespaces := slices.Compact(xslices.Map(services.Chosen, (*v1.Service).GetNamespace))
	if len(namespaces) != 1 {
		namespaces = []string{metav1.NamespaceAll}
	}
	warnings, err := workload.ProxyWarnings(ctx, c.kube, namespaces[0])
	if err != nil {
		a.detailf("The node proxy's warnings are not shown: %v", err)
	}
	return warnings
}

func isFailing(s admin.Status) bool { return s.State == admin.Down || s.State == admin.Degraded }
