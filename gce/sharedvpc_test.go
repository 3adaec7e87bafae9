package gce_test

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	computev1 "google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/flags"
	ct "github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
	"github.com/gcelb/gcelb/test/proof"
)

const sharedHostProject = "host-project"

func onSharedVPC(config *gcesim.Config) { config.HostProject = sharedHostProject }

// watchWithoutFirewallRights runs test on a Shared VPC whose firewall rules only an administrator may write.
func watchWithoutFirewallRights(t *testing.T, setFlags func(*flags.LoadBalancers), test func(watched)) {
	watch(t, proof.Options{Sim: onSharedVPC, Flags: setFlags}, func(w watched) {
		w.Sim.Deny(sharedHostProject, "compute.firewalls.create", "compute.firewalls.update", "compute.firewalls.delete")
		// Here the address is forwarded and published without waiting for the administrator.
		w.Waive(proof.PublishedReady)
		w.forbidOpenFirewalls(true)
		w.Start()
		test(w)
	})
}

// actAsAdministrator runs the command that ends message in a shell whose gcloud acts on the simulator.
func (w watched) actAsAdministrator(message string) {
	w.Helper()
	start := strings.Index(message, "gcloud ")
	if start < 0 {
		w.Fatalf("%q has no command", message)
	}
	shell := exec.CommandContext(w.Context(), "sh", "-c", `gcloud() { printf '%s\n' "$@" ""; }; `+message[start:])
	shell.Dir, shell.Stderr = w.TempDir(), w.Output()
	out, err := shell.Output()
	if err != nil {
		w.Fatalf("running %s: %v", message[start:], err)
	}
	for command := range strings.SplitSeq(strings.TrimSpace(string(out)), "\n\n") {
		w.standInGcloud(strings.Split(command, "\n"))
	}
	w.awaitResync()
}

// standInGcloud knows the flags that gcloud's reference gives each firewall-rules command, and refuses others.
func (w watched) standInGcloud(args []string) {
	w.Helper()
	if len(args) < 4 || args[0] != "compute" || args[1] != "firewall-rules" {
		w.Fatalf("gcloud has no command %q", args)
	}
	verb, name, rule := args[2], args[3], &computev1.Firewall{}
	var project, network, action string
	var matches []string
	set := pflag.NewFlagSet(verb, pflag.ContinueOnError)
	set.StringVar(&project, "project", "", "")
	if verb != "delete" {
		addFirewallFlags(set, rule)
		set.StringSliceVar(&matches, "rules", nil, "")
	}
	if verb == "create" {
		set.StringVar(&network, "network", "default", "")
		set.StringVar(&action, "action", "", "")
		set.StringVar(&rule.Direction, "direction", "", "")
	}
	if err := set.Parse(args[4:]); err != nil || set.NArg() > 0 {
		w.Fatalf("gcloud %q: %v", args, err)
	}
	set.Visit(func(flag *pflag.Flag) { rule.ForceSendFields = append(rule.ForceSendFields, flag.Usage) })
	for _, match := range matches {
		protocol, ports, _ := strings.Cut(match, ":")
		if action == "DENY" || protocol == "all" && verb == "update" {
			rule.Denied = append(rule.Denied, &computev1.FirewallDenied{IPProtocol: protocol, Ports: strings.Fields(ports)})
		} else {
			rule.Allowed = append(rule.Allowed, &computev1.FirewallAllowed{IPProtocol: protocol, Ports: strings.Fields(ports)})
		}
	}
	var err error
	switch firewalls := w.Sim.Console().Firewalls; verb {
	case "create":
		rule.Name, rule.Network = name, "projects/"+project+"/global/networks/"+network
		_, err = firewalls.Insert(project, rule).Do()
	case "update":
		_, err = firewalls.Patch(project, name, rule).Do()
	case "delete":
		_, err = firewalls.Delete(project, name).Do()
	default:
		w.Fatalf("gcloud has no command %q", args)
	}
	w.must(err)
}

// addFirewallFlags adds the flags that create and update share. Each one's usage is the field that it sets.
func addFirewallFlags(set *pflag.FlagSet, rule *computev1.Firewall) {
	set.StringSliceVar(&rule.SourceRanges, "source-ranges", nil, "SourceRanges")
	set.StringSliceVar(&rule.SourceTags, "source-tags", nil, "SourceTags")
	set.StringSliceVar(&rule.SourceServiceAccounts, "source-service-accounts", nil, "SourceServiceAccounts")
	set.StringSliceVar(&rule.DestinationRanges, "destination-ranges", nil, "DestinationRanges")
	set.StringSliceVar(&rule.TargetTags, "target-tags", nil, "TargetTags")
	set.StringSliceVar(&rule.TargetServiceAccounts, "target-service-accounts", nil, "TargetServiceAccounts")
	set.StringVar(&rule.Description, "description", "", "Description")
	set.Int64Var(&rule.Priority, "priority", 0, "Priority")
	set.Bool("no-disabled", false, "Disabled")
}

// serveWithHelp checks that a Service waits for an administrator, and that running its command is enough.
func (w watched) serveWithHelp(service string) {
	w.Helper()
	w.AwaitQuiet()
	w.Start()
	message := w.wantExplained(service, "FirewallChangeRequired")
	w.wantWarned(service, "LoadBalancerManualChange", message)
	w.actAsAdministrator(message)
	w.wantReady(service)
}

func TestSharedVPCFirewallRulesGoToTheHostProject(t *testing.T) {
	watch(t, proof.Options{Sim: onSharedVPC, Flags: withDenyRules}, func(w watched) {
		w.Start()
		w.add("web")
		w.change("web", ct.Internal)
		w.change("web", ct.NEG)
		w.Create("shop", proxied(30080))
		w.Settle()
		w.remove("shop", "web")
		w.wantResources()
		for _, call := range w.Sim.Calls(gcesim.Write) {
			if (call.Resource.Kind == gcesim.Firewalls) != (call.Resource.Project == sharedHostProject) || call.Err != nil {
				w.Errorf("%s went to project %s, with error %v", call, call.Resource.Project, call.Err)
			}
		}
	})
}

func TestSharedVPCCommandsMakeExactlyTheRulesThatAreNeeded(t *testing.T) {
	t.Parallel()
	for name, start := range map[string][]ct.Edit{
		"external": nil, "external local": {ct.Local}, "internal": {ct.Internal}, "internal local": {ct.Internal, ct.Local},
		"dual stack": {dualStack, ct.Also(v1.ProtocolUDP, 53)},
	} {
		t.Run(name, func(t *testing.T) {
			watchWithoutFirewallRights(t, withDenyRules, func(w watched) {
				traffic := "k8s-fw-" + w.Create("web", start...)
				w.serveWithHelp("web")
				w.Edit("web", ct.Sources("192.0.2.0/24", "2001:db8::/32"), ct.Also(v1.ProtocolTCP, 443, 444))
				w.serveWithHelp("web")
				wantPhrases(w.T, w.firewallSummary(traffic), "tcp:80", "tcp:443-444",
					"from 192.0.2.0/24 to "+w.ip("web")+" on demo-node")

				w.Console(http.MethodPatch, "global/firewalls/"+traffic, `{"disabled": true, "sourceTags": ["bastion"]}`)
				w.serveWithHelp("web")
				w.Settle()
				w.wantSettled("web")

				// Rules that we may not delete do not hold up the Service's deletion.
				w.Delete("web")
				w.AwaitQuiet()
				if w.Service("web") != nil {
					w.Fatalf("the Service is still there: %+v", w.Condition("web"))
				}
				w.actAsAdministrator(w.lastEvent("web", "LoadBalancerManualChange"))
				w.wantResources()
			})
		})
	}
}

func TestSharedVPCCommandKeepsUsersTextAsText(t *testing.T) {
	watchWithoutFirewallRights(t, nil, func(w watched) {
		// No API server accepts this name, but the quoting must not rely on that.
		const name = "it's $HOME `id` \"x\"; exit 1"
		w.Create(name)
		w.serveWithHelp(name)
		w.wantSettled(name)
	})
}

func TestSharedVPCCommandThatIsTooLongForAConditionIsLogged(t *testing.T) {
	watchWithoutFirewallRights(t, nil, func(w watched) {
		var ranges []string
		for i := range 2000 {
			ranges = append(ranges, fmt.Sprintf("198.18.%d.%d/32", 100+i/100, 100+i%100))
		}
		w.Create("web", ct.Sources(ranges...))
		message := w.AwaitReason("web", "FirewallChangeRequired")
		if !strings.HasSuffix(message, "the controller's log has all of it)") {
			w.Fatalf("a message of %d bytes was not cut short", len(message))
		}
		if logged := strings.Join(w.log.take("message"), ""); !strings.Contains(logged, ranges[len(ranges)-1]+" --target-tags=") {
			w.Error("the log lacks the end of the command")
		}
	})
}

func TestSharedVPCCommandsOfSeveralServicesCanBeRunOneAfterAnother(t *testing.T) {
	watchWithoutFirewallRights(t, nil, func(w watched) {
		w.Create("second")
		w.AwaitQuiet()
		w.Create("first")
		w.serveWithHelp("first")
		w.serveWithHelp("second")
		w.wantSettled("first", "second")
		w.wantFirewall(externalProbeRule, "allow tcp:10256 from probes on demo-node at 1000")
	})
}

func TestSharedVPCCommandForTheL7Rule(t *testing.T) {
	watchWithoutFirewallRights(t, nil, func(w watched) {
		w.Create("shop", proxied(30080))
		w.actAsAdministrator(w.wantL7Explained("shop"))
		w.wantFirewall(l7Rule, l7Summary, "30080")
		w.wantSettled()
	})
}

func TestSharedVPCMayHideAllButItsFirewallRules(t *testing.T) {
	watch(t, withSim(onSharedVPC), func(w watched) {
		w.Sim.GrantOnly(sharedHostProject, "compute.firewalls.*", "compute.networks.updatePolicy",
			"compute.networks.use", "compute.subnetworks.use")
		w.serving(ct.Internal)
		w.wantSettled("web")

		// A deletion that could not see the rules would leave them open.
		w.Stop()
		w.Sim.Deny(sharedHostProject, "compute.firewalls.list")
		w.Delete("web")
		w.Start()
		wantPhrases(w.T, w.AwaitReason("web", "PermissionDenied"), "compute.firewalls.list", "firewall-rules-management")
		w.AwaitQuiet()
		w.wantOnlyWrites()
	})
}

func TestRefusedFirewallWriteInOurOwnProjectIsAnError(t *testing.T) {
	watch(t, proof.Options{}, func(w watched) {
		w.deny("compute.firewalls.create")
		w.Create("web")
		w.Start()
		w.AwaitReason("web", "PermissionDenied")
		w.AwaitQuiet()
		w.wantIP("web", "")
	})
}
