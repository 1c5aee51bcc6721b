"""An ONNX model, a Python one and a C++ one, and the proof that a server answers for them."""

import shutil
from pathlib import Path

import numpy as np
import tritonclient.http as http

from e2e import cpp_backends, harness, models

_CONFIG = """
backend: "python"
input { name: "INPUT0" data_type: TYPE_FP32 dims: [-1, 16] }
output { name: "OUTPUT0" data_type: TYPE_FP32 dims: [-1, 16] }
"""

_SOURCE = """
import neso
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def initialize(self, args):
        self.scales = neso.snapshot("scales", lambda: np.arange(16, dtype=np.float32))

    def execute(self, requests):
        scaled = [request.inputs()[0].as_numpy() * self.scales for request in requests]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", rows)]) for rows in scaled]
"""


def write(repository: Path) -> Path:
    models.write(repository, "tiny", models.tiny())
    (repository / "scale/1").mkdir(parents=True)
    (repository / "scale/config.pbtxt").write_text(_CONFIG)
    (repository / "scale/1/model.py").write_text(_SOURCE)
    return repository


def check(server: harness.Server, repository: Path) -> None:
    rows = np.random.default_rng(0).random((2, 16), dtype=np.float32)
    expected = {
        "tiny": models.reference(repository / "tiny/1/model.onnx").run(None, {"INPUT0": rows})[0],
        "scale": rows * np.arange(16),
    }
    with http.InferenceServerClient(server.http) as client:
        for name, want in expected.items():
            tensor = http.InferInput("INPUT0", rows.shape, "FP32").set_data_from_numpy(rows)
            got = client.infer(name, [tensor]).as_numpy("OUTPUT0")
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def write_cpp(repository: Path) -> Path:
    """Writes a model that brings its own C++ backend."""
    model = shutil.copytree(cpp_backends.EXAMPLES / "models/identity", repository / "identity")
    shutil.copy(cpp_backends.built() / "identity/libtriton_identity.so", model)
    return repository


def check_cpp(server: harness.Server) -> None:
    rows = np.arange(6, dtype=np.float32).reshape(2, 3)
    with http.InferenceServerClient(server.http) as client:
        tensor = http.InferInput("INPUT0", rows.shape, "FP32").set_data_from_numpy(rows)
        np.testing.assert_array_equal(client.infer("identity", [tensor]).as_numpy("OUTPUT0"), rows)
