package forest_test

import (
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"testing"

	"neso/internal/backend/backendtest"
	"neso/internal/backend/forest"
	"neso/internal/backend/forest/convert"
	"neso/internal/tensor"
)

var importer = []string{"neso", "forest-importer"}

func TestMain(m *testing.M) {
	if !slices.Equal(os.Args, importer) {
		m.Run()
	} else if err := convert.Work(); err != nil {
		log.Fatal(err)
	}
}

// steps are where the forest's trees split. Tree i gives 2^i if feature i%3 is above its step, and otherwise 0.
var steps = []float32{2, 5, 52, 104, 903, 1003, 1020, 2010, 3030}

func stumps() []byte {
	var text strings.Builder
	text.WriteString("tree\nversion=v4\nnum_class=1\nnum_tree_per_iteration=1\nmax_feature_idx=2\nobjective=regression\n")
	for i, step := range steps {
		fmt.Fprintf(&text, "\nTree=%d\nnum_leaves=2\nnum_cat=0\nsplit_feature=%d\nthreshold=%v\ndecision_type=2\n", i, i%3, step)
		fmt.Fprintf(&text, "left_child=-1\nright_child=-2\nleaf_value=0 %d\nleaf_count=5 5\ninternal_count=10\n", 1<<i)
	}
	return []byte(text.String() + "\nend of trees\n")
}

// answer knows that a lone split gives its feature the leaf less the mean.
func answer(inputs []tensor.Tensor) [2]tensor.Tensor {
	var sums, shap []float32
	for row := range slices.Chunk(tensor.View[float32](inputs[0].Data), backendtest.Columns) {
		var sum float32
		var parts [4]float32
		for i, step := range steps {
			leaf, mean := float32(0), float32(int(1)<<i)/2
			if row[i%3] > step {
				leaf = 2 * mean
			}
			sum, parts[i%3], parts[3] = sum+leaf, parts[i%3]+leaf-mean, parts[3]+mean
		}
		sums, shap = append(sums, sum), append(shap, parts[:]...)
	}
	rows := int64(len(sums))
	return [2]tensor.Tensor{
		{Name: "output__0", Type: tensor.FP32, Shape: tensor.Shape{rows}, Data: tensor.AsBytes(sums)},
		{Name: "treeshap_output", Type: tensor.FP32, Shape: tensor.Shape{rows, 4}, Data: tensor.AsBytes(shap)},
	}
}

func TestContract(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs Treelite")
	}
	t.Setenv("GORACE", "atexit_sleep_ms=0") // or each child would linger for a second
	backendtest.Run(t, backendtest.Subject{
		Backend: forest.New(backendtest.Options(&forest.Definition, 1)),
		File:    "model.txt", Content: stumps(),
		Function: &backendtest.Function{
			Config: `max_batch_size: 8 output [{ name: "output__0" }, { name: "treeshap_output" }]`,
			Inputs: []string{"input__0"}, Outputs: [2]string{"output__0", "treeshap_output"}, Answer: answer,
		},
	})
}
