package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/manifest"
	"github.com/gcelb/gcelb/internal/admin"
)

func (a *app) planCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan [SERVICE... | -f FILE | -f DIR]",
		Short: "Show what the controller would write, and why",
		Long: `Show what the controller would write to the cloud, and why, for the Services as
they are or as files would make them. Each plan starts with who can reach which
ports, and which other Services are affected. Writes that interrupt traffic are
marked GAP, and those that change an address ADDRESS CHANGE. It writes nothing.

It exits with 4 if there are writes, and with 3 if a Service is blocked.`,
		Example: `  gcelb plan -A                # the first step of a migration
  gcelb plan -f service.yaml   # before applying an edit
  helm template ./chart | gcelb plan -f -`,
	}
	s := a.addSelector(cmd)
	files := cmd.Flags().StringArrayP("filename", "f", nil,
		"Plan the Services in this YAML or JSON file, in such files of this directory, or with - in standard input.")
	recursive := cmd.Flags().BoolP("recursive", "R", false, "Also read the directories within that of -f.")
	cobra.CheckErr(cmd.MarkFlagFilename("filename", manifest.Extensions...))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.plan(cmd.Context(), s, args, *files, *recursive)
	}
	return cmd
}

func (a *app) plan(ctx context.Context, s *selector, args, files []string, recursive bool) error {
	if len(files) > 0 && (len(args) > 0 || s.all || s.labels != "") {
		return usagef("-f cannot be combined with names, -A or -l")
	}
	// A Service's name has no dot.
	if i := slices.IndexFunc(args, func(arg string) bool { return strings.Contains(arg, ".") }); i >= 0 {
		return usagef("%q is not a Service's name; to plan a file, put -f before it", args[i])
	}
	manifests, err := readManifests(files, recursive)
	if err != nil {
		return err
	}
	c, cloud, err := a.connect(ctx)
	if err != nil {
		return err
	}
	s.also = cloud.KeepsNEGs
	var services admin.Selection
	if len(files) > 0 {
		services, err = s.apply(ctx, c, manifests)
	} else {
		services, err = s.choose(ctx, c, args)
		defer a.noteOthers(s, services, args)
	}
	if err != nil {
		return err
	}
	plans, err := during(a, "Reading the cloud", func() (admin.Plans, error) { return cloud.Plan(ctx, services) })
	if err != nil {
		return err
	}
	if slices.ContainsFunc(plans.Services, hasObstacles) {
		a.exit = exitProblem
	} else if countSteps(plans) > 0 {
		a.exit = exitPending
	}
	return show(a, plans, func(plans admin.Plans) { a.printPlans(plans, "blocked") })
}

func readManifests(files []string, recursive bool) ([]manifest.Manifest, error) {
	var all []manifest.Manifest
	for _, name := range files {
		manifests, err := manifest.ReadPath(name, recursive)
		if err == nil && len(manifests) == 0 {
			err = errors.New("it has no Service")
		}
		if err != nil {
			return nil, fmt.Errorf("-f %s: %w", name, err)
		}
		all = append(all, manifests...)
	}
	return all, nil
}

// apply chooses the Services that manifests would make, in place of the live ones of the same names.
func (s *selector) apply(ctx context.Context, c *cluster, manifests []manifest.Manifest) (admin.Selection, error) {
	live, err := admin.ListServices(ctx, c.kube)
	if err != nil {
		return admin.Selection{}, err
	}
	services := admin.Selection{Others: live}
	for n, m := range manifests {
		m.Namespace = cmp.Or(m.Namespace, s.namespace, c.namespace)
		name := admin.NameOf(&m.Service)
		same := func(service *v1.Service) bool { return admin.NameOf(service) == name }
		if slices.ContainsFunc(services.Chosen, same) {
			return services, fmt.Errorf("the files have Service %s twice", name)
		}
		service := m.Create(n + 1)
		if i := slices.IndexFunc(services.Others, same); i >= 0 {
			if service, err = m.Apply(services.Others[i]); err != nil {
				return services, fmt.Errorf("applying Service %s: %w", name, err)
			}
			services.Others = slices.Delete(services.Others, i, i+1)
		}
		services.Chosen = append(services.Chosen, service)
	}
	return services, nil
}

func hasObstacles(p admin.Plan) bool { return len(p.Obstacles) > 0 }

func countSteps(plans admin.Plans) int {
	n := len(plans.Shared)
	for _, p := range plans.Services {
		n += len(p.Steps)
	}
	return n
}
