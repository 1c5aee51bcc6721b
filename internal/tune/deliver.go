package tune

import (
	"bytes"
	"os"
	"path/filepath"

	"neso/internal/repository"
	"neso/internal/tune/edit"
	"neso/internal/tune/files"
	"neso/internal/tune/result"
	"neso/internal/tune/search"
	"neso/internal/tune/variant"
)

// deliver writes the models with the winner's settings, or as they are if there is none.
func (t *tuner) deliver() error {
	staging := t.out.work("models")
	changed, err := t.copy.deliver(staging)
	if err != nil {
		return err
	}
	if changed {
		t.notef("The repository changed during the run. The output has the models as they were when it began.")
	}
	if t.record.Winner != nil {
		settings := candidateOf(t.record.Winner).Settings
		for _, m := range t.models {
			if err := t.deliverModel(m, settings[m.Name], filepath.Join(staging, m.Name)); err != nil {
				return err
			}
		}
	}
	// The record goes first, so that the folder is never there without its stamp.
	t.record.OutputStamp = stampOf(staging)
	if err := t.save(); err != nil {
		return err
	}
	return os.Rename(staging, t.out.models())
}

// deliverModel turns a copy of the original's folder into the winner's.
func (t *tuner) deliverModel(m *model, s search.Settings, dir string) error {
	f := m.forms[s.Variant]
	before := m.forms[""].Text
	after, err := f.Apply(s)
	if err != nil || bytes.Equal(before, after) {
		return err
	}
	if s.Variant != "" {
		if err := files.Fill(dir, f.dir, files.Copy); err != nil {
			return err
		}
	}
	for _, caveat := range f.Caveats(s) {
		t.notef("%s: %s", m.Name, caveat)
	}
	if format := variant.Format(s.Variant); format != "" {
		t.noteFormat(m, format)
	}
	if files.IsLink(filepath.Join(t.Repository, m.Name, repository.ConfigFile)) {
		t.notef("%s: Its %s is a symbolic link. Remove that before you copy, or cp changes the file that it leads to.", m.Name, repository.ConfigFile)
	}
	t.record.Changes = append(t.record.Changes, result.Change{Model: m.Name, Diff: edit.Diff(m.Name+"/"+repository.ConfigFile, before, after)})
	return os.WriteFile(filepath.Join(dir, repository.ConfigFile), after, 0o644)
}

// noteFormat says what a winning format changes, beyond speed.
func (t *tuner) noteFormat(m *model, format variant.Format) {
	if format.Lossy() {
		t.notef("%s: The format %s is lossy, so answers differ from the original's. Check them on more of your data, or leave it out of --formats.", m.Name, format)
	}
	if file := m.forms[string(format)].Served.GetDefaultModelFilename(); file != m.served.Config.GetDefaultModelFilename() {
		t.notef("%s: Only the served version was converted. With this config, any other version needs a %s too.", m.Name, file)
	}
}
