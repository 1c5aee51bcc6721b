package hub

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"neso/internal/backend/llamacpp/gguf"
	"neso/internal/infer"
	"neso/internal/lazy"
	"neso/internal/snapshot"
)

// A format is a kind of model, by the extension of its main file.
type format string

const (
	formatCheckpoint format = ".safetensors"
	formatGGUF       format = ".gguf"
	formatONNX       format = ".onnx"
)

// A candidate is one of the models in a repository.
type candidate struct {
	format format
	// path is a checkpoint's folder, which may be ".", or else the main or first file.
	path string
	// size is for a list of choices. It leaves out an ONNX model's external data.
	size int64
}

// preferredQuantisations starts with the one that llama.cpp and Ollama take by default.
var preferredQuantisations = []string{"Q4_K_M", "Q4_K_S", "Q4_0", "Q5_K_M", "Q6_K", "Q8_0"}

var (
	partSuffix = lazy.Regexp(`-\d{5}-of-\d{5}$`)
	// companion matches GGUF files that go with a model and are not one.
	companion = lazy.Regexp(`(?i)(^|[._-])mmproj([._-]|$)|(^|[._-])imatrix(_[a-z]+)?\.gguf$`)
)

// candidates lists the models among files, by path.
func candidates(files map[string]file) (all []candidate) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		switch base, dir := path.Base(name), path.Dir(name); {
		case base == checkpointConfig:
			weights := candidate{format: formatCheckpoint, path: dir}
			isCheckpoint := false
			for _, f := range files {
				if path.Dir(f.Path) == dir && format(path.Ext(f.Path)) == formatCheckpoint {
					isCheckpoint, weights.size = true, weights.size+f.Size
				}
			}
			if isCheckpoint {
				all = append(all, weights)
			}
		case format(path.Ext(base)) == formatONNX:
			all = append(all, candidate{formatONNX, name, files[name].Size})
		case format(path.Ext(base)) == formatGGUF && !companion().MatchString(base):
			if parts := gguf.Parts(name); parts[0] == name {
				model := candidate{format: formatGGUF, path: name}
				for _, part := range parts {
					model.size += files[part].Size
				}
				all = append(all, model)
			}
		}
	}
	return all
}

// narrow returns the candidates that the user's choice may mean: those of that file,
// else in that folder, else with that quantisation.
func narrow(all []candidate, choice string) []candidate {
	if choice == "" {
		return all
	}
	for _, means := range []func(candidate) bool{
		func(c candidate) bool {
			if c.format == formatCheckpoint {
				base := path.Base(choice)
				return path.Dir(choice) == c.path && (base == checkpointConfig || base == singleWeights || base == weightsIndex)
			}
			return c.path == gguf.Parts(choice)[0]
		},
		func(c candidate) bool { return strings.HasPrefix(c.path+"/", choice+"/") },
		func(c candidate) bool { return c.isQuantised(choice) },
	} {
		if found := only(all, means); len(found) > 0 {
			return found
		}
	}
	return nil
}

// isQuantised reports whether the name ends with tag as a word, so that Q4_0 is not Q4_0_4_4.
func (c candidate) isQuantised(tag string) bool {
	stem := partSuffix().ReplaceAllString(strings.TrimSuffix(path.Base(c.path), string(c.format)), "")
	before, ok := strings.CutSuffix(strings.ToLower(stem), strings.ToLower(tag))
	return ok && c.format != formatCheckpoint && (before == "" || strings.ContainsAny(before[len(before)-1:], "._-"))
}

// favourite picks among candidates, unless only the user can tell.
func favourite(among []candidate) (candidate, bool) {
	is := func(f format) func(candidate) bool { return func(c candidate) bool { return c.format == f } }
	preferences := []func(candidate) bool{func(c candidate) bool { return c.path == "." }}
	for _, tag := range preferredQuantisations {
		preferences = append(preferences, func(c candidate) bool { return c.format == formatGGUF && c.isQuantised(tag) })
	}
	preferences = append(preferences, is(formatGGUF),
		func(c candidate) bool { return c.path == "model.onnx" },
		func(c candidate) bool { return path.Base(c.path) == "model.onnx" },
		func(candidate) bool { return true })
	for _, preferred := range preferences {
		if found := only(among, preferred); len(found) > 0 {
			return found[0], len(found) == 1
		}
	}
	return candidate{}, false
}

func only(all []candidate, keep func(candidate) bool) []candidate {
	return slices.DeleteFunc(slices.Clone(all), func(c candidate) bool { return !keep(c) })
}

var errNoModel = errors.New("it has no safetensors checkpoint, GGUF file or ONNX model; look for a conversion of it to one of these")

// listChoices gives a line for each candidate, as the user would write it.
func listChoices(source Source, among []candidate) string {
	const limit = 40
	var text strings.Builder
	for _, c := range among[:min(len(among), limit)] {
		if source.Choice = c.path; c.path == "." {
			source.Choice = checkpointConfig
		}
		fmt.Fprintf(&text, "\n  %10s  %s", snapshot.FormatSize(c.size), infer.Quote(source.String()))
	}
	if len(among) > limit {
		fmt.Fprintf(&text, "\n  and %d more", len(among)-limit)
	}
	return text.String()
}
