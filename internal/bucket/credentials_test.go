package bucket

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"neso/internal/bucket/buckettest"
)

// isolate leaves the libraries nothing of this machine's to find, and no metadata server to ask.
func isolate(t *testing.T) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") || strings.HasPrefix(name, "AZURE_") || name == credentialsVariable {
			t.Setenv(name, "")
			os.Unsetenv(name)
		}
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
}

func setFile(t *testing.T, variable, contents string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(contents), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv(variable, path)
	return path
}

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

func TestS3Credentials(t *testing.T) {
	isolate(t)
	signatures := make(chan string, 1)
	host := serve(t, func(w http.ResponseWriter, r *http.Request) {
		signatures <- r.Header.Get("Authorization") + " " + r.Header.Get("X-Amz-Security-Token")
		fmt.Fprint(w, "<ListBucketResult><Name>b</Name></ListBucketResult>")
	}).Listener.Addr().String()
	check := func(bucket string, want ...string) {
		t.Helper()
		if _, err := open(t, "s3://"+host+"/"+bucket).List(t.Context(), ""); err != nil {
			t.Fatal(err)
		}
		got := <-signatures
		for _, part := range want {
			if !strings.Contains(got, part) {
				t.Errorf("%s: signed with %q, want %q in it", bucket, got, part)
			}
		}
		if len(want) == 0 && got != " " {
			t.Errorf("%s: signed with %q, and there are no credentials", bucket, got)
		}
	}
	check("public")
	setFile(t, "AWS_SHARED_CREDENTIALS_FILE", "[team]\naws_access_key_id = PROFILE\naws_secret_access_key = x\n")
	t.Setenv("AWS_PROFILE", "team")
	check("b", "=PROFILE/", "/us-east-1/")
	t.Setenv("AWS_ACCESS_KEY_ID", "ENV")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "x")
	t.Setenv("AWS_SESSION_TOKEN", "session")
	t.Setenv("AWS_DEFAULT_REGION", "eu-west-1")
	check("b", "=ENV/", "/eu-west-1/", " session")
	setFile(t, credentialsVariable, strings.ReplaceAll(`{"gs": {"": "unused"}, "s3": {
		"s3://HOST/a": {"key_id": "SHORT", "secret_key": "x", "region": "", "session_token": "", "profile": ""},
		"s3://HOST/a/deep": {"key_id": "LONG", "secret_key": "x", "region": "ap-south-1"},
		"s3://HOST/p/": {"profile": "team"}}}`, "HOST", host))
	check("a/x", "=SHORT/", "/eu-west-1/")
	check("a/deep/x", "=LONG/", "/ap-south-1/")
	check("p", "=PROFILE/")
	check("b", "=ENV/")
}

func TestS3Checksums(t *testing.T) {
	// The ETags are md5sum's: of "abc", and of the binary sums of "ab" and "c".
	const plain, inParts = "900150983cd24fb0d6963f7d28e17f72", "d833159094d1d7ad96ffcc78414e3682-2"
	for name, c := range map[string]struct {
		etag, encryption string
		bodies           []string
		want             error
	}{
		"plain":                 {etag: plain, bodies: []string{"abc"}},
		"plain, damaged once":   {etag: plain, bodies: []string{"abX", "abc"}},
		"in parts":              {etag: inParts, bodies: []string{"abc"}},
		"in parts, damaged":     {etag: inParts, bodies: []string{"abX", "aXc"}, want: ErrCorrupt},
		"encrypted":             {etag: strings.Repeat("0", 32), encryption: "aws:kms", bodies: []string{"abc"}},
		"an ETag that's no MD5": {etag: strings.Repeat("0", 32), bodies: []string{"abc", "abc"}},
	} {
		t.Run(name, func(t *testing.T) {
			isolate(t)
			t.Setenv("AWS_ACCESS_KEY_ID", "id")
			t.Setenv("AWS_SECRET_ACCESS_KEY", "x")
			bodies := make(chan string, len(c.bodies))
			for _, body := range c.bodies {
				bodies <- body
			}
			close(bodies)
			server := serve(t, func(w http.ResponseWriter, r *http.Request) {
				switch {
				case r.URL.Query().Has("list-type"):
					fmt.Fprintf(w, `<ListBucketResult><Contents><Key>f</Key><Size>3</Size><ETag>"%s"</ETag><LastModified>2020-01-01T00:00:00Z</LastModified></Contents></ListBucketResult>`, c.etag)
				case r.Header.Get("If-Match") != `"`+c.etag+`"`:
					w.WriteHeader(http.StatusPreconditionFailed)
				case r.Method == http.MethodHead:
					w.Header().Set("Content-Length", "2")
					w.Header().Set("X-Amz-Server-Side-Encryption", c.encryption)
				default:
					fmt.Fprint(w, <-bodies)
				}
			})
			got, err := downloadFirst(t, open(t, "s3://"+server.URL+"/b"))
			if !errors.Is(err, c.want) || err == nil && got != "abc" || len(bodies) > 0 {
				t.Errorf("got %q, %v, with %d reads to go", got, err, len(bodies))
			}
		})
	}
}

func TestS3NamesTheRegion(t *testing.T) {
	isolate(t)
	server := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Amz-Bucket-Region", "eu-north-1")
		w.WriteHeader(http.StatusMovedPermanently)
	})
	if _, err := open(t, "s3://"+server.URL+"/b").List(t.Context(), ""); !strings.Contains(fmt.Sprint(err), "'eu-north-1', so set AWS_DEFAULT_REGION") {
		t.Errorf("got %v", err)
	}
}

func TestGoogleServiceAccount(t *testing.T) {
	store := buckettest.Start(t)
	store.Put("f", "abc")
	store.Intercept(func(w http.ResponseWriter, r *http.Request, _ string) bool {
		switch {
		case r.URL.Path == "/token" && r.FormValue("assertion") != "":
			fmt.Fprint(w, `{"access_token": "granted", "token_type": "Bearer", "expires_in": 3600}`)
		case r.Header.Get("Authorization") != "Bearer granted":
			w.WriteHeader(http.StatusUnauthorized)
		default:
			return false
		}
		return true
	})
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	if err != nil {
		t.Fatal(err)
	}
	account, _ := json.Marshal(map[string]string{
		"type": "service_account", "client_email": "a@example.com", "token_uri": store.Server.URL + "/token",
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
	})
	check := func() {
		t.Helper()
		if got, err := downloadFirst(t, open(t, buckettest.URL)); err != nil || got != "abc" {
			t.Errorf("got %q, %v", got, err)
		}
	}
	path := setFile(t, "GOOGLE_APPLICATION_CREDENTIALS", string(account))
	check()
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", "")
	setFile(t, credentialsVariable, fmt.Sprintf(`{"gs": {"": "missing", "gs://test": %q}}`, path))
	check()
}

func TestAzureManagedIdentity(t *testing.T) {
	isolate(t)
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/identity" && r.FormValue("client_id") == "ours":
			fmt.Fprint(w, `{"access_token": "granted", "token_type": "Bearer", "expires_on": "4102444800", "resource": "https://storage.azure.com"}`)
		case r.Header.Get("Authorization") == "Bearer granted":
			fmt.Fprint(w, "<EnumerationResults><Blobs><Blob><Name>m/1</Name><Metadata><hdi_isfolder>true</hdi_isfolder></Metadata></Blob></Blobs></EnumerationResults>")
		default:
			w.WriteHeader(http.StatusForbidden)
		}
	})
	// With these two, as on App Service, the library asks nothing of the machine's metadata address.
	t.Setenv("IDENTITY_ENDPOINT", server.URL+"/identity")
	t.Setenv("IDENTITY_HEADER", "x")
	t.Setenv(azureEndpointVariable, server.URL)
	t.Setenv("AZURE_STORAGE_AUTH_TYPE", "managed_identity")
	t.Setenv("AZURE_STORAGE_CLIENT_ID", "ours")
	if objects, err := open(t, "as://account/c").List(t.Context(), ""); err != nil || len(objects) != 1 || objects[0].Key != "m/1/" {
		t.Errorf("got %v, %v", objects, err)
	}
}

func TestErrorsHoldNoSecret(t *testing.T) {
	isolate(t)
	server := serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	t.Setenv(azureEndpointVariable, server.URL)
	t.Setenv("AZURE_STORAGE_SAS_TOKEN", "?sv=1&sig=SECRET")
	if _, err := open(t, "as://account/c").List(t.Context(), ""); !errors.Is(err, ErrOutage) || strings.Contains(err.Error(), "SECRET") {
		t.Errorf("got %v", err)
	}
	for file, want := range map[string]string{
		`{"as": {"": {"account_key": SECRET}}}`:      "is not JSON at byte 29",
		`{"as": {"": {"account_key": "SECRET!"}}}`:   "is not base64",
		`{"as": {"": {"acount_key": "SECRET"}}}`:     `unknown field "acount_key"`,
		`{"as": {"": "SECRET"}}`:                     "wrong type",
		`{"as": {"": {"auth_type": "msi"}}}`:         "expected key, managed_identity or default",
		`{"azure": {"": {"account_key": "SECRET"}}}`: "the sections are s3, gs and as",
	} {
		setFile(t, credentialsVariable, file)
		if _, err := Open(t.Context(), "as://account/c"); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: got %v, want %q", file, err, want)
		}
	}
}
