package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/ui"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/xslices"
)

var clusterIDForm = regexp.MustCompile(`^[-a-z0-9]*[a-z0-9]$`)

type gcOptions struct {
	clusterID          string
	delete, force, yes bool
	// If either of these is set, only the load balancers and kept addresses that they name are deleted.
	names, addresses []string
}

func (a *app) gcCommand() *cobra.Command {
	var opts gcOptions
	cmd := &cobra.Command{
		Use:   "gc [NAMESPACE/NAME...]",
		Short: "Find, and delete, the load balancers that a cluster has left behind",
		Long: `Find the load balancers whose Services are gone, those that cloud-provider-gcp
built included, and the shared resources that only they use. Nothing is deleted
without --delete, which asks first on a terminal. Given names, it deletes only
those load balancers. A live Service's resources, another cluster's, and
addresses that you reserved are never touched. A kept address is released only
when --address names it.

With --cluster-id no API server is needed, and every load balancer of that
cluster is garbage. It exits with 4 if it lists any.`,
		Example: `  gcelb gc
  gcelb gc --delete shop/web
  gcelb gc --cluster-id 0123456789abcdef --project my-project --region us-central1 --delete`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			opts.names = args
			opts.clusterID = strings.ToLower(strings.TrimSpace(opts.clusterID))
			// A script's unset variable must not turn this on the cluster of the current context.
			if cmd.Flags().Changed("cluster-id") && !clusterIDForm.MatchString(opts.clusterID) {
				return usagef("--cluster-id is %.80q; it must be the ID in names such as k8s-ID-node", opts.clusterID)
			}
			if cmd.Flags().Changed("address") && len(opts.addresses) == 0 {
				return usagef("--address is empty; it must be the name or number of a kept address")
			}
			return a.gc(cmd.Context(), opts)
		},
	}
	cmd.Flags().StringVar(&opts.clusterID, "cluster-id", "",
		"ID of a cluster that is gone, as in the names k8s-ID-node and k8s-ig--ID.")
	cmd.Flags().StringSliceVar(&opts.addresses, "address", nil,
		"Name or number of a kept address to release. Only what is named is then deleted.")
	cmd.Flags().BoolVar(&opts.delete, "delete", false, "Delete what is found.")
	cmd.Flags().BoolVarP(&opts.yes, "yes", "y", false, "Do not ask. Nor does it ask without a terminal, or with --output.")
	cmd.Flags().BoolVar(&opts.force, "force", false,
		"Also delete what may be in use: load balancers whose VMs exist, with --cluster-id, and what is listed as unplaced.")
	return cmd
}

func (a *app) gc(ctx context.Context, opts gcOptions) error {
	cloud, err := a.cloudForGC(ctx, opts)
	if err != nil {
		return err
	}
	garbage, err := a.findGarbage(ctx, cloud, opts)
	if err == nil {
		err = show(a, garbage, a.printGarbage)
	}
	if err != nil {
		return err
	}
	toDelete, err := opts.chooseFrom(garbage)
	if err != nil {
		return err
	}
	if len(garbage.Unplaced) > 0 && !opts.force && !opts.onlyAddresses() {
		a.exit = exitProblem
		a.warnf("the unplaced resources may serve in another region or project, and so they stay. "+
			"If project %s and region %s are right, and no other cluster has this ID, add --force.", garbage.Project, garbage.Region)
	}
	switch vms := garbage.LiveVMs; {
	case len(toDelete) == 0:
		return nil
	case len(vms) > 0 && !opts.force && !opts.onlyAddresses():
		a.exit = exitProblem
		a.warnf("the cluster may be alive: its load balancers have %s, such as %s, and its Services could not be read. "+
			"Nothing is deleted unless you use the cluster's kubeconfig, delete the VMs first, or add --force.", ui.Count(len(vms), "existing VM"), vms[0])
		return nil
	case !opts.delete:
		a.exit = cmp.Or(a.exit, exitPending)
		a.notes.Linef("Nothing was deleted. To delete %s, add --delete.", ui.Count(len(toDelete), "resource"))
		return nil
	case !opts.yes && a.format == "" && ui.IsTerminal(os.Stdin) && ui.IsTerminal(os.Stdout) && ui.IsTerminal(os.Stderr):
		if toDelete, err = a.confirmDeletion(ctx, cloud, opts, toDelete); err != nil {
			return err
		}
	}
	return a.deleteGarbage(ctx, cloud, toDelete)
}

func (a *app) findGarbage(ctx context.Context, cloud admin.Cloud, opts gcOptions) (admin.Garbage, error) {
	return during(a, "Reading the cloud", func() (admin.Garbage, error) { return cloud.FindGarbage(ctx, opts.clusterID, opts.names...) })
}

func (opts gcOptions) onlyAddresses() bool { return len(opts.addresses) > 0 && len(opts.names) == 0 }

// chooseFrom returns the resources that the command line asks to delete.
func (opts gcOptions) chooseFrom(garbage admin.Garbage) ([]admin.Resource, error) {
	var chosen []admin.Resource
	for _, name := range opts.addresses {
		i := slices.IndexFunc(garbage.KeptAddresses, func(k admin.KeptAddress) bool { return k.Name == name || k.IP == name })
		if i < 0 {
			return nil, fmt.Errorf("the cluster has no kept address %.80q; gcelb gc lists those that it has", name)
		}
		chosen = append(chosen, garbage.KeptAddresses[i].Resource)
	}
	switch {
	case opts.onlyAddresses():
		return chosen, nil
	case opts.force:
		chosen = append(chosen, garbage.Unplaced...)
	}
	return append(chosen, garbage.Resources()...), nil
}

// confirmDeletion returns those of shown that are still garbage after a yes, which may have been long in coming.
func (a *app) confirmDeletion(ctx context.Context, cloud admin.Cloud, opts gcOptions, shown []admin.Resource) ([]admin.Resource, error) {
	if err := a.confirm(ctx, fmt.Sprintf("Delete %s?", ui.Count(len(shown), "resource"))); err != nil {
		return nil, err
	}
	garbage, err := a.findGarbage(ctx, cloud, opts)
	if err != nil {
		return nil, err
	}
	still, err := opts.chooseFrom(garbage)
	isStill := sets.New(still...).Has
	for _, r := range shown {
		if err == nil && !isStill(r) {
			a.notes.Linef("Leaving %s, which is no longer garbage.", r.Title)
		}
	}
	return xslices.Filter(shown, isStill), err
}

// cloudForGC uses the cluster of the kubeconfig only if that is the one to clean up after.
func (a *app) cloudForGC(ctx context.Context, opts gcOptions) (admin.Cloud, error) {
	c, err := a.connectCluster(ctx)
	switch {
	case opts.clusterID == "" && err != nil:
		return nil, fmt.Errorf("%w\nIf the cluster is gone, give --cluster-id, --project and --region. The ID is in the names of its\n"+
			"firewall rules k8s-ID-node-*; for an ID that left nothing, gc lists those that did", err)
	case opts.clusterID == "":
		return a.cloudOf(ctx, c)
	}
	var same bool
	_, answers := errors.AsType[*apierrors.StatusError](err)
	if err == nil {
		same, err = a.newCloud(c).HasID(ctx, opts.clusterID)
		answers = true
	}
	if answers && err != nil && !opts.force {
		return nil, fmt.Errorf("%w\nThe kubeconfig's cluster is alive, and may be the one with ID %s. "+
			"If it is another, add --kubeconfig=/dev/null", err, opts.clusterID)
	}
	if !same {
		c = nil
	}
	return a.cloudOf(ctx, c)
}

func (a *app) deleteGarbage(ctx context.Context, cloud admin.Cloud, garbage []admin.Resource) error {
	done, total := 0, len(garbage)
	defer a.notes.Progress("Deleting")()
	err := cloud.DeleteGarbage(ctx, garbage, func(r admin.Resource) {
		done++
		a.notes.Linef("[%d/%d] deleted %s", done, total, r.Title)
	})
	if err != nil {
		return fmt.Errorf("%w\n%d of %d resources remain; run this again to go on", err, total-done, total)
	}
	return nil
}
