package edit

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"neso/internal/pb"
)

// A writer spells configurations in all the ways that the text format allows.
type writer struct {
	*rand.Rand
	comments int
}

func oneOf[T any](w *writer, choices ...T) T { return choices[w.IntN(len(choices))] }

func (w *writer) gap() string {
	if w.IntN(8) == 0 {
		w.comments++
		return fmt.Sprintf("# note %d: \"dims: [-1], }\n", w.comments)
	}
	return oneOf(w, " ", " ", "\n", "\n  ", "\t")
}

func (w *writer) maybeGap() string {
	if w.IntN(2) == 0 {
		return ""
	}
	return w.gap()
}

func (w *writer) field(name, value string) string {
	return name + w.maybeGap() + ":" + w.maybeGap() + value + oneOf(w, "", "", ",", ";") + w.gap()
}

func (w *writer) maybe(field string) string { return oneOf(w, field, "") }

func (w *writer) shuffled(fields ...string) string {
	w.Shuffle(len(fields), func(i, j int) { fields[i], fields[j] = fields[j], fields[i] })
	return strings.Join(fields, "")
}

func (w *writer) block(fields ...string) string {
	braces := oneOf(w, "{}", "{}", "<>")
	return braces[:1] + w.maybeGap() + w.shuffled(fields...) + braces[1:]
}

// repeated spreads values over lists and single mentions.
func (w *writer) repeated(name string, values ...string) string {
	var text strings.Builder
	for len(values) > 0 {
		if n := w.IntN(len(values) + 1); w.IntN(3) > 0 {
			text.WriteString(w.field(name, "["+w.maybeGap()+strings.Join(values[:n], w.maybeGap()+","+w.maybeGap())+w.maybeGap()+"]"))
			values = values[n:]
		} else {
			text.WriteString(w.field(name, values[0]))
			values = values[1:]
		}
	}
	return text.String()
}

func (w *writer) parameter(key, value string) string {
	return w.block(w.field("key", key), w.field("value", w.block(w.field("string_value", value))))
}

func (w *writer) config() string {
	limit := oneOf(w, "0", "8", "64")
	var rows, warmupRows, preferred []string
	if limit == "0" {
		rows, warmupRows = []string{"-1"}, []string{oneOf(w, "1", "3")}
	} else {
		preferred = oneOf(w, nil, []string{"4"}, []string{"2", "8", "4"})
	}
	float := func() string { return w.field("data_type", "TYPE_FP32") }
	dims := func(name string, first []string, rest ...string) string {
		return w.repeated(name, slices.Concat(first, rest)...)
	}
	sample := w.block(w.field("key", `"x"`), w.field("value", w.block(float(), dims("dims", warmupRows, "4"), w.field("zero_data", "true"))))
	parameters := []string{w.parameter(`"note"`, `"# }"`)}
	for range w.IntN(3) {
		parameters = slices.Insert(parameters, w.IntN(len(parameters)+1), w.parameter(oneOf(w, `"intra_op_thread_count"`, `'intra_op' "_thread_count"`), oneOf(w, `"1"`, `'2'`)))
	}
	return w.shuffled(
		w.field("max_batch_size", limit),
		w.maybe(w.repeated("input", w.block(w.field("name", `"x"`), float(), dims("dims", rows, "4")))),
		w.maybe(w.repeated("output", w.block(w.field("name", `"y"`), float(), dims("dims", rows, "1", "2"), w.field("reshape", w.block(dims("shape", rows, "2")))))),
		w.maybe(w.repeated("model_warmup", w.block(w.field("batch_size", "1"), w.repeated("inputs", sample)))),
		w.maybe(w.field("dynamic_batching", w.block(
			w.repeated("preferred_batch_size", preferred...),
			w.maybe(w.field("max_queue_delay_microseconds", oneOf(w, "0", "100"))),
			w.maybe(w.field("preserve_ordering", "true")),
		))),
		w.maybe(w.repeated("instance_group", w.block(w.maybe(w.field("count", "3")), w.maybe(w.field("kind", "KIND_CPU"))))),
		w.maybe(w.repeated("parameters", parameters...)),
	)
}

// untuned is what must not change, with the shapes as clients and the model see them.
func untuned(served *pb.ModelConfig) *pb.ModelConfig {
	cfg := proto.CloneOf(served)
	if cfg.GetMaxBatchSize() > 0 {
		cfg.Input[0].Dims = slices.Insert(cfg.Input[0].Dims, 0, -1)
		cfg.Output[0].Dims = slices.Insert(cfg.Output[0].Dims, 0, -1)
		if reshape := cfg.Output[0].GetReshape(); reshape != nil {
			reshape.Shape = slices.Insert(reshape.Shape, 0, -1)
		}
		for _, sample := range cfg.GetModelWarmup() {
			sample.Inputs["x"].Dims = slices.Insert(sample.Inputs["x"].Dims, 0, int64(sample.GetBatchSize()))
			sample.BatchSize = 1
		}
	}
	cfg.MaxBatchSize = 0
	cfg.SchedulingChoice = &pb.ModelConfig_DynamicBatching{DynamicBatching: &pb.ModelDynamicBatching{PreserveOrdering: cfg.GetDynamicBatching().GetPreserveOrdering()}}
	cfg.InstanceGroup[0].Count, cfg.InstanceGroup[0].Name = 0, ""
	delete(cfg.Parameters, "intra_op_thread_count")
	return cfg
}

func TestAnySpellingTakesAnySettingsAndKeepsTheRest(t *testing.T) {
	f, comment := newFolder(t), regexp.MustCompile(`# note .*`)
	for seed := range uint64(200) {
		w := &writer{Rand: rand.New(rand.NewPCG(seed, 0))}
		before := f.load(t, []byte(w.config()))
		s := before.Space(4).Original
		if s.Batch = oneOf(w, s.Batch, 1, 6, 32, 256); s.Batch > 0 {
			s.QueueDelay = oneOf(w, s.QueueDelay, 0, time.Millisecond)
		}
		s.Instances, s.Threads = oneOf(w, s.Instances, 1, 4), oneOf(w, s.Threads, 0, 1, 4)

		text, err := before.Apply(s)
		if err != nil {
			t.Fatalf("seed %d: %v, from:\n%s", seed, err, before.Text)
		}
		after := f.load(t, text)
		problems := cmp.Diff(s, after.Space(4).Original) +
			cmp.Diff(untuned(before.Served), untuned(after.Served), protocmp.Transform()) +
			cmp.Diff(comment.FindAllString(string(before.Text), -1), comment.FindAllString(string(text), -1))
		if after.Served.GetMaxBatchSize() < before.Served.GetMaxBatchSize() {
			problems += "max_batch_size fell"
		}
		if err := prototext.Unmarshal(text, &pb.ModelConfig{}); err != nil && prototext.Unmarshal(before.Text, &pb.ModelConfig{}) == nil {
			problems += "protobuf's own parser refuses it: " + err.Error()
		}
		if problems != "" {
			t.Fatalf("seed %d, %+v: %s\n%s", seed, s, problems, Diff("m", before.Text, text))
		}
	}
}
