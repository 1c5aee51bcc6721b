package httpapi

import (
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"runtime/debug"
	"strings"

	"github.com/valyala/fasthttp"

	"neso/internal/access"
	"neso/internal/api/console"
	"neso/internal/api/openai"
	"neso/internal/infer"
	"neso/internal/shm"
)

// A handler answers a request, or returns the error that does.
type handler func(*exchange) error

// A route is a path and its handlers. In the path, MODEL, VERSION and REGION
// each stand for any one segment.
type route struct {
	segments  []string
	get, post handler
	// What each handler does, for the check of rights.
	getAction, postAction access.Action
}

// routes are tried in order, so inference comes first.
var routes = func() (table []route) {
	addPath := func(path string, get, post handler) {
		getAction, postAction := actionsOf(path)
		table = append(table, route{strings.Split(path, "/")[1:], get, post, getAction, postAction})
	}
	add := func(path string, get, post handler) { addPath("/v2"+path, get, post) }
	addForModel := func(path string, get, post handler) {
		add("/models/MODEL"+path, get, post)
		add("/models/MODEL/versions/VERSION"+path, get, post)
	}
	addForModel("/infer", nil, withCaller((*exchange).infer))
	addForModel("/generate", nil, withCaller((*exchange).generate))
	addForModel("/generate_stream", nil, withCaller((*exchange).generateStream))
	addPath("/v1/chat/completions", nil, callModel((*openai.Service).Chat))
	addPath("/v1/completions", nil, callModel((*openai.Service).Complete))
	addPath("/v1/embeddings", nil, callModel((*openai.Service).Embed))
	addPath("/v1/models", (*exchange).listModels, nil)
	addPath("/v1/models/MODEL", (*exchange).retrieveModel, nil)
	add("/health/live", succeed, nil)
	add("/health/ready", (*exchange).serverReady, nil)
	add("", (*exchange).serverMetadata, nil)
	addPath("/openapi.json", (*exchange).describe, nil)
	add("/models/stats", (*exchange).statistics, nil)
	addForModel("", (*exchange).modelMetadata, nil)
	addForModel("/ready", (*exchange).modelReady, nil)
	addForModel("/config", (*exchange).modelConfig, nil)
	addForModel("/stats", (*exchange).statistics, nil)
	add("/repository/index", nil, (*exchange).index)
	add("/repository/models/MODEL/load", nil, (*exchange).load)
	add("/repository/models/MODEL/unload", nil, (*exchange).unload)
	add("/repository/models/MODEL/push", nil, (*exchange).push)
	add("/repository/models/MODEL/rollback", nil, (*exchange).rollback)

	trace, logging := (*exchange).traceSettings, (*exchange).logSettings
	add("/trace/setting", trace, trace)
	add("/models/MODEL/trace/setting", trace, trace)
	add("/logging", logging, logging)
	addForRegions := func(path string, kind shm.Kind, register handler) {
		add(path+"/status", regionStatus(kind), nil)
		add(path+"/unregister", nil, unregisterRegion(kind))
		add(path+"/region/REGION/status", regionStatus(kind), nil)
		add(path+"/region/REGION/register", nil, register)
		add(path+"/region/REGION/unregister", nil, unregisterRegion(kind))
	}
	addForRegions("/systemsharedmemory", shm.System, onRegion(registerSystemRegion))
	addForRegions("/cudasharedmemory", shm.CUDA, onRegion(registerCUDARegion))
	return table
}()

func succeed(*exchange) error { return nil }

// match reports whether path is r's, and returns the segments that name a model
// and a version, still percent-encoded.
func (r *route) match(path []byte) (model, version []byte, ok bool) {
	for _, want := range r.segments {
		if len(path) == 0 || path[0] != '/' {
			return nil, nil, false
		}
		segment := path[1:]
		if end := bytes.IndexByte(segment, '/'); end >= 0 {
			segment = segment[:end]
		}
		path = path[1+len(segment):]
		switch {
		case len(segment) == 0:
			return nil, nil, false
		case want == "MODEL":
			model = segment
		case want == "VERSION":
			version = segment
		case want != "REGION" && want != string(segment):
			return nil, nil, false
		}
	}
	return model, version, len(path) == 0
}

func (r *route) allowed() string {
	switch {
	case r.get == nil:
		return "POST"
	case r.post == nil:
		return "GET, HEAD"
	default:
		return "GET, HEAD, POST"
	}
}

// handle answers one request.
func (s *Server) handle(ctx *fasthttp.RequestCtx) {
	c := ctx.Conn().(*conn)
	defer func() {
		if cause := recover(); cause != nil {
			s.options.Log.Error("panic in an HTTP handler", "path", string(ctx.Path()), "panic", cause, "stack", string(debug.Stack()))
			// A scheduler may still hold the request, so its memory is not reused.
			if c.exchange != nil {
				c.exchange.hold.Abandon()
			}
			c.exchange = nil
			refuse(ctx, http.StatusInternalServerError, "the server failed while handling the request; its log has the cause")
			ctx.SetConnectionClose()
		}
		if s.draining.Load() && !c.midSequence.Load() || c.surplus || c.expired.Load() || c.ctx.Err() != nil {
			ctx.SetConnectionClose()
		}
		c.enter(sending)
	}()
	if !c.admit(ctx) {
		return
	}
	x := exchanges.Get().(*exchange)
	x.server, x.conn, x.http, x.hold = s, c, ctx, s.options.Limits.Hold()
	c.exchange = x
	if platform := s.options.Platform; platform != nil {
		x.servePlatform(platform)
	} else if err := x.dispatch(); err != nil {
		fail(ctx, err)
	}
}

func (x *exchange) dispatch() error {
	// The path is split before it is decoded, so that %2F stays inside a name.
	path := x.http.URI().PathOriginal()
	for i := range routes {
		r := &routes[i]
		model, version, ok := r.match(path)
		if !ok {
			continue
		}
		var serve handler
		if x.http.IsPost() {
			serve = r.post
		} else if x.http.IsGet() || x.http.IsHead() {
			serve = r.get
		}
		if serve == nil {
			x.http.Response.Header.Set("Allow", r.allowed())
			refuse(x.http, http.StatusMethodNotAllowed,
				fmt.Sprintf("method %s is not allowed for %s; use %s", infer.Quote(string(x.http.Method())), infer.Quote(string(path)), r.allowed()))
			return nil
		}
		if gate := x.server.options.Access; gate != nil && !x.authorize(gate, r) {
			return nil
		}
		if err := x.admitRoute(r); err != nil {
			return err
		}
		if err := x.setModel(model, version); err != nil {
			return err
		}
		return serve(x)
	}
	if console.Owns(string(path)) {
		return x.serveConsole(string(path))
	}
	if speaksOpenAI(x.http) {
		return infer.Errorf(infer.NotFound, "no route for %s; under /v1 there are models, chat/completions, completions and embeddings", infer.Quote(string(path)))
	}
	return infer.Errorf(infer.NotFound, "no route for %s; inference is POST /v2/models/NAME/infer, and POST /v2/repository/index lists the models", infer.Quote(string(path)))
}

func (x *exchange) setModel(model, version []byte) (err error) {
	if x.model, err = url.PathUnescape(x.names.String(model)); err != nil {
		return infer.Invalidf("model name %s: %w; write a percent sign as %%25", infer.Quote(string(model)), err)
	}
	if x.version, err = infer.ParseVersion(x.names.String(version)); err != nil {
		return x.aboutModel(err)
	}
	return nil
}

// aboutModel names the model in an error of this layer. The engine's have it already.
func (x *exchange) aboutModel(err error) error {
	return fmt.Errorf("model %s: %w", infer.Quote(x.model), err)
}
