"""The server that the PyTorch tests share, and the configurations that they write.

A module takes the fixture with `rig = pytorch_rig.rig`.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
import tritonclient.grpc as grpcclient
from torch.export import Dim
from tritonclient.utils import InferenceServerException

from e2e import harness, python_probe
from e2e import pytorch_models as saved

Inputs = Mapping[str, Any]  # tensors, or arrays of bytes

TYPES = {
    "BOOL": torch.bool,
    "UINT8": torch.uint8,
    "INT32": torch.int32,
    "INT64": torch.int64,
    "FP16": torch.float16,
    "BF16": torch.bfloat16,
    "FP32": torch.float32,
    "FP64": torch.float64,
}
ONE = torch.ones(1, 1)
NO_CARDS = {"CUDA_VISIBLE_DEVICES": ""}
# Full batches form, or nothing runs for a second.
BATCH_OF_4 = "dynamic_batching { preferred_batch_size: 4 max_queue_delay_microseconds: 1000000 }"
# A name is never used twice, so that a model's lines can be found in a shared log.
_NAMES = (f"m{number}" for number in itertools.count())
# Servers and their repositories, by whether they see cards. Each has to import torch, so all the
# modules share them.
_SERVERS: dict[bool, tuple[harness.Server, Path]] = {}


def declare(
    inputs: str, outputs: str, more: str = "", kind: str = "FP32", dims: str = "-1", batch: int = 8
) -> str:
    """Writes a config. A tensor is NAME, or NAME:TYPE, or NAME:TYPE:DIMS."""
    lines = [f"max_batch_size: {batch}" if batch else "", more]
    for side, tensors in (("input", inputs), ("output", outputs)):
        for tensor in tensors.split():
            parts = tensor.split(":")
            name, own_kind, own_dims = [*parts, *(kind, dims)[len(parts) - 1 :]]
            lines.append(
                f'{side} {{ name: "{name}" data_type: TYPE_{own_kind} dims: [{own_dims}] }}'
            )
    return "\n".join(lines)


def parameters(**values: str) -> str:
    return "\n".join(
        f'parameters {{ key: "{key}" value {{ string_value: {json.dumps(value)} }} }}'
        for key, value in values.items()
    )


def python_runtime(**values: str) -> str:
    """Writes the config of saved.MODULE, with values as its parameters."""
    more = 'backend: "pytorch"\nruntime: "model.py"\n' + parameters(**values)
    return declare("y x", "OUT SETTINGS", more)


def close(got: object, want: object) -> None:
    torch.testing.assert_close(got, want, atol=1e-4, rtol=1e-4)


def rows(**bounds: int) -> list[dict[int, Dim]]:
    return [{0: Dim("rows", **bounds)}]


def sentences(count: int, length: int) -> dict[str, torch.Tensor]:
    return {"tokens": torch.randint(50, (count, length)), "mask": torch.rand(count, length) < 0.9}


_RESNET_CONFIG = declare("image:FP32:3,32,32", "OUTPUT__0:FP32:10")
# Each gives the arguments of Rig.add.
RESNET_FORMS: dict[str, Callable[[saved.ResNet, torch.Tensor], tuple[Any, ...]]] = {
    "scripted": lambda net, x: (saved.scripted(net), _RESNET_CONFIG),
    "frozen": lambda net, x: (saved.scripted(net, freeze=True), _RESNET_CONFIG),
    "traced": lambda net, x: (saved.traced(net, x), _RESNET_CONFIG),
    "exported": lambda net, x: (
        saved.exported(net, x, dynamic_shapes=rows(max=8)),
        None,
        "model.pt2",
    ),
}


class Rig:
    """A running server that models are added to."""

    def __init__(self, server: harness.Server, repository: Path) -> None:
        self.server, self.repository = server, repository
        self.client = grpcclient.InferenceServerClient(server.grpc)
        self.loaded: list[str] = []

    def write(
        self, content: bytes, config: str | None = None, file: str = "model.pt", name: str = ""
    ) -> str:
        name = name or next(_NAMES)
        (self.repository / name / "1").mkdir(parents=True, exist_ok=True)
        (self.repository / name / "1" / file).write_bytes(content)
        if config is not None:
            (self.repository / name / "config.pbtxt").write_text(config)
        return name

    def load(self, name: str) -> str:
        self.client.load_model(name, client_timeout=180)
        self.loaded.append(name)
        return name

    def add(self, *args: Any, **options: Any) -> str:
        return self.load(self.write(*args, **options))

    def refusal(self, *args: Any, **options: Any) -> str:
        with pytest.raises(InferenceServerException) as caught:
            self.add(*args, **options)
        message: str = caught.value.message()
        assert "Traceback" not in message, message
        return message

    def config(self, name: str) -> Any:
        return self.client.get_model_config(name, as_json=True)["config"]

    def infer(self, name: str, inputs: Inputs, **options: Any) -> dict[str, Any]:
        tensors = []
        for key, value in inputs.items():
            if isinstance(value, np.ndarray):
                tensor = grpcclient.InferInput(key, value.shape, "BYTES").set_data_from_numpy(value)
            else:
                kind = next(kind for kind, dtype in TYPES.items() if dtype == value.dtype)
                tensor = grpcclient.InferInput(key, list(value.shape), kind)
                tensor._raw_content = value.flatten().view(torch.uint8).numpy().tobytes()
            tensors.append(tensor)
        result = self.client.infer(name, tensors, client_timeout=120, **options)
        response = result.get_response()
        return {
            output.name: result.as_numpy(output.name)
            if output.datatype == "BYTES"
            else torch.frombuffer(bytearray(raw), dtype=TYPES[output.datatype]).view(
                tuple(output.shape)
            )
            for output, raw in zip(response.outputs, response.raw_output_contents, strict=True)
        }

    def outcome(self, name: str, inputs: Inputs) -> Any:
        try:
            return self.infer(name, inputs)
        except InferenceServerException as error:
            return error

    def rejection(self, name: str, inputs: Inputs, status: str = "INVALID_ARGUMENT") -> str:
        error = self.outcome(name, inputs)
        assert isinstance(error, InferenceServerException), error
        assert status in error.status(), error
        return str(error.message())

    def together(self, name: str, requests: Sequence[Inputs]) -> list[Any]:
        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(lambda inputs: self.outcome(name, inputs), requests))

    def log(self, name: str) -> str:
        lines = self.server.log().splitlines()
        return "\n".join(line for line in lines if re.search(rf"\bmodel={name}\b", line))

    def mappings(self, size: int) -> dict[int, dict[str, int]]:
        """Returns the fields of each mapping of a snapshot of at least size, by process."""
        found = {}
        for pid in harness.descendants(self.server.process.pid):
            try:
                text = Path(f"/proc/{pid}/smaps").read_text()
            except OSError:  # it has ended
                continue
            for mapping in re.split(r"\n(?=[0-9a-f]+-)", text):
                fields = {k: int(v) << 10 for k, v in re.findall(r"(\w+): +(\d+) kB", mapping)}
                if "/snapshots/" in mapping.partition("\n")[0] and fields["Size"] >= size:
                    found[pid] = fields
        return found


@pytest.fixture
def rig(
    serve_session: Callable[..., harness.Server],
    tmp_path_factory: pytest.TempPathFactory,
    request: pytest.FixtureRequest,
) -> Iterator[Rig]:
    has_cards = request.node.get_closest_marker("gpu") is not None
    if has_cards not in _SERVERS:
        repository = tmp_path_factory.mktemp("models")
        flags = (python_probe.OWN_PYTHON, "--model-control-mode=explicit")
        server = serve_session(repository, *flags, env=None if has_cards else NO_CARDS)
        _SERVERS[has_cards] = server, repository
    rig = Rig(*_SERVERS[has_cards])
    logged = len(rig.server.log())
    torch.manual_seed(0)
    with rig.client, torch.no_grad():
        yield rig
        print(rig.server.log()[logged:])  # pytest shows this only when the test fails
        while rig.loaded:
            rig.client.unload_model(rig.loaded.pop())
