package variant

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"neso/internal/backend/onnx"
	"neso/internal/backend/openvino"
	"neso/internal/config"
	"neso/internal/runtimes"
	"neso/internal/tensor"
	"neso/internal/worker"
	"neso/python"
)

// A job is python/neso/convert/job.py's. The samples' bytes follow each other in samples.bin.
type job struct {
	Converter string          `json:"converter"`
	Dir       string          `json:"dir"`
	Version   int64           `json:"version"`
	File      string          `json:"file"`
	Config    json.RawMessage `json:"config"`
	Output    string          `json:"output"`
	Samples   [][]jobTensor   `json:"samples"`
}

type jobTensor struct {
	Name  string       `json:"name"`
	Shape tensor.Shape `json:"shape"`
	Size  int          `json:"size"`
}

// converterFor returns a module of python/neso/convert, and the runtime that it needs.
func converterFor(format Format, backend string) (module, environment string) {
	switch {
	case format != ONNX:
		return strings.ReplaceAll(string(format), "-", "_"), runtimes.ONNXTools
	case backend == pytorchBackend:
		return "from_pytorch", runtimes.Torch2ONNX
	default:
		return "from_tensorflow", runtimes.TF2ONNX
	}
}

func (m *Maker) install(ctx context.Context, runtime string) (string, error) {
	path, err := m.opts.Install(ctx, runtime)
	if errors.Is(err, runtimes.ErrOffline) {
		err = skipped(err.Error())
	}
	return path, err
}

// installRuntime does ahead of a variant's server what that would do within the time for a load.
func (m *Maker) installRuntime(ctx context.Context, format Format) (err error) {
	switch {
	case format == OpenVINO:
		_, err = m.install(ctx, openvino.Definition.Runtime.Name)
	case format == ONNX && !isOnGPU(m.original.Config):
		_, err = m.install(ctx, onnx.Definition.Runtime.Name)
	}
	return err
}

// convert writes the model in a format to the file output.
func (m *Maker) convert(ctx context.Context, format Format, base source, output string) error {
	module, environment := converterFor(format, base.served.GetBackend())
	interpreter, err := m.install(ctx, environment)
	if err != nil {
		return err
	}
	// Beside the output, as several copies of a model may not fit in /tmp.
	scratch, err := os.MkdirTemp(filepath.Dir(output), ".convert-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	samples := m.original.Samples[:1] // as an example of the shapes
	if format == INT8 {
		samples = calibration(m.original.Samples)
	}
	j := job{
		Converter: module, Dir: base.dir, Version: base.version, File: base.file(),
		Config: config.AppendJSON(nil, base.served), Output: output,
	}
	if err := writeJob(scratch, j, samples); err != nil {
		return err
	}
	log := filepath.Join(m.dir, string(format)+".log")
	if err := runConverter(ctx, interpreter, scratch, log, cmp.Or(m.opts.TimeLimit, DefaultTimeLimit)); err != nil {
		return explain(err, scratch, log)
	}
	return nil
}

func writeJob(dir string, j job, samples [][]tensor.Tensor) error {
	var data []byte
	for _, sample := range samples {
		var described []jobTensor
		for _, t := range sample {
			described = append(described, jobTensor{t.Name, append(tensor.Shape{}, t.Shape...), len(t.Data)})
			data = append(data, t.Data...)
		}
		j.Samples = append(j.Samples, described)
	}
	text, err := json.Marshal(j)
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "job.json"), text, 0o600),
		os.WriteFile(filepath.Join(dir, "samples.bin"), data, 0o600),
		os.CopyFS(filepath.Join(dir, "library"), python.Files),
	)
}

// runConverter starts it as a worker is started, so that neither it nor its children outlive us.
func runConverter(ctx context.Context, interpreter, dir, logPath string, limit time.Duration) error {
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	launch := worker.Command(func() *exec.Cmd {
		cmd := exec.Command(interpreter, "-m", "neso.convert", dir) //nolint:noctx // Close ends its whole group
		cmd.Dir = filepath.Join(dir, "library")
		imports := slices.Concat([]string{cmd.Dir}, filepath.SplitList(os.Getenv("PYTHONPATH")))
		cmd.Env = append(os.Environ(),
			"PYTHONPATH="+strings.Join(imports, ":"), "PYTHONUNBUFFERED=1",
			"TMPDIR="+dir, "KERAS_HOME="+dir, "CUDA_VISIBLE_DEVICES=", "TF_CPP_MIN_LOG_LEVEL=2",
			"ORT_DISABLE_TELEMETRY=1", "DO_NOT_TRACK=1")
		return cmd
	})
	child, err := worker.StartHelper(ctx, func(ctx context.Context, files worker.Files) (int, func() error, error) {
		files.Output = log
		return launch(ctx, files)
	}, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer child.Close()
	ended := make(chan error, 1)
	go func() { ended <- child.Wait() }()
	select {
	case err := <-ended:
		return err
	case <-time.After(limit):
		return fmt.Errorf("it was stopped after %v; raise --convert-timeout", limit)
	case <-ctx.Done():
		return fmt.Errorf("it was stopped: %w", context.Cause(ctx))
	}
}

// explain prefers the converter's own reason to how its process ended.
func explain(ending error, dir, log string) error {
	var failure struct {
		Reason       string `json:"reason"`
		Inapplicable bool   `json:"inapplicable"`
	}
	text, _ := os.ReadFile(filepath.Join(dir, "failure.json")) // one that crashed has written none
	if json.Unmarshal(text, &failure) != nil {
		failure.Reason = ending.Error()
	}
	if failure.Inapplicable {
		return skipped(failure.Reason)
	}
	return fmt.Errorf("the converter failed: %s (its output is in %s)", failure.Reason, log)
}
