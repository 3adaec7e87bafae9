// Package echo is the workload of gcelb verify, and its client. Every program that has an image can be the server,
// so that a cluster needs no image but those that it already runs.
package echo

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

const (
	// Argument makes a program the server, if it is its only one.
	Argument = "verify-echo"
	// Port is where it answers, over TCP and UDP.
	Port = 8080

	// A request is a line, or a datagram. The reply is this and the client's address.
	replyPrefix = "gcelb-echo "
	maxMessage  = 128
	idleTimeout = 2 * time.Minute
)

// ServeIfAsked returns at once unless the program was started with Argument. Then it serves until a signal, and exits.
func ServeIfAsked() {
	if !slices.Equal(os.Args[1:], []string{Argument}) {
		return
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, Argument+":", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	address := fmt.Sprint(":", Port)
	datagrams, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	failed := make(chan error, 2)
	go func() { failed <- ServeUDP(datagrams) }()
	go func() { failed <- ServeTCP(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

// ServeTCP answers until listener fails or is closed.
func ServeTCP(listener net.Listener) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go answer(conn)
	}
}

func answer(conn net.Conn) {
	defer conn.Close()
	lines := bufio.NewScanner(conn)
	lines.Buffer(nil, maxMessage)
	for conn.SetDeadline(time.Now().Add(idleTimeout)) == nil && lines.Scan() {
		if _, err := conn.Write(replyTo(conn.RemoteAddr())); err != nil {
			return
		}
	}
}

// ServeUDP answers until conn fails or is closed.
func ServeUDP(conn net.PacketConn) error {
	datagram := make([]byte, maxMessage)
	for {
		size, client, err := conn.ReadFrom(datagram)
		if err != nil {
			return err
		}
		// Answering anything would let one forged datagram set two servers answering each other for ever.
		if string(datagram[:size]) == request {
			_, _ = conn.WriteTo(replyTo(client), client) // The client notices a failure.
		}
	}
}

func replyTo(client net.Addr) []byte {
	source, _ := netip.ParseAddrPort(client.String()) // It is the kernel's, and so well formed.
	return fmt.Appendln(nil, replyPrefix+source.Addr().Unmap().String())
}
