package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestLatencyTargetWithOtherSettings(t *testing.T) {
	const tensors = `"input": [{"name": "X", "data_type": "TYPE_FP32", "dims": [1]}], "output": [{"name": "Y", "data_type": "TYPE_FP32", "dims": [1]}]`
	for _, c := range []struct{ target, settings, refusal, warning string }{
		{"50ms", `"dynamic_batching": {"priority_levels": 2, "default_priority_level": 1}`, "", ""},
		{"0", `"sequence_batching": {}`, "", ""},
		{"50", `"dynamic_batching": {}`, "a time with its unit", ""},
		{"-1s", `"dynamic_batching": {}`, "a time with its unit", ""},
		{"50ms", `"sequence_batching": {}`, "would break its sequence", ""},
		{"50ms", `"model_transaction_policy": {"decoupled": true}`, "streams its responses", ""},
		{"50ms", `"dynamic_batching": {"default_queue_policy": {"timeout_action": "DELAY"}}`, "DELAY keeps", ""},
		{"50ms", `"dynamic_batching": {"preferred_batch_size": [4]}`, "", "preferred_batch_size has no effect"},
		{"50ms", `"dynamic_batching": {"max_queue_delay_microseconds": 5}`, "", "chooses the delay"},
		{"50ms", `"version_policy": {"all": {}}`, "", "add dynamic_batching"},
	} {
		d, err := FromJSON(t.TempDir(), fmt.Sprintf(`{"backend": "python", "max_batch_size": 8, %s, %s, "parameters": {%q: {"string_value": %q}}}`,
			tensors, c.settings, latencyTarget, c.target))
		if err != nil {
			t.Fatal(err)
		}
		var warnings []string
		if err = d.Resolve("m", Options{}); err == nil {
			_, warnings, err = d.Complete(Description{}, Options{})
		}
		if (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
			t.Errorf("%+v: got error %v", c, err)
		}
		if (warnings == nil) != (c.warning == "") || !strings.Contains(strings.Join(warnings, ""), c.warning) {
			t.Errorf("%+v: got warnings %q", c, warnings)
		}
	}
}
