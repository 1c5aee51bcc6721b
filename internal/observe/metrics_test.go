package observe

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"neso/internal/pb"
)

// scrape fails the test if any metric could not be collected.
func scrape(t *testing.T, m *Metrics) string {
	t.Helper()
	var problems strings.Builder
	reply := httptest.NewRecorder()
	m.Handler(ScrapeOptions{CPU: true, Log: NewLogger(&problems, LogOptions{Warning: true})}).
		ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if reply.Code != http.StatusOK || problems.Len() > 0 {
		t.Fatalf("status %d: %s", reply.Code, problems.String())
	}
	return reply.Body.String()
}

func wantLines(t *testing.T, text string, want ...string) {
	t.Helper()
	lines := strings.Split(text, "\n")
	for _, line := range want {
		if !slices.Contains(lines, line) {
			name, _, _ := strings.Cut(line, "{")
			others := slices.DeleteFunc(slices.Clone(lines), func(l string) bool { return !strings.HasPrefix(l, name) })
			t.Errorf("no line\n%s\namong\n%s", line, strings.Join(others, "\n"))
		}
	}
}

func TestModelMetrics(t *testing.T) {
	var m Metrics
	s := m.Track(Model{Name: "m", Version: 2, LoadTime: 1500 * ms, Pending: func() int { return 7 }})
	synctest.Test(t, func(*testing.T) {
		succeed(s, 4, 5*ms)
		succeed(s, 5, 6*ms)
		succeed(s, 2000, 2*time.Minute)
	})
	wantLines(t, scrape(t, &m),
		`nv_inference_request_success{model="m",version="2"} 3`,
		`nv_inference_count{model="m",version="2"} 2009`,
		`nv_inference_exec_count{model="m",version="2"} 3`,
		`nv_inference_request_duration_us{model="m",version="2"} 1.20011e+08`,
		`nv_inference_pending_request_count{model="m",version="2"} 7`,
		`nv_model_load_duration_secs{model="m",version="2"} 1.5`,
		`neso_inference_request_duration_seconds_bucket{model="m",version="2",le="0.0025"} 0`,
		`neso_inference_request_duration_seconds_bucket{model="m",version="2",le="0.005"} 1`,
		`neso_inference_request_duration_seconds_bucket{model="m",version="2",le="60"} 2`,
		`neso_inference_request_duration_seconds_bucket{model="m",version="2",le="+Inf"} 3`,
		`neso_inference_request_duration_seconds_sum{model="m",version="2"} 120.011`,
		`neso_inference_queue_duration_seconds_bucket{model="m",version="2",le="2.5e-05"} 3`,
		`neso_inference_batch_size_bucket{model="m",version="2",le="4"} 1`,
		`neso_inference_batch_size_bucket{model="m",version="2",le="1024"} 2`,
		`neso_inference_batch_size_sum{model="m",version="2"} 2009`)
}

func TestCountersNeverFallDuringAReload(t *testing.T) {
	var m Metrics
	model := Model{Name: "m", Version: 1, Pending: func() int { return 1 }}
	old, replacement := m.Track(model), m.Track(model)
	succeed(old, 10, 0)
	succeed(replacement, 1, 0)
	wantLines(t, scrape(t, &m),
		`nv_inference_count{model="m",version="1"} 11`,
		`nv_inference_pending_request_count{model="m",version="1"} 2`)

	old.Close()
	old.Close()
	wantLines(t, scrape(t, &m),
		`nv_inference_count{model="m",version="1"} 11`,
		`nv_inference_pending_request_count{model="m",version="1"} 1`)

	replacement.Close()
	if text := scrape(t, &m); strings.Contains(text, `model="m"`) {
		t.Errorf("an unloaded model still has metrics:\n%s", text)
	}
}

func TestLabels(t *testing.T) {
	tagged := func(tags map[string]string) *pb.ModelConfig { return &pb.ModelConfig{MetricTags: tags} }
	var m Metrics
	for _, model := range []Model{
		{Name: "plain"},
		{Name: "plain", Namespace: "/models"},
		{Name: "plain", Config: tagged(map[string]string{"team": "search", "model": "x"})},
		{Name: "plain", Config: tagged(map[string]string{"empty": ""})},
		{Name: "a \"b\"\n\\"},
		{Name: "plain", Namespace: "\xff"},
	} {
		succeed(m.Track(model), 1, 0)
	}
	wantLines(t, scrape(t, &m),
		`nv_inference_count{model="plain",version="0"} 2`,
		`nv_inference_count{model="plain",namespace="/models",version="0"} 1`,
		`nv_inference_count{_model="x",_team="search",model="plain",version="0"} 1`,
		`nv_inference_count{model="a \"b\"\n\\",version="0"} 1`,
		`nv_inference_count{model="plain",namespace="�",version="0"} 1`)
}

func TestNothingIsLostUnderConcurrentUse(t *testing.T) {
	var m Metrics
	model := Model{Name: "m", Version: 1}
	kept := m.Track(model)
	var work sync.WaitGroup
	for range 4 {
		work.Go(func() {
			for range 100 {
				passing := m.Track(model)
				succeed(passing, 1, 0)
				succeed(kept, 1, 0)
				kept.Snapshot()
				passing.Close()
			}
		})
	}
	scrape(t, &m)
	work.Wait()
	wantLines(t, scrape(t, &m), `nv_inference_count{model="m",version="1"} 800`)
}

func TestCPUUtilization(t *testing.T) {
	c := hostCollector{interval: 2 * time.Second, last: cpuTimes{busy: 50, total: 100}}
	start := time.Now()
	for _, step := range []struct {
		at    time.Duration
		times cpuTimes
		want  float64
	}{
		{0, cpuTimes{50, 100}, 0}, // no tick yet
		{time.Second, cpuTimes{51, 104}, 0.25},
		{2 * time.Second, cpuTimes{55, 108}, 0.25}, // too soon
		{3 * time.Second, cpuTimes{57, 112}, 0.75},
	} {
		if got := c.update(step.times, start.Add(step.at)); got != step.want {
			t.Errorf("at %v got %v, want %v", step.at, got, step.want)
		}
	}
}
