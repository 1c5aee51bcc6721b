"""Python models that compute on a card, and a client that needs only NumPy."""

import json
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from e2e.harness import Server, urlopen

PORTS = """
max_batch_size: 8
input { name: "IN" data_type: TYPE_FP32 dims: -1 }
output { name: "OUT" data_type: TYPE_FP32 dims: -1 }
"""
TAKES_DEVICE = 'parameters { key: "FORCE_CPU_ONLY_INPUT_TENSORS" value { string_value: "no" } }'

# It answers 2 * IN + 1 from its own card, and adds a line on each request to the file "trail".
_STEP = """
import ctypes, json, os
import numpy as np
import triton_python_backend_utils as pb_utils

def with_torch(given, card):
    import torch
    torch.cuda.set_device(card)
    return torch.from_dlpack(given).to(card) * 2 + 1

def simulated(given, card):
    from neso import _cuda, _cuda_driver
    driver = ctypes.CDLL("libcuda.so.1")
    driver.simulatedView.restype = ctypes.POINTER(ctypes.c_float)
    shape = tuple(given.shape())
    size = ctypes.c_size_t(4 * int(np.prod(shape)))
    def peek(pointer):
        return np.ctypeslib.as_array(driver.simulatedView(ctypes.c_uint64(pointer), size), shape)
    pointer = ctypes.c_uint64()
    with _cuda_driver._current(card):
        assert driver.cuMemAlloc_v2(ctypes.byref(pointer), size) == 0
    values = given.as_numpy() if given.is_cpu() else peek(given._data.pointer)
    peek(pointer.value)[:] = values * 2 + 1
    return _cuda.view(pointer.value, card, given.triton_dtype(), shape, None).__dlpack__()

class TritonPythonModel:
    def initialize(self, args):
        self.args = args
        self.note(loaded=args["model_instance_name"])

    def note(self, **facts):
        facts.update(model=self.args["model_name"], kind=self.args["model_instance_kind"],
                     card=int(self.args["model_instance_device_id"]), pid=os.getpid())
        with open(TRAIL, "a") as trail:
            trail.write(json.dumps(facts) + "\\n")

    def execute(self, requests):
        return [pb_utils.InferenceResponse([self.answer(r.inputs()[0], r)]) for r in requests]

    def answer(self, given, request):
        self.note(input="host" if given.is_cpu() else given.__dlpack_device__()[1])
        if request.request_id() == "kill " + self.args["model_name"]:
            os._exit(9)
        if self.args["model_instance_kind"] != "GPU":
            return pb_utils.Tensor("OUT", given.as_numpy() * 2 + 1)
        compute = simulated if "SIMULATED_GPUS" in os.environ else with_torch
        made = compute(given, int(self.args["model_instance_device_id"]))
        return pb_utils.Tensor.from_dlpack("OUT", made)
"""


def write_step(repository: Path, name: str, config: str) -> None:
    (repository / name / "1").mkdir(parents=True, exist_ok=True)
    (repository / name / "config.pbtxt").write_text(f'backend: "python"{PORTS}{config}\n')
    trail = repository.parent / "trail"
    (repository / name / "1" / "model.py").write_text(f"TRAIL = {str(trail)!r}{_STEP}")


def write_chain(repository: Path, name: str, *members: str, ports: str = PORTS) -> None:
    """An ensemble whose steps each feed the next."""
    names = ["IN", *(f"after_{i}" for i in range(len(members) - 1)), "OUT"]
    steps = "".join(
        f'step {{ model_name: "{member}" model_version: -1'
        f' input_map {{ key: "IN" value: "{names[i]}" }}'
        f' output_map {{ key: "OUT" value: "{names[i + 1]}" }} }}\n'
        for i, member in enumerate(members)
    )
    (repository / name / "1").mkdir(parents=True)
    config = f'platform: "ensemble"{ports}ensemble_scheduling {{\n{steps}}}\n'
    (repository / name / "config.pbtxt").write_text(config)


def take_trail(repository: Path) -> list[dict[str, Any]]:
    """Returns what the steps have noted since the last call."""
    trail = repository.parent / "trail"
    lines = trail.read_text().splitlines()
    trail.write_text("")
    return [json.loads(line) for line in lines]


def after_steps(values: NDArray[np.float32], steps: int) -> NDArray[np.float32]:
    return (values + 1) * np.float32(2**steps) - 1


class RefusedError(Exception):
    pass


def call(server: Server, path: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    try:
        with urlopen(f"http://{server.http}/v2/{path}", data, timeout=120) as response:
            return json.loads(response.read() or "null")
    except urllib.error.HTTPError as error:
        raise RefusedError(json.load(error)["error"]) from None


def infer(
    server: Server, model: str, values: NDArray[np.float32], request_id: str = ""
) -> NDArray[np.float32]:
    sized = {"binary_data_size": values.nbytes}
    given = {"name": "IN", "datatype": "FP32", "shape": values.shape, "parameters": sized}
    wishes = {"binary_data_output": True}
    head = json.dumps({"id": request_id, "inputs": [given], "parameters": wishes}).encode()
    length = "Inference-Header-Content-Length"
    url = f"http://{server.http}/v2/models/{model}/infer"
    request = urllib.request.Request(url, head + values.tobytes(), {length: str(len(head))})
    try:
        with urlopen(request, timeout=120) as response:
            (output,) = json.loads(response.read(int(response.headers[length])))["outputs"]
            return np.frombuffer(response.read(), np.float32).reshape(output["shape"])
    except urllib.error.HTTPError as error:
        raise RefusedError(json.load(error)["error"]) from None
