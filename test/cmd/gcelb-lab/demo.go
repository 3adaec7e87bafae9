package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/lab"
	"github.com/gcelb/gcelb/test/netns"
)

const (
	demoService  = "web"
	demoManifest = `apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: LoadBalancer
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]`

	// defaultPatience only bounds a failure, so it allows for a very busy machine.
	defaultPatience = 2 * time.Minute
)

func newDemoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch a Service get a load balancer, serve, change and go",
		Long: "Watch a Service get a load balancer, serve, change and go.\n\n" +
			"Each claim is checked as it is made. If one is untrue, the exit status is 1.",
		Args: cobra.NoArgs,
	}
	d := &demo{out: newConsole(os.Stdout), packets: noPackets{}}
	options := labFlags(cmd)
	cmd.Flags().DurationVar(&d.patience, "patience", defaultPatience, "how long each step may take")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return d.run(cmd.Context(), options) }
	return cmd
}

// packets is the half of the demo that needs namespaces.
type packets interface {
	// showCluster and showLocal show the probes and replies that each traffic policy should give.
	showCluster(ctx context.Context, vip netip.Addr) error
	showLocal(ctx context.Context, vip netip.Addr) error
	showInternal(ctx context.Context, vip netip.Addr) error
	showGone(ctx context.Context, vip netip.Addr) error
	stop() error
}

// noPackets stands in where namespaces are unavailable.
type noPackets struct{}

func (noPackets) showCluster(context.Context, netip.Addr) error  { return nil }
func (noPackets) showLocal(context.Context, netip.Addr) error    { return nil }
func (noPackets) showInternal(context.Context, netip.Addr) error { return nil }
func (noPackets) showGone(context.Context, netip.Addr) error     { return nil }
func (noPackets) stop() error                                    { return nil }

type demo struct {
	out      *console
	lab      *lab.Lab
	packets  packets
	vip      netip.Addr
	patience time.Duration
}

func (d *demo) run(ctx context.Context, options *labOptions) (err error) {
	if err := provision(ctx); err != nil {
		return err
	}
	unavailable := netns.Isolate()

	d.out.heading("Start a cluster and a cloud on this machine")
	if d.lab, err = startLab(ctx, d.out, options); err != nil {
		return err
	}
	defer d.lab.Stop()
	if unavailable != nil {
		d.out.say("%s No packets will be sent: %v", d.out.paint(yellow, "!"), unavailable)
	} else if d.packets, err = startPackets(ctx, d.out, d.lab); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.packets.stop()) }()

	d.out.showChanges(d.lab.Cloud)
	for _, act := range []func(context.Context) error{d.create, d.makeLocal, d.makeInternal, d.remove} {
		if err := d.perform(ctx, act); err != nil {
			return err
		}
	}
	if unavailable != nil {
		fmt.Println("\nThe control-plane half held. Left out, for want of namespaces: the node proxy, health probes and all traffic.")
	} else {
		// The program is seldom on the PATH, so this names it as it was started.
		fmt.Printf("\nAll of that held, with real packets and a simulated cloud.\nTo try it by hand, run: %s shell\n", os.Args[0])
	}
	return nil
}

func (d *demo) perform(ctx context.Context, act func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, d.patience, fmt.Errorf("gave up after %s", d.patience))
	defer cancel()
	controller, err := d.lab.Process(controllerName)
	if err != nil {
		return err
	}
	// Waiting is pointless once the controller has died.
	fate := make(chan error, 1)
	go func() {
		fate <- controller.Wait(ctx)
		cancel()
	}()
	if err := act(ctx); err != nil {
		cancel()
		return errors.Join(err, <-fate)
	}
	return nil
}

func (d *demo) create(ctx context.Context) error {
	d.out.heading("Apply a Service, and watch its load balancer appear")
	if err := d.kubectl(demoManifest, "apply", "-f", "-"); err != nil {
		return err
	}
	if err := d.awaitBalancer(ctx, "EXTERNAL", nil); err != nil {
		return err
	}
	d.out.done("%s is ready at %s", demoService, d.out.paint(bold, d.vip.String()))
	return d.packets.showCluster(ctx, d.vip)
}

func (d *demo) makeLocal(ctx context.Context) error {
	d.out.heading("Keep the client's address, with the Local traffic policy")
	if err := d.kubectl("", "patch", "service", demoService, "-p", `{"spec":{"externalTrafficPolicy":"Local"}}`); err != nil {
		return err
	}
	service, err := d.lab.Service(ctx, demoService)
	if err != nil {
		return err
	}
	before, port := d.vip, int64(service.Spec.HealthCheckNodePort)
	if err := d.awaitBalancer(ctx, "EXTERNAL", func(state gcesim.State) bool { return poolChecksPort(state, port) }); err != nil {
		return err
	}
	if d.vip != before {
		return fmt.Errorf("the address changed from %s to %s", before, d.vip)
	}
	d.out.done("The same address, now checked on the Service's own port, %d", port)
	return d.packets.showLocal(ctx, d.vip)
}

func poolChecksPort(state gcesim.State, port int64) bool {
	for _, check := range state.HTTPHealthChecks {
		for _, pool := range state.TargetPools {
			if check.Port == port && slices.Contains(pool.HealthChecks, check.SelfLink) {
				return true
			}
		}
	}
	return false
}

func (d *demo) makeInternal(ctx context.Context) error {
	d.out.heading("Switch to an internal load balancer")
	if err := d.kubectl("", "annotate", "service", demoService, "networking.gke.io/load-balancer-type=Internal"); err != nil {
		return err
	}
	if err := d.awaitBalancer(ctx, "INTERNAL", nothingExternal); err != nil {
		return err
	}
	d.out.done("%s is ready at %s, and its public address is gone", demoService, d.out.paint(bold, d.vip.String()))
	return d.packets.showInternal(ctx, d.vip)
}

func nothingExternal(state gcesim.State) bool {
	for _, address := range state.Addresses {
		if address.AddressType != "INTERNAL" {
			return false
		}
	}
	return len(state.TargetPools) == 0 && len(state.HTTPHealthChecks) == 0
}

func (d *demo) remove(ctx context.Context) error {
	d.out.heading("Delete the Service")
	if err := d.kubectl("", "delete", "service", demoService, "--wait=false"); err != nil {
		return err
	}
	err := lab.Eventually(ctx, func(ctx context.Context) error {
		if _, err := d.lab.Service(ctx, demoService); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("the Service has not gone"), err)
		}
		if left := d.lab.Cloud.Snapshot().Leftovers(); len(left) > 0 {
			return fmt.Errorf("the project still holds %s", strings.Join(left, ", "))
		}
		return nil
	})
	if err != nil {
		return err
	}
	d.out.done("The Service is gone, and nothing is left in the project")
	return d.packets.showGone(ctx, d.vip)
}

// awaitBalancer waits until the Service is ready, the cloud is at rest with one
// forwarding rule for its address, and any further condition holds.
func (d *demo) awaitBalancer(ctx context.Context, scheme string, further func(gcesim.State) bool) error {
	var rest restTimer
	return lab.Eventually(ctx, func(ctx context.Context) error {
		service, err := d.lab.Service(ctx, demoService)
		if err != nil {
			return err
		}
		addresses, err := lab.ReadyAddresses(service)
		if err != nil {
			return err
		}
		d.vip = addresses[0]

		state := d.lab.Cloud.Snapshot()
		rules := state.ForwardingRules
		switch {
		case len(rules) != 1 || rules[0].LoadBalancingScheme != scheme || gcesim.IPOf(rules[0].IPAddress) != d.vip:
			return fmt.Errorf("%s is not served by one %s forwarding rule", d.vip, scheme)
		case further != nil && !further(state):
			return errors.New("the cloud has not followed the edit")
		case !rest.atRest(d.lab.Cloud):
			return errors.New("the cloud is still changing")
		}
		return nil
	})
}

// restTimer tells a cloud at rest from one between two operations.
type restTimer struct {
	writes int
	since  time.Time
}

func (r *restTimer) atRest(cloud *lab.Cloud) bool {
	const quiet = 300 * time.Millisecond
	if writes := len(cloud.Calls(gcesim.Write)); writes != r.writes || !cloud.Idle() {
		r.writes, r.since = writes, time.Now()
	}
	return time.Since(r.since) > quiet
}

// kubectl shows a command and runs it.
func (d *demo) kubectl(input string, args ...string) error {
	words := []string{"$ kubectl"}
	for _, arg := range args {
		if strings.Contains(arg, `"`) {
			arg = "'" + arg + "'"
		}
		words = append(words, arg)
	}
	d.out.say("%s", d.out.paint(cyan, strings.Join(words, " ")))
	for text := range strings.Lines(input) {
		d.out.say("  %s", d.out.paint(cyan, strings.TrimSuffix(text, "\n")))
	}
	d.out.say("")

	cmd, err := d.lab.Command(lab.Kubectl, args...)
	if err != nil {
		return err
	}
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("kubectl: %w: %s", err, output)
	}
	return nil
}
