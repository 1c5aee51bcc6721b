package config

import (
	"encoding/binary"
	"strings"
	"testing"
	"unicode"
	"unicode/utf16"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"neso/internal/infer"
	"neso/internal/pb"
)

// The C++ parser, through protoc --encode, reads each of these pairs alike.
var spellings = []struct{ odd, plain string }{
	{`input [{name:"a"},{name:"b"}] input:{name:"c"} input:[] input<name:"d">`, `input{name:"a"} input{name:"b"} input{name:"c"} input{name:"d"}`},
	{`name: 'a' "b" # "c"` + "\n'd';backend:'x',", `name:"abd" backend:"x"`},
	{`name: "\101\x42\u00e9\ud83d\ude00\U0001F600\?\'\303\251\n#"`, `name: "ABé😀😀?'é\n#"`},
	{"input{dims:[0x10,010,- 1,-#c\n1] dims:5 dims:[]}", `input{dims:[16,8,-1,-1,5]}`},
	{`input{optional:True} input{optional:t} input{optional:0x1} input{optional:f}`, `input{optional:true} input{optional:true} input{optional:true} input{}`},
	{`input{data_type:11}`, `input{data_type:TYPE_FP32}`},
	{`max_batch_size:0 max_batch_size:8 name:"" name:"m"`, `max_batch_size:8 name:"m"`},
	{"name:\v\f\t\"m\" # caf\xe9", `name:"m"`},
	{`parameters{value{string_value:"1"} key:"a"} parameters[{key:"a" value:{string_value:"2"}},{key:"b"}]`, `parameters{key:"a" value{string_value:"2"}} parameters{key:"b" value{}}`},
	{`sequence_batching{control_input{control{fp32_false_true:[1f,.5,5.,1E+2F,-Infinity,1e999]}}}`, `sequence_batching{control_input{control{fp32_false_true:[1,0.5,5,100,-inf,inf]}}}`},
	{`ensemble_scheduling{step[{model_version:-9223372036854775808,input_map{key:"a",value:"b"}}]}`, `ensemble_scheduling{step{model_version:-9223372036854775808 input_map{key:"a" value:"b"}}}`},
	{"# only a comment", ""},
}

func TestSpellings(t *testing.T) {
	for _, s := range spellings {
		d, err := parse(s.odd)
		if err != nil {
			t.Fatalf("%s: %v", s.odd, err)
		}
		checkEqual(t, d.Config(), reference(t, s.plain))
	}
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestEncodings(t *testing.T) {
	text := everything(t)
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	for name, encoded := range map[string]string{
		"plain":                text,
		"CRLF":                 crlf,
		"CR":                   strings.ReplaceAll(text, "\n", "\r"),
		"byte-order mark":      "\ufeff" + crlf,
		"UTF-16":               inUTF16(binary.LittleEndian, "\ufeff"+crlf),
		"UTF-16 big-endian":    inUTF16(binary.BigEndian, "\ufeff"+text),
		"UTF-16 with no mark":  inUTF16(binary.LittleEndian, text),
		"pasted from the web ": strings.ReplaceAll(text, "\n  ", "\n\u00a0\u200b"),
	} {
		d, err := parse(encoded)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		checkEqual(t, d.Config(), reference(t, text))
	}
}

const reads = "; the line should read: "

var mistakes = []struct{ text, want string }{
	{"name: \"m\"\r\nmax_batchsize: 8 # rows", "c:2: unknown field 'max_batchsize'" + reads + "max_batch_size: 8 # rows"},
	{"maxBatchSize: 8", "c:1: unknown field 'maxBatchSize'" + reads + "max_batch_size: 8"},
	{"inputs [ {} ]", "c:1: unknown field 'inputs'" + reads + "input [ {} ]"},
	{"input [{}, {\n  shape: [4] }]", "c:2: unknown field 'shape' in input" + reads + "dims: [4] }]"},
	{"output { dtype: TYPE_FP32 }", "c:1: unknown field 'dtype' in output" + reads + "output { data_type: TYPE_FP32 }"},
	{"preferred_batch_size: [4]", "c:1: unknown field 'preferred_batch_size'; it belongs in: dynamic_batching { preferred_batch_size ... }"},
	{"dynamic_batching { max_queue_size: 4 }", "c:1: unknown field 'max_queue_size' in dynamic_batching; it belongs in: dynamic_batching { default_queue_policy { max_queue_size ... } }"},
	{"dynamic_batching {\ninstance_group {}", "c:2: unknown field 'instance_group' in dynamic_batching; it belongs at the top level, so move it or close the block before it"},
	{"response_cache { bytes: 1 }", "c:1: unknown field 'bytes' in response_cache; the fields here are enable"},
	{`parameters { threads: "2" }`, `c:1: unknown field 'threads' in parameters; an entry is written as: { key: "NAME" value: { string_value: ... } }`},
	{`parameters { key: "a" value: "2" }`, "c:1: a parameter's value is a block" + reads + `parameters { key: "a" value: { string_value: "2" } }`},
	{"input { data_type: FP32 }", "c:1: unknown data_type 'FP32'" + reads + "input { data_type: TYPE_FP32 }"},
	{"input { data_type: TYPE_BYTES }", "c:1: unknown data_type 'TYPE_BYTES'" + reads + "input { data_type: TYPE_STRING }"},
	{`input { data_type: "float32" }`, "c:1: unknown data_type 'float32'" + reads + "input { data_type: TYPE_FP32 }"},
	{`input { data_type: "TYPE_INT8" }`, "c:1: 'TYPE_INT8' takes no quotes as the value of 'data_type'" + reads + "input { data_type: TYPE_INT8 }"},
	{"instance_group { kind: 7 }", "c:1: unknown kind '7'; use one of KIND_AUTO, KIND_GPU, KIND_CPU, KIND_MODEL"},
	{"name: “m”", "c:1: a string needs straight quotes, not curly ones" + reads + `name: "m"`},
	{`name: "m”`, "c:1: a string needs straight quotes, not curly ones" + reads + `name: "m"`},
	{"name: \"m\nbackend: \"x\"", "c:1: the string has no closing quote" + reads + `name: "m"`},
	{"name: my-model/x # c", "c:1: 'name' needs a string in quotes" + reads + `name: "my-model/x" # c`},
	{`default_model_filename: "sub\model.onnx"`, "c:1: a backslash in a string must be doubled" + reads + `default_model_filename: "sub\\model.onnx"`},
	{"name: \"caf\xe9\"", "c:1: the value of 'name' is not UTF-8; save the configuration in that encoding"},
	{`name: "\ud83d"`, "c:1: the value of 'name' is not UTF-8; save the configuration in that encoding"},
	{"\nmax_batch_size: ${max_batch}", "c:2: '${max_batch}' is a template's placeholder; fill in its value"},
	{"max_batch_size: {{ size }}", "c:1: '{{ size }}' is a template's placeholder; fill in its value"},
	{"max_batch_size = 8", "c:1: a field's name is followed by ':', not '='" + reads + "max_batch_size: 8"},
	{"max_batch_size: 8.0", "c:1: 'max_batch_size' needs a 32-bit integer, found '8.0'" + reads + "max_batch_size: 8"},
	{"max_batch_size: 2147483648", "c:1: 'max_batch_size' needs a 32-bit integer, found '2147483648'"},
	{"max_batch_size: [ 8 ]", "c:1: 'max_batch_size' takes one value, not a list; remove the square brackets"},
	{"max_batch_size:", "c:1: 'max_batch_size' needs a 32-bit integer, found the end of the file"},
	{"max_batch_size: 8\n\nmax_batch_size: 4", "c:3: 'max_batch_size' is set twice, first at c:1; keep one"},
	{"dynamic_batching { max_queue_delay_microseconds: 100_000 }", "c:1: 'max_queue_delay_microseconds' needs an integer that is not negative, found '100_000'" + reads + "dynamic_batching { max_queue_delay_microseconds: 100000 }"},
	{"dynamic_batching {}\nsequence_batching {}", "c:2: 'sequence_batching' cannot be set together with 'dynamic_batching'; keep one"},
	{"dynamic_batching: true", "c:1: 'dynamic_batching' is a block, so expected '{', found 'true'"},
	{"input { optional: yes }", "c:1: 'optional' needs true or false, found 'yes'" + reads + "input { optional: true }"},
	{"input { dims [ 4 ] }", "c:1: 'dims' needs a ':' before its value" + reads + "input { dims: [ 4 ] }"},
	{"input { dims: [ 3 4 ] }", "c:1: the items of 'dims' need commas between them" + reads + "input { dims: [ 3, 4 ] }"},
	{"input { dims: [ 3, ] }", "c:1: a list cannot end with a comma" + reads + "input { dims: [ 3 ] }"},
	{"input { dims: [ None, 4 ] }", "c:1: 'dims' needs an integer, found 'None'" + reads + "input { dims: [ -1, 4 ] }"},
	{"input { dims: [ –1 ] }", "c:1: '–' is not a minus sign" + reads + "input { dims: [ -1 ] }"},
	{"input [\n  { }\n  { }\n]", "c:2: the items of 'input' need commas between them" + reads + "{ },"},
	{"input [\n  { }\noutput [ ]", "c:2: the list of 'input' is not closed before 'output'" + reads + "{ } ]"},
	{"input [\n  { name: \"a\"\n]", "c:2: the '{' of 'input' is not closed; add a '}' at the end of its block"},
	{"input { } }", "c:1: '}' closes nothing here; check the braces and brackets before it"},
	{"// rows\nmax_batch_size: 8", "c:1: a comment begins with '#', on each of its lines" + reads + "# rows"},
	{"<<<<<<< HEAD\n", "c:1: this is the mark of a merge conflict; resolve it"},
	{`"name": "m"`, "c:1: a field's name takes no quotes" + reads + `name: "m"`},
	{"\n{\n  \"name\": \"m\"\n}", `c:2: this is JSON, and a .pbtxt file is in protobuf text format; drop the outer braces and the quotes around field names and enum values, as in: input { name: "x" data_type: TYPE_FP32 }`},
	{"\x08\x0a\x12", "c:1: unexpected byte 0x08; save the configuration as UTF-8 text"},
	{"nme: \"\x1b[2J\"", "c:1: unknown field 'nme'" + reads + `name: " [2J"`},
}

func TestMistakes(t *testing.T) {
	for _, m := range mistakes {
		_, err := parse(m.text)
		checkError(t, err, infer.InvalidArgument, m.want)
	}
}

// FuzzParse checks the parser against Go's, and takes what it accepts through
// every later step.
func FuzzParse(f *testing.F) {
	f.Add(everything(f))
	for _, s := range spellings {
		f.Add(s.odd)
	}
	for _, m := range mistakes {
		f.Add(m.text)
	}
	for _, c := range completions {
		f.Add(c.text)
	}
	for _, c := range invalid {
		f.Add(c.text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := parse(text)
		if err == nil {
			theirs := &pb.ModelConfig{}
			if prototext.Unmarshal([]byte(d.text), theirs) == nil && !proto.Equal(d.Config(), theirs) {
				t.Fatalf("got %v, but prototext has %v", d.Config(), theirs)
			}
			again, jsonErr := FromJSON("m", string(AppendJSON(nil, d.Config())))
			if jsonErr != nil || !proto.Equal(again.Config(), d.Config()) {
				t.Fatalf("%v does not survive JSON: %v", d.Config(), jsonErr)
			}
			_, _, err = d.Complete(rows, defaults)
		}
		if err != nil && (infer.CodeOf(err) != infer.InvalidArgument || strings.ContainsFunc(err.Error(), unicode.IsControl)) {
			t.Fatalf("the error is not one printable line with a code: %q", err)
		}
	})
}
