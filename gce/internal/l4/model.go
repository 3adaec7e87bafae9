package l4

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	computev1 "google.golang.org/api/compute/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gcelb/gcelb/gce/internal/l4/spec"
	"github.com/gcelb/gcelb/gce/internal/ports"
	"github.com/gcelb/gcelb/gce/internal/resource"
)

// Model is the desired state: the resources that should exist, as plain data. Every decision is in it, and
// nothing about the steps that lead there. The Model of a deleted Service has at most the addresses that it keeps.
type Model struct {
	Placement
	Backend spec.Backend `json:"backend,omitempty"`
	// NEGNeededBy names the feature for which NEGs were chosen, if the Service did not ask for them.
	NEGNeededBy string `json:"negNeededBy,omitempty"`
	// Local is set under externalTrafficPolicy Local.
	Local bool `json:"local,omitempty"`

	Frontends       []*Frontend       `json:"frontends,omitempty"`
	Firewalls       []Firewall        `json:"firewalls,omitempty"`
	TargetPools     []TargetPool      `json:"targetPools,omitempty"`
	BackendServices []BackendService  `json:"backendServices,omitempty"`
	Groups          []Group           `json:"groups,omitempty"`
	HealthCheck     *HealthCheck      `json:"healthCheck,omitempty"`
	Labels          map[string]string `json:"labels,omitempty"`
	// SecurityPolicy is nil to leave each backend with the one that it has.
	SecurityPolicy *SecurityPolicy `json:"securityPolicy,omitempty"`

	// Partial leaves alone all labels, and every resource that is not listed. A whole Model deletes such resources.
	Partial bool `json:"partial,omitempty"`
}

// Placement says where the load balancer's addresses come from, and who can reach them.
type Placement struct {
	Scheme spec.Scheme `json:"scheme,omitempty"`
	Tier   spec.Tier   `json:"tier,omitempty"`
	// Subnet supplies internal and IPv6 addresses.
	Subnet       resource.Subnet `json:"subnet,omitzero"`
	GlobalAccess bool            `json:"globalAccess,omitempty"`
}

// Frontend is one address with its forwarding rules.
type Frontend struct {
	Family spec.Family `json:"family"`
	// IP is not valid until the address is allocated.
	IP netip.Addr `json:"ip,omitzero"`
	// Address is the reservation of IP, which may be the user's. It is zero if the address is ephemeral.
	Address resource.Ref `json:"address,omitzero"`
	// AddressOptional is set if the frontend serves just as well without the reservation.
	AddressOptional bool `json:"addressOptional,omitempty"`
	// Ephemeral is set if no address can be reserved, so that the first rule goes ahead without.
	Ephemeral bool `json:"ephemeral,omitempty"`
	// Kept is set if the reservation is all that stays of a load balancer that is being deleted.
	Kept bool `json:"kept,omitempty"`
	// Shareable is set if the address can have more than one forwarding rule.
	Shareable bool `json:"shareable,omitempty"`
	// Live is set if a forwarding rule of the Service is on IP already.
	Live bool `json:"live,omitempty"`
	// AwaitsDenyRule holds back the new forwarding rules until an administrator has made the deny rule.
	AwaitsDenyRule bool `json:"awaitsDenyRule,omitempty"`

	// Ports are those that the Service wants on the address.
	Ports ports.ByProtocol `json:"ports,omitempty"`
	Rules []ForwardingRule `json:"forwardingRules,omitempty"`
	// Retired are the existing rules that have to go before Rules can all exist.
	Retired []RetiredRule `json:"retiredRules,omitempty"`
	// Waiting are the ports that another Service has yet to give up.
	Waiting []Wait `json:"waiting,omitempty"`

	// PreviousIP is the published address, if that has no rule left and is not IP. It is given up because
	// of Mismatch, or else it is lost.
	PreviousIP netip.Addr `json:"previousIP,omitzero"`
	Mismatch   Mismatch   `json:"mismatch,omitzero"`
}

// isMoving reports whether the Service still has rules on an address that it gives up.
func (f *Frontend) isMoving() bool {
	return slices.ContainsFunc(f.Retired, func(r RetiredRule) bool { return r.Cause == AddressChanges })
}

func (f *Frontend) addsRule() bool {
	return slices.ContainsFunc(f.Rules, func(rule ForwardingRule) bool { return rule.New })
}

// isSteady reports whether clients and probes are reaching the address, and will go on doing so.
func (f *Frontend) isSteady() bool { return f.Live && !f.isMoving() }

// ForwardingRule is a desired forwarding rule.
type ForwardingRule struct {
	Ref      resource.Ref   `json:"resource"`
	Protocol ports.Protocol `json:"protocol"`
	Ports    ports.Set      `json:"ports"`
	Target   resource.Ref   `json:"target"`
	// New is set if the rule is to be created. A retired rule may still have its name.
	New bool `json:"new,omitempty"`
}

// RetiredRule is an existing forwarding rule that cannot stay.
type RetiredRule struct {
	Ref   resource.Ref `json:"resource"`
	Cause RetireCause  `json:"cause"`
	// Mismatch goes with AddressChanges, and the other two with PortsNeeded.
	Mismatch Mismatch  `json:"mismatch,omitzero"`
	Needed   ports.Set `json:"needed,omitempty"`
	NeededBy []string  `json:"neededBy,omitempty"`
	// Refusal goes with ChangeRefused, and is what the cloud said.
	Refusal string `json:"refusal,omitempty"`
}

// RetireCause is why a forwarding rule cannot stay. None of its fields but the target can change in place.
type RetireCause string

// The causes. The first three stop no port that the Service still wants on the same address.
const (
	AddressChanges    RetireCause = "AddressChanges"
	PortsUnwanted     RetireCause = "PortsUnwanted"
	ProtocolChanges   RetireCause = "ProtocolChanges"
	BackendChanges    RetireCause = "BackendChanges"
	RecreateRequested RetireCause = "RecreateRequested"
	AddressUnshared   RetireCause = "AddressUnshared"
	TooManyRules      RetireCause = "TooManyRules"
	PortsNeeded       RetireCause = "PortsNeeded"
	ServiceRestored   RetireCause = "ServiceRestored"
	ChangeRefused     RetireCause = "ChangeRefused"
	FirewallNotOurs   RetireCause = "FirewallNotOurs"
)

// Mismatch is a field in which an address or a forwarding rule is not as desired. The zero value is none.
type Mismatch struct {
	Field string `json:"field"`
	Have  string `json:"have"`
	Want  string `json:"want"`
}

func (m Mismatch) exists() bool { return m.Field != "" }

func (m Mismatch) String() string { return fmt.Sprintf("%s is %s, not %s", m.Field, m.Have, m.Want) }

// Wait is a set of ports that another Service forwards and no longer wants.
type Wait struct {
	Service  string         `json:"service"`
	Protocol ports.Protocol `json:"protocol"`
	Ports    ports.Set      `json:"ports"`
}

// Firewall is a desired firewall rule.
type Firewall struct {
	Ref     resource.Ref    `json:"resource"`
	Purpose FirewallPurpose `json:"purpose,omitempty"`
	Family  spec.Family     `json:"family,omitempty"`
	// Rule is nil if the rule must not exist. Without a priority, it leaves that to whoever set it.
	Rule *computev1.Firewall `json:"rule,omitempty"`
	// Manual is set if an administrator has to make the change.
	Manual bool `json:"manual,omitempty"`
}

// FirewallPurpose is what a firewall rule is for.
type FirewallPurpose string

// The purposes.
const (
	AdmitClients  FirewallPurpose = "AdmitClients"
	AdmitProbes   FirewallPurpose = "AdmitProbes"
	DenyTheRest   FirewallPurpose = "DenyTheRest"
	AdmitL7       FirewallPurpose = "AdmitL7"
	AdmitL7ToPods FirewallPurpose = "AdmitL7ToPods"
)

// TargetPool is a desired target pool. A zero field leaves that setting as it is.
type TargetPool struct {
	Ref             resource.Ref `json:"resource"`
	SessionAffinity Affinity     `json:"sessionAffinity,omitempty"`
	HealthCheck     resource.Ref `json:"healthCheck,omitzero"`
	Members         VMs          `json:"members,omitempty"`
	// InitialMembers are those that a new pool is created with.
	InitialMembers VMs `json:"initialMembers,omitempty"`
	// ServesIncomplete lets a forwarding rule point at the pool before it has all its members.
	ServesIncomplete bool `json:"servesIncomplete,omitempty"`
}

// Affinity is a session affinity, as Compute Engine spells it.
type Affinity string

const (
	noAffinity       Affinity = "NONE"
	clientIPAffinity Affinity = "CLIENT_IP"
	// flowAffinity spreads as noAffinity does, but has an external backend service track UDP.
	flowAffinity Affinity = "CLIENT_IP_PORT_PROTO"
)

// BackendService is a desired backend service. A zero field, Groups aside, leaves that setting as it is.
type BackendService struct {
	Ref             resource.Ref   `json:"resource"`
	Protocol        ports.Protocol `json:"protocol,omitempty"`
	SessionAffinity Affinity       `json:"sessionAffinity,omitempty"`
	HealthCheck     resource.Ref   `json:"healthCheck,omitzero"`
	Groups          []resource.Ref `json:"groups"`
	DrainingSeconds *int64         `json:"drainingSeconds,omitempty"`
	Weighted        *bool          `json:"weighted,omitempty"`
	ZonalAffinity   *bool          `json:"zonalAffinity,omitempty"`
	LogSampleRate   *float64       `json:"logSampleRate,omitempty"`
	// ForeignSettings are those of the backend service that this one replaces, which it still lacks.
	ForeignSettings
}

// ForeignSettings are the settings of a backend service that only someone else makes.
type ForeignSettings struct {
	Logging            *computev1.BackendServiceLogConfig                `json:"logging,omitempty"`
	ConnectionTracking *computev1.BackendServiceConnectionTrackingPolicy `json:"connectionTracking,omitempty"`
	Failover           *computev1.BackendServiceFailoverPolicy           `json:"failover,omitempty"`
	Subsetting         *computev1.Subsetting                             `json:"subsetting,omitempty"`
}

// SecurityPolicy is the Cloud Armor policy that target pools and backend services are to have.
type SecurityPolicy struct {
	// Policy is zero for none.
	Policy   resource.Ref   `json:"policy,omitzero"`
	Backends []resource.Ref `json:"backends"`
}

// Group is a desired instance group or network endpoint group.
type Group struct {
	Ref        resource.Ref `json:"resource"`
	Subnet     string       `json:"subnet,omitempty"`
	Management Management   `json:"management"`
	Members    VMs          `json:"members,omitempty"`
}

// Management says how much of a group is the owner's to write.
type Management string

const (
	// Exact groups have their members and no others.
	Exact Management = "Exact"
	// AddOnly groups have at least their members.
	AddOnly Management = "AddOnly"
	// ExistenceOnly groups exist, and their members are left to the cluster's own plan.
	ExistenceOnly Management = "ExistenceOnly"
	// Unmanaged groups are used as they are.
	Unmanaged Management = "Unmanaged"
)

// VMs is a set of VMs, which is printed as a sorted list.
type VMs sets.Set[resource.VM]

// MarshalJSON implements json.Marshaler.
func (v VMs) MarshalJSON() ([]byte, error) { return json.Marshal(v.except(nil)) }

// except returns, sorted, the VMs of v that are not in others.
func (v VMs) except(others VMs) []resource.VM {
	rest := sets.Set[resource.VM](v).Difference(sets.Set[resource.VM](others))
	return slices.SortedFunc(maps.Keys(rest), resource.VM.Compare)
}

// HealthCheck is a desired health check, in whichever of its three kinds.
type HealthCheck struct {
	Ref    resource.Ref     `json:"resource"`
	Port   int              `json:"port"`
	Timing spec.CheckTiming `json:"timing"`
	// OldPort is the port that the check probes today, if that is another.
	OldPort int `json:"oldPort,omitempty"`
}

// refs returns every resource that the Model lists as desired.
func (m *Model) refs() sets.Set[resource.Ref] {
	refs := sets.New[resource.Ref]()
	for _, f := range m.Frontends {
		refs.Insert(f.Address)
		refs.Insert(f.ruleRefs()...)
	}
	for _, f := range m.Firewalls {
		if f.Rule != nil {
			refs.Insert(f.Ref)
		}
	}
	for _, pool := range m.TargetPools {
		refs.Insert(pool.Ref)
	}
	for _, service := range m.BackendServices {
		refs.Insert(service.Ref)
	}
	for _, group := range m.Groups {
		refs.Insert(group.Ref)
	}
	if m.HealthCheck != nil {
		refs.Insert(m.HealthCheck.Ref)
	}
	return refs.Delete(resource.Ref{})
}

func (f *Frontend) ruleRefs() []resource.Ref {
	var refs []resource.Ref
	for _, rule := range f.Rules {
		refs = append(refs, rule.Ref)
	}
	return refs
}

// firewallRefs returns the firewall rules of family that have one of purposes.
func (m *Model) firewallRefs(family spec.Family, purposes ...FirewallPurpose) []resource.Ref {
	var refs []resource.Ref
	for _, f := range m.Firewalls {
		if f.Family == family && slices.Contains(purposes, f.Purpose) {
			refs = append(refs, f.Ref)
		}
	}
	return refs
}

func (m *Model) targets() (refs []resource.Ref) {
	for _, pool := range m.TargetPools {
		refs = append(refs, pool.Ref)
	}
	for _, service := range m.BackendServices {
		refs = append(refs, service.Ref)
	}
	return refs
}
