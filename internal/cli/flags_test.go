package cli

import (
	"net/netip"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"neso/internal/api/grpcapi"
	"neso/internal/config"
	"neso/internal/observe"
	"neso/internal/overload"
	"neso/internal/server"
)

// parse reads serve's settings from a line of variables and arguments, as a shell
// would split it, and starts nothing.
func parse(defaults map[string]string, line string) (*settings, []warning, error) {
	args, env := strings.Fields(line), map[string]string{}
	for len(args) > 0 && strings.HasPrefix(args[0], "NESO_") {
		name, value, _ := strings.Cut(args[0], "=")
		env[name], args = value, args[1:]
	}
	var s settings
	p := &program{Command: &cobra.Command{Use: "serve"}, flags: map[*cobra.Command]*flagSet{}}
	flags := p.addFlags(p.Command, s.flags(), defaults)
	words, err := normalize(p, args)
	if err != nil {
		return nil, nil, err
	}
	if err := p.ParseFlags(words); err != nil {
		return nil, nil, err
	}
	if err := onlyFlags(p.Command, p.Flags().Args()); err != nil {
		return nil, nil, err
	}
	warnings, err := s.read(flags, func(name string) string { return env[name] })
	return &s, warnings, err
}

func TestHonouredFlags(t *testing.T) {
	type s = *settings
	repositories := func(s s) any { return s.Engine.Models.Repositories }
	exitOnError := func(s s) any { return s.ExitOnError }
	hosts := func(s s) any { return []string{s.HTTPEndpoint.Host, s.GRPCEndpoint.Host, s.MetricsEndpoint.Host} }
	endpoints := func(s s) any { return []server.Endpoint{s.HTTPEndpoint, s.GRPCEndpoint, s.MetricsEndpoint} }
	completion := func(s s) any { return s.Engine.Models.Config }
	inputSize := func(s s) any { return s.HTTP.MaxInputSize }
	log := func(s s) any { return s.log }
	const loopback = "127.0.0.1"

	for _, c := range []struct {
		line string
		got  func(s) any
		want any
	}{
		{"--model-repository=a --model-repository b,c --model-store d --model-repo=e --model-s f", repositories, []string{"a", "b,c", "d", "e", "f"}},
		{"NESO_MODEL_REPOSITORY=a;b", repositories, []string{"a", "b"}},
		{"NESO_MODEL_STORE=a", repositories, []string{"a"}},
		{"NESO_MODEL_REPOSITORY=a --model-store=b", repositories, []string{"b"}},

		{"", exitOnError, true},
		{"--exit-on-error=false", exitOnError, false},
		{"--exit-on-error OFF", exitOnError, false},
		{"--exit-on 0 --id x", exitOnError, false},
		{"--exit-on-error=0 --exit-on-error on", exitOnError, true},
		{"NESO_EXIT_ON_ERROR=false", exitOnError, false},
		{"NESO_EXIT_ON_ERROR=false --exit-on-error --id x", exitOnError, true},
		{"NESO_EXIT_ON_ERROR=", exitOnError, true},

		{"", hosts, []string{loopback, loopback, loopback}},
		{"--host [::1]", hosts, []string{"::1", "::1", "::1"}},
		{"--http-a a --host h", hosts, []string{"a", "h", "a"}},
		{"--grpc-address g --metrics-address m", hosts, []string{loopback, "g", "m"}},
		{"--allow-grpc 0 --reuse-http-port 1", endpoints, []server.Endpoint{
			{Enabled: true, Host: loopback, Port: 8000, ReusePort: true}, {Host: loopback, Port: 8001}, {Enabled: true, Host: loopback, Port: 8002},
		}},
		{"--http-port 1 --grpc-port 2 --metrics-port 0 --allow-http=0 --allow-metrics=0 --reuse-grpc-port", endpoints, []server.Endpoint{
			{Host: loopback, Port: 1}, {Enabled: true, Host: loopback, Port: 2, ReusePort: true}, {Host: loopback},
		}},

		{"", completion, config.Options{AutoComplete: true, DefaultMaxBatchSize: 4}},
		{"--disable-auto-complete-config --strict-model-config=false", completion, config.Options{DefaultMaxBatchSize: 4}},
		{"--strict-model-config true --backend-config default-max-batch-size=0", completion, config.Options{}},
		{
			"--backend-config=onnxruntime,default-max-batch-size=9 --backend-config=default-max-batch-size=2",
			completion,
			config.Options{AutoComplete: true, DefaultMaxBatchSize: 9},
		},
		{
			"--backend-config onnxruntime,a=1,2 --backend-config a=3 --backend-config b=x,y=z --backend-config default-max-batch-size=2",
			func(s s) any { return s.Settings["onnxruntime"] },
			map[string]string{"a": "1,2", "b": "x,y=z"},
		},

		{"", inputSize, int64(67108864)},
		{"--http-max-input-size 1000", inputSize, int64(1000)},
		{"--http-max-input-size 3GiB", inputSize, int64(3221225472)},
		{"--http-max-input-size 2kb", inputSize, int64(2000)},

		{"--log-verbose 3 --log-info 0 --log-format iso8601", log, observe.LogOptions{Format: observe.LogISO8601, Verbose: 3, Warning: true, Error: true}},
		{"--log-verbose=false --log-warning=0 --log-error=0", log, observe.LogOptions{Info: true}},

		{"--id true --strict-readiness=0", func(s s) any { return []any{s.Engine.ServerName, s.Engine.StrictReadiness} }, []any{"true", false}},
		{"--exit-timeout-secs 5 --threads 3", func(s s) any { return []any{s.ExitTimeout, s.Threads} }, []any{5 * time.Second, 3}},
		{
			"--model-config-name big --model-load-thread-count 2 --model-load-retry-count 3",
			func(s s) any { m := s.Engine.Models; return []any{m.ConfigName, m.LoadThreads, m.LoadRetries} },
			[]any{"big", 2, 3},
		},
		{
			"--http-allowed-origins a,b --http-allowed-origins c --http-allowed-hosts d",
			func(s s) any { return [][]string{s.HTTP.AllowedOrigins, s.HTTP.AllowedHosts} },
			[][]string{{"a", "b", "c"}, {"d"}},
		},
		{
			"--max-connections 5 --grpc-max-streams 6 --request-memory-budget 1kB --client-timeout 2s --grpc-stream-buffer-size 7",
			func(s s) any { return []any{s.Limits, s.GRPC.StreamBufferSize} },
			[]any{overload.Options{MaxConnections: 5, MaxStreams: 6, MemoryBudget: 1000, ClientTimeout: 2 * time.Second}, int64(7)},
		},
		{"--allow-cpu-metrics=0 --metrics-interval-ms 500", func(s s) any { return s.Metrics }, observe.ScrapeOptions{CPUInterval: time.Second / 2}},
		{
			`--grpc-keepalive-time 1000 --grpc-keepalive-timeout 2000 --grpc-keepalive-permit-without-calls false
			--grpc-http2-min-recv-ping-interval-without-data 3000 --grpc-max-connection-age 4000 --grpc-max-connection-age-grace 5000`,
			func(s s) any { return s.GRPC },
			grpcapi.Options{
				MaxMessageSize: 256 << 20, StreamBufferSize: 128 << 20, KeepaliveTime: time.Second, KeepaliveTimeout: 2 * time.Second, RefusePingsWithoutCalls: true,
				MinPingInterval: 3 * time.Second, MaxConnectionAge: 4 * time.Second, MaxConnectionAgeGrace: 5 * time.Second,
			},
		},
	} {
		settings, warnings, err := parse(nil, c.line)
		if err != nil || len(warnings) > 0 {
			t.Errorf("%s: error %v, warnings %v", c.line, err, warnings)
		} else if got := c.got(settings); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", c.line, got, c.want)
		}
	}
}

func TestTritonDefaults(t *testing.T) {
	s, _, err := parse(tritonDefaults, "")
	if err != nil {
		t.Fatal(err)
	}
	got := []string{s.Engine.ServerName, s.HTTPEndpoint.Host, s.GRPCEndpoint.Host, s.MetricsEndpoint.Host}
	if want := []string{"triton", "0.0.0.0", "0.0.0.0", "0.0.0.0"}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if !s.Runtimes.IgnoreRequirements {
		t.Error("a requirements.txt would be installed, which Triton ignores")
	}
}

func TestRefusedAndMalformedFlags(t *testing.T) {
	for line, want := range map[string]string{
		"--nonsense":                        "unknown flag '--nonsense'; see 'serve --help'",
		"--=1":                              "unknown flag '--'",
		"--offl":                            "unknown flag '--offl'",
		"--log-f=x":                         "'--log-f' could be any of --log-format, --log-file",
		"--http-port":                       "--http-port needs a value: --http-port PORT",
		"--model-repository --http-port=1":  "--model-repository needs a value",
		"--model-repository=":               "expected a path",
		"--http-port 65536":                 "invalid value '65536' for --http-port: expected a whole number from 0 to 65535",
		"NESO_HTTP_PORT=eighty":             "invalid value 'eighty' for NESO_HTTP_PORT",
		"--allow-http=maybe":                "expected true, on, 1, false, off or 0",
		"--allow-http maybe":                "unexpected argument 'maybe'",
		"--host=":                           "expected an address",
		"--threads 0":                       "from 1 to",
		"--exit-timeout-secs -1":            "from 0 to",
		"--http-max-input-size 0":           "a size such as 64MiB",
		"--http-max-input-size 1.5GB":       "a size such as 64MiB",
		"--http-max-input-size 99999999TiB": "a size such as 64MiB",
		"--log-format xml":                  "expected one of default, ISO8601, json",
		"--backend-config onnxruntime":      "expected KEY=VALUE or BACKEND,KEY=VALUE",
		"--runtime-library /lib/x.so":       "expected NAME=PATH",
		"--runtime-library torch=x.so":      "unknown runtime 'torch'",
		"--grpc-use-ssl":                    "need --grpc-server-cert and --grpc-server-key",
		"--grpc-use-ssl=yes":                "expected true",
		"NESO_GRPC_USE_SSL_MUTUAL=1":        "need --grpc-server-cert and --grpc-server-key",
		"--http-restricted-api=a:k=secret":  "unknown restricted API",
		"--grpc-restricted-protocol a:k=v":  "unknown restricted protocol",
		"--model-control-mode sometimes":    "expected one of none, poll, explicit, on-demand",
		"--load-model=*":                    "needs --model-control-mode=explicit or on-demand, and the mode is none",
		"--model-control-mode explicit --load-model=* --load-model=m": "give no other",
		"--load-model=../m":                         "it is a path",
		"--model-memory-budget=1GiB":                "needs --model-control-mode=on-demand",
		"--model-idle-timeout=1m":                   "needs --model-control-mode=on-demand",
		"--model-idle-timeout=60":                   "a time with its unit",
		"--max-parked-models=2":                     "needs --model-control-mode=on-demand",
		"--pin-model=m":                             "needs --model-control-mode=on-demand",
		"--backend-config=default-max-batch-size=x": "for --backend-config: expected a whole number",
	} {
		_, _, err := parse(nil, line)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestFlagsWithoutEffectWarn(t *testing.T) {
	for arg := range strings.FieldsSeq(`
		--repository-poll-secs=15 --http-header-forward-pattern=( --grpc-header-forward-pattern=(
		--http-thread-count=8 --grpc-server-cert=f --grpc-server-key=f --grpc-root-cert=f --grpc-infer-thread-count=2
		--grpc-infer-allocation-pool-size=8 --grpc-max-response-pool-size=9
		--grpc-http2-max-pings-without-data=2 --grpc-http2-max-ping-strikes=0
		--metrics-config=colour=red --trace-config=level=TIMESTAMPS --repoagent-directory=d
		--cache-directory=d --backend-config=dali,plugin_libs=a --cache-config=plugin,size=9
		--rate-limit-resource=R1:4 --pinned-memory-pool-byte-size=9 --cuda-memory-pool-byte-size=0:9 --cuda-virtual-address-size=0:9
		--buffer-manager-thread-count=1 --host-policy=a,numa-node=0 --model-load-gpu-limit=0:0.5
		--enable-peer-access=true --sagemaker-port=8080 --sagemaker-thread-count=8 --sagemaker-safe-port-range=1-2 --vertex-ai-port=8080
		--vertex-ai-thread-count=8 --vertex-ai-default-model=m
		--trace-rate=-1 --trace-count=-2 --trace-log-frequency=-1 NESO_TRACE_RATE=-1 NESO_METRICS_PORT=tcp://neso-metrics:8002`) {
		source, _, _ := strings.Cut(arg, "=")
		if _, warnings, err := parse(nil, arg); err != nil || len(warnings) != 1 || warnings[0].source != source {
			t.Errorf("%s: error %v, warnings %v", arg, err, warnings)
		}
	}
}

// Deployments have started with any value for these.
func TestNoValueOfTheseStopsAStart(t *testing.T) {
	for name := range strings.FieldsSeq(`cache-config response-cache-byte-size cache-directory rate-limit rate-limit-resource metrics-config
		trace-config trace-file trace-level trace-rate trace-count trace-log-frequency grpc-infer-response-compression-level
		http-header-forward-pattern grpc-header-forward-pattern grpc-server-cert grpc-server-key grpc-root-cert`) {
		anyText := strings.HasSuffix(name, "-pattern") || name == "trace-file"
		for _, value := range []string{"", "(", "-7", "a=b", "a,b=c", "mode=x", "level=x", "rate=x", "local,size=x", "redis,db=1", "opentelemetry,url=:"} {
			_, warnings, err := parse(nil, "--"+name+"="+value)
			if err != nil || len(warnings) == 0 && value != "" && !anyText {
				t.Errorf("--%s=%s: error %v, warnings %v", name, value, err, warnings)
			}
		}
	}
}

func TestAskingForWhatHappensAnywayIsQuiet(t *testing.T) {
	_, warnings, err := parse(nil, `--grpc-use-ssl=false --model-control-mode=none --model-namespacing 0 --allow-gpu-metrics=false
		--allow-sagemaker=false --allow-vertex-ai off --allow-client-shm=0 --rate-limit=off --trace-level=OFF`)
	if err != nil || len(warnings) > 0 {
		t.Errorf("error %v, warnings %v", err, warnings)
	}
}

func TestManualNamesEveryFlagAndNoOther(t *testing.T) {
	manual, err := os.ReadFile("../../docs/cli.md")
	if err != nil {
		t.Fatal(err)
	}
	documented := map[string]bool{}
	for _, match := range regexp.MustCompile("`--([a-z0-9-]+)").FindAllSubmatch(manual, -1) {
		documented[string(match[1])] = true
	}
	for _, g := range new(settings).flags() {
		for _, f := range g.flags {
			if !documented[f.name] || f.alias != "" && !documented[f.alias] {
				t.Errorf("docs/cli.md lacks --%s or its alias", f.name)
			}
			delete(documented, f.name)
			delete(documented, f.alias)
		}
	}
	delete(documented, "gpu") // it is for 'runtime install'
	for name := range documented {
		if _, _, err := parse(nil, "--"+name+"=1"); err != nil {
			t.Errorf("docs/cli.md names --%s: %v", name, err)
		}
	}
}

func TestCurlLine(t *testing.T) {
	for _, c := range []struct{ address, proxy, want string }{
		{"0.0.0.0:8000", "", "curl 'http://127.0.0.1:8000/v2/"},
		{"[::1]:8000", "", "curl 'http://[::1]:8000/v2/"},
		{"[::ffff:127.0.0.1]:8000", "http://proxy", "curl --noproxy '*' 'http://127.0.0.1:8000/v2/"},
	} {
		if got := curlLine(netip.MustParseAddrPort(c.address), func(string) string { return c.proxy }); !strings.HasPrefix(got, c.want) {
			t.Errorf("got %s, want %s...", got, c.want)
		}
	}
}
