package language

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"

	"neso/internal/infer"
	"neso/internal/perf"
)

// mostBytes bounds an event, or a body that is not streamed.
const mostBytes = 256 << 20

var errCut = errors.New("the stream ended before the answer was complete")

// A Server is reached over HTTP.
type Server struct {
	// URL has what comes before /v1 or /v2.
	URL     *url.URL
	Headers http.Header
	TLS     *tls.Config

	transport http.RoundTripper // for tests
}

func (s Server) client() *http.Client {
	transport := s.transport
	if transport == nil {
		transport = &http.Transport{TLSClientConfig: s.TLS, MaxIdleConnsPerHost: perf.MaxConcurrency, DisableCompression: true}
	}
	// A redirect would be timed with each request, and could take the headers elsewhere.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &http.Client{Transport: transport, CheckRedirect: stay}
}

// An endpoint takes JSON, and answers with JSON or a stream of it.
type endpoint struct {
	client  *http.Client
	url     string
	headers http.Header
}

// post calls each with the body, or with the data of each event, and reports which it was.
func (e *endpoint) post(ctx context.Context, body map[string]any, each func([]byte) error) (streamed bool, err error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return false, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(encoded))
	if err != nil {
		return false, err
	}
	request.Header.Set("Content-Type", "application/json")
	maps.Copy(request.Header, e.headers)
	request.Host = cmp.Or(e.headers.Get("Host"), request.Host)
	response, err := e.client.Do(request)
	if err != nil {
		return false, unreachable(request.URL.Host, err)
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK && strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
		return true, readEvents(response.Body, each)
	}
	data, err := io.ReadAll(io.LimitReader(response.Body, mostBytes))
	switch {
	case response.StatusCode != http.StatusOK:
		return false, &statusError{response.StatusCode, messageIn(data)}
	case err != nil:
		return false, fmt.Errorf("the answer was cut off: %w", cause(err))
	case bytes.HasPrefix(data, []byte("data:")):
		// Mislabelled, and read too late to be timed.
		return false, errors.New("the server streams without the Content-Type text/event-stream")
	}
	return false, each(data)
}

// readEvents follows the format of server-sent events, but for lines that end in a lone CR.
func readEvents(body io.Reader, each func([]byte) error) error {
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, mostBytes)
	var data []byte
	failed := false
	for lines.Scan() {
		field, value, _ := bytes.Cut(lines.Bytes(), []byte(":"))
		switch {
		case string(field) == "data":
			data = append(append(data, value...), '\n')
		case string(field) == "event":
			failed = string(bytes.TrimSpace(value)) == "error"
		case len(lines.Bytes()) == 0:
			if failed {
				return failure(data)
			}
			if whole := bytes.TrimSpace(data); len(whole) > 0 {
				if err := each(whole); err != nil {
					return err
				}
			}
			data = data[:0]
		}
	}
	switch rest := bytes.TrimSpace(data); {
	case lines.Err() != nil:
		return fmt.Errorf("%w: %w", errCut, cause(lines.Err()))
	case len(rest) > 0 && string(rest) != done:
		return errCut
	case len(rest) > 0:
		return each(rest)
	}
	return nil
}

// cause leaves out the ports, which would make every error's message differ.
func cause(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}

func unreachable(host string, err error) error {
	if errors.Is(err, syscall.ECONNREFUSED) {
		return fmt.Errorf("nothing listens at %s; start the server, or give its address with -u", host)
	}
	return fmt.Errorf("no answer from %s: %w", host, cause(err))
}

type statusError struct {
	status  int
	message string
}

func (e *statusError) Error() string {
	text := fmt.Sprintf("status %d: %s", e.status, infer.Quote(e.message))
	switch e.status {
	case http.StatusUnauthorized, http.StatusForbidden:
		return text + "; check --api-key or NESO_API_KEY"
	case http.StatusNotFound:
		return text + "; check -m, -u and --endpoint-type"
	}
	return text
}

// isRefusal reports whether the same request with fewer fields might be taken.
func isRefusal(err error) bool {
	if status, ok := errors.AsType[*statusError](err); ok {
		return status.status == http.StatusBadRequest || status.status == http.StatusUnprocessableEntity
	}
	return strings.Contains(err.Error(), ignoreEOS)
}

// messageIn finds the words in the errors of OpenAI, Triton and others.
func messageIn(body []byte) string {
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("data:")))
	var flat struct{ Error, Message, Detail string }
	var nested struct{ Error struct{ Message string } }
	// Each fills what fits.
	_, _ = json.Unmarshal(body, &flat), json.Unmarshal(body, &nested)
	return cmp.Or(nested.Error.Message, flat.Error, flat.Message, flat.Detail, string(body))
}

func failure(body []byte) error {
	return fmt.Errorf("the server failed: %s", infer.Quote(messageIn(body)))
}

// decode reads one event or body, unless it is an error.
func decode(data []byte, into interface{ failed() bool }) error {
	if json.Unmarshal(data, into) != nil {
		return fmt.Errorf("the server sent %s, which is no part of an answer", infer.Quote(string(data)))
	}
	if into.failed() {
		return failure(data)
	}
	return nil
}

// mayFail is part of every event.
type mayFail struct {
	Error  any
	Object string
}

func (m *mayFail) failed() bool { return m.Error != nil && m.Error != "" || m.Object == "error" }
