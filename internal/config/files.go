package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/repository"
)

// maxFileSize bounds a label file or a warm-up input, which are read whole.
const maxFileSize = 2 << 30

// ReadFile reads a file that a configuration names. Its path must stay within
// the model's folder, but symbolic links may lead out, as they do in hub caches.
func ReadFile(modelDir, relative string) ([]byte, error) {
	if err := checkLocal(relative); err != nil {
		return nil, err
	}
	return repository.ReadFile(filepath.Join(modelDir, relative), maxFileSize)
}

func checkLocal(relative string) error {
	if !filepath.IsLocal(relative) {
		return infer.Invalidf("%s must be a relative path that stays within the model's folder; move the file there, or link to it", infer.Quote(relative))
	}
	return nil
}

// ReadLabels returns the labels of each output that has a label file. A label's
// index is its line's, so a blank line is a class with no label.
func ReadLabels(modelDir string, cfg *pb.ModelConfig) (map[string][]string, error) {
	labels := map[string][]string{}
	for _, output := range cfg.GetOutput() {
		if output.GetLabelFilename() == "" {
			continue
		}
		data, err := ReadFile(modelDir, output.GetLabelFilename())
		if err != nil {
			return nil, fmt.Errorf("label_filename of output %s: %w", infer.Quote(output.GetName()), err)
		}
		var lines []string
		for line := range strings.Lines(strings.TrimRight(decodeText(data), "\n")) {
			// Padding goes, but a character model may have a space for a label.
			line = strings.TrimRight(line, "\r\n")
			lines = append(lines, cmp.Or(strings.TrimRight(line, " \t\x00"), line))
		}
		labels[output.GetName()] = lines
	}
	return labels, nil
}
