package cli

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"neso/internal/infer"
)

func positiveTime(to *time.Duration) setter {
	return func(value string) (err error) {
		if *to, err = time.ParseDuration(value); err != nil || *to <= 0 {
			return errors.New("expected a time with its unit, such as 50ms or 2m")
		}
		return nil
	}
}

func positiveMilliseconds(to *time.Duration) setter {
	return func(value string) error {
		n, err := parseInt(value, 1, math.MaxInt32)
		*to = time.Duration(n) * time.Millisecond
		return err
	}
}

func percentage(to *float64, least, most float64) setter {
	return func(value string) (err error) {
		if *to, err = strconv.ParseFloat(value, 64); err != nil || !(*to >= least && *to <= most) {
			return errors.New("expected a percentage, such as 10")
		}
		return nil
	}
}

func outputPath(to *string) setter {
	return func(value string) error {
		if *to = value; value == "" {
			return errors.New("expected a path")
		}
		return nil
	}
}

func (s *perfSettings) setServiceKind(value string) error {
	switch value {
	case "triton_c_api":
		return refusal("a server is not run in this process; start it, and name it with -u")
	case "tfserving", "torchserve", "dynamic_grpc":
		return refusal("this protocol is not supported; if the server speaks KServe v2 too, remove the flag")
	default:
		return oneOf(&s.serviceKind, "triton", "openai")(value)
	}
}

// setLevels reads START[:END[:STEP]]. perf.Range checks how they fit together.
func (s *perfSettings) setLevels(rates bool) setter {
	return func(value string) error {
		expected := errors.New("expected START, START:END or START:END:STEP, such as 1:16:4")
		var numbers []float64
		for part := range strings.SplitSeq(value, ":") {
			n, err := strconv.ParseFloat(part, 64)
			if err != nil || !(n >= 0) || math.IsInf(n, 0) || !rates && n != math.Trunc(n) {
				return expected
			}
			numbers = append(numbers, n)
		}
		if len(numbers) == 1 {
			numbers = append(numbers, numbers[0])
		}
		if len(numbers) == 2 {
			numbers = append(numbers, 1)
		}
		if len(numbers) != 3 {
			return expected
		}
		s.levels.Rates, s.levels.Start, s.levels.End, s.levels.Step = rates, numbers[0], numbers[1], numbers[2]
		return nil
	}
}

// setPercentile takes -1 for the mean.
func (s *perfSettings) setPercentile(value string) error {
	if value == "-1" {
		return nil
	}
	if percentage(&s.options.Percentile, math.SmallestNonzeroFloat64, math.Nextafter(100, 0))(value) != nil {
		return errors.New("expected a number above 0 and below 100, or -1 for the mean")
	}
	return nil
}

func (s *perfSettings) setZeroInput(value string) error {
	on, err := parseBool(value)
	if on {
		s.inputData = append(s.inputData, "zero")
	}
	return err
}

func (s *perfSettings) addShape(value string) error {
	s.shapes = append(s.shapes, value)
	return nil
}

// setSequenceIDs reads START[:END], where END is left out of the range.
func (s *perfSettings) setSequenceIDs(value string) error {
	expected := errors.New("expected START or START:END, with START at least 1 and END above it")
	first, last, bounded := strings.Cut(value, ":")
	start, err := strconv.ParseUint(first, 10, 64)
	if err != nil || start == 0 {
		return expected
	}
	s.calls.FirstSequenceID = start
	if bounded {
		end, err := strconv.ParseUint(last, 10, 64)
		if err != nil || end <= start {
			return expected
		}
		s.calls.LastSequenceID = end - 1
	}
	return nil
}

// addParameter reads NAME:VALUE:TYPE, whose value may hold colons.
func (s *perfSettings) addParameter(parameter string) error {
	name, rest, _ := strings.Cut(parameter, ":")
	colon := strings.LastIndexByte(rest, ':')
	if name == "" || colon < 0 {
		return errors.New("expected NAME:VALUE:TYPE, such as max_tokens:256:int")
	}
	var value any
	var err error
	switch text, kind := rest[:colon], rest[colon+1:]; kind {
	case "bool":
		value, err = parseBool(text)
	case "int":
		if value, err = strconv.ParseInt(text, 10, 64); err != nil {
			err = errors.New("expected a whole number as the value")
		}
	case "string":
		value = text
	default:
		err = fmt.Errorf("the type is %s; expected bool, int or string", infer.Quote(kind))
	}
	s.calls.Parameters = append(s.calls.Parameters, infer.Parameter{Key: name, Value: value})
	return err
}
