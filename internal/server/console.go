package server

import (
	"net"
	"net/netip"
	"net/url"
	"time"

	"neso/internal/api/console"
)

// newConsole returns nil if the console is off.
func (s *server) newConsole() *console.Console {
	if s.NoConsole {
		return nil
	}
	return &console.Console{
		Models: s.engine, Mode: s.Engine.Models.Mode, MemoryBudget: s.Engine.Models.MemoryBudget,
		Traffic: s.metrics.Traffic, SnapshotLoads: s.snapshotLoads, Started: time.Now(),
	}
}

// ConsoleURL is where a browser on this machine finds the console, or empty if there is none.
// The addresses are those that Serving is given.
func (o *Options) ConsoleURL(addresses map[Protocol]net.Addr) string {
	address, ok := addresses[HTTP].(*net.TCPAddr)
	if !ok || o.NoConsole {
		return ""
	}
	ip := address.AddrPort().Addr().Unmap()
	if ip.IsUnspecified() {
		ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	page := url.URL{Scheme: "http", Host: netip.AddrPortFrom(ip, address.AddrPort().Port()).String(), Path: console.Path}
	if _, encrypted := o.Security.TLS[HTTP]; encrypted {
		page.Scheme = "https"
	}
	return page.String()
}
