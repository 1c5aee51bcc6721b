package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"neso/internal/backend/llamacpp/convert"
	"neso/internal/backend/llamacpp/gguf"
	"neso/internal/backend/onnx/modelfile"
	"neso/internal/infer"
	"neso/internal/lazy"
	"neso/internal/repository"
)

const (
	checkpointConfig = "config.json"
	singleWeights    = "model.safetensors"
	weightsIndex     = "model.safetensors.index.json"
	onnxFile         = "model.onnx"
)

// An item is a file of the hub, and its name in the version's folder.
type item struct {
	Name string `json:"name"`
	file
}

// A plan is what a version will hold. The first item is the main file.
type plan struct {
	candidate
	items []item
	// writesText marks the checkpoint of a generative model, of whatever family.
	writesText bool
}

var generativeClass = lazy.Regexp(`(ForCausalLM|LMHeadModel)"`)

// An unfit is the reason why a candidate cannot be served.
type unfit struct{ error }

// choose plans the model that source means. It reads only small files.
func (c *commit) choose(ctx context.Context, source Source, say func(string)) (*plan, error) {
	all := candidates(c.files)
	among := narrow(all, source.Choice)
	switch {
	case len(all) == 0:
		return nil, errNoModel
	case len(among) == 0:
		return nil, fmt.Errorf("it has no model with the file, folder or quantisation %s; it has:%s", infer.Quote(source.Choice), listChoices(source, all))
	}
	var passedOver error
	wantsText := false
	for {
		best, ok := favourite(among)
		switch {
		case len(among) == 0:
			return nil, passedOver
		case wantsText && !slices.ContainsFunc(among, func(c candidate) bool { return c.format != formatONNX }):
			return nil, fmt.Errorf("%w\nIts ONNX exports take tensors, not text; to pull one, name it:%s", passedOver, listChoices(source, among))
		case !ok:
			return nil, errors.Join(passedOver, fmt.Errorf("it has several models; choose one:%s", listChoices(source, among)))
		}
		p, err := c.plan(ctx, best, say)
		if _, isUnfit := errors.AsType[unfit](err); isUnfit {
			// Many repositories have an ONNX export beside a checkpoint of another family.
			passedOver, wantsText = fmt.Errorf("its checkpoint cannot be served: %w", err), p.writesText
			among = only(among, func(c candidate) bool { return c != best })
			continue
		}
		if err == nil && passedOver != nil {
			say(fmt.Sprintf("Taking %s, as the checkpoint is not one that Neso converts", infer.Quote(best.path)))
		} else if err == nil && len(among) > 1 && best.format != formatCheckpoint {
			say(fmt.Sprintf("Taking %s, of %d models; add /FILE for another", infer.Quote(best.path), len(among)))
		}
		return p, err
	}
}

func (c *commit) plan(ctx context.Context, chosen candidate, say func(string)) (*plan, error) {
	p := &plan{candidate: chosen}
	switch chosen.format {
	case formatCheckpoint:
		return p, c.addCheckpoint(ctx, p, say)
	case formatONNX:
		return p, c.add(p, onnxFile, chosen.path)
	}
	parts := gguf.Parts(chosen.path)
	if len(parts) == 1 {
		return p, c.add(p, repository.GGUFFile, chosen.path)
	}
	for i, part := range parts {
		if err := c.add(p, fmt.Sprintf("model-%05d-of-%05d.gguf", i+1, len(parts)), part); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// add is the one way into a plan, so every name in it stays in the version's folder.
func (c *commit) add(p *plan, name, pathOnHub string) error {
	if name = path.Clean(name); !isPlainPath(name) || name == recordFile || slices.ContainsFunc(p.items, func(i item) bool { return i.Name == name }) {
		return fmt.Errorf("the model needs a file %s, which its version's folder cannot hold; it must be exported with its files beside it", infer.Quote(name))
	}
	f, ok := c.files[pathOnHub]
	if !ok {
		return fmt.Errorf("the model needs %s, which the repository lacks; try another revision or file", infer.Quote(pathOnHub))
	}
	p.items = append(p.items, item{name, f})
	return c.checkDigest(f)
}

func (c *commit) addCheckpoint(ctx context.Context, p *plan, say func(string)) error {
	has := func(name string) bool { return c.files[path.Join(p.path, name)] != file{} }
	config, err := c.read(ctx, c.files[path.Join(p.path, checkpointConfig)], say)
	if err != nil {
		return err
	}
	p.writesText = generativeClass().Match(config)
	if err := convert.CheckConfig(config); err != nil {
		return unfit{err}
	}
	names := []string{checkpointConfig}
	for _, name := range convert.SideFiles {
		if has(name) && name != weightsIndex && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	switch {
	case !has("tokenizer.json") && !has("tokenizer.model"):
		return unfit{errors.New("it has no tokenizer.json or tokenizer.model; look for a GGUF conversion of it")}
	case has(singleWeights):
		names = append(names, singleWeights)
	case has(weightsIndex):
		shards, err := c.readShards(ctx, c.files[path.Join(p.path, weightsIndex)], say)
		if err != nil {
			return err
		}
		names = append(append(names, weightsIndex), shards...)
	default:
		return unfit{fmt.Errorf("it has no %s or %s; if it is an adapter, merge it into its base model first", singleWeights, weightsIndex)}
	}
	for _, name := range names {
		if err := c.add(p, name, path.Join(p.path, name)); err != nil {
			return err
		}
	}
	return nil
}

func (c *commit) readShards(ctx context.Context, f file, say func(string)) ([]string, error) {
	text, err := c.read(ctx, f, say)
	if err != nil {
		return nil, err
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	if json.Unmarshal(text, &index) != nil || len(index.Shards) == 0 {
		return nil, unfit{fmt.Errorf("%s lists no weights; try another revision", weightsIndex)}
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	// Under another name, such as model.py, a file could be taken for a model to run.
	if at := slices.IndexFunc(shards, func(name string) bool { return !strings.HasSuffix(name, string(formatCheckpoint)) }); at >= 0 {
		return nil, unfit{fmt.Errorf("%s lists %s, which is not a safetensors file", weightsIndex, infer.Quote(shards[at]))}
	}
	return shards, nil
}

// addExternalData completes an ONNX model's plan from its graph, which is at graphPath.
func (c *commit) addExternalData(p *plan, graphPath string) error {
	outline, err := modelfile.ReadOutline(graphPath)
	if err != nil {
		return fmt.Errorf("%s: %w", infer.Quote(p.path), err)
	}
	for _, name := range slices.Sorted(maps.Keys(modelfile.ExternalFiles(outline))) {
		if !isPlainPath(name) {
			return fmt.Errorf("the external data %s lies outside the model's folder; it must be exported with its data beside it", infer.Quote(name))
		}
		if err := c.add(p, path.Join(path.Dir(p.items[0].Name), name), path.Join(path.Dir(p.path), name)); err != nil {
			return err
		}
	}
	return nil
}

// read returns a small file, verified.
func (c *commit) read(ctx context.Context, f file, say func(string)) (content []byte, err error) {
	if err := c.checkDigest(f); err != nil {
		return nil, err
	}
	if f.Size > maxPageSize {
		return nil, unfit{fmt.Errorf("%s has %d bytes, too many for such a file", infer.Quote(f.Path), f.Size)}
	}
	err = retry(ctx, say, func() (bool, error) {
		return false, c.client.get(ctx, c.address(f), 0, func(response *http.Response) (err error) {
			if content, err = io.ReadAll(io.LimitReader(response.Body, f.Size)); err != nil {
				return err
			}
			sum := f.newHash()
			if sum.Write(content); !f.matches(sum) {
				return transient{error: fmt.Errorf("%s does not have the checksum that the hub lists; check any proxy or mirror", infer.Quote(f.Path))}
			}
			return nil
		})
	})
	return content, err
}
