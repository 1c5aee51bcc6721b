package variant

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"neso/internal/repository"
)

// hasOwnFile is false of the formats that are only a configuration.
func (f Format) hasOwnFile() bool { return f != OpenVINO && f != TensorRT && f != TensorRTFP16 }

// build fills dir with the model in a format.
func (m *Maker) build(ctx context.Context, format Format, base source, dir string) error {
	versionDir := filepath.Join(dir, strconv.FormatInt(base.version, 10))
	if err := os.MkdirAll(versionDir, 0o755); err != nil {
		return err
	}
	file := base.served.GetDefaultModelFilename()
	var err error
	if format.hasOwnFile() {
		file = m.fileName(format, base.version)
		err = m.convert(ctx, format, base, filepath.Join(versionDir, file))
	} else {
		err = copyTree(base.versionDir(), versionDir)
	}
	if err != nil {
		return err
	}
	if err := copyShared(base.dir, dir); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, repository.ConfigFile), configText(configFor(format, base, file)), 0o644)
}

// fileName returns one that the original's version does not have, so that copying the
// variant over it destroys nothing.
func (m *Maker) fileName(format Format, version int64) string {
	stem := "model"
	if format != ONNX {
		stem += "." + string(format)
	}
	isFree := func(name string) bool {
		_, err := os.Lstat(filepath.Join(m.original.Dir, strconv.FormatInt(version, 10), name))
		return err != nil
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
	return copyEntries(from, to, func(name string) bool {
		return name == repository.ConfigFile || name == ".git" ||
			slices.ContainsFunc(versions, func(v int64) bool { return name == strconv.FormatInt(v, 10) })
	})
}

func copyEntries(from, to string, leaveOut func(name string) bool) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if leaveOut(entry.Name()) {
			continue
		}
		if err := copyTree(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

// copyTree follows symbolic links, as a relative one would lead nowhere from the copy.
func copyTree(from, to string) error {
	info, err := os.Stat(from)
	switch {
	case errors.Is(err, os.ErrNotExist): // a broken link, which the model loads without
		return nil
	case err != nil:
		return err
	case info.IsDir():
		if err := os.MkdirAll(to, 0o755); err != nil {
			return err
		}
		return copyEntries(from, to, func(string) bool { return false })
	case !info.Mode().IsRegular():
		return nil
	}
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = in.Close() }()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm()|0o200)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}
