package main

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gcelb/gcelb/test/lab"
	"github.com/gcelb/gcelb/test/lab/network"
)

const shellHints = `
This shell is a client on the lab's internet. Try:

  kubectl create service loadbalancer web --tcp=80:8080
  gcelb wait web                shows its address
  curl http://ADDRESS/
  gcelb status web              from the address to each node
  lab cloud                     the load balancer's resources
  lab help                      probes, logs, pods, nodes and steady traffic
  on inside curl ...            run on another client, a node or a pod

Leaving the shell removes the lab.
`

// controlAddress is where the lab command is carried out, on the shell's own host.
const controlAddress = "127.0.0.1:8000"

// shellScripts are the commands that the shell gains.
var shellScripts = map[string]string{
	// Without the lab's gce.conf, gcelb would call the real Compute Engine API.
	"gcelb": `[ -e "$GCELB_LAB/gcelb" ] || { echo "gcelb is not beside gcelb-lab or on the PATH; run make build" >&2; exit 127; }
exec "$GCELB_LAB/gcelb" --cloud-config="$GCE_CONF" "$@"`,
	"lab": `answer=$(printf '%s\0' "${@:-help}" | curl --silent --fail-with-body --data-binary @- http://` + controlAddress + `/) ||
	{ printf '%s\n' "${answer:-lab: curl 7.76 or later is needed}" >&2; exit 1; }
[ -z "$answer" ] || printf '%s\n' "$answer"`,
	"on": `[ $# -ge 2 ] && [ -e "$GCELB_LAB/hosts/$1" ] || { echo "usage: on HOST COMMAND...; the hosts are" $(ls "$GCELB_LAB/hosts") >&2; exit 2; }
host=$1; shift
exec nsenter --net="$GCELB_LAB/hosts/$host" "$@"`,
}

func runShell(ctx context.Context, out *console, l *lab.Lab, command []string) (err error) {
	net, err := startNetwork(ctx, out, l, network.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, net.Stop()) }()
	return openShell(ctx, out, &control{lab: l, net: net}, shellHints, command)
}

// openShell runs a command on the client outside. With none, it shows the hints and runs the user's shell.
func openShell(ctx context.Context, out *console, labCommand *control, hints string, command []string) error {
	l, net := labCommand.lab, labCommand.net
	outside, err := net.Host(network.Outside)
	if err != nil {
		return err
	}
	for _, address := range []string{l.Kube.Address, l.Cloud.Address} {
		stop, err := outside.Namespace.Relay(address)
		if err != nil {
			return err
		}
		defer stop()
	}
	listener, err := outside.Namespace.Listen("tcp", controlAddress)
	if err != nil {
		return err
	}
	defer listener.Close()
	ctx, endTraffic := context.WithCancel(ctx)
	defer endTraffic()
	labCommand.ctx = ctx
	if err := labCommand.linkHosts(); err != nil {
		return err
	}
	go func() { _ = http.Serve(listener, labCommand) }() // returns when closed

	if len(command) == 0 {
		out.say("%s", hints)
		command = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh")}
	}
	cmd, err := shellCommand(ctx, l, command)
	if err != nil {
		return err
	}
	if err := outside.Namespace.Start(cmd); err != nil {
		return err
	}
	err = cmd.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		return exitError(exit.ExitCode())
	}
	return err
}

// shellCommand prepares a command in the user's own environment, turned towards the lab.
func shellCommand(ctx context.Context, l *lab.Lab, command []string) (*exec.Cmd, error) {
	bin, err := installTools(l)
	if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	// Set here, since it must also apply to the search for the command itself.
	if err := os.Setenv("PATH", strings.Join([]string{bin, filepath.Dir(self), os.Getenv("PATH")}, ":")); err != nil {
		return nil, err
	}

	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(),
		"GCELB_LAB="+l.Dir,
		"KUBECONFIG="+l.Kube.Kubeconfig,
		"KUBECACHEDIR="+filepath.Join(l.Dir, "kubectl"),
		"GCE_METADATA_HOST="+l.Cloud.Address,
		"GCE_CONF="+l.Cloud.ConfigFile,
		"NO_PROXY=*", "no_proxy=*",
		// Debian's bashrc replaces the first prompt, but shows the second.
		"PS1=(lab) $ ", "debian_chroot=lab",
	)
	return cmd, nil
}

// installTools fills the lab's folder with what the shell needs, and returns
// the part that belongs on the PATH.
func installTools(l *lab.Lab) (string, error) {
	bin := filepath.Join(l.Dir, "bin")
	kubectl, err := l.Find(lab.Kubectl)
	errs := []error{err, os.Mkdir(bin, 0o755), os.Symlink(kubectl, filepath.Join(bin, lab.Kubectl))}
	if gcelb, err := l.Find("gcelb"); err == nil { // The rest of the shell works without it.
		errs = append(errs, os.Symlink(gcelb, filepath.Join(l.Dir, "gcelb")))
	}
	for name, script := range shellScripts {
		errs = append(errs, os.WriteFile(filepath.Join(bin, name), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
	}
	return bin, errors.Join(errs...)
}
