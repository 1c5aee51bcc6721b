package modelfile

import (
	"testing"

	"neso/internal/pb/onnxpb"
)

func TestAWindowFitsIfItsPaddingCoversIt(t *testing.T) {
	kernel := list("kernel_shape", 3, 3)
	autoPad := func(mode string) *onnxpb.Attribute { return &onnxpb.Attribute{Name: new("auto_pad"), S: []byte(mode)} }
	for name, c := range map[string]struct {
		attributes []*onnxpb.Attribute
		fits       bool
	}{
		"padded":          {[]*onnxpb.Attribute{kernel, list("pads", 1, 1, 1, 1), autoPad("NOTSET")}, true},
		"on one axis":     {[]*onnxpb.Attribute{kernel, list("pads", 1, 0, 1, 0)}, false},
		"dilated":         {[]*onnxpb.Attribute{kernel, list("pads", 1, 1, 1, 1), list("dilations", 1, 2)}, false},
		"the same size":   {[]*onnxpb.Attribute{kernel, autoPad("SAME_UPPER")}, true},
		"pads overridden": {[]*onnxpb.Attribute{kernel, list("pads", 1, 1, 1, 1), autoPad("VALID")}, false},
	} {
		if windowMayNotFit(&onnxpb.Node{Attribute: c.attributes}) == c.fits {
			t.Errorf("%s: want fits %t", name, c.fits)
		}
	}
}

func TestOnlyWhatARequestCannotCropKeepsItsSize(t *testing.T) {
	for graph, safe := range map[string]bool{
		"c Conv fixed w; y MaxPool c":    true,
		"c Slice fixed w w; y MaxPool c": true,
		"c Slice fixed n n; y MaxPool c": false,
		"c Add fixed image; y MaxPool c": false,
	} {
		g := &onnxpb.Graph{
			Node: nodes(graph), Initializer: []*onnxpb.Tensor{int64s("w", 1)},
			Input: []*onnxpb.Value{shaped("fixed", -1, 3, 8, 8), shaped("image", 1, 3, -1, -1), typed("n", int64Elements)},
		}
		g.Node[1].Attribute = []*onnxpb.Attribute{list("kernel_shape", 2, 2)}
		if hazard := Hazard(&onnxpb.Model{Graph: g}); (hazard == "") != safe {
			t.Errorf("%s: got %q", graph, hazard)
		}
	}
}
