package openai

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"

	"neso/internal/api"
	"neso/internal/llm"
)

// The sampling parameters that this package looks at again.
const (
	maxTokensKey   = "max_tokens"
	logprobsKey    = "logprobs"
	structureKey   = "structured_outputs"
	skipSpecialKey = "skip_special_tokens"
)

// A setting is one sampling parameter for the model.
type setting struct {
	key   string // as in llm.Sampling's JSON
	value any
	// field is what asked for it. It is empty if a model that cannot take the setting
	// may do without, as when the value is the default.
	field string
}

// options are what chat and completions share.
type options struct {
	model                string
	stream, includeUsage bool
	choices              int
	maxTokens            int // 0 for as many as fit
	// logprobs is how many of the likeliest tokens to give, or nil for no logprobs.
	logprobs *int
	// addSpecialTokens is nil for the route's default.
	addSpecialTokens *bool
	// settings has only what was asked for, so that a model's own defaults stand.
	settings []setting
}

var (
	// noBearing are for OpenAI's accounts, storage and speed.
	noBearing = []string{
		"user", "metadata", "safety_identifier", "service_tier", "prediction",
		"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
	}
	unsupportedOptions = map[string]unsupported{
		"best_of": {"1", "use n"}, "store": {"false", "completions are not kept"}, "priority": {idle: "0"},
		"use_beam_search": {idle: "false"}, "length_penalty": {idle: "1"}, "spaces_between_special_tokens": {idle: "true"},
		"bad_words": {"[]", "use logit_bias"}, "allowed_token_ids": {advice: "use logit_bias"},
		"prompt_logprobs": {}, "truncate_prompt_tokens": {}, "cache_salt": {},
		"return_tokens_as_token_ids": {idle: "false"}, "return_token_ids": {idle: "false"},
	}
)

func (p *options) read(o *object) {
	p.model = o.take("model").required().text()
	p.stream = o.take("stream").flag()
	p.readStreamOptions(o.take("stream_options"))
	if v := o.take("add_special_tokens"); v.present() {
		p.addSpecialTokens = new(v.flag())
	}
	p.readSampling(o)
	p.readLists(o)
	p.readStructure(o)
	o.skip(noBearing...)
	o.decline(unsupportedOptions)
}

func (p *options) readStreamOptions(v value) {
	if v.present() && !p.stream {
		v.refuse(invalidValue, "is only for a stream; set stream to true, or leave it out")
	}
	o := v.object()
	p.includeUsage = o.take("include_usage").flag()
	o.skip("include_obfuscation")
	o.decline(map[string]unsupported{"continuous_usage_stats": {idle: "false"}})
	o.close()
}

// set replaces any setting with the same key.
func (p *options) set(s setting) {
	p.settings = append(slices.DeleteFunc(p.settings, func(other setting) bool { return other.key == s.key }), s)
}

func (p *options) find(key string) (setting, bool) {
	at := slices.IndexFunc(p.settings, func(s setting) bool { return s.key == key })
	if at < 0 {
		return setting{}, false
	}
	return p.settings[at], true
}

// pass sets the parameter that has v's name, if v is there.
func pass[T comparable](p *options, v value, got T, idle ...T) T {
	if !v.present() {
		return got
	}
	s := setting{v.path, got, v.path}
	if slices.Contains(idle, got) {
		s.field = ""
	}
	p.set(s)
	return got
}

func (p *options) readSampling(o *object) {
	number := func(key string, least, most, idle float64) {
		v := o.take(key)
		if got := pass(p, v, v.number(least, most), idle); v.present() && got == 0 && (key == "top_p" || key == "repetition_penalty") {
			v.expected(invalidValue, "more than 0")
		}
	}
	number("temperature", 0, 2, 1)
	number("top_p", 0, 1, 1)
	number("min_p", 0, 1, 0)
	number("presence_penalty", -2, 2, 0)
	number("frequency_penalty", -2, 2, 0)
	number("repetition_penalty", 0, math.MaxFloat32, 1)

	whole := func(key string, least, most int64, idle ...int64) int {
		v := o.take(key)
		return int(pass(p, v, v.whole(least, most), idle...))
	}
	p.choices = max(whole("n", 1, llm.MostChoices, 1), 1)
	p.maxTokens = whole(maxTokensKey, 1, math.MaxInt32)
	whole("min_tokens", 0, math.MaxInt32, 0)
	whole("top_k", -1, math.MaxInt32, -1, 0)
	whole("seed", math.MinInt64, math.MaxInt64)

	flag := func(key string, idle bool) {
		v := o.take(key)
		pass(p, v, v.flag(), idle)
	}
	flag("ignore_eos", false)
	flag("include_stop_str_in_output", false)
	flag(skipSpecialKey, true)
}

func (p *options) readLists(o *object) {
	v := o.take("stop")
	var stops []string
	if v.opens('"') {
		stops = []string{v.text()}
	} else {
		stops = v.strings(api.MaxListed)
	}
	if slices.Contains(stops, "") {
		v.refuse(invalidValue, "has an empty string, which would stop at once; take it out")
	}
	if len(stops) > 0 {
		p.set(setting{v.path, stops, v.path})
	}

	v = o.take("stop_token_ids")
	if tokens := v.tokens(); len(tokens) > 0 {
		p.set(setting{v.path, tokens, v.path})
	}

	listed, biases := o.take("logit_bias").object(), map[uint64]float64{}
	for _, key := range listed.keys() {
		token, err := strconv.ParseUint(key, 10, 31)
		if err != nil {
			listed.field(key).refuse(invalidValue, "must have a token id as its key")
		}
		if bias := listed.field(key); bias.present() {
			biases[token] = bias.number(-100, 100)
		}
	}
	if len(biases) > 0 {
		p.set(setting{listed.path, biases, listed.path})
	}
}

func (p *options) askForLogprobs(likeliest int) {
	p.logprobs = &likeliest
	p.set(setting{logprobsKey, int64(likeliest), logprobsKey})
}

// readStructure reads OpenAI's way to constrain the output, and vLLM's old and new ones.
func (p *options) readStructure(o *object) {
	format := o.take("response_format").object()
	if format.present() {
		switch format.take("type").required().oneOf("text", "json_object", "json_schema") {
		case "json_object":
			p.constrain(format.value, llm.Structure{JSONObject: true})
		case "json_schema":
			named := format.take("json_schema").required().object()
			named.skip("name", "description", "strict") // every schema is enforced
			p.constrain(format.value, llm.Structure{JSON: schema(named.take("schema").required())})
			named.close()
		}
		format.close()
	}

	structured := o.take(structureKey).object()
	if v := structured.take("json_object"); v.flag() {
		p.constrain(v, llm.Structure{JSONObject: true})
	}
	p.readGuides(structured, "")
	structured.close()
	p.readGuides(o, "guided_")
}

func (p *options) readGuides(o *object, prefix string) {
	if v := o.take(prefix + "json"); v.present() {
		p.constrain(v, llm.Structure{JSON: schema(v)})
	}
	if v := o.take(prefix + "choice"); v.present() {
		p.constrain(v, llm.Structure{Choice: v.strings(api.MaxListed)})
	}
	if v := o.take(prefix + "regex"); v.present() {
		p.constrain(v, llm.Structure{Regex: v.text()})
	}
	if v := o.take(prefix + "grammar"); v.present() {
		p.constrain(v, llm.Structure{Grammar: v.text()})
	}
}

func (p *options) constrain(v value, s llm.Structure) {
	if other, ok := p.find(structureKey); ok {
		v.refuse(invalidValue, "and '%s' both constrain the output; send only one", other.field)
	}
	if s.JSON == nil && !s.JSONObject && s.Choice == nil && s.Regex == "" && s.Grammar == "" {
		v.refuse(invalidValue, "is empty; leave it out")
	}
	p.set(setting{structureKey, &s, v.path})
}

// schema copies a JSON Schema, which vLLM's clients may send inside a string.
func schema(v value) json.RawMessage {
	raw := slices.Clone(v.raw)
	if v.opens('"') {
		raw = []byte(v.text())
	}
	if v.present() && json.Unmarshal(raw, &struct{}{}) != nil {
		v.expected(invalidType, "a JSON Schema, which is an object")
	}
	return raw
}
