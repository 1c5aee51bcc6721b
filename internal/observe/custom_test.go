package observe

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func scrapeCustom(c *Custom) string {
	var m Metrics
	m.Register(c)
	reply := httptest.NewRecorder()
	m.Handler(ScrapeOptions{}).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return reply.Body.String()
}

func record(t *testing.T, s *Scope, name string, kind Kind, labels map[string]string, buckets []float64, operation string, values ...float64) {
	t.Helper()
	if err := s.Family(name, "", kind); err != nil {
		t.Fatal(err)
	}
	metric, err := s.Metric(name, labels, buckets)
	if err != nil {
		t.Fatal(err)
	}
	for _, value := range values {
		if err := s.Update(metric, operation, value); err != nil {
			t.Fatal(err)
		}
	}
}

func TestCustomSeriesLastWhileAModelHasThem(t *testing.T) {
	var c Custom
	a, b := c.NewScope("a"), c.NewScope("b")
	record(t, a, "jobs", Counter, nil, nil, "increment", 1)
	record(t, b, "jobs", Counter, map[string]string{"empty": ""}, nil, "increment", 2)
	record(t, a, "jobs", Counter, map[string]string{"by": "a"}, nil, "increment", 5)
	record(t, a, "process_time", Histogram, nil, []float64{1, 2}, "observe", 1, 1.5, 9)
	expect := func(present bool, lines ...string) {
		t.Helper()
		text := scrapeCustom(&c)
		for _, line := range lines {
			if strings.Contains(text, "\n"+line+"\n") != present {
				t.Errorf("%s: present should be %v", line, present)
			}
		}
	}
	own := []string{`jobs{by="a"} 5`, `process_time_bucket{le="1"} 1`, `process_time_bucket{le="2"} 2`, "process_time_count 3", "process_time_sum 11.5"}
	expect(true, append(own, "jobs 3")...)
	a.Close()
	expect(false, own...)
	expect(true, "jobs 3")
	b.Close()
	record(t, c.NewScope("c"), "jobs", Gauge, nil, nil, "set", -1)
	expect(true, "jobs -1")
}

func TestDeletingSparesOtherModelsSeries(t *testing.T) {
	var c Custom
	a, b := c.NewScope("a"), c.NewScope("b")
	record(t, a, "jobs", Counter, nil, nil, "increment", 1)
	record(t, b, "jobs", Counter, nil, nil, "increment", 2)
	record(t, a, "jobs", Counter, map[string]string{"by": "a"}, nil, "increment", 5)
	shared, err := b.Metric("jobs", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	a.DeleteFamily("jobs")
	if text := scrapeCustom(&c); !strings.Contains(text, "\njobs 3\n") || strings.Contains(text, `by="a"`) {
		t.Errorf("want only the shared series, got:\n%s", text)
	}
	b.DeleteMetric(shared)
	b.DeleteMetric(shared)
	record(t, b, "jobs", Counter, nil, nil, "increment", 7)
	if b.Update(shared, "increment", 1) == nil {
		t.Error("a deleted series' number reaches its successor")
	}
	if text := scrapeCustom(&c); !strings.Contains(text, "\njobs 7\n") {
		t.Errorf("want a series that starts afresh, got:\n%s", text)
	}
}

func TestCustomMetricsThatWouldSpoilAScrapeAreRefused(t *testing.T) {
	var c Custom
	s := c.NewScope("first")
	record(t, s, "jobs", Counter, nil, nil, "")
	record(t, s, "wait", Histogram, nil, []float64{1}, "")
	metric := func(name string, labels map[string]string, buckets ...float64) error {
		_, err := s.Metric(name, labels, buckets)
		return err
	}
	for _, test := range []struct {
		err  error
		want string
	}{
		{c.NewScope("second").Family("jobs", "", Gauge), "the counter 'jobs' that model 'first' defined"},
		{s.Family("wait_count", "", Counter), "the histogram 'wait'"},
		{s.Family("nv_inference_count", "", Counter), "the server's own"},
		{s.Family("nv_cache_num_hits_per_model", "", Counter), "the server's own"},
		{s.Family("go_goroutines", "", Gauge), "the server's own"},
		{s.Family("go_gc_duration_seconds_sum", "", Gauge), "the server's own"},
		{s.Family("two words", "", Gauge), "only letters"},
		{metric("jobs", map[string]string{"a-b": "c"}), "the label 'a-b'"},
		{metric("wait", map[string]string{"le": "1"}, 1), "the label 'le'"},
		{metric("wait", nil, 2, 1), "increasing order"},
		{metric("wait", nil, 3), "with the buckets [1]"},
		{metric("wait", nil), "needs buckets"},
		{metric("other", nil), "has not defined it"},
		{s.Update(0, "increment", -1), "a counter does not take 'increment' with -1"},
		{s.Update(7, "set", 1), "no metric number 7"},
	} {
		if test.err == nil || !strings.Contains(test.err.Error(), test.want) {
			t.Errorf("got %v, want %q", test.err, test.want)
		}
	}
}
