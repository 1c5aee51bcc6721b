package repository

import (
	"os"
	"testing"
)

func TestStampsChangeWithWhatCounts(t *testing.T) {
	replaceKeepingTimes := func(path string) error {
		info, _ := os.Stat(path)
		_ = os.WriteFile("new", []byte("CONTENT"), 0o644)
		_ = os.Chtimes("new", info.ModTime(), info.ModTime())
		return os.Rename("new", path)
	}
	create := func(path string) error { return os.WriteFile(path, nil, 0o644) }
	mkdir := func(path string) error { return os.Mkdir(path, 0o755) }
	for _, c := range []struct {
		change         func(string) error
		path           string
		model, version bool
	}{
		{replaceKeepingTimes, "m/1/model.onnx", true, true},
		{replaceKeepingTimes, "blobs/data", true, true},
		{os.Remove, "m/1/data", true, true},
		{create, "m/labels.txt", true, true},
		{create, "m/config.pbtxt", true, false},
		{mkdir, "m/3", true, false},
		{mkdir, "m/3.tmp", true, false},
		{mkdir, "m/incoming-v3", true, false},
		{mkdir, "m/templates", true, true},
		{mkdir, "m/env/lib/python3/site-packages/new-1.0.dist-info", true, true},
		{create, "m/env/lib/module.py", false, false},
		{replaceKeepingTimes, "m/2/model.onnx", true, false},
		{mkdir, "m/1/__pycache__", false, false},
		{mkdir, "m/" + stagingPrefix + "1", false, false},
	} {
		lay(t, "m/1/model.onnx", "m/2/model.onnx", "blobs/data", "m/1/data -> ../../blobs/data", "m/2/loop -> .", "m/env/pyvenv.cfg", "m/env/lib/python3/site-packages/")
		model, version := StampModel("m"), StampVersion("m", 1)
		if err := c.change(c.path); err != nil {
			t.Fatal(err)
		}
		if (StampModel("m") != model) != c.model || (StampVersion("m", 1) != version) != c.version {
			t.Errorf("%s: want the model's stamp to change: %t, and version 1's: %t", c.path, c.model, c.version)
		}
	}
}

func TestBeingWritten(t *testing.T) {
	lay(t, "m/1/model.onnx")
	file, err := os.OpenFile("m/1/model.onnx", os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	if !BeingWritten("m") {
		t.Error("an open file was not noticed")
	}
	_ = file.Close()
	if BeingWritten("m") {
		t.Error("a closed file counts as open")
	}
}
