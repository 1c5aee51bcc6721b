package observe

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"neso/internal/infer"
	"neso/internal/pb"
)

const ms = time.Millisecond

func arrive(rows int) *infer.Request {
	now := time.Now()
	return &infer.Request{Rows: rows, Received: now, Queued: now}
}

// succeed runs one request through an instance that takes so long.
func succeed(s *ModelStats, rows int, takes time.Duration) {
	r := arrive(rows)
	infer.NewBatch([]*infer.Request{r})
	time.Sleep(takes)
	s.Record(r, nil)
}

func TestSnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(Metrics).Track(Model{Name: "ranker", Version: 3})

		first := arrive(2)
		time.Sleep(10 * ms)
		second := arrive(3)
		time.Sleep(5 * ms)
		b := infer.NewBatch([]*infer.Request{first, second})
		time.Sleep(1 * ms)
		b.ComputeStart = time.Now()
		time.Sleep(20 * ms)
		b.ComputeEnd = time.Now()
		time.Sleep(2 * ms)
		s.Record(first, nil)
		s.Record(second, nil)

		succeed(s, 1, 7*ms) // with no compute stamps
		last := time.Now()

		refused := arrive(4)
		time.Sleep(3 * ms)
		s.Record(refused, infer.Errorf(infer.Unavailable, "the queue is full"))

		spent := func(count uint64, d time.Duration) *pb.StatisticDuration {
			return &pb.StatisticDuration{Count: count, Ns: uint64(d)}
		}
		want := &pb.ModelStatistics{
			Name: "ranker", Version: "3", LastInference: uint64(last.UnixMilli()),
			InferenceCount: 6, ExecutionCount: 2,
			InferenceStats: &pb.InferStatistics{
				Success:       spent(3, (38+28+7)*ms),
				Fail:          spent(1, 3*ms),
				Queue:         spent(3, (15+5)*ms),
				ComputeInput:  spent(3, (1+1)*ms),
				ComputeInfer:  spent(3, (20+20+7)*ms),
				ComputeOutput: spent(3, (2+2)*ms),
				CacheHit:      spent(0, 0),
				CacheMiss:     spent(0, 0),
			},
			BatchStats: []*pb.InferBatchStatistics{
				{BatchSize: 1, ComputeInput: spent(1, 0), ComputeInfer: spent(1, 7*ms), ComputeOutput: spent(1, 0)},
				{BatchSize: 5, ComputeInput: spent(1, 1*ms), ComputeInfer: spent(1, 20*ms), ComputeOutput: spent(1, 2*ms)},
			},
		}
		if diff := cmp.Diff(want, s.Snapshot(), protocmp.Transform()); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	})
}

func TestAnEndlessStreamSharesItsLastPlace(t *testing.T) {
	s, responses := new(Metrics).Track(Model{Name: "m"}), Responses{}
	for place := range uint64(20_000) {
		responses.Count(place, Succeeded, 2, 1)
	}
	s.RecordResponses(responses)
	stats := s.Snapshot().GetResponseStats()
	if last := stats["16383"].GetSuccess(); len(stats) != 16384 || last.GetCount() != 3617 || last.GetNs() != 3*3617 {
		t.Errorf("got %d places, and %v in the last", len(stats), last)
	}
}

func TestReportedMemoryComesBeforeMeasured(t *testing.T) {
	s := new(Metrics).Track(Model{
		Name:           "m",
		GPUMemory:      func() map[int]int64 { return map[int]int64{0: 500, 1: 900} },
		ReportedMemory: func() []MemoryUse { return []MemoryUse{{"GPU", 1, 30}, {"CPU", 0, 7}, {"GPU", 1, 40}} },
	})
	want := []*pb.MemoryUsage{{Type: "CPU", ByteSize: 7}, {Type: "GPU", ByteSize: 500}, {Type: "GPU", Id: 1, ByteSize: 70}}
	if diff := cmp.Diff(want, s.Snapshot().GetMemoryUsage(), protocmp.Transform()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestFailureReasons(t *testing.T) {
	for _, c := range []struct {
		err      error
		executed bool
		want     string
	}{
		{infer.Errorf(infer.Unavailable, "timed out in the queue"), false, "REJECTED"},
		{context.Canceled, false, "CANCELED"},
		{context.Canceled, true, "CANCELED"},
		{context.DeadlineExceeded, false, "CANCELED"},
		{errors.New("the model failed"), true, "BACKEND"},
		{infer.Errorf(infer.Unavailable, "the model is busy"), true, "BACKEND"},
		{infer.Invalidf("no sequence"), false, "OTHER"},
	} {
		var m Metrics
		r := arrive(1)
		if c.executed {
			infer.NewBatch([]*infer.Request{r})
		}
		m.Track(Model{Name: "m", Version: 1}).Record(r, c.err)
		wantLines(t, scrape(t, &m),
			`nv_inference_request_failure{model="m",reason="`+c.want+`",version="1"} 1`,
			`nv_inference_count{model="m",version="1"} 0`)
	}
}

func TestRecordDoesNotAllocate(t *testing.T) {
	s := new(Metrics).Track(Model{Name: "m"})
	r := arrive(1)
	b := infer.NewBatch([]*infer.Request{r})
	failure := infer.Errorf(infer.Unavailable, "busy")
	allocations := testing.AllocsPerRun(100, func() {
		b.Counted = false
		s.Record(r, nil)
		s.Record(r, failure)
	})
	if allocations != 0 {
		t.Errorf("%v allocations, want none", allocations)
	}
}

func BenchmarkRecord(b *testing.B) {
	s := new(Metrics).Track(Model{Name: "m"})
	r := arrive(1)
	batch := infer.NewBatch([]*infer.Request{r})
	for b.Loop() {
		batch.Counted = false
		s.Record(r, nil)
	}
}
