package openai

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/encoding/prototext"

	"neso/internal/infer"
	"neso/internal/llm"
	"neso/internal/llm/chat"
	"neso/internal/pb"
	"neso/internal/signature"
	"neso/internal/tensor"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == chat.WorkerCommand {
		if chat.Work() != nil {
			os.Exit(1)
		}
		return
	}
	goleak.VerifyTestMain(m)
}

const (
	plainConfig = `input { name: "text_input" data_type: TYPE_STRING dims: 1 }
		output { name: "text_output" data_type: TYPE_STRING dims: -1 }`
	fullConfig = plainConfig + ` model_transaction_policy { decoupled: true }
		input [
			{ name: "stream" data_type: TYPE_BOOL dims: 1 optional: true },
			{ name: "sampling_parameters" data_type: TYPE_STRING dims: 1 optional: true },
			{ name: "exclude_input_in_output" data_type: TYPE_BOOL dims: 1 optional: true },
			{ name: "return_finish_reason" data_type: TYPE_BOOL dims: 1 optional: true },
			{ name: "return_logprobs" data_type: TYPE_BOOL dims: 1 optional: true },
			{ name: "embedding_request" data_type: TYPE_STRING dims: 1 optional: true },
			{ name: "add_special_tokens" data_type: TYPE_BOOL dims: 1 optional: true },
			{ name: "input_ids" data_type: TYPE_INT32 dims: -1 optional: true }
		]
		output [
			{ name: "finish_reason" data_type: TYPE_STRING dims: -1 },
			{ name: "logprobs" data_type: TYPE_STRING dims: -1 },
			{ name: "num_input_tokens" data_type: TYPE_UINT32 dims: 1 },
			{ name: "num_cached_tokens" data_type: TYPE_UINT32 dims: 1 },
			{ name: "num_output_tokens" data_type: TYPE_UINT32 dims: -1 }
		]`
	hello = `"messages":[{"role":"user","content":"hi"}]`
)

// A fake is an engine with version 3 of the model "m", which checks requests as the real
// one does and then runs a script. It is its own renderer, whose prompt is the last message.
type fake struct {
	*Service
	t        testing.TB
	config   *pb.ModelConfig
	traits   llm.Traits
	listings []llm.Listing
	script   func(*infer.Request)
	// queue, if set, is the most requests that it takes at once. It refuses another from
	// Submit as a scheduler does, or late, by a response, as a backend does.
	queue       int
	refusesLate bool

	mu           sync.Mutex
	holds        int
	running      int
	requests     []*infer.Request
	conversation *chat.Request
}

func newFake(t testing.TB, config string, script func(*infer.Request)) *fake {
	f := &fake{t: t, config: &pb.ModelConfig{}, traits: llm.Traits{ChatTemplate: "x"}, script: script}
	if err := prototext.Unmarshal([]byte(config), f.config); err != nil {
		t.Fatal(err)
	}
	f.Service = &Service{Models: f, Templates: f}
	t.Cleanup(func() {
		if f.holds != 0 || f.running != 0 {
			t.Errorf("%d holds and %d requests are left", f.holds, f.running)
		}
	})
	return f
}

func (f *fake) LanguageModels() ([]llm.Listing, error) {
	return append([]llm.Listing{}, f.listings...), nil
}

func (f *fake) HoldLanguageModel(_ context.Context, model string, version int64) (llm.Held, error) {
	if model != "m" || version != infer.Latest && version != 3 {
		return nil, infer.Errorf(infer.NotFound, "no model %s version %d", model, version)
	}
	f.holds++
	return f, nil
}

func (f *fake) Version() int64          { return 3 }
func (f *fake) Config() *pb.ModelConfig { return f.config }
func (f *fake) Traits() *llm.Traits     { return &f.traits }
func (f *fake) Release()                { f.holds-- }
func (f *fake) Warm()                   {}

func (f *fake) Render(_ context.Context, _ *llm.Traits, r *chat.Request) (*chat.Prompt, error) {
	f.conversation = r
	return &chat.Prompt{Text: r.Messages[len(r.Messages)-1].Content}, nil
}

func (f *fake) Submit(r *infer.Request) error {
	if f.holds == 0 {
		f.t.Error("a request was submitted with no hold")
	}
	if err := signature.New(f.config, nil).Admit(r); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.queue != 0 && f.running >= f.queue {
		err := infer.Errorf(infer.Unavailable, "Exceeds maximum queue size: model 'm'")
		if !f.refusesLate {
			return err
		}
		r.Fail(err)
		return nil
	}
	f.requests, f.running = append(f.requests, r), f.running+1
	next := r.Sink
	r.Sink = infer.SinkFunc(func(response infer.Response) {
		if response.Final {
			f.mu.Lock()
			f.running--
			f.mu.Unlock()
		}
		next.Send(response)
	})
	go f.script(r)
	return nil
}

// sent describes the inputs of the last request.
func (f *fake) sent() map[string]string {
	inputs := map[string]string{}
	for _, t := range f.requests[len(f.requests)-1].Inputs {
		var shown any
		switch t.Type {
		case tensor.Bytes:
			shown = textOf(f.requests[len(f.requests)-1], t.Name)
		case tensor.Bool:
			shown = t.Data[0] == 1
		case tensor.FP32:
			shown = tensor.View[float32](t.Data)
		case tensor.Int32:
			shown = tensor.View[int32](t.Data)
		default:
			shown = tensor.View[int64](t.Data)
		}
		inputs[t.Name] = fmt.Sprint(shown)
	}
	return inputs
}

func textOf(r *infer.Request, input string) string {
	text, _, _ := tensor.CutString(tensor.Find(r.Inputs, input).Data)
	return string(text)
}

func texts(name string, elements ...string) tensor.Tensor {
	t := tensor.Tensor{Name: name, Type: tensor.Bytes, Shape: tensor.Shape{int64(len(elements))}}
	for _, element := range elements {
		t.Data = tensor.AppendString(t.Data, element)
	}
	return t
}

func counts(name string, elements ...uint32) tensor.Tensor {
	return tensor.Tensor{Name: name, Type: tensor.Uint32, Shape: tensor.Shape{int64(len(elements))}, Data: tensor.AsBytes(elements)}
}

type outputs = []tensor.Tensor

func says(text ...string) outputs { return outputs{texts(llm.TextOutput, text...)} }

// plays scripts a model that gives these responses, the last with the final flag.
func plays(responses ...outputs) func(*infer.Request) {
	return func(r *infer.Request) {
		for i, response := range responses {
			r.Sink.Send(infer.Response{Outputs: append(outputs{}, response...), Final: i == len(responses)-1})
		}
	}
}

type method = func(context.Context, []byte) (Reply, error)

// call returns a status with a body, or with a list of the events. The fields that every
// reply and chunk has are checked and taken out.
func (f *fake) call(m method, fields string) (int, any) {
	f.t.Helper()
	if !strings.Contains(fields, `"model"`) {
		fields = `"model":"m",` + fields
	}
	reply, err := m(context.Background(), []byte("{"+fields+"}"))
	if err != nil {
		status, body := Failure(err)
		return status, decode(f.t, string(body))
	}
	if reply.Events == nil {
		return 200, withoutHead(decode(f.t, string(reply.Body)))
	}
	defer reply.Events.Close()
	stream, err := io.ReadAll(reply.Events)
	rest, done := strings.CutSuffix(string(stream), "\n\ndata: [DONE]\n\n")
	if err != nil || !done || !strings.HasPrefix(rest, "data: ") {
		f.t.Fatalf("the stream is %q, %v", stream, err)
	}
	var events []any
	var id any
	for event := range strings.SplitSeq(rest[len("data: "):], "\n\ndata: ") {
		chunk := decode(f.t, event)
		if own := at(chunk, "id"); own != nil {
			if id = cmp.Or(id, own); id != own {
				f.t.Errorf("one stream has the ids %v and %v", id, own)
			}
		}
		events = append(events, withoutHead(chunk))
	}
	return 200, events
}

func (f *fake) want(m method, fields, want string) {
	f.t.Helper()
	_, got := f.call(m, fields)
	equal(f.t, got, decode(f.t, want))
}

// wantError takes the status, the param and the code, with spaces between.
func (f *fake) wantError(m method, fields, want, words string) {
	f.t.Helper()
	status, body := f.call(m, fields)
	got := fmt.Sprint(status, " ", at(body, "error", "param"), " ", at(body, "error", "code"))
	if got != want || !strings.Contains(fmt.Sprint(at(body, "error", "message")), words) {
		f.t.Errorf("%.200s\ngot  %d %v\nwant %s with %q", fields, status, body, want, words)
	}
}

func withoutHead(body any) any {
	for _, key := range []string{"id", "object", "created", "model", "system_fingerprint"} {
		delete(body.(map[string]any), key)
	}
	return body
}

func decode(t testing.TB, text string) (value any) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

// at follows keys and indexes into decoded JSON, and gives nil where they lead nowhere.
func at(value any, path ...any) any {
	for _, step := range path {
		object, _ := value.(map[string]any)
		list, _ := value.([]any)
		if key, ok := step.(string); ok {
			value = object[key]
		} else if value = nil; step.(int) < len(list) {
			value = list[step.(int)]
		}
	}
	return value
}

func equal(t testing.TB, got, want any) {
	t.Helper()
	if diff := gocmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}
