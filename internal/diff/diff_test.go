package diff

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/pb"
	"neso/internal/perf/kserve"
	"neso/internal/tensor"
	"neso/internal/tensor/agree"
)

type (
	responses = [][]tensor.Tensor
	// A script answers the call of a number, from 1, whose input begins with x.
	script func(call int, x float32) (responses, error)
)

// A scripted is a server of one model, "m", which takes an X of two floats.
type scripted struct {
	script   script
	config   *pb.ModelConfig
	datatype string
	got      []kserve.Request
}

func (*scripted) Server(context.Context) (*pb.ServerMetadataResponse, error) { return nil, nil }
func (*scripted) ReadyModels(context.Context) ([]string, error)              { return []string{"m"}, nil }
func (*scripted) Ready(context.Context, string, string) (bool, error)        { return true, nil }

func (s *scripted) Model(context.Context, string, string) (*kserve.Model, error) {
	type tensors = []*pb.ModelMetadataResponse_TensorMetadata
	return &kserve.Model{Config: s.config, Metadata: &pb.ModelMetadataResponse{
		Inputs: tensors{{Name: "X", Datatype: "FP32", Shape: []int64{2}}}, Outputs: tensors{{Name: "Y", Datatype: s.datatype}},
	}}, nil
}

func (s *scripted) Responses(_ context.Context, _ *kserve.Model, request kserve.Request) (responses, error) {
	s.got = append(s.got, request)
	return s.script(len(s.got), tensor.View[float32](request.Inputs[0].Data)[0])
}

func serving(s script) *scripted {
	return &scripted{script: s, config: &pb.ModelConfig{}, datatype: "FP32"}
}

func floats(name string, values ...float32) tensor.Tensor {
	return tensor.Tensor{Name: name, Type: tensor.FP32, Shape: tensor.Shape{1, int64(len(values))}, Data: tensor.AsBytes(values)}
}

func always(outputs ...tensor.Tensor) script {
	return func(int, float32) (responses, error) { return responses{outputs}, nil }
}

func refuses(status string) script {
	return func(int, float32) (responses, error) { return nil, &kserve.ServerError{Status: status, Message: "no"} }
}

func compare(t *testing.T, a, b *scripted, options Options) (result Result) {
	t.Helper()
	options.Requests, options.SequenceLength, options.Tolerance = 12, 3, agree.Tolerance{Deviation: 0.01}
	if err := Run(t.Context(), Sides{{Server: a}, {Server: b}}, options, func(r Result) { result = r }); err != nil {
		t.Fatal(err)
	}
	return result
}

func TestVerdicts(t *testing.T) {
	one, nan := always(floats("Y", 1, 1)), always(floats("Y", float32(math.NaN())))
	picky := func(call int, x float32) (responses, error) {
		if x < 0 {
			return refuses("HTTP 400")(call, x)
		}
		return one(call, x)
	}
	noisy := func(z float32) script {
		return func(call int, _ float32) (responses, error) {
			return responses{{floats("Y", z*float32(call)), floats("Z", z)}}, nil
		}
	}
	for name, c := range map[string]struct {
		a, b    script
		options Options
		verdict Verdict
		says    string
	}{
		"within the tolerance": {a: one, b: always(floats("Y", 1, 1.005)), verdict: Same, says: "12 of 12 requests agree, largest deviation 0.005"},
		"beyond it":            {a: one, b: always(floats("Y", 1, 1.5)), verdict: Different, says: "request 1, output 'Y' at [0,1]: A has 1, B has 1.5"},
		"another shape":        {a: one, b: always(floats("Y", 1)), verdict: Different, says: "A has FP32 [1,2], B has FP32 [1,1]"},
		"a further output":     {a: one, b: always(floats("Y", 1, 1), floats("\x1b", 1)), verdict: Different, says: `output '\x1b': A has none`},
		"one side fails":       {a: one, b: picky, verdict: Different, says: "A has success, B has error: no (HTTP 400)"},
		"other statuses":       {a: refuses("HTTP 500"), b: refuses("HTTP 400"), verdict: Different, says: "(HTTP 500)"},
		"all fail":             {a: refuses("HTTP 400"), b: refuses("HTTP 400"), options: Options{AllowFailures: true}, verdict: Inconclusive, says: "0 of 12"},
		"some fail":            {a: picky, b: picky, verdict: Inconclusive, says: "--allow-failures"},
		"some may fail":        {a: picky, b: picky, options: Options{AllowFailures: true}, verdict: Same, says: "failed on both sides"},
		"only NaN":             {a: nan, b: nan, verdict: Inconclusive, says: "all NaN"},
		"noise":                {a: always(floats("Y", 0), floats("Z", 1)), b: noisy(1), verdict: Nondeterministic, says: "\n  B gave different answers"},
		"noise hides nothing":  {a: noisy(1), b: noisy(2), verdict: Different, says: "output 'Z' at [0,0]: A has 1, B has 2"},
		"a shorter stream": {
			a: func(int, float32) (responses, error) { return responses{{floats("Y", 1, 1)}, {floats("Y", 1, 1)}}, nil },
			b: one, verdict: Different, says: "number of responses: A has 2, B has 1",
		},
		"a late difference": {
			a: one, verdict: Nondeterministic, says: "request 12,",
			b: func(call int, _ float32) (responses, error) {
				return responses{{floats("Y", 1, float32(1+call/12*call))}}, nil
			},
		},
		"a server goes": {
			a: one, verdict: Inconclusive, says: "request 3: B: gone",
			b: func(call int, x float32) (responses, error) {
				if call == 3 {
					return nil, errors.New("gone")
				}
				return one(call, x)
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := compare(t, serving(c.a), serving(c.b), c.options)
			if r.Verdict != c.verdict || !strings.Contains(r.Text(), c.says) {
				t.Errorf("got %s, want %s and %q", r.Text(), c.verdict, c.says)
			}
			if counts := r.Requests; counts.Agreed+counts.Differed+counts.FailedOnBoth != counts.Sent {
				t.Errorf("the counts do not add up: %+v", counts)
			}
		})
	}
}

func TestMetadataDiffersThoughAnswersAgree(t *testing.T) {
	a, b := serving(always(floats("Y", 1))), serving(always(floats("Y", 1)))
	b.datatype = "FP16"
	want := []Difference{{Kind: MetadataKind, Field: "output 'Y'", A: "FP32 []", B: "FP16 []"}}
	if r := compare(t, a, b, Options{}); r.Verdict != Different || !reflect.DeepEqual(r.Differences, want) {
		t.Errorf("got %+v", r)
	}
}

func TestBothSidesGetTheSameWholeSequences(t *testing.T) {
	a, b := serving(always(floats("Y", 1))), serving(always(floats("Y", 1)))
	a.config.SchedulingChoice = &pb.ModelConfig_SequenceBatching{SequenceBatching: &pb.ModelSequenceBatching{}}
	b.config = a.config
	compare(t, a, b, Options{})
	if len(a.got) != 12 || !reflect.DeepEqual(a.got, b.got) {
		t.Fatalf("A got %v, and B %v", a.got, b.got)
	}
	for steps := range slices.Chunk(a.got, 3) {
		want := "[{sequence_id %[1]v} {sequence_start true} {sequence_end false}] [{sequence_id %[1]v} {sequence_start false} {sequence_end false}] " +
			"[{sequence_id %[1]v} {sequence_start false} {sequence_end true}]"
		if got := fmt.Sprintf("%v %v %v", steps[0].Parameters, steps[1].Parameters, steps[2].Parameters); got != fmt.Sprintf(want, steps[0].Parameters[0].Value) {
			t.Error(got)
		}
	}
}

func TestLatencyIsInterleaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order string
		slow := func(side string, wait time.Duration) *scripted {
			return serving(func(call int, _ float32) (responses, error) {
				order += side
				if time.Sleep(wait); call == 1 {
					time.Sleep(time.Minute) // it wakes
				}
				return responses{{floats("Y", 1)}}, nil
			})
		}
		r := compare(t, slow("A", 2*time.Millisecond), slow("B", 5*time.Millisecond), Options{MaxSlowdown: 2})
		if want := (Latency{Times{2, 2}, Times{5, 5}, 2.5}); *r.Latency != want || r.Verdict != Different || order != strings.Repeat("ABBA", 6) {
			t.Errorf("got %+v, %s, in the order %s", r.Latency, r.Verdict, order)
		}
	})
}
