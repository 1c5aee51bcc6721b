package infer

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// A Parameter is a named bool, int64, uint64, float64 or string.
type Parameter struct {
	Key   string
	Value any
}

// Parameters are the settings that travel with a request or a response.
type Parameters []Parameter

const (
	reservedPrefix      = "triton_"
	maxSequenceIDLength = 128
)

// SetParameter applies a parameter that a client sent. The scheduling ones go
// to their fields, and the rest reach the model. A protocol takes out its own,
// such as binary_data_output, before calling this.
func (r *Request) SetParameter(key string, value any) error {
	var expected string
	switch key {
	case "sequence_id":
		if r.Sequence.setID(value) {
			return nil
		}
		expected = fmt.Sprintf("a whole number from 0, or a string of at most %d bytes", maxSequenceIDLength)
	case "sequence_start", "sequence_end":
		if flag, ok := value.(bool); ok {
			if key == "sequence_start" {
				r.Sequence.Start = flag
			} else {
				r.Sequence.End = flag
			}
			return nil
		}
		expected = "true or false"
	case "priority":
		if level, ok := natural(value); ok {
			r.Priority = level
			return nil
		}
		expected = "a whole number from 0"
	case "timeout":
		if micros, ok := natural(value); ok {
			r.Timeout = Microseconds(micros)
			return nil
		}
		expected = "a whole number of microseconds from 0"
	default:
		if strings.HasPrefix(key, reservedPrefix) {
			return Invalidf("parameter %s: keys that start with '%s' are reserved; rename it", Quote(key), reservedPrefix)
		}
		r.Parameters = append(r.Parameters, Parameter{key, value})
		return nil
	}
	return Invalidf("parameter '%s': expected %s, got %T %s", key, expected, value, Quote(fmt.Sprint(value)))
}

// setID treats 0 and the empty string as no sequence, as clients expect.
func (s *Sequence) setID(value any) bool {
	s.ID = nil
	if text, ok := value.(string); ok {
		if text != "" {
			s.ID = text
		}
		return len(text) <= maxSequenceIDLength
	}
	number, ok := natural(value)
	if ok && number != 0 {
		s.ID = number
	}
	return ok
}

func natural(value any) (uint64, bool) {
	switch n := value.(type) {
	case uint64:
		return n, true
	case int64:
		return uint64(n), n >= 0
	default:
		return 0, false
	}
}

// Microseconds converts a count from the wire or a configuration. It stops at
// about 146 years, so that adding the result to the present cannot overflow.
func Microseconds(count uint64) time.Duration {
	return time.Duration(min(count, math.MaxInt64/2/1000)) * time.Microsecond
}
