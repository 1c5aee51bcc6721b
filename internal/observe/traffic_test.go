package observe

import (
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"

	"neso/internal/infer"
)

func TestTrafficKeepsNamesakesApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Metrics
		stays, goes := Model{Name: "ranker", Namespace: "a", Version: 3}, Model{Name: "ranker", Namespace: "b", Version: 3}
		old, other := m.Track(stays), m.Track(goes)
		m.Track(Model{Name: "idle", Version: 1})
		succeed(old, 2, 7*ms)
		succeed(other, 1, ms)
		before := map[uint32]uint64{}
		for _, row := range m.Traffic() {
			before[row.Series] = row.Rows
		}

		reloaded := m.Track(stays)
		old.Close()
		other.Close()
		succeed(reloaded, 3, 20*ms)
		reloaded.Record(arrive(4), infer.Errorf(infer.Unavailable, "the queue is full"))

		after := m.Traffic()
		if len(before) != 2 || len(after) != 1 || before[after[0].Series] != 2 {
			t.Fatalf("rows by series were %v, and then came %+v", before, after)
		}
		want := Traffic{Model: "ranker", Version: 3, Series: after[0].Series, Successes: 2, Failures: 1, Latency: 27 * ms, Batches: 2, Rows: 5}
		want.LatencyBuckets[8], want.LatencyBuckets[9] = 1, 1 // up to 10 ms, and to 25 ms
		if diff := cmp.Diff(want, after[0]); diff != "" {
			t.Error(diff)
		}
	})
}
