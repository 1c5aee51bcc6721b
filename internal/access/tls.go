package access

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"
)

// TLSFiles name a listener's files, all in PEM format. The zero value means plain text.
type TLSFiles struct {
	// Certificate holds the server's, and then any intermediate ones.
	Certificate, Key string
	// ClientCA, if set, holds the authorities, one of which must have signed each client's certificate.
	ClientCA string
}

// Certificates are what TLSFiles last held that was whole and consistent.
type Certificates struct {
	source
	current atomic.Pointer[tls.Config]
}

// OpenCertificates reads the files.
func OpenCertificates(files TLSFiles, log *slog.Logger) (*Certificates, error) {
	c := &Certificates{}
	c.source = source{what: "TLS files", paths: []string{files.Certificate, files.Key}, log: log, apply: c.configure}
	if files.ClientCA != "" {
		c.paths = append(c.paths, files.ClientCA)
	}
	return c, c.open()
}

// Config gives each new connection the certificates that are then in force.
func (c *Certificates) Config() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return c.current.Load(), nil }}
}

// Watch follows the files until ctx ends.
func (c *Certificates) Watch(ctx context.Context) { c.watch(ctx) }

func (c *Certificates) configure(contents [][]byte) error {
	chain, err := parseCertificates(c.paths[0], contents[0])
	if err != nil {
		return err
	}
	if bytes.Contains(contents[1], []byte("ENCRYPTED PRIVATE KEY")) || bytes.Contains(contents[1], []byte("4,ENCRYPTED")) {
		return fmt.Errorf("%s has a passphrase; 'openssl pkey' writes the key without one", c.paths[1])
	}
	pair, err := tls.X509KeyPair(withoutBOM(contents[0]), withoutBOM(contents[1]))
	if err != nil {
		return fmt.Errorf("%s is not the key of the first certificate in %s: %w", c.paths[1], c.paths[0], err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	if len(contents) > 2 {
		authorities, err := parseCertificates(c.paths[2], contents[2])
		if err != nil {
			return err
		}
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		for _, authority := range authorities {
			config.ClientCAs.AddCert(authority)
		}
		// So that every connection is verified afresh, against the authorities in force.
		config.SessionTicketsDisabled = true
	}
	if expiry := chain[0].NotAfter; time.Now().After(expiry) {
		c.log.Warn("the TLS certificate has expired, so clients will refuse it", "file", c.paths[0], "expiry", expiry)
	}
	c.current.Store(config)
	return nil
}

func withoutBOM(content []byte) []byte { return bytes.TrimPrefix(content, []byte("\ufeff")) }

// parseCertificates refuses a damaged block, which crypto/tls would pass over.
func parseCertificates(path string, content []byte) (certificates []*x509.Certificate, err error) {
	whole := 0
	for block, rest := pem.Decode(withoutBOM(content)); block != nil; block, rest = pem.Decode(rest) {
		if whole++; block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s: certificate %d: %w", path, len(certificates)+1, err)
		}
		certificates = append(certificates, certificate)
	}
	switch {
	case whole != bytes.Count(content, []byte("-----BEGIN")):
		return nil, fmt.Errorf("%s has a PEM block that is damaged or cut short", path)
	case len(certificates) == 0:
		return nil, fmt.Errorf("%s holds no certificate in PEM format; 'openssl x509 -inform DER' converts one", path)
	}
	return certificates, nil
}
