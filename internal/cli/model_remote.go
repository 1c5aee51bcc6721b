package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"neso/internal/infer"
	"neso/internal/repository"
)

const (
	defaultPort = "8000"
	defaultURL  = "localhost:" + defaultPort
	// completionTimeout is as long as a shell may seem to hang.
	completionTimeout = 2 * time.Second
	maxAnswerSize     = 64 << 20
)

// A remote is a running server, for the length of one command. Its errors hold the
// server's text as it came.
type remote struct {
	ctx    context.Context
	base   *url.URL
	client http.Client
}

// A modelRow is a row of the repository index, or the answer to a push or a rollback.
type modelRow struct {
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	State   string `json:"state,omitempty"`
	Reason  string `json:"reason,omitempty"`
}

func newRemote(ctx context.Context, cmd *cobra.Command) (*remote, error) {
	source, address := "NESO_URL", cmp.Or(os.Getenv("NESO_URL"), defaultURL)
	if given := cmd.Flag("url"); given.Changed {
		source, address = "--url", given.Value.String()
	}
	base, err := parseServerURL(address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	transport, err := credentialTransport(cmd, base)
	if err != nil {
		return nil, err
	}
	// Following a redirect would turn a POST into a GET.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &remote{ctx: ctx, base: base, client: http.Client{Transport: transport, CheckRedirect: stay}}, nil
}

// parseServerURL leaves the address out of its error, as it may hold a password.
func parseServerURL(address string) (*url.URL, error) {
	bare := !strings.Contains(address, "://")
	if bare {
		address = "http://" + address
	}
	base, err := url.Parse(strings.TrimRight(address, "/"))
	if err != nil || base.Hostname() == "" || strings.ContainsAny(address, "?#") || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("expected HOST, HOST:PORT or an http or https URL, such as " + defaultURL)
	}
	if bare && base.Port() == "" {
		base.Host = net.JoinHostPort(base.Hostname(), defaultPort)
	}
	return base, nil
}

func controlPath(model, action string) string {
	return "/v2/repository/models/" + url.PathEscape(model) + "/" + action
}

func (r *remote) index() (rows []modelRow, err error) {
	err = r.post("/v2/repository/index", struct{}{}, &rows)
	return rows, err
}

// modelNamesFrom offers nothing if the server does not answer.
func modelNamesFrom(cmd *cobra.Command, prefix string) (names []string) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	r, err := newRemote(ctx, cmd)
	if err != nil {
		return nil
	}
	rows, _ := r.index()
	for _, row := range rows {
		if strings.HasPrefix(row.Name, prefix) && repository.CheckName(row.Name) == nil {
			names = append(names, row.Name)
		}
	}
	return slices.Compact(names)
}

// checkOwnRoute fails if the server lacks a route that Triton lacks. One that has it
// answers a GET with 405, and so nothing is sent in vain.
func (r *remote) checkOwnRoute(path, instead string) error {
	err := r.call(http.MethodGet, path, nil, nil)
	switch failure, answered := errors.AsType[*statusError](err); {
	case answered && failure.status == http.StatusMethodNotAllowed:
		return nil
	case answered && (failure.status == http.StatusNotFound || failure.status == http.StatusBadRequest):
		return fmt.Errorf("the server at %s does not have this call, which is Neso's own; if it is Triton, %s", r.base.Redacted(), instead)
	default:
		return err
	}
}

func (r *remote) post(path string, request, answer any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return r.call(http.MethodPost, path, bytes.NewReader(body), answer)
}

// A statusError is an answer other than 200.
type statusError struct {
	status  int
	message string
}

func (e *statusError) Error() string { return e.message }

// call decodes the answer's JSON, unless answer is nil. It sets no deadline, as a
// load may take any time.
func (r *remote) call(method, path string, body io.Reader, answer any) error {
	request, err := http.NewRequestWithContext(r.ctx, method, r.base.String()+path, body)
	if err != nil {
		return err
	}
	response, err := r.client.Do(request)
	if err != nil {
		return r.noAnswer(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerSize))
	if err != nil {
		return r.noAnswer(err)
	}
	var failure struct{ Error string }
	var openAIFailure struct{ Error *chatError }
	switch ok := response.StatusCode == http.StatusOK; {
	case ok && (answer == nil && len(text) == 0 || json.Unmarshal(text, cmp.Or[any](answer, new(any))) == nil):
		return nil
	case response.StatusCode == http.StatusUnauthorized:
		return &statusError{response.StatusCode, r.base.Redacted() + " needs a valid API key; put one in " + clientKeyVariable}
	case !ok && json.Unmarshal(text, &openAIFailure) == nil && openAIFailure.Error != nil:
		return &statusError{response.StatusCode, openAIFailure.Error.Message}
	case !ok && json.Unmarshal(text, &failure) == nil && failure.Error != "":
		return &statusError{response.StatusCode, failure.Error}
	default:
		return &statusError{response.StatusCode, fmt.Sprintf("%s answered %s with %s, as no inference server would; check --url",
			r.base.Redacted(), response.Status, infer.Quote(string(text)))}
	}
}

func (r *remote) noAnswer(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch network, ok := errors.AsType[*net.OpError](err); {
	case r.ctx.Err() != nil:
		return errors.New("interrupted; 'neso model list' shows whether the server went on")
	case untrusted:
		return fmt.Errorf("cannot trust %s (%w); use a name that its certificate has, and give its authority with --ssl-https-ca-certificates-file", r.base.Redacted(), err)
	case ok && network.Op == "remote error":
		return fmt.Errorf("%s refused the connection (%w); give a certificate that it trusts with --ssl-https-client-certificate-file", r.base.Redacted(), network.Err)
	case ok && network.Op == "dial":
		return fmt.Errorf("no server at %s (%w); start one with 'neso serve', or name yours with --url or NESO_URL", r.base.Redacted(), network.Err)
	default:
		return fmt.Errorf("no answer from %s (%w); check that the server is running, and that this is its HTTP port and not its gRPC port", r.base.Redacted(), err)
	}
}
