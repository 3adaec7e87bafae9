// Command gcelb-controller gives Kubernetes LoadBalancer Services their load balancers on
// Google Compute Engine, beside any cloud-controller-manager or none.
package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/component-base/cli"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // Metrics of the client, the work queue and leader election.

	"github.com/gcelb/gcelb/internal/echo"
	"github.com/gcelb/gcelb/internal/version"
)

func main() {
	echo.ServeIfAsked()
	os.Exit(cli.Run(newCommand()))
}

func newCommand() *cobra.Command {
	opts := defaultOptions()
	cmd := &cobra.Command{
		Use:     "gcelb-controller",
		Short:   "Give LoadBalancer Services their load balancers on Google Compute Engine",
		Args:    cobra.NoArgs,
		Version: version.String(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := logsapi.ValidateAndApply(opts.logs, nil); err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			return run(ctx, opts)
		},
	}
	opts.addAllFlags(cmd.Flags())
	return cmd
}
