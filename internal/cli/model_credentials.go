package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/net/http/httpguts"
)

// addCredentialFlags has the names that 'neso perf' takes from perf_analyzer.
func addCredentialFlags(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringArrayP("header", "H", nil, "send `NAME:VALUE` with every request; $"+clientKeyVariable+" is sent as a bearer token")
	flags.String("ssl-https-ca-certificates-file", "", "trust the authorities in `FILE`, and not the system's")
	flags.String("ssl-https-client-certificate-file", "", "present the certificate in `FILE`")
	flags.String("ssl-https-private-key-file", "", "the `FILE` of its key")
}

// credentialTransport reaches base with what cmd's flags and the environment give.
func credentialTransport(cmd *cobra.Command, base *url.URL) (http.RoundTripper, error) {
	value := func(name string) string { return cmd.Flag(name).Value.String() }
	files := tlsFiles{roots: value("ssl-https-ca-certificates-file"), certificate: value("ssl-https-client-certificate-file"), key: value("ssl-https-private-key-file")}
	if base.Scheme != "https" && files != (tlsFiles{}) {
		return nil, fmt.Errorf("there are TLS flags, but %s would be called in plain text; begin the address with https://", base.Host)
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	var err error
	if transport.TLSClientConfig, err = files.config(base.Hostname()); err != nil {
		return nil, err
	}
	e := endpoint{headers: http.Header{}}
	for _, header := range cmd.Flag("header").Value.(interface{ GetSlice() []string }).GetSlice() {
		if err := e.addHeader(header); err != nil {
			return nil, fmt.Errorf("--header: %w", err)
		}
	}
	if key := strings.TrimSpace(os.Getenv(clientKeyVariable)); !httpguts.ValidHeaderFieldValue(key) {
		return nil, errors.New(clientKeyVariable + " has a line break or another character that a header cannot hold")
	} else if key != "" && (base.User != nil || e.headers.Get("Authorization") != "") {
		e.headers.Set("X-Api-Key", cmp.Or(e.headers.Get("X-Api-Key"), key)) // the other header is a proxy's
	} else if key != "" {
		e.headers.Set("Authorization", "Bearer "+key)
	}
	return headerTransport{transport, e.headers}, nil
}

type headerTransport struct {
	next    http.RoundTripper
	headers http.Header
}

func (t headerTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	maps.Copy(request.Header, t.headers)
	return t.next.RoundTrip(request)
}
