package convert

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"neso/internal/backend/forest/flat"
)

// A split's decision_type has two flags, and then two bits that say what counts as missing.
const (
	defaultsLeft  = 1 << 1
	missingKinds  = 3 << 2
	missingIsZero = 1 << 2
)

// A lightTree has an entry for each split. A negative child is a leaf.
type lightTree struct{ decisions, left, right []int }

// trimLines drops the white space that an editor may leave at the ends of lines, in place.
func trimLines(content []byte) []byte {
	trimmed := content[:0]
	for line := range bytes.Lines(content) {
		trimmed = append(append(trimmed, bytes.TrimRight(line, " \t\r\n")...), '\n')
	}
	return trimmed
}

// mendLightGBM reads what Treelite does not: which splits count zero as missing, and which way
// they send it. It also checks the structure, which Treelite would follow in circles.
func mendLightGBM(content []byte) (mending, error) {
	text, rest, complete := bytes.Cut(content, []byte("\nend of trees"))
	if !complete {
		return mending{}, errors.New("it stops before the line 'end of trees'")
	}
	trees, err := readLightTrees(text)
	if err != nil {
		return mending{}, err
	}
	mend := mending{tree: func(index int, nodes []flat.Node) error {
		if index >= len(trees) || len(nodes) != 2*len(trees[index].left)+1 {
			return errors.New("num_leaves does not fit its splits")
		}
		if len(nodes) > 1 {
			trees[index].mend(0, nodes, 0)
		}
		return nil
	}}
	if bytes.Contains(rest, []byte("\npandas_categorical:[[")) {
		mend.notes = []string{codesNote}
	}
	return mend, nil
}

func readLightTrees(text []byte) ([]lightTree, error) {
	var trees []lightTree
	var t lightTree
	fields := map[string]*[]int{"decision_type": &t.decisions, "left_child": &t.left, "right_child": &t.right}
	for i, block := range bytes.Split(text, []byte("\nTree="))[1:] {
		t = lightTree{}
		for line := range bytes.Lines(block) {
			key, values, _ := bytes.Cut(line, []byte("="))
			field := fields[string(key)]
			if field == nil {
				continue
			}
			for word := range bytes.FieldsSeq(values) {
				number, err := strconv.Atoi(string(word))
				if err != nil {
					return nil, fmt.Errorf("tree %d: %s is not a list of integers", i, key)
				}
				*field = append(*field, number)
			}
		}
		if !t.isSound() {
			return nil, fmt.Errorf("tree %d: its splits do not form a tree", i)
		}
		trees = append(trees, t)
	}
	return trees, nil
}

// isSound reports whether each child is in range, is not the root, and has one parent.
func (t lightTree) isSound() bool {
	splits := len(t.left)
	if len(t.right) != splits || len(t.decisions) != splits {
		return false
	}
	seen := map[int]bool{0: true}
	for _, children := range [][]int{t.left, t.right} {
		for _, child := range children {
			if seen[child] || child >= splits || ^child > splits {
				return false
			}
			seen[child] = true
		}
	}
	return true
}

// mend corrects nodes[at], which is Treelite's copy of a split, and all below it.
func (t lightTree) mend(split int, nodes []flat.Node, at int) {
	n, decision := &nodes[at], t.decisions[split]
	n.Truncated = true
	if !n.Categorical && decision&missingKinds == missingIsZero {
		n.ZeroIsMissing, n.MissingLeft = true, decision&defaultsLeft != 0
	}
	// LightGBM reads any value in the band as zero, so no threshold divides it.
	if band := float64(flat.ZeroBand); -band <= n.Threshold && n.Threshold < 0 {
		n.Threshold, n.Inclusive = -band, false
	} else if 0 <= n.Threshold && n.Threshold < band {
		n.Threshold = band
	}
	if t.left[split] >= 0 {
		t.mend(t.left[split], nodes, n.Left)
	}
	if t.right[split] >= 0 {
		t.mend(t.right[split], nodes, n.Right)
	}
}
