package agree

import (
	"math"
	"strings"
	"testing"

	"neso/internal/tensor"
)

func of[T tensor.Element](kind tensor.DataType, values ...T) tensor.Tensor {
	return tensor.Tensor{Name: "y", Type: kind, Shape: tensor.Shape{int64(len(values))}, Data: tensor.AsBytes(values)}
}

func floats(values ...float64) tensor.Tensor { return of(tensor.FP64, values...) }

func texts(values ...string) tensor.Tensor {
	t := tensor.Tensor{Name: "y", Type: tensor.Bytes, Shape: tensor.Shape{int64(len(values))}}
	for _, value := range values {
		t.Data = tensor.AppendString(t.Data, value)
	}
	return t
}

func TestCompare(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	renamed, short := floats(1), floats(1)
	renamed.Name, short.Data = "z", short.Data[:4]
	for name, c := range map[string]struct {
		want, got             tensor.Tensor
		deviation, mismatches float64
		says                  string // under no tolerance; empty if they agree
	}{
		"equal":                 {want: floats(1, nan, inf, 0), got: floats(1, nan, inf, math.Copysign(0, -1))},
		"empty":                 {want: floats(), got: floats()},
		"a large value":         {floats(10, 0), floats(11, 0), 0.1, 0, `output "y" of answer 1 has 11 instead of 10 at element 0`},
		"near zero":             {floats(4, 0, 0, 0), floats(4, 0.5, 0, 0), 0.25, 0, "at element 1"},
		"a mask hides nothing":  {floats(-3e38, 2), floats(-3e38, 1), 0.5, 0, "1 instead of 2"},
		"all zeros":             {floats(0), floats(0.25), 0.25, 0, "0.25 instead of 0"},
		"overflow":              {floats(1e-100), floats(1e300), math.MaxFloat64, 0, "1e+300"},
		"FP32":                  {of[float32](tensor.FP32, 2), of[float32](tensor.FP32, 3), 0.5, 0, "3 instead of 2"},
		"FP16":                  {of[uint16](tensor.FP16, 0x4000), of[uint16](tensor.FP16, 0x4200), 0.5, 0, "3 instead of 2"},
		"BF16":                  {of[uint16](tensor.BF16, 0x4000), of[uint16](tensor.BF16, 0x4040), 0.5, 0, "3 instead of 2"},
		"NaN appears":           {floats(1), floats(nan), 0, 0, "NaN instead of 1"},
		"NaN goes":              {floats(nan), floats(1), 0, 0, "1 instead of NaN"},
		"the other infinity":    {floats(inf), floats(-inf), 0, 0, "-Inf instead of +Inf"},
		"integers beyond FP64":  {of[int64](tensor.Int64, 1<<60, 1), of[int64](tensor.Int64, 1<<60+1, 1), 0, 0.5, "differs in 1 of 2 values"},
		"negative integers":     {of[int8](tensor.Int8, -1), of[int8](tensor.Int8, -2), 0, 1, "-2 instead of -1"},
		"booleans":              {of(tensor.Bool, true), of(tensor.Bool, false), 0, 1, "false instead of true"},
		"strings":               {texts("a", "", "c", "d"), texts("a", "\x1b", "c", "d"), 0, 0.25, `"\x1b" instead of ""`},
		"the last digit":        {floats(1), floats(1 + 0x1p-52), 0x1p-52, 0, "1.0000000000000002 instead of 1"},
		"late in a long string": {texts(strings.Repeat("a", 99) + "b"), texts(strings.Repeat("a", 99) + "c"), 0, 1, `aac" instead of ..."aaaaaaaaaaaaaaaaaaaab"`},
		"another shape":         {floats(1, 2), floats(1), 0, 0, "has shape [1] instead of [2]"},
		"another type":          {floats(1), of[float32](tensor.FP32, 1), 0, 0, "is FP32 instead of FP64"},
		"missing":               {floats(1), renamed, 0, 0, "is missing"},
		"fewer bytes than said": {floats(1), short, 0, 0, "does not fit its shape"},
	} {
		t.Run(name, func(t *testing.T) {
			d := Compare([][]tensor.Tensor{{c.want}}, [][]tensor.Tensor{{c.got}})
			if d.Deviation != c.deviation || d.Mismatches != c.mismatches {
				t.Errorf("deviation %v and mismatches %v, want %v and %v", d.Deviation, d.Mismatches, c.deviation, c.mismatches)
			}
			if err := d.Check(Tolerance{}); (err == nil) != (c.says == "") || err != nil && !strings.Contains(err.Error(), c.says) {
				t.Errorf("got %v, want %q", err, c.says)
			}
			isFlaw := c.says != "" && c.deviation == 0 && c.mismatches == 0
			if err := d.Check(Tolerance{c.deviation, c.mismatches}); (err != nil) != isFlaw {
				t.Errorf("at its own tolerance: %v", err)
			}
		})
	}
}

func TestAnOutputThatChangesItsTypeIsStillCompared(t *testing.T) {
	d := Compare([][]tensor.Tensor{{floats(1)}, {texts("a", "b")}}, [][]tensor.Tensor{{floats(1)}, {texts("a", "c")}})
	if e := d.Culprit(Tolerance{}); e == nil || *e != (Element{1, `"b"`, `"c"`}) {
		t.Errorf("got %v", e)
	}
}

func TestAnOutputHasOneSizeForAllAnswers(t *testing.T) {
	want := [][]tensor.Tensor{{floats(4)}, {floats(0)}, {floats(0)}, {floats(0)}}
	got := [][]tensor.Tensor{{floats(4)}, {floats(0)}, {floats(0.5)}, {floats(0)}}
	if d := Compare(want, got); d.Deviation != 0.25 || d.Compared != 4 {
		t.Errorf("got %+v, want a deviation of 0.25 in 4 elements", d)
	}
	if d := Compare(want, got[:3]); d.Flaw == "" {
		t.Error("a missing answer is no flaw")
	}
}
