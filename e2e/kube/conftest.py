"""Fixtures that run the chart's container."""

from contextlib import ExitStack

import pytest

from e2e import models, scripted
from e2e.kube import kubelet

# Both are Python models that take `x` and give `y`.
NAP = """
def nap(self, request):
    time.sleep(x_of(request)[0] / 1000)
    return self.echo(request)
"""
TOTAL = """
def echo(self, request):
    totals = vars(self).setdefault("totals", {})
    key = request.correlation_id()
    totals[key] = totals.get(key, 0) + x_of(request)
    return answer(totals[key])
"""


@pytest.fixture(scope="session")
def image(binary, tmp_path_factory):
    return kubelet.Image.assemble(binary, tmp_path_factory.mktemp("image"))


@pytest.fixture(scope="session")
def onnx_models(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    models.write(repository, "identity", models.identity("INT64"))
    return repository


@pytest.fixture(scope="session")
def mixed_models(tmp_path_factory):
    """`identity`, `nap` that sleeps for x ms, and `total` that sums a sequence."""
    repository = tmp_path_factory.mktemp("models")
    models.write(repository, "identity", models.identity("INT64"))
    scripted.write(repository, "nap", NAP)
    sequences = "sequence_batching { max_sequence_idle_microseconds: 20000000 }"
    scripted.write(repository, "total", TOTAL, sequences)
    return repository


@pytest.fixture
def start_pod(image, tmp_path_factory):
    """start_pod(spec, volumes, env=None) returns a kubelet.Pod that lasts for the test."""
    with ExitStack() as running:

        def start(spec, volumes, env=None):
            scratch = tmp_path_factory.mktemp("pod")
            return running.enter_context(kubelet.run(spec, image, scratch, volumes, env))

        yield start
