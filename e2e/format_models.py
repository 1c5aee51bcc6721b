"""Saves models for the format search, with their framework's own predictions beside them.

One model of each framework is also converted here, where the framework is already imported.
It runs as a program, as TensorFlow and torch do not always share a process in peace:
python -m e2e.format_models pytorch|tensorflow REPOSITORY
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from neso.convert.__main__ import main as run_converter

# Other than the sizes that the models are saved and converted with.
ROWS, LENGTH = 3, 7
RANDOM = np.random.default_rng(0)


def _write(repository: Path, name: str, file: str, config: str = "") -> Path:
    (repository / name / "1").mkdir(parents=True)
    if config:
        (repository / name / "config.pbtxt").write_text(config)
    return repository / name / "1" / file


def _expect(repository: Path, name: str, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
    np.savez(repository.parent / f"{name}.inputs.npz", **inputs)
    np.savez(repository.parent / f"{name}.outputs.npz", **outputs)


def _convert(
    converter: str, file: Path, platform: str, sample: dict[str, Any], outputs: dict[str, Any]
) -> None:
    """Writes NAME.onnx beside the repository. outputs has their dims, which follow the rows."""

    def ports(dims: dict[str, Any]) -> list[dict[str, Any]]:
        return [{"name": name, "data_type": "TYPE_FP32", "dims": d} for name, d in dims.items()]

    model = file.parents[1]
    [(name, array)] = sample.items()
    dims = [-1] * (array.ndim - 2) + [array.shape[-1]]
    config = {"name": model.name, "platform": platform, "max_batch_size": 4, "parameters": {}}
    config |= {"input": ports({name: dims}), "output": ports(outputs)}
    job = {
        "converter": converter,
        "dir": str(model),
        "version": 1,
        "file": str(file),
        "config": config,
        "output": str(model.parents[1] / f"{model.name}.onnx"),
        "samples": [[{"name": name, "shape": array.shape, "size": array.nbytes}]],
    }
    (scratch := model.parents[1] / "job").mkdir()
    (scratch / "job.json").write_text(json.dumps(job))
    (scratch / "samples.bin").write_bytes(array.tobytes())
    assert run_converter(scratch) == 0


def pytorch(repository: Path) -> None:
    import torch
    from torch import Tensor, nn

    from e2e import pytorch_models

    class Branching(nn.Module):
        """A conversion that followed only its example's branch would answer wrongly."""

        def __init__(self) -> None:
            super().__init__()
            self.layer = nn.Linear(4, 3)

        def forward(self, x: Tensor, shift: Tensor, scale: float = 2.0) -> tuple[Tensor, Tensor]:
            scores = self.layer(x) * scale + shift.unsqueeze(1)
            if bool(x.max() > 100):
                scores = -scores
            return scores.argmax(1), scores

    class Pooling(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layer = nn.Linear(4, 2)

        def forward(self, steps: Tensor) -> dict[str, Tensor]:
            return {"linear": self.layer(steps), "mean": steps.sum(1) / steps.shape[1]}

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    # The tensors are out of order, and one is reshaped.
    config = """platform: "pytorch_libtorch" max_batch_size: 8
        dynamic_batching { max_queue_delay_microseconds: 50 }
        input { name: "shift" data_type: TYPE_FP32 dims: 1 reshape { shape: [] } }
        input { name: "x" data_type: TYPE_FP32 dims: 4 }
        output { name: "scores__1" data_type: TYPE_FP32 dims: 3 label_filename: "labels.txt" }
        output { name: "best__0" data_type: TYPE_INT64 dims: 1 reshape { shape: [] } }
        parameters { key: "INFERENCE_MODE" value { string_value: "true" } }"""
    branching = Branching().eval()
    _write(repository, "script", "model.pt", config).write_bytes(pytorch_models.scripted(branching))
    (repository / "script" / "labels.txt").write_text("ant\nbee\ncat\n")
    x, shift = torch.randn(ROWS, 4) + 200, torch.randn(ROWS, 1)
    best, scores = branching(x, shift[:, 0])
    outputs = {"best__0": best[:, None], "scores__1": scores}
    _expect(repository, "script", {"x": x, "shift": shift}, outputs)

    pooling = Pooling().eval()
    shapes = [{0: torch.export.Dim("rows", max=16), 1: torch.export.Dim("length")}]
    saved = pytorch_models.exported(pooling, torch.randn(2, 5, 4), dynamic_shapes=shapes)
    (file := _write(repository, "exported", "model.pt2")).write_bytes(saved)
    steps = torch.randn(ROWS, LENGTH, 4)
    _expect(repository, "exported", {"steps": steps}, pooling(steps))
    # A length of 1 is what an exporter is most likely to fix.
    sample = {"steps": np.ones((1, 1, 4), np.float32)}
    _convert("from_pytorch", file, "", sample, {"linear": [-1, 2], "mean": [4]})


def tensorflow(repository: Path) -> None:
    import tensorflow as tf

    from e2e import tensorflow_models

    predicted = tensorflow_models.from_keras(repository)
    images, scores = predicted["keras_image"], predicted["keras_scores"]
    _expect(repository, "keras", {"image": images}, {"scores": scores})

    with tf.Graph().as_default() as graph:
        features = tf.compat.v1.placeholder(tf.float32, [None, 4], "features")
        weights = RANDOM.standard_normal((4, 2), np.float32)
        result = tf.tanh(tf.matmul(features, weights), "head/value")
    file = _write(repository, "graph", "model.graphdef")
    file.write_bytes(graph.as_graph_def().SerializeToString())
    rows = RANDOM.standard_normal((ROWS, 4), np.float32)
    with tf.compat.v1.Session(graph=graph) as session:
        value = session.run(result, {features: rows})
    _expect(repository, "graph", {"features": rows}, {"head/value": value})
    sample = {"features": rows[:1]}
    _convert("from_tensorflow", file, "tensorflow_graphdef", sample, {"head/value": [2]})


if __name__ == "__main__":
    {"pytorch": pytorch, "tensorflow": tensorflow}[sys.argv[1]](Path(sys.argv[2]))
