package kserve

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/valyala/fasthttp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"neso/internal/api/httpapi/codec"
	"neso/internal/pb"
)

var framingHeaders = []string{"Content-Length", "Content-Encoding", "Transfer-Encoding", codec.HeaderLength}

// An httpTransport keeps connections for the client's own calls. Each line has another.
type httpTransport struct {
	options *Options
	base    string // the path of /v2
	headers []byte // those of every request
	typed   bool   // they include Content-Type

	mu     sync.Mutex
	idle   []*httpConn
	closed bool
	binary *bool // whether the server has the binary extension; nil until asked
}

func newHTTPTransport(options *Options) *httpTransport {
	if options.TLS != nil {
		options.TLS = options.TLS.Clone()
		options.TLS.NextProtos = nil // so that no server chooses HTTP/2
	}
	headers := http.Header{}
	for name, values := range options.Headers {
		headers[http.CanonicalHeaderKey(name)] = values
	}
	headers.Set("Host", cmp.Or(headers.Get("Host"), options.Address))
	var lines bytes.Buffer
	_ = headers.Write(&lines) // a Buffer takes everything
	base := strings.TrimSuffix("/"+strings.Trim(options.BasePath, "/"), "/") + "/v2"
	return &httpTransport{options: options, base: base, headers: lines.Bytes(), typed: headers.Get("Content-Type") != ""}
}

func modelPath(model, version string) string {
	path := "/models/" + url.PathEscape(model)
	if version != "" {
		path += "/versions/" + url.PathEscape(version)
	}
	return path
}

// appendStart appends a request's line and the common headers.
func (t *httpTransport) appendStart(dst []byte, method, path string) []byte {
	dst = append(append(append(append(dst, method...), ' '), t.base...), path...)
	return append(append(dst, " HTTP/1.1\r\n"...), t.headers...)
}

func appendLength(dst []byte, header string, length int) []byte {
	dst = append(append(dst, header...), ": "...)
	return append(strconv.AppendInt(dst, int64(length), 10), "\r\n"...)
}

// exchange sends a request on a shared connection. It returns the body of a
// successful answer, and the length of the JSON that begins it.
func (t *httpTransport) exchange(ctx context.Context, request []byte, timeout time.Duration) (body []byte, jsonLength int, err error) {
	conn := t.take()
	defer t.put(conn)
	if err := conn.roundTrip(ctx, request, timeout); err != nil {
		return nil, 0, err
	}
	if err := refusalIn(&conn.response); err != nil {
		return nil, 0, err
	}
	if body, err = plainBody(&conn.response); err != nil {
		return nil, 0, malformed(err)
	}
	jsonLength = len(body)
	if header := conn.response.Header.Peek(codec.HeaderLength); len(header) > 0 {
		if jsonLength, err = strconv.Atoi(string(header)); err != nil || jsonLength < 0 || jsonLength > len(body) {
			return nil, 0, malformed(errors.New(codec.HeaderLength + " is not a length within the body"))
		}
	}
	return body, jsonLength, nil
}

func (t *httpTransport) take() *httpConn {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.idle) == 0 {
		return &httpConn{options: t.options}
	}
	conn := t.idle[len(t.idle)-1]
	t.idle = t.idle[:len(t.idle)-1]
	return conn
}

func (t *httpTransport) put(conn *httpConn) {
	conn.release()
	conn.response.Reset()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		conn.close()
		return
	}
	t.idle = append(t.idle, conn)
}

func (t *httpTransport) close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, conn := range t.idle {
		conn.close()
	}
	t.idle, t.closed = nil, true
	return nil
}

// plainBody returns an uncompressed copy of an answer's body.
func plainBody(response *fasthttp.Response) ([]byte, error) {
	switch string(response.Header.ContentEncoding()) {
	case "gzip":
		return response.BodyGunzip()
	case "deflate":
		return response.BodyInflate()
	default:
		return bytes.Clone(response.Body()), nil
	}
}

// refusalIn returns the error that an answer reports, if any.
func refusalIn(response *fasthttp.Response) error {
	status := response.StatusCode()
	if status == http.StatusOK {
		return nil
	}
	body, _ := plainBody(response) // the status alone will do
	var reply struct{ Error string }
	_ = json.Unmarshal(body, &reply) // a proxy's page is shown as it is
	refusal := &ServerError{Status: "HTTP " + strconv.Itoa(status), Message: printable(cmp.Or(reply.Error, string(body)))}
	switch status {
	// Triton answers 400 to a route that it lacks.
	case http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented:
		refusal.kind = absent
	case http.StatusUnauthorized, http.StatusForbidden:
		refusal.kind = denied
	}
	return refusal
}

// get reads an answer into a message, unless that is nil.
func (t *httpTransport) get(ctx context.Context, path string, into proto.Message) error {
	request := append(t.appendStart(nil, http.MethodGet, path), "\r\n"...)
	body, _, err := t.exchange(ctx, request, t.options.QueryTimeout)
	if err != nil || into == nil {
		return err
	}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(body, into); err != nil {
		return malformed(err)
	}
	return nil
}

func (t *httpTransport) server(ctx context.Context) (*pb.ServerMetadataResponse, error) {
	reply := new(pb.ServerMetadataResponse)
	return reply, t.get(ctx, "", reply)
}

func (t *httpTransport) ready(ctx context.Context, model, version string) (bool, error) {
	path := "/health"
	if model != "" {
		path = modelPath(model, version)
	}
	err := t.get(ctx, path+"/ready", nil)
	return err == nil, err
}

func (t *httpTransport) metadata(ctx context.Context, model, version string) (*pb.ModelMetadataResponse, error) {
	reply := new(pb.ModelMetadataResponse)
	return reply, t.get(ctx, modelPath(model, version), reply)
}

func (t *httpTransport) config(ctx context.Context, model, version string) (*pb.ModelConfig, error) {
	reply := new(pb.ModelConfig)
	return reply, t.get(ctx, modelPath(model, version)+"/config", reply)
}

func (t *httpTransport) statistics(ctx context.Context, model, version string) ([]*pb.ModelStatistics, error) {
	reply := new(pb.ModelStatisticsResponse)
	err := t.get(ctx, modelPath(model, version)+"/stats", reply)
	return reply.GetModelStats(), err
}

func (t *httpTransport) readyModels(ctx context.Context) (rows []*pb.RepositoryIndexResponse_ModelIndex, _ error) {
	body, err := t.post(ctx, "/repository/index", []byte(`{"ready":true}`), t.options.QueryTimeout)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(body, &rows); err != nil {
		return nil, malformed(err)
	}
	return rows, nil
}

func (t *httpTransport) load(ctx context.Context, model, config string) error {
	body := []byte("{}")
	if config != "" {
		body = append(codec.AppendString([]byte(`{"parameters":{"config":`), config), "}}"...)
	}
	return t.control(ctx, model, "/load", body)
}

func (t *httpTransport) unload(ctx context.Context, model string) error {
	return t.control(ctx, model, "/unload", []byte("{}"))
}

func (t *httpTransport) control(ctx context.Context, model, action string, body []byte) error {
	_, err := t.post(ctx, "/repository"+modelPath(model, "")+action, body, 0)
	return err
}

// post sends JSON, and returns the answer's body.
func (t *httpTransport) post(ctx context.Context, path string, body []byte, timeout time.Duration) ([]byte, error) {
	request := appendLength(t.appendStart(nil, http.MethodPost, path), "Content-Length", len(body))
	if !t.typed {
		request = append(request, "Content-Type: application/json\r\n"...)
	}
	answer, _, err := t.exchange(ctx, append(append(request, "\r\n"...), body...), timeout)
	return answer, err
}
