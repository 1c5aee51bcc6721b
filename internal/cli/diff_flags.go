package cli

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"neso/internal/diff"
	"neso/internal/perf/inputs"
)

type diffSettings struct {
	flags   *flagSet
	options diff.Options
	sides   [2]diffSide

	protocol           string
	recordings, shapes []string
	seed               int
	timeout            time.Duration
	savePath           string
	json               bool
}

// A diffSide is one server with credentials of its own. No flag or variable gives any to both.
type diffSide struct {
	endpoint
	model, version, key string
	files               tlsFiles
}

func (s *diffSettings) flagGroups() []group {
	const most = math.MaxInt32
	o := &s.options
	groups := []group{
		{"Models", []flag{
			{name: "model", short: "m", arg: "NAME", repeatable: true, set: s.addModel, help: "compare this one (default all that are ready)"},
			{name: "a-version", arg: "N", set: modelVersion(&s.sides[0].version), help: "its version on A (default the highest)"},
			{name: "b-version", arg: "N", set: modelVersion(&s.sides[1].version), help: "its version on B (default the highest)"},
			{name: "b-model", arg: "NAME", set: text(&s.sides[1].model), help: "its name on B, if that is another"},
			{name: "protocol", short: "i", arg: "http|grpc", initial: "http", completions: []string{"http", "grpc"}, set: oneOf(&s.protocol, "http", "grpc"), help: "how to call both"},
		}},
		{"Requests", []flag{
			{name: "requests", arg: "FILE", repeatable: true, set: paths(&s.recordings), help: "JSON request bodies, one a line"},
			{name: "input-data", arg: "FILE", repeatable: true, set: paths(&o.Inputs.Data), help: "as in perf_analyzer, or random or zero"},
			{name: "request-count", arg: "N", initial: "20", set: integer(&o.Requests, 1, most), help: "how many to generate for a model"},
			{name: "batch-size", short: "b", arg: "N", set: integer(&o.Inputs.BatchSize, 1, most), help: "rows in a request (default 1 and up to 4 in turn)"},
			{name: "shape", arg: "INPUT:D1,D2...", repeatable: true, set: s.addShape, help: "an input's shape, without the batch"},
			{name: "string-length", arg: "N", set: integer(&o.Inputs.StringLength, 1, most), help: "the length of generated strings (default 128)"},
			{name: "string-data", arg: "TEXT", set: text(&o.Inputs.StringData), help: "send this for every generated string"},
			{name: "sequence-length", arg: "N", initial: "5", set: integer(&o.SequenceLength, 1, 10_000), help: "requests in a generated sequence"},
			{name: "random-seed", arg: "N", set: integer(&s.seed, 0, most), help: "generate other requests"},
			{name: "request-timeout", arg: "TIME", initial: "2m", set: positiveTime(&s.timeout), help: "give a model up after so long a wait"},
		}},
		{"What may differ", []flag{
			{name: "tolerance", arg: "X", initial: "0.0001", set: quantity(&o.Tolerance.Deviation), help: "how far a float may be from A's"},
			{name: "mismatches", arg: "SHARE", set: s.setMismatches, help: "the share of an output's other values that may differ"},
			{name: "allow-failures", set: boolean(&o.AllowFailures), help: "leave out requests that both sides refuse alike"},
			{name: "max-slowdown", arg: "X", set: quantity(&o.MaxSlowdown), help: "fail if B's median latency is over X times A's"},
		}},
		{"Output", []flag{
			{name: "save", arg: "FILE", set: outputPath(&s.savePath), help: "write the requests that did not agree, for --requests"},
			{name: "json", set: boolean(&s.json), help: "print JSON in place of the text"},
		}},
		s.sides[0].credentialFlags("A"),
		s.sides[1].credentialFlags("B"),
		{"", []flag{{name: "header", short: "H", arg: "NAME:VALUE", set: always(refusal("each side has its own headers; use --a-header or --b-header"))}}},
	}
	for _, g := range groups {
		for i := range g.flags {
			g.flags[i].own = true
		}
	}
	return groups
}

func (d *diffSide) credentialFlags(side string) group {
	prefix := strings.ToLower(side) + "-"
	return group{"Credentials for " + side, []flag{
		{name: prefix + "api-key", arg: "KEY", set: text(&d.key), help: "send this as a bearer token"},
		{name: prefix + "header", arg: "NAME:VALUE", repeatable: true, set: d.addHeader, help: "send this with every request"},
		{name: prefix + "tls-ca", arg: "FILE", set: text(&d.files.roots), help: "trust these authorities, and not the system's"},
		{name: prefix + "tls-cert", arg: "FILE", set: text(&d.files.certificate), help: "present this certificate"},
		{name: prefix + "tls-key", arg: "FILE", set: text(&d.files.key), help: "its key"},
	}}
}

func modelVersion(to *string) setter {
	return func(value string) error {
		_, err := parseInt(value, 0, math.MaxInt)
		*to = value
		return err
	}
}

func (s *diffSettings) addModel(name string) error {
	if name == "" {
		return errors.New("expected a model's name")
	}
	s.options.Models = append(s.options.Models, name)
	return nil
}

func (s *diffSettings) addShape(value string) error {
	s.shapes = append(s.shapes, value)
	return nil
}

func (s *diffSettings) setMismatches(value string) error {
	if share := &s.options.Tolerance.Mismatches; quantity(share)(value) != nil || *share > 1 {
		return errors.New("expected a share from 0 to 1, such as 0.01")
	}
	return nil
}

func (s *diffSettings) read(addresses []string) (err error) {
	if _, err := s.flags.apply(func(name string) string {
		if name == variable("a-api-key") || name == variable("b-api-key") && len(addresses) == 2 {
			return os.Getenv(name)
		}
		return ""
	}); err != nil {
		return err
	}
	if err := s.readRequests(); err != nil {
		return err
	}
	a, b := &s.sides[0], &s.sides[1]
	if b.model != "" && len(s.options.Models) != 1 {
		return errors.New("--b-model needs the model's name on A; give one -m")
	}
	if err := a.resolveAs("A", addresses[0], s.protocol); err != nil {
		return err
	}
	if len(addresses) == 2 {
		return b.resolveAs("B", addresses[1], s.protocol)
	}
	if a.version == b.version && b.model == "" {
		return errors.New("with one address there is nothing to compare it with; add a second, or --a-version and --b-version, or --b-model")
	}
	b.endpoint = a.endpoint
	return s.refuse("with one address, A's credentials serve both sides", "b-api-key", "b-header", "b-tls-ca", "b-tls-cert", "b-tls-key")
}

func (s *diffSettings) readRequests() (err error) {
	o := &s.options
	o.Inputs.Seed = uint64(s.seed)
	generating := []string{"request-count", "string-length", "string-data", "sequence-length", "random-seed"}
	switch {
	case len(s.recordings) > 0:
		if err := s.refuse("--requests sends its files as they are", append(generating, "input-data", "batch-size", "shape")...); err != nil {
			return err
		}
		o.Recording, err = diff.ReadRecording(s.recordings)
		return err
	case o.Inputs.Generated():
	case len(o.Models) == 0:
		return errors.New("--input-data does not say which model it is for; name it with -m")
	default:
		if err := s.refuse("--input-data sends each request of its files once", generating...); err != nil {
			return err
		}
	}
	o.Inputs.Shapes, err = inputs.ParseShapes(s.shapes)
	return err
}

// refuse fails if any of the flags was given.
func (s *diffSettings) refuse(reason string, names ...string) error {
	for _, f := range s.flags.flags {
		if len(f.values) > 0 && slices.Contains(names, f.name) {
			return fmt.Errorf("%s; remove --%s", reason, f.name)
		}
	}
	return nil
}

func (d *diffSide) resolveAs(side, address, protocol string) error {
	d.address, d.addressName, d.protocol = &address, "the address of "+side, protocol
	if d.key != "" {
		if d.headers.Get("Authorization") != "" {
			return fmt.Errorf("%s has an API key and an Authorization header; give only one", side)
		}
		if d.addHeader("Authorization: Bearer "+d.key) != nil {
			return fmt.Errorf("the API key of %s has a character that HTTP forbids", side)
		}
	}
	if d.files != (tlsFiles{}) && !strings.HasPrefix(strings.ToLower(address), "https://") {
		return fmt.Errorf("%s has TLS flags, but would be called in plain text; begin its address with https://", side)
	}
	if protocol == "grpc" {
		d.grpc = d.files
	} else {
		d.https = d.files
	}
	// The variables that other commands read name no side, so they apply to neither.
	return d.resolve(func(string) string { return "" })
}

func (d *diffSide) report(server string) diffReportSide {
	return diffReportSide{URL: d.String(), Server: server, Model: d.model, Version: d.version}
}
