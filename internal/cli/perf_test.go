package cli

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/spf13/cobra"

	"neso/internal/infer"
	"neso/internal/perf"
	"neso/internal/perf/kserve"
	"neso/internal/perf/output"
)

// parsePerf reads a line of variables and arguments for the model m, and calls no server.
func parsePerf(line string) (*perfSettings, error) {
	args, env := strings.Fields(line), map[string]string{}
	for len(args) > 0 && strings.HasPrefix(args[0], "NESO_") {
		name, value, _ := strings.Cut(args[0], "=")
		env[name], args = value, args[1:]
	}
	s := &perfSettings{}
	p := &program{Command: &cobra.Command{Use: "perf"}, flags: map[*cobra.Command]*flagSet{}}
	s.flags = p.addFlags(p.Command, s.flagGroups(), nil)
	words, err := normalize(p, append([]string{"-m", "m"}, args...))
	if err == nil {
		err = p.ParseFlags(words)
	}
	if err == nil {
		err = s.read(func(name string) string { return env[name] })
	}
	return s, err
}

func TestPerfFlagsMeanWhatTheyDoToPerfAnalyzer(t *testing.T) {
	levels := func(s *perfSettings) any { return s.levels }
	options := func(s *perfSettings) any { return s.options }
	address := func(s *perfSettings) any { return s.server.url.String() }
	headers := func(s *perfSettings) any { return s.server.headers }
	for _, c := range []struct {
		line string
		of   func(*perfSettings) any
		want any
	}{
		{"NESO_CONCURRENCY_RANGE=8", levels, perf.Range{Start: 1, End: 1, Step: 1}},
		{"--concurrency-range 4", levels, perf.Range{Start: 4, End: 4, Step: 1}},
		{"-t4", levels, perf.Range{Start: 4, End: 4, Step: 1}},
		{"--concurrency-r=2:0:2 -l 30", levels, perf.Range{Start: 2, End: 0, Step: 2, Threshold: 30 * time.Millisecond}},
		{
			"--request-rate-range 0.5:9 --request-distribution poisson --binary-search --latency-budget 1.5ms", levels,
			perf.Range{Start: 0.5, End: 9, Step: 1, Rates: true, Arrivals: perf.Poisson, Binary: true, Threshold: 1500 * time.Microsecond},
		},
		{"-p 5000 -s 2.5 -r 20 --percentile=95 -v -v", options, perf.Options{Interval: 5 * time.Second, Stability: 2.5, MaxTrials: 20, Percentile: 95}},
		{"--percentile -1 --request-count 0 -l 0 --shared-memory none --verbose-csv", options, perf.Options{}},
		{"--measurement-mode count_windows", options, perf.Options{WindowRequests: 50}},
		{"--request-count 7 --warmup-request-count 3", options, perf.Options{RequestCount: 7, WarmupRequests: 3}},
		{"--latency-budget 5ms", options, perf.Options{Percentile: 99}},
		{"--scenario server -l 5", options, perf.Options{Percentile: 99, Limits: perf.Limits{Latency: 5 * time.Millisecond}}},
		{
			"--sequence-id-range 5:9 --request-parameter at:12:30:string --request-parameter n:-2:int",
			func(s *perfSettings) any { return s.calls },
			kserve.TargetOptions{FirstSequenceID: 5, LastSequenceID: 8, SequenceLengthVariation: 20, Parameters: infer.Parameters{{Key: "at", Value: "12:30"}, {Key: "n", Value: int64(-2)}}},
		},
		{"", address, "http://localhost:8000"},
		{"-i gRPC", address, "http://localhost:8001"},
		{"-i grpc -u [::1]:8000 --ssl-grpc-use-ssl", address, "https://[::1]:8000"},
		{"NESO_URL=a.test:1", address, "http://a.test:1"},
		{"NESO_URL=a.test:1 -u https://ann:secret@b.test/triton/", address, "https://b.test:443/triton"},
		{"-u Aladdin:sesame@a.test -H a:1 -H A:2:3", headers, http.Header{"Authorization": {"Basic QWxhZGRpbjpzZXNhbWU="}, "A": {"1", "2:3"}}},
		{"NESO_API_KEY=k", headers, http.Header{"Authorization": {"Bearer k"}}},
	} {
		s, err := parsePerf(c.line)
		if err != nil || len(s.warnings) > 0 {
			t.Errorf("%s: error %v, warnings %v", c.line, err, s.warnings)
		} else if diff := cmp.Diff(c.want, c.of(s), cmpopts.IgnoreUnexported(perf.Options{})); diff != "" {
			t.Errorf("%s (-want +got):\n%s", c.line, diff)
		}
	}
}

func TestPerfRefusesWithoutShowingSecrets(t *testing.T) {
	for line, want := range map[string]string{
		"--model=":                                                  "name the model",
		"--concurrency-range 1.5":                                   "expected START",
		"--concurrency-range 1:2:3:4":                               "expected START",
		"--request-rate-range NaN":                                  "expected START",
		"--concurrency-range 1:0":                                   "needs a latency threshold",
		"--concurrency-range 2 --request-rate-range 2":              "not both",
		"-l 5 --latency-budget 5ms":                                 "not both",
		"--request-count 5 --duration 1s":                           "not both",
		"--latency-budget 50":                                       "with its unit",
		"--percentile 100":                                          "below 100",
		"--scenario server":                                         "needs a limit",
		"--scenario offline --concurrency-range 1:4":                "its own load",
		"--sequence-id-range 5:5":                                   "END above it",
		"--request-parameter a:1:float":                             "bool, int or string",
		"--shared-memory system":                                    "not supported",
		"--service-kind triton_c_api":                               "name it with -u",
		"--service-kind openai -i grpc":                             "-i grpc",
		"NESO_URL=a.test -i grpc":                                   "gRPC port",
		"-H secret":                                                 "NAME:VALUE",
		"-u ftp://a:secret@a.test":                                  "expected HOST",
		"--ssl-https-private-key-file k":                            "plain text",
		"-i grpc --ssl-grpc-private-key-file k":                     "--ssl-grpc-use-ssl",
		"--ssl-grpc-use-ssl":                                        "-i grpc",
		"-u https://a.test --ssl-https-ca-certificates-file cli.go": "no certificate",
	} {
		if _, err := parsePerf(line); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestPerfWarnsOfFlagsWithoutEffect(t *testing.T) {
	for line, want := range map[string]string{
		"-a":                                 "--async",
		"--collect-metrics":                  "--collect-metrics",
		"--request-distribution poisson":     "--request-distribution",
		"--request-count 9 -p 100":           "--measurement-interval",
		"-i grpc --input-tensor-format json": "--input-tensor-format",
		"--grpc-compression-algorithm gzip":  "--grpc-compression-algorithm",
	} {
		if s, err := parsePerf(line); err != nil || len(s.warnings) != 1 || s.warnings[0].source != want {
			t.Errorf("%s: error %v, warnings %v; want one of %s", line, err, s.warnings, want)
		}
	}
}

func TestManualsNameEveryFlagOfPerf(t *testing.T) {
	var manuals []byte
	for _, page := range []string{"perf.md", "perf-llm.md"} {
		manual, err := os.ReadFile("../../docs/" + page)
		if err != nil {
			t.Fatal(err)
		}
		manuals = append(manuals, manual...)
	}
	for _, g := range new(perfSettings).flagGroups() {
		for _, f := range g.flags {
			if !regexp.MustCompile("--" + f.name + "[^a-z-]|`-" + f.short + "`").Match(manuals) {
				t.Errorf("docs/perf.md lacks --%s", f.name)
			}
		}
	}
}

func TestReportFilesLoseNothing(t *testing.T) {
	dir := t.TempDir()
	old, fresh, link := filepath.Join(dir, "old"), filepath.Join(dir, "fresh"), filepath.Join(dir, "link")
	earlier := strings.Repeat("earlier\n", 1000)
	if err := os.WriteFile(old, []byte(earlier), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink(old, link); err != nil {
		t.Fatal(err)
	}
	var files reportFiles
	render := func(w io.Writer) error { return output.WriteJSON(w, &output.Run{}) }
	for _, c := range []struct {
		path   string
		inputs []string
		ok     bool
	}{{link, []string{old}, false}, {fresh, nil, true}, {fresh, nil, false}, {dir, nil, false}} {
		if err := files.open("-f", c.path, c.inputs, render); (err == nil) != c.ok {
			t.Errorf("opening %s beside %v: %v", c.path, c.inputs, err)
		}
	}
	files.close()
	if kept, _ := os.ReadFile(old); string(kept) != earlier {
		t.Error("a run that measured nothing changed a file")
	}
	if _, err := os.Stat(fresh); err == nil {
		t.Error("a run that measured nothing left a file")
	}

	files = nil
	if err := files.open("-f", old, nil, render); err != nil {
		t.Fatal(err)
	}
	if err := files.write(); err != nil {
		t.Fatal(err)
	}
	files.close()
	if written, _ := os.ReadFile(old); !strings.HasSuffix(string(written), "\"results\": []\n}\n") {
		t.Errorf("the file was not replaced: %.200s", written)
	}
}
