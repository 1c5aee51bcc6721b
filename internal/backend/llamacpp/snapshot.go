package llamacpp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"neso/internal/backend"
	"neso/internal/backend/llamacpp/convert"
	"neso/internal/backend/llamacpp/gguf"
	"neso/internal/infer"
	"neso/internal/repository"
	"neso/internal/snapshot"
)

// A snapshot is a GGUF under its default name, whole or in parts. Change layoutVersion with that.
const layoutVersion = "1"

func savedName(part, parts int) string {
	if parts == 1 {
		return repository.GGUFFile
	}
	return fmt.Sprintf("model-%05d-of-%05d.gguf", part+1, parts)
}

// Recipe implements backend.Snapshotter. It does not name the runtime, as any release
// that reads a GGUF may use what another has quantized.
func (b *Backend) Recipe(ctx context.Context, spec backend.Spec) (snapshot.Recipe, error) {
	settings, src, err := b.snapshotSource(spec)
	if err != nil {
		return snapshot.Recipe{}, unservable(err)
	}
	recipe := snapshot.Recipe{Files: map[string]string{}, Facts: map[string]string{"backend": Name, "layout": layoutVersion}}
	if !src.isCheckpoint() {
		for i, path := range src.files {
			recipe.Files[savedName(i, len(src.files))] = path
		}
		if src.size > settings.copyLimit {
			if !mayReflink(src.files[0]) {
				return snapshot.Recipe{}, tooLargeToCopy(src, settings)
			}
			recipe.Facts["copy"] = "by reflink only" // so that a refusal ends when the limit is raised
		}
		return recipe, nil
	}

	for _, path := range src.files {
		name, err := filepath.Rel(src.checkpointDir, path)
		if err != nil {
			return snapshot.Recipe{}, err
		}
		recipe.Files[name] = path
	}
	recipe.Facts["converter"] = strconv.Itoa(convert.Version)
	if settings.quantization != "" {
		recipe.Facts["quantization"] = settings.quantization
		_, err = b.libraryFor(ctx, spec.Config) // the process that builds installs nothing
	}
	return recipe, unservable(err)
}

func (b *Backend) snapshotSource(spec backend.Spec) (*settings, *source, error) {
	settings, err := b.readSettings(spec)
	if err != nil {
		return nil, nil, err
	}
	src, err := findSource(spec)
	return settings, src, err
}

func tooLargeToCopy(src *source, settings *settings) error {
	return infer.Errorf(infer.Unsupported, "it has %s and cannot be reflinked, and only %s is copied; it is mapped in place, so replace it by a rename and never write to it, or raise --backend-config=%s,%s",
		snapshot.FormatSize(src.size), snapshot.FormatSize(settings.copyLimit), Name, copyLimitKey)
}

// BuildSnapshot implements backend.Snapshotter.
func (b *Backend) BuildSnapshot(ctx context.Context, spec backend.Spec, dir string) error {
	settings, src, err := b.snapshotSource(spec)
	if err != nil {
		return err
	}
	if src.isCheckpoint() {
		err = unservable(b.convert(ctx, spec, src, settings, filepath.Join(dir, repository.GGUFFile), dir))
	} else {
		err = copyGGUF(src, settings, dir)
	}
	if err == nil {
		path, _ := ggufIn(dir)
		_, err = gguf.Read(path)
		return unservable(err)
	}
	return err
}

// unservable is for a failure that a load would meet too. To the store, the code
// Unsupported means a model that serves well enough without a snapshot.
func unservable(err error) error {
	if err != nil && infer.CodeOf(err) == infer.Unsupported {
		return infer.Invalidf("%w", err)
	}
	return err
}

func copyGGUF(src *source, settings *settings, dir string) error {
	for i, path := range src.files {
		err := copyFile(path, filepath.Join(dir, savedName(i, len(src.files))), src.size <= settings.copyLimit)
		if errors.Is(err, errNoReflink) {
			return tooLargeToCopy(src, settings)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var errNoReflink = errors.New("the file cannot be reflinked")

// copyFile never makes a hard link, through which a write would reach the store.
func copyFile(from, to string, mayCopy bool) (err error) {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	switch {
	case reflink(in, out) == nil:
		return nil
	case !mayCopy:
		return errNoReflink
	}
	_, err = io.Copy(out, in)
	return err
}

// convert writes the file target, and may need as much room again in scratchDir.
func (b *Backend) convert(ctx context.Context, spec backend.Spec, src *source, settings *settings, target, scratchDir string) error {
	if settings.quantization == "" {
		return convert.Convert(ctx, src.checkpointDir, target)
	}
	_, library, err := b.openLibrary(ctx, spec.Config)
	if err != nil {
		return err
	}
	unquantized, err := namelessFile(scratchDir)
	if err != nil {
		return err
	}
	defer unquantized.Close()
	if err := convert.Convert(ctx, src.checkpointDir, aliasOf(unquantized)); err != nil {
		return err
	}
	if err := library.Quantize(aliasOf(unquantized), target, settings.quantization, b.opts.Budget.Threads()); err != nil {
		return fmt.Errorf("%w; choose a kind other than %s with the parameter quantization", err, settings.quantization)
	}
	return nil
}

// namelessFile gives its room back when it is closed, however its process ends.
func namelessFile(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "neso-converted-")
	if err == nil {
		_ = os.Remove(file.Name()) // it is usable either way
	}
	return file, err
}

// OpenSnapshot implements backend.Snapshotter.
func (b *Backend) OpenSnapshot(ctx context.Context, spec backend.Spec, dir string) (backend.Model, error) {
	path, _ := ggufIn(dir)
	return b.openModel(ctx, spec, gguf.Parts(path), ownFiles)
}

// OpenConverted implements backend.Converter.
func (b *Backend) OpenConverted(ctx context.Context, spec backend.Spec) (backend.Model, error) {
	settings, src, err := b.snapshotSource(spec)
	if err != nil {
		return nil, err
	}
	file, err := namelessFile(os.TempDir())
	if err != nil {
		return nil, fmt.Errorf("there is no place to convert it in: %w; set TMPDIR, or use snapshots", err)
	}
	defer file.Close() // the model holds it too
	if err := b.convert(ctx, spec, src, settings, aliasOf(file), os.TempDir()); err != nil {
		return nil, err
	}
	return b.openModel(ctx, spec, []string{aliasOf(file)}, ownFiles)
}
