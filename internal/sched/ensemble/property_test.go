package ensemble

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"neso/internal/infer"
	"neso/internal/tensor"
)

// A randomStep writes, in response i, output j = the sum of its inputs + 10i + j.
type randomStep struct {
	inputs, outputs []string // the ensemble's names, which the member shares
	isDecoupled     bool
}

func (s randomStep) answers(known values) []values {
	var sum int64
	for _, name := range s.inputs {
		sum += known[name]
	}
	all := make([]values, 1)
	if s.isDecoupled {
		all = make([]values, sum%4)
	}
	for i := range all {
		all[i] = values{}
		for j, name := range s.outputs {
			all[i][name] = sum + int64(10*i+j)
		}
	}
	return all
}

// randomSteps returns steps in an order that they can run in, and the outputs.
func randomSteps(random *rand.Rand) (all []randomStep, outputs []string) {
	available, unused := []string{"x", "y"}, []string{"x", "y"}
	for i := range 1 + random.IntN(7) {
		s := randomStep{isDecoupled: random.IntN(5) == 0, inputs: []string{available[random.IntN(len(available))]}}
		if s.inputs = append(s.inputs, available[random.IntN(len(available))]); s.isDecoupled {
			s.inputs, available = append(s.inputs, unused...), nil
		}
		slices.Sort(s.inputs)
		s.inputs = slices.Compact(s.inputs)
		for j := range 1 + random.IntN(2) {
			s.outputs = append(s.outputs, fmt.Sprintf("t%d_%d", i, j))
		}
		unused = slices.DeleteFunc(unused, func(name string) bool { return slices.Contains(s.inputs, name) })
		all, available, unused = append(all, s), append(available, s.outputs...), append(unused, s.outputs...)
	}
	if extra := available[random.IntN(len(available))]; !slices.Contains(unused, extra) {
		unused = append(unused, extra)
	}
	return all, unused
}

// evaluate runs every step in turn, and returns the responses as text.
func evaluate(remaining []randomStep, known values, outputs []string) (responses []string) {
	if len(remaining) == 0 {
		response := values{}
		for _, name := range outputs {
			response[name] = known[name]
		}
		return []string{fmt.Sprint(response)}
	}
	for _, answer := range remaining[0].answers(known) {
		maps.Copy(answer, known)
		responses = append(responses, evaluate(remaining[1:], answer, outputs)...)
	}
	return responses
}

var errInjected = errors.New("injected")

// act answers after a delay. A request whose id is the model's name fails.
func (s randomStep) act(g *rig, r *infer.Request) {
	known := values{}
	for _, name := range s.inputs {
		known[name] = valueOf(r.Inputs, name)
	}
	answers := s.answers(known)
	for i, answer := range answers {
		if !g.work(r, time.Duration(answer[s.outputs[0]]%5)*time.Second) {
			return
		}
		var outputs []tensor.Tensor
		for name, value := range answer {
			if r.Wants(name) {
				outputs = append(outputs, g.tensors(name, value)...)
			}
		}
		// A decoupled member ends with its last outputs, or with a bare flag.
		isFinal := r.ID != r.Model && i == len(answers)-1 && (!s.isDecoupled || answer[s.outputs[0]]%2 == 0)
		if !isFinal && !s.isDecoupled {
			tensor.ReleaseAll(outputs)
			break
		}
		if r.Sink.Send(infer.Response{Outputs: outputs, Final: isFinal}); isFinal {
			return
		}
	}
	if r.ID == r.Model {
		r.Fail(errInjected)
	} else {
		r.Answer(nil)
	}
}

func TestRandomGraphs(t *testing.T) {
	outcomes := map[string]int{}
	for seed := range uint64(120) {
		onFakeTime(t, func(t *testing.T, g *rig) {
			random := rand.New(rand.NewPCG(seed, 0))
			all, outputs := randomSteps(random)
			var lines []string
			streams := 0
			for i, s := range all {
				name, text := fmt.Sprint("m", i), ports(strings.Join(s.inputs, " "), strings.Join(s.outputs, " "))
				if s.isDecoupled {
					text, streams = text+decoupled, streams+1
				}
				g.member(name, text, func(r *infer.Request) { s.act(g, r) }).wake = time.Duration(random.IntN(2)) * time.Second
				line := name + ":"
				for _, tensorName := range slices.Concat(s.inputs, []string{""}, s.outputs) {
					line += " " + strings.Replace(tensorName+"="+tensorName+" ", "= ", "-> ", 1)
				}
				lines = append(lines, line)
			}
			random.Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
			text := ports("x y", strings.Join(outputs, " ")) + steps(fmt.Sprint("max_inflight_requests: ", random.IntN(3)), lines...)
			g.ensemble("e", text)

			expected := map[*caller][]string{}
			for range 8 {
				inputs, asked := values{"x": random.Int64N(100), "y": random.Int64N(100)}, outputs[random.IntN(len(outputs)):]
				c := g.caller("e", inputs, asked...)
				c.pace = time.Duration(random.IntN(3)) * time.Second
				switch random.IntN(6) {
				case 0:
					c.ID = fmt.Sprint("m", random.IntN(len(all)))
				case 1:
					defer time.AfterFunc(time.Duration(random.IntN(10))*time.Second, c.cancel).Stop()
				}
				if random.IntN(2) == 0 {
					c.Sequence.ID = "shared"
				}
				expected[c.start()] = evaluate(all, inputs, asked)
			}
			for c, want := range expected {
				var got []string
				for _, response := range c.wait().got {
					got = append(got, fmt.Sprint(response))
				}
				if streams > 1 { // parallel streams interleave
					slices.Sort(got)
					slices.Sort(want)
				}
				isRight := !slices.ContainsFunc(got, func(response string) bool { return !slices.Contains(want, response) })
				switch err := c.final.Err; {
				case err == nil:
					isRight = slices.Equal(got, want)
					outcomes["answered"]++
				case errors.Is(err, errInjected):
					isRight = isRight && strings.Contains(err.Error(), infer.Quote(c.ID))
					outcomes["failed"]++
				default:
					isRight = isRight && c.Context.Err() != nil && infer.CodeOf(err) == infer.Cancelled
					outcomes["cancelled"]++
				}
				if !isRight {
					t.Errorf("seed %d: got %v and error %v, want %v, from\n%s", seed, got, c.final.Err, want, text)
				}
			}
		})
	}
	if len(outcomes) != 3 {
		t.Errorf("the requests had only the outcomes %v", outcomes)
	}
}
