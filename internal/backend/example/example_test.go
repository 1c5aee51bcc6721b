package example_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"neso/internal/backend/backendtest"
	"neso/internal/backend/builtin"
	"neso/internal/backend/example"
	"neso/internal/cli"
)

// TestMain is Neso with one more backend, when it is run by that name.
func TestMain(m *testing.M) {
	if os.Args[0] == "neso" {
		builtin.Backends = append(builtin.Backends, &example.Definition) // the one line
		os.Exit(cli.Main(os.Args))
	}
	m.Run()
}

func TestContract(t *testing.T) {
	backendtest.Run(t, backendtest.Subject{
		Backend: example.New(backendtest.Options(&example.Definition, 1)),
		File:    "model.scale", Content: []byte(`{"factor": 1}`),
		Settings: `backend: "example" default_model_filename: "model.scale" `,
	})
}

func TestOneLineWiresItIn(t *testing.T) {
	repository, files := t.TempDir(), fstest.MapFS{}
	for name, content := range map[string]string{
		"bare/1/model.scale":     `{"factor": 2}`,
		"renamed/1/other.scale":  `{"factor": 3}`,
		"renamed/config.pbtxt":   `default_model_filename: "other.scale"`,
		"isolated/1/model.scale": `{"factor": 4}`,
		"isolated/config.pbtxt":  `backend: "example" parameters { key: "neso.isolate" value { string_value: "true" } }`,
	} {
		files[name] = &fstest.MapFile{Data: []byte(content)}
	}
	if err := os.CopyFS(repository, files); err != nil {
		t.Fatal(err)
	}
	server, address, log := serve(t, "--model-repository", repository, "--snapshot-dir", t.TempDir(), "--backend-config", "example,colour=red")

	for model, want := range map[string][]float32{"bare": {22, 44}, "renamed": {33, 66}, "isolated": {44, 88}} {
		if got := sum(t, address, model); !slices.Equal(got, want) {
			t.Errorf("%s answered %v, want %v", model, got, want)
		}
	}
	if !strings.Contains(log, `the example backend has none" key=colour`) {
		t.Errorf("--backend-config did not reach it:\n%s", log)
	}
	if got := children(server); got != 1 {
		t.Errorf("the server has %d children, want the isolated model's worker", got)
	}
}

// serve returns once the server listens, with its log so far.
func serve(t *testing.T, flags ...string) (pid int, address, log string) {
	server := &exec.Cmd{
		Path: "/proc/self/exe", Env: []string{"GORACE=atexit_sleep_ms=0", "HOME=" + t.TempDir()},
		Args: append([]string{"neso", "serve", "--http-port", "0", "--allow-grpc=false", "--allow-metrics=false"}, flags...),
	}
	stderr, err := server.StderrPipe()
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = server.Process.Signal(syscall.SIGTERM) // Wait tells how it ended
		if err := server.Wait(); err != nil {
			t.Errorf("the server ended with %v", err)
		}
	})
	listening := regexp.MustCompile(`msg=listening protocol=http address=(\S+)`)
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		log += lines.Text() + "\n"
		if found := listening.FindStringSubmatch(lines.Text()); found != nil {
			return server.Process.Pid, found[1], log
		}
	}
	t.Fatalf("the server did not start:\n%s", log)
	return 0, "", ""
}

func sum(t *testing.T, address, model string) []float32 {
	response, err := http.Post("http://"+address+"/v2/models/"+model+"/infer", "application/json", strings.NewReader(`{
		"inputs": [
			{"name": "A", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]},
			{"name": "B", "datatype": "FP32", "shape": [1, 2], "data": [10, 20]}
		],
		"outputs": [{"name": "SUM"}]
	}`))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	var answer struct {
		Error   string
		Outputs []struct{ Data []float32 }
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || len(answer.Outputs) != 1 {
		t.Fatalf("%s answered %+v, %v", model, answer, err)
	}
	return answer.Outputs[0].Data
}

func children(pid int) (count int) {
	processes, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range processes {
		if status, _ := os.ReadFile(path); strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", pid)) {
			count++
		}
	}
	return count
}
