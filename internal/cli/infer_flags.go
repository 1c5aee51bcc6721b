package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"neso/client"
)

type inferSettings struct {
	flags   *flagSet
	server  endpoint
	key     string
	timeout time.Duration
	request client.Request

	files, shapes []string
	classes       int
	json, raw     bool
	savePath      string
}

func (s *inferSettings) flagGroups() []group {
	r := &s.request
	groups := []group{
		{"Request", []flag{
			{name: "model-version", short: "x", arg: "N", set: modelVersion(&r.Version), help: "the version to call (default the highest)"},
			{name: "input", arg: "FILE", repeatable: true, set: paths(&s.files), help: "inputs by name, in JSON or .npz; - is standard input"},
			{name: "shape", arg: "INPUT:D1,D2...", repeatable: true, set: collect(&s.shapes), help: "an input's shape, where the model leaves it open"},
			{name: "parameter", short: "p", arg: "NAME=VALUE", repeatable: true, set: s.addParameter, help: "a parameter for the model"},
			{name: "id", arg: "TEXT", set: text(&r.ID), help: "the request's id"},
			{name: "priority", arg: "N", set: integer(&r.Priority, 0, math.MaxInt32), help: "its level in the queue; 1 is the highest"},
			{name: "sequence-id", arg: "ID", set: s.setSequenceID, help: "its sequence, as a number or a name"},
			{name: "sequence-start", set: boolean(&r.Sequence.Start), help: "it is the first of that sequence"},
			{name: "sequence-end", set: boolean(&r.Sequence.End), help: "it is the last"},
			{name: "timeout", arg: "TIME", set: positiveTime(&s.timeout), help: "give up after so long, such as 30s"},
		}},
		{"Output", []flag{
			{name: "output", short: "o", arg: "NAME", repeatable: true, set: s.addOutput, help: "ask for this one (default all)"},
			{name: "classes", arg: "N", set: integer(&s.classes, 1, math.MaxInt32), help: "give each --output's best so many classes"},
			{name: "json", set: boolean(&s.json), help: "print a line of JSON for each response"},
			{name: "raw", set: boolean(&s.raw), help: "print only the values of one output"},
			{name: "save", arg: "FILE", set: outputPath(&s.savePath), help: "also write the outputs as NumPy's .npz"},
		}},
		{"Server", append(s.server.flags(), flag{name: "api-key", arg: "KEY", set: text(&s.key), help: "bearer token for the server; NESO_API_KEY keeps it out of ps"})},
		s.server.tlsFlags(),
	}
	for _, g := range groups {
		for i := range g.flags {
			g.flags[i].own = true
		}
	}
	return groups
}

func collect(to *[]string) setter {
	return func(value string) error {
		*to = append(*to, value)
		return nil
	}
}

func (s *inferSettings) addOutput(name string) error {
	s.request.Outputs = append(s.request.Outputs, client.RequestedOutput{Name: name})
	return nil
}

func (s *inferSettings) setSequenceID(value string) error {
	id, err := strconv.ParseUint(value, 10, 64)
	if s.request.Sequence.ID = id; err != nil {
		s.request.Sequence.ID, s.request.Sequence.Name = 0, value
	}
	if s.request.Sequence.ID == 0 && s.request.Sequence.Name == "" {
		return errors.New("expected a number from 1, or a name")
	}
	return nil
}

// addParameter takes a number, a boolean or a quoted string as JSON does, and anything else as text.
func (s *inferSettings) addParameter(parameter string) error {
	name, given, ok := strings.Cut(parameter, "=")
	if !ok || name == "" {
		return errors.New("expected NAME=VALUE")
	}
	var value any
	_ = json.Unmarshal([]byte(given), &value) // then it is text
	switch value.(type) {
	case bool, string:
	case float64:
		if whole, err := strconv.ParseInt(given, 10, 64); err == nil {
			value = whole
		} else if large, err := strconv.ParseUint(given, 10, 64); err == nil {
			value = large
		}
	default:
		value = given
	}
	if s.request.Parameters == nil {
		s.request.Parameters = map[string]any{}
	}
	s.request.Parameters[name] = value
	return nil
}

func (s *inferSettings) read(getenv func(string) string) error {
	// A NESO_INPUT or a NESO_ID that was set for another purpose must not change a request.
	if _, err := s.flags.apply(func(string) string { return "" }); err != nil {
		return err
	}
	switch sequence := s.request.Sequence; {
	case s.json && s.raw:
		return errors.New("--json and --raw are two ways to print; choose one")
	case s.classes > 0 && len(s.request.Outputs) == 0:
		return errors.New("--classes needs the --output that has the scores")
	case (sequence.Start || sequence.End) && sequence.ID == 0 && sequence.Name == "":
		return errors.New("--sequence-start and --sequence-end need a --sequence-id")
	}
	for i := range s.request.Outputs {
		s.request.Outputs[i].Classes = s.classes
	}
	s.key = strings.TrimSpace(cmp.Or(s.key, getenv(clientKeyVariable)))
	return s.server.resolve(getenv)
}
