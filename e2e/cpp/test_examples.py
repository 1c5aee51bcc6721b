"""The backends in examples/cpp."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import tritonclient.http as httpclient
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

from e2e import cpp_backends, harness
from e2e.cpp.rig import TIMEOUT, parameters, tensor


def test_the_readme_s_session(rig):
    rig.load("identity", "small", "large", "cascade")
    [session] = re.findall(
        r"```console\n(.*?)```", (cpp_backends.EXAMPLES / "README.md").read_text(), re.DOTALL
    )
    lines = session.replace("localhost:8000", rig.server.http).splitlines()
    script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    env = {**os.environ, "no_proxy": "*"}
    answers = subprocess.check_output(["bash", "-c", script], text=True, env=env, timeout=TIMEOUT)
    shown = [json.loads(line) for line in lines if not line.startswith("$ ")]
    assert [json.loads(line) for line in answers.splitlines()] == shown


@pytest.mark.parametrize("length", [0, 3, 40_000])
def test_identity_returns_every_type(rig, length):
    numbers = np.arange(2 * length).reshape(2, length) % 100
    texts = np.array([b"\0\xff" * (n % 3) for n in numbers.flat], object).reshape(2, length)
    arrays = [
        texts if datatype == "STRING" else numbers.astype(triton_to_np_dtype(datatype))
        for datatype in cpp_backends.DATA_TYPES
    ]
    result = rig.infer("every_type", [tensor(f"INPUT{i}", a) for i, a in enumerate(arrays)])
    for i, array in enumerate(arrays):
        np.testing.assert_array_equal(result.as_numpy(f"OUTPUT{i}"), array, strict=True)


def test_an_output_keeps_a_type_that_its_config_does_not_have(rig):
    values = np.float32([[1.5, 2]])
    result = rig.infer("mistyped", [tensor("INPUT0", values)])
    np.testing.assert_array_equal(result.as_numpy("OUTPUT0"), values, strict=True)
    with pytest.raises(InferenceServerException, match=r"FP32.*INT64|INT64.*FP32"):
        rig.infer("mistyped_pipeline", [tensor("IN", values)])


def test_identity_over_http(rig):
    rig.load("identity")
    values = np.arange(1_000_000, dtype=np.float32).reshape(2, -1)
    with closing(httpclient.InferenceServerClient(rig.server.http)) as client:
        result = client.infer("identity", [tensor("INPUT0", values, httpclient)])
    np.testing.assert_array_equal(result.as_numpy("OUTPUT0"), values)


def test_cascade_asks_the_large_model_only_when_unsure(rig):
    rig.load("small", "large", "cascade")

    def classify(n):
        scores = np.float32([[n / 1000, 0.5 if n % 4 == 0 else 0.95], [1, 0]])
        result = rig.infer("cascade", [tensor("INPUT0", scores)])
        np.testing.assert_array_equal(result.as_numpy("OUTPUT0"), scores)
        return parameters(result)["answered_by"]

    def rows(model):
        return rig.client.get_inference_statistics(model).model_stats[0].inference_count

    before = rows("small"), rows("large")
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(classify, range(100))) == ["large", "small", "small", "small"] * 25
    assert (rows("small") - before[0], rows("large") - before[1]) == (200, 50)


def test_cascade_without_its_large_model(rig):
    rig.load("small")
    rig.client.unload_model("large")
    harness.wait_until(lambda: not rig.client.is_model_ready("large"), "the unload")
    with pytest.raises(InferenceServerException, match="large"):
        rig.infer("cascade", [tensor("INPUT0", np.float32([[0.5]]))])
    assert rig.infer("cascade", [tensor("INPUT0", np.float32([[1]]))]).as_numpy("OUTPUT0") == 1


def test_the_examples_in_an_ensemble(rig):
    rig.load("small", "large")
    scores = np.float32([[0.25, 0.75]])
    result = rig.infer("pipeline", [tensor("IN", scores)])
    np.testing.assert_array_equal(result.as_numpy("OUT"), scores)
