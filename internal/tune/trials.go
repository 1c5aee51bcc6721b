package tune

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"neso/internal/tune/result"
	"neso/internal/tune/search"
	"neso/internal/tune/trial"
)

// search runs the trials that the search asks for, until it is content, only the reserve is
// left, or wanted turns one down.
func (t *tuner) search(ctx context.Context, wanted func(search.Candidate) bool) error {
	available := t.left()
	for {
		problem, trials := t.problem(), t.evidence()
		verdict, _ := problem.Judge(trials)
		var latency time.Duration
		for _, service := range verdict.Winner.Targets {
			latency = max(latency, service.P99)
		}
		left := t.left() - t.reserve(available, latency)
		if len(trials) == 0 {
			left = max(left, t.pace.loadLimit()) // without one trial there is nothing to report
		}
		next, ok := problem.Next(trials, left)
		if !ok || left <= 0 || !wanted(next) {
			return ctx.Err()
		}
		limited, cancel := context.WithTimeout(ctx, left)
		row := t.try(limited, next, t.trialLength())
		cutShort := row.Measurement == nil && limited.Err() != nil
		cancel()
		if cutShort {
			return ctx.Err()
		}
		if err := t.add(row); err != nil {
			return err
		}
	}
}

// judge names the search's winner.
func (t *tuner) judge() (search.Verdict, error) {
	problem, trials := t.problem(), t.evidence()
	verdict, measured := problem.Judge(trials)
	switch {
	case len(trials) == 0:
		return verdict, errors.New("no trial ended in time; raise --time-budget")
	case !measured:
		t.record.Fingerprint += " failed" // resuming would only read these failures again
		return verdict, fmt.Errorf("every trial failed; the first: %s", t.record.Trials[0].Error)
	}
	if _, more := problem.Next(trials, time.Hour); more && !slices.ContainsFunc(t.record.Trials, func(row result.Trial) bool { return !row.Original }) {
		t.notef("The time ran out before any other config was tried; raise --time-budget.")
	}
	return verdict, nil
}

// problem is the goal, and the space as far as it is known.
func (t *tuner) problem() search.Problem {
	p := search.Problem{
		Objective: search.Objective(t.Goal.Objective), CPUs: t.record.Machine.Threads, MaxConcurrency: t.MaxConcurrency,
		Limits: search.Limits{
			P99:           seconds(t.Goal.LatencyBudgetMS / 1000),
			MinThroughput: t.Goal.MinThroughput / float64(max(t.Inputs.BatchSize, 1)),
			MemoryBytes:   t.Goal.MemoryBudgetBytes,
			Watts:         t.Goal.PowerBudgetWatts,
		},
	}
	for _, m := range t.models {
		p.Models = append(p.Models, m.Model)
	}
	for _, target := range t.targets {
		aim := search.Target{Name: target.Name}
		if target.Config.GetEnsembleScheduling() != nil {
			aim.Members = target.members
		}
		p.Targets = append(p.Targets, aim)
	}
	return p
}

func (t *tuner) originalSettings() map[string]search.Settings {
	settings := map[string]search.Settings{}
	for _, m := range t.models {
		settings[m.Name] = m.Original
	}
	return settings
}

// try measures a candidate. Whatever goes wrong is in the row.
func (t *tuner) try(ctx context.Context, c search.Candidate, length time.Duration) result.Trial {
	began := time.Now()
	row := t.rowOf(c)
	err := t.serve(ctx, c.Settings)
	if err == nil {
		row.Measurement, err = t.server.Measure(ctx, t.loads(c.Concurrency),
			trial.Options{Protocol: t.Protocol, Duration: length, Patience: t.pace.patience(), Power: t.power})
	}
	if err != nil {
		t.stop()
		row.Error, row.Differs = t.inUsersTerms(err).Error(), errors.Is(err, errAnswersDiffer)
	}
	row.Seconds = time.Since(began).Seconds()
	return row
}

func (t *tuner) add(row result.Trial) error {
	row.Number = len(t.record.Trials) + 1
	t.record.Trials = append(t.record.Trials, row)
	if err := t.save(); err != nil {
		return err
	}
	t.sayf("trial %d: %s", row.Number, Describe(t.Goal, &row))
	return nil
}

// serve sees that a server runs with these settings, has settled, and answers rightly.
func (t *tuner) serve(ctx context.Context, settings map[string]search.Settings) error {
	if t.server != nil && maps.Equal(settings, t.serving) {
		return nil
	}
	began := time.Now()
	ctx, cancel := t.pace.limitLoad(ctx)
	defer cancel()
	if err := t.launchWith(ctx, settings); err != nil {
		return err
	}
	for _, target := range t.targets {
		if err := t.settle(ctx, target); err != nil {
			return err
		}
	}
	if err := t.checkAnswers(ctx, settings); err != nil {
		return err
	}
	t.serving, t.pace.start = settings, time.Since(began)
	return nil
}

func (t *tuner) launchWith(ctx context.Context, settings map[string]search.Settings) (err error) {
	folders := map[string]folder{}
	for _, m := range t.models {
		if folders[m.Name], err = m.folder(settings[m.Name]); err != nil {
			return err
		}
	}
	return t.launch(ctx, folders, false)
}

// launch replaces the server by one for these folders.
func (t *tuner) launch(ctx context.Context, folders map[string]folder, alone bool) (err error) {
	t.stop()
	dir := t.out.work("serving")
	if err := t.copy.arrange(dir, folders, alone); err != nil {
		return err
	}
	t.server, err = t.Launcher.Start(ctx, dir)
	return err
}

func (t *tuner) stop() {
	if t.server != nil {
		t.server.Stop()
	}
	t.server, t.serving = nil, nil
}

// isDamaged reports whether a recorded trial is one that this run could not have made.
func (t *tuner) isDamaged(row result.Trial) bool {
	c := candidateOf(&row)
	return len(c.Concurrency) != len(t.targets) ||
		slices.ContainsFunc(t.targets, func(aim *target) bool { return c.Concurrency[aim.Name] < 1 }) ||
		slices.ContainsFunc(t.models, func(m *model) bool {
			s := c.Settings[m.Name]
			return s.Instances < 1 || min(s.Batch, s.Threads) < 0 || s.QueueDelay < 0
		})
}

// evidence is the recorded trials as the search reads them. One that was made before an
// interrupt counts as failed if its format or batching has been ruled out since.
func (t *tuner) evidence() []search.Trial {
	trials := make([]search.Trial, len(t.record.Trials))
	for i, row := range t.record.Trials {
		c := candidateOf(&row)
		ruledOut := slices.ContainsFunc(t.models, func(m *model) bool {
			s := c.Settings[m.Name]
			return m.forms[s.Variant] == nil || m.MaxBatch == 0 && s.Batch != m.Original.Batch
		})
		trials[i] = search.Trial{Candidate: c, Failed: row.Measurement == nil || ruledOut, Differs: row.Differs, Took: seconds(row.Seconds)}
		if !trials[i].Failed {
			trials[i].Measurement = searchMeasurement(row.Measurement, t.Goal.Percentile)
		}
	}
	return trials
}

func searchMeasurement(m *result.Measurement, percentile int) search.Measurement {
	s := search.Measurement{
		Targets: map[string]search.Service{}, Models: map[string]search.Work{},
		CPU: m.CPUCores, MemoryBytes: m.MemoryBytes, Watts: m.PowerWatts,
	}
	for _, model := range m.Models {
		if model.Latency != nil {
			s.Targets[model.Model] = search.Service{Throughput: model.RequestsPerSecond, P99: seconds(model.Latency.At(percentile) / 1000)}
		}
		s.Models[model.Model] = search.Work{MeanBatch: model.MeanBatch, Queue: seconds(model.QueueMS / 1000), Compute: seconds(model.ComputeMS / 1000)}
	}
	return s
}

func (t *tuner) rowOf(c search.Candidate) result.Trial {
	row := result.Trial{Original: true, Load: maps.Clone(c.Concurrency), Reason: c.Reason}
	for _, m := range t.models {
		s := c.Settings[m.Name]
		row.Original = row.Original && s == m.Original
		row.Settings = append(row.Settings, result.Settings{
			Model: m.Name, Variant: s.Variant, MaxBatchSize: s.Batch, DynamicBatching: s.Batch > 0,
			QueueDelayUS: s.QueueDelay.Microseconds(), Instances: s.Instances, Threads: s.Threads,
		})
	}
	for _, clients := range c.Concurrency {
		row.Concurrency += clients
	}
	return row
}

func candidateOf(row *result.Trial) search.Candidate {
	c := search.Candidate{Settings: map[string]search.Settings{}, Concurrency: row.Load, Reason: row.Reason}
	for _, s := range row.Settings {
		c.Settings[s.Model] = search.Settings{
			Variant: s.Variant, Batch: s.MaxBatchSize, QueueDelay: time.Duration(s.QueueDelayUS) * time.Microsecond,
			Instances: s.Instances, Threads: s.Threads,
		}
	}
	return c
}
