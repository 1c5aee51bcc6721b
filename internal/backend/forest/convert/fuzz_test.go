package convert

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"neso/internal/backend/forest/flat"
	"neso/internal/native/treelite"
)

// A tree that is let through to Treelite can be followed to its end.
func FuzzLightGBM(f *testing.F) {
	f.Add([]byte("tree \r\nTree=0\ndecision_type=2 6 1\nleft_child=1 -1 -3\nright_child=2 -2 -4\n\nTree=1\nleft_child=\nend of trees\npandas_categorical:[[1]]"))
	f.Add([]byte("tree\nTree=0\ndecision_type=2 2\nleft_child=-1 1\nright_child=-2 -3\nend of trees"))
	f.Fuzz(func(t *testing.T, given []byte) {
		content := trimLines(slices.Clone(given))
		if !slices.Equal(strings.Fields(string(content)), strings.Fields(string(given))) {
			t.Fatalf("trimming made it %q", content)
		}
		mend, err := mendLightGBM(content)
		if err != nil {
			return
		}
		text, _, _ := bytes.Cut(content, []byte("\nend of trees"))
		trees, _ := readLightTrees(text)
		for i, tree := range trees {
			// As Treelite does, this lays out the nodes that the root leads to.
			var nodes []flat.Node
			var add func(split int) int
			add = func(split int) int {
				at := len(nodes)
				if nodes = append(nodes, flat.Node{}); at > 2*len(tree.left) {
					t.Fatalf("tree %d goes in a circle", i)
				}
				if 0 <= split && split < len(tree.left) {
					left, right := add(tree.left[split]), add(tree.right[split])
					nodes[at].Left, nodes[at].Right = left, right
				}
				return at
			}
			add(0)
			if mend.tree(i, nodes) == nil && slices.ContainsFunc(nodes, func(n flat.Node) bool { return n.Truncated != (n.Left > 0) }) {
				t.Errorf("tree %d: not just its splits were mended: %+v", i, nodes)
			}
		}
	})
}

// Hiding the encoder renames one key, and leaves the format as it was.
func FuzzXGBoost(f *testing.F) {
	f.Add([]byte(`{"learner": {"cats" : {"enc": [{"values": [1]}]}}}`))
	f.Add(slices.Concat([]byte("{"), ubjsonKey("cats"), []byte("{"), ubjsonKey("enc"), ubjsonKey("values"), []byte("[$l#L\x00\x00\x00\x00\x00\x00\x00\x01")))
	f.Fuzz(func(t *testing.T, content []byte) {
		format, err := formatOf(content)
		if err != nil || format != treelite.XGBoostJSON && format != treelite.XGBoostUBJSON {
			return
		}
		hidden, _ := hideEncoder(slices.Clone(content), format)
		count := func(in []byte, key string) int { return bytes.Count(in, []byte(key)) }
		renamed := count(content, "cats") - count(hidden, "cats")
		if renamed != count(hidden, "gbtree_model_param")-count(content, "gbtree_model_param") || renamed > 1 || renamed == 0 && !bytes.Equal(hidden, content) {
			t.Errorf("it became %q", hidden)
		}
	})
}
