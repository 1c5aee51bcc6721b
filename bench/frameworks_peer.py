"""The mid model in each framework, in a process that imports only that one.

Usage: python -m bench.frameworks_peer save|loop FRAMEWORK ARRAYS FILE

ARRAYS is an .npz of the ONNX model's weights, with a batch and its answer. save builds the same
blocks in the framework, and writes them to FILE. loop opens FILE on one thread and checks its
answer; then for each line of input it runs the batch for that many seconds, and prints the rows
a second.
"""

import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.float32]
Blocks = list[tuple[Rows, Rows]]
EPSILON = 1e-5  # ONNX's, in LayerNorm


def save_pytorch(blocks: Blocks, file: str) -> None:
    import torch

    def linear(weights: Rows) -> torch.nn.Linear:
        layer = torch.nn.Linear(len(weights), weights.shape[1], bias=False)
        layer.weight.data = torch.from_numpy(weights.T.copy())
        return layer

    class Block(torch.nn.Module):
        def __init__(self, up: Rows, down: Rows) -> None:
            super().__init__()
            self.up, self.down = linear(up), linear(down)
            self.norm = torch.nn.LayerNorm(len(up), EPSILON)

        def forward(self, x: torch.Tensor) -> Any:
            return self.norm(x + self.down(self.up(x).relu()))

    model = torch.nn.Sequential(*(Block(*block) for block in blocks)).eval()
    jit: Any = torch.jit  # which keeps TorchScript only under private names
    jit._trace.trace(model, torch.ones(2, len(blocks[0][0]))).save(file)


def open_pytorch(file: str) -> Callable[[Rows], Rows]:
    import torch

    torch.set_num_threads(1)
    jit: Any = torch.jit
    model = jit._serialization.load(file)

    @torch.inference_mode()
    def run(rows: Rows) -> Any:
        return model(torch.from_numpy(rows)).numpy()

    return run


def save_tensorflow(blocks: Blocks, file: str) -> None:
    import tensorflow as tf

    width = len(blocks[0][0])
    module = tf.Module()
    module.blocks = [
        [tf.Variable(w) for w in (up, down, tf.ones(width), tf.zeros(width))] for up, down in blocks
    ]

    def forward(x: Any) -> dict[str, Any]:
        for up, down, scale, bias in module.blocks:
            x += tf.nn.relu(x @ up) @ down
            mean, variance = tf.nn.moments(x, [1], keepdims=True)
            x = tf.nn.batch_normalization(x, mean, variance, bias, scale, EPSILON)
        return {"OUTPUT0": x}

    spec = tf.TensorSpec([None, width], tf.float32, "INPUT0")
    signature = tf.function(forward, autograph=False).get_concrete_function(spec)
    tf.saved_model.save(module, file, signatures=signature)


def open_tensorflow(file: str) -> Callable[[Rows], Rows]:
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    model = tf.saved_model.load(file)
    return lambda rows: model.signatures["serving_default"](tf.constant(rows))["OUTPUT0"].numpy()


def save_openvino(blocks: Blocks, file: str) -> None:
    import openvino as ov
    from openvino import opset13 as ops

    width = len(blocks[0][0])
    x = rows = ops.parameter([-1, width], np.float32, name="INPUT0")
    for up, down in blocks:
        wide = ops.relu(ops.matmul(x, up, transpose_a=False, transpose_b=False))
        x = ops.add(x, ops.matmul(wide, down, transpose_a=False, transpose_b=False))
        x = ops.mvn(x, [1], normalize_variance=True, eps=EPSILON, eps_mode="inside_sqrt")
    rows.output(0).set_names({"INPUT0"})
    x.output(0).set_names({"OUTPUT0"})
    ov.save_model(ov.Model([x], [rows]), file, compress_to_fp16=False)


def open_openvino(file: str) -> Callable[[Rows], Rows]:
    import openvino as ov

    settings = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    request = ov.Core().compile_model(file, "CPU", settings).create_infer_request()
    return lambda rows: request.infer([rows], share_inputs=True, share_outputs=True)[0]


FRAMEWORKS = {
    "pytorch": (save_pytorch, open_pytorch),
    "tensorflow": (save_tensorflow, open_tensorflow),
    "openvino": (save_openvino, open_openvino),
}


def loop(run: Callable[[Rows], Rows], arrays: Mapping[str, Rows]) -> None:
    batch = arrays["batch"]
    np.testing.assert_allclose(run(batch), arrays["answer"], atol=1e-4)
    for line in sys.stdin:
        rows, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < float(line):
            run(batch)
            rows += len(batch)
        print(rows / elapsed, flush=True)


def main(action: str, framework: str, arrays_file: str, file: str) -> None:
    save, open_model = FRAMEWORKS[framework]
    arrays = np.load(arrays_file)
    if action == "save":
        count = sum(name.startswith("up") for name in arrays)
        save([(arrays[f"up{i}"], arrays[f"down{i}"]) for i in range(count)], file)
    else:
        loop(open_model(file), arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
