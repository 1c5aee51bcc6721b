// Package tensorio reads a model's inputs from a command line and its files, and prints and
// saves its outputs.
package tensorio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"neso/client"
	"neso/internal/infer"
	"neso/internal/spelling"
	"neso/internal/tensor"
)

// Inputs gathers the tensors of one request.
type Inputs struct {
	Declared []client.TensorMetadata
	Optional []string
	// Shapes replace those that the values have.
	Shapes map[string]tensor.Shape
	// Stdin is the file named "-".
	Stdin io.Reader

	tensors   []client.Tensor
	stdinRead bool
}

// AddArgument reads NAME=VALUE, NAME:=JSON or NAME@FILE, or the bare value of the one required input.
func (in *Inputs) AddArgument(argument string) error {
	declared, operator, value, err := in.split(argument)
	if err != nil {
		return err
	}
	var t client.Tensor
	switch {
	case operator == "@":
		t, err = in.fromFile(declared.Type, value)
	case operator == ":=":
		t, err = fromJSON(declared.Type, []byte(value))
	case declared.Type == client.Bytes:
		t = client.NewTensor("", []string{value})
	default:
		t, err = fromNumbers(declared.Type, []byte(value))
	}
	return in.add(declared, t, err)
}

// split goes by the declared names, which may hold any character, and prefers the longest.
func (in *Inputs) split(argument string) (declared client.TensorMetadata, operator, value string, _ error) {
	for _, candidate := range in.Declared {
		for _, sign := range [...]string{"=", ":=", "@"} {
			if rest, ok := strings.CutPrefix(argument, candidate.Name+sign); ok && len(candidate.Name) >= len(declared.Name) {
				declared, operator, value = candidate, sign, rest
			}
		}
	}
	if operator != "" {
		return declared, operator, value, nil
	}
	// A word before a sign is more likely a misspelt name than the start of a text.
	if end := strings.IndexAny(argument, "=@ \n"); end > 0 && (argument[end] == '=' || argument[end] == '@') {
		return declared, "", "", in.unknown(strings.TrimSuffix(argument[:end], ":"))
	}
	required := slices.DeleteFunc(slices.Clone(in.Declared), func(t client.TensorMetadata) bool { return slices.Contains(in.Optional, t.Name) })
	if len(required) != 1 {
		return declared, "", "", fmt.Errorf("expected NAME=VALUE, NAME:=JSON or NAME@FILE, got %s; %s", infer.Quote(argument), in.describe())
	}
	if path, ok := strings.CutPrefix(argument, "@"); ok {
		return required[0], "@", path, nil
	}
	return required[0], "=", argument, nil
}

func (in *Inputs) fromFile(kind client.DataType, path string) (t client.Tensor, err error) {
	content, err := in.read(path)
	if err != nil {
		return t, err
	}
	switch extension := strings.ToLower(filepath.Ext(path)); {
	case extension == ".npy" || bytes.HasPrefix(content, []byte(npyMagic)):
		t, err = fromNPY(kind, content)
	case extension == ".json":
		t, err = fromJSON(kind, content)
	case kind == client.Bytes:
		t = client.NewTensor("", [][]byte{content})
	case extension == ".bin" || extension == ".raw":
		t, err = fromRaw(kind, content)
	default:
		t, err = fromNumbers(kind, content)
	}
	return t, inFile(path, err)
}

func inFile(path string, err error) error {
	switch {
	case err == nil:
		return nil
	case path == "-":
		return fmt.Errorf("standard input: %w", err)
	default:
		return fmt.Errorf("%s: %w", path, err)
	}
}

func (in *Inputs) read(path string) ([]byte, error) {
	if path != "-" {
		return os.ReadFile(path)
	}
	if in.stdinRead {
		return nil, errors.New("standard input can be read only once; name a file")
	}
	in.stdinRead = true
	return io.ReadAll(in.Stdin)
}

// AddFile reads several inputs from an .npz file, a JSON object by name, or a request's body.
func (in *Inputs) AddFile(path string) error {
	content, err := in.read(path)
	if err != nil {
		return err
	}
	if bytes.HasPrefix(content, []byte("PK")) {
		return inFile(path, in.addNPZ(content))
	}
	return inFile(path, in.addObject(content))
}

// add takes the result of reading a value, and gives it its name and its final shape.
func (in *Inputs) add(declared client.TensorMetadata, t client.Tensor, err error) error {
	if err == nil && in.has(declared.Name) {
		err = errors.New("it is given twice; keep one")
	}
	if shape, ok := in.Shapes[declared.Name]; ok && err == nil {
		t, err = reshaped(t, shape)
	}
	if err == nil {
		t.Shape, err = fit(declared.Shape, t.Shape)
	}
	if err != nil {
		return fmt.Errorf("input %s: %w", infer.Quote(declared.Name), err)
	}
	t.Name = declared.Name
	in.tensors = append(in.tensors, t)
	return nil
}

func (in *Inputs) has(name string) bool {
	return slices.ContainsFunc(in.tensors, func(t client.Tensor) bool { return t.Name == name })
}

// Tensors returns the inputs, unless one is missing.
func (in *Inputs) Tensors() ([]client.Tensor, error) {
	for _, declared := range in.Declared {
		if !in.has(declared.Name) && !slices.Contains(in.Optional, declared.Name) {
			return nil, fmt.Errorf("input %s is missing; give it as NAME=VALUE or NAME@FILE; %s", infer.Quote(declared.Name), in.describe())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(in.Shapes)) {
		if !in.has(name) {
			return nil, fmt.Errorf("--shape names %s, which is not among the inputs given", infer.Quote(name))
		}
	}
	return in.tensors, nil
}

func (in *Inputs) find(name string) (client.TensorMetadata, error) {
	for _, declared := range in.Declared {
		if declared.Name == name {
			return declared, nil
		}
	}
	return client.TensorMetadata{}, in.unknown(name)
}

func (in *Inputs) unknown(name string) error {
	var names []string
	for _, declared := range in.Declared {
		names = append(names, declared.Name)
	}
	if nearest := spelling.Nearest(name, names); nearest != "" {
		return fmt.Errorf("there is no input %s; did you mean %s?", infer.Quote(name), infer.Quote(nearest))
	}
	return fmt.Errorf("there is no input %s; %s", infer.Quote(name), in.describe())
}

func (in *Inputs) describe() string {
	lines := []string{"the model takes:"}
	for _, declared := range in.Declared {
		line := fmt.Sprintf("  %s %s %v", infer.Printable(declared.Name), declared.Type, tensor.Shape(declared.Shape))
		if slices.Contains(in.Optional, declared.Name) {
			line += " (optional)"
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

func reshaped(t client.Tensor, shape tensor.Shape) (client.Tensor, error) {
	got, _ := tensor.Shape(t.Shape).Elements()
	if want, ok := shape.Elements(); !ok || want != got {
		return t, fmt.Errorf("%d elements do not fill the shape %v", got, shape)
	}
	t.Shape = shape
	return t, nil
}

// fit makes a value's shape an instance of the declared one. A nested value may leave out leading
// dimensions of 1, and a flat one is folded if the batch is all that is in doubt.
func fit(declared, given tensor.Shape) (tensor.Shape, error) {
	mismatch := fmt.Errorf("expected the shape %v, got %v", declared, given)
	if len(given) > 1 {
		shape := append(slices.Repeat(tensor.Shape{1}, max(0, len(declared)-len(given))), given...)
		if !shape.Fits(declared) {
			return nil, mismatch
		}
		return shape, nil
	}
	shape, last, inner := slices.Clone(declared), -1, 0
	for i, dimension := range declared {
		if dimension == tensor.Variable {
			shape[i], last, inner = 1, i, inner+min(i, 1)
		}
	}
	count, _ := given.Elements()
	switch fixed, _ := shape.Elements(); {
	case count == fixed:
		return shape, nil
	case last < 0 || fixed == 0 || count%fixed != 0:
		return nil, fmt.Errorf("%d elements do not fill the shape %v", count, declared)
	case inner > 1:
		return nil, fmt.Errorf("%d elements fill the shape %v in several ways; nest them, or add --shape", count, declared)
	default:
		shape[last] = count / fixed
		return shape, nil
	}
}
