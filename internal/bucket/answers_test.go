package bucket

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

// openAt opens a bucket of each scheme at a handler.
func openAt(t *testing.T, scheme string, handler http.HandlerFunc) *Bucket {
	isolate(t)
	server := serve(t, handler)
	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "x")
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "")
	t.Setenv(gcsEmulatorVariable, server.URL)
	t.Setenv(azureEndpointVariable, server.URL)
	return open(t, map[string]string{S3: "s3://" + server.URL + "/b", GCS: "gs://b", Azure: "as://account/b"}[scheme])
}

func TestOnlyAWholeListingIsTaken(t *testing.T) {
	for _, scheme := range []string{S3, GCS, Azure} {
		for _, body := range []string{
			"", "{}", "Down for maintenance", "<html><body>Sign in</body></html>", "<Error><Code>InternalError</Code></Error>",
			`{"kind": "storage#objects", "items": [`, "<EnumerationResults><Blobs>", "<ListBucketResult><Name>b</Name>",
			"<ListBucketResult><Name>b</Name><IsTruncated>true</IsTruncated><NextMarker>m</NextMarker></ListBucketResult>",
		} {
			b := openAt(t, scheme, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
			if _, err := b.List(t.Context(), ""); err == nil {
				t.Errorf("%s: %q was taken for an empty repository", scheme, body)
			}
		}
	}
}

func TestS3ServersThatIgnoreHeaders(t *testing.T) {
	const listed = `"c3fcd3d76192e4007dfb496cca67e13b"` // md5sum's, of the alphabet
	for name, c := range map[string]struct {
		etag string
		want error
	}{
		"Range":    {listed, errNoRange},
		"If-Match": {`"another"`, ErrChanged},
	} {
		got, err := downloadFirst(t, openAt(t, S3, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("list-type") {
				fmt.Fprintf(w, "<ListBucketResult><Contents><Key>f</Key><Size>26</Size><ETag>%s</ETag></Contents></ListBucketResult>", listed)
				return
			}
			w.Header().Set("ETag", c.etag)
			fmt.Fprint(w, alphabet)
		}))
		if !errors.Is(err, c.want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestAzureNamesThatXMLCannotHold(t *testing.T) {
	objects, err := openAt(t, Azure, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "\ufeff", `<?xml version="1.0" encoding="utf-8"?><EnumerationResults><Blobs>`,
			`<Blob><Name Encoded="true">m%2Fa%EF%BF%BF</Name></Blob><Blob><Name>m/b%2F</Name></Blob></Blobs><NextMarker /></EnumerationResults>`)
	}).List(t.Context(), "")
	var keys []string
	for _, o := range objects {
		keys = append(keys, o.Key)
	}
	if got := strings.Join(keys, " "); err != nil || got != "m/a\uffff m/b%2F" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestS3KeysThatXMLCannotHold(t *testing.T) {
	objects, err := openAt(t, S3, func(w http.ResponseWriter, r *http.Request) {
		encoding, key := r.FormValue("encoding-type"), "a &#x1;+"
		if encoding == "url" {
			key = "a+%01%2B"
		}
		fmt.Fprintf(w, "<ListBucketResult><EncodingType>%s</EncodingType><Contents><Key>%s</Key></Contents></ListBucketResult>", encoding, key)
	}).List(t.Context(), "")
	if err != nil || len(objects) != 1 || objects[0].Key != "a \x01+" {
		t.Errorf("got %v, %v", objects, err)
	}
}
