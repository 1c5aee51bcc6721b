package tune

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"neso/internal/perf/kserve"
	"neso/internal/repository"
	"neso/internal/tune/edit"
	"neso/internal/tune/search"
)

// A model is one whose settings are searched.
type model struct {
	search.Model
	served *kserve.Model
	// forms are by variant, and "" is the user's own.
	forms map[string]*form
}

// A form is a model in one format.
type form struct {
	edit.Model
	dir string
}

func (t *tuner) newForm(m *model, dir string, served *kserve.Model) (*form, error) {
	text, err := os.ReadFile(filepath.Join(dir, repository.ConfigFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	f := &form{dir: dir, Model: edit.Model{Text: text, Served: served.Config, Callers: t.copy.callers(m.served.Name)}}
	for _, target := range t.targets {
		for _, request := range target.inputs.Requests() {
			if target.Name == m.served.Name && len(request.Inputs) > 0 && len(request.Inputs[0].Shape) > 0 {
				f.Rows = max(f.Rows, int(request.Inputs[0].Shape[0]))
			}
		}
	}
	return f, nil
}

// folder returns the model's files and config for some settings.
func (m *model) folder(s search.Settings) (folder, error) {
	f := m.forms[s.Variant]
	text, err := f.Apply(s)
	if bytes.Equal(text, f.Text) {
		text = nil
	}
	return folder{f.dir, text}, err
}
