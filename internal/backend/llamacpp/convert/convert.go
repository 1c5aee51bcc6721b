// Package convert turns a Hugging Face checkpoint into a GGUF file that answers as transformers
// does. What llama.cpp cannot reproduce is refused, or noted in the file under KeyWarnings.
//
// Weights stream through a buffer of one attention head, so memory is set by the vocabulary.
package convert

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"neso/internal/backend/llamacpp/gguf"
)

// Version changes whenever the same checkpoint would be converted differently.
const Version = 1

// KeyWarnings is the metadata that says, a line each, where the file departs from its checkpoint.
const KeyWarnings = "neso.conversion.warnings"

// A conversion gathers what the file will hold.
type conversion struct {
	dir      string
	config   *modelConfig
	metadata gguf.Metadata
	tensors  []gguf.Source
	warnings []string
}

func (c *conversion) warn(format string, args ...any) {
	c.warnings = append(c.warnings, fmt.Sprintf(format, args...))
}

// Convert writes the checkpoint in dir to the file out. It checks all of the checkpoint before
// it writes, and leaves no file if it fails.
func Convert(ctx context.Context, dir, out string) error {
	checkpoint, err := Find(dir)
	if err != nil {
		return err
	}
	weights, err := openWeights(dir, checkpoint.shards)
	if err != nil {
		return err
	}
	defer weights.close()

	c := &conversion{dir: dir, config: checkpoint.config, metadata: gguf.Metadata{}}
	// Tensors come first: their shapes vouch for the sizes in the config.
	if err := c.addTensors(ctx, weights); err != nil {
		return err
	}
	if err := c.addSettings(); err != nil {
		return err
	}
	if err := c.addTokenizer(); err != nil {
		return err
	}
	if len(c.warnings) > 0 {
		c.metadata[KeyWarnings] = strings.Join(c.warnings, "\n")
	}
	return c.write(ctx, out)
}

func (c *conversion) write(ctx context.Context, path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	err = cmp.Or(gguf.Write(cancellable{ctx, file}, c.metadata, c.tensors), file.Close())
	if err != nil {
		_ = os.Remove(path)
	}
	return err
}

type cancellable struct {
	ctx context.Context
	out io.Writer
}

func (w cancellable) Write(p []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.out.Write(p)
}
