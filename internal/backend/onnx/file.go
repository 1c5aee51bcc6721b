package onnx

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/protobuf/proto"

	"neso/internal/backend"
	"neso/internal/backend/onnx/modelfile"
	"neso/internal/infer"
	"neso/internal/native/libc"
	"neso/internal/native/ort"
	"neso/internal/pb/onnxpb"
	"neso/internal/repository"
)

const defaultFileName = "model.onnx"

// A modelFile is a model's graph, as its owner wrote it.
type modelFile struct {
	path string
	// outline is nil for the runtime's own format, which is not protobuf and is
	// always one file.
	outline   *onnxpb.Model
	operators map[string]int
	external  map[string]int64
}

func findModelFile(spec backend.Spec) (*modelFile, error) {
	path := filepath.Join(spec.VersionDir, spec.Config.GetDefaultModelFilename())
	// A model of several files may be a folder of that name, with the graph inside.
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, defaultFileName)
	}
	return readModelFile(path)
}

func readModelFile(path string) (*modelFile, error) {
	if err := repository.CheckArtifact(path); err != nil {
		return nil, err
	}
	if filepath.Ext(path) == ".ort" {
		return &modelFile{path: path}, nil
	}
	outline, external, err := modelfile.ReadToServe(path)
	if err != nil {
		return nil, err
	}
	return &modelFile{path: path, outline: outline, operators: modelfile.Operators(outline), external: external}, nil
}

// size estimates the memory of a plain session before its first run.
func (f *modelFile) size() (int64, error) {
	info, err := os.Stat(f.path)
	if err != nil {
		return 0, err
	}
	size := info.Size() + sessionOverhead(f.operators)
	for _, external := range f.external {
		size += external
	}
	return size, nil
}

func (f *modelFile) externalPath(name string) string {
	return filepath.Join(filepath.Dir(f.path), name)
}

// open makes a session that owns all of its memory. Left alone, the runtime maps
// external data, and the process would die if that file were truncated.
func (f *modelFile) open(ctx context.Context, env *ort.Env, opts ort.SessionOptions) (*ort.Session, error) {
	defer libc.TrimHeapSoon()
	source := ort.Source{Path: f.path, ExternalData: map[string][]byte{}}
	defer func() {
		for _, content := range source.ExternalData {
			libc.Unmap(content)
		}
	}()
	for name, size := range f.external {
		content, err := readExternal(f.externalPath(name), size)
		if err != nil {
			return nil, fmt.Errorf("%s keeps weights in %s: %w", f.path, infer.Quote(name), err)
		}
		source.ExternalData[name] = content
	}
	if f.operators["ZipMap"] > 0 || modelfile.NeedsDetaching(f.outline) {
		var err error
		if source.Bytes, err = f.rewrite(source.ExternalData); err != nil {
			return nil, fmt.Errorf("%s: %w", f.path, err)
		}
	}
	session, err := env.NewSession(ctx, source, opts)
	if errors.Is(err, ort.ErrProvider) {
		return nil, providerError(env, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: ONNX Runtime %s cannot load it: %w; %s", f.path, env.Version, tidy(err), adviseOnLoad(err))
	}
	return session, nil
}

// rewrite returns the graph in a form that the runtime can serve.
func (f *modelFile) rewrite(external map[string][]byte) ([]byte, error) {
	model, err := modelfile.Read(f.path)
	if err != nil {
		return nil, err
	}
	if f.operators["ZipMap"] > 0 {
		modelfile.RemoveZipMap(model)
	}
	if err := modelfile.Detach(model, external); err != nil {
		return nil, err
	}
	if proto.Size(model) > modelfile.MaxSize {
		return nil, errors.New("its subgraphs and constants hold over 2 GiB of weights; export them as initializers of the main graph")
	}
	return proto.Marshal(model)
}

// readExternal reads a file outside Go's heap, which would be slow to give it back.
func readExternal(path string, minSize int64) ([]byte, error) {
	if err := repository.CheckArtifact(path); err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() < minSize {
		return nil, fmt.Errorf("it is cut short, at %d of %d bytes; copy it again", info.Size(), minSize)
	}
	content, err := libc.Map(int(info.Size()))
	if err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(file, content); err != nil {
		libc.Unmap(content)
		return nil, err
	}
	return content, nil
}

func adviseOnLoad(err error) string {
	switch message := err.Error(); {
	case lacksMemory(err):
		return "unload other models, or give the server more memory"
	case strings.Contains(message, "CUDA failure"), strings.Contains(message, "CUBLAS failure"), strings.Contains(message, "CUDNN failure"):
		return "check that the card has memory free and that its driver runs CUDA 12, or set kind: KIND_CPU"
	case strings.Contains(message, "TensorRT"):
		return "check the parameters of the tensorrt accelerator, or remove it"
	case strings.Contains(message, "IR version"):
		return "export it with an older ir_version"
	case strings.Contains(message, "official released onnx opset"), strings.Contains(message, "official support for domain"):
		return "export it with an older opset"
	case strings.Contains(message, "is not a registered function/op"):
		return "name the library that has the operator in model_operations.op_library_filename, or export without it"
	case strings.Contains(message, "Could not find an implementation"):
		return "export it with types that the operator has on the CPU"
	default:
		return "check the file with onnx.checker, and export it again"
	}
}
