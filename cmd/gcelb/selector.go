package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/ui"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/reconcile"
)

// selector holds the flags that choose Services.
type selector struct {
	namespace string
	all       bool
	labels    string
	// also, if set, takes in Services that have no load balancer.
	also func(*v1.Service) bool
}

// addSelector gives cmd the flags -n, -A and -l.
func (a *app) addSelector(cmd *cobra.Command) *selector {
	s := a.addNamespace(cmd)
	cmd.Flags().BoolVarP(&s.all, "all-namespaces", "A", false, "Take the Services of every namespace.")
	cmd.Flags().StringVarP(&s.labels, "selector", "l", "", "Take only the Services whose labels match, as in app=web.")
	return s
}

// addNamespace gives cmd the flag -n, and has the shell complete its Services.
func (a *app) addNamespace(cmd *cobra.Command) *selector {
	s := &selector{}
	cmd.Flags().StringVarP(&s.namespace, "namespace", "n", "",
		"Namespace of the Services. By default that of the kubeconfig's context.")
	complete(cmd, "namespace", func(ctx context.Context) []string {
		return slices.Compact(a.suggest(ctx, &selector{all: true}, (*v1.Service).GetNamespace))
	})
	cmd.ValidArgsFunction = func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		return a.suggest(cmd.Context(), s, (*v1.Service).GetName), cobra.ShellCompDirectiveNoFileComp
	}
	return s
}

// suggest returns a word for each Service in scope. A shell has no use for errors.
func (a *app) suggest(ctx context.Context, s *selector, word func(*v1.Service) string) []string {
	var words []string
	if c, err := a.dial(ctx); err == nil {
		services, _ := s.choose(ctx, c, nil)
		for _, service := range services.Chosen {
			words = append(words, word(service))
		}
	}
	return words
}

// choose returns the named Services or, with no names, those in scope that have or want a load balancer.
func (s *selector) choose(ctx context.Context, c *cluster, args []string) (admin.Selection, error) {
	matcher, err := labels.Parse(s.labels)
	switch {
	case err != nil:
		return admin.Selection{}, usagef("--selector must be a label selector such as app=web: %v", err)
	case len(args) > 0 && !matcher.Empty():
		return admin.Selection{}, usagef("-l cannot be combined with names")
	}
	all, err := admin.ListServices(ctx, c.kube)
	if err != nil {
		return admin.Selection{}, err
	}
	namespace := cmp.Or(s.namespace, c.namespace)
	if len(args) == 0 {
		return admin.Select(all, func(service *v1.Service) bool {
			return (s.all || service.Namespace == namespace) && s.takes(service) && matcher.Matches(labels.Set(service.Labels))
		}), nil
	}
	if s.all {
		return admin.Selection{}, usagef("-A cannot be combined with names; write NAMESPACE/NAME")
	}
	names, err := s.parseNames(args, c.namespace, func(name admin.Name) bool { return checkExists(all, name) == nil })
	if err != nil {
		return admin.Selection{}, err
	}
	for _, name := range names {
		if err := checkExists(all, name); err != nil {
			return admin.Selection{}, err
		}
	}
	return admin.Select(all, func(service *v1.Service) bool { return slices.Contains(names, admin.NameOf(service)) }), nil
}

func (s *selector) takes(service *v1.Service) bool {
	return hasLoadBalancer(service) || s.also != nil && s.also(service)
}

func hasLoadBalancer(service *v1.Service) bool {
	return service.Spec.Type == v1.ServiceTypeLoadBalancer || slices.Contains(service.Finalizers, reconcile.Finalizer)
}

// parseNames reads each of args as NAME, NAMESPACE/NAME, or kubectl's service/NAME. A namespace can be called
// "services" too, so without -n it asks exists which of the two is meant.
func (s *selector) parseNames(args []string, defaultNamespace string, exists func(admin.Name) bool) ([]admin.Name, error) {
	names := make([]admin.Name, len(args))
	namespace := cmp.Or(s.namespace, defaultNamespace)
	for i, arg := range args {
		before, after, qualified := strings.Cut(strings.ToLower(arg), "/")
		literal, kubectls := admin.Name{Namespace: before, Name: after}, admin.Name{Namespace: namespace, Name: after}
		switch {
		case !qualified:
			names[i] = admin.Name{Namespace: namespace, Name: before}
		case before != "service" && before != "services" && before != "svc":
			names[i] = literal
		case s.namespace != "" || literal == kubectls || !exists(literal):
			names[i] = kubectls
		case exists(kubectls):
			return nil, usagef("%s could also mean %s; give the namespace with -n instead", literal, kubectls)
		default:
			names[i] = literal
		}
	}
	return names, nil
}

func checkExists(all []*v1.Service, name admin.Name) error {
	var hint string
	for _, service := range all {
		if admin.NameOf(service) == name {
			return nil
		}
		if service.Name == name.Name {
			hint = fmt.Sprintf("; did you mean %s?", admin.NameOf(service))
		}
	}
	return fmt.Errorf("namespace %s has no Service %q%s", name.Namespace, name.Name, hint)
}

// noteOthers keeps a look at one namespace from being taken for one at the cluster.
func (a *app) noteOthers(s *selector, services admin.Selection, args []string) {
	matcher, err := labels.Parse(s.labels)
	if err != nil || len(args) > 0 {
		return
	}
	others := count(services.Others, func(service *v1.Service) bool {
		return s.takes(service) && matcher.Matches(labels.Set(service.Labels))
	})
	if others > 0 {
		a.notes.Line(ui.Faint.Sprintf("Not shown: %s in other namespaces. Add -A for all.", ui.Count(others, "LoadBalancer Service")))
	}
}
