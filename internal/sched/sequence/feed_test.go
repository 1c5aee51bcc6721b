package sequence

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"neso/internal/infer"
	"neso/internal/tensor"
)

func TestControlsAndPadding(t *testing.T) {
	const config = `max_batch_size: 2 input { name: "x" dims: -1 } input { name: "size" dims: 1 is_shape_tensor: true }
	sequence_batching {
		control_input { name: "start" control { kind: CONTROL_SEQUENCE_START int32_false_true: [-1, 7] } }
		control_input { name: "end" control { kind: CONTROL_SEQUENCE_END fp32_false_true: [0.5, 2] } }
		control_input { name: "ready" control { kind: CONTROL_SEQUENCE_READY bool_false_true: [false, true] } }
		control_input { name: "id" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_STRING } } }`
	var g *rig
	var seen []string
	withRig(t, config, func(made *rig) {
		g = made
		for _, word := range []string{"[a1", "[b1]", "a2]"} {
			g.submit(g.request(word, ints("x", 3, 4), ints("size", 9)))
		}
		g.want("rows", &seen, []string{
			`0s x=[3 4] size=[9] start=[7] end=[0.5] ready=[true] id=["a"]`,
			`0s x=[0 0] size=[9] start=[-1] end=[0.5] ready=[false] id=[""]`,
			`0s x=[3 4] size=[9] start=[7] end=[2] ready=[true] id=["b"]`,
			`0s x=[3 4] size=[9] start=[-1] end=[2] ready=[true] id=["a"]`,
		})
	}, func(b *infer.Batch) {
		for _, r := range b.Requests {
			g.note(&seen, show(r.Inputs))
			r.Answer(nil)
		}
	})
}

func TestCorrelationIDs(t *testing.T) {
	tests := []struct {
		dataType   string
		id         any
		want, fail string
	}{
		{"INT32", uint64(math.MaxInt32), "id=[2147483647]", ""},
		{"INT32", uint64(math.MaxInt32 + 1), "", "use one of at most 2147483647"},
		{"UINT32", uint64(math.MaxUint32), "id=[4294967295]", ""},
		{"UINT32", uint64(math.MaxUint32 + 1), "", "use one of at most 4294967295"},
		{"INT64", uint64(math.MaxInt64), "id=[9223372036854775807]", ""},
		{"INT64", uint64(math.MaxInt64 + 1), "", "does not fit control 'id'"},
		{"UINT64", uint64(math.MaxUint64), "id=[18446744073709551615]", ""},
		{"UINT64", "7", "", "sequence batching control 'id' data-type is 'BYTES', but model 'm' expects 'UINT64'"},
		{"STRING", "é", `id=["é"]`, ""},
		{"STRING", uint64(7), "", "sequence batching control 'id' data-type is 'UINT64', but model 'm' expects 'BYTES'"},
	}
	for _, test := range tests {
		feed, err := NewFeed(parseConfig(t, `sequence_batching { control_input { name: "id" control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_`+test.dataType+` } } }`), "")
		if err != nil {
			t.Fatal(err)
		}
		if err = feed.checkID(test.id); test.fail != "" {
			wantError(t, err, infer.InvalidArgument, test.fail)
			continue
		}
		r := infer.Request{Sequence: infer.Sequence{ID: test.id}}
		feed.Begin(&r)
		if got := show(r.Inputs); err != nil || got != test.want || r.Inputs[0].Shape.String() != "[1]" {
			t.Errorf("%s %v: got %s %v and error %v, want %s", test.dataType, test.id, got, r.Inputs[0].Shape, err, test.want)
		}
	}
}

func TestInitialState(t *testing.T) {
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, "initial_state"), 0o700); err != nil {
		t.Fatal(err)
	}
	for name, data := range map[string][]byte{"three": tensor.AsBytes([]int32{4, 5, 6}), "word": tensor.AppendString(nil, "hi")} {
		if err := os.WriteFile(filepath.Join(dir, "initial_state", name), data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	tests := []struct{ state, want, fail string }{
		{`data_type: TYPE_INT32 dims: [-1, 2]`, "in=[0 0][1,1,2]", ""},
		{`data_type: TYPE_STRING dims: 2`, `in=["" ""][1,2]`, ""},
		{`data_type: TYPE_INT32 dims: -1 initial_state { dims: 0 zero_data: true }`, "in=[][1,0]", ""},
		{`data_type: TYPE_INT32 dims: -1 initial_state { dims: 2 data_file: "three" }`, "in=[4 5][1,2]", ""},
		{`data_type: TYPE_STRING dims: 1 initial_state { dims: 1 data_file: "word" }`, `in=["hi"][1,1]`, ""},
		{`data_type: TYPE_INT32 dims: 4 initial_state { dims: 4 data_file: "three" }`, "", "initial_state of state 'in': 'initial_state/three': expected 16 bytes"},
		{`data_type: TYPE_STRING dims: 2 initial_state { dims: 2 data_file: "word" }`, "", "expected 2 BYTES elements"},
	}
	for _, test := range tests {
		feed, err := NewFeed(parseConfig(t, `max_batch_size: 2 sequence_batching { state { input_name: "in" output_name: "out" `+test.state+` } }`), dir)
		if test.fail != "" || err != nil {
			wantError(t, err, infer.InvalidArgument, test.fail)
			continue
		}
		var r infer.Request
		feed.Begin(&r)
		if got := show(r.Inputs) + r.Inputs[0].Shape.String(); got != test.want {
			t.Errorf("%s: got %s, want %s", test.state, got, test.want)
		}
	}
}

const history = `max_batch_size: 2 output { name: "y" } sequence_batching { oldest {}
	state { input_name: "in" output_name: "out" data_type: TYPE_INT32 dims: -1 initial_state { dims: 0 zero_data: true } } }`

// appending answers with the state as y, and adds x to it. A negative x fails the
// request after the new state has been sent, and 0 gives a state of the wrong type.
func appending(b *infer.Batch) {
	for _, r := range b.Requests {
		old, x := valuesOf(r.Inputs, "in"), valuesOf(r.Inputs, "x")[0]
		outputs := []tensor.Tensor{ints("out", append(old, x)...)}
		if r.Wants("y") {
			outputs = append(outputs, ints("y", old...))
		}
		switch {
		case !r.Wants("out"):
			r.Fail(errors.New("the state was not asked for"))
		case x < 0:
			r.Sink.Send(infer.Response{Outputs: outputs[:1]})
			r.Fail(errors.New("negative"))
		case x == 0:
			outputs[0].Type = tensor.FP32
			fallthrough
		default:
			r.Answer(outputs)
		}
	}
}

func TestStateSurvivesFailuresAndNotRestarts(t *testing.T) {
	withRig(t, history, func(g *rig) {
		step := func(word string, x int32) { g.submit(g.request(word, ints("x", x))) }
		step("[a1", 1)
		step("a2", 2)
		step("a3", -1)
		step("a4", 0)
		step("[b1", 9)
		step("a5", 3)
		step("[a6", -1)
		step("a7]", 5)
		g.wantResponses("0s a1 y=[]", "0s a2 y=[1]", "0s a3 internal", "0s a4 internal", "0s b1 y=[]", "0s a5 y=[1 2]", "0s a6 internal", "0s a7 y=[]")
		wantError(t, g.errs["a4"], infer.Internal, "bad state 'out': it is FP32 [1,3], but the configuration calls for INT32 [1,-1]")
	}, appending)
}

func TestStatesOfDifferentShapesRunApart(t *testing.T) {
	withRig(t, history, func(g *rig) {
		for _, word := range []string{"[a1", "a2", "[b1", "b2"} {
			g.submit(g.request(word, ints("x", 1)))
		}
		g.wantBatches("0s a1", "1ms b1", "2ms a2 b2")
	}, func(b *infer.Batch) {
		time.Sleep(ms)
		appending(b)
	})
}

func TestAListedStateReachesOnlyThoseWhoWantIt(t *testing.T) {
	withRig(t, history+` output { name: "out" }`, func(g *rig) {
		wanting := func(word string, x int32, output string) *infer.Request {
			r := g.request(word, ints("x", x))
			r.Outputs = []infer.RequestedOutput{{Name: output}}
			return r
		}
		g.submit(g.request("[a1", ints("x", 1)), wanting("a2", 2, "y"), wanting("a3", 3, "out"))
		g.wantResponses("0s a1 out=[1] y=[]", "0s a2 y=[1]", "0s a3 out=[1 2 3]")
	}, appending)
}

func TestTheCallersRequestIsLeftAlone(t *testing.T) {
	withRig(t, history, func(g *rig) {
		inputs, outputs := []tensor.Tensor{ints("x", 1), {Name: "spare"}}, []infer.RequestedOutput{{Name: "y"}, {Name: "spare"}}
		r := g.request("[a1", inputs[:1]...)
		r.Outputs = outputs[:1]
		g.submit(r)
		if len(r.Inputs) != 1 || len(r.Outputs) != 1 || inputs[1].Name != "spare" || outputs[1].Name != "spare" {
			t.Errorf("the request now has inputs %v and outputs %v", inputs, outputs)
		}
		g.wantResponses("0s a1 y=[]")
	}, appending)
}
