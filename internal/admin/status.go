package admin

import (
	"net/netip"
	"time"

	v1 "k8s.io/api/core/v1"
)

// State sums up a load balancer.
type State string

// The states.
const (
	Serving State = "Serving"
	// Degraded load balancers carry traffic, but not all of it, or not as their Service asks.
	Degraded State = "Degraded"
	// Down is for a load balancer of which no port answers, or none can be shown to.
	Down State = "Down"
	// Elsewhere is for a Service of another controller whose resources we cannot find.
	Elsewhere State = "Elsewhere"
)

// HandbackCost is what handing a Service back would cost.
type HandbackCost string

// The costs.
const (
	Seamless   HandbackCost = "seamless"
	WithGap    HandbackCost = "gap"
	Impossible HandbackCost = "impossible"
)

// Status traces a load balancer from its addresses to its nodes.
type Status struct {
	Service Name  `json:"service"`
	State   State `json:"state"`
	// Cause is the likeliest reason for a State other than Serving, with its fix.
	Cause string `json:"cause,omitempty"`
	// Reason is the fixed word for Cause.
	Reason Reason `json:"reason,omitempty"`
	// Skipped says why gcelb does not serve the Service, if it does not.
	Skipped string `json:"skipped,omitempty"`
	// Condition is the reason of its LoadBalancerReady condition.
	Condition    string       `json:"condition,omitempty"`
	HandbackCost HandbackCost `json:"handback,omitempty"`
	// Warnings do not affect State. Notes also ask for no action.
	Warnings []string `json:"warnings,omitempty"`
	Notes    []string `json:"notes,omitempty"`

	Scheme       string     `json:"scheme,omitempty"`
	GlobalAccess bool       `json:"globalAccess,omitempty"`
	Policy       string     `json:"policy"`
	ReadyPods    int        `json:"readyPods"`
	Addresses    []Address  `json:"addresses,omitempty"`
	Firewalls    []Firewall `json:"firewalls,omitempty"`
	NEGs         []NEG      `json:"negs,omitempty"`
}

// NEG is one zone's standalone NEG for a port of a Service.
type NEG struct {
	Name string `json:"name"`
	Zone string `json:"zone"`
	Port int32  `json:"port"`
	// Mode says whether its endpoints are pods or nodes.
	Mode string `json:"mode"`
	// UsedBy are the backend services that have it.
	UsedBy    []string   `json:"usedBy,omitempty"`
	Endpoints []Endpoint `json:"endpoints,omitempty"`
}

// Endpoint is an address and port in a NEG. It is healthy if any backend service finds it so.
type Endpoint struct {
	Address string `json:"address"`
	VM      string `json:"vm"`
	Health  Health `json:"health"`
}

// Rules returns the forwarding rules of all addresses.
func (s Status) Rules() []ForwardingRule {
	var rules []ForwardingRule
	for _, address := range s.Addresses {
		rules = append(rules, address.Rules...)
	}
	return rules
}

// Nodes returns each node behind the load balancer once, with the worst health that it has for any rule.
func (s Status) Nodes() []Node {
	var nodes []Node
	index := map[string]int{}
	for _, rule := range s.Rules() {
		for _, node := range rule.Backend.Nodes {
			if i, seen := index[node.Name]; !seen {
				index[node.Name], nodes = len(nodes), append(nodes, node)
			} else if node.Health == Unhealthy {
				nodes[i] = node
			}
		}
	}
	return nodes
}

// Address is one address of a load balancer.
type Address struct {
	IP string `json:"ip"`
	// Reservation is empty if the address is ephemeral.
	Reservation string           `json:"reservation,omitempty"`
	Rules       []ForwardingRule `json:"rules"`
}

// ForwardingRule sends some ports of an address to a Backend.
type ForwardingRule struct {
	Name    string  `json:"name"`
	Ports   string  `json:"ports"`
	Backend Backend `json:"backend"`
}

// Backend is a target pool or a backend service.
type Backend struct {
	Resource        string `json:"resource"`
	HealthCheck     string `json:"check,omitempty"`
	HealthCheckPort int64  `json:"checkPort,omitempty"`
	Nodes           []Node `json:"nodes,omitempty"`
}

// Health is what Compute Engine's probes say of a node.
type Health string

// The kinds of health. That of a node outside the sample is Unknown.
const (
	Healthy   Health = "healthy"
	Unhealthy Health = "unhealthy"
	Unknown   Health = "unknown"
)

// Node is a VM behind a Backend.
type Node struct {
	Name      string `json:"name"`
	Health    Health `json:"health"`
	ReadyPods int    `json:"readyPods"`
	// Leaving says in words why the node fails its probes on purpose, if it does.
	Leaving string `json:"-"`
}

// Firewall is a firewall rule that affects a load balancer.
type Firewall struct {
	Name string `json:"name"`
	// Summary says what the rule matches.
	Summary string `json:"summary"`
	// Fault says why a rule that should admit traffic does not.
	Fault string `json:"fault,omitempty"`
}

// Statuses is the result of gcelb status.
type Statuses struct {
	Items         []Status      `json:"items"`
	KeptAddresses []KeptAddress `json:"keptAddresses,omitempty"`
}

// StatusOptions say what Status asks of the cloud, and what it is told of the cluster.
type StatusOptions struct {
	// Sample is the most VMs of a target pool whose health is asked for.
	Sample int
	// From, if valid, is the one client to answer for.
	From netip.Addr
	// ProxiesReady is set if every pod of gcelb-nodeproxy is known to be ready.
	ProxiesReady bool
	// ProxyWarnings are what those pods have lately reported.
	ProxyWarnings []ProxyWarning
}

// ProxyWarning is a Warning event of gcelb-nodeproxy.
type ProxyWarning struct {
	Reason, Message string
	// About is a Node or a Service.
	About v1.ObjectReference
	Seen  time.Time
}

// RulesRefused is the Reason of the ProxyWarning about a Service that a node does not serve, although it passes probes.
const RulesRefused = "RulesRefused"
