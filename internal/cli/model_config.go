package cli

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/encoding/protojson"

	"neso/internal/config"
	"neso/internal/pb"
	"neso/internal/repository"
)

// readConfig parses a file of either format with the server's own parsers, so
// that a mistake is reported by its line.
func readConfig(path string) (cfg *pb.ModelConfig, isJSON bool, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, false, err
	}
	if bytes.HasPrefix(bytes.TrimLeft(text, "\ufeff \t\r\n"), []byte("{")) {
		draft, err := config.FromJSON("", string(text))
		if err != nil {
			return nil, true, fmt.Errorf("%s: %w", path, err)
		}
		return draft.Config(), true, nil
	}
	draft, err := config.LoadFile("", path)
	if err != nil {
		return nil, false, err
	}
	return draft.Config(), false, nil
}

// stageConfig writes a config.pbtxt in a folder of its own.
func stageConfig(text []byte) (path string, remove func(), err error) {
	dir, err := os.MkdirTemp("", "neso-config-")
	if err != nil {
		return "", nil, err
	}
	path, remove = filepath.Join(dir, repository.ConfigFile), func() { _ = os.RemoveAll(dir) }
	if err := os.WriteFile(path, text, 0o600); err != nil {
		remove()
		return "", nil, err
	}
	return path, remove, nil
}

func configAsJSON(path string) (string, error) {
	cfg, _, err := readConfig(path)
	if err != nil {
		return "", err
	}
	text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(cfg)
	return string(text), err
}
