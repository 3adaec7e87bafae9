package config

import (
	"net/netip"
	"strings"

	"github.com/gcelb/gcelb/nodeproxy/internal/state"
)

func (r *resolver) addr(setting, text string) netip.Addr {
	addr, ok := state.ParseAddr(strings.TrimSpace(text))
	if !ok {
		r.fail(setting, "%q is not an IP address", text)
	}
	return addr
}

func (r *resolver) addrPort(setting, text string, defaultPort uint16) netip.AddrPort {
	text = strings.TrimSpace(text)
	if addr, ok := state.ParseAddr(text); ok {
		return netip.AddrPortFrom(addr, defaultPort)
	}
	if strings.HasPrefix(text, ":") {
		text = "0.0.0.0" + text
	}
	addrPort, err := netip.ParseAddrPort(text)
	if err != nil || addrPort.Port() == 0 {
		r.fail(setting, "%q is not an IP address and port, such as 0.0.0.0:%d or [::]:%[2]d", text, defaultPort)
	}
	return addrPort
}

func (r *resolver) prefixes(setting string, texts []string) []netip.Prefix {
	var prefixes []netip.Prefix
	for _, text := range texts {
		if prefix, ok := state.ParsePrefix(text); ok {
			prefixes = append(prefixes, prefix)
		} else {
			r.fail(setting, "%q is not a CIDR, such as 10.0.0.0/8", text)
		}
	}
	return prefixes
}
