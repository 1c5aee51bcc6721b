package bucket

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"strings"

	"gocloud.dev/blob"
	"gocloud.dev/blob/driver"
	"gocloud.dev/gcerrors"
)

// A dialect is a store's way to ask for two things over HTTP.
type dialect interface {
	page(ctx context.Context, prefix, token string, size int) (objects []Object, next string, err error)
	// get asks for a range, in the form of the header, of one version of an object.
	get(ctx context.Context, o Object, byteRange string) (*http.Response, error)
	advice(*statusError) string
}

// rest is a gocloud.dev driver that can list and read. It is its own service.
type rest struct {
	driver.Bucket // nil: this package calls nothing else
	dialect
}

func (b *Bucket) speak(d dialect) {
	r := rest{dialect: d}
	b.blobs, b.service = blob.NewBucket(r), r
}

func (rest) ErrorCode(error) gcerrors.ErrorCode { return gcerrors.Unknown }
func (rest) Close() error                       { return nil }

func (r rest) ListPaged(ctx context.Context, opts *driver.ListOptions) (*driver.ListPage, error) {
	objects, next, err := r.page(ctx, opts.Prefix, string(opts.PageToken), opts.PageSize)
	if err != nil {
		return nil, err
	}
	page := &driver.ListPage{NextPageToken: []byte(next)}
	for _, o := range objects {
		page.Objects = append(page.Objects, &driver.ListObject{Key: o.Key, Size: o.Size, AsFunc: exposing(o)})
	}
	return page, nil
}

func (r rest) NewRangeReader(ctx context.Context, _ string, offset, length int64, opts *driver.ReaderOptions) (driver.Reader, error) {
	var wanted Object
	if err := opts.BeforeRead(exposing(&wanted)); err != nil {
		return nil, err
	}
	response, err := r.get(ctx, wanted, fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusPartialContent && offset > 0 {
		response.Body.Close()
		return nil, errNoRange
	}
	return restReader{response.Body, wanted.Size}, nil
}

// exposing is the driver's side of gocloud.dev's As.
func exposing[T any](value T) func(any) bool {
	return func(target any) bool {
		to, ok := target.(*T)
		if ok {
			*to = value
		}
		return ok
	}
}

type restReader struct {
	io.ReadCloser
	size int64
}

func (r restReader) Attributes() *driver.ReaderAttributes {
	return &driver.ReaderAttributes{Size: r.size}
}
func (restReader) As(any) bool { return false }

func (rest) describe(item *blob.ListObject) (o Object) {
	item.As(&o)
	return o
}

func (rest) before(_ context.Context, o *Object) func(func(any) bool) error {
	return func(as func(any) bool) error {
		var wanted *Object
		if o != nil && as(&wanted) {
			*wanted = *o
		}
		return nil
	}
}

func (rest) verify(_ context.Context, o Object, contents io.ReaderAt) error {
	return verifyChecksum(o, contents)
}

// send turns any answer but a success into a statusError.
func send(client *http.Client, request *http.Request) (*http.Response, error) {
	response, err := client.Do(request)
	if err != nil || response.StatusCode < 300 {
		return response, err
	}
	response.Body.Close()
	return nil, &statusError{status: response.StatusCode, code: response.Header.Get("X-Ms-Error-Code"), header: response.Header}
}

// checksum is an Object's, from base64.
func checksum(kind, encoded string) string {
	sum, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(sum) == 0 {
		return ""
	}
	return kind + ":" + hex.EncodeToString(sum)
}

// serverFrom reads a variable's HOST:PORT or URL.
func serverFrom(variable, value string) (string, error) {
	rest, protocol := cutProtocol(strings.TrimRight(value, "/"))
	if host, _, _ := strings.Cut(rest, "/"); !validHost().MatchString(host) || strings.ContainsAny(rest, "?#% ") {
		return "", fmt.Errorf("%s is not of the form [https://]HOST[:PORT][/PATH]", variable)
	}
	if protocol == "" {
		protocol = "http://"
	}
	return protocol + rest, nil
}
