package httpapi

import (
	"bytes"
	"cmp"
	"net/http"
	"slices"
	"strconv"

	"neso/internal/access"
	"neso/internal/api/cloud"
	"neso/internal/api/httpapi/codec"
	"neso/internal/infer"
)

const jsonSizeParameter = "json-header-size="

// servePlatform rewrites a platform's request and dispatches it like any other, so keys,
// limits and traces need know nothing of platforms.
func (x *exchange) servePlatform(platform cloud.Platform) {
	request := &x.http.Request
	call := platform.Route(cloud.Request{
		Method: string(x.http.Method()), Path: string(request.URI().PathOriginal()), Query: string(request.URI().QueryString()),
		Headers: &request.Header,
	})
	var err error
	switch {
	case call.Refusal != nil:
		if call.Refusal.Allow != "" {
			x.http.Response.Header.Set("Allow", call.Refusal.Allow)
		}
		sendError(x.http, call.Refusal.Status, errorBody(call.Refusal.Message))
	case call.Serve != nil:
		request.SetRequestURI("/") // Vertex AI's paths begin as OpenAI's do, and their errors must not
		err = x.serveCall(call)
	case call.Path != "":
		request.SetRequestURI(call.Path)
		err = x.forward(platform.BinaryType())
	default:
		err = x.dispatch()
	}
	if err == nil {
		return
	}
	if call.Status != nil {
		if status := call.Status(err); status != 0 {
			refuse(x.http, status, err.Error())
			return
		}
	}
	fail(x.http, err)
}

func (x *exchange) serveCall(call cloud.Call) error {
	r := &route{getAction: call.Action, postAction: call.Action}
	if gate := x.server.options.Access; gate != nil && !x.authorize(gate, r) {
		return nil
	}
	if err := x.admitRoute(r); err != nil {
		return err
	}
	body, err := x.body(0)
	if err != nil {
		return err
	}
	x.server.lookout.watch(x.conn)
	reply, err := call.Serve(x.conn.ctx, body)
	if err == nil && len(reply.Body) > 0 {
		x.send(cmp.Or(reply.ContentType, jsonType), reply.Body)
	}
	return err
}

// forward dispatches a request whose path has been rewritten.
func (x *exchange) forward(binaryType string, inReplies bool) error {
	if err := x.chooseMethod(); err != nil {
		return err
	}
	if binaryType == "" {
		return x.dispatch()
	}
	if err := x.takeJSONSize(binaryType); err != nil {
		return err
	}
	err := x.dispatch()
	if size := x.http.Response.Header.Peek(codec.HeaderLength); inReplies && len(size) > 0 {
		x.http.SetContentType(binaryType + ";" + jsonSizeParameter + string(size))
	}
	return err
}

// chooseMethod gives a request the method by which its route reads or infers. A platform's
// clients may be allowed to predict and no more, so none reaches a route that changes the server.
func (x *exchange) chooseMethod() error {
	header, path := &x.http.Request.Header, x.http.URI().PathOriginal()
	at := slices.IndexFunc(routes, func(r route) bool {
		_, _, ok := r.match(path)
		return ok
	})
	if at < 0 {
		return nil // for dispatch to report
	}
	switch r := &routes[at]; {
	case r.postAction == access.Infer || r.postAction == access.ReadIndex:
	// A body for the settings is a change, which must not pass for done.
	case r.get == nil || r.post != nil && header.ContentLength() != 0:
		return infer.Errorf(infer.Forbidden, "%s changes the server, and this port only infers and reads; use the HTTP or gRPC port", infer.Quote(string(path)))
	case header.IsPost():
		header.SetMethod(http.MethodGet)
	}
	return nil
}

// takeJSONSize moves the length of the body's JSON from its media type to the protocol's header.
func (x *exchange) takeJSONSize(binaryType string) error {
	header := &x.http.Request.Header
	mediaType, parameters, _ := bytes.Cut(header.ContentType(), []byte(";"))
	if !bytes.EqualFold(bytes.TrimSpace(mediaType), []byte(binaryType)) {
		return nil
	}
	for parameter := range bytes.SplitSeq(parameters, []byte(";")) {
		value, named := bytes.CutPrefix(bytes.TrimSpace(parameter), []byte(jsonSizeParameter))
		if size, err := strconv.Atoi(string(bytes.Trim(value, `"`))); named && err == nil && size >= 0 {
			header.Set(codec.HeaderLength, strconv.Itoa(size))
			return nil
		}
	}
	return infer.Invalidf("expected the Content-Type %s;%sN, where N is the length of the body's JSON, got %s",
		binaryType, jsonSizeParameter, infer.Quote(string(header.ContentType())))
}
