package config

import (
	"encoding/binary"
	"os"
	"testing"
)

func TestLoadPrefersTheNamedConfig(t *testing.T) {
	dir := modelDir(t, "m", map[string]string{"config.pbtxt": "max_batch_size: 1", "configs/big.pbtxt": "max_batch_size: 64"})
	for name, want := range map[string]int32{"": 1, "big": 64, "absent": 1} {
		d, err := Load(dir, name)
		if err != nil {
			t.Fatal(err)
		}
		checkEqual(t, d.Config().GetMaxBatchSize(), want)
	}
	_, err := Load(dir, "../config")
	checkContains(t, err, "is a path")
}

func TestLoadRefusesStandIns(t *testing.T) {
	_, err := Load(modelDir(t, "m", map[string]string{"config.pbtxt": "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"}), "")
	checkContains(t, err, "'m/config.pbtxt' is a Git LFS pointer")

	dir := modelDir(t, "m", map[string]string{"1/model.onnx": "weights"})
	if err := os.Symlink("gone", "m/config.pbtxt"); err != nil {
		t.Fatal(err)
	}
	_, err = Load(dir, "")
	checkContains(t, err, "is a symbolic link to 'gone'")
}

func TestMisnamedConfigIsNoticed(t *testing.T) {
	for _, name := range []string{"config.pbtxt.txt", "Config.pbtxt", "m.pbtxt", "1/config.pbtxt"} {
		d, err := Load(modelDir(t, "m", map[string]string{name: "max_batch_size: 8"}), "")
		if err != nil {
			t.Fatal(err)
		}
		_, warnings, err := d.Complete(rows, defaults)
		if err != nil {
			t.Fatal(err)
		}
		checkEqual(t, warnings, []string{"m: '" + name + "' is not read; rename it to config.pbtxt if it is this model's configuration"})
	}
}

func TestReadLabels(t *testing.T) {
	cfg := reference(t, `output { name: "y" label_filename: "labels.txt" } output { name: "z" }`)
	for _, text := range []string{
		"cat\n\ncafé au lait\n",
		"cat\n\ncafé au lait",
		"cat \t\n\ncafé au lait\x00\n\n\n",
		"\ufeffcat\r\n\r\ncafé au lait\r\n",
		"cat\r\rcafé au lait\r",
		inUTF16(binary.LittleEndian, "\ufeffcat\r\n\r\ncafé au lait\r\n"),
	} {
		got, err := ReadLabels(modelDir(t, "m", map[string]string{"labels.txt": text}), cfg)
		if err != nil {
			t.Fatal(err)
		}
		checkEqual(t, got, map[string][]string{"y": {"cat", "", "café au lait"}})
	}
	got, _ := ReadLabels(modelDir(t, "m", map[string]string{"labels.txt": "a\n \nb\n"}), cfg)
	checkEqual(t, got["y"], []string{"a", " ", "b"})
	_, err := ReadLabels(modelDir(t, "m", nil), cfg)
	checkContains(t, err, "label_filename of output 'y': 'm/labels.txt' does not exist")
}

func TestReadFileStaysInTheFolder(t *testing.T) {
	dir := modelDir(t, "m", map[string]string{"../blob": "outside", "config.pbtxt": ""})
	for _, path := range []string{"../blob", "warmup/../../blob", "/blob", ""} {
		_, err := ReadFile(dir, path)
		checkContains(t, err, "stays within the model's folder")
	}
	if err := os.Symlink("../blob", "m/link"); err != nil {
		t.Fatal(err)
	}
	if data, err := ReadFile(dir, "link"); string(data) != "outside" {
		t.Errorf("through a link: got %q, %v", data, err)
	}
}
