package hub

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"neso/internal/infer"
	"neso/internal/lazy"
)

const (
	// maxAttempts counts those in a row that gain nothing.
	maxAttempts = 5
	firstPause  = time.Second
	// maxPause covers one window of the hub's rate limits.
	maxPause = 6 * time.Minute
)

// A transient is a failure that another attempt may not meet.
type transient struct {
	error
	// wait is the pause that the hub asked for.
	wait time.Duration
}

func (t transient) Unwrap() error { return t.error }

// retry calls attempt until it succeeds or fails for good.
func retry(ctx context.Context, say func(string), attempt func() (gained bool, err error)) error {
	for failures := 0; ; {
		gained, err := attempt()
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		passing, ok := errors.AsType[transient](err)
		if !ok {
			return err
		}
		if gained {
			failures = 0
		}
		pause := max(firstPause<<failures, passing.wait)
		if failures++; failures == maxAttempts || pause > maxPause {
			return err
		}
		say(fmt.Sprintf("Trying again in %v: %v", pause, err))
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

type stall time.Duration

func (s stall) Error() string {
	return fmt.Sprintf("nothing arrived for %v; check the network, or raise HF_HUB_DOWNLOAD_TIMEOUT", time.Duration(s))
}

// unreachable words a failure of the network. It leaves out the URL, whose query
// may be a signature.
func (c *Client) unreachable(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); cause != nil {
		return transient{error: cause}
	}
	failure, ok := errors.AsType[*url.Error](err)
	if !ok {
		return transient{error: fmt.Errorf("the connection broke (%w)", err)}
	}
	host := c.endpoint.Host
	if failed, err := url.Parse(failure.URL); err == nil {
		host = cmp.Or(failed.Host, host)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("cannot trust %s (%w); if a proxy signs its certificate, name the proxy's authority in SSL_CERT_FILE", host, failure.Err)
	}
	worded := fmt.Errorf("cannot reach %s (%w); check the network, HTTPS_PROXY and HF_ENDPOINT", host, failure.Err)
	if lookup, ok := errors.AsType[*net.DNSError](err); ok && lookup.IsNotFound {
		return worded
	}
	return transient{error: worded}
}

// refusal words an answer that is not a success.
func (c *Client) refusal(response *http.Response) error {
	status, code := response.StatusCode, response.Header.Get("X-Error-Code")
	answer := c.quote(response)
	switch {
	case status == http.StatusTooManyRequests:
		return transient{fmt.Errorf("the hub limits the rate of requests (%s); wait, or use a token with higher limits", answer), askedPause(response.Header)}
	case status == http.StatusRequestTimeout, status >= http.StatusInternalServerError:
		return transient{fmt.Errorf("the hub answered %s", answer), askedPause(response.Header)}
	case !c.isHub(response.Request.URL):
		// The next attempt asks the hub for a fresh signed address.
		return transient{error: fmt.Errorf("%s, where the hub keeps its files, answered %d", response.Request.URL.Host, status)}
	case code == "GatedRepo":
		return c.gated()
	case code == "RevisionNotFound":
		return errors.New("the repository has no such revision; give a branch, a tag or a commit")
	case code == "EntryNotFound":
		return fmt.Errorf("the hub lists the file but does not have it (%s)", answer)
	case status == http.StatusUnauthorized && c.token != "" && code != "RepoNotFound":
		return fmt.Errorf("the hub refused the token in %s (%s); replace it, or remove it to pull a public model", c.tokenSource, answer)
	case status == http.StatusUnauthorized, status == http.StatusForbidden, status == http.StatusNotFound:
		// The hub does not tell a stranger whether a private repository exists.
		fix := "set HF_TOKEN"
		if c.token != "" {
			fix = "check that the token in " + c.tokenSource + " may read it"
		}
		return fmt.Errorf("%s does not have it, or does not let you read it (%s); check the name and the revision, and if it is private, %s", c.endpoint.Host, answer, fix)
	default:
		return fmt.Errorf("the hub answered %s; check HF_ENDPOINT and any proxy", answer)
	}
}

func (c *Client) gated() error {
	const cause = "the repository is gated; accept its terms on its page on the hub"
	if c.token == "" {
		return errors.New(cause + ", and set HF_TOKEN to a token of that account")
	}
	return fmt.Errorf("%s, and check that the token in %s is of that account and may read gated repositories", cause, c.tokenSource)
}

// quote gives the status and the hub's words, which might repeat the token.
func (c *Client) quote(response *http.Response) string {
	words := response.Header.Get("X-Error-Message")
	if words == "" && !strings.Contains(response.Header.Get("Content-Type"), "html") {
		body, _ := io.ReadAll(io.LimitReader(response.Body, 4<<10)) // the status is enough without it
		words = strings.TrimSpace(string(body))
	}
	if c.token != "" {
		words = strings.ReplaceAll(words, c.token, "***")
	}
	status := fmt.Sprint(response.StatusCode, " ", http.StatusText(response.StatusCode))
	if words == "" {
		return status
	}
	return status + ": " + infer.Quote(words)
}

var rateLimitReset = lazy.Regexp(`\bt=(\d+)`)

func askedPause(header http.Header) time.Duration {
	text := header.Get("Retry-After")
	if at, err := http.ParseTime(text); err == nil {
		return time.Until(at).Round(time.Second)
	}
	// RateLimit comes with every answer, and means a pause only when none remain.
	if limit := header.Get("RateLimit"); text == "" && strings.Contains(limit, "r=0") {
		if match := rateLimitReset().FindStringSubmatch(limit); match != nil {
			text = match[1]
		}
	}
	seconds, _ := strconv.ParseUint(text, 10, 32) // 0 if it does not say
	return time.Duration(seconds) * time.Second
}
