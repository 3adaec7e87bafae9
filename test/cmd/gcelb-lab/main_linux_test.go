package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gcelb/gcelb/test/internal/build"
	"github.com/gcelb/gcelb/test/kube"
	"github.com/gcelb/gcelb/test/lab"
	"github.com/gcelb/gcelb/test/tools"
)

const (
	nobody  = 65534
	timeout = 5 * time.Minute
	quick   = "--operation-time=10ms"
)

// installed holds every program, outside the checkout and where any user can run them.
var installed string

func TestMain(m *testing.M) {
	status, err := installAndRun(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(status)
}

func installAndRun(m *testing.M) (status int, err error) {
	if installed, err = os.MkdirTemp("", "gcelb-installed-"); err != nil {
		return 1, err
	}
	defer os.RemoveAll(installed)
	if err := install(); err != nil {
		return 1, err
	}
	return m.Run(), nil
}

func install() error {
	bin, err := build.Programs()
	if err != nil {
		return err
	}
	var paths []string
	for _, program := range []string{"gcelb-lab", commandName, lab.Controller, lab.CCM, lab.NodeProxy} {
		paths = append(paths, filepath.Join(bin, program))
	}
	for _, program := range []kube.Program{kube.Etcd, kube.APIServer, kube.Kubectl} {
		path, err := kube.Find(context.Background(), program, os.Stderr)
		if err != nil {
			return err
		}
		paths = append(paths, path)
	}
	curl, err := tools.Curl.Install(context.Background(), os.Stderr)
	if err != nil {
		return err
	}
	if curl != "" {
		paths = append(paths, curl)
	}
	if output, err := exec.Command("cp", append(append([]string{"-RH"}, paths...), installed)...).CombinedOutput(); err != nil {
		return fmt.Errorf("copying the programs: %w: %s", err, output)
	}
	return os.Chmod(installed, 0o755)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// session is one run of a command by a user other than root, in a home folder
// that must be empty afterwards.
type session struct {
	*exec.Cmd
	t      *testing.T
	ctx    context.Context
	lines  *bufio.Scanner
	output strings.Builder
}

func newSession(t *testing.T, program string, args ...string) *session {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	home, err := os.MkdirTemp(installed, "home")
	must(t, err)

	s := &session{Cmd: exec.CommandContext(ctx, program, args...), t: t, ctx: ctx}
	s.Dir = home
	s.Env = []string{"HOME=" + home, "TMPDIR=" + home, "PATH=/usr/bin:/bin:" + installed + "/curl/bin", "KUBEBUILDER_ASSETS=" + installed}
	s.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if os.Geteuid() == 0 {
		s.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		must(t, os.Chown(home, nobody, nobody))
	}
	return s
}

func labSession(t *testing.T, args ...string) *session {
	return newSession(t, filepath.Join(installed, "gcelb-lab"), args...)
}

func (s *session) start() *session {
	output, err := s.StdoutPipe()
	must(s.t, err)
	s.Stderr, s.lines = s.Stdout, bufio.NewScanner(output)
	must(s.t, s.Start())
	return s
}

// expect reads on until each pattern in turn has matched a line, and returns
// the last match with its groups.
func (s *session) expect(patterns ...string) (match []string) {
	s.t.Helper()
	for _, pattern := range patterns {
		for match = nil; match == nil; match = regexp.MustCompile(pattern).FindStringSubmatch(s.lines.Text()) {
			if !s.lines.Scan() {
				s.t.Fatalf("the output ended with no match for %q:\n%s", pattern, &s.output)
			}
			fmt.Fprintln(&s.output, s.lines.Text())
		}
	}
	return match
}

// finish checks the exit status, and that nothing is left.
func (s *session) finish(status int) {
	s.t.Helper()
	for s.lines.Scan() {
		fmt.Fprintln(&s.output, s.lines.Text())
	}
	if err := s.Wait(); s.ProcessState.ExitCode() != status {
		s.t.Errorf("got %v, want exit status %d:\n%s", err, status, &s.output)
	}
	if files, err := os.ReadDir(s.Dir); err != nil || len(files) > 0 {
		s.t.Errorf("files are left: %v (%v)", files, err)
	}
}

func TestDemo(t *testing.T) {
	s := labSession(t, "demo", quick).start()
	s.expect(
		`\+ forwarding rule`, `web is ready at 203\.`, `node-c +healthy`, `web-2 on node-b saw .*\(node-`,
		`node-c +unhealthy +503`, `web-1 on node-a saw .*\(outside\)`,
		`web is ready at 10\.`, `saw .*\(inside\)`, `from outside is dropped`,
		`- forwarding rule`, `nothing is left`, `All of that held`, `run: `+regexp.QuoteMeta(s.Path)+` shell$`,
	)
	s.finish(0)
}

func TestDemoFailsWhenAClaimIsUntrue(t *testing.T) {
	s := labSession(t, "demo", quick, "--patience=3s", "--controller-flag=--serve-unclassed=false").start()
	s.expect(`\$ kubectl apply`, `^gcelb-lab: gave up after 3s`)
	s.finish(1)
}

func TestDemoWithoutNamespaces(t *testing.T) {
	// The limit belongs to the user namespace made here, not to the machine.
	s := newSession(t, "/bin/sh", "-c", `echo 0 >/proc/sys/user/max_user_namespaces && exec "$0" demo `+quick,
		filepath.Join(installed, "gcelb-lab"))
	must(t, os.Chown(s.Dir, os.Geteuid(), os.Getegid()))
	s.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	s.start().expect(`No packets will be sent`, `web is ready at 203\.`, `web is ready at 10\.`, `nothing is left`, `Left out.*traffic`)
	s.finish(0)
}

func TestNothingOutlivesTheDemo(t *testing.T) {
	for name, test := range map[string]struct {
		end    func(pid int) error
		status int
	}{
		"Ctrl-C":  {func(pid int) error { return syscall.Kill(-pid, syscall.SIGINT) }, interruptedStatus},
		"SIGKILL": {func(pid int) error { return syscall.Kill(pid, syscall.SIGKILL) }, -1},
	} {
		t.Run(name, func(t *testing.T) {
			s := labSession(t, "demo", "--operation-time=1h").start()
			s.expect(`\$ kubectl apply`)
			// The lab's two runs, etcd, the API server, the controller and three proxies.
			family := descendants(s.Process.Pid)
			if len(family) < 8 {
				t.Errorf("only these processes run: %v", family)
			}
			must(t, test.end(s.Process.Pid))
			s.finish(test.status)

			// A namespace that is not mounted anywhere ends with its last process.
			must(t, lab.Eventually(s.ctx, func(context.Context) error {
				for _, pid := range family {
					if path, err := os.Readlink("/proc/" + pid + "/exe"); err == nil {
						return fmt.Errorf("%s still runs as %s", path, pid)
					}
				}
				return nil
			}))
		})
	}
}

// descendants lists a process and all below it.
func descendants(root int) []string {
	family := []string{fmt.Sprint(root)}
	parentOf := map[string]string{}
	statuses, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range statuses {
		status, _ := os.ReadFile(path) // it may have ended
		if match := regexp.MustCompile(`PPid:\s*(\d+)`).FindSubmatch(status); match != nil {
			parentOf[filepath.Base(filepath.Dir(path))] = string(match[1])
		}
	}
	for i := 0; i < len(family); i++ {
		for pid, parent := range parentOf {
			if parent == family[i] {
				family = append(family, pid)
			}
		}
	}
	return family
}

func TestShell(t *testing.T) {
	s := labSession(t, "shell", quick)
	s.Stdin = strings.NewReader(`
		kubectl create service loadbalancer web --tcp=80:8080
		kubectl wait service web --for=condition=LoadBalancerReady --timeout=5m
		url=http://$(kubectl get service web -o jsonpath='{.status.loadBalancer.ingress[0].ip}')/
		curl --silent --retry 20 --retry-all-errors $url
		on inside curl --silent --retry 20 --retry-all-errors $url
		gcelb status
		lab cloud
		lab probes
		kubectl create service loadbalancer dns --tcp=53 --dry-run=client -o yaml | sed 's/  ports:/&\n  - {name: udp, port: 53, protocol: UDP}/' | kubectl create -f -
		kubectl wait service dns --for=condition=LoadBalancerReady --timeout=5m
		echo "$(lab probes | grep -c node-c) rows, one for each rule"
		lab logs nowhere
		exit 7
	`)
	s.start().expect(`Leaving the shell`, `^\{"pod":"web-`, `^\{"pod":"web-`, `^web .* external `, `^target pool`, ` node-c `, `^3 rows`, `there are: controller`)
	s.finish(7)
}

func TestShellChangesPodsAndNodes(t *testing.T) {
	s := labSession(t, "shell", quick)
	s.Stdin = strings.NewReader(`
		kubectl create service loadbalancer shop --tcp=80:8080
		kubectl wait service shop --for=condition=LoadBalancerReady --timeout=5m
		url=http://$(kubectl get service shop -o jsonpath='{.status.loadBalancer.ingress[0].ip}')/
		lab traffic start shop:81
		lab node add node-d --zone=us-central1-b
		lab pod add till node-d --labels=app=shop
		curl --silent --retry 20 --retry-all-errors $url
		lab traffic start shop:80
		on till curl --silent --retry 20 --retry-all-errors $url
		lab traffic stop
		lab pod add kube-public/clerk node-d
		lab pod terminating kube-public/clerk && lab pod remove kube-public/clerk && echo the clerk has left
		lab node remove node-d
		on till true
		lab pod terminatng web-1
	`)
	s.start().expect(`"pod":"till","node":"node-d"`, `"pod":"till"`, `^shop:81 +\S+ +0 +[1-9].*no forwarding rule`, `^shop:80 +\S+ +[1-9]`,
		`^the clerk has left$`, `the hosts are inside node-a node-b node-c outside remote stranger web-1 web-2$`, `^lab: unknown command "terminatng"`)
	s.finish(1)
}

func TestSim(t *testing.T) {
	s := labSession(t, "sim").start()
	url := s.expect(`curl (http://\S+/state)`)[1]
	response, err := http.Get(url)
	must(t, err)
	defer response.Body.Close()
	if state, err := io.ReadAll(response.Body); !strings.Contains(string(state), "node-c") {
		t.Errorf("the state lacks the VMs: %s (%v)", state, err)
	}
	must(t, s.Process.Signal(os.Interrupt))
	s.finish(0)
}
