package openvino

import (
	"fmt"
	"testing"

	"neso/internal/backend/backendtest"
	"neso/internal/backend/onnx/onnxtest"
)

func TestContract(t *testing.T) {
	if testing.Short() {
		t.Skip("needs the runtime")
	}
	b := New(backendtest.Options(&Definition, 2))
	for file, content := range map[string][]byte{"model.xml": addSubIR(), "model.onnx": onnxtest.AddSub()} {
		t.Run(file, func(t *testing.T) { backendtest.Run(t, backendtest.Subject{Backend: b, File: file, Content: content}) })
	}
}

// addSubIR has no constants, and so no .bin file.
func addSubIR() []byte {
	port := func(id int, names string) string {
		return fmt.Sprintf(`<port id="%d" precision="FP32" names="%s"><dim>-1</dim><dim>-1</dim></port>`, id, names)
	}
	var layers, edges string
	layer := func(id int, kind, content string) {
		layers += fmt.Sprintf(`<layer id="%d" name="layer%[1]d" type="%s" version="opset1">%s</layer>`, id, kind, content)
	}
	edge := func(from, fromPort, to, toPort int) {
		edges += fmt.Sprintf(`<edge from-layer="%d" from-port="%d" to-layer="%d" to-port="%d"/>`, from, fromPort, to, toPort)
	}
	for id, name := range []string{backendtest.InputA, backendtest.InputB} {
		layer(id, "Parameter", `<data shape="?,?" element_type="f32"/><output>`+port(0, name)+"</output>")
	}
	for i, op := range []struct{ kind, output string }{{"Add", backendtest.Sum}, {"Subtract", backendtest.Difference}} {
		layer(2+i, op.kind, "<input>"+port(0, "")+port(1, "")+"</input><output>"+port(2, op.output)+"</output>")
		layer(4+i, "Result", "<input>"+port(0, "")+"</input>")
		edge(0, 0, 2+i, 0)
		edge(1, 0, 2+i, 1)
		edge(2+i, 2, 4+i, 0)
	}
	return fmt.Appendf(nil, `<?xml version="1.0"?><net name="test" version="11"><layers>%s</layers><edges>%s</edges></net>`, layers, edges)
}
