package health

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"sync"

	v1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

const weightHeader = "X-Load-Balancing-Endpoint-Weight"

type serviceReply struct {
	Service struct {
		Namespace string `json:"namespace"`
		Name      string `json:"name"`
	} `json:"service"`
	LocalEndpoints      int  `json:"localEndpoints"`
	ServiceProxyHealthy bool `json:"serviceProxyHealthy"`
}

// Checks holds the answer for each healthCheckNodePort. It is safe for
// concurrent use.
type Checks struct {
	status *Status

	mu       sync.RWMutex
	services map[uint16]*state.Service
	// vips counts the Services that have each load balancer address.
	vips map[netip.Addr]int
}

// NewChecks returns Checks for no Services.
func NewChecks(status *Status) *Checks {
	return &Checks{status: status, services: map[uint16]*state.Service{}, vips: map[netip.Addr]int{}}
}

// Apply updates the answers. Call it once the changes are programmed.
func (c *Checks) Apply(changes []state.Change) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, change := range changes {
		c.countVIPs(change.Old, -1)
		c.countVIPs(change.New, +1)
		// A port may already have passed to another Service.
		if old := change.Old; old != nil {
			if holder := c.services[old.HealthCheckNodePort]; holder != nil && holder.Name == old.Name {
				delete(c.services, old.HealthCheckNodePort)
			}
		}
		if change.New != nil && change.New.HealthCheckNodePort != 0 {
			c.services[change.New.HealthCheckNodePort] = change.New
		}
	}
}

func (c *Checks) countVIPs(service *state.Service, delta int) {
	if service == nil {
		return
	}
	for _, vip := range service.VIPs {
		c.vips[vip] += delta
		if c.vips[vip] == 0 {
			delete(c.vips, vip)
		}
	}
}

// IsVIP reports whether addr is the load balancer address of any Service.
func (c *Checks) IsVIP(addr netip.Addr) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.vips[addr] > 0
}

func (c *Checks) ports() []uint16 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Keys(c.services))
}

func (c *Checks) service(port uint16) *state.Service {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.services[port]
}

// Handler answers for the Service that has a port, whatever the path and method.
func (c *Checks) Handler(port uint16) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		service := c.service(port)
		if service == nil {
			http.Error(w, "no Service has this health check port", http.StatusServiceUnavailable)
			return
		}
		c.write(w, service, localEndpoints(service, requestFamily(r)))
	})
}

// write answers for a Service that has so many pods here to take new connections.
func (c *Checks) write(w http.ResponseWriter, service *state.Service, pods int) {
	reply := serviceReply{LocalEndpoints: pods, ServiceProxyHealthy: c.status.snapshot().forwarding}
	reply.Service.Namespace, reply.Service.Name = service.Name.Namespace, service.Name.Name
	w.Header().Set(weightHeader, strconv.Itoa(pods))
	writeJSON(w, pods > 0 && reply.ServiceProxyHealthy, reply, func(v any) ([]byte, error) {
		return json.MarshalIndent(v, "", "\t")
	})
}

// localEndpoints counts in the probe's family, or in the Service's only one.
func localEndpoints(service *state.Service, family v1.IPFamily) int {
	if count, ok := service.LocalEndpoints[family]; ok {
		return count
	}
	return service.LocalEndpoints[service.Ports[0].Family]
}
