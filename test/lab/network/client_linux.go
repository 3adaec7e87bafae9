package network

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gcelb/gcelb/test/lab/internal/vpc"
	"github.com/gcelb/gcelb/test/netns"
)

// ErrDropped is wrapped by the error of a request that the network lost or a
// node left unanswered. The message says which, and why.
var ErrDropped = vpc.ErrDropped

const (
	// Clients choose their own source ports, to learn the fate of their packets.
	// The range lies above the proxies' ports, and below node ports and the kernel's.
	firstPort = 11000
	portCount = 19000

	// UDP has no retransmission by which to tell that a node stayed silent.
	udpTimeout = 2 * time.Second
	tcpTimeout = 10 * time.Second
)

// Target is something to send a request to.
type Target struct {
	Protocol corev1.Protocol
	Address  netip.AddrPort
}

// Reply is a pod's answer to any HTTP request or UDP datagram.
type Reply struct {
	Pod  string `json:"pod"`
	Node string `json:"node"`
	// Client is the source address that the pod saw.
	Client netip.Addr `json:"client"`
}

// Host is a node, pod or client that can send requests.
type Host struct {
	Name      string
	Addresses []netip.Addr // IPv4 first
	Namespace *netns.Namespace

	vpc      *vpc.Network
	patience time.Duration
	dials    atomic.Uint32
	// ports holds the source ports of open connections, one of which may outlast a whole round of the range.
	ports sync.Map
}

// Ask sends one request over a new connection.
func (h *Host) Ask(ctx context.Context, target Target) (Reply, error) {
	conn, err := h.Dial(ctx, target)
	if err != nil {
		return Reply{}, err
	}
	defer conn.Close()
	return conn.Ask()
}

// Conn is a connection that can carry many requests. It fails at the first
// lost packet, so that retransmission hides no gap in service.
type Conn struct {
	conn     net.Conn
	ctx      context.Context
	patience time.Duration
	release  func()
}

// Dial opens a connection, which lasts no longer than ctx.
func (h *Host) Dial(ctx context.Context, target Target) (*Conn, error) {
	for _, address := range h.Addresses {
		if address.Is4() == target.Address.Addr().Is4() {
			return h.dialFrom(ctx, address, target)
		}
	}
	return nil, fmt.Errorf("%s has no address from which to reach %s", h.Name, target.Address)
}

func (h *Host) takePort() (uint16, error) {
	for range portCount {
		port := uint16(firstPort + h.dials.Add(1)%portCount)
		if _, taken := h.ports.LoadOrStore(port, true); !taken {
			return port, nil
		}
	}
	return 0, fmt.Errorf("%s has no source port left; close some of its connections", h.Name)
}

func (h *Host) dialFrom(ctx context.Context, address netip.Addr, target Target) (*Conn, error) {
	port, err := h.takePort()
	if err != nil {
		return nil, err
	}
	source := netip.AddrPortFrom(address, port)
	dialer := &net.Dialer{Timeout: tcpTimeout, KeepAlive: -1}
	switch target.Protocol {
	case corev1.ProtocolTCP:
		dialer.LocalAddr = net.TCPAddrFromAddrPort(source)
	case corev1.ProtocolUDP:
		dialer.LocalAddr = net.UDPAddrFromAddrPort(source)
	default:
		h.ports.Delete(port)
		return nil, fmt.Errorf("the lab's clients speak TCP and UDP, not %q", target.Protocol)
	}

	ctx, cancel := context.WithCancelCause(ctx)
	unwatch := h.vpc.Watch(source, cancel)
	c := &Conn{ctx: ctx, patience: h.patience, release: sync.OnceFunc(func() {
		unwatch()
		cancel(net.ErrClosed)
		h.ports.Delete(port)
	})}
	conn, err := h.Namespace.DialWith(ctx, dialer, dialer.LocalAddr.Network(), target.Address.String())
	if err != nil {
		defer c.release()
		return nil, c.explain(err)
	}
	c.conn = conn
	context.AfterFunc(ctx, func() { conn.Close() })
	return c, nil
}

// Close ends the connection.
func (c *Conn) Close() {
	if tcp, ok := c.conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // frees the port at once, unless it is closed already
	}
	c.release()
}

// Ask sends a request and returns the pod's reply.
func (c *Conn) Ask() (Reply, error) {
	exchange := c.exchangeHTTP
	if _, udp := c.conn.(*net.UDPConn); udp {
		exchange = c.exchangeUDP
	}
	body, err := exchange()
	if err != nil {
		return Reply{}, c.explain(err)
	}
	var reply Reply
	if err := json.Unmarshal(body, &reply); err != nil || reply.Pod == "" {
		return Reply{}, fmt.Errorf("the answer is not a pod's: %q", body)
	}
	return reply, nil
}

func (c *Conn) exchangeHTTP() ([]byte, error) {
	answer, err := c.get("/")
	return answer.body, err
}

type httpAnswer struct {
	status int
	header http.Header
	body   []byte
}

func (c *Conn) get(path string) (httpAnswer, error) {
	request, err := http.NewRequest(http.MethodGet, "http://"+c.conn.RemoteAddr().String()+path, nil)
	if err != nil {
		return httpAnswer{}, err
	}
	if err := c.conn.SetDeadline(time.Now().Add(tcpTimeout)); err != nil {
		return httpAnswer{}, err
	}
	if err := request.Write(c.conn); err != nil {
		return httpAnswer{}, err
	}
	response, err := http.ReadResponse(bufio.NewReader(c.conn), request)
	if err != nil {
		return httpAnswer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return httpAnswer{response.StatusCode, response.Header, body}, err
}

func (c *Conn) exchangeUDP() ([]byte, error) {
	if err := c.conn.SetDeadline(time.Now().Add(max(udpTimeout, c.patience))); err != nil {
		return nil, err
	}
	if _, err := io.WriteString(c.conn, "hello\n"); err != nil {
		return nil, err
	}
	datagram := make([]byte, maxDatagram)
	size, err := c.conn.Read(datagram)
	return datagram[:size], err
}

// explain replaces a socket's error with the network's account, if it has one.
func (c *Conn) explain(err error) error {
	if cause := context.Cause(c.ctx); cause != nil {
		return cause
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return fmt.Errorf("%w: no answer: %w", ErrDropped, err)
	}
	return err
}
