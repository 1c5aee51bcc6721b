"""Builds small ONNX models and writes them into model repositories.

A shape is a sequence of sizes in which -1 is variable. It is the whole shape, so a model that
can be batched starts with -1.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

# The onnx package defaults to versions that are newer than the pinned ONNX Runtime.
IR_VERSION = 10
OPSET = 21

# By the protocol's name for each data type.
ELEMENT_TYPES = {
    "BOOL": TensorProto.BOOL,
    "UINT8": TensorProto.UINT8,
    "UINT16": TensorProto.UINT16,
    "UINT32": TensorProto.UINT32,
    "UINT64": TensorProto.UINT64,
    "INT8": TensorProto.INT8,
    "INT16": TensorProto.INT16,
    "INT32": TensorProto.INT32,
    "INT64": TensorProto.INT64,
    "FP16": TensorProto.FLOAT16,
    "BF16": TensorProto.BFLOAT16,
    "FP32": TensorProto.FLOAT,
    "FP64": TensorProto.DOUBLE,
    "BYTES": TensorProto.STRING,
}


def value(name: str, datatype: str, shape: Sequence[int]) -> onnx.ValueInfoProto:
    """Declares an input or output."""
    dims = [None if size == -1 else size for size in shape]
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[datatype], dims)


def build(
    nodes: Sequence[onnx.NodeProto],
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[onnx.ValueInfoProto],
    weights: dict[str, NDArray[Any]] | None = None,
) -> onnx.ModelProto:
    """Makes a model of any graph."""
    initializers = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(nodes, "main", inputs, outputs, initializers)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets)


def identity(datatype: str = "FP32", shape: Sequence[int] = (-1, -1)) -> onnx.ModelProto:
    """OUTPUT0 = INPUT0."""
    return build(
        [helper.make_node("Identity", ["INPUT0"], ["OUTPUT0"])],
        [value("INPUT0", datatype, shape)],
        [value("OUTPUT0", datatype, shape)],
    )


def add_sub(datatype: str = "FP32", shape: Sequence[int] = (-1, 4)) -> onnx.ModelProto:
    """OUTPUT0 = INPUT0 + INPUT1 and OUTPUT1 = INPUT0 - INPUT1."""
    return build(
        [
            helper.make_node("Add", ["INPUT0", "INPUT1"], ["OUTPUT0"]),
            helper.make_node("Sub", ["INPUT0", "INPUT1"], ["OUTPUT1"]),
        ],
        [value("INPUT0", datatype, shape), value("INPUT1", datatype, shape)],
        [value("OUTPUT0", datatype, shape), value("OUTPUT1", datatype, shape)],
    )


def blocks(count: int, width: int, seed: int = 0) -> onnx.ModelProto:
    """Stacks feed-forward blocks between INPUT0 and OUTPUT0, both FP32 [-1, width].

    A block is MatMul(w, 4w), ReLU, MatMul(4w, w), a residual and LayerNorm.
    """
    random = np.random.default_rng(seed)

    def matrix(rows: int, columns: int) -> NDArray[np.float32]:
        return random.standard_normal((rows, columns), dtype=np.float32) * np.float32(rows**-0.5)

    weights = {"scale": np.ones(width, np.float32), "bias": np.zeros(width, np.float32)}
    nodes = []
    edges = ["INPUT0", *(f"block{i}" for i in range(1, count)), "OUTPUT0"]
    for i in range(count):
        weights[f"up{i}"] = matrix(width, 4 * width)
        weights[f"down{i}"] = matrix(4 * width, width)
        nodes += [
            helper.make_node("MatMul", [edges[i], f"up{i}"], [f"wide{i}"]),
            helper.make_node("Relu", [f"wide{i}"], [f"active{i}"]),
            helper.make_node("MatMul", [f"active{i}", f"down{i}"], [f"narrow{i}"]),
            helper.make_node("Add", [edges[i], f"narrow{i}"], [f"sum{i}"]),
            helper.make_node("LayerNormalization", [f"sum{i}", "scale", "bias"], [edges[i + 1]]),
        ]
    shape = (-1, width)
    return build(
        nodes, [value("INPUT0", "FP32", shape)], [value("OUTPUT0", "FP32", shape)], weights
    )


def tiny() -> onnx.ModelProto:
    """One block of width 16: so little work that the server is what gets measured."""
    return blocks(1, 16)


def mid() -> onnx.ModelProto:
    """Four blocks of width 512, 34 MB."""
    return blocks(4, 512)


def huge() -> onnx.ModelProto:
    """22 blocks of width 1536, 1.7 GB."""
    return blocks(22, 1536)


def slow() -> onnx.ModelProto:
    """OUTPUT0 = INPUT0, both INT64 [-1, 1], after as many steps as the batch's largest value.

    A step takes in the order of a millisecond, and ONNX Runtime can end the run between steps.
    """
    size = 320
    step = helper.make_graph(
        [
            helper.make_node("Identity", ["going"], ["still_going"]),
            helper.make_node("MatMul", ["state", "state"], ["next_state"]),
        ],
        "step",
        [value("i", "INT64", ()), value("going", "BOOL", ()), value("state", "FP32", (size, size))],
        [value("still_going", "BOOL", ()), value("next_state", "FP32", (size, size))],
    )
    nodes = [
        helper.make_node("ReduceMax", ["INPUT0"], ["steps"], keepdims=0),
        helper.make_node("Loop", ["steps", "true", "eye"], ["still_eye"], body=step),
        # The output depends on the loop, so that the optimiser cannot drop it.
        helper.make_node("ReduceMin", ["still_eye"], ["float_zero"], keepdims=0),
        helper.make_node("Cast", ["float_zero"], ["zero"], to=TensorProto.INT64),
        helper.make_node("Add", ["INPUT0", "zero"], ["OUTPUT0"]),
    ]
    return build(
        nodes,
        [value("INPUT0", "INT64", (-1, 1))],
        [value("OUTPUT0", "INT64", (-1, 1))],
        {"true": np.array(True), "eye": np.eye(size, dtype=np.float32)},
    )


def parameter(key: str, setting: object) -> str:
    """Returns a line of config.pbtxt."""
    return f'parameters {{ key: "{key}" value {{ string_value: "{setting}" }} }}\n'


def write(
    repository: Path,
    name: str,
    model: onnx.ModelProto,
    config: str | None = None,
    *,
    version: int = 1,
    external_data: bool = False,
) -> Path:
    """Writes a version of a model, and its config.pbtxt if given. Returns the model file's path.

    With external_data, the weights move out of model and into a file beside it.
    """
    path = repository / name / str(version) / "model.onnx"
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=external_data, location="model.onnx_data")
    if config is not None:
        (repository / name / "config.pbtxt").write_text(config)
    return path


def reference(path: Path) -> onnxruntime.InferenceSession:
    """Opens a model file in Python's ONNX Runtime, on one thread, for expected values."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
