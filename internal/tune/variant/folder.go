package variant

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"neso/internal/repository"
	"neso/internal/tune/edit"
	"neso/internal/tune/files"
)

// hasOwnFile is false of the formats that are only a configuration.
func (f Format) hasOwnFile() bool { return f != OpenVINO && f != TensorRT && f != TensorRTFP16 }

// build fills dir with the model in a format.
func (m *Maker) build(ctx context.Context, format Format, base source, dir string) error {
	versionDir := repository.VersionDir(dir, base.version)
	if err := os.MkdirAll(versionDir, 0o755); err != nil {
		return err
	}
	file := base.served.GetDefaultModelFilename()
	var err error
	if format.hasOwnFile() {
		file = m.fileName(format, base.version)
		err = m.convert(ctx, format, base, filepath.Join(versionDir, file))
	} else {
		err = files.Fill(versionDir, base.versionDir(), files.Copy)
	}
	if err != nil {
		return err
	}
	if err := copyShared(base.dir, dir); err != nil {
		return err
	}
	text, err := os.ReadFile(filepath.Join(base.dir, repository.ConfigFile))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	cfg := configFor(format, base, file)
	if err := m.keepChecksums(ctx, cfg, base.version, dir); err != nil {
		return err
	}
	if text, err = edit.Rewrite(text, cfg); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, repository.ConfigFile), text, 0o644)
}

// fileName returns one that the original's version does not have, so that copying the
// variant over it destroys nothing.
func (m *Maker) fileName(format Format, version int64) string {
	stem := "model"
	if format != ONNX {
		stem += "." + string(format)
	}
	isFree := func(name string) bool {
		return !exists(filepath.Join(repository.VersionDir(m.original.Dir, version), name))
	}
	name := stem + ".onnx"
	for n := 2; !isFree(name) || !isFree(name+".data"); n++ {
		name = fmt.Sprintf("%s.%d.onnx", stem, n)
	}
	return name
}

// whyNotFile finds a file that no converter takes, before gigabytes are installed to find it.
func whyNotFile(format Format, base source) error {
	switch extension := filepath.Ext(base.file()); {
	case extension == ".ort" && (format.hasOwnFile() || format == OpenVINO):
		return skipped("only ONNX Runtime reads an .ort file; tune the .onnx file that it was made from")
	case base.served.GetBackend() != pytorchBackend:
		return nil
	case extension == ".py" || isCompiledPackage(base.file()):
		return skipped("a module in model.py or an AOTInductor package has no graph to convert; save one with torch.export.save")
	}
	return nil
}

func isCompiledPackage(path string) bool {
	archive, err := zip.OpenReader(path)
	if err != nil {
		return false
	}
	defer func() { _ = archive.Close() }()
	return slices.ContainsFunc(archive.File, func(f *zip.File) bool { return strings.Contains(f.Name, "/data/aotinductor/") })
}

// copyShared copies what all versions use, such as labels and warm-up data.
func copyShared(from, to string) error {
	versions, _, err := repository.Versions(from)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := entry.Name()
		isVersion := slices.ContainsFunc(versions, func(v int64) bool { return name == strconv.FormatInt(v, 10) })
		if isVersion || name == repository.ConfigFile || name == ".git" {
			continue
		}
		// The model loads without whatever a broken link stood for.
		if err := files.Fill(filepath.Join(to, name), filepath.Join(from, name), files.Copy); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}
