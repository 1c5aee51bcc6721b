package kit

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"google.golang.org/protobuf/proto"

	"neso/internal/pb"
)

// IsMissing is false for a broken link, so that it is reported and not passed over.
func IsMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// WriteIndex saves, as JSON, what opening a snapshot needs to know beforehand.
func WriteIndex(path string, index any) error {
	content, err := json.Marshal(index)
	if err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o600)
}

// ReadIndex fills index with what WriteIndex saved.
func ReadIndex(path string, index any) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(content, index); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// Digest makes a fact for a snapshot's recipe of the fields that it depends on.
func Digest(fields *pb.ModelConfig) (string, error) {
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(fields)
	return fmt.Sprintf("%x", sha256.Sum256(encoded)), err
}
