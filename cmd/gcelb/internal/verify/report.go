package verify

import (
	"cmp"
	"regexp"
	"slices"
	"time"
)

// Verdict is what a run has found of a Row or a step.
type Verdict string

// The verdicts.
const (
	Held     Verdict = "held"
	Broken   Verdict = "broken"
	NotTried Verdict = "not tried"
)

// Report is safe to share. It is made of numbers and of this package's own words: no text from the cluster, the cloud,
// the command line or an error gets in. What those say is in Step.Private, which is not encoded.
type Report struct {
	// Complete is false if something kept a step from being tried that the cluster is fit for.
	Complete bool     `json:"complete"`
	Setting  Setting  `json:"setting"`
	Rows     []Result `json:"rows"`
	Steps    []Step   `json:"steps"`
}

// Setting describes a run.
type Setting struct {
	Command    string `json:"command"`
	Controller string `json:"controller"`
	Kubernetes string `json:"kubernetes"`

	Nodes           int     `json:"nodes"`
	WindowsNodes    int     `json:"windowsNodes"`
	ServesUnclassed bool    `json:"servesUnclassed"`
	InsideVPC       bool    `json:"insideVPC"`
	Settle          Seconds `json:"settleSeconds"`
	Propagation     Seconds `json:"propagationSeconds"`
}

// Result is the verdict on a Row.
type Result struct {
	Kind    Kind    `json:"kind"`
	Name    Row     `json:"name"`
	Claim   string  `json:"claim"`
	Verdict Verdict `json:"verdict"`
	// Why is what broke it, why it was not tried, or what limits the evidence for it.
	Why string `json:"why,omitempty"`
}

// Step is the creation, one edit or the deletion of a check's load balancer.
type Step struct {
	Check   string  `json:"check"`
	Name    string  `json:"name"`
	Verdict Verdict `json:"verdict"`
	Why     string  `json:"why,omitempty"`
	// Ready is how long the controller took. Lag is how long after that a new port or address still did not answer.
	Ready Seconds `json:"readySeconds"`
	Lag   Seconds `json:"lagSeconds,omitempty"`
	// Announced is set if an event warned of a gap.
	Announced bool `json:"announced,omitempty"`
	// Traffic is nil if no stream of connections ran from the step's start to its end.
	Traffic *Traffic `json:"traffic,omitempty"`
	// Healthy and Probed count nodes, by Compute Engine's reports.
	Healthy int `json:"healthyNodes,omitempty"`
	Probed  int `json:"probedNodes,omitempty"`

	// Private is what the cluster or the cloud said, for the operator's eyes.
	Private string `json:"-"`

	findings []finding
	blocked  bool
}

// Traffic is what became of the connections during a Step.
type Traffic struct {
	Connections int     `json:"connections"`
	Lost        int     `json:"lost"`
	Gap         Seconds `json:"gapSeconds"`
	// Lasting connections were open before the step, and Cut are those that did not survive it.
	Lasting int `json:"lasting"`
	Cut     int `json:"cut"`
}

// Seconds is a duration, to a hundredth.
type Seconds float64

func seconds(d time.Duration) Seconds {
	return Seconds(d.Round(10*time.Millisecond).Milliseconds()) / 1000
}

// finding is one step's evidence on one row.
type finding struct {
	row     Row
	verdict Verdict
	why     string
}

func (s *Step) find(row Row, verdict Verdict, why string) {
	s.findings = append(s.findings, finding{row, verdict, why})
	if verdict == Broken && s.Verdict != Broken {
		s.Verdict, s.Why = Broken, why
	}
}

// judge finds row broken if there is a fault, and held otherwise.
func (s *Step) judge(row Row, fault string) {
	if fault != "" {
		s.find(row, Broken, fault)
	} else {
		s.find(row, Held, "")
	}
}

// Count returns the number of rows that have verdict.
func (r Report) Count(verdict Verdict) int {
	count := 0
	for _, row := range r.Rows {
		if row.Verdict == verdict {
			count++
		}
	}
	return count
}

func newReport(setting Setting, steps []Step) Report {
	r := Report{Setting: setting, Steps: steps, Complete: !slices.ContainsFunc(steps, func(s Step) bool { return s.blocked })}
	for _, row := range rows {
		verdict, why := verdictOn(row.name, steps)
		if verdict == NotTried {
			why = cmp.Or(row.never, why, "no check that tries it was chosen")
		}
		r.Rows = append(r.Rows, Result{Kind: row.kind, Name: row.name, Claim: row.claim, Verdict: verdict, Why: why})
	}
	return r
}

// verdictOn lets one finding that a row is broken outweigh any number that it held.
func verdictOn(row Row, steps []Step) (Verdict, string) {
	whys := map[Verdict][]string{}
	for _, step := range steps {
		for _, f := range step.findings {
			switch {
			case f.row != row:
			case f.verdict == Broken:
				return Broken, step.Check + ", " + step.Name + ": " + f.why
			default:
				whys[f.verdict] = append(whys[f.verdict], f.why)
			}
		}
	}
	if held := whys[Held]; len(held) > 0 {
		return Held, slices.Min(held) // A caveat is dropped if any step needed none.
	}
	return NotTried, cmp.Or(whys[NotTried]...)
}

// versionNumber matches the start of a release's version, or a commit. The rest of a version may name its builder.
var versionNumber = regexp.MustCompile(`^v?\d+\.\d+\.\d+(-(0\.)?\d{14}-[0-9a-f]{12})?|^[0-9a-f]{7,12}\b`)

func shareable(version string) string { return cmp.Or(versionNumber.FindString(version), "unknown") }
