// Package proof holds the controller to the promises in docs/guarantees.md.
//
// A World runs the real controller and cloud provider against the Compute simulator, on the fake
// clock of testing/synctest, so that slow operations, back-off and resyncs cost no time. Its checker
// judges every cloud write, and the state at rest. It reads only the simulator's state, the
// Services, the Nodes and the events, and shares no code with the planner.
package proof

import (
	"fmt"
	"hash/fnv"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gcelb/gcelb/flags"
	"github.com/gcelb/gcelb/test/cloudtest"
	"github.com/gcelb/gcelb/test/gcesim"
)

const (
	// NodeTag is the network tag of the nodes' VMs. It is the one in upstream's recordings.
	NodeTag = "demo-node"
	// InnerSubnet is a second subnet, which has internal IPv6 and no nodes.
	InnerSubnet = "inner"
	// OperationTime is the least that a cloud operation takes.
	OperationTime = time.Second

	// quietTime is longer than any pause within one converge.
	quietTime = 20 * time.Second
	// patience bounds the way to rest. It allows for a few of the slowest retries.
	patience = 30 * time.Minute
)

var innerRange = netip.MustParsePrefix("10.130.0.0/20")

// Options change a World from the default, in which every flag has its default.
type Options struct {
	Sim   func(*gcesim.Config)
	Flags func(*flags.LoadBalancers)
	// Conf is added to the [global] section of gce.conf.
	Conf                              string
	ResyncPeriod, BackendHealthPeriod time.Duration
	// Jitter is the most that an operation takes beyond OperationTime. Seed decides how much.
	Jitter time.Duration
	Seed   uint64
	// NoNodes leaves out the six nodes, and NoNeighbours the resources of other people.
	NoNodes, NoNeighbours bool
	// AliasRanges puts the addresses of pods in alias ranges of their VMs, in place of an overlay.
	AliasRanges bool
	// Elected has each controller win an election before it starts.
	Elected bool
	// Log, if set, is given each line of the controller's log, as JSON.
	Log func(line string)
}

// World is a cluster with six nodes in three zones, its project, and at most one controller.
// The project also holds other people's resources. It has to be made inside a synctest bubble.
type World struct {
	Sim *gcesim.Sim

	t         cloudtest.TB
	options   Options
	began     time.Time
	api       *apiServer
	checker   *checker
	workloads workloads
	// thawLists ends the last FreezeLists.
	thawLists func()
	lease     storedLease
	// ignoreLease plants a fault in the controllers that start from now on.
	ignoreLease bool
	// original is the World that this one is a copy of, or nil. copies counts its own.
	original *World
	copies   int
	// moreVMsFollow spares the checker a copy of the cloud for each VM of a large batch.
	moreVMsFollow atomic.Bool

	// mu guards what follows. No other lock is taken under it.
	mu         sync.Mutex
	controller *process
	// frozen are the controllers that FreezeLeader has replaced. started counts all.
	frozen     []*process
	started    int
	saboteur   func(gcesim.Call) gcesim.Fault
	journal    []string
	violations []Violation
	waived     []Promise
	// lastWrite is when a write of the controller's last began or ended, or the test last acted.
	lastWrite time.Time
}

// New returns a World whose controller has not been started. The test fails if a promise is broken in it.
func New(t cloudtest.TB, options Options) *World {
	t.Helper()
	config := gcesim.DefaultConfig()
	config.TokenLifetime = 1000 * time.Hour
	config.Subnets = append(config.Subnets, gcesim.Subnet{Name: InnerSubnet, Range: innerRange, IPv6: gcesim.InternalIPv6})
	if options.Sim != nil {
		options.Sim(&config)
	}
	if options.ResyncPeriod == 0 {
		options.ResyncPeriod = flags.DefaultController().ResyncPeriod
	}
	w := &World{Sim: gcesim.New(config), t: t, options: options, began: time.Now(), thawLists: func() {}}
	w.checker = newChecker(w.violate, w.Sim.Calls)
	w.checker.setFlags(w.flags())
	w.api = newAPIServer(w)
	if !options.NoNodes {
		w.AddNode("a1", "a2", "b1", "b2", "c1", "c2")
	}
	if !options.NoNeighbours {
		w.addNeighbours()
	}
	w.checker.begin(w.Sim.Snapshot())
	w.journal = nil
	w.Sim.OnChange(w.observe)
	w.Sim.Intercept(w.intercept)
	t.Cleanup(w.close)
	return w
}

// Run runs test in a new World, in parallel with other tests.
func Run(t *testing.T, options Options, test func(*testing.T, *World)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, New(t, options)) })
}

func (w *World) close() {
	w.Stop()
	w.Sim.Close()
	if broken := w.TakeViolations(); len(broken) > 0 {
		w.t.Errorf("%s\n\n%s", joinLines(broken), w.Journal())
	}
}

func (w *World) observe(change gcesim.Change) {
	call := change.Call
	if call.Console && w.moreVMsFollow.Load() {
		return
	}
	if call.Console {
		w.Notef("console: %s", call)
		w.checker.consoleWrote(call, change.State(), !w.quiet())
		return
	}
	w.touch()
	w.Notef("done: %s %.250s", call, strings.NewReplacer("https://www.googleapis.com/compute/v1/projects/demo-project/", "", `"`, "", "\n", "").Replace(call.Body))
	w.checker.controllerWrote(call, change.State())
}

// Sabotage has decide choose the fault for each cloud call from now on. nil ends that.
func (w *World) Sabotage(decide func(gcesim.Call) gcesim.Fault) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.saboteur = decide
}

// OnEvery is a saboteur that gives each call of method the same fault.
func OnEvery(method string, fault gcesim.Fault) func(gcesim.Call) gcesim.Fault {
	return func(call gcesim.Call) gcesim.Fault {
		if call.Method != method {
			return gcesim.Fault{}
		}
		return fault
	}
}

// Hold calls act, and lets time pass until an operation of method has begun. That runs until release is called.
func (w *World) Hold(method string, act func()) (release func()) {
	w.t.Helper()
	var begun atomic.Bool
	held := make(chan struct{})
	w.Sabotage(func(call gcesim.Call) gcesim.Fault {
		if call.Method == method && !begun.Swap(true) {
			return gcesim.Fault{HoldOperation: held}
		}
		return gcesim.Fault{}
	})
	act()
	w.Await("a call of "+method, begun.Load)
	return func() { close(held) }
}

// FreezeLists has lists show the cloud as it is now, for d or until a controller starts or a Node is added.
func (w *World) FreezeLists(d time.Duration) {
	w.thawLists()
	w.Notef("lists stand still for %v", d)
	thaw := sync.OnceFunc(w.Sim.FreezeLists())
	timer := time.AfterFunc(d, thaw)
	w.thawLists = func() {
		timer.Stop()
		thaw()
	}
}

func (w *World) intercept(call gcesim.Call) gcesim.Fault {
	w.mu.Lock()
	decide := w.saboteur
	w.mu.Unlock()
	var fault gcesim.Fault
	if decide != nil {
		fault = decide(call)
	}
	if call.Type == gcesim.Write {
		w.touch()
		if fault.HoldOperation == nil {
			fault.HoldOperation = After(w.operationTime(call))
		}
	}
	return fault
}

// operationTime depends on the call alone, so that a run can be repeated.
func (w *World) operationTime(call gcesim.Call) time.Duration {
	hash := fnv.New64a()
	fmt.Fprint(hash, w.options.Seed, call.Method, call.Resource)
	return OperationTime + time.Duration(hash.Sum64()%uint64(w.options.Jitter+10*time.Millisecond))
}

// After returns a channel that is closed after d, for gcesim.Fault.HoldOperation.
func After(d time.Duration) <-chan struct{} {
	over := make(chan struct{})
	time.AfterFunc(d, func() { close(over) })
	return over
}

func (w *World) touch() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastWrite = time.Now()
}

func (w *World) quiet() bool {
	idle := w.Sim.Idle()
	w.mu.Lock()
	defer w.mu.Unlock()
	return idle && time.Since(w.lastWrite) >= quietTime
}

// Await lets time pass until done reports true, and fails the test if it never does.
func (w *World) Await(what string, done func() bool) {
	w.t.Helper()
	if !pollFakeClock(100*time.Millisecond, done) {
		w.t.Fatalf("waited %v for %s\n\n%s", patience, what, w.Journal())
	}
}

// AwaitQuiet lets time pass until the controller has stopped writing.
func (w *World) AwaitQuiet() {
	w.t.Helper()
	w.Await("the writes to end", w.quiet)
}

func pollFakeClock(step time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(step) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// Settle lets time pass until the cloud is what the Services ask for, and holds nothing else of
// ours. It is a violation if that never comes.
func (w *World) Settle() {
	if w.checker.anyTampered() {
		time.Sleep(w.options.ResyncPeriod) // Some drift is harmless, and so would not hold up rest.
	}
	if pollFakeClock(quietTime/2, func() bool { return w.quiet() && all(w.checker.unmet(), w.isWaived) }) {
		w.checker.cameToRest()
		w.Notef("at rest")
		return
	}
	if !w.quiet() {
		w.violate(Violation{Steady, "the writes never end"})
	}
	for _, v := range w.checker.unmet() {
		w.violate(v)
	}
}

// Resync lets one resync period pass. It is a violation if anything is written in it.
func (w *World) Resync() {
	writes, patches := len(w.Sim.Calls(gcesim.Write)), w.api.patchCount()
	time.Sleep(w.options.ResyncPeriod + quietTime)
	if calls := w.Sim.Calls(gcesim.Write); len(calls) > writes {
		w.violate(Violation{Steady, fmt.Sprintf("a pass at rest wrote %v", calls[writes:])})
	}
	if w.api.patchCount() > patches {
		w.violate(Violation{Steady, "a pass at rest patched a Service"})
	}
}

// Writes returns the cloud writes since the simulator's calls were reset, such as "firewalls.insert NAME".
func (w *World) Writes() []string { return cloudtest.Writes(w.Sim) }

// Waive stops the checking of promises. It is for a set-up that the checker has no model of, such as a
// subset of the nodes. The test has to say what that is, and assert the outcome itself.
func (w *World) Waive(promises ...Promise) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waived = append(w.waived, promises...)
}

func (w *World) isWaived(v Violation) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Contains(w.waived, v.Promise)
}

func (w *World) violate(v Violation) {
	if w.isWaived(v) {
		return
	}
	w.Notef("VIOLATION: %s", v)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.violations = append(w.violations, v)
}

// TakeViolations returns the promises broken so far, which then no longer fail the test.
func (w *World) TakeViolations() []Violation {
	w.mu.Lock()
	defer w.mu.Unlock()
	broken := w.violations
	w.violations = nil
	return broken
}

// Notef adds a line to the journal.
func (w *World) Notef(format string, args ...any) {
	if w.original != nil {
		w.original.Notef("copy: "+format, args...)
		return
	}
	line := fmt.Sprintf("%8.2fs ", time.Since(w.began).Seconds()) + fmt.Sprintf(format, args...)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.journal = append(w.journal, line)
}

// Journal returns what has happened, in order. Of a long story it leaves out the end, which repeats itself.
func (w *World) Journal() string {
	const most = 600
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(w.journal[:min(len(w.journal), most)], "\n")
}

func joinLines(violations []Violation) string {
	var lines []string
	for _, v := range violations {
		lines = append(lines, v.String())
	}
	return strings.Join(slices.Compact(lines), "\n")
}

// must fails the test if a step that only sets it up has failed.
func (w *World) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatalf("setting up: %v\n\n%s", err, w.Journal())
	}
}
