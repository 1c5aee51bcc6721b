package cli

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
)

// tlsFiles are a client's TLS settings, with curl's meanings. The zero value trusts the system's
// authorities, and presents no certificate.
type tlsFiles struct {
	roots, certificate, key      string
	certificateFormat, keyFormat string // PEM unless DER
	anySigner, anyHost           bool
}

func (f tlsFiles) config(host string) (*tls.Config, error) {
	config := &tls.Config{}
	if f.roots != "" {
		bundle, err := os.ReadFile(f.roots)
		if err != nil {
			return nil, fmt.Errorf("reading the authorities to trust: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(bundle) {
			return nil, fmt.Errorf("%s holds no certificate in PEM format", f.roots)
		}
	}
	if f.certificate != "" || f.key != "" {
		pair, err := f.keyPair()
		if err != nil {
			return nil, fmt.Errorf("reading the client's certificate and key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if f.anySigner || f.anyHost {
		// Go skips both checks or neither, so the one that is still wanted is made here.
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error { return f.verify(state.PeerCertificates, host, config.RootCAs) }
	}
	return config, nil
}

// verify takes the chain of a completed handshake, which is never empty.
func (f tlsFiles) verify(chain []*x509.Certificate, host string, roots *x509.CertPool) error {
	if !f.anyHost {
		if err := chain[0].VerifyHostname(host); err != nil {
			return err
		}
	}
	if f.anySigner {
		return nil
	}
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(options)
	return err
}

func (f tlsFiles) keyPair() (tls.Certificate, error) {
	if f.certificate == "" {
		return tls.Certificate{}, errors.New("there is a key, but no certificate to go with it")
	}
	certificate, err := readAsPEM(f.certificate, f.certificateFormat, "CERTIFICATE")
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := readAsPEM(cmp.Or(f.key, f.certificate), f.keyFormat, "PRIVATE KEY")
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(certificate, key)
}

func readAsPEM(path, format, kind string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if format == "DER" {
		content = pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content})
	}
	return content, err
}
