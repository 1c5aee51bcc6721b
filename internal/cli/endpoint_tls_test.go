package cli

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
)

func TestTLSChecksAreWaivedOneAtATime(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()

	// The server's own certificate does for the client too.
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	write := func(content []byte) string {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	roots := write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	pemKey := write(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	der := tlsFiles{roots: roots, certificate: write(server.Certificate().Raw), key: write(key), certificateFormat: "DER", keyFormat: "DER"}
	with := func(f tlsFiles) tlsFiles {
		f.certificate, f.key = roots, pemKey
		return f
	}

	const right, wrong = "127.0.0.1", "other.test"
	for name, c := range map[string]struct {
		files tlsFiles
		host  string
		ok    bool
	}{
		"trusted":                  {with(tlsFiles{roots: roots}), right, true},
		"DER":                      {der, right, true},
		"no client certificate":    {tlsFiles{roots: roots}, right, false},
		"unknown signer":           {with(tlsFiles{}), right, false},
		"another host":             {with(tlsFiles{roots: roots}), wrong, false},
		"any signer":               {with(tlsFiles{anySigner: true}), right, true},
		"any signer, another host": {with(tlsFiles{anySigner: true}), wrong, false},
		"any host":                 {with(tlsFiles{roots: roots, anyHost: true}), wrong, true},
		"any host, unknown signer": {with(tlsFiles{anyHost: true}), wrong, false},
		"any host, and any signer": {with(tlsFiles{anyHost: true, anySigner: true}), wrong, true},
	} {
		config, err := c.files.config(c.host)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		config.ServerName = c.host
		client := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
		response, err := client.Get(server.URL)
		if err == nil {
			response.Body.Close()
		}
		if (err == nil) != c.ok {
			t.Errorf("%s: got error %v", name, err)
		}
	}
}
