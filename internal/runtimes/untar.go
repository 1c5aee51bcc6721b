package runtimes

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// untar writes the plain files under one folder of a .tar.gz into dir, and leaves out git's.
func untar(ctx context.Context, archive, folder, dir string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	inflated, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	for members := tar.NewReader(inflated); ctx.Err() == nil; {
		member, err := members.Next()
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
		name, wanted := strings.CutPrefix(path.Clean(member.Name), folder+"/")
		if !wanted || member.Typeflag != tar.TypeReg || name == ".git" {
			continue
		}
		if err := writeFrom(members, filepath.Join(dir, name), member.FileInfo().Mode().Perm()); err != nil {
			return unwritable(err)
		}
	}
	return ctx.Err()
}

func writeFrom(contents io.Reader, target string, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, contents)
	return errors.Join(err, file.Close())
}
