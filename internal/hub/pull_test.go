package hub

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"neso/internal/backend/llamacpp/gguf"
	"neso/internal/backend/llamacpp/gguf/gguftest"
	"neso/internal/demo"
	"neso/internal/repository"
)

func tinyONNX(t *testing.T) []byte {
	dir := t.TempDir()
	if err := demo.Write(dir); err != nil {
		t.Fatal(err)
	}
	for name, content := range filesUnder(t, dir) {
		if strings.HasSuffix(name, ".onnx") {
			return content
		}
	}
	t.Fatal("the demo has no ONNX file")
	return nil
}

func TestSplitGGUFAndItsRecord(t *testing.T) {
	parts := tinyGGUF(t, gguftest.Options{Parts: 3})
	files := map[string][]byte{"big-Q2_K.gguf": nil}
	for name, content := range parts {
		files[strings.Replace(name, "model", "a #1/big-Q8_0", 1)] = content
	}
	withHub(t, files, func(t *testing.T, h *fakeHub) {
		h.fails("hf://o/r@refs/pr/1/Q5_0", "quantisation 'Q5_0'; it has:", "0 B  'hf://o/r@refs%2Fpr%2F1/big-Q2_K.gguf'")
		h.adds("hf://o/r@refs/pr/1", 1, parts)
		var got map[string]any
		_ = json.Unmarshal(filesUnder(t, filepath.Join(h.root, "m/1"))["neso-pull.json"], &got)
		const want = "1 o/r refs/pr/1 " + fakeCommit + " [map[name:model-00001-of-00003.gguf path:a #1/big-Q8_0-00001-of-00003.gguf sha256:"
		if text := fmt.Sprintln(got["format"], got["repository"], got["revision"], got["commit"], got["files"]); !strings.HasPrefix(text, want) {
			t.Errorf("the record has %s", text)
		}
	})
}

func TestVersions(t *testing.T) {
	first, second := tinyGGUF(t, gguftest.Options{}), tinyGGUF(t, gguftest.Options{Seed: 1})
	withHub(t, first, func(t *testing.T, h *fakeHub) {
		addsNothing := func(version int64) {
			t.Helper()
			h.ranges()
			before := repository.StampModel(filepath.Join(h.root, "m"))
			result, err := h.pullWith(t.Context(), "hf://o/r")
			if err != nil || result.Added || result.Version != version || len(h.ranges())+len(h.staged()) > 0 || before != repository.StampModel(filepath.Join(h.root, "m")) {
				t.Errorf("got %+v, %v; want version %d, with nothing downloaded or changed", result, err, version)
			}
		}
		h.put("6/model.gguf", first["model.gguf"])
		addsNothing(6)
		h.files = second
		h.adds("hf://o/r", 7, second)
		addsNothing(7)
		h.files = first
		h.adds("hf://o/r", 8, first)

		h.ranges()
		h.files = second
		before := repository.StampVersion(filepath.Join(h.root, "m"), 7)
		h.adds("hf://o/r", 9, second)
		if len(h.ranges()) > 0 || before != repository.StampVersion(filepath.Join(h.root, "m"), 7) {
			t.Error("version 7 has the file, and was not copied or has changed")
		}

		// The record does not vouch for a file that has been overwritten.
		h.put("9/model.gguf", first["model.gguf"])
		h.adds("hf://o/r", 10, second)
	})
}

func TestExistingModel(t *testing.T) {
	language := tinyGGUF(t, gguftest.Options{})["model.gguf"]
	graph := tinyONNX(t)
	for _, c := range []struct{ file, content, choice, storedAs, want string }{
		{file: "1/model.onnx", choice: "a.gguf", want: "is of the kind 'onnxruntime', and this one is 'llamacpp'"},
		{file: "1/model.gguf", choice: "a.onnx", want: "is of the kind 'llamacpp'"},
		{file: "1/model.py", choice: "a.onnx", want: "is of the kind 'python'"},
		{file: "config.pbtxt", content: `backend: "python"`, choice: "a.gguf", want: "is of the kind 'python'"},
		{file: "config.pbtxt", content: `backend: `, choice: "a.gguf", want: "exists and would not load"},
		{file: "config.pbtxt", content: `backend: "llamacpp" default_model_filename: "weights"`, choice: "a.gguf", want: "default_model_filename 'weights'"},
		{file: "config.pbtxt", content: `default_model_filename: "own.gguf"`, choice: "a.gguf", storedAs: "own.gguf"},
		{file: "config.pbtxt", content: `default_model_filename: "sub/own.onnx"`, choice: "a.onnx", storedAs: "sub/own.onnx"},
		{file: "config.pbtxt", content: `version_policy { specific { versions: 5 } }`, choice: "a.onnx", storedAs: "model.onnx", want: "leaves out version 1"},
	} {
		withHub(t, map[string][]byte{"a.gguf": language, "a.onnx": graph}, func(t *testing.T, h *fakeHub) {
			h.put(c.file, []byte(c.content))
			if c.storedAs == "" {
				if h.fails("hf://o/r/"+c.choice, c.want); len(h.ranges()) > 0 {
					t.Errorf("%+v: it downloaded first", c)
				}
			} else if h.adds("hf://o/r/"+c.choice, 1, map[string][]byte{c.storedAs: h.files[c.choice]}); !strings.Contains(h.messages.String(), c.want) {
				t.Errorf("%+v: it said %s", c, &h.messages)
			}
			if now, err := os.ReadFile(filepath.Join(h.root, "m", c.file)); err != nil || string(now) != c.content {
				t.Errorf("%+v: the file has changed", c)
			}
		})
	}
}

func TestFilesThatAreNoModel(t *testing.T) {
	files := map[string][]byte{"a.gguf": tinyGGUF(t, gguftest.Options{})["model.gguf"][:100_000], "a.onnx": []byte("<html>")}
	withHub(t, files, func(t *testing.T, h *fakeHub) {
		h.fails("hf://o/r/a.gguf", "cannot be served", "is truncated")
		h.fails("hf://o/r/a.onnx", "is not an ONNX model")
		if left, _ := os.ReadDir(h.root); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
}

func TestLargeGGUFIsJudgedByItsHeader(t *testing.T) {
	large := func(metadata gguf.Metadata) []byte {
		return append(tinyGGUF(t, gguftest.Options{Metadata: metadata})["model.gguf"], make([]byte, previewAbove)...)
	}
	model, adapter := large(nil), large(gguf.Metadata{"general.type": "adapter"})
	withHub(t, map[string][]byte{"model.gguf": model, "adapter.gguf": adapter}, func(_ *testing.T, h *fakeHub) {
		h.onStorage(partly(adapter, 0, 200_000, hang))
		h.fails("hf://o/r/adapter.gguf", "'adapter.gguf' is not a language model: it is a LoRA adapter")
		// A header that the network cut is no fault of the file's.
		h.onStorage(partly(model, 0, 100, hangUp))
		h.adds("hf://o/r/model.gguf", 1, map[string][]byte{"model.gguf": model})
		h.put("1/model.gguf", nil)
		h.adds("hf://o/r/model.gguf", 2, map[string][]byte{"model.gguf": model})
	})
}

func TestCheckpointIsRefusedBeforeItsWeights(t *testing.T) {
	const llama = `{"architectures": ["LlamaForCausalLM"], "model_type": "llama", "hidden_size": 64, "intermediate_size": 128, "vocab_size": 256,
		"num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 64, "rms_norm_eps": 1e-5}`
	const bert = `{"architectures": ["BertModel"], "model_type": "bert"}`
	for _, c := range []struct{ config, others, index, want string }{
		{bert, "model.safetensors tokenizer.json", "", "its checkpoint cannot be served"},
		{bert, "model.safetensors tokenizer.json a.onnx b.onnx", "", "several models; choose one:"},
		{`{"architectures": ["GPT2LMHeadModel"], "model_type": "gpt2"}`, "model.safetensors model.onnx", "", "take tensors, not text; to pull one, name it:"},
		{llama, "model.safetensors", "", "no tokenizer.json"},
		{llama, "adapter_model.safetensors tokenizer.json", "", "merge it into its base model"},
		{llama, "a.safetensors tokenizer.json", `"x": "a.safetensors", "y": "b.safetensors"`, "needs 'b.safetensors', which the repository lacks"},
		{llama, "a.safetensors tokenizer.json", `"x": "../a.safetensors"`, "its version's folder cannot hold"},
		{llama, "a.safetensors tokenizer.json model.py", `"x": "model.py"`, "'model.py', which is not a safetensors file"},
	} {
		files := map[string][]byte{"config.json": []byte(c.config)}
		for name := range strings.FieldsSeq(c.others) {
			files[name] = []byte("{}")
		}
		if c.index != "" {
			files[weightsIndex] = []byte(`{"weight_map": {` + c.index + `}}`)
		}
		withHub(t, files, func(t *testing.T, h *fakeHub) {
			if h.fails("hf://o/r", c.want); len(h.ranges()) > 0 {
				t.Errorf("%+v: it downloaded weights", c)
			}
		})
	}
	graph := tinyONNX(t)
	withHub(t, map[string][]byte{"config.json": []byte(bert), "model.safetensors": nil, "onnx/model.onnx": graph}, func(_ *testing.T, h *fakeHub) {
		h.adds("hf://o/r", 1, map[string][]byte{"model.onnx": graph})
	})
}

func TestPullsAtOnce(t *testing.T) {
	files := map[string][]byte{"a.gguf": tinyGGUF(t, gguftest.Options{})["model.gguf"], "b.gguf": tinyGGUF(t, gguftest.Options{Seed: 1})["model.gguf"]}
	for choices, want := range map[string][]int64{"aaaa": {1}, "ab": {1, 2}} {
		withHub(t, files, func(t *testing.T, h *fakeHub) {
			h.intercept = func(http.ResponseWriter, *http.Request) bool { time.Sleep(time.Second); return false }
			var pulls sync.WaitGroup
			for _, choice := range choices {
				pulls.Go(func() {
					name := string(choice) + ".gguf"
					result, err := h.pullWith(t.Context(), "hf://o/r/"+name)
					if got, _ := os.ReadFile(filepath.Join(result.Path, "model.gguf")); err != nil || !slices.Equal(got, files[name]) {
						t.Errorf("%s: got %+v, %v, or another's file", name, result, err)
					}
				})
			}
			pulls.Wait()
			if got, _, _ := repository.Versions(filepath.Join(h.root, "m")); !slices.Equal(got, want) || len(h.ranges()) != len(want) || len(h.staged()) > 0 {
				t.Errorf("%s: got the versions %v and the leftovers %v; want %v, each downloaded once", choices, got, h.staged(), want)
			}
		})
	}
}
