"""Models that say which one answered, and steady callers for them."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import tritonclient.grpc as grpcclient
from onnx import helper
from tritonclient.utils import InferenceServerException

from e2e import harness, models

# Bounds a test's traffic even if the test hangs.
MAX_REQUESTS = 200_000


def marked(mark: int, megabytes: float = 0.01) -> onnx.ModelProto:
    """OUTPUT0 = mark, read from the last row of weights of the given size."""
    table = np.full(int(megabytes * 2**20) // 4, mark, np.float32)
    return models.build(
        [helper.make_node("Gather", ["table", "INPUT0"], ["OUTPUT0"])],
        [models.value("INPUT0", "INT64", (-1, 1))],
        [models.value("OUTPUT0", "FP32", (-1, 1))],
        {"table": table},
    )


def ask(client: grpcclient.InferenceServerClient, model: str) -> int | str:
    """Returns the mark of the model that answered, or the error's message."""
    last = grpcclient.InferInput("INPUT0", [1, 1], "INT64").set_data_from_numpy(np.array([[-1]]))
    try:
        return int(client.infer(model, [last], client_timeout=60).as_numpy("OUTPUT0").item())
    except InferenceServerException as error:
        return str(error.message())


def index(client: grpcclient.InferenceServerClient) -> dict[str, str]:
    """Returns the repository index as {"NAME/VERSION": "STATE REASON"}."""
    rows = client.get_model_repository_index().models
    return {f"{row.name}/{row.version}": f"{row.state} {row.reason}".strip() for row in rows}


@contextmanager
def steady(server: harness.Server, model: str, callers: int = 2) -> Iterator[Counter[int | str]]:
    """Asks a model without pause during the block. Afterwards the counter has the outcomes."""
    stop = threading.Event()
    outcomes: list[int | str] = []

    def call() -> None:
        with grpcclient.InferenceServerClient(server.grpc) as client:
            while not stop.wait(0.001) and len(outcomes) < MAX_REQUESTS:
                outcomes.append(ask(client, model))

    threads = [threading.Thread(target=call) for _ in range(callers)]
    for thread in threads:
        thread.start()
    counted: Counter[int | str] = Counter()
    try:
        harness.wait_until(lambda: outcomes, "the first answer", timeout=60)
        yield counted
    finally:
        stop.set()
        for thread in threads:
            thread.join()
        counted.update(outcomes)
