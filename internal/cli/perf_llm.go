package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"neso/internal/infer"
	"neso/internal/perf"
	"neso/internal/perf/kserve"
	"neso/internal/perf/language"
)

// The values of --endpoint-type that are not OpenAI's.
const (
	textTensors  language.Kind = "kserve"
	plainTensors language.Kind = "tensors"
)

const mostPrefixes = 1 << 12

// llmSettings are what 'neso perf' is told about language models.
type llmSettings struct {
	api                language.API
	apiKey, promptFile string
	options            language.Options
	limits             perf.Limits
}

func (l *llmSettings) flags() group {
	o, most := &l.options, language.MostTokens
	kinds := []string{"chat", "completions", "embeddings", string(textTensors), string(plainTensors)}
	return group{"Language models", []flag{
		{
			name: "endpoint-type", arg: "TYPE", own: true, completions: kinds, set: oneOf(&l.api.Kind, kinds...),
			help: "chat, completions, embeddings, kserve or tensors",
		},
		{name: "endpoint", arg: "PATH", set: text(&l.api.Path), help: "path of the OpenAI route, if it is not the usual one"},
		{name: "api-key", arg: "KEY", own: true, set: text(&l.apiKey), help: "bearer token for the server; NESO_API_KEY keeps it out of ps"},
		{name: "synthetic-input-tokens-mean", alias: "isl", arg: "N", own: true, initial: "128", set: integer(&o.Prompt.Mean, 1, most), help: "tokens in a prompt; also --isl"},
		{name: "synthetic-input-tokens-stddev", arg: "N", own: true, set: integer(&o.Prompt.StdDev, 0, most), help: "their standard deviation"},
		{name: "output-tokens-mean", alias: "osl", arg: "N", own: true, initial: "32", set: integer(&o.Output.Mean, 1, most), help: "tokens in an answer; also --osl"},
		{name: "output-tokens-stddev", arg: "N", own: true, set: integer(&o.Output.StdDev, 0, most), help: "their standard deviation"},
		{name: "num-prefix-prompts", arg: "N", own: true, set: integer(&o.Prefixes, 0, mostPrefixes), help: "begin each prompt with one of so many shared prefixes"},
		{name: "prefix-prompt-length", arg: "N", own: true, initial: "100", set: integer(&o.PrefixTokens, 1, most), help: "tokens that a prefix adds"},
		{name: "input-file", arg: "FILE", own: true, set: text(&l.promptFile), help: `prompts, one a line: text, or {"text": ...} in a .jsonl file`},
		{name: "extra-inputs", arg: "NAME:VALUE", own: true, repeatable: true, set: extraInputs(&o.Extra), help: "a further field of each request"},
		{
			name: "goodput", arg: "METRIC:MS", own: true, repeatable: true, set: goodputLimits(&l.limits),
			completions: []string{"time_to_first_token:", "inter_token_latency:", "request_latency:"},
			help:        "a limit, such as time_to_first_token:300",
		},
		// These are only for genai-perf's command lines.
		{name: "output-tokens-mean-deterministic", own: true, set: boolean(new(bool))},
		{name: "artifact-dir", arg: "DIR", own: true, set: always(refusal("no folder of results is written; use -f, --html or --json"))},
		{name: "tokenizer", arg: "NAME", own: true, set: always(inert("the server counts the tokens"))},
		{name: "backend", arg: "NAME", own: true, set: always(inert("the model's metadata says which inputs it has"))},
		{name: "num-dataset-entries", alias: "num-prompts", arg: "N", own: true, set: always(inert("every request has a prompt of its own"))},
	}}
}

func extraInputs(to *map[string]any) setter {
	return func(value string) error {
		fields := map[string]any{}
		if name, rest, found := strings.Cut(value, ":"); found && name != "" && name[0] != '{' {
			var field any
			if !decodesExactly(rest, &field) {
				field = rest
			}
			fields[name] = field
		} else if !strings.HasPrefix(value, "{") || !decodesExactly(value, &fields) {
			return errors.New("expected NAME:VALUE, such as temperature:0, or a JSON object")
		}
		if *to == nil {
			*to = map[string]any{}
		}
		maps.Copy(*to, fields)
		return nil
	}
}

// decodesExactly reads JSON, and keeps the digits of its numbers.
func decodesExactly(value string, into any) bool {
	decoder := json.NewDecoder(strings.NewReader(value))
	decoder.UseNumber()
	return json.Valid([]byte(value)) && decoder.Decode(into) == nil
}

func goodputLimits(to *perf.Limits) setter {
	return func(value string) error {
		metrics := map[string]*time.Duration{
			"time_to_first_token": &to.FirstToken, "inter_token_latency": &to.PerToken, "request_latency": &to.Latency,
		}
		pairs := strings.Fields(strings.ReplaceAll(value, ",", " "))
		if len(pairs) == 0 {
			pairs = []string{value} // to be refused
		}
		for _, pair := range pairs {
			metric, amount, _ := strings.Cut(pair, ":")
			limit, err := time.ParseDuration(amount)
			if err != nil {
				limit, err = time.ParseDuration(amount + "ms")
			}
			if metrics[metric] == nil || err != nil || limit <= 0 {
				return errors.New("expected time_to_first_token, inter_token_latency or request_latency, and milliseconds, as in time_to_first_token:300")
			}
			*metrics[metric] = limit
		}
		return nil
	}
}

// settle passes on what the rest of the command needs before it connects.
func (l *llmSettings) settle(s *perfSettings) error {
	limits := &s.options.Limits
	if limits.Latency != 0 && l.limits.Latency != 0 && limits.Latency != l.limits.Latency {
		return errors.New("the latency budget or threshold and --goodput's request_latency set the same limit; give one")
	}
	*limits = perf.Limits{Latency: cmp.Or(limits.Latency, l.limits.Latency), FirstToken: l.limits.FirstToken, PerToken: l.limits.PerToken}
	if s.server.headers.Get("Authorization") != "" {
		s.ignore("-H or the address gives other credentials", "api-key")
	} else if l.apiKey != "" {
		if strings.ContainsFunc(l.apiKey, func(r rune) bool { return r < ' ' || r > '~' }) {
			return errors.New("the API key has a line break or another character that a header cannot hold")
		}
		s.server.headers.Set("Authorization", "Bearer "+l.apiKey)
	}
	if l.api.Kind == "" && (s.serviceKind == "openai" || l.api.Path != "") {
		l.api.Kind = kindOfPath(l.api.Path)
	}
	switch {
	case !l.speaksOpenAI() && (s.serviceKind == "openai" || l.api.Path != ""):
		return fmt.Errorf("--endpoint-type=%s is not one of OpenAI's routes; leave out --service-kind and --endpoint", l.api.Kind)
	case l.speaksOpenAI() && s.server.protocol == "grpc":
		return errors.New("OpenAI's routes are on the HTTP port; leave out -i grpc")
	}
	return nil
}

func kindOfPath(path string) language.Kind {
	switch {
	case strings.HasSuffix(path, "embeddings"):
		return language.Embeddings
	case strings.HasSuffix(path, "completions") && !strings.Contains(path, "chat"):
		return language.Completions
	}
	return language.Chat
}

func (l *llmSettings) speaksOpenAI() bool {
	return l.api.Kind != "" && l.api.Kind != textTensors && l.api.Kind != plainTensors
}

// target returns nil for a model that is to be sent tensors.
func (l *llmSettings) target(ctx context.Context, s *perfSettings) (*language.Target, error) {
	var model *kserve.Model
	var err error
	if s.client != nil {
		// Behind OpenAI's routes it only brings statistics.
		if model, err = s.client.Model(ctx, s.model, s.version); err != nil && !l.speaksOpenAI() {
			return nil, err
		}
	}
	if !l.speaksOpenAI() {
		switch generates := language.Generates(model.Metadata); {
		case l.api.Kind == textTensors && !generates:
			return nil, fmt.Errorf("model %s lacks the BYTES tensors text_input and text_output; leave out --endpoint-type", infer.Quote(s.model))
		case l.api.Kind == plainTensors || !generates || l.api.Kind == "" && len(s.inputData) > 0:
			return nil, l.leaveToTensors(s)
		}
	}
	options, err := l.complete(s)
	if err != nil {
		return nil, err
	}
	if model != nil {
		options.Statistics = func(ctx context.Context) (*perf.ServerStatistics, error) {
			return s.client.ServerStatistics(ctx, model)
		}
	}
	server := language.Server{URL: s.server.url, Headers: s.server.headers, TLS: s.server.tls}
	switch {
	case l.speaksOpenAI():
		l.api.Rows = s.batchSize
		return language.OpenAI(ctx, server, l.api, options)
	case s.server.protocol == "grpc":
		return language.GRPC(ctx, s.client, model, options)
	default:
		return language.Generate(ctx, server, model, options)
	}
}

func (l *llmSettings) leaveToTensors(s *perfSettings) error {
	if l.limits.PerToken != 0 {
		return fmt.Errorf("--goodput limits inter_token_latency, but model %s is sent tensors and has no tokens", infer.Quote(s.model))
	}
	s.ignore("the model is sent tensors, not prompts", "synthetic-input-tokens-mean", "synthetic-input-tokens-stddev",
		"output-tokens-mean", "output-tokens-stddev", "num-prefix-prompts", "prefix-prompt-length", "input-file", "extra-inputs")
	return nil
}

// complete returns the options for a language model, and warns of the flags that they leave out.
func (l *llmSettings) complete(s *perfSettings) (o language.Options, err error) {
	o = l.options
	embeds := l.api.Kind == language.Embeddings
	o.Model, o.Streaming = s.model, !embeds && (s.streaming || !s.given("streaming"))
	o.Seed, o.Repeatable, o.Timeout = uint64(s.seed), s.given("random-seed"), s.options.Timeout
	if s.version != "" && l.speaksOpenAI() {
		o.Model += ":" + s.version
	}
	switch {
	case !o.Streaming && (l.limits.FirstToken != 0 || l.limits.PerToken != 0):
		return o, errors.New("--goodput limits the times of tokens, which only a stream shows; limit request_latency instead")
	case o.Prefixes*o.PrefixTokens > 16*language.MostTokens:
		return o, fmt.Errorf("the prefixes have more than %d tokens in all; ask for fewer or shorter ones", 16*language.MostTokens)
	case o.Prefixes == 0:
		s.ignore("there is no --num-prefix-prompts", "prefix-prompt-length")
	}
	if embeds {
		s.ignore("embeddings have no output tokens", "streaming", "output-tokens-mean", "output-tokens-stddev")
	} else if o.Extra["max_tokens"] != nil || o.Extra["max_completion_tokens"] != nil {
		s.ignore("--extra-inputs sets the length", "output-tokens-mean", "output-tokens-stddev")
	}
	if l.promptFile != "" {
		s.ignore("the prompts come from --input-file", "synthetic-input-tokens-mean", "synthetic-input-tokens-stddev")
		if o.Prompts, err = language.ReadPrompts(l.promptFile); err != nil {
			return o, fmt.Errorf("--input-file: %w", err)
		}
	}
	return o, nil
}
