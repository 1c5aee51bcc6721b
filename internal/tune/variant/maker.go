package variant

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"neso/internal/config"
	"neso/internal/pb"
	"neso/internal/repository"
)

// A Maker makes the variants of one model, one at a time.
type Maker struct {
	original Original
	dir      string
	opts     Options

	reference *reference // nil until the original has been asked
	// converted is the outcome for ONNX, on which a framework's other formats are built.
	converted *Variant
}

// NewMaker returns a Maker that writes each variant to dir/FORMAT/MODEL, replacing what is
// there, and a converter's output to dir/FORMAT.log.
func NewMaker(original Original, dir string, opts Options) *Maker {
	return &Maker{original: original, dir: dir, opts: opts}
}

// Formats lists those that apply to the model's backend and device. It is empty for a model
// that has no other format, such as an ensemble or a Python model.
func (m *Maker) Formats() []Format {
	fromONNX := []Format{OpenVINO, INT8, INT8Dynamic}
	if isOnGPU(m.original.Config) {
		fromONNX = []Format{TensorRT, FP16, TensorRTFP16}
	}
	switch m.original.Config.GetBackend() {
	case onnxBackend:
		return fromONNX
	case pytorchBackend, tensorflowBackend:
		return append([]Format{ONNX}, fromONNX...)
	}
	return nil
}

// skipped is an error for a variant that was not worth trying.
type skipped string

func (s skipped) Error() string { return string(s) }

// Make makes a variant and checks it. Whatever goes wrong is in the result, so a caller
// that was interrupted should look at ctx before it stores one.
func (m *Maker) Make(ctx context.Context, format Format) Variant {
	if format == ONNX && m.converted != nil {
		return *m.converted
	}
	v := Variant{Format: format, Tolerance: m.opts.Exact}
	if format.Lossy() {
		v.Tolerance = m.opts.Lossy
	}
	if err := m.make(ctx, &v); errors.As(err, new(skipped)) {
		v.Status, v.Reason = Skipped, err.Error()
	} else if err != nil {
		v.Status, v.Reason = Failed, err.Error()
	}
	if format == ONNX && ctx.Err() == nil {
		m.converted = &v
	}
	return v
}

func (m *Maker) make(ctx context.Context, v *Variant) error {
	if err := m.whyNot(v.Format); err != nil {
		return err
	}
	base, err := m.baseOf(ctx, v.Format)
	if err != nil {
		return err
	}
	if err := m.askOriginal(ctx); err != nil {
		return err
	}
	if err := m.installRuntime(ctx, v.Format); err != nil {
		return err
	}
	// A variant has its own name only once it has passed, so none is ever found half made.
	final, err := filepath.Abs(filepath.Join(m.dir, string(v.Format)))
	if err != nil {
		return err
	}
	staging, name := final+".partial", m.original.Config.GetName()
	defer func() { _ = os.RemoveAll(staging) }()
	if err := os.RemoveAll(staging); err != nil {
		return err
	}
	if err := m.build(ctx, v.Format, base, filepath.Join(staging, name)); err != nil {
		return err
	}
	if err := m.check(ctx, v, filepath.Join(staging, name)); err != nil {
		return err
	}
	if err := os.RemoveAll(final); err != nil || v.Status != Kept {
		return err
	}
	if err := os.Rename(staging, final); err != nil {
		return err
	}
	v.Dir = filepath.Join(final, name)
	return nil
}

// whyNot finds what rules a format out, before anything is installed or served.
func (m *Maker) whyNot(format Format) error {
	cfg := m.original.Config
	switch {
	case !slices.Contains(m.Formats(), format):
		return skipped(fmt.Sprintf("it does not apply to the backend %q on this device", cfg.GetBackend()))
	case cfg.GetSequenceBatching() != nil || cfg.GetModelTransactionPolicy().GetDecoupled():
		return skipped("single requests cannot show that a model with sequences or streams answers the same")
	case format.Lossy() && !m.original.OwnSamples:
		return skipped("it is lossy, and generated inputs cannot show its accuracy; " + m.howToGiveSamples())
	case len(m.original.Samples) == 0:
		return skipped("there are no sample inputs to check it on; " + m.howToGiveSamples())
	case len(cfg.GetCcModelFilenames()) > 0:
		return skipped("cc_model_filenames gives the model several files")
	case len(cfg.GetModelOperations().GetOpLibraryFilename()) > 0 && format != TensorRT && format != TensorRTFP16:
		return skipped("the model has custom operators, which only its own backend can load")
	case (format == TensorRT || format == TensorRTFP16) && slices.ContainsFunc(gpuAccelerators(cfg), isTensorRT) && cfg.GetBackend() == onnxBackend:
		return skipped("the config already has a tensorrt accelerator")
	case (format == ONNX || format == INT8) && len(cfg.GetBatchInput())+len(cfg.GetBatchOutput()) > 0:
		return skipped("the model has batch inputs or outputs, which the samples lack")
	case format == ONNX && slices.ContainsFunc(cfg.GetInput(), (*pb.ModelInput).GetOptional):
		return skipped("the model has an optional input, which would be required once converted")
	}
	return nil
}

func (m *Maker) howToGiveSamples() string {
	if m.original.IsStep {
		return "an ensemble's samples are not its steps', so tune this model on its own, with --input-data"
	}
	return "give real ones with --input-data"
}

// A source is a model folder that a variant is built from.
type source struct {
	dir     string
	version int64
	// written has no more than its author wrote, and served has the tensors and the file too.
	written, served *pb.ModelConfig
}

func (s source) versionDir() string { return repository.VersionDir(s.dir, s.version) }

func (s source) file() string {
	return filepath.Join(s.versionDir(), s.served.GetDefaultModelFilename())
}

// baseOf returns the original, or for a format that needs ONNX its conversion.
func (m *Maker) baseOf(ctx context.Context, format Format) (source, error) {
	base, err := m.originalSource()
	if err != nil {
		return base, err
	}
	if format == ONNX || base.served.GetBackend() == onnxBackend {
		return base, whyNotFile(format, base)
	}
	converted := m.Make(ctx, ONNX)
	if converted.Status != Kept {
		return base, skipped(fmt.Sprintf("it is made from the onnx variant, which is %s", converted.Status))
	}
	cfg := configFor(ONNX, base, m.fileName(ONNX, base.version))
	return source{dir: converted.Dir, version: base.version, written: cfg, served: cfg}, nil
}

func (m *Maker) originalSource() (source, error) {
	dir, err := filepath.Abs(m.original.Dir)
	if err != nil {
		return source{}, err
	}
	draft, err := config.Load(dir, "")
	if err != nil {
		return source{}, err
	}
	onDisk, _, err := repository.Versions(dir)
	if err != nil {
		return source{}, err
	}
	versions, err := config.WantedVersions(m.original.Config.GetVersionPolicy(), onDisk)
	if err != nil {
		return source{}, err
	}
	if len(versions) > 1 {
		// They share one config, so the others would fail to load or go unchecked.
		return source{}, skipped(fmt.Sprintf("version_policy serves %d versions, and only one can be checked; tune a copy that serves one", len(versions)))
	}
	return source{dir: dir, version: versions[0], written: draft.Config(), served: m.original.Config}, nil
}
