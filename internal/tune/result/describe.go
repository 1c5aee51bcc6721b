package result

import (
	"fmt"
	"strings"
	"time"
)

// String describes the settings without the model's name, as in "batch 32, delay 1ms, 2 instances".
func (s Settings) String() string {
	var parts []string
	if s.Variant != "" {
		parts = append(parts, s.Variant)
	}
	if s.DynamicBatching {
		parts = append(parts, fmt.Sprintf("batch %d", s.MaxBatchSize))
	} else {
		parts = append(parts, "no batching")
	}
	if s.QueueDelayUS > 0 {
		parts = append(parts, "delay "+(time.Duration(s.QueueDelayUS)*time.Microsecond).String())
	}
	parts = append(parts, Counted(s.Instances, "instance"))
	if s.Threads > 0 {
		parts = append(parts, Counted(s.Threads, "thread"))
	}
	return strings.Join(parts, ", ")
}

// String describes the trial's settings, and names the models if there are several.
func (t Trial) String() string {
	parts := make([]string, len(t.Settings))
	for i, s := range t.Settings {
		if parts[i] = s.String(); len(t.Settings) > 1 {
			parts[i] = s.Model + ": " + parts[i]
		}
	}
	return strings.Join(parts, "; ")
}

// Counted puts a number before a noun with a regular plural.
func Counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
