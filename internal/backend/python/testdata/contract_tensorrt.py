"""Writes the model of backendtest as a plan for the stand-in, to the path that it is given."""

import sys
from pathlib import Path

from onnx import TensorProto, helper
from stand_in_plan import stand_in_plan

a, b, total, difference = (
    helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", "columns"])
    for name in ("A", "B", "SUM", "DIFFERENCE")
)
nodes = [
    helper.make_node("Add", ["A", "B"], ["SUM"]),
    helper.make_node("Sub", ["A", "B"], ["DIFFERENCE"]),
]
graph = helper.make_graph(nodes, "contract", [a, b], [total, difference])
model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
bounds = [[1, 1], [4, 3], [8, 8]]
Path(sys.argv[1]).write_bytes(stand_in_plan(model, [{"A": bounds, "B": bounds}]))
