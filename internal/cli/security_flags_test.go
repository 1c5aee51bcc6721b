package cli

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"neso/internal/access"
	"neso/internal/server"
)

func TestWhichProtocolsAreEncrypted(t *testing.T) {
	type byProtocol = map[server.Protocol]access.TLSFiles
	const all, grpc = "--tls-cert=c --tls-key=k ", " --grpc-server-cert=gc --grpc-server-key=gk "
	own := access.TLSFiles{Certificate: "c", Key: "k"}
	for _, c := range []struct {
		line     string
		want     byProtocol
		warnings int
	}{
		{all, byProtocol{"http": own, "grpc": own, "metrics": own}, 0},
		{all + "--tls-except=metrics,grpc", byProtocol{"http": own}, 0},
		{grpc, byProtocol{}, 2},
		{grpc + "--grpc-use-ssl=1 --grpc-root-cert=ga", byProtocol{"grpc": {Certificate: "gc", Key: "gk"}}, 1},
		{grpc + "--grpc-use-ssl-mutual=1 --grpc-root-cert=ga", byProtocol{"grpc": {Certificate: "gc", Key: "gk", ClientCA: "ga"}}, 0},
		{all + "--tls-except=http,metrics --tls-client-ca=a --grpc-use-ssl=1" + grpc, byProtocol{"grpc": {Certificate: "gc", Key: "gk", ClientCA: "a"}}, 0},
	} {
		s, warnings, err := parse(nil, c.line)
		if err != nil {
			t.Fatalf("%s: %v", c.line, err)
		}
		if diff := cmp.Diff(c.want, s.Security.TLS); diff != "" || len(warnings) != c.warnings {
			t.Errorf("%s: warnings %v, and (-want +got):\n%s", c.line, warnings, diff)
		}
	}
}

func TestHalfASecuritySettingStopsTheServer(t *testing.T) {
	for line, want := range map[string]string{
		"--api-keys-file=":   "expected a path",
		"--tls-cert=c":       "go together",
		"--tls-client-ca=a":  "need --tls-cert",
		"--api-key=a-secret": "unknown flag '--api-key'",
		"--tls-cert=c --tls-key=k --tls-except=https":                    "takes some of",
		"--grpc-use-ssl-mutual --grpc-server-cert=c --grpc-server-key=k": "needs --grpc-root-cert",
		"NESO_HTTP_RESTRICTED_API=health:k=secret;health:j=secret":       "multiple config groups",
	} {
		if _, _, err := parse(nil, line); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestATrialsServerGetsNoneOfTheUsersSecurity(t *testing.T) {
	for _, name := range append([]string{"NESO_API_KEYS_FILE", "NESO_TLS_CERT", "NESO_GRPC_USE_SSL"}, secretVariables...) {
		t.Setenv(name, "the-users-own")
	}
	p := new(program)
	p.takeSecrets()
	for _, entry := range withoutServeVariables(os.Environ()) {
		if strings.Contains(entry, "the-users-own") {
			t.Errorf("a trial would inherit %s", entry)
		}
	}
	if p.getenv(access.KeysVariable) != "the-users-own" {
		t.Error("the keys were lost on the way out of the environment")
	}
}
