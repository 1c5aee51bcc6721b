// Package convert turns a framework's model file into a flat forest. Treelite does the
// parsing, in a child process, and what it drops from the file is put back.
package convert

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"neso/internal/backend/forest/flat"
	"neso/internal/infer"
	"neso/internal/native/treelite"
)

// Version must rise with any change to what a file converts to, so that snapshots are rebuilt.
const Version = 1

// A Job says what to convert.
type Job struct {
	// Library is the path of libtreelite, and File that of the model.
	Library, File string
	// SkipUnknown passes over fields of XGBoost's that Treelite does not know.
	SkipUnknown bool
}

// run is on a locked thread.
func (j Job) run() (*flat.Builder, error) {
	library, err := treelite.Open(j.Library)
	if err != nil {
		return nil, fmt.Errorf("%w; name another with --runtime-library, or leave that out and run 'neso runtime install treelite'", err)
	}
	content, err := os.ReadFile(j.File)
	if err != nil {
		return nil, err
	}
	b, err := convert(library, content, j.SkipUnknown)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", j.File, err)
	}
	return b, nil
}

func convert(library *treelite.Library, content []byte, skipUnknown bool) (*flat.Builder, error) {
	content = bytes.TrimPrefix(content, []byte(byteOrderMark))
	format, err := formatOf(content)
	if err != nil {
		return nil, err
	}
	var mend mending
	switch format {
	case treelite.LightGBM:
		content = trimLines(content)
		mend, err = mendLightGBM(content)
	case treelite.XGBoostJSON, treelite.XGBoostUBJSON:
		content, mend = hideEncoder(content, format)
	case treelite.XGBoostBinary, treelite.Checkpoint:
	}
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, saveAgain)
	}
	model, err := library.Load(format, content, skipUnknown)
	if err != nil && bytes.Contains(content, []byte("gblinear")) {
		return nil, errors.New("it is a linear model; " + constantLeaves)
	} else if err != nil {
		return nil, fmt.Errorf("cannot read it as %s: %s; %s", format, infer.Quote(err.Error()), adviceOn(err.Error()))
	}
	defer model.Close()
	b, err := flatten(model, mend)
	if err != nil {
		return nil, fmt.Errorf("cannot serve this forest: %w", err)
	}
	return b, nil
}

// A mending is what a file says and Treelite does not pass on.
type mending struct {
	notes []string
	// tree, if set, corrects one.
	tree func(index int, nodes []flat.Node) error
}

var links = map[string]flat.Link{
	"identity": flat.Identity, "identity_multiclass": flat.Identity,
	"sigmoid": flat.Sigmoid, "multiclass_ova": flat.Sigmoid, "softmax": flat.Softmax,
	"exponential": flat.Exponential, "exponential_standard_ratio": flat.Halving,
	"logarithm_one_plus_exp": flat.Softplus, "signed_square": flat.SignedSquare, "hinge": flat.Hinge,
}

func flatten(m *treelite.Model, mend mending) (*flat.Builder, error) {
	info := flat.Info{Features: m.Features, Link: links[m.Postprocessor], LinkScale: m.SigmoidAlpha, Notes: mend.notes}
	if info.Link == flat.Halving {
		info.LinkScale = 1 / m.RatioC
	}
	if info.Link == "" || math.IsNaN(info.LinkScale) || math.IsInf(info.LinkScale, 0) {
		return nil, fmt.Errorf("its postprocessor %s is unknown, or has no finite scale", infer.Quote(m.Postprocessor))
	}
	for _, classes := range m.Classes {
		info.Classes = append(info.Classes, int(classes))
	}
	const mostWarnings = 8
	warnings := slices.Compact(slices.Sorted(slices.Values(m.Warnings)))
	for _, warning := range warnings[:min(len(warnings), mostWarnings)] {
		info.Notes = append(info.Notes, "Treelite says: "+infer.Quote(warning))
	}
	b, err := flat.NewBuilder(info, m.Bases, m.Average)
	if err != nil {
		return nil, err
	}
	for i := range m.Trees {
		tree, err := readTree(m, i, info.Width())
		if err == nil && mend.tree != nil {
			err = mend.tree(i, tree.Nodes)
		}
		if err == nil {
			err = b.Add(tree)
		}
		if err != nil {
			return nil, fmt.Errorf("tree %d: %w", i, err)
		}
	}
	return b, nil
}

func readTree(m *treelite.Model, index, width int) (flat.Tree, error) {
	t, err := m.Tree(index)
	if err != nil {
		return flat.Tree{}, err
	}
	target, class := int(m.TargetOf[index]), int(m.ClassOf[index])
	if target < 0 && class >= 0 && width > 1 {
		return flat.Tree{}, errors.New("it predicts one class of every target; give it all their classes, or one target")
	}
	tree := flat.Tree{Nodes: make([]flat.Node, len(t.Kind)), Output: max(target, 0)*width + max(class, 0)}
	for i := range tree.Nodes {
		if tree.Nodes[i], err = readNode(t, i); err != nil {
			return flat.Tree{}, fmt.Errorf("node %d %w", i, err)
		}
	}
	return tree, nil
}

func readNode(t *treelite.Tree, i int) (n flat.Node, err error) {
	n = flat.Node{Cover: cover(t, i), Feature: int(t.Feature[i]), Left: int(t.Left[i]), Right: int(t.Right[i]), MissingLeft: t.MissingLeft[i] != 0}
	mirrored := false
	switch t.Kind[i] {
	case treelite.Leaf:
		if n.Values, err = part(t.Vectors, t.VectorBegin[i], t.VectorEnd[i]); len(n.Values) == 0 {
			n.Values = t.Value[i : i+1]
		}
	case treelite.CategoricalSplit:
		n.Categorical, mirrored = true, t.CategoriesRight[i] != 0
		n.Categories, err = part(t.Categories, t.CategoryBegin[i], t.CategoryEnd[i])
	case treelite.NumericalSplit:
		comparison := t.Comparison[i]
		if comparison < treelite.Less || comparison > treelite.GreaterOrEqual {
			return n, errors.New("tests for equality; make it a categorical split")
		}
		n.Threshold, n.Inclusive = t.Threshold[i], comparison == treelite.LessOrEqual || comparison == treelite.Greater
		mirrored = comparison >= treelite.Greater && !math.IsNaN(n.Threshold)
	default:
		err = errors.New("is of an unknown kind")
	}
	if mirrored {
		n.Left, n.Right, n.MissingLeft = n.Right, n.Left, !n.MissingLeft
	}
	return n, err
}

// cover is what each framework's own SHAP values weigh a node by. LightGBM's have only counts.
func cover(t *treelite.Tree, i int) float64 {
	switch {
	case len(t.Hessian) > 0 && t.HasHessian[i] != 0:
		return t.Hessian[i]
	case len(t.Count) > 0 && t.HasCount[i] != 0:
		return float64(t.Count[i])
	default:
		return math.NaN()
	}
}

func part[T any](all []T, begin, end uint64) ([]T, error) {
	if begin > end || end > uint64(len(all)) {
		return nil, errors.New("refers to data that the file lacks")
	}
	return all[begin:end], nil
}
