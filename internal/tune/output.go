package tune

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"neso/internal/infer"
	"neso/internal/repository"
	"neso/internal/tune/page"
	"neso/internal/tune/result"
)

// The names in the output folder.
const (
	RecordFile  = "run.json"
	ReportFile  = "report.html"
	ModelsDir   = "models"
	variantsDir = "variants"
	workDir     = ".neso-tune"
)

// An output is the folder that a run owns, and has locked.
type output struct {
	dir  string
	lock *os.File
	made bool
	// earlier is the record that was there, if any.
	earlier *result.Run
	// resumable says that the record on disk needs the working files.
	resumable bool
}

func openOutput(dir, repo string) (*output, error) {
	o := &output{}
	var err error
	if o.dir, err = resolve(dir); err == nil {
		err = o.open(repo)
	}
	if err != nil {
		_ = o.lock.Close() // nil is allowed
		return nil, fmt.Errorf("--output %s: %w", infer.Quote(dir), err)
	}
	return o, nil
}

func (o *output) open(repo string) (err error) {
	if err := o.checkApart(repo); err != nil {
		return err
	}
	_, err = os.Stat(o.dir)
	o.made = err != nil
	if err := os.MkdirAll(o.dir, 0o755); err != nil {
		return err
	}
	if o.lock, err = os.Open(o.dir); err != nil {
		return err
	}
	// A file system that has no locks is no reason to refuse.
	if err := unix.Flock(int(o.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return errors.New("another neso tune is writing there; wait for it, or name another folder")
	}
	if err := o.checkOurs(); err != nil {
		return err
	}
	if err := os.MkdirAll(o.work(), 0o700); err != nil {
		return err
	}
	return os.RemoveAll(o.work("copy"))
}

// checkApart refuses a folder that overlaps the repository, or what a link in it leads to.
func (o *output) checkApart(repo string) error {
	sources := []string{repo}
	models, _, _ := repository.Scan(repo) // planCopy has reported a failure
	for _, model := range models {
		sources = append(sources, repository.Folders(model.Dir)...)
	}
	for _, source := range sources {
		source, err := resolve(source)
		switch {
		case err != nil:
			return err
		case within(o.dir, source):
			return errors.New("it is inside the model repository, which tuning never changes; name a folder outside it")
		case within(source, o.dir):
			return errors.New("it holds the model repository or a part of it, which tuning never changes; name another folder")
		}
	}
	return nil
}

// checkOurs reads an earlier run's record, and refuses to replace anything else.
func (o *output) checkOurs() error {
	text, err := os.ReadFile(filepath.Join(o.dir, RecordFile))
	if errors.Is(err, fs.ErrNotExist) {
		entries, err := os.ReadDir(o.dir)
		for _, entry := range entries {
			if entry.Name() != workDir && entry.Name() != "lost+found" {
				return fmt.Errorf("it holds %s, which neso tune did not write; name a folder that is empty or does not exist", infer.Quote(entry.Name()))
			}
		}
		return err
	} else if err != nil {
		return err
	}
	var run result.Run
	switch err := json.Unmarshal(text, &run); {
	case run.Version > result.Version && run.Fingerprint != "":
		return fmt.Errorf("its %s has format %d, from a later Neso; name another folder", RecordFile, run.Version)
	case err != nil || run.Version != result.Version || run.Fingerprint == "":
		return fmt.Errorf("its %s is not a record of neso tune, or is damaged; name a folder that is empty or does not exist", RecordFile)
	}
	if _, err := os.Lstat(o.models()); err == nil && run.OutputStamp != stampOf(o.models()) {
		return fmt.Errorf("its folder %s is not as neso tune left it; move that away, or name another folder", ModelsDir)
	}
	o.earlier, o.resumable = &run, run.Outcome == result.Unfinished
	return nil
}

func (o *output) models() string { return filepath.Join(o.dir, ModelsDir) }

func (o *output) work(names ...string) string {
	return filepath.Join(o.dir, workDir, filepath.Join(names...))
}

func (o *output) variants(names ...string) string {
	return filepath.Join(o.dir, variantsDir, filepath.Join(names...))
}

func stampOf(dir string) string { return fmt.Sprintf("%x", repository.StampModel(dir)) }

// save replaces the record, and then the report, each in one step.
func (o *output) save(run *result.Run) error {
	record, err := json.MarshalIndent(run, "", "  ")
	if err != nil {
		return err
	}
	if err := o.replace(RecordFile, append(record, '\n')); err != nil {
		return err
	}
	o.resumable = run.Outcome == result.Unfinished
	var report bytes.Buffer
	if err := page.Write(&report, run); err != nil {
		return err
	}
	return o.replace(ReportFile, report.Bytes())
}

func (o *output) replace(name string, content []byte) error {
	file, err := os.Create(o.work(name))
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(o.dir, name))
}

// close deletes the working files unless a resumption will use them. What it cannot
// delete does no harm.
func (o *output) close() {
	if !o.resumable {
		_ = os.RemoveAll(o.work())
	}
	if o.made {
		_ = os.Remove(o.dir) // only if it is empty
	}
	_ = o.lock.Close()
}

// resolve returns an absolute path without links, for one whose end need not exist.
func resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	parent, err := resolve(filepath.Dir(path))
	return filepath.Join(parent, filepath.Base(path)), err
}

func within(path, dir string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}
