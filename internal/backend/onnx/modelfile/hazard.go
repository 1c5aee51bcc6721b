package modelfile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"neso/internal/infer"
	"neso/internal/pb/onnxpb"
)

// Hazard says how loading or running a model could end the process, or returns "" if all
// its operators are trusted as it uses them. It needs only the outline. Snapshots record
// the answer, so a change to these rules needs a new layout version.
func Hazard(model *onnxpb.Model) string {
	s := survey{functions: map[string]bool{}, overridable: model.GetIrVersion() >= 4}
	for _, function := range model.GetFunctions() {
		s.functions[function.GetName()] = true
	}
	hazard := s.graph(model.GetGraph(), scope{}, "")
	// A function is examined once, for whatever it may be called with.
	for _, function := range model.GetFunctions() {
		defaults := &onnxpb.Node{OpType: function.Name, Attribute: function.GetAttributeProto()}
		hazard = cmp.Or(hazard, s.graph(&onnxpb.Graph{Node: function.GetNode()}, scope{}, "a function's caller"),
			attributeHazard(defaults), s.bodies(defaults, scope{}))
	}
	for _, t := range slices.Concat(model.GetGraph().GetInitializer(), innerTensors(model)) {
		if t != nil && misshapen(t) {
			hazard = cmp.Or(hazard, fmt.Sprintf("the data of its tensor %s does not fit its shape", infer.Quote(t.GetName())))
		}
	}
	if name := recursiveFunction(model); name != "" {
		hazard = cmp.Or(hazard, fmt.Sprintf("its function %s leads to a circle of calls", infer.Quote(name)))
	}
	return hazard
}

// A scope holds the facts of the values that a node can name.
type scope map[string]facts

type survey struct {
	functions map[string]bool
	// overridable says that a request may replace an initializer that is also an input.
	overridable bool
}

// graph examines the nodes in order. What comes from caller, if there is one, may have any shape.
func (s *survey) graph(graph *onnxpb.Graph, values scope, caller string) string {
	declaredFloat := map[string]bool{}
	for _, value := range slices.Concat(graph.GetValueInfo(), graph.GetOutput(), graph.GetInput()) {
		declaredFloat[value.GetName()] = isFloat(int64(value.GetType().GetTensorType().GetElemType()))
	}
	inputs, initialized := map[string]bool{}, map[string]bool{}
	for _, input := range graph.GetInput() {
		name := input.GetName()
		inputs[name], values[name] = true, inputFacts(input, caller)
	}
	for _, t := range graph.GetInitializer() {
		if name := t.GetName(); initialized[name] {
			values[name] = facts{} // the runtime may take either
		} else if !inputs[name] || !s.overridable {
			initialized[name], values[name] = true, constantFacts(t)
		}
	}

	fusions := fragileFusions(graph.GetNode())
	for _, node := range graph.GetNode() {
		result, hazard := s.node(node, values, caller)
		if hazard == "" && fusions[node] == batchProduct && result.emptiedBy != "" {
			hazard = "its MatMul may crash on an empty result of " + result.emptiedBy
		}
		if hazard != "" {
			return hazard
		}
		for i, output := range node.GetOutput() {
			own := result
			own.float = result.float && (i == 0 || node.GetOpType() == "Split") || declaredFloat[output]
			own.matrix = result.matrix && (i == 0 || node.GetOpType() == "Split")
			values[output] = own
		}
	}
	return ""
}

// node returns the facts of a node's first output.
func (s *survey) node(node *onnxpb.Node, values scope, caller string) (result facts, hazard string) {
	operator := node.GetOpType()
	if s.functions[operator] && !mayBeBuiltIn(node.GetDomain()) {
		return unforeseen("a function"), cmp.Or(attributeHazard(node), s.bodies(node, values))
	}
	if !isTrusted(node) {
		name := strings.TrimPrefix(node.GetDomain()+"."+operator, ".")
		return result, fmt.Sprintf("its operator %s is not known to check its inputs", infer.Quote(name))
	}
	operands := make([]facts, len(node.GetInput()))
	for i, name := range node.GetInput() {
		switch known, found := values[name]; {
		case name == "":
			operands[i] = facts{constant: true, settled: true}
		case found:
			operands[i] = known
		default:
			operands[i] = unforeseen(caller)
		}
	}
	hazard = cmp.Or(attributeHazard(node), operandHazard(operator, operands), s.bodies(node, values))
	if needsFixedSize(node) && !keepsFixedSize(operator, operands) {
		hazard = cmp.Or(hazard, fmt.Sprintf("its %s may crash on a small image, and a request sets the size", operator))
	}
	if operator == "Loop" && s.mayGrow(node, operands) {
		hazard = cmp.Or(hazard, "a request's values may set how much memory its Loop takes")
	}
	// The runtime may run a function in place of a standard operator of that name.
	if operator == "If" || operator == "Loop" || s.functions[operator] {
		return unforeseen(operator), hazard
	}
	return follow(node, operands), hazard
}

// bodies examines a node's subgraphs.
func (s *survey) bodies(node *onnxpb.Node, values scope) (hazard string) {
	for _, attribute := range node.GetAttribute() {
		for _, body := range append(slices.Clip(attribute.GetGraphs()), attribute.GetG()) {
			if body != nil {
				hazard = cmp.Or(hazard, s.graph(body, maps.Clone(values), "an enclosing graph"))
			}
		}
	}
	return hazard
}

// mayGrow reports whether a request may choose how many steps a Loop takes, while each
// step adds to a scan output or may enlarge a carried value.
func (s *survey) mayGrow(loop *onnxpb.Node, operands []facts) bool {
	if len(operands) > 0 && loop.GetInput()[0] != "" && operands[0].settled {
		return false
	}
	for operator := range Operators(&onnxpb.Model{Graph: &onnxpb.Graph{Node: []*onnxpb.Node{loop}}}) {
		if operator == "Concat" || sizeOperands[operator] != nil || s.functions[operator] {
			return true
		}
	}
	carried := len(operands) - 2
	return len(loop.GetOutput()) > carried || slices.ContainsFunc(loop.GetAttribute(), isReference)
}

func operandHazard(operator string, operands []facts) string {
	if (operator == "Div" || operator == "Mod") && len(operands) == 2 && !operands[0].float && !operands[1].float && !operands[1].divisor {
		return fmt.Sprintf("its %s may divide an integer by zero", operator)
	}
	if second, ok := secondFactor[operator]; ok && second < len(operands) && !operands[0].matrix && !operands[second].matrix {
		return fmt.Sprintf("its %s may multiply vectors of different lengths", operator)
	}
	for i, operand := range operands {
		switch {
		case !operand.settled && slices.Contains(sizeOperands[operator], i):
			return fmt.Sprintf("a request's values may set how much memory its %s takes", operator)
		case !operand.settled && slices.Contains(uncheckedOperands[operator], i),
			!operand.constant && slices.Contains(constantOperands[operator], i):
			return fmt.Sprintf("its %s does not check an operand that a request may set", operator)
		case operand.emptiedBy != "" && slices.Contains(crashOnEmpty, operator):
			return fmt.Sprintf("its %s may crash on an empty result of %s", operator, operand.emptiedBy)
		case operand.rankedBy != "" && slices.Contains(crashOnRank, operator):
			return fmt.Sprintf("its %s may crash on the number of dimensions in a result of %s", operator, operand.rankedBy)
		}
	}
	return ""
}

func attributeHazard(node *onnxpb.Node) string {
	for _, attribute := range node.GetAttribute() {
		if attribute.GetName() == "batch_dims" && (attribute.GetI() != 0 || isReference(attribute)) {
			return "its GatherND does not compare the batches of its operands"
		}
		least, bounded := leastAttribute[attribute.GetName()]
		if !bounded {
			continue
		}
		for _, value := range slices.Concat(attribute.GetInts(), singleInt(attribute)) {
			if value < least || value > largestAttribute {
				return fmt.Sprintf("the attribute %s of its %s is %d", attribute.GetName(), infer.Quote(node.GetOpType()), value)
			}
		}
	}
	return ""
}

// recursiveFunction names one that would overflow the runtime's stack, or returns "".
func recursiveFunction(model *onnxpb.Model) string {
	callees := map[string][]string{}
	for _, function := range model.GetFunctions() {
		used := Operators(&onnxpb.Model{Graph: &onnxpb.Graph{Node: function.GetNode()}})
		callees[function.GetName()] = slices.AppendSeq(callees[function.GetName()], maps.Keys(used))
	}
	// Strike off those that call no other that is left, until only circles and their callers are.
	for left := -1; left != len(callees); {
		left = len(callees)
		maps.DeleteFunc(callees, func(_ string, names []string) bool {
			return !slices.ContainsFunc(names, func(name string) bool { return callees[name] != nil })
		})
	}
	if len(callees) == 0 {
		return ""
	}
	return slices.Min(slices.Collect(maps.Keys(callees)))
}
