package httpapi

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"neso/internal/api/httpapi/codec"
)

// guarded returns Guard's answer, without any connection.
func guarded(listener net.IP, options Options, host, origin string) reply {
	next := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	request, response := httptest.NewRequest(http.MethodGet, "/metrics", nil), httptest.NewRecorder()
	request.Host = host
	request.Header.Set("Origin", origin)
	Guard(next, &net.TCPAddr{IP: listener}, options.AllowedOrigins, options.AllowedHosts).ServeHTTP(response, request)
	return reply{status: response.Code, header: response.Header(), body: response.Body.String()}
}

func TestHostAndOriginOnLoopback(t *testing.T) {
	options := Options{AllowedHosts: []string{"Proxy.test"}, AllowedOrigins: []string{"https://App.test/"}}
	s := start(t, &fake{}, options)
	// One connection carries them all: an allowed host must not vouch for the next.
	c := s.dial()
	for _, tc := range []struct{ host, origin, refusal, cors string }{
		{host: "localhost:8000"},
		{host: "LOCALHOST."},
		{host: "127.0.0.1:8000"},
		{host: "0.0.0.0:8000"},
		{host: "[::1]:8000"},
		{host: "proxy.test:443"},
		{host: "rebound.test:8000", refusal: "--http-allowed-hosts"},
		{host: "rebound.test:8000", origin: "http://rebound.test:8000", refusal: "--http-allowed-hosts"},
		{host: "localhost.rebound.test", refusal: "--http-allowed-hosts"},
		{host: "localhost:8000", origin: "http://localhost:8000"},
		{host: "localhost:8000", origin: "http://localhost:3000", refusal: "--http-allowed-origins"},
		{host: "localhost:8000", origin: "null", refusal: "--http-allowed-origins"},
		{host: "localhost:8000", origin: "http://app.test", refusal: "--http-allowed-origins"},
		{host: "localhost:8000", origin: "https://app.test", cors: "https://app.test"},
	} {
		status := http.StatusOK
		if tc.refusal != "" {
			status = http.StatusForbidden
		}
		c.send(wire(postInfer, smallBody, "Host: "+tc.host, "Origin: "+tc.origin))
		for _, r := range []reply{c.receive(), guarded(net.IPv6loopback, options, tc.host, tc.origin)} {
			if r.status != status || !strings.Contains(r.body, tc.refusal) || r.header.Get("Access-Control-Allow-Origin") != tc.cors {
				t.Errorf("%+v: got %+v", tc, r)
			}
		}
	}
}

func TestChecksBeyondLoopbackAreOptIn(t *testing.T) {
	const host, origin = "models.test", "https://page.test"
	guarded(net.IPv4zero, Options{}, host, origin).want(t, 200, "").wantHeader(t, "Access-Control-Allow-Origin", "")
	guarded(net.IPv4zero, Options{AllowedHosts: []string{"other.test"}}, host, origin).want(t, 403, "--http-allowed-hosts")
	guarded(net.IPv4zero, Options{AllowedOrigins: []string{"https://other.test"}}, host, origin).want(t, 403, "--http-allowed-origins")
}

func TestCORS(t *testing.T) {
	preflight := []string{"Origin: https://page.test", "Access-Control-Request-Method: POST", "Access-Control-Request-Headers: content-type"}
	start(t, &fake{}, Options{}).do("OPTIONS /v2/models/m/infer", "", preflight...).want(t, 403, "--http-allowed-origins")

	s := start(t, &fake{}, Options{AllowedOrigins: []string{"*"}})
	s.do("OPTIONS /v2/models/m/infer", "", preflight...).want(t, 204, "").
		wantHeader(t, "Access-Control-Allow-Origin", "https://page.test").
		wantHeader(t, "Access-Control-Allow-Methods", "GET, POST").
		wantHeader(t, "Access-Control-Allow-Headers", "content-type")
	s.do(postInfer, "{", preflight[0]).want(t, 400, "").
		wantHeader(t, "Access-Control-Allow-Origin", "https://page.test").
		wantHeader(t, "Access-Control-Expose-Headers", codec.HeaderLength)
}
