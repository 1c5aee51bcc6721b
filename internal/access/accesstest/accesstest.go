// Package accesstest makes keys and certificates for tests.
package accesstest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"neso/internal/access"
)

// Key returns the key that has only the named right among Keys.
func Key(right string) string { return "a-test-key-to-" + right }

// Keys returns one key for each right.
func Keys(tb testing.TB) *access.Keys {
	tb.Helper()
	keys, err := access.OpenKeys("", Key("infer")+" infer;"+Key("read")+" read;"+Key("control")+" control", slog.Default())
	check(tb, err)
	return keys
}

// An Identity is a self-signed certificate for 127.0.0.1, good for a server, a client and an authority.
type Identity struct {
	Certificate, Key []byte // in PEM format
	Pair             tls.Certificate
}

// NewIdentity makes one with the given common name.
func NewIdentity(tb testing.TB, name string) Identity {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(tb, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true,
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(tb, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	check(tb, err)
	i := Identity{
		Certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		Key:         pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
	}
	i.Pair, err = tls.X509KeyPair(i.Certificate, i.Key)
	check(tb, err)
	return i
}

// Write puts the identity in dir as Kubernetes names its files, as its own authority for clients.
func (i Identity) Write(tb testing.TB, dir string) access.TLSFiles {
	tb.Helper()
	files := access.TLSFiles{Certificate: filepath.Join(dir, "tls.crt"), Key: filepath.Join(dir, "tls.key"), ClientCA: filepath.Join(dir, "ca.crt")}
	check(tb, os.MkdirAll(dir, 0o700))
	check(tb, os.WriteFile(files.Certificate, i.Certificate, 0o600))
	check(tb, os.WriteFile(files.Key, i.Key, 0o600))
	check(tb, os.WriteFile(files.ClientCA, i.Certificate, 0o600))
	return files
}

// Client returns the config of a client that trusts the identity and presents it.
func (i Identity) Client() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(i.Pair.Leaf)
	return &tls.Config{RootCAs: roots, ServerName: "127.0.0.1", Certificates: []tls.Certificate{i.Pair}}
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
