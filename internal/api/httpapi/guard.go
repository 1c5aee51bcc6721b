package httpapi

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/valyala/fasthttp"

	"neso/internal/api/httpapi/codec"
	"neso/internal/infer"
)

// A policy keeps web pages from driving a server on the user's own machine. A
// page can send requests to any address, which the Origin header gives away, or
// point its own name at 127.0.0.1, which the Host header does.
//
// Beyond loopback the server cannot know its names, and a proxy may be handling
// CORS, so each check applies there only if its list is given.
type policy struct {
	origins, hosts         []string
	checkOrigin, checkHost bool
}

func newPolicy(listener net.Addr, origins, hosts []string) *policy {
	address, ok := listener.(*net.TCPAddr)
	loopback := ok && address.IP.IsLoopback()
	p := &policy{checkOrigin: loopback || len(origins) > 0, checkHost: loopback || len(hosts) > 0}
	for _, origin := range origins {
		p.origins = append(p.origins, strings.ToLower(strings.TrimSuffix(origin, "/")))
	}
	for _, host := range hosts {
		p.hosts = append(p.hosts, hostName(host))
	}
	return p
}

// hostName reduces a Host header to a name or address that can be compared.
func hostName(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return strings.ToLower(strings.TrimSuffix(strings.Trim(host, "[]"), "."))
}

func listed(list []string, item string) bool {
	return slices.Contains(list, item) || slices.Contains(list, "*")
}

func (p *policy) admitHost(host string) error {
	name := hostName(host)
	if !p.checkHost || name == "" || name == "localhost" || strings.HasSuffix(name, ".localhost") || listed(p.hosts, name) {
		return nil
	}
	// An address cannot be pointed elsewhere.
	if _, err := netip.ParseAddr(name); err == nil {
		return nil
	}
	return fmt.Errorf("this server does not answer to the host name %s; use localhost or an IP address, or add the name to --http-allowed-hosts", infer.Quote(name))
}

// admitOrigin judges a request that has an Origin header, and reports whether
// that origin may read the answer through CORS.
func (p *policy) admitOrigin(origin, host string) (cors bool, err error) {
	if listed(p.origins, strings.ToLower(origin)) {
		return true, nil
	}
	if _, authority, ok := strings.Cut(origin, "://"); !p.checkOrigin || (ok && strings.EqualFold(authority, host)) {
		return false, nil
	}
	return false, fmt.Errorf("web pages from %s may not call this server; add the origin to --http-allowed-origins", infer.Quote(origin))
}

// setCORS writes the headers that let origin read an answer, and reports whether
// the request is a preflight, which needs nothing more.
func setCORS(set func(key, value string), origin, method, requestedHeaders string) (preflight bool) {
	set("Access-Control-Allow-Origin", origin)
	set("Vary", "Origin")
	if method != http.MethodOptions {
		set("Access-Control-Expose-Headers", codec.HeaderLength)
		return false
	}
	set("Access-Control-Allow-Methods", "GET, POST")
	set("Access-Control-Max-Age", "600")
	if requestedHeaders != "" {
		set("Access-Control-Allow-Headers", requestedHeaders)
	}
	return true
}

// admit applies the connection's policy. If it reports false, it has answered.
func (c *conn) admit(ctx *fasthttp.RequestCtx) bool {
	header := &ctx.Request.Header
	if host := header.Host(); string(host) != c.knownHost {
		if err := c.policy.admitHost(string(host)); err != nil {
			refuse(ctx, http.StatusForbidden, err.Error())
			return false
		}
		c.knownHost = string(host)
	}
	origin := string(header.Peek("Origin"))
	if origin == "" {
		return true
	}
	cors, err := c.policy.admitOrigin(origin, c.knownHost)
	if err != nil {
		refuse(ctx, http.StatusForbidden, err.Error())
		return false
	}
	if cors && setCORS(ctx.Response.Header.Set, origin, string(header.Method()), string(header.Peek("Access-Control-Request-Headers"))) {
		ctx.SetStatusCode(http.StatusNoContent)
		return false
	}
	return true
}

// Guard gives another handler, which serves on listener, the same checks of Host
// and Origin as a Server has.
func Guard(next http.Handler, listener net.Addr, allowedOrigins, allowedHosts []string) http.Handler {
	p := newPolicy(listener, allowedOrigins, allowedHosts)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin, cors := r.Header.Get("Origin"), false
		err := p.admitHost(r.Host)
		if err == nil && origin != "" {
			cors, err = p.admitOrigin(origin, r.Host)
		}
		switch {
		case err != nil:
			w.Header().Set("Content-Type", jsonType)
			w.WriteHeader(http.StatusForbidden)
			_, _ = w.Write(errorBody(err.Error()))
		case cors && setCORS(w.Header().Set, origin, r.Method, r.Header.Get("Access-Control-Request-Headers")):
			w.WriteHeader(http.StatusNoContent)
		default:
			next.ServeHTTP(w, r)
		}
	})
}
