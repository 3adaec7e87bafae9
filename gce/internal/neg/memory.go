package neg

import (
	"maps"
	"slices"
	"time"

	"github.com/gcelb/gcelb/gce/internal/plan"
	"github.com/gcelb/gcelb/gce/internal/resource"
	"github.com/gcelb/gcelb/internal/diag"
)

const (
	// An endpoint that was refused by itself is tried again after a time that doubles between these bounds.
	firstRetry, longestRetry = 5 * time.Second, 5 * time.Minute
	// Each refusal costs a listing, so the search for bad endpoints may cause only maxRefusals in a refusalWindow.
	// That is enough to find one among the most that a call can have.
	maxRefusals   = 12
	refusalWindow = time.Minute
	// inUseFor is how long the cloud is believed that a group has a user which no list shows.
	inUseFor = 5 * time.Minute
)

// Memory holds what the cloud has refused a Service. One bad endpoint fails a whole call without being named, so the
// endpoints of that call are tried again in halves, apart from all others. Losing it costs only such calls.
type Memory struct {
	rejected   map[resource.Ref]map[resource.Endpoint]retryState
	refusedAt  []time.Time
	inUseUntil map[resource.Ref]time.Time
}

// retryState is what is known of an endpoint that was in a refused call.
type retryState struct {
	// batch is the most endpoints that its next call may have.
	batch int
	// The rest is set once it has been refused by itself.
	err     error
	delay   time.Duration
	retryAt time.Time
}

func (m *Memory) record(rejections plan.Rejections, now time.Time) {
	if m.rejected == nil {
		m.rejected, m.inUseUntil = map[resource.Ref]map[resource.Endpoint]retryState{}, map[resource.Ref]time.Time{}
	}
	m.refusedAt = slices.DeleteFunc(m.refusedAt, func(at time.Time) bool { return now.Sub(at) >= refusalWindow })
	for _, r := range rejections {
		switch {
		case r.Verb == resource.Delete && diag.CodeOf(r.Err) == diag.ResourceConflict:
			m.inUseUntil[r.Ref] = now.Add(inUseFor)
		case r.Verb == resource.AddMembers && (r.MissingVM || r.Code == diag.InvalidConfiguration):
			m.noteRejected(r, now)
		}
	}
}

func (m *Memory) noteRejected(r plan.Rejection, now time.Time) {
	m.refusedAt = append(m.refusedAt, now)
	if m.rejected[r.Ref] == nil {
		m.rejected[r.Ref] = map[resource.Endpoint]retryState{}
	}
	for _, endpoint := range r.Endpoints {
		s := m.rejected[r.Ref][endpoint]
		if s.batch = (len(r.Endpoints) + 1) / 2; len(r.Endpoints) == 1 {
			s.err, s.delay = r.Err, min(max(2*s.delay, firstRetry), longestRetry)
			s.retryAt = now.Add(s.delay)
		}
		m.rejected[r.Ref][endpoint] = s
	}
}

// forgetAllBut drops what is known of groups that model lacks.
func (m *Memory) forgetAllBut(model *Model) {
	maps.DeleteFunc(m.inUseUntil, func(ref resource.Ref, _ time.Time) bool { return !slices.Contains(model.Unwanted, ref) })
	maps.DeleteFunc(m.rejected, func(ref resource.Ref, _ map[resource.Endpoint]retryState) bool {
		return !slices.ContainsFunc(model.Groups, func(g Group) bool { return g.Ref == ref })
	})
}

// batches splits all the endpoints that a group lacks into calls, with those that were never refused first. It leaves out, and
// reports, those that have to wait.
func (m *Memory) batches(
	group resource.Ref, missing []resource.Endpoint, now time.Time, findings *plan.Findings,
) (batches [][]resource.Endpoint) {
	known, bySize := m.rejected[group], map[int][]resource.Endpoint{}
	m.rejected[group] = map[resource.Endpoint]retryState{}
	var waiting []resource.Endpoint
	var cause error
	for _, endpoint := range missing {
		s, wasRejected := known[endpoint]
		if !wasRejected {
			s.batch = group.Kind.MaxMembersPerCall()
		} else {
			m.rejected[group][endpoint] = s
		}
		wait := s.retryAt.Sub(now)
		if wasRejected && len(m.refusedAt) >= maxRefusals {
			wait = max(wait, m.refusedAt[0].Add(refusalWindow).Sub(now))
		}
		if wait <= 0 {
			bySize[s.batch] = append(bySize[s.batch], endpoint)
			continue
		}
		findings.Recheck(wait)
		if waiting = append(waiting, endpoint); cause == nil {
			cause = s.err
		}
	}
	if len(waiting) > 0 {
		why := "calls that had them were refused"
		if cause != nil {
			why = diag.OneLine(cause)
		}
		findings.Report(diag.Warningf(endpointsSkipped, "These get no traffic until Compute Engine takes them: %s (%s).", list(waiting), why))
	}
	for _, size := range slices.Backward(slices.Sorted(maps.Keys(bySize))) {
		batches = slices.AppendSeq(batches, slices.Chunk(bySize[size], size))
	}
	return batches
}
