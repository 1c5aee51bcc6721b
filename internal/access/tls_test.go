package access_test

import (
	"crypto/tls"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/access"
	"neso/internal/access/accesstest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connects reports whether each side of a handshake accepts the other.
func connects(server, client *tls.Config) bool {
	near, far := net.Pipe()
	// Both ends may be writing when one refuses, and a pipe has no buffer.
	_ = near.SetDeadline(time.Now().Add(time.Millisecond))
	go func() {
		defer far.Close()
		_, _ = tls.Server(far, server).Write([]byte{1})
	}()
	defer near.Close()
	_, err := tls.Client(near, client).Read(make([]byte, 1))
	return err == nil
}

func TestCertificatesFollowTheirFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second := accesstest.NewIdentity(t, "first"), accesstest.NewIdentity(t, "second")
		// Kubernetes' layout: each file is a link through ..data, which is a link that it swaps.
		dir := t.TempDir()
		in := func(name string) string { return filepath.Join(dir, name) }
		first.Write(t, in("..1"))
		check(t, os.Symlink("..1", in("..data")))
		for _, name := range []string{"tls.crt", "tls.key", "ca.crt"} {
			check(t, os.Symlink("..data/"+name, in(name)))
		}
		files := access.TLSFiles{Certificate: in("tls.crt"), Key: in("tls.key"), ClientCA: in("ca.crt")}
		certificates, err := access.OpenCertificates(files, slog.New(slog.DiscardHandler))
		check(t, err)
		go certificates.Watch(t.Context())
		server := certificates.Config()
		wantServing := func(when string, identity, other accesstest.Identity) {
			t.Helper()
			time.Sleep(2 * time.Second)
			stranger, anonymous := identity.Client(), identity.Client()
			stranger.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &other.Pair, nil }
			anonymous.Certificates = nil
			got := []bool{connects(server, identity.Client()), connects(server, stranger), connects(server, anonymous)}
			if !slices.Equal(got, []bool{true, false, false}) {
				t.Errorf("%s: its own client, a stranger and one with no certificate get %v", when, got)
			}
		}
		wantServing("at first", first, second)

		second.Write(t, in("..2"))
		check(t, os.Symlink("..2", in("..next")))
		check(t, os.Rename(in("..next"), in("..data")))
		wantServing("after a swap", second, first)

		check(t, os.WriteFile(files.Certificate, first.Certificate, 0))
		check(t, os.WriteFile(files.ClientCA, first.Certificate, 0))
		wantServing("with a certificate and not its key", second, first)
		check(t, os.WriteFile(files.Certificate, slices.Concat(first.Certificate, second.Certificate[:100]), 0))
		check(t, os.WriteFile(files.Key, first.Key, 0))
		wantServing("with half a chain", second, first)
		check(t, os.WriteFile(files.Certificate, first.Certificate, 0))
		wantServing("once all is written", first, second)
	})
}

func TestBadTLSFilesAreNamed(t *testing.T) {
	identity := accesstest.NewIdentity(t, "server")
	for _, c := range []struct {
		file, content, want string
	}{
		{"tls.crt", string(identity.Pair.Leaf.Raw), "tls.crt holds no certificate in PEM format"},
		{"tls.key", string(accesstest.NewIdentity(t, "other").Key), "tls.key is not the key of the first certificate in"},
		{"tls.key", strings.ReplaceAll(string(identity.Key), "PRIVATE", "ENCRYPTED PRIVATE"), "tls.key has a passphrase"},
		{"ca.crt", "", "ca.crt holds no certificate"},
		{"ca.crt", "\ufeff" + strings.ReplaceAll(string(identity.Certificate), "\n", "\r\n"), ""},
		{"tls.crt", string(identity.Key) + string(identity.Certificate), ""},
	} {
		dir := t.TempDir()
		files := identity.Write(t, dir)
		check(t, os.WriteFile(filepath.Join(dir, c.file), []byte(c.content), 0))
		if _, err := access.OpenCertificates(files, nil); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}
