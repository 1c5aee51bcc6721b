// Package bucket lists and downloads the objects in a folder of Amazon S3, Google Cloud
// Storage or Azure Blob Storage. It never writes there, and no error of its holds a secret.
package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"gocloud.dev/blob"
)

// pageSize is the most that S3 gives.
const pageSize = 1000

// An Object is one version of a file.
type Object struct {
	// Key is relative to the location. A folder's marker ends in a slash.
	Key  string
	Size int64
	// Version changes whenever the contents do: an ETag, or a generation.
	Version string
	// Checksum is "md5:HEX" or "crc32c:HEX", if the listing has one.
	Checksum string
	// Gzip is set if the object is stored compressed, to be expanded by its readers.
	Gzip bool
}

// A service is what gocloud.dev's portable interface leaves to each store.
type service interface {
	// describe returns the object with its whole key.
	describe(*blob.ListObject) Object
	// before readies a request. That for an object, which has its whole key, must fail
	// unless the store still has that version.
	before(ctx context.Context, o *Object) func(as func(any) bool) error
	// verify compares a download with the store's checksum, if it has one.
	verify(ctx context.Context, o Object, contents io.ReaderAt) error
	// advice says what to do about a refusal.
	advice(*statusError) string
}

// A Bucket reads one location. It is safe for concurrent use.
type Bucket struct {
	Location
	// Server is where the requests go, if not to the scheme's usual place.
	Server string

	blobs   *blob.Bucket
	service service
	// transfers bounds the ranges that are being read.
	transfers chan struct{}
	partSize  int64
	patience  patience
}

// Open reads the credentials that the environment gives for a URL. It sends no request.
func Open(ctx context.Context, url string) (*Bucket, error) {
	location, err := Parse(url)
	if err != nil {
		return nil, err
	}
	b := &Bucket{Location: location, transfers: make(chan struct{}, maxTransfers), partSize: partSize, patience: usualPatience}
	switch b.Scheme {
	case S3:
		err = b.openS3(ctx, url)
	case GCS:
		err = b.openGCS(ctx, url)
	default:
		err = b.openAzure(url)
	}
	if err != nil {
		return nil, fmt.Errorf("model repository %s: %w", location, err)
	}
	return b, nil
}

// List returns the objects whose keys begin with prefix, from all of the pages.
func (b *Bucket) List(ctx context.Context, prefix string) ([]Object, error) {
	var objects []Object
	for token := blob.FirstPageToken; len(token) > 0; {
		err := b.retry(ctx, func(ctx context.Context, _ func()) error {
			page, next, err := b.blobs.ListPage(ctx, token, pageSize, &blob.ListOptions{Prefix: b.Prefix + prefix, BeforeList: b.service.before(ctx, nil)})
			if err != nil {
				return err
			}
			for _, item := range page {
				o := b.service.describe(item)
				if key, inside := strings.CutPrefix(o.Key, b.Prefix); inside && key != "" {
					o.Key = key
					objects = append(objects, o)
				}
			}
			token = next
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("cannot list %s: %w", b.Location, b.explain(err))
		}
	}
	return objects, nil
}

func (b *Bucket) explain(err error) error {
	if refusal, ok := errors.AsType[*statusError](err); ok && !errors.Is(err, ErrOutage) {
		if refusal.status == http.StatusNotFound {
			return fmt.Errorf("%w; check the name of the bucket or container", err)
		}
		return fmt.Errorf("%w; %s", err, b.service.advice(refusal))
	}
	return err
}

// newClient follows no redirect, which could take a signature elsewhere, and leaves bodies as they are stored.
func newClient() *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	tune(transport)
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

func tune(t *http.Transport) {
	// HTTP/2 would put all the ranges on one connection, and a store limits each connection's speed.
	t.Protocols = new(http.Protocols)
	t.Protocols.SetHTTP1(true)
	if t.TLSClientConfig != nil {
		t.TLSClientConfig.NextProtos = nil
	}
	t.MaxIdleConnsPerHost, t.DisableCompression, t.IdleConnTimeout = maxTransfers, true, time.Minute
}
