package tune

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"neso/internal/perf/kserve"
	"neso/internal/tune/page"
	"neso/internal/tune/result"
	"neso/internal/tune/search"
)

// A record is refused, or a run can resume from it: its report is drawn with no markup
// from the file, and the next trial is one that can be run.
func FuzzRecord(f *testing.F) {
	const (
		start    = `{"version": 1, "fingerprint": "a", "outcome": "unfinished", "trials": [`
		original = `{"number": 1, "original": true, "settings": [{"model": "m", "instances": 1}], "concurrency": 1, "load": {"m": 1},
			"measurement": {"throughput": 90, "latency_ms": {"p50": 9, "p99": 12}, "memory_bytes": 1000000, "cpu_cores": 1, "models": [
			{"model": "m", "throughput": 90, "requests_per_second": 90, "latency_ms": {"p99": 12}, "compute_ms": 9, "mean_batch": 1}]}, "seconds": 2}`
		failed = `{"number": 2, "settings": [{"model": "m", "batch_size": 8, "instances": 2, "variant": "onnx"}], "load": {"m": 8}, "error": "<script>"}`
	)
	f.Add(start + original + "," + failed + `], "variants": [{"model": "m", "name": "onnx", "status": "kept", "deviation": 1e-7}]}`)
	f.Add(start + `{"measurement": {}}, {"original": true, "measurement": {"throughput": -1e308}}]}`)
	f.Add(start + `{"settings": [{"model": "m", "instances": -1}], "load": {"m": 0}, "measurement": {"models": [{"model": "m", "latency_ms": {}}]}}]}`)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(filepath.Join(dir, RecordFile), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		out := &output{dir: dir}
		if out.checkOurs() != nil {
			return
		}
		goal := result.Goal{Objective: result.Throughput, Percentile: 99, LatencyBudgetMS: 50}
		record := &result.Run{
			Models: []string{"m"}, Goal: goal, Machine: result.Machine{Threads: 4}, Outcome: result.Unfinished,
			Trials: out.earlier.Trials, Variants: out.earlier.Variants,
		}
		var report bytes.Buffer
		if err := page.Write(&report, record); err != nil || bytes.Contains(report.Bytes(), []byte("<script")) {
			t.Errorf("the report has a script, or failed: %v", err)
		}
		space := search.Model{Name: "m", Original: search.Settings{Instances: 1}, MaxBatch: 64, MaxInstances: 4, MaxThreads: 4}
		resumed := &tuner{
			Options: Options{Goal: goal, MaxConcurrency: 64}, record: record, targets: []*target{{Model: &kserve.Model{Name: "m"}}},
			models: []*model{{Model: space, forms: map[string]*form{"": {}}}},
		}
		if slices.ContainsFunc(record.Trials, resumed.isDamaged) {
			return
		}
		problem := resumed.problem()
		if next, ok := problem.Next(resumed.evidence(), time.Hour); ok && (next.Concurrency["m"] < 1 || next.Settings["m"].Instances < 1) {
			t.Errorf("the next trial is %+v", next)
		}
	})
}
