package bucket

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"time"

	"neso/internal/infer"
)

var (
	// ErrOutage marks a failure that may pass: the store is out of reach, overloaded or broken.
	ErrOutage = errors.New("the store is not answering")
	// ErrChanged says that the store no longer has the version of an object that was listed.
	ErrChanged = errors.New("it was replaced or deleted during the download")
	// ErrCorrupt says that an object does not match its checksum, however often it is read.
	ErrCorrupt = errors.New("it is damaged")

	errNoListing = errors.New("its answer is no listing; check its address, and any proxy in between")
	errNoRange   = fatalError{errors.New("the store sent a whole object where a range was asked for; look at any proxy in between")}
)

// tokenRequest is the code of a statusError that comes from a token service.
const tokenRequest = "to the request for a token"

// patience is for one request.
type patience struct {
	tries   int
	pause   time.Duration // before the second try; it doubles
	silence time.Duration // without a byte, that ends a try
}

var usualPatience = patience{tries: 5, pause: 100 * time.Millisecond, silence: 15 * time.Second}

// A statusError is a store's answer. It leaves out the store's own message, which may repeat the request's signature.
type statusError struct {
	status int
	code   string
	header http.Header
}

func (e *statusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("the store answered %d %s %s", e.status, http.StatusText(e.status), infer.Printable(e.code)))
}

// IsBadRequest reports whether the store found fault with what was asked for, and not with the credentials or the bucket.
func IsBadRequest(err error) bool {
	refusal, ok := errors.AsType[*statusError](err)
	return ok && !mayPass(refusal) && refusal.code != "ExpiredToken" && refusal.code != tokenRequest &&
		(refusal.status == http.StatusBadRequest || refusal.status == http.StatusConflict)
}

// A fatalError is one that no further try would mend.
type fatalError struct{ error }

func (e fatalError) Unwrap() error { return e.error }

// retry runs a request until it succeeds, is refused, or has used up its tries. The request
// calls progress for bytes that it will not need again, which makes the tries start afresh.
func (b *Bucket) retry(ctx context.Context, request func(ctx context.Context, progress func()) error) error {
	for failures := 0; ; {
		try, cancel := context.WithCancel(ctx)
		watchdog := time.AfterFunc(b.patience.silence, cancel)
		err := request(try, func() {
			failures = 0
			watchdog.Reset(b.patience.silence)
		})
		silent := !watchdog.Stop()
		cancel()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case silent:
			// Such tries are slow, so they count for more.
			failures, err = failures+2, fmt.Errorf("it sent nothing for %v", b.patience.silence)
		}
		if err = essence(err); !mayPass(err) {
			return err
		}
		if failures++; failures >= b.patience.tries {
			return fmt.Errorf("%w: %w", ErrOutage, err)
		}
		pause := b.patience.pause << (failures - 1)
		select {
		case <-time.After(pause/2 + rand.N(pause)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// essence drops the libraries' wrappings, and with them the request's URL, which may hold a token.
func essence(err error) error {
	if fatal, ok := errors.AsType[fatalError](err); ok {
		return fatal
	}
	if refusal, ok := errors.AsType[*statusError](err); ok {
		return refusal
	}
	if refusal := s3Status(err); refusal != nil {
		return refusal
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}

func mayPass(err error) bool {
	if refusal, ok := errors.AsType[*statusError](err); ok {
		return refusal.status >= 500 || refusal.status == http.StatusTooManyRequests || refusal.status == http.StatusRequestTimeout || refusal.code == "RequestTimeout"
	}
	_, fatal := errors.AsType[fatalError](err)
	_, ofDisk := errors.AsType[*fs.PathError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return !fatal && !ofDisk && !untrusted
}
