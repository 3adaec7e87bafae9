package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gcelb/gcelb/cmd/gcelb/internal/ui"
	"github.com/gcelb/gcelb/internal/admin"
	"github.com/gcelb/gcelb/internal/diag"
	"github.com/gcelb/gcelb/internal/reconcile"
)

const (
	conditionPoll = 250 * time.Millisecond
	// healthPoll is longer, since each look lists the cloud.
	healthPoll = 5 * time.Second
)

type waitOptions struct {
	timeout time.Duration
	healthy bool
}

// readiness is how far one Service has got.
type readiness struct {
	Service admin.Name `json:"service"`
	Ready   bool       `json:"ready"`
	// Reason is that of its condition, or empty if that is not about the Service as it is now.
	Reason    string   `json:"reason,omitempty"`
	Message   string   `json:"message"`
	Addresses []string `json:"addresses,omitempty"`
	// final is set if only another edit can make it ready.
	final bool
}

func (a *app) waitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait SERVICE...",
		Short: "Wait until load balancers are as their Services now ask",
		Long: `Wait until each Service's load balancer is ready. Just after an apply, the
condition LoadBalancerReady may still be about the Service as it was before.
Unlike kubectl wait, this command is not misled by that.

It needs only the right to get the Services. With --healthy it also reads the
cloud, as gcelb status does.

It exits with 3 when the time is up, and at once if a Service is invalid.`,
		Example: "  kubectl apply -f web.yaml && gcelb wait web\n  gcelb wait -n shop web db --healthy --timeout=5m",
	}
	s, opts := a.addNamespace(cmd), waitOptions{}
	cmd.Flags().DurationVar(&opts.timeout, "timeout", 10*time.Minute, "How long to wait. With 0, look once.")
	cmd.Flags().BoolVar(&opts.healthy, "healthy", false, "Also wait until Compute Engine finds a backend healthy.")
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return a.wait(cmd.Context(), s, args, opts) }
	return cmd
}

func (a *app) wait(ctx context.Context, s *selector, args []string, opts waitOptions) error {
	if len(args) == 0 {
		return usagef("name a Service, as in: gcelb wait web")
	}
	if opts.timeout < 0 {
		return usagef("--timeout is %v; it must be 0 or more", opts.timeout)
	}
	c, err := a.connectCluster(ctx)
	if err != nil {
		return err
	}
	names, err := s.parseNames(args, c.namespace, func(name admin.Name) bool {
		_, err := readConditions(ctx, c, []admin.Name{name})
		return err == nil
	})
	if err != nil {
		return err
	}
	deadline := time.Now().Add(opts.timeout)
	results, err := a.poll(ctx, "Waiting for the controller", conditionPoll, deadline, func() ([]readiness, error) {
		return readConditions(ctx, c, names)
	})
	if err == nil && opts.healthy && allReady(results) {
		results, err = a.awaitHealth(ctx, c, names, deadline)
	}
	if err != nil {
		return err
	}
	if !allReady(results) {
		a.exit = exitProblem
	}
	return show(a, list[readiness]{results}, a.printReadiness)
}

func allReady(results []readiness) bool {
	return !slices.ContainsFunc(results, func(r readiness) bool { return !r.Ready })
}

// poll returns the last results of look. It retries after an error, unless that is the first result, NotFound or Forbidden.
func (a *app) poll(
	ctx context.Context, doing string, interval time.Duration, deadline time.Time, look func() ([]readiness, error),
) (results []readiness, err error) {
	defer a.notes.Progress(doing)()
	limited, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	var lastErr error
	_ = wait.PollUntilContextCancel(limited, interval, true, func(context.Context) (bool, error) { // The results say how it ended.
		latest, err := look()
		if lastErr = err; err != nil {
			return results == nil || apierrors.IsNotFound(err) || apierrors.IsForbidden(err), nil
		}
		results = latest
		return allReady(results) || slices.ContainsFunc(results, func(r readiness) bool { return r.final }), nil
	})
	return results, cmp.Or(ctx.Err(), lastErr)
}

func readConditions(ctx context.Context, c *cluster, names []admin.Name) ([]readiness, error) {
	results := make([]readiness, len(names))
	for i, name := range names {
		service, err := c.kube.CoreV1().Services(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		if err != nil {
			return nil, fmt.Errorf("reading Service %s: %w", name, err)
		}
		results[i] = readinessOf(service)
	}
	return results, nil
}

func readinessOf(service *v1.Service) readiness {
	r := readiness{Service: admin.NameOf(service), Addresses: admin.AddressesOf(service)}
	switch condition, whyNone := admin.CurrentCondition(service); {
	case service.DeletionTimestamp != nil:
		r.Message, r.final = "It is being deleted.", true
	case service.Spec.Type != v1.ServiceTypeLoadBalancer && reconcile.AsksForNEGs(service):
		// Changing the type would give it a public address that nobody wanted.
		r.Message, r.final = fmt.Sprintf("It has no load balancer to wait for. To see its standalone NEGs, run gcelb status %s.", r.Service), true
	case service.Spec.Type != v1.ServiceTypeLoadBalancer:
		r.Message, r.final = fmt.Sprintf("Its type is %s. Set spec.type to LoadBalancer.", service.Spec.Type), true
	case condition == nil:
		r.Message = whyNone
	default:
		r.Ready, r.Reason, r.Message = condition.Status == metav1.ConditionTrue, condition.Reason, condition.Message
		r.final = diag.Code(condition.Reason) == diag.InvalidConfiguration
	}
	return r
}

// awaitHealth goes on reading the conditions, since a Service may be edited or deleted meanwhile.
func (a *app) awaitHealth(ctx context.Context, c *cluster, names []admin.Name, deadline time.Time) ([]readiness, error) {
	cloud, err := a.cloudOf(ctx, c)
	if err != nil {
		return nil, err
	}
	return a.poll(ctx, "Waiting for a healthy backend", healthPoll, deadline, func() ([]readiness, error) {
		results, err := readConditions(ctx, c, names)
		if err != nil || !allReady(results) {
			return results, err
		}
		all, err := admin.ListServices(ctx, c.kube)
		if err != nil {
			return nil, err
		}
		services := admin.Select(all, func(service *v1.Service) bool { return slices.Contains(names, admin.NameOf(service)) })
		statuses, err := cloud.Status(ctx, services, admin.StatusOptions{Sample: smallSample})
		if err != nil {
			return nil, err
		}
		for i, r := range results {
			switch j := slices.IndexFunc(statuses.Items, func(s admin.Status) bool { return s.Service == r.Service }); {
			case j < 0:
				results[i].Ready, results[i].Message, results[i].final = false, "It has been deleted.", true
			case !hasHealthyBackends(statuses.Items[j]):
				results[i].Ready, results[i].Message = false, "No backend is healthy. "+statuses.Items[j].Cause
			}
		}
		return results, nil
	})
}

// hasHealthyBackends reports whether each forwarding rule has one.
func hasHealthyBackends(status admin.Status) bool {
	lacksOne := func(rule admin.ForwardingRule) bool { return countHealth(rule.Backend.Nodes, admin.Healthy) == 0 }
	return len(status.Addresses) > 0 && !slices.ContainsFunc(status.Rules(), lacksOne)
}

func (a *app) printReadiness(results list[readiness]) {
	for _, r := range results.Items {
		if r.Ready {
			a.out.Line(ui.Plain.Sprintf("%s is ", r.Service), ui.Green.Of("ready"), ui.Plain.Of(" at "+diag.List(r.Addresses)))
			if warnings := strings.TrimSpace(strings.TrimPrefix(r.Message, reconcile.ReadyMessage)); warnings != "" {
				a.warnf("%s: %s", r.Service, warnings)
			}
		} else {
			a.out.Line(ui.Plain.Sprintf("%s is ", r.Service), ui.Red.Of("not ready"), ui.Plain.Of(": "+r.Message))
		}
	}
}
