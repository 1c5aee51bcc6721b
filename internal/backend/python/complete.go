package python

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"sync"

	"neso/internal/config"
	"neso/internal/lazy"
	"neso/internal/repository"
	"neso/internal/worker"
)

type versionID struct {
	namespace, name string
	version         int64
}

// A completion is what auto_complete_config returned, and from what.
type completion struct {
	inputs  [sha256.Size]byte
	amended string
}

var (
	plainClass     = lazy.Regexp(`(?m)^class\s+TritonPythonModel\s*(\(\s*(object)?\s*\))?\s*:`)
	classDecorator = lazy.Regexp(`(?m)^@`)
)

// mayComplete is false only for a class that is written out in full, without the method.
func mayComplete(source []byte) bool {
	return bytes.Contains(source, []byte("auto_complete_config")) || !plainClass().Match(source) || classDecorator().Match(source)
}

// complete returns the configuration as the model amends it, or nothing. As on Triton
// that takes a process of its own, so that it leaves no trace in an instance.
func (m *model) complete(ctx context.Context) (amended string, err error) {
	if !m.backend.opts.AutoComplete {
		return "", nil
	}
	source, err := repository.ReadFile(m.files.ModelFile, maxSourceSize)
	if err != nil || !mayComplete(source) {
		return "", err
	}
	spec := m.spec
	written := config.AppendJSON(nil, spec.Config)
	id := versionID{spec.Namespace, spec.Name, spec.Version}
	inputs := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %x %s", source, written, m.files, repository.StampVersion(spec.Dir, spec.Version), m.env.ID))
	if last, ok := m.backend.completions.Load(id); ok && last.(completion).inputs == inputs {
		return last.(completion).amended, nil
	}

	args := struct {
		files
		Config string `json:"config"`
	}{m.files, string(written)}
	var once sync.Once // it may die, and be restarted, before it is closed
	w, err := m.startWorker(ctx, spec, func(ctx context.Context, l *worker.Link) (err error) {
		once.Do(func() { err = l.Call(ctx, "complete", args, &amended) })
		return err
	})
	if err != nil {
		return "", err
	}
	w.Close()
	m.backend.completions.Store(id, completion{inputs, amended})
	return amended, nil
}
