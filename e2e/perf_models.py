"""Python models whose times and answers are known, for Neso and for Triton to serve."""

from pathlib import Path

SLEEP_MS = 20
STALL_MS = 600
STALL_AT = 10
PARTS = 3

_TEMPLATE = """
import time
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    calls = 0

    def execute(self, requests):
        answers = [self.answer(request) for request in requests]
        return None if answers[0] is None else answers

    def answer(self, request):
        self.calls += 1
        x = pb_utils.get_input_tensor_by_name(request, "X").as_numpy()
        echo = lambda: pb_utils.InferenceResponse([pb_utils.Tensor("Y", x)])
        refuse = lambda why: pb_utils.InferenceResponse(error=pb_utils.TritonError(why))
{body}
"""

_TENSORS = """
max_batch_size: 8
input { name: "X" data_type: TYPE_INT32 dims: [2] }
output { name: "Y" data_type: TYPE_INT32 dims: [2] }
"""

# The body of answer(), and the rest of the config.
_MODELS = {
    "sleeper": (f"time.sleep({SLEEP_MS / 1000})\nreturn echo()", ""),
    "staller": (
        f"if self.calls == {STALL_AT}:\n    time.sleep({STALL_MS / 1000})\nreturn echo()",
        "",
    ),
    "picky": (
        "return echo() if (x == [4, 2]).all() else refuse('=not \\x1b[31mfour, two')",
        "",
    ),
    "parts": (
        f"""sender = request.get_response_sender()
for _ in range({PARTS}):
    sender.send(echo())
    time.sleep({SLEEP_MS / 1000})
sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)""",
        "model_transaction_policy { decoupled: true }",
    ),
    # It takes only sequences whose steps are numbered 1, 2 and 3.
    "counter": (
        """self.steps = getattr(self, "steps", {})
key, flags = request.correlation_id(), request.flags()
step = self.steps[key] = 1 if flags & 1 else self.steps[key] + 1
right = x[0, 0] == step and bool(flags & 2) == (step == 3)
return echo() if right else refuse(f"step {step} was {x} with flags {flags}")""",
        "sequence_batching { max_sequence_idle_microseconds: 60000000 "
        "oldest { max_candidate_sequences: 8 } }",
    ),
    "first": ("return echo()", ""),
    "second": (f"time.sleep({SLEEP_MS / 1000})\nreturn echo()", ""),
}

_PIPELINE = """
platform: "ensemble"
ensemble_scheduling { step [
  { model_name: "first" model_version: -1
    input_map { key: "X" value: "X" } output_map { key: "Y" value: "between" } },
  { model_name: "second" model_version: -1
    input_map { key: "X" value: "between" } output_map { key: "Y" value: "Y" } }
] }
"""


def write(repository: Path) -> Path:
    for name, (body, config) in _MODELS.items():
        (repository / name / "1").mkdir(parents=True)
        indented = "\n".join(" " * 8 + line for line in body.splitlines())
        (repository / name / "1/model.py").write_text(_TEMPLATE.format(body=indented))
        (repository / name / "config.pbtxt").write_text(f'backend: "python"{_TENSORS}{config}')
    (repository / "pipeline/1").mkdir(parents=True)
    (repository / "pipeline/config.pbtxt").write_text(_TENSORS + _PIPELINE)
    return repository
