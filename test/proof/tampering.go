package proof

import (
	"slices"

	"github.com/gcelb/gcelb/test/gcesim"
)

// consoleWrite is a change that someone other than the controller has made since the last rest. It suspends
// some checks, for the Services that it can have affected.
type consoleWrite struct {
	// owner is the Service whose resource was changed, or nil if the change can affect any Service.
	owner *subject
	// racing is set if the controller was writing at the time, and so could not have known.
	racing bool
}

func (c *checker) consoleWrote(call gcesim.Call, state gcesim.State, racing bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cloud = cloud{state}
	c.noteNEGWishes()
	// VMs come and go, and a recording is loaded without a resource's name.
	if call.Resource.Kind == gcesim.Instances || call.Resource.Name == "" {
		return
	}
	write := consoleWrite{owner: c.ownerOf(call.Resource.Name), racing: racing}
	if f := c.cloud.firewall(call.Resource.URL()); f != nil && len(f.DestinationRanges) == 0 {
		write.owner = nil // It now applies to every address.
	}
	c.consoleWrites = append(c.consoleWrites, write)
}

// affects reports whether the change can concern s. Services that name an address may share it with the owner.
func (w consoleWrite) affects(s *subject) bool {
	return w.owner == nil || w.owner.latest.key() == s.latest.key() || w.owner.namedAnAddress() || s.namedAnAddress()
}

func (s *subject) namedAnAddress() bool {
	return slices.ContainsFunc(append([]wish{s.latest}, s.versions...), func(v wish) bool { return v.namedAddress() != "" })
}

// tampered reports whether someone has changed, since the last rest, what s may depend on.
func (c *checker) tampered(s *subject) bool {
	return slices.ContainsFunc(c.consoleWrites, func(w consoleWrite) bool { return w.affects(s) })
}

// raced reports whether such a change came while the controller was writing.
func (c *checker) raced(s *subject) bool {
	return slices.ContainsFunc(c.consoleWrites, func(w consoleWrite) bool { return w.racing && w.affects(s) })
}

// sharedTampered reports whether someone has changed a resource that is not named after one load balancer, such as a standalone NEG.
func (c *checker) sharedTampered() bool {
	return slices.ContainsFunc(c.consoleWrites, func(w consoleWrite) bool { return w.owner == nil })
}

func (c *checker) anyTampered() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.consoleWrites) > 0
}
