package httpapi

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"neso/internal/access"
	"neso/internal/access/accesstest"
)

func keyed(t *testing.T) Options {
	return Options{Access: access.NewGate(accesstest.Keys(t), access.Restrictions{})}
}

func bearer(right string) string { return "Authorization: Bearer " + accesstest.Key(right) }

// rightsFor restates the manual's table, by a request's words and not by the declarations.
func rightsFor(request string) []string {
	has := func(parts ...string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(request, part) })
	}
	switch {
	case has("/health/", "/ready"):
		return []string{"", "infer", "read", "control"}
	case has("/infer", "/generate", "POST /v1/", "sharedmemory/"):
		return []string{"infer"}
	case has("GET /v1/"):
		return []string{"infer", "read"}
	case has("/index", "/config") || has("GET") && has("/trace/", "/logging"):
		return []string{"read", "control"}
	case has("POST"):
		return []string{"control"}
	default:
		return []string{"read"}
	}
}

func TestEveryRouteDemandsItsRight(t *testing.T) {
	// The real table, with handlers that only say that they were reached.
	original := routes
	t.Cleanup(func() { routes = original })
	routes = slices.Clone(routes)
	var requests []string
	for i := range routes {
		r := &routes[i]
		path := "/" + strings.NewReplacer("MODEL", "m", "VERSION", "1", "REGION", "r").Replace(strings.Join(r.segments, "/"))
		if r.get != nil {
			r.get, requests = succeed, append(requests, "GET "+path)
		}
		if r.post != nil {
			r.post, requests = succeed, append(requests, "POST "+path)
		}
	}
	routes = append(routes, route{segments: []string{"undeclared"}, get: succeed})

	c := start(t, &fake{}, keyed(t)).dial()
	for _, request := range requests {
		for _, right := range []string{"", "infer", "read", "control"} {
			want := http.StatusForbidden
			if slices.Contains(rightsFor(request), right) {
				want = http.StatusOK
			} else if right == "" {
				want = http.StatusUnauthorized
			}
			c.send(wire(request, "", bearer(right)))
			if got := c.receive(); got.status != want {
				t.Errorf("%s with the right %q: got %d %s, want %d; see actionsOf", request, right, got.status, got.body, want)
			}
		}
	}
	c.send(wire("GET /undeclared", "", bearer("control")))
	c.receive().want(t, http.StatusForbidden, "does not offer")
}

func TestARequestWithoutAKeyIsRefusedBeforeItsBody(t *testing.T) {
	s := start(t, &fake{}, keyed(t))
	for _, headers := range [][]string{
		{"Content-Length: 1000000"},
		{"Content-Length: 10", "Expect: 100-continue"},
		{"Transfer-Encoding: chunked", bearer("nothing")},
	} {
		s.do(postInfer, "", headers...).want(t, 401, `{"error":"the API key is missing`).wantHeader(t, "WWW-Authenticate", "Bearer")
	}
	s.do(postInfer, strings.Repeat(" ", 8<<20)).want(t, 401, "API key")
	s.do("POST /v1/chat/completions", "{}").want(t, 401, `"type":"invalid_request_error","param":null,"code":"invalid_api_key"`)
	s.do(postInfer, smallBody, "x-api-key: "+accesstest.Key("infer")).want(t, 200, smallAnswer)

	c := s.dial()
	c.send(wire(postInfer, wire("GET /v2/health/live", "")))
	c.receive().want(t, 401, "")
	if _, err := c.reader.ReadByte(); !errors.Is(err, io.EOF) {
		t.Errorf("the unread body was taken for a request: %v", err)
	}
}

func TestAPreflightNeedsNoKey(t *testing.T) {
	const origin = "https://app.example"
	options := keyed(t)
	options.AllowedOrigins = []string{origin}
	s := start(t, &fake{}, options)
	s.do("OPTIONS /v2/models/m/infer", "", "Origin: "+origin).want(t, 204, "")
	s.do(postInfer, smallBody, "Origin: "+origin).want(t, 401, "").wantHeader(t, "Access-Control-Allow-Origin", origin)
}
