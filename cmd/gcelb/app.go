package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/ui"
	"github.com/gcelb/gcelb/flags"
	"github.com/gcelb/gcelb/internal/admin"
)

// app holds the flags that all commands share, and where they write.
type app struct {
	kubeconfig, kubeContext, cloudConfig string
	controllerNamespace                  string
	format                               format
	verbose                              bool
	settings                             admin.Settings
	options                              flags.LoadBalancers
	// optionFlags set options. Those that the user leaves alone are taken from the controller.
	optionFlags *pflag.FlagSet

	// out takes the result, and notes all else, so that the result can be piped.
	out, notes *ui.Printer
	started    bool
	exit       exitCode
}

func newApp() *app {
	return &app{options: flags.DefaultLoadBalancers(), out: ui.NewPrinter(os.Stdout), notes: ui.NewPrinter(os.Stderr)}
}

func (a *app) addFlags(root *cobra.Command) {
	fs := root.PersistentFlags()
	fs.StringVar(&a.kubeconfig, "kubeconfig", "", "Path of the kubeconfig file.")
	fs.StringVar(&a.kubeContext, "context", "", "Context of the kubeconfig to use.")
	fs.VarP(&a.format, "output", "o", "Print the result for a program.")
	fs.BoolVar(&a.verbose, "verbose", false, "Also show what asks for no action, such as where the options came from.")
	fs.StringVar(&a.cloudConfig, "cloud-config", "",
		"Path of the controller's gce.conf. By default it is read from the cluster.")
	fs.StringVar(&a.controllerNamespace, "controller-namespace", metav1.NamespaceSystem,
		"Namespace of the controller whose flags and gce.conf to use, if it has not published them.")
	fs.StringVar(&a.settings.Project, "project", "", "Project of the cluster. By default that of its nodes.")
	fs.StringVar(&a.settings.Region, "region", "", "Region of the cluster. By default that of its nodes.")

	rare := pflag.NewFlagSet("", pflag.ContinueOnError)
	rare.StringVar(&a.settings.Network, "network", "", "Network of the cluster. By default that of its nodes.")
	rare.StringVar(&a.settings.NetworkProject, "network-project", "", "Host project of a Shared VPC.")
	rare.StringVar(&a.settings.Subnetwork, "subnetwork", "", "Overrides subnetwork-name in gce.conf.")
	rare.StringSliceVar(&a.settings.NodeTags, "node-tags", nil, "Overrides node-tags in gce.conf.")
	rare.StringVar(&a.settings.APIEndpoint, "api-endpoint", "", "Base URL of the Compute Engine API.")
	a.optionFlags = pflag.NewFlagSet("", pflag.ContinueOnError)
	a.options.AddFlags(a.optionFlags)
	rare.AddFlagSet(a.optionFlags)
	rare.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	fs.AddFlagSet(rare)
	root.SetUsageTemplate(root.UsageTemplate() + "Use \"gcelb options\" for the flags that describe the network and the controller.\n")

	complete(root, "output", func(context.Context) []string { return []string{string(formatJSON), string(formatYAML)} })
	complete(root, "context", func(context.Context) []string {
		raw, _ := a.kubeLoader().RawConfig() // Without one there is nothing to offer.
		return slices.Sorted(maps.Keys(raw.Contexts))
	})
}

func complete(cmd *cobra.Command, flag string, choices func(context.Context) []string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		return choices(cmd.Context()), cobra.ShellCompDirectiveNoFileComp
	}))
}

// optionsCommand keeps each command's help short, as kubectl's does.
func (a *app) optionsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "options",
		Short: "List the flags that every command takes",
		Args:  cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fs := cmd.Root().PersistentFlags()
			fs.VisitAll(func(flag *pflag.Flag) { flag.Hidden = false })
			const intro = "The controller's flags default to those that it has published, or else to those of its Deployment or DaemonSet."
			fmt.Fprint(cmd.OutOrStdout(), intro, "\n\n", fs.FlagUsagesWrapped(120))
		},
	}
}
