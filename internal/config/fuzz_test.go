package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"google.golang.org/protobuf/proto"

	"neso/internal/infer"
	"neso/internal/pb"
)

// An outline's ranges nest in order, and cutting out its comments changes nothing.
func FuzzOutline(f *testing.F) {
	f.Add(everything(f))
	for _, s := range spellings {
		f.Add(s.odd)
	}
	f.Fuzz(func(t *testing.T, text string) {
		o, err := ParseOutline("c", []byte(text))
		if err != nil {
			return
		}
		checkNesting(t, o.Text, o.Fields, Range{0, len(o.Text)})
		// The line end keeps it from being taken for UTF-16.
		bare, at := "\n\n", 0
		for _, comment := range o.Comments {
			bare, at = bare+o.Text[at:comment.Start], comment.End
		}
		again, err := ParseOutline("c", []byte(bare+o.Text[at:]))
		if err != nil || len(again.Comments) > 0 || !proto.Equal(again.Config, o.Config) {
			t.Errorf("without its comments it is %q: %v", bare+o.Text[at:], err)
		}
	})
}

func checkNesting(t *testing.T, text string, fields []Field, within Range) {
	for _, field := range fields {
		if field.Start < within.Start || field.End > within.End || !strings.HasPrefix(text[field.Start:], field.Name) {
			t.Fatalf("%s at %v is not within %v", field.Name, field.Range, within)
		}
		at := field.Start
		for _, value := range field.Values {
			if value.Start < at || value.End <= value.Start || value.End > field.End {
				t.Fatalf("%s at %v has a value at %v", field.Name, field.Range, value.Range)
			}
			checkNesting(t, text, value.Fields, value.Range)
			at = value.End
		}
		within.Start = field.End
	}
}

// A load call's JSON is refused in one line, or is printed as JSON that means the same.
func FuzzFromJSON(f *testing.F) {
	d, _ := parse(everything(f))
	f.Add(string(AppendJSON(nil, d.Config())))
	f.Add(`{"maxBatchSize": "8", "input": [{"name": "x", "data_type": 11, "dims": ["-1", 2e0]}], "parameters": {"a": {"string_value": "\ud800"}}, "dynamic_batching": null}`)
	f.Fuzz(func(t *testing.T, text string) {
		d, err := FromJSON("m", text)
		if err == nil {
			again, jsonErr := FromJSON("m", string(AppendJSON(nil, d.Config())))
			if _, wireErr := proto.Marshal(d.Config()); wireErr != nil || jsonErr != nil || !proto.Equal(again.Config(), d.Config()) {
				t.Fatalf("%v does not survive: %v, %v", d.Config(), wireErr, jsonErr)
			}
			_, _, err = d.Complete(rows, defaults)
		}
		if err != nil && (infer.CodeOf(err) != infer.InvalidArgument || strings.ContainsFunc(err.Error(), unicode.IsControl)) {
			t.Fatalf("the error is not one printable line with a code: %q", err)
		}
	})
}

// A label's index is its line's, and Windows' line ends and byte-order mark make no difference.
func FuzzLabels(f *testing.F) {
	f.Add("cat\n\n \ndog  \nétoile\x00\n\n")
	dir, cfg := f.TempDir(), &pb.ModelConfig{Output: []*pb.ModelOutput{{Name: "y", LabelFilename: "labels.txt"}}}
	f.Fuzz(func(t *testing.T, text string) {
		read := func(text string) []string {
			if err := os.WriteFile(filepath.Join(dir, "labels.txt"), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			labels, err := ReadLabels(dir, cfg)
			if err != nil {
				t.Fatal(err)
			}
			return labels["y"]
		}
		read(text)
		text = "first\n" + strings.ReplaceAll(text, "\r", "")
		lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
		labels := read("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"))
		if len(labels) != len(lines) {
			t.Fatalf("%d labels from %d lines", len(labels), len(lines))
		}
		for i, label := range labels {
			if padding, ok := strings.CutPrefix(lines[i], label); !ok || strings.Trim(padding, " \t\x00") != "" || label == "" && lines[i] != "" {
				t.Errorf("the line %q gave %q", lines[i], label)
			}
		}
	})
}
