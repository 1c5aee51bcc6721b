"""TensorFlow to ONNX, from the graph, signature and tensors that the backend would serve."""

from __future__ import annotations

import onnx
import tensorflow as tf
import tf2onnx

from neso.convert import graphs
from neso.convert.job import InapplicableError, Job
from neso.frameworks.tensorflow_graphs import GraphDef, SavedModel

_v1 = tf.compat.v1


def convert(job: Job) -> None:
    is_graphdef = job.model.config["platform"] == "tensorflow_graphdef"
    source = GraphDef(job.model) if is_graphdef else SavedModel(job.model)
    inputs = [source.inputs[port.name].tensor for port in job.inputs]
    outputs = [source.outputs[port.name].tensor for port in job.outputs]
    with source.start(_v1.ConfigProto(allow_soft_placement=True)) as session:
        graph = session.graph.as_graph_def(add_shapes=True)
        for node in graph.node:
            node.device = ""
        ends = [name.partition(":")[0] for name in (*inputs, *outputs)]
        frozen = _v1.graph_util.convert_variables_to_constants(session, graph, ends)
    model, _ = tf2onnx.convert.from_graph_def(
        frozen, input_names=inputs, output_names=outputs, opset=graphs.OPSET
    )
    # tf2onnx leaves in what it cannot convert.
    if left := _unconverted(model):
        raise InapplicableError(f"ONNX has no counterpart of TensorFlow's {', '.join(left)}")
    graphs.save_as_configured(job, model, inputs, outputs)


def _unconverted(model: onnx.ModelProto) -> list[str]:
    nodes = (node for graph in graphs.walk(model.graph) for node in graph.node)
    return sorted({node.op_type for node in nodes if not onnx.defs.has(node.op_type, node.domain)})
