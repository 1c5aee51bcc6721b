package httpapi

import (
	"net/http"
	"strings"

	"github.com/valyala/fasthttp"

	"neso/internal/access"
	"neso/internal/api/openai"
)

// actionsOf declares what a GET and a POST of a route's path do. A path that is missing
// here is denied to all, once there are keys or restrictions.
func actionsOf(path string) (get, post access.Action) {
	const none = access.Undeclared
	switch strings.Replace(path, "/versions/VERSION", "", 1) {
	case "/v2/health/live", "/v2/health/ready", "/v2/models/MODEL/ready":
		return access.Probe, none
	case "/v2/models/MODEL/infer", "/v2/models/MODEL/generate", "/v2/models/MODEL/generate_stream",
		"/v1/chat/completions", "/v1/completions", "/v1/embeddings":
		return none, access.Infer
	case "/v1/models", "/v1/models/MODEL":
		return access.ListLanguageModels, none
	case "/v2", "/v2/models/MODEL", "/openapi.json":
		return access.ReadMetadata, none
	case "/v2/models/MODEL/config":
		return access.ReadConfig, none
	case "/v2/models/stats", "/v2/models/MODEL/stats":
		return access.ReadStatistics, none
	case "/v2/repository/index":
		return none, access.ReadIndex
	case "/v2/repository/models/MODEL/load", "/v2/repository/models/MODEL/unload",
		"/v2/repository/models/MODEL/push", "/v2/repository/models/MODEL/rollback":
		return none, access.ChangeModels
	case "/v2/trace/setting", "/v2/models/MODEL/trace/setting":
		return access.ReadTraceSettings, access.ChangeTraceSettings
	case "/v2/logging":
		return access.ReadLogSettings, access.ChangeLogSettings
	}
	if strings.HasPrefix(path, "/v2/systemsharedmemory/") || strings.HasPrefix(path, "/v2/cudasharedmemory/") {
		return access.UseSharedMemory, access.UseSharedMemory
	}
	return none, none
}

// authorize checks a request for r against the gate. If it reports false, it has answered.
func (x *exchange) authorize(gate *access.Gate, r *route) bool {
	action := r.getAction
	if x.http.IsPost() {
		action = r.postAction
	}
	denial := gate.Check(action, &x.http.Request.Header)
	if denial == nil {
		return true
	}
	if status := deny(x.http.Response.Header.Set, denial); status == http.StatusUnauthorized && speaksOpenAI(x.http) {
		sendError(x.http, status, openai.KeyErrorBody(denial.Message))
	} else {
		refuse(x.http, status, denial.Message)
	}
	return false
}

// deny sets a denial's headers, and returns its status.
func deny(set func(key, value string), denial *access.Denial) int {
	if denial.Reason != access.NoKey {
		return http.StatusForbidden
	}
	set("WWW-Authenticate", "Bearer")
	return http.StatusUnauthorized
}

// skipBodyWithoutKey runs once a request's headers are read. Before any handler, fasthttp
// would invite the body with "100 Continue", and wait for its first 8 KiB.
func (s *Server) skipBodyWithoutKey(header *fasthttp.RequestHeader) (none fasthttp.RequestConfig) {
	const chunked = -1
	if length := header.ContentLength(); (length > 0 || length == chunked) && s.options.Access.LacksKey(header) {
		header.SetContentLength(0)
		header.Del("Expect")
		header.SetConnectionClose() // or the body would be read as the next request
		// Or a key that is added this moment would admit the request without its body.
		for _, name := range access.KeyHeaders {
			header.Del(name)
		}
	}
	return none
}

// Require gives another handler, all of whose routes take one action, a Server's check
// of rights. gate may be nil.
func Require(gate *access.Gate, action access.Action, next http.Handler) http.Handler {
	if gate == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		denial := gate.Check(action, standardHeaders(r.Header))
		if denial == nil {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", jsonType)
		w.Header().Set("Connection", "close") // or net/http would read the body first
		w.WriteHeader(deny(w.Header().Set, denial))
		_, _ = w.Write(errorBody(denial.Message))
	})
}

type standardHeaders http.Header

func (h standardHeaders) Peek(name string) []byte { return []byte(http.Header(h).Get(name)) }
