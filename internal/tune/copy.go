package tune

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"neso/internal/backend/builtin"
	"neso/internal/config"
	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/repository"
	"neso/internal/tune/files"
)

// A workingCopy is the part of the user's repository that the models need.
type workingCopy struct {
	source, dir string
	// entries are the names in the repository, and whether each is a model's.
	entries map[string]bool
	// needed are the entries to copy, and tuned those whose settings are searched.
	needed, tuned []string
	// stamps are of the entries that have been copied, as they were before it.
	stamps map[string]string
}

// planCopy finds what the named models need, and refuses those that cannot be tuned.
func planCopy(source string, names []string) (*workingCopy, error) {
	c := &workingCopy{source: source, entries: map[string]bool{}, stamps: map[string]string{}}
	models, _, err := repository.Scan(source)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(source)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		c.entries[entry.Name()] = false
	}
	var known []string
	for _, model := range models {
		c.entries[model.Name], known = true, append(known, model.Name)
	}
	for _, name := range names {
		switch {
		case len(known) == 0:
			return nil, fmt.Errorf("%s has no models; --model-repository names the folder that holds a folder for each", infer.Quote(source))
		case !c.entries[name]:
			return nil, fmt.Errorf("%s has no model %s; it has %s", infer.Quote(source), infer.Quote(name), repository.QuoteNames(known))
		}
		if err := c.tune(name); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// tune marks a model for the search, or an ensemble's members.
func (c *workingCopy) tune(name string) error {
	if !c.entries[name] || slices.Contains(c.tuned, name) {
		return nil // the server says what an ensemble lacks
	}
	c.need(name)
	c.tuned = append(c.tuned, name)
	cfg := c.written(name)
	if slices.Contains([]string{"llamacpp", "vllm", "tensorrtllm"}, cfg.GetBackend()) {
		return fmt.Errorf("model %s is a language model, which forms its own batches and has none of the settings that neso tune searches; measure it with 'neso perf'", infer.Quote(name))
	}
	for _, step := range cfg.GetEnsembleScheduling().GetStep() {
		if err := c.tune(step.GetModelName()); err != nil {
			return err
		}
	}
	return nil
}

// written returns a model's config as far as it can be known without a load. The
// server reports what is wrong with one.
func (c *workingCopy) written(name string) *pb.ModelConfig {
	draft, err := config.Load(filepath.Join(c.source, name), "")
	if err != nil {
		return nil
	}
	_ = draft.Resolve(name, config.Options{AutoComplete: true, ModelFiles: builtin.ModelFiles()})
	return draft.Config()
}

// callers returns the repository's ensembles that have the model as a step, tuned or not.
func (c *workingCopy) callers(name string) (ensembles []*pb.ModelConfig) {
	for _, entry := range slices.Sorted(maps.Keys(c.entries)) {
		if !c.entries[entry] {
			continue
		}
		if cfg := c.written(entry); slices.Contains(steps(cfg), name) {
			ensembles = append(ensembles, cfg)
		}
	}
	return ensembles
}

func steps(ensemble *pb.ModelConfig) (names []string) {
	for _, step := range ensemble.GetEnsembleScheduling().GetStep() {
		names = append(names, step.GetModelName())
	}
	return names
}

// need adds an entry, its steps, and the neighbours that its config or code refers to as
// "../NAME". The models that code calls are found by needNamedIn.
func (c *workingCopy) need(name string) {
	if _, exists := c.entries[name]; !exists || slices.Contains(c.needed, name) {
		return
	}
	c.needed = append(c.needed, name)
	if !c.entries[name] {
		return
	}
	for _, step := range steps(c.written(name)) {
		c.need(step)
	}
	dir := filepath.Join(c.source, name)
	code, _ := fs.Glob(os.DirFS(dir), "*/model.py") // the pattern is valid
	for _, file := range append(code, repository.ConfigFile) {
		text, _ := repository.ReadFile(filepath.Join(dir, file), 16<<20) // what is not read names nothing
		for _, other := range slices.Sorted(maps.Keys(c.entries)) {
			mentions := func(format string) bool { return bytes.Contains(text, fmt.Appendf(nil, format, other)) }
			if mentions(`../%s"`) || mentions("../%s'") || mentions("../%s/") ||
				c.entries[other] && (mentions(`model_name="%s"`) || mentions("model_name='%s'")) {
				c.need(other)
			}
		}
	}
}

// needNamedIn adds the models that a failure names, as a call to one that is not there
// does. It reports whether there was any.
func (c *workingCopy) needNamedIn(failure error) bool {
	before := len(c.needed)
	for _, name := range slices.Sorted(maps.Keys(c.entries)) {
		if c.entries[name] && strings.Contains(failure.Error(), infer.Quote(name)) {
			c.need(name)
		}
	}
	return len(c.needed) > before
}

// fetch copies what is needed and not there yet.
func (c *workingCopy) fetch() error {
	if err := os.MkdirAll(c.dir, 0o755); err != nil {
		return err
	}
	for _, name := range c.needed {
		if _, copied := c.stamps[name]; !copied {
			c.stamps[name] = c.stamp(name)
			if err := files.Fill(filepath.Join(c.dir, name), filepath.Join(c.source, name), files.Copy); err != nil {
				return fmt.Errorf("copying %s: %w", infer.Quote(name), err)
			}
		}
	}
	return nil
}

func (c *workingCopy) stamp(name string) string {
	path := filepath.Join(c.source, name)
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		return fmt.Sprint(info.Size(), info.ModTime().UnixNano())
	}
	return stampOf(path)
}

// deliver copies the entries to dir. It takes them from the repository, since a model may
// have written to its copy, unless they have changed there.
func (c *workingCopy) deliver(dir string) (changed bool, err error) {
	err = files.EmptyDir(dir)
	for _, name := range c.needed {
		from := c.source
		if c.stamp(name) != c.stamps[name] {
			from, changed = c.dir, true
		}
		err = errors.Join(err, files.Fill(filepath.Join(dir, name), filepath.Join(from, name), files.Copy))
	}
	return changed, err
}

// A folder is a model's files, with another config if that is set.
type folder struct {
	dir    string
	config []byte
}

// arrange makes a repository of links, to the given folders and to the rest of the copy.
// If alone is set, that leaves out the other models.
func (c *workingCopy) arrange(dir string, folders map[string]folder, alone bool) error {
	errs := []error{files.EmptyDir(dir)}
	for _, name := range c.needed {
		to := filepath.Join(dir, name)
		switch f, given := folders[name]; {
		case !given && alone && c.entries[name]:
		case !given:
			errs = append(errs, os.Symlink(filepath.Join(c.dir, name), to))
		case f.config == nil:
			errs = append(errs, os.Symlink(f.dir, to))
		default:
			entries, err := os.ReadDir(f.dir)
			errs = append(errs, err, os.Mkdir(to, 0o755), os.WriteFile(filepath.Join(to, repository.ConfigFile), f.config, 0o600))
			for _, entry := range entries {
				if entry.Name() != repository.ConfigFile {
					errs = append(errs, os.Symlink(filepath.Join(f.dir, entry.Name()), filepath.Join(to, entry.Name())))
				}
			}
		}
	}
	return errors.Join(errs...)
}
