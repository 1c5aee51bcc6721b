package bucket

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"sync"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"

	"neso/internal/infer"
)

const (
	gcsServer           = "https://storage.googleapis.com"
	gcsScope            = "https://www.googleapis.com/auth/devstorage.read_only"
	gcsEmulatorVariable = "STORAGE_EMULATOR_HOST"
)

// gcs speaks Google Cloud Storage's JSON API.
type gcs struct {
	client  *http.Client
	objects string // the URL of the bucket's collection
	// tokens returns nil if there are no credentials, as a public bucket needs none.
	tokens func() oauth2.TokenSource
}

func (b *Bucket) openGCS(ctx context.Context, location string) (err error) {
	if emulator := os.Getenv(gcsEmulatorVariable); emulator != "" {
		if b.Server, err = serverFrom(gcsEmulatorVariable, emulator); err != nil {
			return err
		}
	}
	var keyFile string
	if _, err := credentialsFor(location, &keyFile); err != nil {
		return err
	}
	// A token source keeps its context, and takes none from a request.
	ctx = context.WithValue(context.WithoutCancel(ctx), oauth2.HTTPClient, &http.Client{Timeout: usualPatience.silence})
	var tokens oauth2.TokenSource
	if keyFile = cmp.Or(keyFile, os.Getenv("GOOGLE_APPLICATION_CREDENTIALS")); keyFile != "" {
		if tokens, err = tokensFromFile(ctx, keyFile); err != nil {
			return err
		}
	}
	b.speak(&gcs{
		client: newClient(), objects: cmp.Or(b.Server, gcsServer) + "/storage/v1/b/" + b.Bucket + "/o",
		tokens: sync.OnceValue(func() oauth2.TokenSource {
			if tokens == nil && b.Server == "" {
				// gcloud's login, and then the machine's account.
				if found, err := google.FindDefaultCredentials(ctx, gcsScope); err == nil {
					return found.TokenSource
				}
			}
			return tokens
		}),
	})
	return nil
}

func tokensFromFile(ctx context.Context, path string) (oauth2.TokenSource, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read Google's credentials: %w", err)
	}
	var file struct{ Type google.CredentialsType }
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, fmt.Errorf("the credentials file %s %s; give a key file from Google Cloud", infer.Quote(path), whyNotJSON(err))
	}
	scope := gcsScope
	if file.Type != google.ServiceAccount {
		scope = "https://www.googleapis.com/auth/cloud-platform" // the exchange of another party's token needs it
	}
	found, err := google.CredentialsFromJSONWithType(ctx, data, file.Type, scope)
	if err != nil {
		return nil, fmt.Errorf("the credentials file %s: %w", infer.Quote(path), err)
	}
	return found.TokenSource, nil
}

func (g *gcs) page(ctx context.Context, prefix, token string, size int) ([]Object, string, error) {
	query := url.Values{
		"prefix": {prefix}, "maxResults": {strconv.Itoa(size)},
		"fields": {"kind,nextPageToken,items(name,size,generation,crc32c,contentEncoding)"},
	}
	if token != "" {
		query.Set("pageToken", token)
	}
	response, err := g.ask(ctx, "?"+query.Encode(), http.Header{})
	if err != nil {
		return nil, "", err
	}
	defer response.Body.Close()
	var page struct {
		Kind, NextPageToken string
		Items               []struct {
			Name, Generation, CRC32C, ContentEncoding string
			Size                                      int64 `json:",string"`
		}
	}
	if err := json.NewDecoder(response.Body).Decode(&page); err != nil {
		return nil, "", err
	}
	if page.Kind != "storage#objects" {
		return nil, "", errNoListing
	}
	objects := make([]Object, len(page.Items))
	for i, item := range page.Items {
		objects[i] = Object{Key: item.Name, Size: item.Size, Version: item.Generation, Checksum: checksum("crc32c", item.CRC32C), Gzip: item.ContentEncoding == "gzip"}
	}
	return objects, page.NextPageToken, nil
}

func (g *gcs) get(ctx context.Context, o Object, byteRange string) (*http.Response, error) {
	// Unless gzip is accepted, Google expands such an object, and ignores the range.
	return g.ask(ctx, "/"+url.PathEscape(o.Key)+"?alt=media&generation="+url.QueryEscape(o.Version),
		http.Header{"Range": {byteRange}, "Accept-Encoding": {"gzip"}})
}

func (g *gcs) ask(ctx context.Context, suffix string, header http.Header) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, g.objects+suffix, nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	if tokens := g.tokens(); tokens != nil {
		token, err := tokens.Token()
		if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
			return nil, &statusError{status: refused.Response.StatusCode, code: tokenRequest}
		} else if err != nil {
			return nil, err
		}
		token.SetAuthHeader(request)
	}
	return send(g.client, request)
}

func (g *gcs) advice(*statusError) string {
	if g.tokens() == nil {
		return "no credentials were found, so set GOOGLE_APPLICATION_CREDENTIALS, or attach a service account"
	}
	return "check the credentials, and that they have the role Storage Object Viewer"
}
