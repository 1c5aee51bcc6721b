package openvino

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"neso/internal/backend"
	"neso/internal/backend/kit"
	"neso/internal/backend/onnx/modelfile"
	"neso/internal/infer"
	"neso/internal/repository"
)

// A source is a model's files, as their owner wrote them.
type source struct {
	path string
	isIR bool
	// files has path and the files of its weights, by names that do not depend on their folder.
	files map[string]string
	size  int64
}

func findSource(spec backend.Spec) (*source, error) {
	path := filepath.Join(spec.VersionDir, spec.Config.GetDefaultModelFilename())
	if onnx := filepath.Join(spec.VersionDir, "model.onnx"); filepath.Base(path) == "model.xml" && kit.IsMissing(path) && !kit.IsMissing(onnx) {
		path = onnx
	}
	extension := filepath.Ext(path)
	if extension != ".xml" && extension != ".onnx" {
		return nil, fmt.Errorf("%s: the openvino backend reads .xml and .onnx files; convert it to an IR with OpenVINO's ovc", path)
	}
	// A model of several files may be a folder of that name, with the graph inside.
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, "model"+extension)
	}
	s := &source{path: path, isIR: extension == ".xml", files: map[string]string{}}
	if err := s.add("graph"+extension, path, 0); err != nil {
		return nil, err
	}
	if s.isIR {
		return s, s.addWeights()
	}
	return s, s.addExternalData()
}

func (s *source) add(name, path string, minSize int64) error {
	if err := repository.CheckArtifact(path); err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.Size() < minSize {
		return fmt.Errorf("it is cut short, at %d of %d bytes; copy it again", info.Size(), minSize)
	}
	s.files[name], s.size = path, s.size+info.Size()
	return nil
}

func (s *source) weightsPath() string { return strings.TrimSuffix(s.path, ".xml") + ".bin" }

// addWeights allows for a graph with no constants, whose .bin is empty or left out.
func (s *source) addWeights() error {
	path := s.weightsPath()
	if info, err := os.Stat(path); kit.IsMissing(path) || err == nil && info.Mode().IsRegular() && info.Size() == 0 {
		return nil
	}
	return s.add("weights", path, 0)
}

func (s *source) addExternalData() error {
	_, external, err := modelfile.ReadToServe(s.path)
	if err != nil {
		return err
	}
	for name, size := range external {
		if err := s.add("data/"+name, filepath.Join(filepath.Dir(s.path), name), size); err != nil {
			return fmt.Errorf("%s keeps weights in %s: %w", s.path, infer.Quote(name), err)
		}
	}
	return nil
}

// advise says what to do about a file that OpenVINO cannot read or compile.
func (s *source) advise(err error) string {
	switch message := err.Error(); {
	case lacksMemory(err):
		return "unload other models, or give the server more memory"
	case s.isIR && strings.Contains(message, "bin file"):
		return fmt.Sprintf("put the whole of the %s that was saved with it beside it", filepath.Base(s.weightsPath()))
	case strings.Contains(message, "No conversion rule"), strings.Contains(message, "unsupported opset"):
		return "name the library that has the operation in the parameter " + extensionParameter + ", or export without it"
	case strings.Contains(message, "dynamic rank"):
		return "give each input's dims in the configuration, and set the parameter RESHAPE_IO_LAYERS to YES"
	default:
		return "copy or export it again"
	}
}
