"""A small request that asks for all the memory fails alone."""

import math
import resource
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from tritonclient.utils import InferenceServerException

from e2e import models
from e2e.calls import infer
from e2e.harness import workers
from e2e.models import parameter


def outer(datatype, operator, then=None):
    """From [n,1] and [1,n], a result of n squared elements."""
    nodes = [helper.make_node(operator, ["A", "B"], ["T" if then else "Y"])]
    if then:
        nodes.append(helper.make_node(then, ["T"], ["Y"]))
    inputs = [models.value(name, datatype, (-1, -1)) for name in "AB"]
    return models.build(nodes, inputs, [models.value("Y", datatype, (-1, -1))])


def machine_memory(key):
    lines = Path("/proc/meminfo").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(key))


def operands(elements, dtype):
    n = math.isqrt(int(elements))
    return {"A": np.ones((n, 1), dtype), "B": np.ones((1, n), dtype)}


@pytest.mark.parametrize("config", ["", parameter("enable_mem_arena", "0")])
def test_working_memory_that_the_machine_lacks_is_refused(serve, tmp_path, config):
    model = outer("FP32", "Add", "ReduceMax")
    models.write(tmp_path, "outer", model, config + "max_batch_size: 0")
    server = serve(tmp_path)
    assert not workers(server)
    # Should the server not refuse, this fails the allocation with another message.
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    # Just under the whole machine, so that the kernel itself would grant it.
    too_large = operands(0.97 * machine_memory("MemTotal") / 4, np.float32)
    refusal = r"UNAVAILABLE.*'outer' needs more memory.*can spare \d+"
    with pytest.raises(InferenceServerException, match=refusal):
        infer(server, "outer", **too_large)

    assert server.resident_bytes() < 200 << 20
    assert infer(server, "outer", **operands(10e6, np.float32)).as_numpy("Y").item() == 2
