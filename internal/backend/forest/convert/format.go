package convert

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"strings"

	"neso/internal/lazy"
	"neso/internal/native/treelite"
)

// headSize is enough to tell the formats apart.
const headSize = 512

// byteOrderMark is what an editor on Windows may put before a text.
const byteOrderMark = "\xef\xbb\xbf"

var lightGBMHead = lazy.Regexp(`^tree[ \t]*\r?\n`)

// Sniff tells a file's format by its first bytes, since XGBoost has written three under one name.
func Sniff(path string) (treelite.Format, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	head, err := io.ReadAll(io.LimitReader(file, headSize))
	if err != nil {
		return "", err
	}
	return formatOf(bytes.TrimPrefix(head, []byte(byteOrderMark)))
}

func formatOf(content []byte) (treelite.Format, error) {
	head := content[:min(len(content), headSize)]
	begins := func(prefix string) bool { return bytes.HasPrefix(head, []byte(prefix)) }
	names := func(booster string) bool {
		return bytes.Contains(head, append(binary.LittleEndian.AppendUint64(nil, uint64(len(booster))), booster...))
	}
	switch {
	case names("gbtree"), names("dart"), names("gblinear"):
		return treelite.XGBoostBinary, nil // first, as it may begin with anything
	case begins("{L"), begins("{i"), begins("{U"):
		return treelite.XGBoostUBJSON, nil
	case bytes.HasPrefix(bytes.TrimSpace(head), []byte("{")):
		if bytes.Contains(head, []byte(`"num_tree_per_iteration"`)) {
			return "", errors.New("it is LightGBM's JSON dump, which is not a model file; write model.txt with the booster's save_model")
		}
		return treelite.XGBoostJSON, nil
	case lightGBMHead().Match(head):
		return treelite.LightGBM, nil
	case len(head) > 4 && head[0] >= 3 && head[0] < 16 && string(head[1:4]) == "\x00\x00\x00":
		return treelite.Checkpoint, nil // its major version
	case begins("\x80"):
		return "", errors.New("it is a pickle, which only Python can read; write it with the booster's save_model, " +
			`or for scikit-learn with treelite.sklearn.import_model(model).serialize("checkpoint.tl")`)
	case begins("booster["), begins("["):
		return "", errors.New("it is XGBoost's dump, which is not a model file; write it with the booster's save_model")
	default:
		return "", errors.New("it is not a model of XGBoost's or LightGBM's, nor a Treelite checkpoint; write it with the booster's save_model or Treelite's serialize")
	}
}

const (
	saveAgain      = "copy or save it again"
	constantLeaves = "only trees with constant leaves can be served, so train those or serve it as a Python model"
)

// adviceOn gives the fix for one of Treelite's errors.
func adviceOn(message string) string {
	says := func(words string) bool { return strings.Contains(message, words) }
	switch {
	case says("linear trees"):
		return constantLeaves
	case says("is not recognized"):
		return "if a newer XGBoost wrote it, set the parameter xgboost_allow_unknown_field to true, and check its answers"
	case says("objective"), says("Objective"), says("not yet support"), says("don't support"), says("not support"):
		return "serve it as a Python model instead"
	default:
		return saveAgain
	}
}
