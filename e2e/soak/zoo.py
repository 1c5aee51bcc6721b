"""The soak's models. Most compute INPUT0 @ weights, and the weights change with the version."""

import multiprocessing
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from e2e import llm_models, models, traffic

Rows = NDArray[np.float32]

WIDTH = 16
# Version v has the files of variant v % VARIANTS, so neighbouring versions answer differently.
VARIANTS = 3
BALLAST_MIB = 24


@dataclass(frozen=True)
class Model:
    name: str
    config: str
    # Writes a variant's files into a version's folder.
    save: Callable[[Path, int], object]
    # How it is called and checked: a key of questions.KINDS.
    kind: str = "product"
    # The models that it calls, in order.
    members: tuple[str, ...] = ()
    # About what it counts against the memory budget.
    mebibytes: int = 0
    pinned: bool = False
    # It is pinned and never disturbed, so that its worker lives long enough to show a leak.
    veteran: bool = False


def weights(variant: int) -> Rows:
    normal = np.random.default_rng(variant).standard_normal((WIDTH, WIDTH), np.float32)
    return normal / np.float32(4)


def _product(variant: int) -> onnx.ModelProto:
    return models.build(
        [helper.make_node("MatMul", ["INPUT0", "w"], ["OUTPUT0"])],
        [models.value("INPUT0", "FP32", (-1, WIDTH))],
        [models.value("OUTPUT0", "FP32", (-1, WIDTH))],
        {"w": weights(variant)},
    )


def _onnx(folder: Path, variant: int) -> None:
    onnx.save(_product(variant), folder / "model.onnx")


def _running_sum(folder: Path, variant: int) -> None:
    nodes = [
        helper.make_node("MatMul", ["INPUT0", "w"], ["term"]),
        helper.make_node("Add", ["term", "SUM_IN"], ["SUM_OUT"]),
        helper.make_node("Identity", ["SUM_OUT"], ["OUTPUT0"]),
    ]
    inputs = [models.value(name, "FP32", (-1, WIDTH)) for name in ("INPUT0", "SUM_IN")]
    outputs = [models.value(name, "FP32", (-1, WIDTH)) for name in ("OUTPUT0", "SUM_OUT")]
    onnx.save(models.build(nodes, inputs, outputs, {"w": weights(variant)}), folder / "model.onnx")


def _ballast(folder: Path, variant: int) -> None:
    onnx.save(traffic.marked(variant, BALLAST_MIB), folder / "model.onnx")


_PYTHON = """
import time
import numpy as np
import triton_python_backend_utils as pb

W = np.float32({weights})

class TritonPythonModel:
    def execute(self, requests):
        time.sleep(0.005)  # so that kills and cancellations find requests in flight
        xs = [pb.get_input_tensor_by_name(r, "INPUT0").as_numpy() for r in requests]
        return [pb.InferenceResponse([pb.Tensor("OUTPUT0", x @ W)]) for x in xs]
"""

_BLS = """
import triton_python_backend_utils as pb

def chain(request):
    x = pb.get_input_tensor_by_name(request, "INPUT0").as_numpy()
    for model in "isolated", "python":
        inputs = [pb.Tensor("INPUT0", x)]
        call = pb.InferenceRequest(
            model_name=model, requested_output_names=["OUTPUT0"], inputs=inputs
        )
        response = call.exec()
        if response.has_error():
            return pb.InferenceResponse([], response.error())
        x = pb.get_output_tensor_by_name(response, "OUTPUT0").as_numpy()
    return pb.InferenceResponse([pb.Tensor("OUTPUT0", x)])

class TritonPythonModel:
    def execute(self, requests):
        return [chain(request) for request in requests]
"""


def _python(folder: Path, variant: int) -> None:
    (folder / "model.py").write_text(_PYTHON.format(weights=weights(variant).tolist()))


def _bls(folder: Path, _: int) -> None:
    (folder / "model.py").write_text(_BLS)


def _no_files(_folder: Path, _variant: int) -> None:
    pass


def _pytorch(folder: Path, variant: int) -> None:
    import torch

    from e2e import pytorch_models

    linear = torch.nn.Linear(WIDTH, WIDTH, bias=False)
    linear.weight.data = torch.from_numpy(weights(variant).T.copy())
    (folder / "model.pt").write_bytes(pytorch_models.traced(linear, torch.ones(1, WIDTH)))


def _tensorflow(folder: Path, variant: int) -> None:
    import tensorflow as tf

    from e2e import tensorflow_models

    def product(x: Any) -> dict[str, Any]:
        return {"OUTPUT0": tf.matmul(x, weights(variant))}

    signature = product, [tf.TensorSpec([None, WIDTH], "float32", "INPUT0")]
    tensorflow_models.save_module(str(folder / "model.savedmodel"), serving_default=signature)


def _openvino(folder: Path, variant: int) -> None:
    # The package imports its converter if it can, and that sends telemetry.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino as ov

    model = ov.Core().read_model(_product(variant).SerializeToString())
    ov.save_model(model, folder / "model.xml", compress_to_fp16=False)


def _forest(folder: Path, variant: int) -> None:
    from e2e import forest_models

    forest_models.train_xgboost("real", seed=variant).save_model(folder / "xgboost.json")


def _llama(folder: Path, variant: int) -> None:
    llm_models.tiny_gguf(folder, seed=variant)


_TENSORS = f"""
max_batch_size: 8
input {{ name: "INPUT0" data_type: TYPE_FP32 dims: {WIDTH} }}
output {{ name: "OUTPUT0" data_type: TYPE_FP32 dims: {WIDTH} }}
"""
_ISOLATE = 'parameters { key: "neso.isolate" value { string_value: "true" } }\n'
_SEQUENCES = f"""{_TENSORS} backend: "onnxruntime"
sequence_batching {{
  max_sequence_idle_microseconds: 20000000
  state {{
    input_name: "SUM_IN" output_name: "SUM_OUT" data_type: TYPE_FP32 dims: {WIDTH}
    initial_state {{ name: "zero" data_type: TYPE_FP32 dims: {WIDTH} zero_data: true }}
  }}
}}
"""
_ENSEMBLE = f"""{_TENSORS} platform: "ensemble"
ensemble_scheduling {{
  step {{
    model_name: "python" model_version: -1
    input_map {{ key: "INPUT0" value: "INPUT0" }} output_map {{ key: "OUTPUT0" value: "middle" }}
  }}
  step {{
    model_name: "onnx" model_version: -1
    input_map {{ key: "INPUT0" value: "middle" }} output_map {{ key: "OUTPUT0" value: "OUTPUT0" }}
  }}
}}
"""


def _batched(backend: str, instances: int = 1) -> str:
    return f"""{_TENSORS} backend: "{backend}"
dynamic_batching {{ max_queue_delay_microseconds: 500 }}
instance_group {{ kind: KIND_CPU count: {instances} }}
"""


def _veteran(model: Model) -> Model:
    """Without a snapshot, no damage has it loaded again."""
    config = model.config + 'parameters { key: "neso.snapshot" value { string_value: "false" } }'
    return replace(model, name=f"old_{model.name}", config=config, pinned=True, veteran=True)


_LLAMA = Model("llama", "", _llama, "text", mebibytes=20)
_CPP = Model("cpp", _batched("identity"), _no_files, "echo", mebibytes=10)

LIGHT = (
    Model("onnx", _batched("onnxruntime", 2), _onnx),
    Model("isolated", _batched("onnxruntime", 2) + _ISOLATE, _onnx, mebibytes=20),
    Model("python", _batched("python", 2), _python, mebibytes=40),
    Model("bls", _batched("python"), _bls, members=("isolated", "python"), mebibytes=20),
    Model("ensemble", _ENSEMBLE, _no_files, members=("python", "onnx")),
    Model("sums", _SEQUENCES, _running_sum, "sequence"),
    Model("isolated_sums", _SEQUENCES + _ISOLATE, _running_sum, "sequence", mebibytes=20),
    # The budget has room for half of these, so they force evictions.
    *(Model(f"ballast{i}", "", _ballast, "mark", mebibytes=BALLAST_MIB // 2) for i in range(4)),
    _veteran(Model("python", _batched("python"), _python, mebibytes=20)),
    _veteran(Model("isolated", _batched("onnxruntime") + _ISOLATE, _onnx, mebibytes=20)),
)
# The frameworks are pinned, or their loads would take up the run.
HEAVY = (
    Model("pytorch", _batched("pytorch"), _pytorch, mebibytes=200, pinned=True),
    Model("tensorflow", _batched("tensorflow"), _tensorflow, mebibytes=300, pinned=True),
    Model("openvino", _batched("openvino"), _openvino, mebibytes=40),
    Model("forest", "", _forest, "forest"),
    _LLAMA,
    _CPP,
    _veteran(_LLAMA),
    _veteran(_CPP),
)


def build(stock: Path, chosen: Sequence[Model]) -> None:
    """Writes stock/NAME/VARIANT. The heavy frameworks do not all share a process in peace."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(4, context, max_tasks_per_child=1) as pool:
        builds = [pool.submit(_save_variants, stock, model) for model in chosen if model in HEAVY]
        for model in chosen:
            if model not in HEAVY:
                _save_variants(stock, model)
        for pending in builds:
            pending.result()


def _save_variants(stock: Path, model: Model) -> None:
    for variant in range(VARIANTS):
        folder = stock / model.name / str(variant)
        folder.mkdir(parents=True)
        model.save(folder, variant)
