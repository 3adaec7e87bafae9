package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/workload"
	"github.com/gcelb/gcelb/internal/version"
	"github.com/gcelb/gcelb/internal/xslices"
)

// versions is the result of gcelb version.
type versions struct {
	Client string `json:"client"`
	// Controllers has the version of each program that leads, by its name.
	Controllers map[string]string `json:"controllers,omitempty"`
}

func (a *app) versionCommand() *cobra.Command {
	var clientOnly bool
	cmd := &cobra.Command{
		Use:   "version",
		Short: "Show the versions of this command and of the cluster's controller",
		Long: `Show the version of this command and, if the cluster answers and its controller
has published one, that of the controller.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			result := versions{Client: version.Number(), Controllers: map[string]string{}}
			var leaders []workload.Leader
			if !clientOnly {
				leaders = a.liveLeaders(cmd.Context())
			}
			for _, leader := range leaders {
				result.Controllers[leader.Program] = leader.Version
			}
			return show(a, result, func(versions) {
				a.out.Linef("gcelb version %s", version.String())
				for _, leader := range leaders {
					a.out.Linef("%s version %s", leader.Program, leader.Version)
				}
			})
		},
	}
	cmd.Flags().BoolVar(&clientOnly, "client", false, "Do not ask the cluster.")
	return cmd
}

// liveLeaders returns none if the cluster cannot be asked, which is no failure of gcelb version.
func (a *app) liveLeaders(ctx context.Context) []workload.Leader {
	var leaders []workload.Leader
	c, err := a.connectCluster(ctx)
	if err == nil {
		leaders, err = workload.FindLeaders(ctx, c.kube, nil)
	}
	if err != nil {
		a.detailf("The controller's version is not known: %v", err)
	}
	return xslices.Filter(leaders, func(l workload.Leader) bool { return l.Live })
}
