package perf

import "fmt"

// result sums up a run that has stopped. If no request succeeded, failure says why.
func (r *run) result(how ending, statistics *statisticsLog) (result Result, failure error) {
	result = Result{Load: r.load, Unanswered: r.unanswered, silent: how == timedOut}
	result.Stable = how == finished && stable(r.windows, r.options.Stability)
	first := 0
	if result.Stable {
		first = settledFrom(r.warmup, r.windows, r.options.Stability)
	}
	all := window{from: r.windows[first].from, to: r.end}
	for i, w := range r.windows {
		result.Windows = append(result.Windows, Window{
			Seconds: w.seconds(), Requests: w.requests, Errors: w.failures.count, Reported: i >= first,
			Throughput: ratio(float64(w.rows), w.seconds()), JudgedLatencyMS: ms(w.judged), MaxLatencyMS: ms(w.latency.most),
		})
		if i >= first {
			all.merge(&w.sample)
		}
	}
	// Answers that came after the last window count for their latency, but not for any rate.
	inTime := all.totals
	all.merge(&r.tail)
	result.describe(&all, inTime, r.options)

	var err error
	if result.Server, err = statistics.since(all.from.at); err != nil {
		result.warn(NoStatistics, "The server's statistics could not be used: %v.", err)
	}
	r.warnOfEnding(&result, how, &all)
	r.warnOfLeftOut(&result, first)
	result.warnOfClient(r.crowded)
	if r.options.Limits.PerToken > 0 && all.requests > 0 && all.output == 0 {
		result.warn(UnusedLimit, "The limit on time per token was not applied, because the answers have no tokens.")
	}

	switch {
	case all.requests > 0:
		return result, nil
	case all.failures.count > 0:
		return result, all.failures.first
	}
	return result, fmt.Errorf("the server did not answer in %v", r.options.Timeout)
}

func (r *Result) describe(all *window, inTime totals, options Options) {
	perSecond := func(count int64) float64 { return ratio(float64(count), all.seconds()) }
	perRequest := func(count int64) float64 { return ratio(float64(count), float64(inTime.requests)) }
	r.Seconds, r.Requests = all.seconds(), inTime.requests
	r.Throughput, r.RequestsPerSecond = perSecond(inTime.rows), perSecond(inTime.requests)
	r.Errors, r.ErrorMessages = all.failures.count, all.failures.commonestFirst()
	r.JudgedLatencyMS = ms(all.latency.at(options.Percentile))
	if latency := all.latency.distribution(); latency != nil {
		r.Latency = *latency
	}
	r.Client = Client{CPUCores: ratio((all.to.cpu - all.from.cpu).Seconds(), all.seconds()), Lateness: all.lateness.distribution()}

	first := all.first.distribution()
	if first != nil {
		r.Stream = &Stream{FirstResponse: *first, ResponsesPerSecond: perSecond(inTime.responses)}
	}
	if all.prompt > 0 || all.output > 0 {
		r.Tokens = &Tokens{
			OutputPerSecond: perSecond(inTime.output), PromptPerSecond: perSecond(inTime.prompt),
			MeanPrompt: perRequest(inTime.prompt), MeanCached: perRequest(inTime.cached), MeanOutput: perRequest(inTime.output),
			Estimated: all.estimated, FirstToken: first, BetweenTokens: all.gaps.distribution(), PerToken: all.perToken.distribution(),
		}
	}
	if options.Limits != (Limits{}) {
		r.Goodput = &Goodput{
			RequestsPerSecond: perSecond(inTime.good),
			Fraction:          ratio(float64(all.good), float64(all.answers()+r.Unanswered)),
		}
	}
}

func (r *Result) warn(kind WarningKind, format string, arguments ...any) {
	r.Warnings = append(r.Warnings, Warning{kind, fmt.Sprintf(format, arguments...)})
}

func (r *run) overloaded(all *window) bool {
	switch {
	case !r.load.open():
		return false
	case r.options.RequestCount > 0:
		return r.allDue.due > 0 && fellBehind(r.halfDue, r.allDue)
	}
	// Without a warm-up the run starts empty, and filling up is not falling behind.
	from := all.from
	from.waiting = max(from.waiting, int64(r.load.Rate*all.latency.least.Seconds()))
	// A queue that shrank again in the cool-down was left by a stall.
	return swamped(r.windows) || fellBehind(from, all.to) && 10*r.last.waiting >= 9*r.end.waiting
}

func (r *run) warnOfEnding(result *Result, how ending, all *window) {
	fixed := r.options.RequestCount > 0 || r.options.Duration > 0
	overloaded := how != timedOut && r.overloaded(all)
	if overloaded {
		var bound string
		if r.lastFull > 0 {
			bound = fmt.Sprintf(", with the limit of %d in flight reached", r.options.MaxInFlight)
		}
		result.warn(Overloaded, "The server did not keep up: it answered %.1f of %v%s. Latency grows for as long as the run lasts.",
			ratio(float64(result.Requests+result.Errors), result.Seconds), r.load, bound)
	}
	switch {
	case how == interrupted && r.warmup == nil && r.options.Warmup > 0:
		result.warn(Interrupted, "Interrupted during the warm-up, which these figures are of.")
	case how == interrupted:
		result.warn(Interrupted, "Interrupted after %.3g s of measuring.", result.Seconds)
	case how == timedOut:
		result.warn(TimedOut, "The server answered nothing for %v. Latency counts %d unanswered requests with the time they had waited.",
			r.options.Timeout, r.unanswered)
	case r.unanswered > 0 && !overloaded:
		result.warn(TimedOut, "%d requests were still unanswered at the end. Latency counts them with the time they had waited.", r.unanswered)
	}
	if how != finished || fixed || overloaded || result.Stable || all.requests == 0 {
		return
	}
	switch pace, latency := spread(latest(r.windows)...); {
	case r.windows[len(r.windows)-1].requests == 0:
		result.warn(Unstable, "Not stable: every request of the last window failed.")
	case len(r.windows) < stableWindows:
		result.warn(Unstable, "Not known to be stable: that takes %d windows, and the limit was %d.", stableWindows, r.options.MaxTrials)
	default:
		result.warn(Unstable, "Not stable after %d windows: the last three differ by %.0f%% in throughput and %.0f%% in latency, and %g%% is allowed. "+
			"Try longer windows.", len(r.windows), pace, latency, r.options.Stability)
	}
}

// warnOfLeftOut tells of trouble before the first window that is reported.
func (r *run) warnOfLeftOut(result *Result, first int) {
	var early sample
	for _, w := range r.windows[:first] {
		early.merge(&w.sample)
	}
	if slowest := ms(early.latency.most); slowest > 3*result.Latency.Max {
		result.warn(LeftOut, "A request took %.4g ms before the server settled, which these figures leave out.", slowest)
	}
	if r.warmup != nil {
		early.failures.merge(&r.warmup.failures)
	}
	if early.failures.count > 0 && result.Errors == 0 {
		result.warn(LeftOut, "%d requests failed while warming up, which these figures leave out: %q.",
			early.failures.count, early.failures.commonestFirst()[0].Message)
	}
}
