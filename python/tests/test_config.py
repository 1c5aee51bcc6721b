"""What auto_complete_config may change, and the reading of config.pbtxt."""

import json

import numpy as np
import pytest

import triton_python_backend_utils as pb
from neso import _pbtxt

X = {"name": "x", "data_type": "TYPE_FP32", "dims": [4]}


@pytest.fixture
def config():
    fields = {
        "name": "m",
        "max_batch_size": 8,
        "input": [{**X, "optional": False}],
        "output": [{"name": "y", "data_type": "TYPE_INVALID", "dims": []}],
        "sequence_batching": {},
        "model_transaction_policy": {"decoupled": False},
    }
    return pb.ModelConfig(json.dumps(fields))


def test_gaps_are_filled(config):
    config.set_max_batch_size(16)
    config.add_input(X)
    config.add_input({**X, "name": "z", "optional": True})
    config.add_output({**X, "name": "y", "dims": np.array([2])})
    completed = json.loads(str(config))
    assert completed["max_batch_size"] == 16
    assert [tensor["optional"] for tensor in completed["input"]] == [False, True]
    assert pb.get_output_config_by_name(completed, "y") == {**X, "name": "y", "dims": [2]}
    assert pb.get_input_config_by_name(completed, "y") is None


@pytest.mark.parametrize(
    ("method", "args", "message"),
    [
        ("set_max_batch_size", [4], "specified max_batch_size 8"),
        ("set_dynamic_batching", [], "scheduling_choice as 'sequence_batching'"),
        ("add_input", [{**X, "data_type": "TYPE_INT8"}], "expects datatype TYPE_FP32"),
        ("add_input", [{**X, "dims": [5]}], r"expects dims \[5\] but .* dims \[4\]"),
        ("add_input", [{**X, "optional": True}], "expects optional True"),
        ("add_input", [{"name": "x", "dims": [4]}], "input 'x' .* missing 'data_type'"),
        ("add_output", [{**X, "optional": True}], "other than 'name', 'data_type' and 'dims'"),
        ("set_model_transaction_policy", [{"decoupled": True}], "already set to 'False'"),
        ("set_model_transaction_policy", [{"other": True}], "other than 'decoupled'"),
    ],
)
def test_conflicts(config, method, args, message):
    with pytest.raises(ValueError, match=message):
        getattr(config, method)(*args)


def test_config_pbtxt():
    text = """
    name: "a#b" 'c'  # a comment {
    input [{ name: "x", data_type: TYPE_FP32 dims: [-1, 3] }, { name: "z" dims: 1 optional: true }]
    parameters: { key: "k" value: < string_value: "line\\n" > }
    dynamic_batching {}
    """
    assert _pbtxt.parse(text) == {
        "name": "a#bc",
        "input": [
            {"name": "x", "data_type": "TYPE_FP32", "dims": [-1, 3]},
            {"name": "z", "dims": [1], "optional": True},
        ],
        "parameters": {"k": {"string_value": "line\n"}},
        "dynamic_batching": {},
    }
    with pytest.raises(ValueError, match="not closed"):
        _pbtxt.parse("input {")
