// Command gcelb-lab runs gcelb on one machine, against a local cluster and a
// simulated Compute Engine. It needs no root and no cloud account.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/gcelb/gcelb/internal/version"
	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/kube"
	"github.com/gcelb/gcelb/test/lab"
)

const (
	// interruptedStatus is what a shell reports for a program that Ctrl-C ended.
	interruptedStatus = 130
	controllerName    = "controller"
)

// exitError asks for an exit status, with no message.
type exitError int

func (e exitError) Error() string { return fmt.Sprint("exit status ", int(e)) }

func main() { os.Exit(run()) }

func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()

	root := &cobra.Command{
		Use:           "gcelb-lab",
		Short:         "Run gcelb against a local cluster and a simulated Compute Engine",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(newDemoCommand(), newShellCommand(), newSimCommand(), newBenchCommand(), newMigrationCommand())

	err := root.ExecuteContext(ctx)
	if status, ok := errors.AsType[exitError](err); ok {
		return int(status)
	}
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		fmt.Fprintln(os.Stderr, "\nInterrupted. The lab has been removed.")
		return interruptedStatus
	default:
		fmt.Fprintln(os.Stderr, "gcelb-lab:", err)
		return 1
	}
}

// cloudFlags declares the flags that shape the simulator.
func cloudFlags(cmd *cobra.Command) *gcesim.Config {
	config := gcesim.DefaultConfig()
	cmd.Flags().DurationVar(&config.OperationTime, "operation-time", 400*time.Millisecond, "how long each cloud operation takes")
	return &config
}

// labOptions are what the user may choose about a whole lab.
type labOptions struct {
	cloud           *gcesim.Config
	controllerFlags []string
}

func labFlags(cmd *cobra.Command) *labOptions {
	options := &labOptions{cloud: cloudFlags(cmd)}
	cmd.Flags().StringArrayVar(&options.controllerFlags, "controller-flag", nil, "a further flag for "+lab.Controller)
	return options
}

// provision finds or installs every program, while the host's network is at hand.
func provision(ctx context.Context) error {
	for _, program := range []string{lab.Controller, lab.NodeProxy} {
		if _, err := lab.FindProgram("", program); err != nil {
			return err
		}
	}
	return kube.Install(ctx, os.Stderr)
}

// startLab starts a lab with the default nodes and a controller.
func startLab(ctx context.Context, out *console, options *labOptions) (*lab.Lab, error) {
	cloud := *options.cloud
	out.say("Starting etcd and kube-apiserver...")
	l, err := lab.Start(ctx, lab.Options{Cloud: cloud, Progress: os.Stderr})
	if err != nil {
		return nil, err
	}
	if err = l.AddDefaultNodes(ctx); err == nil {
		_, err = l.StartController(controllerName, lab.Controller, options.controllerFlags...)
	}
	if err != nil {
		l.Stop()
		return nil, err
	}
	out.done("A real control plane, with %d nodes", len(l.Nodes()))
	out.done("A simulated project, %s, in %s", cloud.Project, cloud.Region)
	out.done("%s, serving both", lab.Controller)
	return l, nil
}
