package main

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/lab"
	"github.com/gcelb/gcelb/test/netns"
)

type migrationOptions struct {
	cloud     *gcesim.Config
	peer      string
	peerFlags []string
	patience  time.Duration
}

func newMigrationCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "migration --peer PATH",
		Short: "Take load balancers over from cloud-provider-gcp and hand them back, under traffic",
		Long: "Follow docs/migration.md and docs/leaving.md with cloud-provider-gcp's own program, under traffic,\n" +
			"and print what each step cost. If a step breaks a promise of those pages, the exit status is 1.",
		Args: cobra.NoArgs,
	}
	options := &migrationOptions{cloud: cloudFlags(cmd)}
	cmd.Flags().StringVar(&options.peer, "peer", "", "path of cloud-provider-gcp's cloud-controller-manager")
	cmd.Flags().StringArrayVar(&options.peerFlags, "peer-flag", nil, "a further flag for the peer, and for "+lab.CCM+" in its place")
	cmd.Flags().DurationVar(&options.patience, "patience", 5*time.Minute, "how long each step may take")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if options.peer == "" {
			return errors.New("give the path of cloud-provider-gcp's cloud-controller-manager with --peer, or to make as PEER=PATH")
		}
		if options.peer, err = filepath.Abs(options.peer); err == nil {
			_, err = exec.LookPath(options.peer)
		}
		if err != nil {
			return fmt.Errorf("--peer: %w", err)
		}
		if err := provision(cmd.Context()); err != nil {
			return err
		}
		// A peer may call Google whatever it is told, so it gets no link to the host's network.
		if err := netns.Isolate(); err != nil {
			return err
		}
		return runMigration(cmd.Context(), options)
	}
	return cmd
}
