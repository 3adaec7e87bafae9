package plan

import (
	"slices"
	"time"

	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
)

// Step is a write, why it is made, and what it waits for.
type Step struct {
	resource.Write
	Reason string
	// IfRefused is what the user can do if the cloud refuses the write, or empty.
	IfRefused string
	After     Steps
	// Optional steps, such as cleanup, do not decide whether the owner's resources work.
	Optional bool
	// FollowsNodes marks a step that only keeps up with nodes or pods. No other kind of step waits for it, and
	// there can be hundreds at once, so it gives way to all other work, and an interrupted run leaves it running.
	FollowsNodes bool
	// Drains marks a removal of members whose operation lasts until their connections have drained.
	// It counts as done once the cloud has accepted it.
	Drains bool
	// MaxWait, if set, is how long any other removal may run before it too is taken to be draining.
	MaxWait time.Duration
	// DelaysPlanning keeps the engine from planning again until the step has ended. It is for sets of writes
	// that would mislead the planner while only some of them are done.
	DelaysPlanning bool
	Notice

	digest string
}

// ID returns the step's StepID. The digest is computed on first use, since most steps of a plan never start.
func (s *Step) ID() StepID {
	if s.digest == "" {
		s.digest = s.Digest()
	}
	return StepID{s.Verb, s.Ref, s.digest}
}

// ChangesMembers reports whether the step only adds VMs or removes them.
func (s *Step) ChangesMembers() bool {
	return s.Verb == resource.AddMembers || s.Verb == resource.RemoveMembers
}

func (s *Step) String() string { return s.Write.String() + ": " + s.Reason }

// StepID identifies a step from one plan to the next.
type StepID struct {
	Verb   resource.Verb
	Ref    resource.Ref
	Digest string
}

// Disruption is what a step does to clients.
type Disruption uint8

const (
	// NoDisruption is for steps that clients do not notice.
	NoDisruption Disruption = iota
	// Degradation may drop some connections until health probes have caught up.
	Degradation
	// Gap stops traffic until a later step is done.
	Gap
	// AddressChange gives up the address that clients know.
	AddressChange
)

// Notice tells users of a step's effect before it starts. Most steps have the zero Notice.
type Notice struct {
	Disruption Disruption
	// Announcement is made once in a reconcile for each code and Subject, however many steps carry it.
	Announcement diag.Diagnostic
	Subject      string
}

// Steps is a list of steps. Its methods let a planner state their order as rules over whole sets.
type Steps []*Step

// Filter returns the steps for which keep is true.
func (steps Steps) Filter(keep func(*Step) bool) Steps {
	return slices.DeleteFunc(slices.Clone(steps), func(s *Step) bool { return !keep(s) })
}

// On returns the steps that write one of refs.
func (steps Steps) On(refs ...resource.Ref) Steps {
	return steps.Filter(func(s *Step) bool { return slices.Contains(refs, s.Ref) })
}

// OfKind returns the steps that write a resource of one of kinds.
func (steps Steps) OfKind(kinds ...resource.Kind) Steps {
	return steps.Filter(func(s *Step) bool { return slices.Contains(kinds, s.Ref.Kind) })
}

// That returns the steps that have one of verbs.
func (steps Steps) That(verbs ...resource.Verb) Steps {
	return steps.Filter(func(s *Step) bool { return slices.Contains(verbs, s.Verb) })
}

// Except returns the steps that have none of verbs.
func (steps Steps) Except(verbs ...resource.Verb) Steps {
	return steps.Filter(func(s *Step) bool { return !slices.Contains(verbs, s.Verb) })
}

// Without returns the steps that are not among others.
func (steps Steps) Without(others Steps) Steps {
	return steps.Filter(func(s *Step) bool { return !slices.Contains(others, s) })
}

// Awaited returns the steps that any of steps waits for directly.
func (steps Steps) Awaited() Steps {
	var awaited Steps
	for _, step := range steps {
		awaited = append(awaited, step.After...)
	}
	return awaited
}

// WaitFor makes each of steps wait for all of others.
func (steps Steps) WaitFor(others ...Steps) {
	for _, step := range steps {
		for _, other := range slices.Concat(others...) {
			if !slices.Contains(step.After, other) {
				step.After = append(step.After, other)
			}
		}
	}
}

// Announce gives each of steps the notice.
func (steps Steps) Announce(notice Notice) {
	for _, step := range steps {
		step.Notice = notice
	}
}

// Rounds returns the earliest round in which each step can run, counting from one.
func (steps Steps) Rounds() map[*Step]int {
	rounds := map[*Step]int{}
	var roundOf func(*Step) int
	roundOf = func(step *Step) int {
		if rounds[step] == 0 {
			rounds[step] = 1
			for _, earlier := range step.After {
				rounds[step] = max(rounds[step], roundOf(earlier)+1)
			}
		}
		return rounds[step]
	}
	for _, step := range steps {
		roundOf(step)
	}
	return rounds
}
