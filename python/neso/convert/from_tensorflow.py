"""TensorFlow to ONNX, from the graph, signature and tensors that the backend would serve."""

from __future__ import annotations

from typing import Any

import onnx
import tensorflow as tf
import tf2onnx

from neso.convert import graphs
from neso.convert.job import InapplicableError, Job
from neso.frameworks.tensorflow_graphs import GraphDef, SavedModel

# The exported model, with its own names for the configuration's inputs and outputs.
_Exported = tuple[onnx.ModelProto, list[str], list[str]]


def convert(job: Job) -> None:
    is_graphdef = job.model.config["platform"] == "tensorflow_graphdef"
    source = GraphDef(job.model) if is_graphdef else SavedModel(job.model)
    if isinstance(source, SavedModel) and not source.is_from_version_1:
        model, inputs, outputs = _from_functions(job, source)
    else:
        model, inputs, outputs = _from_session(job, source)
    # tf2onnx leaves in what it cannot convert.
    nodes = (node for graph in graphs.walk(model.graph) for node in graph.node)
    if left := sorted({n.op_type for n in nodes if not onnx.defs.has(n.op_type, n.domain)}):
        raise InapplicableError(f"tf2onnx cannot convert the operator {', '.join(left)}")
    graphs.save_as_configured(job, model, inputs, outputs)


def _from_session(job: Job, source: GraphDef | SavedModel) -> _Exported:
    inputs = [source.inputs[port.name].tensor for port in job.inputs]
    outputs = [source.outputs[port.name].tensor for port in job.outputs]
    with source.start(tf.compat.v1.ConfigProto(allow_soft_placement=True)) as session:
        graph = session.graph.as_graph_def(add_shapes=True)
        for node in graph.node:
            node.device = ""
        ends = [name.partition(":")[0] for name in (*inputs, *outputs)]
        frozen = tf.compat.v1.graph_util.convert_variables_to_constants(session, graph, ends)
    model, _ = tf2onnx.convert.from_graph_def(
        frozen, input_names=inputs, output_names=outputs, opset=graphs.OPSET
    )
    return model, inputs, outputs


def _from_functions(job: Job, source: SavedModel) -> _Exported:
    """TensorFlow 2 passes variables into functions, and a session cannot freeze those."""
    loaded = tf.saved_model.load(str(job.model.file), source.tags)  # it owns the variables
    signature = loaded.signatures[source.signature_name]
    declared = signature.structured_input_signature[1]

    def call(*values: Any) -> list[Any]:
        results = signature(**{p.name: v for p, v in zip(job.inputs, values, strict=True)})
        return [results[port.name] for port in job.outputs]

    specs = [
        tf.TensorSpec(
            [None if size == -1 else size for size in port.shape],
            declared[port.name].dtype,
            f"input_{index}",
        )
        for index, port in enumerate(job.inputs)
    ]
    function = tf.function(call, autograph=False)
    model, _ = tf2onnx.convert.from_function(function, specs, opset=graphs.OPSET)
    return model, [spec.name for spec in specs], [value.name for value in model.graph.output]
