"""A model's life cycle, run by neso.testing."""

import textwrap
from contextlib import ExitStack

import numpy as np
import pytest

import triton_python_backend_utils as pb
from neso.testing import Model

DECOUPLED = {"model_transaction_policy": {"decoupled": True}}
X = {"x": np.array([1, 2])}

PRELUDE = """
import asyncio, threading
import numpy as np
import triton_python_backend_utils as pb

def answer(y):
    return pb.InferenceResponse([pb.Tensor("y", np.asarray(y)), pb.Tensor("extra", np.zeros(1))])

def call(model, request):
    return pb.InferenceRequest(model_name=model, inputs=request.inputs(), requested_output_names=[])

class TritonPythonModel:
"""


@pytest.fixture
def load(tmp_path):
    def write_and_load(methods, **options):
        (tmp_path / "m/3").mkdir(parents=True, exist_ok=True)
        (tmp_path / "m/config.pbtxt").write_text('output { name: "y" data_type: TYPE_INT64 }')
        body = textwrap.indent(textwrap.dedent(methods), "    ")
        (tmp_path / "m/3/model.py").write_text(PRELUDE + body)
        return models.enter_context(Model(tmp_path / "m", **options))

    with ExitStack() as models:
        yield write_and_load


def test_life_cycle(load, tmp_path, capsys):
    model = load("""
    @staticmethod
    def auto_complete_config(config):
        config.set_max_batch_size(4)
        return config

    def initialize(self, args):
        self.args, self.folder = args, pb.get_model_dir()
        self.gauge = pb.MetricFamily("g", "", pb.MetricFamily.GAUGE).Metric()

    def execute(self, requests):
        x = requests.pop().inputs()[0].as_numpy()
        x *= 2
        self.gauge.set(5)
        self.gauge.increment(-1)
        return [answer(x)]

    def finalize(self):
        pb.Logger.log("bye", pb.Logger.WARNING)
    """)
    assert {name: y.tolist() for name, y in model.infer(X).items()} == {"y": [2, 4]}
    assert X["x"].tolist() == [1, 2]
    assert model.config["max_batch_size"] == 4
    assert model.instance.args["model_version"] == "3"
    assert model.instance.folder == str(tmp_path / "m/3")
    assert model.instance.gauge.value() == 4
    model.close()
    assert capsys.readouterr().err == "warning: bye\n"


def test_each_model_imports_its_own_modules_and_caches_none(load, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.dont_write_bytecode", False)
    (tmp_path / "m/3/lib").mkdir(parents=True)
    for value in (1, 2):
        (tmp_path / "m/3/lib/constants.py").write_text(f"VALUE = {value}")
        with load("from lib.constants import VALUE\ndef execute(self, _): pass") as model:
            assert value == model.instance.VALUE
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("return []", r"InferenceRequest\(s\) size is:1, and InferenceResponse\(s\) size is:0"),
        ("return answer(1)", "Expected a list in the execute return"),
        ("return [1]", "Expected an 'InferenceResponse' object"),
        ("return [None]", "dropped a request without answering it"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("import absent", "No module named 'absent'. Add .* to a requirements.txt"),
        ("requests[0].set_release_flags(2)", "iterative_sequence: true"),
        ("pb.Tensor('', None)", r'last\):\n  File ".*model.py", line \d+, in execute\n.*pb.Tensor'),
    ],
)
def test_a_faulty_execute(load, kind, statement, message):
    model = load(f"{kind} execute(self, requests): {statement}")
    with pytest.raises(pb.TritonModelException, match=message) as failure:
        model.infer(X)
    assert "neso/_" not in str(failure.value)


def test_a_model_needs_execute(load):
    with pytest.raises(pb.TritonModelException, match="does not implement `execute`"):
        load("pass")


def test_a_decoupled_model_returns_nothing(load):
    model = load("def execute(self, requests): return [answer(1)]", config=DECOUPLED)
    with pytest.raises(pb.TritonModelException, match="must return None"):
        model.stream(X)


@pytest.mark.parametrize(
    ("config", "sends", "message"),
    [
        (DECOUPLED, "(answer(1), 2),", "Unsupported flag"),
        (DECOUPLED, "(None, 0),", "must be provided when the response flags is set to zero"),
        (DECOUPLED, "(None, 1), (answer(1), 0)", "has been closed"),
        ({}, "(answer(1), 0), (answer(1), 1)", "cannot send more than one response"),
        ({}, "(None, 1),", "cannot send complete final before sending a response"),
        ({}, "(answer(1), 0), (None, 1), (None, 1)", "has been closed"),
    ],
)
def test_misuse_of_a_sender(load, config, sends, message):
    methods = f"""
    def execute(self, requests):
        try:
            for send in ({sends}):
                requests[0].get_response_sender().send(*send)
        except pb.TritonModelException as error:
            self.refusal = str(error)
    """
    model = load(methods, config=config)
    model.execute([pb.InferenceRequest(model_name="m", inputs=[], requested_output_names=[])])
    assert message in model.instance.refusal


def test_a_batch_may_mix_senders_and_returns(load):
    model = load("""
    def execute(self, requests):
        late = requests[0].get_response_sender()
        threading.Timer(0.01, late.send, [answer(int(requests[0].request_id()))]).start()
        return [None, pb.InferenceResponse(error=pb.TritonError("no", pb.TritonError.UNSUPPORTED))]
    """)
    request = pb.InferenceRequest("7", model_name="m", inputs=[], requested_output_names=[])
    (first,), (second,) = model.execute([request, request])
    assert pb.get_output_tensor_by_name(first, "y").as_numpy() == 7
    assert second.error().code() == pb.TritonError.UNSUPPORTED


def test_a_request_that_is_kept_unanswered_times_out(load):
    model = load("def execute(self, requests): self.kept = requests", timeout=0.01)
    with pytest.raises(TimeoutError, match="no final response"):
        model.infer(X)
    assert model.instance.kept[0].is_cancelled()


def test_stubs(load):
    methods = """
    async def execute(self, requests):
        (request,), sender = requests, requests[0].get_response_sender()
        sender.send(await call("sum", request).async_exec())
        for response in call("each", request).exec(decoupled=True):
            sender.send(response)
        missing = call("missing", request).exec().error()
        sender.send(answer([missing.code() == pb.TritonError.NOT_FOUND, pb.is_model_ready("sum")]))
    """
    stubs = {
        "sum": lambda inputs: {"y": inputs["x"].sum()},
        "each": lambda inputs: ({"y": x} for x in inputs["x"]),
    }
    outputs = load(methods, config=DECOUPLED, models=stubs).stream(X)
    assert [output["y"].tolist() for output in outputs] == [3, 1, 2, [True, True]]


@pytest.mark.parametrize(
    ("kind", "buckets", "operation", "value", "message"),
    [
        ("COUNTER", None, "set", 1, "a COUNTER does not support it"),
        ("COUNTER", None, "increment", -1, "cannot go down"),
        ("GAUGE", None, "set", np.nan, "not a finite number"),
        ("GAUGE", [1], "set", 1, "Unexpected buckets"),
        ("HISTOGRAM", None, "observe", 1, "Missing required buckets"),
        ("HISTOGRAM", [1], "increment", 1, "a HISTOGRAM does not support it"),
    ],
)
def test_misuse_of_a_metric(kind, buckets, operation, value, message):
    family = pb.MetricFamily("f", "", getattr(pb.MetricFamily, kind))
    with pytest.raises(pb.TritonModelException, match=message):
        getattr(family.Metric(buckets=buckets), operation)(value)
