package diff

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"neso/internal/perf/kserve"
)

const (
	// maxListed bounds the requests whose differences a result lists, and those kept to be saved.
	maxListed = 10
	// A difference is put down to the sides, and not to chance, once each has repeated itself
	// so often. Two fair coins pass for steady one time in 4,096.
	repeats = 6
	// endTimeout bounds the request that ends an interrupted sequence.
	endTimeout = 5 * time.Second
)

// A comparison is the work on one model.
type comparison struct {
	sides   Sides
	options Options
	models  [2]*kserve.Model
	result  Result

	turns     int
	latencies [2][]time.Duration
	values    int // how many elements agreed that are not NaN
	listed    int
	unsteady  map[place]bool
}

func (c *comparison) run(ctx context.Context) {
	c.unsteady = map[place]bool{}
	for i, side := range c.sides {
		model, err := side.describe(ctx, c.result.Model)
		if err != nil {
			c.result.Verdict, c.result.Reason = Inconclusive, onSide(i, err).Error()
			return
		}
		c.models[i] = model
	}
	switch a, b := c.models[0] != nil, c.models[1] != nil; {
	case a && b:
		c.compareMetadata()
		c.judge(c.sendAll(ctx))
	case a:
		c.result.Verdict = OnlyInA
	case b:
		c.result.Verdict = OnlyInB
	default:
		c.result.Verdict, c.result.Reason = Inconclusive, "neither side has it ready; check its name and version, and load it"
	}
}

func (c *comparison) sendAll(ctx context.Context) error {
	for e, err := range c.exchanges() {
		if err == nil {
			err = c.compare(ctx, e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// compare sends an exchange to both sides. Its error says that there is no use in going on.
func (c *comparison) compare(ctx context.Context, e exchange) error {
	// The sides take turns to go first, so that neither always finds the caches warm.
	var answers [2][]answer
	c.turns++
	for i := range 2 {
		side := (c.turns + i + 1) % 2
		var err error
		if answers[side], err = c.send(ctx, side, e); err != nil {
			c.result.Replays = append(c.result.Replays, Replay{c.result.Model, e})
			return err
		}
	}

	var found []Difference
	agreed := true
	for i, step := range e.steps {
		a, b := answers[0][i], answers[1][i]
		outcome := compareAnswers(a, b, c.options.Tolerance)
		for _, d := range outcome.differences {
			d.Request = step.label
			found = append(found, d)
		}
		agreed = c.count(step, a, b, outcome) && agreed
	}
	if !agreed && len(found) == 0 && c.result.Requests.FailedOnBoth <= maxListed {
		c.result.Replays = append(c.result.Replays, Replay{c.result.Model, e})
	}
	if len(found) == 0 {
		return nil
	}
	// A difference in a place that had none is always listed, as the verdict may rest on it.
	found = firstInEachPlace(found)
	novel := slices.DeleteFunc(slices.Clone(found), func(d Difference) bool {
		return slices.ContainsFunc(c.result.Differences, func(listed Difference) bool { return listed.place() == d.place() })
	})
	if c.listed++; c.listed <= maxListed || len(novel) > 0 {
		c.result.Differences = append(c.result.Differences, found...)
		c.result.Replays = append(c.result.Replays, Replay{c.result.Model, e})
	}
	return c.askAgain(ctx, e, answers, novel)
}

// count adds a request to the result, and reports whether the sides agreed on it.
func (c *comparison) count(step step, a, b answer, outcome outcome) bool {
	counts := &c.result.Requests
	counts.Sent++
	c.result.Deviation = max(c.result.Deviation, outcome.deviation)
	if a.refusal == nil && b.refusal == nil {
		c.latencies[0], c.latencies[1] = append(c.latencies[0], a.took), append(c.latencies[1], b.took)
	}
	switch {
	case len(outcome.differences) > 0:
		counts.Differed++
	case a.refusal != nil:
		if counts.FailedOnBoth++; counts.FailedOnBoth <= maxListed {
			c.result.Failures = append(c.result.Failures, Failure{step.label, a.refusal.Error(), b.refusal.Error()})
		}
	default:
		counts.Agreed++
		c.values += outcome.values
		return true
	}
	return false
}

// firstInEachPlace leaves out the steps of a sequence that only carry a difference on.
func firstInEachPlace(found []Difference) (first []Difference) {
	for _, d := range found {
		if !slices.ContainsFunc(first, func(earlier Difference) bool { return earlier.place() == d.place() }) {
			first = append(first, d)
		}
	}
	return first
}

// askAgain finds out whether the sides disagree with themselves where they did with each other.
func (c *comparison) askAgain(ctx context.Context, e exchange, first [2][]answer, found []Difference) error {
	unexplained := func(d Difference) bool { return !c.byChance(d.place()) }
	for range repeats {
		if !slices.ContainsFunc(found, unexplained) {
			break
		}
		for side := range first {
			again, err := c.send(ctx, side, e)
			if err != nil {
				return err
			}
			c.noteUnsteady(side, first[side], again)
		}
	}
	return nil
}

func (c *comparison) noteUnsteady(side int, first, again []answer) {
	for i := range again {
		for _, d := range compareAnswers(first[i], again[i], c.options.Tolerance).differences {
			c.unsteady[d.place()] = true
			if !slices.Contains(c.result.Unsteady, sideNames[side]) {
				c.result.Unsteady = append(c.result.Unsteady, sideNames[side])
			}
		}
	}
}

// byChance reports whether a side has disagreed with itself in a way that accounts for a
// difference. Noise in one output's values excuses neither its shape nor another output.
func (c *comparison) byChance(p place) bool {
	return c.unsteady[p] || p.kind == ValueKind && c.unsteady[place{ShapeKind, p.output}]
}

// send makes an exchange's calls to one side. A refusal is an answer; its error is for none.
func (c *comparison) send(ctx context.Context, side int, e exchange) ([]answer, error) {
	server, model := c.sides[side].Server, c.models[side]
	answers := make([]answer, len(e.steps))
	for i, step := range e.steps {
		began := time.Now()
		responses, err := server.Responses(ctx, model, e.request(i))
		refusal, refused := errors.AsType[*kserve.ServerError](err)
		answers[i] = answer{responses: responses, refusal: refusal, took: time.Since(began)}
		if err == nil || refused && !refusal.Denied() {
			continue
		}
		if e.id != nil {
			// The sequence would hold its slot. If this fails too, the server's idle limit frees it.
			ending, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
			_, _ = server.Responses(ending, model, e.request(len(e.steps)-1))
			cancel()
		}
		return nil, fmt.Errorf("request %s: %w", step.label, onSide(side, err))
	}
	return answers, nil
}

// judge gives the verdict. stopped is why not every request was sent.
func (c *comparison) judge(stopped error) {
	r := &c.result
	slices.Sort(r.Unsteady)
	if r.Latency = summarize(c.latencies); r.Latency != nil && c.options.MaxSlowdown > 0 && r.Latency.Ratio > c.options.MaxSlowdown {
		r.Differences = append(r.Differences, Difference{
			Kind: LatencyKind, A: fmt.Sprintf("%.3g ms", r.Latency.A.MedianMS), B: fmt.Sprintf("%.3g ms", r.Latency.B.MedianMS),
		})
	}
	for i := range r.Differences {
		r.Differences[i].ByChance = c.byChance(r.Differences[i].place())
	}
	if stopped != nil {
		r.Reason = stopped.Error()
	}
	switch counts := r.Requests; {
	case slices.ContainsFunc(r.Differences, func(d Difference) bool { return !d.ByChance }):
		r.Verdict = Different
	case stopped != nil:
		r.Verdict = Inconclusive
	case len(r.Differences) > 0:
		r.Verdict = Nondeterministic
	case counts.Agreed == 0:
		r.Verdict, r.Reason = Inconclusive, "every request failed on both sides; give ones that the model takes, with --requests or --input-data"
	case counts.FailedOnBoth > 0 && !c.options.AllowFailures:
		r.Verdict, r.Reason = Inconclusive, "some requests failed on both sides; if they should, add --allow-failures"
	case c.values == 0:
		r.Verdict, r.Reason = Inconclusive, "the answers were empty or all NaN; give other requests, with --requests or --input-data"
	default:
		r.Verdict = Same
	}
}

func (c *comparison) note(note string) {
	if !slices.Contains(c.result.Notes, note) {
		c.result.Notes = append(c.result.Notes, note)
	}
}
