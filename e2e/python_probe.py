"""A Python model that evaluates what a test sends it, to show a worker from within."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc as grpcclient

OWN_PYTHON = f"--python={sys.executable}"

CONFIG = """
input { name: "CODE" data_type: TYPE_STRING dims: 1 }
output { name: "VALUE" data_type: TYPE_STRING dims: 1 }
"""
SOURCE = """
import json, os, sys, time
from pathlib import Path
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def initialize(self, args):
        self.args = args

    def execute(self, requests):
        (request,) = requests
        value = json.dumps(eval(request.inputs()[0].as_numpy()[0].decode()))
        return [pb_utils.InferenceResponse([pb_utils.Tensor("VALUE", np.array([value], object))])]
"""


def write(
    repository: Path, name: str, source: str = SOURCE, config: str | None = CONFIG, version: int = 1
) -> Path:
    """Writes a model, and returns its folder."""
    model = repository / name
    (model / str(version)).mkdir(parents=True, exist_ok=True)
    (model / str(version) / "model.py").write_text(source)
    if config is not None:
        (model / "config.pbtxt").write_text(config)
    return model


def evaluate(client: grpcclient.InferenceServerClient, model: str, expression: str) -> Any:
    """Returns the value of an expression in the model's execute, by way of JSON."""
    code = grpcclient.InferInput("CODE", [1], "BYTES")
    code.set_data_from_numpy(np.array([expression], object))
    return json.loads(client.infer(model, [code], client_timeout=60).as_numpy("VALUE")[0])
