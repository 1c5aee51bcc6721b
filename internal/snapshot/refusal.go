package snapshot

import (
	"encoding/json"
	"fmt"
	"os"
	"time"
)

// refusalLife lets a model be tried again now and then, in case the cause is gone.
const refusalLife = 7 * 24 * time.Hour

// A Refusal records why a source has no snapshot, so that no process tries again.
type Refusal struct {
	Reason string `json:"reason"`
	// Needs, if set, is a MaxSize from which the refusal no longer holds.
	Needs int64 `json:"needs,omitempty"`
}

// A TooLargeError is a snapshot that would not fit even in an empty store.
type TooLargeError struct{ Size, Limit int64 }

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("it needs %s or more, and the store's limit is %s; raise --snapshot-max-size", FormatSize(e.Size), FormatSize(e.Limit))
}

// Refuse records a refusal, if the store can be written.
func (s *Store) Refuse(stamp Stamp, r Refusal) {
	if text, err := json.Marshal(r); err == nil && s.Prepare() == nil {
		// Half of one is no JSON, and counts as none.
		_ = os.WriteFile(s.path(refusedDir, string(stamp)), text, 0o600)
	}
}

// Refused returns the reason of a refusal that still holds.
func (s *Store) Refused(stamp Stamp) (reason string, ok bool) {
	path := s.path(refusedDir, string(stamp))
	text, err := os.ReadFile(path)
	var r Refusal
	if err != nil || json.Unmarshal(text, &r) != nil || expired(path) {
		return "", false
	}
	return r.Reason, r.Needs == 0 || s.overLimit(r.Needs) > 0
}

func expired(refusal string) bool {
	info, err := os.Stat(refusal)
	return err != nil || time.Since(info.ModTime()) > refusalLife
}
