package openai

import (
	"encoding/json"
	"io"
	"strings"
	"testing"

	"neso/internal/llm"
	"neso/internal/llm/chat"
)

const tool = `{"type":"function","function":{"name":"add","parameters":{"type":"object","properties":{"b":{},"a":{}}}}}`

func TestSamplingReachesTheModel(t *testing.T) {
	f := newFake(t, fullConfig, plays(says("")))
	for fields, want := range map[string]string{
		`"user":"u","metadata":{"a":"b"},"store":false,"best_of":1,"length_penalty":1.0,"modalities":[ "text" ]`: `{"max_tokens":null}`,
		`"temperature":null,"stop":null,"audio":null,"novel":null,"stream_options":null,"tools":null`:            `{"max_tokens":null}`,
		`"stop":[],"logit_bias":{},"response_format":{"type":"text"},"logprobs":false,"top_logprobs":0`:          `{"max_tokens":null}`,

		`"max_tokens":5.0,"temperature":0,"top_p":0.5,"top_k":4,"min_p":0.1`: `{"max_tokens":5,"min_p":0.1,"temperature":0,"top_k":4,"top_p":0.5}`,
		`"max_tokens":5,"max_completion_tokens":7,"seed":9007199254740993`:   `{"max_tokens":7,"seed":9007199254740993}`,
		`"presence_penalty":-1,"frequency_penalty":2,"repetition_penalty":3`: `{"frequency_penalty":2,"max_tokens":null,"presence_penalty":-1,"repetition_penalty":3}`,
		`"stop":"x","stop_token_ids":[1, 2],"logit_bias":{"7":-100}`:         `{"logit_bias":{"7":-100},"max_tokens":null,"stop":["x"],"stop_token_ids":[1,2]}`,
		`"ignore_eos":true,"skip_special_tokens":false,"min_tokens":2`:       `{"ignore_eos":true,"max_tokens":null,"min_tokens":2,"skip_special_tokens":false}`,
		`"logprobs":true`:                  `{"logprobs":0,"max_tokens":null}`,
		`"logprobs":true,"top_logprobs":3`: `{"logprobs":3,"max_tokens":null}`,

		`"response_format":{"type":"json_object"}`: `{"max_tokens":null,"structured_outputs":{"json_object":true}}`,
		`"guided_choice":["a","b"]`:                `{"max_tokens":null,"structured_outputs":{"choice":["a","b"]}}`,
		`"guided_json":"{\"type\":\"null\"}"`:      `{"max_tokens":null,"structured_outputs":{"json":{"type":"null"}}}`,
		`"structured_outputs":{"regex":"a+"}`:      `{"max_tokens":null,"structured_outputs":{"regex":"a+"}}`,
		`"response_format":{"type":"json_schema","json_schema":{"name":"n","strict":true,"schema":{"z":1,"a":2}}}`: `{"max_tokens":null,"structured_outputs":{"json":{"z":1,"a":2}}}`,
	} {
		if status, body := f.call(f.Chat, hello+","+fields); status != 200 {
			t.Fatalf("%s: %v", fields, body)
		}
		got := f.sent()[llm.SamplingParameters]
		equal(t, got, want)
		if _, err := llm.ParseSampling([]byte(got)); err != nil {
			t.Errorf("%s: a backend would refuse it: %v", fields, err)
		}
	}
}

func TestInputsOfEachRoute(t *testing.T) {
	f := newFake(t, fullConfig, plays(says("[1]")))
	f.call(f.Chat, hello+`,"stream":true`)
	want := map[string]string{
		"text_input": "hi", "stream": "true", "sampling_parameters": `{"max_tokens":null}`, "exclude_input_in_output": "true",
		"return_finish_reason": "true", "return_logprobs": "false", "add_special_tokens": "false",
	}
	equal(t, f.sent(), want)

	f.call(f.Complete, `"prompt":[5,6]`)
	want["text_input"], want["input_ids"], want["stream"] = "", "[5 6]", "false"
	want["add_special_tokens"], want["sampling_parameters"] = "true", `{"max_tokens":16}`
	equal(t, f.sent(), want)

	f.call(f.Embed, `"input":[[5,6]],"dimensions":1`)
	equal(t, f.sent()["embedding_request"], `{"input":[5,6],"pooling_params":{"dimensions":[1]}}`)
}

func TestSettingsGoToInputsOfTheirNames(t *testing.T) {
	f := newFake(t, plainConfig+` max_batch_size: 4 input [
		{ name: "max_tokens" data_type: TYPE_INT32 dims: 1 },
		{ name: "seed" data_type: TYPE_UINT64 dims: 1 optional: true },
		{ name: "temperature" data_type: TYPE_FP32 dims: -1 optional: true },
		{ name: "stop" data_type: TYPE_BOOL dims: 1 optional: true },
		{ name: "stream" data_type: TYPE_BOOL dims: 1 }]`, plays(says("")))
	f.call(f.Complete, `"prompt":"p","stream":true,"seed":7,"temperature":0.5,"top_p":1,"n":1`)
	equal(t, f.sent(), map[string]string{"text_input": "p", "max_tokens": "[16]", "seed": "[7]", "temperature": "[0.5]", "stream": "false"})
	f.wantError(f.Complete, `"prompt":"p","seed":-2`, "400 seed unsupported_parameter", "can hold the value")
	f.wantError(f.Complete, `"prompt":"p","stop":"x"`, "400 stop unsupported_parameter", "can hold the value")
}

func TestWhatAModelCannotHonourIsRefused(t *testing.T) {
	f := newFake(t, strings.Replace(plainConfig, "-1", "1", 1), nil)
	for field, value := range map[string]string{
		"temperature": "0", "max_completion_tokens": "4", "n": "2", "logprobs": "true",
		"response_format": `{"type":"json_object"}`, "add_special_tokens": "true",
	} {
		f.wantError(f.Chat, hello+`,"`+field+`":`+value, "400 "+field+" unsupported_parameter", "model 'm' cannot honour")
	}
	f.wantError(f.Complete, `"prompt":[1]`, "400 prompt unsupported_parameter", "input_ids")
	f.wantError(f.Embed, `"input":"a"`, "400 model unsupported_parameter", "embedding_request")
	f.traits = llm.Traits{}
	f.wantError(f.Chat, hello, "400 model unsupported_parameter", "no chat template")
	f.traits.EmbedsOnly = true
	f.wantError(f.Complete, `"prompt":"p"`, "400 model unsupported_parameter", "encoder")
}

func TestTooManyPartsAreRefused(t *testing.T) {
	f := newFake(t, fullConfig, nil)
	message := `{"role":"user","content":[` + strings.Repeat(`{"type":"text","text":""},`, 4000) + `{"type":"text","text":""}]}`
	_, body := f.call(f.Chat, `"messages":[`+strings.Repeat(message+",", 22)+message+"]")
	if got, _ := at(body, "error", "message").(string); !strings.Contains(got, "262144 fields and items") {
		t.Errorf("got %v", body)
	}
}

func TestTooManyLogprobsMustBeStreamed(t *testing.T) {
	f := newFake(t, fullConfig, plays(says("", "")))
	f.traits.ContextLength = 1 << 17
	const asked = hello + `,"n":2,"logprobs":true,"top_logprobs":20`
	f.wantError(f.Chat, asked, "400 logprobs invalid_value", "2 choices of up to 131072 tokens")
	for _, fix := range []string{`,"stream":true`, `,"max_tokens":1000`} {
		if status, body := f.call(f.Chat, asked+fix); status != 200 {
			t.Errorf("%s: %v", fix, body)
		}
	}
}

func TestConversationReachesTheTemplate(t *testing.T) {
	f := newFake(t, fullConfig, plays(says("")))
	f.call(f.Chat, `"messages":[
		{"role":"developer","content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]},
		{"role":"assistant","content":null,"refusal":null,"annotations":[],"provider_specific_fields":{},"audio":null,"reasoning":"hm","tool_calls":[
			{"id":"c","index":0,"type":"function","function":{"name":"add","arguments":"{}","parsed_arguments":{}}}]},
		{"role":"tool","tool_call_id":"c","name":"add","content":"3"}],
		"tools":[ `+tool+` ],"tool_choice":{"type":"function","function":{"name":"add"}},"parallel_tool_calls":false,
		"add_generation_prompt":false,"continue_final_message":true,"chat_template_kwargs":{"think":false}`)
	equal(t, f.conversation, &chat.Request{
		Messages: []chat.Message{
			{Role: "developer", Content: "a\nb"},
			{Role: "assistant", Reasoning: "hm", ToolCalls: []chat.ToolCall{{ID: "c", Name: "add", Arguments: "{}"}}},
			{Role: "tool", Name: "add", ToolCallID: "c", Content: "3"},
		},
		Tools: []json.RawMessage{[]byte(tool)}, ToolChoice: chat.ToolChoice{Function: "add"}, SingleCall: true,
		NoGenerationPrompt: true, ContinueFinalMessage: true, Variables: []byte(`{"think":false}`),
	})
}

var mistakes = []struct{ route, fields, want, words string }{
	{"chat", `"model":null,` + hello, "model missing_required_parameter", "'model' is required"},
	{"chat", `"n":1`, "messages missing_required_parameter", "required"},
	{"chat", `"messages":[]`, "messages invalid_value", "at least one"},
	{"chat", `"messages":"hi"`, "messages invalid_type", `must be a list, but is '"hi"'`},
	{"chat", `"messages":[null]`, "messages[0] missing_required_parameter", "required"},
	{"chat", `"messages":[{"role":"robot","content":""}]`, "messages[0].role invalid_value", `"user" or`},
	{"chat", `"messages":[{"role":"user"}]`, "messages[0].content missing_required_parameter", "required"},
	{"chat", `"messages":[{"role":"tool","content":""}]`, "messages[0].tool_call_id missing_required_parameter", "required"},
	{"chat", `"messages":[{"role":"user","content":"","images":[1]}]`, "messages[0].images unknown_parameter", "leave it out"},
	{"chat", `"messages":[{"role":"user","content":[{"type":"image_url","image_url":{}}]}]`, "messages[0].content[0].type unsupported_parameter", "image_url"},
	{"chat", hello + `,"temprature":1`, "temprature unknown_parameter", "did you mean 'temperature'?"},
	{"chat", hello + `,"n":1,"n":2`, "n invalid_value", "twice"},
	{"chat", hello + `,"n":129`, "n invalid_value", "from 1 to 128"},
	{"chat", hello + `,"n":1.5`, "n invalid_type", "whole number"},
	{"chat", hello + `,"max_tokens":0`, "max_tokens invalid_value", "from 1"},
	{"chat", hello + `,"temperature":"1"`, "temperature invalid_type", "a number"},
	{"chat", hello + `,"temperature":-1`, "temperature invalid_value", "from 0 to 2"},
	{"chat", hello + `,"top_p":0`, "top_p invalid_value", "more than 0"},
	{"chat", hello + `,"stream":1`, "stream invalid_type", "true or false"},
	{"chat", hello + `,"stream_options":{}`, "stream_options invalid_value", "only for a stream"},
	{"chat", hello + `,"stop":["a",""]`, "stop invalid_value", "empty"},
	{"chat", hello + `,"logit_bias":{"a":1}`, "logit_bias.a invalid_value", "token id"},
	{"chat", hello + `,"logit_bias":{"1":101}`, "logit_bias.1 invalid_value", "-100 to 100"},
	{"chat", hello + `,"top_logprobs":1`, "top_logprobs invalid_value", "needs logprobs"},
	{"chat", hello + `,"store":true`, "store unsupported_parameter", "not kept"},
	{"chat", hello + `,"functions":[{}]`, "functions unsupported_parameter", "use tools"},
	{"chat", hello + `,"response_format":{"type":"json_schema"}`, "response_format.json_schema missing_required_parameter", "required"},
	{"chat", hello + `,"guided_json":"["`, "guided_json invalid_type", "JSON Schema"},
	{"chat", hello + `,"guided_regex":"a","guided_choice":["a"]`, "guided_regex invalid_value", "only one"},
	{"chat", hello + `,"tools":[` + tool + `],"response_format":{"type":"json_object"}`, "response_format unsupported_parameter", "tool_choice"},
	{"chat", hello + `,"tools":[{"type":"custom"}]`, "tools[0].type invalid_value", `"function"`},
	{"chat", hello + `,"tool_choice":"required"`, "tool_choice invalid_value", "no tools"},
	{"chat", hello + `,"tool_choice":{"type":"function","function":{"name":"x"}}`, "tool_choice.function.name invalid_value", "one of the tools"},
	{"complete", `"prompt":[]`, "prompt invalid_value", "empty"},
	{"complete", `"prompt":[1,null]`, "prompt invalid_type", "token ids"},
	{"complete", `"prompt":[-1]`, "prompt invalid_type", "token ids"},
	{"complete", `"prompt":[[1],[4294967296]]`, "prompt[1] invalid_type", "token ids"},
	{"complete", `"prompt":["a",1]`, "prompt[1] invalid_type", "a string"},
	{"complete", `"n":128,"prompt":[` + strings.Repeat(`"",`, 16) + `""]`, "prompt invalid_value", "2048 choices"},
	{"complete", `"prompt":"a","echo":true,"logprobs":1`, "echo unsupported_parameter", "the prompt's"},
	{"complete", `"prompt":[1],"echo":true`, "echo unsupported_parameter", "text"},
	{"complete", `"echo":true,"n":128,"prompt":"` + strings.Repeat("a", mostEchoed/127) + `"`, "echo invalid_value", "64 MiB"},
	{"complete", `"prompt":"a","stop":"` + strings.Repeat("a", largestSampling) + `"`, "<nil> invalid_value", "1 MiB"},
	{"complete", `"prompt":"a","suffix":"b"`, "suffix unsupported_parameter", "not supported"},
	{"embed", `"input":["a",""]`, "input invalid_value", "index 1"},
	{"embed", `"input":[` + strings.Repeat(`"a",`, mostPrompts) + `"a"]`, "input invalid_value", "more than 2048"},
	{"embed", `"input":"a","encoding_format":"hex"`, "encoding_format invalid_value", "base64"},
	{"embed", `"input":`, "<nil> invalid_json", "invalid character"},
	{"embed", "\"input\":\"\xff\"", "<nil> invalid_json", "UTF-8"},
}

func (f *fake) routes() map[string]method {
	return map[string]method{"chat": f.Chat, "complete": f.Complete, "embed": f.Embed}
}

func TestMistakesNameTheirField(t *testing.T) {
	f := newFake(t, fullConfig, nil)
	for _, m := range mistakes {
		f.wantError(f.routes()[m.route], m.fields, "400 "+m.want, m.words)
	}
}

// FuzzRequests checks that any body gets JSON back, and that a mistake is the client's.
func FuzzRequests(f *testing.F) {
	for _, m := range mistakes {
		if len(m.fields) < 200 {
			f.Add([]byte(`{"model":"m",` + m.fields + "}"))
		}
	}
	for _, body := range []string{
		"", " ", "null", "[]", "\uFEFF{}", `{"model":"m:3","prompt":[ [1] , "a" ],"stream":true,"logprobs":1}`, `{"model":"m","input":[1]}`,
		`{"model":"m",` + hello + `,"tools":[` + tool + `],"tool_choice":"none","guided_json":{},"stop":["a"]}`,
	} {
		f.Add([]byte(body))
	}
	model := newFake(f, fullConfig, plays(says("[1]")))
	f.Fuzz(func(t *testing.T, body []byte) {
		model.t, model.requests = t, nil
		for _, route := range model.routes() {
			reply, err := route(t.Context(), body)
			switch {
			case err != nil:
				status, body := Failure(err)
				if !json.Valid(body) || status >= 500 && !strings.Contains(err.Error(), "gave fewer than") {
					t.Errorf("got %d %s", status, body)
				}
			case reply.Events != nil:
				_, _ = io.Copy(io.Discard, reply.Events)
				_ = reply.Events.Close()
			case !json.Valid(reply.Body):
				t.Errorf("got %s", reply.Body)
			}
		}
	})
}
