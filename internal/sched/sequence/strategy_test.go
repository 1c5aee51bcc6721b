package sequence

import (
	"testing"
	"time"

	"neso/internal/cpu"
	"neso/internal/infer"
)

func TestBatches(t *testing.T) {
	tests := []struct {
		name, config, sent string
		want               []string
	}{
		{
			"direct keeps rows and pads gaps", `max_batch_size: 3 sequence_batching {}`, "[a1 [b1 [c1 c2 a2 c3",
			[]string{"0s a1", "10ms a2 b1 c1", "20ms - - c2", "30ms - - c3"},
		},
		{
			"the backlog is first come, first served", `max_batch_size: 2 sequence_batching {}`, "[a1 [b1 [c1 [d1] c2] b2]",
			[]string{"0s a1", "10ms - b1", "20ms - b2", "30ms - c1", "40ms - c2", "50ms - d1"},
		},
		{
			"a model that does not batch has one slot", `sequence_batching {}`, "[a1 [b1] a2]",
			[]string{"0s a1", "10ms a2", "20ms b1"},
		},
		{
			"an idle sequence gives up its slot", `sequence_batching {}`, "[a1 [b1]",
			[]string{"0s a1", "1.01s b1"},
		},
		{
			"a restart keeps its slot", `sequence_batching {}`, "[a1 [b1] [a2 a3]",
			[]string{"0s a1", "10ms a2", "20ms a3", "30ms b1"},
		},
		{
			"a reused ID goes behind the backlog", `sequence_batching {}`, "[a1] [a2] [b1]",
			[]string{"0s a1", "10ms b1", "20ms a2"},
		},
		{
			"a reused ID waits even for a free slot", `max_batch_size: 2 sequence_batching {}`, "[a1 a2] [a3]",
			[]string{"0s a1", "10ms a2", "20ms a3"},
		},
		{
			"direct waits for its utilization, or the delay",
			`max_batch_size: 4 sequence_batching { direct { minimum_slot_utilization: 0.5 max_queue_delay_microseconds: 50000 } }`, "[a1 [b1 b2 b3",
			[]string{"0s a1 b1", "50ms - b2", "60ms - b3"},
		},
		{
			"a delay alone holds nothing back", `max_batch_size: 4 sequence_batching { direct { max_queue_delay_microseconds: 50000 } }`, "[a1",
			[]string{"0s a1"},
		},
		{
			"oldest takes one request a sequence, and pads nothing",
			`max_batch_size: 2 sequence_batching { oldest { max_candidate_sequences: 3 } }`, "[a1 a2 a3 [b1 [c1 c2 [d1",
			[]string{"0s a1", "10ms b1 c1", "20ms a2 c2", "30ms a3", "1.02s d1"},
		},
		{
			"oldest waits for a preferred size, or the delay",
			`max_batch_size: 4 sequence_batching { oldest { preferred_batch_size: 3 max_queue_delay_microseconds: 50000 } }`, "[a1 [b1 [c1 [d1",
			[]string{"0s a1 b1 c1", "50ms d1"},
		},
		{
			"oldest does not wait once every candidate is in",
			`max_batch_size: 4 sequence_batching { oldest { max_candidate_sequences: 2 max_queue_delay_microseconds: 50000 } }`, "[a1 [b1",
			[]string{"0s a1 b1"},
		},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			withRig(t, test.config, func(g *rig) {
				g.send(test.sent)
				g.wantBatches(test.want...)
			}, taking(10*ms))
		})
	}
}

func TestSequencesSpreadAndStayOnTheirInstances(t *testing.T) {
	withRig(t, `max_batch_size: 2 sequence_batching {}`, func(g *rig) {
		g.send("[a1 [b1 a2 b2")
		g.wantResponses("10ms a1", "20ms a2", "25ms b1", "50ms b2")
	}, taking(10*ms), taking(25*ms))
}

func TestShapesTakeTurns(t *testing.T) {
	for strategy, want := range map[string][]string{
		"direct": {"0s a1", "10ms - b1", "20ms a2 - c1", "30ms - b2", "40ms a3"},
		"oldest": {"0s a1", "10ms b1", "20ms c1 a2", "30ms b2", "40ms a3"},
	} {
		withRig(t, `max_batch_size: 3 input { name: "x" dims: -1 } sequence_batching { `+strategy+` {} }`, func(g *rig) {
			short, long := ints("x", 1), ints("x", 1, 2)
			g.submit(g.request("[a1", short), g.request("[b1", long), g.request("[c1", short),
				g.request("a2", short), g.request("a3", short), g.request("b2", long))
			g.wantBatches(want...)
		}, taking(10*ms))
	}
}

func TestFlushEndsDelays(t *testing.T) {
	for _, strategy := range []string{"direct { minimum_slot_utilization: 1", "oldest {"} {
		withRig(t, `max_batch_size: 4 sequence_batching { `+strategy+` max_queue_delay_microseconds: 900000 } }`, func(g *rig) {
			g.send("[a1 a2")
			time.Sleep(5 * ms)
			g.Flush()
			g.wantBatches("5ms a1", "15ms a2")
		}, taking(10*ms))
	}
}

func TestPreserveOrdering(t *testing.T) {
	slowFirst := later(func(b *infer.Batch) {
		if b.Requests[0].ID == "a1" {
			time.Sleep(10 * ms)
		}
		taking(ms)(b)
	})
	for preserve, want := range map[string][]string{"true": {"11ms a1", "11ms b1"}, "false": {"1ms b1", "11ms a1"}} {
		withRig(t, `max_batch_size: 2 sequence_batching { oldest { preserve_ordering: `+preserve+` } }`, func(g *rig) {
			g.send("[a1 [b1")
			g.wantResponses(want...)
		}, slowFirst)
	}
}

func TestInstancesTakeTurnsAtTheGate(t *testing.T) {
	withRig(t, `sequence_batching {}`, func(g *rig) {
		g.gate = cpu.NewBudget(1).NewShare()
		g.send("[a1 a2 a3 [b1 b2")
		g.wantBatches("0s a1", "10ms b1", "20ms a2", "30ms b2", "40ms a3")
	}, taking(10*ms), taking(10*ms))
}
