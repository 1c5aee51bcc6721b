package bucket

import (
	"context"
	"encoding/xml"
	"maps"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	azureAPIVersion       = "2021-12-02"
	azureEndpointVariable = "AZURE_STORAGE_BLOB_ENDPOINT"
)

// azure speaks the REST API of Azure Blob Storage.
type azure struct {
	client    *http.Client
	container url.URL
	authorize func(*http.Request) error // nil for a public container
}

func (b *Bucket) openAzure(location string) (err error) {
	account, domain, _ := strings.Cut(b.Account, ".")
	if domain == "" {
		domain = "blob.core.windows.net"
	}
	server := "https://" + account + "." + domain
	if given := os.Getenv(azureEndpointVariable); given != "" {
		if b.Server, err = serverFrom(azureEndpointVariable, given); err != nil {
			return err
		}
		server = b.Server
	}
	container, err := url.Parse(server + "/" + b.Bucket)
	if err != nil {
		return err
	}
	authorize, err := azureAuthorizer(location, account)
	if err != nil {
		return err
	}
	b.speak(&azure{newClient(), *container, authorize})
	return nil
}

func (a *azure) page(ctx context.Context, prefix, token string, size int) ([]Object, string, error) {
	query := url.Values{"restype": {"container"}, "comp": {"list"}, "include": {"metadata"}, "prefix": {prefix}, "marker": {token}, "maxresults": {strconv.Itoa(size)}}
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
	target := a.container
	target.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	response, err := a.ask(ctx, target, http.Header{})
	if err != nil {
		return nil, "", err
	}
	defer response.Body.Close()
	var page struct {
		XMLName    xml.Name `xml:"EnumerationResults"`
		NextMarker string
		Blobs      []struct {
			Name struct {
				Text    string `xml:",chardata"`
				Encoded bool   `xml:",attr"` // if it has a character that XML cannot hold
			}
			Size     int64  `xml:"Properties>Content-Length"`
			ETag     string `xml:"Properties>Etag"`
			MD5      string `xml:"Properties>Content-MD5"`
			IsFolder string `xml:"Metadata>hdi_isfolder"` // in an account with a hierarchical namespace
		} `xml:"Blobs>Blob"`
	}
	if err := xml.NewDecoder(response.Body).Decode(&page); err != nil {
		return nil, "", err
	}
	objects := make([]Object, len(page.Blobs))
	for i, item := range page.Blobs {
		key := item.Name.Text
		if decoded, err := url.PathUnescape(key); item.Name.Encoded && err == nil {
			key = decoded
		}
		if strings.EqualFold(item.IsFolder, "true") {
			key = strings.TrimSuffix(key, "/") + "/"
		}
		objects[i] = Object{Key: key, Size: item.Size, Version: strings.Trim(item.ETag, `"`), Checksum: checksum("md5", item.MD5)}
	}
	return objects, page.NextMarker, nil
}

func (a *azure) get(ctx context.Context, o Object, byteRange string) (*http.Response, error) {
	target := a.container
	target.Path += "/" + o.Key
	return a.ask(ctx, target, http.Header{"X-Ms-Range": {byteRange}, "If-Match": {`"` + o.Version + `"`}})
}

func (a *azure) ask(ctx context.Context, target url.URL, header http.Header) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	header.Set("X-Ms-Version", azureAPIVersion)
	header.Set("X-Ms-Date", time.Now().UTC().Format(http.TimeFormat))
	if a.authorize != nil {
		if err := a.authorize(request); err != nil {
			return nil, err
		}
	}
	return send(a.client, request)
}

func (a *azure) advice(*statusError) string {
	if a.authorize == nil {
		return "no credentials were given, so set AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN or AZURE_STORAGE_AUTH_TYPE"
	}
	return "check the account and its credentials, which must allow listing and reading, as the role Storage Blob Data Reader does"
}
