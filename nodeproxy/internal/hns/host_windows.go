package hns

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"unsafe"

	"github.com/Microsoft/hcsshim/hcn"
	"golang.org/x/sys/windows"

	"github.com/gcelb/gcelb/internal/xslices"
	"github.com/gcelb/gcelb/nodeproxy/internal/hostnet"
)

// Host is this machine's HNS. It converts, and decides nothing.
type Host struct {
	dll *windows.LazyDLL
}

var _ API = Host{}

// NewHost returns a Host. Call Version before any other method.
func NewHost() Host { return Host{windows.NewLazySystemDLL("computenetwork.dll")} }

// Version implements API.
func (h Host) Version() (Version, error) {
	// Without this library, hcn's other calls panic.
	if err := h.dll.Load(); err != nil {
		return Version{}, withCode(err)
	}
	globals, err := hcn.GetGlobals()
	if err != nil {
		return Version{}, withCode(err)
	}
	return Version(globals.Version), nil
}

// MAC implements API.
func (Host) MAC(ip netip.Addr) (string, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return "", err
	}
	for _, candidate := range interfaces {
		addrs, err := candidate.Addrs()
		if err != nil {
			return "", err
		}
		if slices.ContainsFunc(addrs, func(a net.Addr) bool { return strings.HasPrefix(a.String(), ip.String()+"/") }) {
			return strings.ReplaceAll(candidate.HardwareAddr.String(), ":", "-"), nil
		}
	}
	return "", fmt.Errorf("no network interface has the node's address %s; set --bind-address to the host's", ip)
}

// Addresses implements API.
func (Host) Addresses() ([]netip.Addr, error) { return hostnet.InterfaceAddrs() }

// Network implements API.
func (Host) Network(name string) (Network, error) {
	return convert(networkFromHCN)(hcn.GetNetworkByName(name))
}

// EndpointIDs implements API.
func (h Host) EndpointIDs() ([]ID, error) { return h.enumerate("HcnEnumerateEndpoints") }

// Endpoints implements API.
func (Host) Endpoints() ([]Endpoint, error) { return convertAll(endpointFromHCN)(hcn.ListEndpoints()) }

// Endpoint implements API.
func (Host) Endpoint(id ID) (Endpoint, error) {
	return convert(endpointFromHCN)(hcn.GetEndpointByID(string(id)))
}

// CreateEndpoint implements API.
func (Host) CreateEndpoint(endpoint Endpoint) (Endpoint, error) {
	return convert(endpointFromHCN)(endpointToHCN(endpoint).Create())
}

// DeleteEndpoint implements API.
func (Host) DeleteEndpoint(id ID) error {
	return withCode((&hcn.HostComputeEndpoint{Id: string(id)}).Delete())
}

// LoadBalancerIDs implements API.
func (h Host) LoadBalancerIDs() ([]ID, error) { return h.enumerate("HcnEnumerateLoadBalancers") }

// LoadBalancers implements API.
func (Host) LoadBalancers() ([]LoadBalancer, error) {
	return convertAll(balancerFromHCN)(hcn.ListLoadBalancers())
}

// LoadBalancer implements API.
func (Host) LoadBalancer(id ID) (LoadBalancer, error) {
	return convert(balancerFromHCN)(hcn.GetLoadBalancerByID(string(id)))
}

// CreateLoadBalancer implements API.
func (Host) CreateLoadBalancer(balancer LoadBalancer) (LoadBalancer, error) {
	return convert(balancerFromHCN)(balancerToHCN(balancer).Create())
}

// UpdateLoadBalancer implements API.
func (Host) UpdateLoadBalancer(balancer LoadBalancer) (LoadBalancer, error) {
	return convert(balancerFromHCN)(balancerToHCN(balancer).Update(string(balancer.ID)))
}

// DeleteLoadBalancer implements API.
func (Host) DeleteLoadBalancer(id ID) error {
	return withCode((&hcn.HostComputeLoadBalancer{Id: string(id)}).Delete())
}

// enumerate makes the first call of an hcn listing. hcn has no way to stop
// there, and goes on to read every object.
func (h Host) enumerate(function string) ([]ID, error) {
	proc := h.dll.NewProc(function)
	if err := proc.Find(); err != nil {
		return nil, withCode(err)
	}
	query, err := windows.UTF16PtrFromString(`{"SchemaVersion":{"Major":2,"Minor":0}}`)
	if err != nil {
		return nil, err
	}
	var list, errorRecord *uint16
	result, _, _ := proc.Call(uintptr(unsafe.Pointer(query)), uintptr(unsafe.Pointer(&list)),
		uintptr(unsafe.Pointer(&errorRecord)))
	defer windows.CoTaskMemFree(unsafe.Pointer(list))
	defer windows.CoTaskMemFree(unsafe.Pointer(errorRecord))
	if detail := windows.UTF16PtrToString(errorRecord); int32(result) < 0 || detail != "" {
		return nil, fmt.Errorf("%w: %s failed %s", codeOf(uint32(result)), function, detail)
	}
	var guids []string
	if err := json.Unmarshal([]byte(windows.UTF16PtrToString(list)), &guids); err != nil {
		return nil, fmt.Errorf("reading the answer to %s: %w", function, err)
	}
	return xslices.Map(guids, idOf), nil
}

// codeOf unwraps a Win32 error from an HRESULT, as hcn does.
func codeOf(result uint32) Code {
	if result>>16&0x1fff == windows.FACILITY_WIN32 {
		return Code(result & 0xffff)
	}
	return Code(result)
}

// withCode adds the Code to an error from hcn, whose errors do not unwrap.
func withCode(err error) error {
	cause := err
	if failure, ok := errors.AsType[*hcn.HcnError](err); ok {
		cause = failure.Err
	}
	if errno, ok := errors.AsType[windows.Errno](cause); ok {
		return fmt.Errorf("%w: %w", Code(errno), err)
	}
	if errors.As(err, &hcn.NetworkNotFoundError{}) {
		return fmt.Errorf("%w: %w", ErrNetworkNotFound, err)
	}
	if hcn.IsNotFoundError(err) {
		return fmt.Errorf("%w: %w", ErrElementNotFound, err)
	}
	return err
}

// convert adapts a converter to the results of an hcn call.
func convert[From, To any](converter func(From) To) func(*From, error) (To, error) {
	return func(object *From, err error) (converted To, _ error) {
		if err != nil {
			return converted, withCode(err)
		}
		return converter(*object), nil
	}
}

func convertAll[From, To any](converter func(From) To) func([]From, error) ([]To, error) {
	return func(objects []From, err error) ([]To, error) { return xslices.Map(objects, converter), withCode(err) }
}
