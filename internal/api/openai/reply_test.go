package openai

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/llm/chat"
)

// twoChoices ends its second choice first, and repeats that as vLLM does.
var twoChoices = plays(
	outputs{
		texts(llm.TextOutput, "a", "x"), texts(llm.FinishReason, "None", "stop"),
		counts(llm.NumOutputTokens, 1, 2), counts(llm.NumInputTokens, 9), counts(llm.NumCachedTokens, 4),
	},
	outputs{
		texts(llm.TextOutput, "b\"", ""), texts(llm.FinishReason, "length", "stop"),
		counts(llm.NumOutputTokens, 2, 0), counts(llm.NumInputTokens, 9), counts(llm.NumCachedTokens, 4),
	},
	nil,
)

const twoChoicesUsage = `"usage":{"prompt_tokens":9,"completion_tokens":5,"total_tokens":14,"prompt_tokens_details":{"cached_tokens":4}}`

func TestChat(t *testing.T) {
	f := newFake(t, fullConfig, twoChoices)
	f.want(f.Chat, hello+`,"n":2`, `{"choices":[
		{"index":0,"message":{"role":"assistant","content":"ab\"","refusal":null},"logprobs":null,"finish_reason":"length"},
		{"index":1,"message":{"role":"assistant","content":"x","refusal":null},"logprobs":null,"finish_reason":"stop"}],`+twoChoicesUsage+`}`)

	chunk := func(index int, delta, finish string) string {
		return fmt.Sprintf(`{"choices":[{"index":%d,"delta":%s,"logprobs":null,"finish_reason":%s}],"usage":null},`, index, delta, finish)
	}
	const role = `{"role":"assistant","content":""}`
	f.want(f.Chat, hello+`,"n":2,"stream":true,"stream_options":{"include_usage":true}`, "["+
		chunk(0, role, "null")+chunk(0, `{"content":"a"}`, "null")+
		chunk(1, role, "null")+chunk(1, `{"content":"x"}`, "null")+chunk(1, "{}", `"stop"`)+
		chunk(0, `{"content":"b\""}`, "null")+chunk(0, "{}", `"length"`)+`{"choices":[],`+twoChoicesUsage+"}]")
}

func TestHeadNamesTheVersion(t *testing.T) {
	f := newFake(t, fullConfig, plays(says("a")))
	reply, err := f.Chat(t.Context(), []byte(`{"model":"m:3",`+hello+"}"))
	if err != nil {
		t.Fatal(err)
	}
	body := decode(t, string(reply.Body))
	equal(t, fmt.Sprintf("%.9s %s %s %s", at(body, "id"), at(body, "object"), at(body, "model"), at(body, "system_fingerprint")),
		"chatcmpl- chat.completion m:3 version-3")
	for _, name := range []string{"m:2", "m:", "m:-1", ":3", "other"} {
		f.wantError(f.Chat, `"model":"`+name+`",`+hello, "404 model model_not_found", "no model")
	}
}

func TestChoicesOfSeveralPromptsAreInOrder(t *testing.T) {
	f := newFake(t, fullConfig, twoChoices)
	_, body := f.call(f.Complete, `"prompt":["p","q"],"n":2,"echo":true`)
	for i, want := range []string{`pab"`, "px", `qab"`, "qx"} {
		equal(t, []any{at(body, "choices", i, "index"), at(body, "choices", i, "text")}, []any{float64(i), want})
	}
	equal(t, at(body, "usage", "total_tokens"), 28.0)
}

func TestFallbacksForMissingOutputs(t *testing.T) {
	f := newFake(t, plainConfig, plays(says("a")))
	f.want(f.Complete, `"prompt":"p"`, `{"choices":[{"index":0,"text":"a","logprobs":null,"finish_reason":"stop"}]}`)
	f.want(f.Complete, `"prompt":"p","stream":true,"stream_options":{"include_usage":true}`, `[
		{"choices":[{"index":0,"text":"a","logprobs":null,"finish_reason":null}],"usage":null},
		{"choices":[{"index":0,"text":"","logprobs":null,"finish_reason":"stop"}],"usage":null}]`)

	f = newFake(t, fullConfig, plays(append(says("a"), counts(llm.NumOutputTokens, 2))))
	for limit, want := range map[string]string{"2": "length", "3": "stop"} {
		_, body := f.call(f.Complete, `"prompt":"p","max_tokens":`+limit)
		equal(t, at(body, "choices", 0, "finish_reason"), want)
	}
	f.script = plays(nil)
	f.want(f.Complete, `"prompt":"p"`, `{"choices":[{"index":0,"text":"","logprobs":null,"finish_reason":"stop"}]}`)
}

func TestTextIsSentInWholeCharacters(t *testing.T) {
	f := newFake(t, fullConfig, plays(says("a\xf0"), says("\x9f"), says("\x98\x80\xff"), says("\xe2\x82")))
	_, events := f.call(f.Complete, `"prompt":"p","stream":true`)
	var got []any
	for _, event := range events.([]any) {
		got = append(got, at(event, "choices", 0, "text"))
	}
	equal(t, got, []any{"a", "😀\uFFFD", ""})
}

func TestLogprobs(t *testing.T) {
	f := newFake(t, fullConfig, plays(
		append(says(""), texts(llm.Logprobs, `[{"9":{"logprob":-3,"rank":5,"decoded_token":"?","bytes":"ww=="},"1":{"logprob":-0.5,"rank":1,"decoded_token":"a"}}]`)),
		append(says("éb"), texts(llm.Logprobs, `[{"8":{"logprob":-1,"rank":1,"decoded_token":"?","bytes":"qQ=="}},{"2":{"logprob":0,"rank":1,"decoded_token":"b"}}]`)),
	))
	_, body := f.call(f.Chat, hello+`,"logprobs":true,"top_logprobs":1`)
	equal(t, at(body, "choices", 0, "logprobs", "content", 0), decode(t,
		`{"token":"\ufffd","logprob":-3,"bytes":[195],"top_logprobs":[{"token":"a","logprob":-0.5,"bytes":[97]}]}`))
	_, body = f.call(f.Chat, hello+`,"logprobs":true`)
	equal(t, at(body, "choices", 0, "logprobs", "content", 2), decode(t, `{"token":"b","logprob":0,"bytes":[98],"top_logprobs":[]}`))

	_, body = f.call(f.Complete, `"prompt":"p","logprobs":1`)
	equal(t, at(body, "choices", 0, "logprobs"), decode(t, `{"tokens":["bytes:\\xc3","bytes:\\xa9","b"],"token_logprobs":[-3,-1,0],
		"text_offset":[0,1,1],"top_logprobs":[{"a":-0.5,"bytes:\\xc3":-3},{"bytes:\\xa9":-1},{"b":0}]}`))
	_, events := f.call(f.Complete, `"prompt":"p","logprobs":1,"stream":true`)
	equal(t, at(events, 1, "choices", 0, "logprobs", "text_offset"), decode(t, "[1,1]"))
}

func TestToolCalls(t *testing.T) {
	const call = "<tool_call>\n" + `{"name": "add", "arguments": {"a": 1}}` + "\n</tool_call>"
	f := newFake(t, fullConfig, plays(says(call[:5]), says(call[5:]+"\n"), says(call)))
	f.traits.ChatTemplate = "{{ tools | tojson }} Answer in <tool_call></tool_call> tags. {{ messages[0].content }}"
	renderer := chat.NewRenderer(slog.Default())
	defer renderer.Close()
	f.Templates = renderer
	const fields = hello + `,"tools":[` + tool + "]"

	_, body := f.call(f.Chat, fields)
	equal(t, []any{at(body, "choices", 0, "finish_reason"), at(body, "choices", 0, "message", "content")}, []any{"tool_calls", nil})
	second := at(body, "choices", 0, "message", "tool_calls", 1, "function")
	equal(t, []any{at(second, "name"), decode(t, fmt.Sprint(at(second, "arguments")))}, decode(t, `["add",{"a":1}]`))

	_, events := f.call(f.Chat, fields+`,"stream":true`)
	var indexes []any
	for _, event := range events.([]any) {
		calls, _ := at(event, "choices", 0, "delta", "tool_calls").([]any)
		for _, call := range calls {
			indexes = append(indexes, at(call, "index"))
		}
	}
	equal(t, indexes, []any{0.0, 1.0})

	f.call(f.Chat, fields+`,"tool_choice":"required"`)
	if sent := f.sent()[llm.SamplingParameters]; !strings.Contains(sent, structureKey) {
		t.Errorf("nothing in %s forces a call", sent)
	}
}

func TestErrorsOfAModel(t *testing.T) {
	f := newFake(t, fullConfig, nil)
	for want, err := range map[string]error{
		"400 messages context_length_exceeded": infer.Invalidf("9 tokens exceed the context length of 8"),
		"503 <nil> queue_full":                 infer.Errorf(infer.Unavailable, "Exceeds maximum queue size"),
		"503 <nil> <nil>":                      infer.Errorf(infer.Unavailable, "its worker is down"),
		"400 <nil> <nil>":                      infer.Errorf(infer.Unsupported, "not this"),
		"500 <nil> <nil>":                      infer.Errorf(infer.Unknown, "broken"),
	} {
		f.script = func(r *infer.Request) { r.Fail(err) }
		f.wantError(f.Chat, hello, want, err.Error())
		f.wantError(f.Chat, hello+`,"stream":true`, want, err.Error())
	}

	f.script = func(r *infer.Request) {
		r.Sink.Send(infer.Response{Outputs: says("a")})
		r.Sink.Send(infer.Response{Err: infer.Errorf(infer.Internal, "broken")})
		<-r.Context.Done()
		r.Answer(nil)
	}
	f.wantError(f.Complete, `"prompt":"p"`, "500 <nil> <nil>", "broken")
	f.want(f.Complete, `"prompt":"p","stream":true`, `[{"choices":[{"index":0,"text":"a","logprobs":null,"finish_reason":null}]},
		{"error":{"message":"broken","type":"server_error","param":null,"code":null}}]`)
}

func TestAModelThatMisusesItsTensors(t *testing.T) {
	for words, script := range map[string]func(*infer.Request){
		"more than 2":    plays(says("a", "b", "c")),
		"fewer than":     plays(says("a")),
		"cannot be read": plays(append(says("a", "b"), texts(llm.Logprobs, "[{}]"))),
		"gave up":        plays(append(says("a", "b"), texts(llm.FinishReason, "abort"))),
		"more text":      plays(append(says("a", "b"), texts(llm.FinishReason, "stop")), says("a", "b")),
	} {
		f := newFake(t, fullConfig, script)
		f.wantError(f.Complete, `"prompt":"p","n":2,"logprobs":0`, "500 <nil> <nil>", words)
	}
}

func TestEmbeddings(t *testing.T) {
	f := newFake(t, fullConfig, plays(append(says("[1.0, -2.5e-1]"), counts(llm.NumInputTokens, 3)), nil))
	f.want(f.Embed, `"input":["a",[1]],"dimensions":2`, `{"usage":{"prompt_tokens":6,"total_tokens":6},"data":[
		{"object":"embedding","index":0,"embedding":[1,-0.25]},{"object":"embedding","index":1,"embedding":[1,-0.25]}]}`)
	_, body := f.call(f.Embed, `"input":"a","encoding_format":"base64"`)
	equal(t, at(body, "data", 0, "embedding"), "AACAPwAAgL4=") // Python's struct.pack("<2f", 1, -0.25)
	f.wantError(f.Embed, `"input":"a","dimensions":1`, "400 dimensions unsupported_parameter", "gives 2")
	f.script = plays(says("[NaN]"))
	f.wantError(f.Embed, `"input":"a"`, "500 <nil> <nil>", "JSON list")
	f.script = plays(nil)
	f.wantError(f.Embed, `"input":"a"`, "500 <nil> <nil>", "no embedding")
}

func TestListing(t *testing.T) {
	f := newFake(t, fullConfig, nil)
	list := func() any {
		reply, _ := f.List()
		return decode(t, string(reply.Body))
	}
	equal(t, list(), decode(t, `{"object":"list","data":[]}`))

	f.listings = []llm.Listing{
		{Name: "a", Version: 1, Created: time.Unix(10, 0)},
		{Name: "a", Version: 2, Created: time.Unix(20, 0), ContextLength: 8},
		{Name: "b", Version: 1, Created: time.Unix(30, 0)},
	}
	equal(t, at(list(), "data"), decode(t, `[
		{"id":"a","object":"model","created":20,"owned_by":"neso","max_model_len":8},
		{"id":"a:1","object":"model","created":10,"owned_by":"neso"},
		{"id":"a:2","object":"model","created":20,"owned_by":"neso","max_model_len":8},
		{"id":"b","object":"model","created":30,"owned_by":"neso"}]`))
	for name, created := range map[string]float64{"a": 20, "a:1": 10, "b:1": 30} {
		reply, _ := f.Retrieve(name)
		equal(t, at(decode(t, string(reply.Body)), "created"), created)
	}
	if _, err := f.Retrieve("b:2"); infer.CodeOf(err) != infer.NotFound {
		t.Errorf("a version that is not served gave %v", err)
	}
}
