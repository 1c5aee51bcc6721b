package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"neso/internal/infer"
)

const (
	defaultEndpoint = "https://huggingface.co"
	defaultPatience = 30 * time.Second
	maxRedirects    = 10
)

// A Client talks to one hub.
type Client struct {
	endpoint *url.URL
	// tokenSource names where token came from, for errors.
	token, tokenSource string
	// patience is the longest silence on a connection.
	patience  time.Duration
	transport http.RoundTripper
}

// NewClient reads the variables that the hub's own tools read.
func NewClient(getenv func(string) string) (*Client, error) {
	if slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(getenv("HF_HUB_OFFLINE"))) {
		return nil, errors.New("HF_HUB_OFFLINE forbids downloads; unset it")
	}
	// With HTTP/1.1 each file has its own connection, and a stalled one is not used again.
	c := &Client{patience: defaultPatience, transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DialContext: new(net.Dialer).DialContext}}
	address := strings.TrimRight(cmp.Or(getenv("HF_ENDPOINT"), defaultEndpoint), "/")
	var err error
	if c.endpoint, err = url.Parse(address); err != nil || c.endpoint.Hostname() == "" || strings.ContainsAny(address, "?#") ||
		c.endpoint.Scheme != "http" && c.endpoint.Scheme != "https" {
		return nil, errors.New("HF_ENDPOINT: expected an http or https URL, such as " + defaultEndpoint)
	}
	if text := getenv("HF_HUB_DOWNLOAD_TIMEOUT"); text != "" {
		seconds, err := strconv.ParseFloat(text, 64)
		if valid := err == nil && seconds > 0; !valid {
			return nil, fmt.Errorf("HF_HUB_DOWNLOAD_TIMEOUT: expected a number of seconds, not %s", infer.Quote(text))
		}
		c.patience = time.Duration(min(seconds, 1e9) * float64(time.Second))
	}
	if c.token, c.tokenSource, err = findToken(getenv); err != nil {
		return nil, err
	}
	if strings.ContainsFunc(c.token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, fmt.Errorf("the token in %s has characters that no token has; copy it again", c.tokenSource)
	}
	return c, nil
}

func findToken(getenv func(string) string) (token, source string, err error) {
	for _, name := range []string{"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"} {
		if token := strings.TrimSpace(getenv(name)); token != "" {
			return token, name, nil
		}
	}
	var path string
	for _, place := range [][2]string{
		{"HF_TOKEN_PATH", ""}, {"HF_HOME", "token"}, {"XDG_CACHE_HOME", "huggingface/token"}, {"HOME", ".cache/huggingface/token"},
	} {
		if base := getenv(place[0]); base != "" {
			path = filepath.Join(base, place[1])
			break
		}
	}
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", "", fmt.Errorf("the hub's token file: %w; make it readable, or set HF_TOKEN", err)
	}
	return strings.TrimSpace(string(text)), path, nil
}

// isHub compares the whole origin. net/http would also trust subdomains and other ports.
func (c *Client) isHub(u *url.URL) bool {
	return u.Scheme == c.endpoint.Scheme && strings.EqualFold(u.Host, c.endpoint.Host)
}

// authorizing adds the token to each request that goes to the hub, redirected or not.
type authorizing struct{ *Client }

func (a authorizing) RoundTrip(request *http.Request) (*http.Response, error) {
	if a.token != "" && a.isHub(request.URL) {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+a.token)
	}
	return a.transport.RoundTrip(request)
}

func checkRedirect(next *http.Request, via []*http.Request) error {
	switch {
	case len(via) >= maxRedirects:
		return errors.New("the hub redirects in a circle")
	case via[0].URL.Scheme == "https" && next.URL.Scheme != "https":
		return fmt.Errorf("the hub redirects to %s without TLS", infer.Quote(next.URL.Host))
	default:
		return nil
	}
}

// get makes one attempt, and hands read the answer from offset on. The answer's status is
// 200 or 206. Failures of the network, in its body too, are transient.
func (c *Client) get(ctx context.Context, address string, offset int64, read func(*http.Response) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return errors.New("the hub gave an address that is not valid")
	}
	request.Header.Set("User-Agent", "neso")
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	watchdog := time.AfterFunc(c.patience, func() { cancel(stall(c.patience)) })
	defer watchdog.Stop()
	response, err := (&http.Client{Transport: authorizing{c}, CheckRedirect: checkRedirect}).Do(request)
	if err != nil {
		if response != nil { // checkRedirect refused
			return errors.Unwrap(err)
		}
		return c.unreachable(ctx, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusPartialContent {
		return c.refusal(response)
	}
	watchdog.Stop()
	response.Body = watchedBody{response.Body, watchdog, c.patience, func(err error) error { return c.unreachable(ctx, err) }}
	return read(response)
}

// A watchedBody runs the watchdog only while it waits, so a slow disk is not a stall.
type watchedBody struct {
	io.ReadCloser
	watchdog *time.Timer
	patience time.Duration
	explain  func(error) error
}

func (b watchedBody) Read(p []byte) (int, error) {
	b.watchdog.Reset(b.patience)
	n, err := b.ReadCloser.Read(p)
	b.watchdog.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.explain(err)
	}
	return n, err
}
