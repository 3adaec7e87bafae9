package admin

import (
	"encoding/json"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// Plans are the writes for some Services.
type Plans struct {
	Site
	Services []Plan `json:"services"`
	// Shared are the writes that belong to no single Service.
	Shared []Step `json:"shared,omitempty"`
	// KeptAddresses wait for a Service that cloud-provider-gcp would not give them to. Only gcelb handback sets them.
	KeptAddresses []KeptAddress `json:"keptAddresses,omitempty"`
	// WithNEGs are all the Services whose standalone NEGs still need gcelb afterwards. Only gcelb handback sets them.
	WithNEGs []Name `json:"withNEGs,omitempty"`
}

// Plan is the writes for one Service. A write that several need is in the plan of the first.
type Plan struct {
	Service Name `json:"service"`
	// Skipped says why the Service is left alone, if it is.
	Skipped string `json:"skipped,omitempty"`
	// Fix is set if it is skipped, and no other controller is likely to serve it.
	Fix       string   `json:"fix,omitempty"`
	Addresses []string `json:"addresses,omitempty"`
	// Before and After say who can reach the load balancer. Each is nil where there is none. Only gcelb plan sets them.
	Before *Exposure `json:"before,omitempty"`
	After  *Exposure `json:"after,omitempty"`
	// Affected are the other Services that the steps concern.
	Affected []Impact `json:"affected,omitempty"`
	Steps    []Step   `json:"steps,omitempty"`
	// Obstacles keep the Service from getting what it asks for, or from being handed back. Each names its fix.
	Obstacles []string `json:"obstacles,omitempty"`
	Warnings  []string `json:"warnings,omitempty"`
	// Notes ask for no action.
	Notes []string `json:"notes,omitempty"`
	// Model is the desired state, a gce/internal/l4.Model. Only gcelb plan sets it.
	Model json.RawMessage `json:"model,omitempty"`
	// NEGModel is that of its standalone NEGs, a gce/internal/neg.Model.
	NEGModel json.RawMessage `json:"negModel,omitempty"`
}

// NewPlan returns a Plan with no steps.
func NewPlan(service *v1.Service) Plan {
	return Plan{Service: NameOf(service), Addresses: AddressesOf(service)}
}

// Has reports whether any step has effect.
func (p Plan) Has(effect Effect) bool {
	return slices.ContainsFunc(p.Steps, func(step Step) bool { return step.Effect == effect })
}

// Exposure says who can reach a load balancer, and on which ports.
type Exposure struct {
	Public       bool `json:"public"`
	GlobalAccess bool `json:"globalAccess,omitempty"`
	// Ports has an entry such as "TCP 80,443" for each protocol.
	Ports []string `json:"ports"`
	// Sources are the ranges that gcelb's firewall rules admit.
	Sources []netip.Prefix `json:"sources"`
	// UnmanagedFirewalls is set if gcelb writes no firewall rule, so that Sources says nothing.
	UnmanagedFirewalls bool `json:"unmanagedFirewalls,omitempty"`
}

// Impact is what a plan means for other Services.
type Impact struct {
	Services []Name `json:"services"`
	How      string `json:"how"`
}

// Step is one write.
type Step struct {
	// Action reads well before Resource.
	Action   string `json:"action"`
	Resource string `json:"resource"`
	Reason   string `json:"reason"`
	Effect   Effect `json:"effect,omitempty"`
	// Notice is what the Service's owner is told before the write.
	Notice string `json:"notice,omitempty"`
}

// Effect is what clients notice of a Step.
type Effect string

// The effects. A change of address is also a gap.
const (
	Gap           Effect = "gap"
	AddressChange Effect = "addressChange"
)
