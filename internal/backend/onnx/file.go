package onnx

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"neso/internal/backend"
	"neso/internal/backend/onnx/modelfile"
	"neso/internal/infer"
	"neso/internal/native/libc"
	"neso/internal/native/ort"
	"neso/internal/repository"
)

const defaultFileName = "model.onnx"

// A modelFile is the path of a model's graph.
type modelFile struct{ path string }

func findModelFile(spec backend.Spec) (modelFile, error) {
	path := filepath.Join(spec.VersionDir, spec.Config.GetDefaultModelFilename())
	// A model of several files may be a folder of that name, with the graph inside.
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, defaultFileName)
	}
	return modelFile{path}, repository.CheckArtifact(path)
}

// size adds up the graph and its external data.
func (f modelFile) size() (int64, error) {
	info, err := os.Stat(f.path)
	if err != nil {
		return 0, err
	}
	size := info.Size()
	outline, _ := modelfile.ReadOutline(f.path) // opening it reports the error
	for _, external := range modelfile.ExternalFiles(outline) {
		size += external
	}
	return size, nil
}

// open makes a session that owns all of its memory. Left alone, the runtime maps
// external data, and the process would die if that file were truncated.
func (f modelFile) open(ctx context.Context, env *ort.Env, opts ort.SessionOptions) (*ort.Session, error) {
	defer libc.TrimHeap()
	source := ort.Source{Path: f.path, ExternalData: map[string][]byte{}}
	defer func() {
		for _, content := range source.ExternalData {
			libc.Unmap(content)
		}
	}()
	// The runtime's own format is not protobuf, and is always one file.
	if filepath.Ext(f.path) != ".ort" {
		if err := f.prepare(&source); err != nil {
			return nil, err
		}
	}
	session, err := env.NewSession(ctx, source, opts)
	if err != nil {
		return nil, fmt.Errorf("%s: ONNX Runtime %s cannot load it: %w; %s", f.path, env.Version, tidy(err), adviseOnLoad(err))
	}
	return session, nil
}

// prepare adds to source what the runtime should not, or cannot, read by itself.
func (f modelFile) prepare(source *ort.Source) error {
	outline, err := modelfile.ReadOutline(f.path)
	if errors.Is(err, modelfile.ErrMalformed) {
		return fmt.Errorf("%s: %w; copy or export it again", f.path, err)
	} else if err != nil {
		return err
	}
	for name, size := range modelfile.ExternalFiles(outline) {
		content, err := f.readExternal(name, size)
		if err != nil {
			return fmt.Errorf("%s keeps weights in %s: %w", f.path, infer.Quote(name), err)
		}
		source.ExternalData[name] = content
	}
	if modelfile.Uses(outline, "ZipMap") {
		original, err := os.ReadFile(f.path)
		if err != nil {
			return err
		}
		if source.Bytes, err = modelfile.WithoutZipMap(original); err != nil {
			return fmt.Errorf("%s: %w", f.path, err)
		}
	}
	return nil
}

// readExternal reads a file outside Go's heap, which would be slow to give it back.
func (f modelFile) readExternal(name string, minSize int64) ([]byte, error) {
	if !filepath.IsLocal(name) {
		return nil, errors.New("that is outside its folder; export it with the data beside the model")
	}
	path := filepath.Join(filepath.Dir(f.path), name)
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
