"""Reading, adapting and writing ONNX graphs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, helper

from neso.convert.job import Job, Port

# Both are well within what the server's ONNX Runtime, OpenVINO and TensorRT read.
OPSET = 18
_NEWEST_IR = 10
# A protobuf message ends at 2 GiB.
_LARGEST_INLINE = 1500 << 20
_TYPE_NAMES = {
    "FP16": "FLOAT16",
    "BF16": "BFLOAT16",
    "FP32": "FLOAT",
    "FP64": "DOUBLE",
    "BYTES": "STRING",
}


def load(path: Path) -> ModelProto:
    """The server also takes a folder that holds model.onnx."""
    return onnx.load(path / "model.onnx" if path.is_dir() else path, format="protobuf")


def is_large(model: ModelProto) -> bool:
    weights = (tensor for graph in walk(model.graph) for tensor in graph.initializer)
    return sum(len(tensor.raw_data) for tensor in weights) > _LARGEST_INLINE


def save(model: ModelProto, path: Path) -> None:
    onnx.save(model, path, save_as_external_data=is_large(model), location=f"{path.name}.data")


def walk(graph: GraphProto) -> Iterator[GraphProto]:
    """Yields a graph, and the branches and loop bodies within it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from walk(attribute.g)


def operators(model: ModelProto) -> set[str]:
    return {node.op_type for graph in walk(model.graph) for node in graph.node}


def save_as_configured(
    job: Job, model: ModelProto, inputs: Sequence[str], outputs: Sequence[str]
) -> None:
    """Gives an exported model the configuration's tensors.

    inputs and outputs are the graph's names for them, in the configuration's order.
    """
    graph = model.graph
    # Frameworks' own names, such as "x", may well be taken inside the graph.
    names = {port.name: f"{port.name}/inner" for port in (*job.inputs, *job.outputs)}
    names |= {own: port.name for own, port in zip(inputs, job.inputs, strict=True)}
    _rename(graph, names)
    # Exporters drop an input that nothing reads, but clients go on sending it.
    kept = {value.name for value in graph.input}
    graph.input.extend(_declare(port) for port in job.inputs if port.name not in kept)
    del graph.output[:]
    for own, port in zip(outputs, job.outputs, strict=True):
        if (source := names.get(own, own)) != port.name:
            graph.node.append(helper.make_node("Identity", [source], [port.name]))
        graph.output.append(_declare(port))
    model.ir_version = min(model.ir_version, _NEWEST_IR)
    save(model, job.output)


def _rename(root: GraphProto, names: Mapping[str, str]) -> None:
    for graph in walk(root):
        for value in (*graph.input, *graph.output, *graph.value_info):
            value.name = names.get(value.name, value.name)
        for tensor in graph.initializer:
            tensor.name = names.get(tensor.name, tensor.name)
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]


def _declare(port: Port) -> ValueInfoProto:
    element = TensorProto.DataType.Value(_TYPE_NAMES.get(port.type, port.type))
    shape = [None if size == -1 else size for size in port.shape]
    return helper.make_tensor_value_info(port.name, element, shape)
