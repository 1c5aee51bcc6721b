package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"neso/internal/backend/llamacpp/convert"
	"neso/internal/backend/llamacpp/gguf"
	"neso/internal/infer"
	"neso/internal/repository"
	"neso/internal/snapshot"
)

const parallelFiles = 4

// A Result is the version that holds the model.
type Result struct {
	Name    string `json:"name"`
	Version int64  `json:"version,string"`
	Path    string `json:"path"`
	Commit  string `json:"commit"`
	// Added is false if the highest version already had these files.
	Added bool `json:"added"`
}

// A pull is one call of Pull, from when it holds the staging folder.
type pull struct {
	*progress
	commit  *commit
	plan    *plan
	target  *target
	staging *staging
	// found has the path of each item that a version already holds, by its name.
	found map[string]string
}

// Pull adds a model from the hub to a repository, which it creates, as the next version
// of name. It tells of its work on messages. After a failure, the repository's models are
// as they were, and another call resumes the downloads.
func (c *Client) Pull(ctx context.Context, source Source, root, name string, messages io.Writer) (result Result, err error) {
	model := repository.Place(root, name)
	if err := checkPlace(model); err != nil {
		return result, err
	}
	p := &pull{progress: &progress{out: messages}, found: map[string]string{}}
	worthResuming := true
	defer func() {
		switch {
		case err != nil && ctx.Err() != nil:
			err = errors.New("interrupted")
		case isDiskFull(err):
			err = fmt.Errorf("%w; free some space, or choose another --model-repository", err)
		}
		if p.staging != nil && p.staging.release(err != nil && worthResuming) {
			err = fmt.Errorf("%w\nThe same command resumes the download. To give it up, delete %s", err, infer.Quote(p.staging.dir))
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", source, err)
		}
	}()

	if p.commit, err = c.resolve(ctx, source, p.say); err != nil {
		return result, err
	}
	if p.plan, err = p.commit.choose(ctx, source, p.say); err != nil {
		return result, err
	}
	if p.staging, err = holdStaging(ctx, model, p.say); err != nil {
		return result, err
	}
	if p.target, err = inspect(model); err != nil {
		return result, err
	}
	if err = p.gather(ctx); err == nil {
		result, err = p.add(source)
	}
	_, isUnfit := errors.AsType[unfit](err)
	worthResuming = !isUnfit
	return result, err
}

// checkPlace refuses a name or a repository in which a server would not find the model.
func checkPlace(model repository.Model) error {
	if err := repository.CheckName(model.Name); err != nil {
		return err
	}
	if _, err := os.Lstat(model.Repository); !errors.Is(err, fs.ErrNotExist) || strings.Contains(model.Repository, "://") {
		if _, _, err := repository.Scan(model.Repository); err != nil {
			return err
		}
	}
	_, err := repository.PullStaging(model)
	return err
}

// gather finds or downloads each file of the plan.
func (p *pull) gather(ctx context.Context) error {
	if err := p.target.fit(p.plan); err != nil {
		return err
	}
	rest := p.plan.items
	if p.plan.format == formatGGUF && p.plan.size > previewAbove {
		if err := p.commit.previewGGUF(ctx, rest[0].file); err != nil {
			return err
		}
	}
	if p.plan.format == formatONNX {
		// Only the graph knows the names of the other files.
		graph := rest[0]
		if err := p.obtain(ctx, rest); err != nil {
			return err
		}
		if err := p.commit.addExternalData(p.plan, cmp.Or(p.found[graph.Name], p.staging.part(graph))); err != nil {
			return unfit{err}
		}
		rest = p.plan.items[1:]
	}
	p.staging.prune(p.plan.items)
	return p.obtain(ctx, rest)
}

func (p *pull) obtain(ctx context.Context, items []item) error {
	var missing []item
	var total, needed int64
	for _, i := range items {
		if p.found[i.Name] = p.target.find(ctx, i); p.found[i.Name] == "" {
			missing, total = append(missing, i), total+i.Size
			needed += max(i.Size-sizeOf(p.staging.part(i)), 0)
		}
	}
	if ctx.Err() != nil || len(missing) == 0 {
		return ctx.Err()
	}
	if free, known := freeSpace(p.staging.dir); known && free < needed {
		return fmt.Errorf("the download needs %s, and the disk of %s has %s free; free some space, or choose another --model-repository",
			snapshot.FormatSize(needed), infer.Quote(p.target.Repository), snapshot.FormatSize(free))
	}
	p.say(describeDownload(missing, total, needed, p.commit.id))
	var arrived atomic.Int64
	defer p.follow(max(needed, 1), &arrived)()
	downloads, ctx := errgroup.WithContext(ctx)
	downloads.SetLimit(parallelFiles)
	for _, i := range missing {
		downloads.Go(func() error {
			say := func(line string) { p.say(infer.Quote(i.Path) + ": " + line) }
			if err := p.commit.download(ctx, i.file, p.staging.part(i), say, func(n int64) { arrived.Add(n) }); err != nil {
				return fmt.Errorf("%s: %w", infer.Quote(i.Path), err)
			}
			return nil
		})
	}
	return downloads.Wait()
}

func describeDownload(items []item, total, needed int64, commit string) string {
	what := fmt.Sprint(len(items), " files")
	if len(items) == 1 {
		what = infer.Quote(items[0].Path)
	}
	if needed < total {
		return fmt.Sprintf("Resuming %s of commit %.12s: %s of %s is left", what, commit, snapshot.FormatSize(needed), snapshot.FormatSize(total))
	}
	return fmt.Sprintf("Downloading %s of commit %.12s: %s", what, commit, snapshot.FormatSize(total))
}

// add makes the gathered files a version, unless they are the highest already.
func (p *pull) add(source Source) (Result, error) {
	version, exists := p.target.has(p.plan.items, p.found)
	if !exists {
		var err error
		if version, err = p.commitVersion(source); err != nil {
			p.staging.disassemble(p.plan.items, p.found)
			return Result{}, err
		}
	}
	if !p.target.serves(version) {
		p.say(fmt.Sprintf("The model's version_policy leaves out version %d; add it there to serve it", version))
	}
	return Result{p.target.Name, version, p.target.dir(version), p.commit.id, !exists}, nil
}

func (p *pull) commitVersion(source Source) (int64, error) {
	text, err := json.MarshalIndent(record{recordFormat, source.Repository, source.Revision, p.commit.id, p.plan.items}, "", "  ")
	if err != nil {
		return 0, err
	}
	if err := p.staging.assemble(p.plan.items, p.found, append(text, '\n')); err != nil {
		return 0, err
	}
	switch dir := p.staging.versionDir(); p.plan.format {
	case formatGGUF:
		_, err = gguf.Read(filepath.Join(dir, p.plan.items[0].Name))
	case formatCheckpoint:
		_, err = convert.Find(dir)
	}
	if err != nil {
		return 0, unfit{fmt.Errorf("the files are as the hub has them, but cannot be served: %w", err)}
	}
	for {
		// A push does not take the lock, and may take the number.
		version, err := repository.Staged(p.target.Model, p.staging.dir).Commit(infer.Latest)
		now, _, _ := repository.Versions(p.target.Dir)
		if err == nil || len(now) <= len(p.target.versions) {
			return version, err
		}
		p.target.versions = now
	}
}
