package perf

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const longestDuration = 24 * time.Hour

// durations is a histogram with an exact mean and extremes. The zero value is empty, and small.
type durations struct {
	histogram    *hdrhistogram.Histogram
	count        int64
	sum, squares float64
	least, most  time.Duration
}

func (d *durations) include(least, most time.Duration) {
	if d.histogram == nil {
		d.histogram = hdrhistogram.New(1, int64(longestDuration), 3)
		d.least = least
	}
	d.least, d.most = min(d.least, least), max(d.most, most)
}

func (d *durations) add(value time.Duration, times int64) {
	value = min(max(value, 0), longestDuration)
	d.include(value, value)
	_ = d.histogram.RecordValues(int64(value), times) // only a value out of range fails
	d.count += times
	d.sum += float64(value) * float64(times)
	d.squares += float64(value) * float64(value) * float64(times)
}

func (d *durations) merge(other *durations) {
	if other.count == 0 {
		return
	}
	d.include(other.least, other.most)
	d.histogram.Merge(other.histogram)
	d.count += other.count
	d.sum += other.sum
	d.squares += other.squares
}

func (d *durations) mean() time.Duration {
	return time.Duration(math.Round(ratio(d.sum, float64(d.count))))
}

// at returns a percentile, or the mean for zero.
func (d *durations) at(percentile float64) time.Duration {
	if percentile == 0 || d.count == 0 {
		return d.mean()
	}
	return min(time.Duration(d.histogram.ValueAtPercentile(percentile)), d.most)
}

// distribution is nil if d is empty.
func (d *durations) distribution() *Distribution {
	if d.count == 0 {
		return nil
	}
	mean := d.sum / float64(d.count)
	deviation := math.Sqrt(max(0, d.squares/float64(d.count)-mean*mean))
	return &Distribution{
		Mean: ms(d.mean()), StdDev: ms(time.Duration(deviation)), Min: ms(d.least), Max: ms(d.most),
		P50: ms(d.at(50)), P90: ms(d.at(90)), P95: ms(d.at(95)), P99: ms(d.at(99)), P999: ms(d.at(99.9)),
	}
}

func ms(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// ratio is zero where division would give what JSON cannot hold.
func ratio(a, b float64) float64 {
	if b <= 0 {
		return 0
	}
	return a / b
}

// Messages may each be different, holding a request's id, and of any length.
const (
	mostMessages   = 16
	longestMessage = 1000
	otherMessages  = "(other errors)"
)

type failures struct {
	count    int64
	first    error
	messages map[string]int64
}

func (f *failures) add(err error, message string, times int64) {
	if f.count == 0 {
		f.first, f.messages = err, map[string]int64{}
	}
	if len(message) > longestMessage {
		message = strings.ToValidUTF8(message[:longestMessage], "") + "…"
	}
	distinct := len(f.messages) - int(min(f.messages[otherMessages], 1))
	if f.messages[message] == 0 && distinct >= mostMessages {
		message = otherMessages
	}
	f.count += times
	f.messages[message] += times
}

func (f *failures) merge(other *failures) {
	for _, e := range other.commonestFirst() {
		f.add(other.first, e.Message, e.Count)
	}
}

func (f *failures) commonestFirst() (counts []ErrorCount) {
	for _, message := range slices.Sorted(maps.Keys(f.messages)) {
		counts = append(counts, ErrorCount{message, f.messages[message]})
	}
	slices.SortStableFunc(counts, func(a, b ErrorCount) int { return cmp.Compare(b.Count, a.Count) })
	return counts
}

// totals are the counts that rates are made of.
type totals struct {
	requests, good, rows, responses int64
	prompt, cached, output          int64
}

func (t *totals) add(other totals) {
	t.requests += other.requests
	t.good += other.good
	t.rows += other.rows
	t.responses += other.responses
	t.prompt += other.prompt
	t.cached += other.cached
	t.output += other.output
}

// A sample is the answers that came in some time.
type sample struct {
	totals
	failures  failures
	estimated bool

	latency, lateness, first, gaps, perToken durations
}

func (s *sample) answers() int64 { return s.requests + s.failures.count }

// add records a success. first is the time to its first response, if it was streamed.
func (s *sample) add(o *Outcome, latency, first time.Duration, limits Limits) {
	s.requests++
	s.rows += int64(max(o.Rows, 1))
	s.prompt += int64(o.PromptTokens)
	s.cached += int64(o.CachedTokens)
	s.output += int64(o.OutputTokens)
	s.estimated = s.estimated || o.Estimated
	s.latency.add(latency, 1)

	var perToken time.Duration
	if o.FirstResponse.IsZero() {
		// An answer in one piece is held to the limits as its reader sees it.
		first = latency
		if o.OutputTokens > 0 {
			perToken = latency / time.Duration(o.OutputTokens)
		}
	} else {
		s.responses += int64(max(o.Responses, 1))
		s.first.add(first, 1)
	}
	if len(o.Gaps) > 0 {
		var sum time.Duration
		for _, gap := range o.Gaps {
			s.gaps.add(gap, 1)
			sum += gap
		}
		perToken = sum / time.Duration(len(o.Gaps))
		s.perToken.add(perToken, 1)
	}
	if within(latency, limits.Latency) && within(first, limits.FirstToken) && within(perToken, limits.PerToken) {
		s.good++
	}
}

func within(value, limit time.Duration) bool { return limit == 0 || value <= limit }

func (s *sample) merge(other *sample) {
	s.totals.add(other.totals)
	s.failures.merge(&other.failures)
	s.estimated = s.estimated || other.estimated
	s.latency.merge(&other.latency)
	s.lateness.merge(&other.lateness)
	s.first.merge(&other.first)
	s.gaps.merge(&other.gaps)
	s.perToken.merge(&other.perToken)
}
