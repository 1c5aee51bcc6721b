package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/testing/protocmp"

	"neso/internal/gpu"
	"neso/internal/infer"
	"neso/internal/pb"
)

var defaults = Options{AutoComplete: true, DefaultMaxBatchSize: 4, Devices: noCard}

func noCard() ([]*gpu.Device, error) { return nil, errors.New("there is no card") }

// modelDir writes files into a model's folder. It changes the working directory,
// so that messages hold short paths.
func modelDir(t *testing.T, name string, files map[string]string) string {
	t.Helper()
	t.Chdir(t.TempDir())
	for path, content := range files {
		path = filepath.Join(name, path)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return name
}

// parse makes a draft of a file named "c" without touching the disk.
func parse(text string) (*Draft, error) {
	d := newDraft("m", "c")
	d.text = decodeText([]byte(text))
	var err error
	d.cfg, err = parseText(&d.source)
	return d, err
}

// reference parses expected values with Go's own parser.
func reference(t *testing.T, text string) *pb.ModelConfig {
	t.Helper()
	cfg := &pb.ModelConfig{}
	if err := prototext.Unmarshal([]byte(text), cfg); err != nil {
		t.Fatal(err)
	}
	return cfg
}

func checkEqual(t *testing.T, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func checkError(t *testing.T, err error, code infer.Code, want string) {
	t.Helper()
	if err == nil || err.Error() != want || infer.CodeOf(err) != code {
		t.Errorf("got code %d: %v\nwant code %d: %s", infer.CodeOf(err), err, code, want)
	}
}

func checkContains(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || infer.CodeOf(err) != infer.InvalidArgument {
		t.Errorf("got code %d: %v\nwant InvalidArgument with: %s", infer.CodeOf(err), err, want)
	}
}

func everything(tb testing.TB) string {
	tb.Helper()
	data, err := os.ReadFile("testdata/everything.pbtxt")
	if err != nil {
		tb.Fatal(err)
	}
	return string(data)
}
