package cli

import (
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"neso/internal/demo"
)

func TestMain(m *testing.M) {
	run := func() { os.Exit(Main(os.Args)) }
	testscript.Main(m, map[string]func(){"neso": run, tritonName: run})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			// pip needs the user's own settings to reach their index.
			for _, pair := range os.Environ() {
				name, value, _ := strings.Cut(pair, "=")
				if name == "HOME" || name == "SSL_CERT_FILE" || strings.HasPrefix(name, "PIP_") || strings.HasSuffix(strings.ToLower(name), "_proxy") {
					env.Setenv(name, value)
				}
			}
			env.Setenv("XDG_CACHE_HOME", env.WorkDir+"/cache")
			env.Setenv("GOARCH", runtime.GOARCH)
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Setenv("NESO_HOST", "127.0.0.1")
			for _, name := range []string{"NESO_HTTP_PORT", "NESO_GRPC_PORT", "NESO_METRICS_PORT"} {
				env.Setenv(name, "0")
			}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"write-demo": func(ts *testscript.TestScript, _ bool, args []string) { ts.Check(demo.Write(ts.MkAbs(args[0]))) },
		},
	})
}
