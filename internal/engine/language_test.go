package engine

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/infer"
	"neso/internal/lifecycle"
	"neso/internal/tensor"
)

const textTensors = `input { name: "text_input" data_type: TYPE_STRING dims: 1 optional: true }
	output { name: "text_output" data_type: TYPE_STRING dims: 1 }
`

func (f *fixture) languageModels() string {
	f.t.Helper()
	listings, err := f.LanguageModels()
	f.must(err)
	var names []string
	for _, l := range listings {
		names = append(names, fmt.Sprint(l.Name, ":", l.Version))
	}
	return strings.Join(names, " ")
}

func TestAHeldVersionOutlastsASwap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.opts.Models.Mode = lifecycle.Explicit
		f.model("chat", textTensors, "old")
		f.write("chat/1/chat_template.jinja", "old template")
		f.start()
		f.must(f.load("chat"))
		held, err := f.HoldLanguageModel(t.Context(), "chat", infer.Latest)
		f.must(err)
		since := time.Now()

		// The same number is another version, once its files have changed.
		f.write("chat/1/script", "newer")
		f.write("chat/1/chat_template.jinja", "newer template")
		time.Sleep(time.Second)
		f.must(f.load("chat"))
		f.equal(f.events(), "open old, open newer")
		f.equal(held.Traits().ChatTemplate, "old template")

		r, answers := f.request("", 0, time.Second), make(chan infer.Response, 1)
		r.Sink = infer.SinkFunc(func(response infer.Response) { answers <- response })
		f.must(held.Submit(r))
		held.Release()
		f.equal(f.events(), "")
		script, _, _ := tensor.CutString((<-answers).Outputs[0].Data)
		f.equal(string(script), "old")
		f.equal(r.Received, since)
		f.equal(f.events(), "close old")

		held, err = f.HoldLanguageModel(t.Context(), "chat", 1)
		f.must(err)
		defer held.Release()
		f.equal(held.Traits().ChatTemplate, "newer template")
	})
}

func TestSleepingLanguageModelsAreListedAndAHoldWakesOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.opts.Models.Mode = lifecycle.OnDemand
		f.model("chat", textTensors+"version_policy { all {} }", "one", "two")
		f.model("ranker", "", "ranks")
		f.start()
		f.model("added", textTensors, "added")
		f.write("added/tokenizer_config.json", "{")
		f.equal(f.languageModels(), "added:1 chat:1 chat:2")
		f.equal(f.events(), "")

		held, err := f.HoldLanguageModel(context.Background(), "added", infer.Latest)
		f.must(err)
		f.equal(held.Traits().ChatTemplate, "")
		held.Release()
		f.equal(f.events(), "open added")

		_, err = f.HoldLanguageModel(t.Context(), "ranker", infer.Latest)
		f.contains(err, "model 'ranker' is not a language model")
		f.equal(f.languageModels(), "added:1 chat:1 chat:2")
	})
}
