package echo

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"
)

const request = "hello from gcelb verify\n"

var errOtherServer = errors.New("the answer is not the echo server's")

// Ask makes one request over a TCP or UDP connection, and returns the address that the server saw it come from.
func Ask(conn net.Conn, deadline time.Time) (netip.Addr, error) {
	if err := conn.SetDeadline(deadline); err != nil {
		return netip.Addr{}, err
	}
	if _, err := io.WriteString(conn, request); err != nil {
		return netip.Addr{}, err
	}
	line, err := bufio.NewReaderSize(conn, maxMessage).ReadSlice('\n')
	if err != nil {
		return netip.Addr{}, err
	}
	text, ours := strings.CutPrefix(strings.TrimSpace(string(line)), replyPrefix)
	client, err := netip.ParseAddr(text)
	if !ours || err != nil {
		return netip.Addr{}, errOtherServer
	}
	return client, nil
}
