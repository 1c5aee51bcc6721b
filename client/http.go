package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// headerLength sizes the JSON before a body's binary tensors.
const headerLength = "Inference-Header-Content-Length"

type httpTransport struct {
	base   string
	header http.Header
	limit  int
	// Not an http.Client, which would follow a redirect with a GET.
	next      http.RoundTripper
	closeIdle func() // nothing, if next is the user's
}

func newHTTPTransport(base *url.URL, o *Options) *httpTransport {
	t := &httpTransport{base: base.String(), header: o.Header, limit: o.MaxResponseSize, next: o.HTTPTransport, closeIdle: func() {}}
	if t.next == nil {
		own := &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
			TLSClientConfig:     o.TLS.Clone(),
			TLSHandshakeTimeout: 10 * time.Second,
			// With the usual 2, concurrent callers would open a connection for most calls.
			MaxIdleConnsPerHost: 1024,
			IdleConnTimeout:     50 * time.Second,
			WriteBufferSize:     smallBody + 4<<10,
			DisableCompression:  true, // it costs more than it saves, on tensors
		}
		if own.TLSClientConfig != nil {
			own.TLSClientConfig.NextProtos = nil // a config that net/http has used offers HTTP/2, which own lacks
		}
		t.next, t.closeIdle = own, own.CloseIdleConnections
	}
	return t
}

func (t *httpTransport) close() error {
	t.closeIdle()
	return nil
}

func (t *httpTransport) newRequest(ctx context.Context, method, path string, body io.Reader, header http.Header) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, method, t.base+path, body)
	if err != nil {
		return nil, failure(ErrInvalid, "%v", err)
	}
	request.Header = mergeHeaders(t.header, header)
	if host := request.Header.Get("Host"); host != "" {
		request.Host = host
	}
	return request, nil
}

// send returns a response with the status 200, whose body the caller closes.
func (t *httpTransport) send(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err != nil {
		return nil, t.lost(request.Context(), err)
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		return nil, t.refusal(response)
	}
	return response, nil
}

// read returns a response's body, aligned from offset on if its length was given.
func (t *httpTransport) read(ctx context.Context, response *http.Response, offset int) (body []byte, err error) {
	switch size := response.ContentLength; {
	case size > int64(t.limit):
		return nil, t.tooLarge()
	case size > 0 && size <= defaultMaxResponseSize: // a larger claim is not taken on trust
		body = aligned(int(size), offset)
		_, err = io.ReadFull(response.Body, body)
	default:
		if body, err = io.ReadAll(io.LimitReader(response.Body, int64(t.limit))); len(body) == t.limit {
			if more, _ := io.CopyN(io.Discard, response.Body, 1); more > 0 {
				return nil, t.tooLarge()
			}
		}
	}
	if err != nil {
		return nil, t.lost(ctx, err)
	}
	return body, nil
}

func (t *httpTransport) fetch(ctx context.Context, method, path string, body io.Reader, header http.Header) ([]byte, error) {
	request, err := t.newRequest(ctx, method, path, body, header)
	if err != nil {
		return nil, err
	}
	response, err := t.send(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return t.read(ctx, response, 0)
}

func (t *httpTransport) ask(ctx context.Context, q query) ([]byte, error) {
	if q.body == nil {
		return t.fetch(ctx, http.MethodGet, q.path, nil, q.header)
	}
	body, err := json.Marshal(q.body)
	if err != nil {
		return nil, failure(ErrInvalid, "%v", err)
	}
	return t.fetch(ctx, http.MethodPost, q.path, bytes.NewReader(body), q.header)
}

// probe takes 400 for a no, as servers do, and 503, as proxies do.
func (t *httpTransport) probe(ctx context.Context, q query) (bool, error) {
	_, err := t.ask(ctx, q)
	if errors.Is(err, ErrInvalid) || errors.Is(err, ErrUnavailable) {
		return false, nil
	}
	return err == nil, err
}

func (t *httpTransport) tooLarge() error {
	return failure(ErrFailed, "the response is larger than %d bytes; raise Options.MaxResponseSize", t.limit)
}

func (t *httpTransport) lost(ctx context.Context, cause error) error {
	if err := interrupted(ctx); err != nil {
		return err
	}
	err := failure(ErrConnection, "no answer from %s (%v); check that the server is running, and that this is its HTTP port", t.base, cause)
	err.cause = cause
	return err
}

var httpKinds = map[int]error{
	http.StatusBadRequest:            ErrInvalid,
	http.StatusUnauthorized:          ErrUnauthenticated,
	http.StatusForbidden:             ErrForbidden,
	http.StatusNotFound:              ErrNotFound,
	http.StatusMethodNotAllowed:      ErrUnsupported,
	http.StatusRequestEntityTooLarge: ErrInvalid,
	http.StatusTooManyRequests:       ErrUnavailable,
	http.StatusNotImplemented:        ErrUnsupported,
	http.StatusBadGateway:            ErrUnavailable,
	http.StatusServiceUnavailable:    ErrUnavailable,
	http.StatusGatewayTimeout:        context.DeadlineExceeded,
}

func (t *httpTransport) refusal(response *http.Response) error {
	text, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20)) // the status says enough without it
	// A refused generate_stream may come as an event.
	err := &Error{Kind: httpKinds[response.StatusCode], Message: errorIn(bytes.TrimPrefix(text, []byte("data:")))}
	if err.Kind == nil {
		err.Kind = ErrFailed
	}
	if location := response.Header.Get("Location"); location != "" && response.StatusCode/100 == 3 {
		err.Message = fmt.Sprintf("%s redirects to %.200q; the client follows no redirect, so give it that server's address", t.base, location)
	} else if err.Message == "" {
		err.Message = fmt.Sprintf("%s answered %d %s %.200q", t.base, response.StatusCode, http.StatusText(response.StatusCode), text)
	}
	wait := response.Header.Get("Retry-After")
	if seconds, bad := strconv.ParseUint(wait, 10, 32); bad == nil {
		err.RetryAfter = time.Duration(seconds) * time.Second
	} else if when, bad := http.ParseTime(wait); bad == nil {
		err.RetryAfter = max(0, time.Until(when))
	}
	return err
}

func errorIn(text []byte) string {
	var body struct{ Error string }
	_ = json.Unmarshal(text, &body) // then there is none
	return body.Error
}
