package padding

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/infer"
	"neso/internal/pb"
	"neso/internal/sched"
	"neso/internal/tensor"
)

func textModel(t *testing.T) *pb.ModelConfig {
	t.Helper()
	cfg := &pb.ModelConfig{}
	if err := prototext.Unmarshal([]byte(`name: "m" max_batch_size: 32 dynamic_batching {}
		input { name: "ids" data_type: TYPE_INT32 dims: [-1, 2] }
		input { name: "attention_mask" data_type: TYPE_UINT8 dims: -1 optional: true }
		output { name: "echo" data_type: TYPE_INT32 dims: [-1, 2] }
		parameters { key: "neso.length_buckets" value { string_value: "4,8" } }
		parameters { key: "neso.pad_values" value { string_value: "ids=-1" } }`), cfg); err != nil {
		t.Fatal(err)
	}
	return cfg
}

// A call is a request whose ids count from 1, and its responses.
type call struct {
	infer.Request
	responses []infer.Response
}

func newCall(rows, length int64) *call {
	ids := make([]int32, rows*length*2)
	for i := range ids {
		ids[i] = int32(i + 1)
	}
	c := &call{Request: infer.Request{Context: context.Background(), Rows: int(rows), Inputs: []tensor.Tensor{
		{Name: "ids", Type: tensor.Int32, Shape: tensor.Shape{rows, length, 2}, Data: tensor.AsBytes(ids)},
		{Name: "attention_mask", Type: tensor.Uint8, Shape: tensor.Shape{rows, length}, Data: slices.Repeat([]byte{1}, int(rows*length))},
	}}}
	c.Sink = infer.SinkFunc(func(r infer.Response) { c.responses = append(c.responses, r) })
	return c
}

func (c *call) wantEcho(t *testing.T) {
	t.Helper()
	if len(c.responses) != 1 || c.responses[0].Err != nil {
		t.Fatalf("got %+v, want one answer", c.responses)
	}
	if got, want := c.responses[0].Outputs[0], c.Inputs[0]; !slices.Equal(got.Shape, want.Shape) || !slices.Equal(got.Data, want.Data) {
		t.Fatalf("got %v, want %v", got, want)
	}
	c.responses[0].Release()
}

type executorFunc func(*infer.Batch)

func (f executorFunc) Execute(b *infer.Batch) { f(b) }

func batchOf(calls ...*call) *infer.Batch {
	var requests []*infer.Request
	for _, c := range calls {
		requests = append(requests, &c.Request)
	}
	return infer.NewBatch(requests)
}

// execute runs calls as one batch, on a model that has shown its output to follow the length.
func execute(t *testing.T, model executorFunc, calls ...*call) {
	t.Helper()
	instances := Wrap(textModel(t), []sched.Executor{executorFunc(echoAll), model})
	instances[0].Execute(batchOf(newCall(1, 1), newCall(1, 2)))
	instances[1].Execute(batchOf(calls...))
}

func echoAll(b *infer.Batch) {
	for _, r := range b.Requests {
		echo(r, nil)
	}
}

func echo(r *infer.Request, block *tensor.Block) {
	r.Answer([]tensor.Tensor{{Name: "echo", Type: tensor.Int32, Shape: r.Inputs[0].Shape, Data: slices.Clone(r.Inputs[0].Data), Block: block}})
}

func TestBatchesArePaddedToTheirLongestAndTrimmedAgain(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var calls []*call
		var longest int64
		for range 1 + random.IntN(4) {
			length := 5 + random.Int64N(4)
			calls, longest = append(calls, newCall(1+random.Int64N(3), length)), max(longest, length)
		}
		held := 0
		execute(t, func(b *infer.Batch) {
			for i, r := range b.Requests {
				length := calls[i].Inputs[0].Shape[1]
				var ids []int32
				var mask []byte
				for row := range int64(r.Rows) {
					for at := range longest {
						if first := int32(2*(row*length+at) + 1); at < length {
							ids, mask = append(ids, first, first+1), append(mask, 1)
						} else {
							ids, mask = append(ids, -1, -1), append(mask, 0)
						}
					}
				}
				if r.Inputs[0].Check() != nil || !slices.Equal(r.Inputs[0].Data, tensor.AsBytes(ids)) || !slices.Equal(r.Inputs[1].Data, mask) {
					t.Fatalf("the model got %v, want %v and %v", r.Inputs, ids, mask)
				}
				held++
				echo(r, tensor.NewBlock(tensor.Place{}, func() { held-- }))
			}
		}, calls...)
		for _, c := range calls {
			c.wantEcho(t)
		}
		if held != 0 {
			t.Fatalf("%d outputs were never freed", held)
		}
	}
}

func TestSameBucket(t *testing.T) {
	lengths := NewLengths(textModel(t))
	for _, c := range []struct {
		a, b int64
		want bool
	}{{1, 4, true}, {4, 5, false}, {5, 8, true}, {8, 9, false}, {9, 10, false}, {0, 1, false}} {
		if got := lengths.SameBucket(&newCall(1, c.a).Request, &newCall(2, c.b).Request); got != c.want {
			t.Errorf("lengths %d and %d: got %v", c.a, c.b, got)
		}
	}
	uneven, bare, otherBare := newCall(1, 2), newCall(1, 2), newCall(1, 3)
	uneven.Inputs[1] = newCall(1, 3).Inputs[1]
	bare.Inputs, otherBare.Inputs = bare.Inputs[:1], otherBare.Inputs[:1]
	if lengths.SameBucket(&uneven.Request, &newCall(1, 3).Request) || lengths.SameBucket(&bare.Request, &otherBare.Request) {
		t.Error("a request would be padded though its inputs disagree, or it has no mask")
	}
}

func TestOneThatIsTooLongFailsAlone(t *testing.T) {
	calls := []*call{newCall(1, 6), newCall(1, 8), newCall(1, 5), newCall(2, 6)}
	var runs []string
	execute(t, func(b *infer.Batch) {
		length := b.Requests[0].Inputs[0].Shape[1]
		runs = append(runs, fmt.Sprint(b.Rows, "x", length))
		if length > 6 {
			b.Fail(errors.New("too long"))
			return
		}
		echoAll(b)
	}, calls...)
	if want := []string{"5x8", "1x5", "3x6"}; !slices.Equal(runs, want) {
		t.Errorf("got runs %q, want %q", runs, want)
	}
	if got := calls[1].responses; len(got) != 1 || got[0].Err == nil {
		t.Errorf("the long one got %+v", got)
	}
	for _, c := range slices.Delete(calls, 1, 2) {
		c.wantEcho(t)
	}
}

func TestAnswersMayComeAfterExecuteReturns(t *testing.T) {
	answered, failed := newCall(2, 1), newCall(1, 2)
	var later []*infer.Request
	execute(t, func(b *infer.Batch) { later = b.Requests }, answered, failed, newCall(1, 3))
	echo(later[0], nil)
	later[1].Fail(errors.New("late"))
	answered.wantEcho(t)
	if len(failed.responses) != 1 || failed.responses[0].Err == nil {
		t.Errorf("got %+v, want the error", failed.responses)
	}
}

func TestOutputOfAnotherLengthIsAnErrorEvenAlone(t *testing.T) {
	c := newCall(1, 3)
	execute(t, func(b *infer.Batch) {
		b.Requests[0].Answer([]tensor.Tensor{{Name: "echo", Type: tensor.Int32, Shape: tensor.Shape{1, 1, 2}, Data: make([]byte, 8)}})
	}, c)
	if err := c.responses[0].Err; err == nil || !strings.Contains(err.Error(), "write the real size there") {
		t.Errorf("got %v", err)
	}
}

func TestNothingIsPaddedUntilOutputsHaveFollowedTwoLengths(t *testing.T) {
	var runs []string
	instance := Wrap(textModel(t), []sched.Executor{executorFunc(func(b *infer.Batch) {
		runs = append(runs, fmt.Sprint(b.Rows, "x", b.Requests[0].Inputs[0].Shape[1]))
		echoAll(b)
	})})[0]
	for _, calls := range [][]*call{
		{newCall(1, 3), newCall(1, 3)},
		{newCall(1, 3), newCall(1, 2), newCall(2, 3)},
		{newCall(1, 4), newCall(1, 1)},
	} {
		instance.Execute(batchOf(calls...))
		for _, c := range calls {
			c.wantEcho(t)
		}
	}
	if want := []string{"2x3", "1x2", "3x3", "2x4"}; !slices.Equal(runs, want) {
		t.Errorf("got runs %q, want %q", runs, want)
	}
}

func TestOutputThatIsByChanceAsLongAsTheBatchIsNotTrimmed(t *testing.T) {
	instance := Wrap(textModel(t), []sched.Executor{executorFunc(func(b *infer.Batch) {
		for _, r := range b.Requests {
			r.Answer([]tensor.Tensor{{Name: "echo", Type: tensor.Int32, Shape: tensor.Shape{1, 4, 2}, Data: make([]byte, 32)}})
		}
	})})[0]
	for range 3 {
		short := newCall(1, 2)
		instance.Execute(batchOf(newCall(1, 4), short))
		if got := short.responses[0]; got.Err == nil {
			t.Fatalf("got %v of the model's 4 scores", got.Outputs[0].Shape)
		}
	}
}

func TestTrimmedOutputsComeToTheHost(t *testing.T) {
	short, long := newCall(1, 2), newCall(1, 3)
	short.Outputs = []infer.RequestedOutput{{Name: "echo", OnDevice: true}}
	long.Outputs = short.Outputs
	var got []bool
	execute(t, func(b *infer.Batch) {
		for _, r := range b.Requests {
			got = append(got, r.WantsOnDevice("echo"))
		}
	}, short, long)
	if !slices.Equal(got, []bool{false, true}) || !short.WantsOnDevice("echo") {
		t.Errorf("the model was told %v, and the caller's request has %+v", got, short.Outputs)
	}
}
