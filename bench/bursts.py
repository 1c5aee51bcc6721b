"""An open loop of requests in bursts, which `neso perf` does not send."""

import random
import time
from collections.abc import Sequence
from functools import partial

import grpc

from bench.compare import BenchError

METHOD = "/inference.GRPCInferenceService/ModelInfer"
PATIENCE_SECONDS = 60


def schedule(seed: int, rate: float, size: int, seconds: float) -> list[float]:
    """Returns the times of a Poisson process of bursts, of 1 to 2 * size - 1 requests at once."""
    choose, count = random.Random(seed), round(rate * seconds)
    times: list[float] = []
    while len(times) < count:
        times += [choose.uniform(0, seconds)] * choose.randint(1, 2 * size - 1)
    return sorted(times[:count])


def count_timely(address: str, request: bytes, times: Sequence[float], limit: float) -> int:
    """Sends request at each time, and counts the answers that come within limit seconds."""
    timely: list[float] = []

    def note(due: float, call: grpc.Future) -> None:
        if time.monotonic() - due <= limit and call.exception() is None:
            timely.append(due)

    with grpc.insecure_channel(address) as channel:
        grpc.channel_ready_future(channel).result(PATIENCE_SECONDS)
        infer, calls, start = channel.unary_unary(METHOD), [], time.monotonic()
        for at in times:
            if (early := start + at - time.monotonic()) > 0:
                time.sleep(early)
            calls.append(infer.future(request, timeout=PATIENCE_SECONDS))
            calls[-1].add_done_callback(partial(note, start + at))
        for call in calls:
            if call.code() not in (grpc.StatusCode.OK, grpc.StatusCode.UNAVAILABLE):
                raise BenchError(f"a request was neither answered nor shed: {call.details()}")
    return len(timely)
