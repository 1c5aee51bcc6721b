"""Goodput, memory and health checks at ten times a model's capacity."""

import asyncio
import json
import random
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from functools import partial

import grpc
from tritonclient.grpc import service_pb2

from bench import host, store
from bench.compare import BenchError, Result, Row, Run, summarize, summarize_memory
from bench.workload import MODEL_INFER
from e2e import harness, models

OVERLOAD, TARGET = 10, 0.85
# The model takes about a millisecond a step.
STEPS, PATIENCE = 20, 0.25
MEMORY_TARGET = 100e6
BUDGET = 64_000_000
ONE_THREAD = """
instance_group { count: 1 kind: KIND_CPU }
parameters { key: "intra_op_thread_count" value { string_value: "1" } }
"""
# A batch of the slow model costs no more than one row, so two callers would not find its peak.
UNBATCHED = """
input { name: "INPUT0" data_type: TYPE_INT64 dims: [-1, 1] }
output { name: "OUTPUT0" data_type: TYPE_INT64 dims: [-1, 1] }
"""
INPUT = {"name": "INPUT0", "datatype": "INT64", "shape": [1, 1]}

# Makes one request, and returns whether the right answer came within PATIENCE.
Call = Callable[[], Awaitable[bool]]
Client = Callable[[harness.Server], AbstractAsyncContextManager[Call]]


@asynccontextmanager
async def hanging_up(server: harness.Server) -> AsyncIterator[Call]:
    """HTTP callers, whose patience the server is not told."""
    address, port = server.http.rsplit(":", 1)
    body = json.dumps({"inputs": [{**INPUT, "data": [STEPS]}]})
    head = f"POST /v2/models/m/infer HTTP/1.1\r\nHost: {address}\r\nContent-Length: {len(body)}"

    async def call() -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                reader, writer = await asyncio.open_connection(address, int(port))
                try:
                    writer.write(f"{head}\r\n\r\n{body}".encode())
                    return f'"data":[{STEPS}]'.encode() in await reader.readuntil(b"}")
                finally:
                    writer.close()
        return False

    yield call


@asynccontextmanager
async def with_deadlines(server: harness.Server) -> AsyncIterator[Call]:
    steps = STEPS.to_bytes(8, "little")
    request = service_pb2.ModelInferRequest(
        model_name="m", inputs=[INPUT], raw_input_contents=[steps]
    ).SerializeToString()
    async with grpc.aio.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        infer = channel.unary_unary(MODEL_INFER)

        async def call() -> bool:
            with suppress(grpc.aio.AioRpcError):
                return bool((await infer(request, timeout=PATIENCE)).endswith(steps))
            return False

        yield call


async def capacity(call: Call, seconds: float) -> float:
    """Two callers keep the model busy, and neither waits long."""
    began = time.monotonic()

    async def caller() -> int:
        good = 0
        while time.monotonic() - began < seconds:
            good += await call()
        return good

    return sum(await asyncio.gather(caller(), caller())) / (time.monotonic() - began)


async def goodput(call: Call, rate: float, seconds: float) -> float:
    """Counts the timely answers that arrive while the load is on, after it has built up."""
    began, good, due = time.monotonic(), 0, 0.0
    arrivals = random.Random(0)

    async def caller() -> None:
        nonlocal good
        if await call() and PATIENCE <= time.monotonic() - began < PATIENCE + seconds:
            good += 1

    async with asyncio.TaskGroup() as callers:
        while (due := due + arrivals.expovariate(rate)) < PATIENCE + seconds:
            if (early := began + due - time.monotonic()) > 0:
                await asyncio.sleep(early)
            callers.create_task(caller())
        if time.monotonic() - began > 1.1 * (PATIENCE + seconds):
            raise BenchError(f"could not send {rate:.0f} requests a second")
    return good / seconds


@contextmanager
def probed(server: harness.Server) -> Iterator[list[float]]:
    """Yields the times of health checks, each on a new connection. One that fails is infinite."""
    times: list[float] = []
    stop = threading.Event()

    def probe() -> None:
        while not stop.wait(0.1):
            began = time.monotonic()
            try:
                harness.urlopen(f"http://{server.http}/v2/health/ready", timeout=5).close()
                times.append(time.monotonic() - began)
            except OSError:
                times.append(float("inf"))

    prober = threading.Thread(target=probe)
    prober.start()
    try:
        yield times
    finally:
        stop.set()
        prober.join()


def side_effects(label: str, probes: list[float], growth: int, most: float) -> list[Result]:
    slowest = max(probes)
    met = "yes" if slowest <= 1 else "no"
    return [
        summarize_memory(f"{label}, memory gained", growth, most),
        Result(f"{label}, slowest health check", f"{slowest * 1e3:.0f} ms", "", "", "1 s", met),
    ]


def impatient(run: Run, client: Client, who: str) -> list[Result]:
    repository = run.scratch / "models"
    models.write(repository, "m", models.slow(), UNBATCHED + ONE_THREAD)

    async def measure(server: harness.Server) -> list[Result]:
        async with client(server) as call:
            await capacity(call, 1)
            before, pairs = server.resident_bytes(), []
            with probed(server) as probes:
                for _ in range(run.rounds):
                    if not (peak := await capacity(call, 1)):
                        raise BenchError("no answer came in time, even without overload")
                    pairs.append((await goodput(call, OVERLOAD * peak, run.seconds), peak))
        rows = server.metric("nv_inference_count", model="m")
        if rows > server.metric("nv_inference_exec_count", model="m"):
            raise BenchError("requests were batched, so the capacity was understated")
        growth = host.peak_resident_bytes(server.process.pid) - before
        label = f"{OVERLOAD}x capacity, {who}"
        return [
            summarize(f"{label}, goodput", "at capacity", TARGET, pairs),
            *side_effects(label, probes, growth, MEMORY_TARGET),
        ]

    with store.serve(run, repository, store.bake(run, repository)) as server:
        return asyncio.run(measure(server))


def patient(run: Run) -> list[Result]:
    """Callers with 512 KiB each that never give up, so that only the budget bounds the queue."""
    repository = run.scratch / "models"
    models.write(repository, "m", models.mid(), "max_batch_size: 256" + ONE_THREAD)
    budget = f"--request-memory-budget={BUDGET}"

    def answers(server: harness.Server, seconds: int, load: str) -> float:
        flags = "-m", "m", "-b", "256", "-u", server.http, f"--duration={seconds}s", "--json", load
        done = harness.run(run.binary, run.scratch, "perf", *flags)
        if done.returncode != 0:
            raise BenchError(f"neso perf failed:\n{done.stderr[-4000:]}")
        return float(json.loads(done.stdout)["results"][0]["throughput"]) / 256

    with store.serve(run, repository, store.bake(run, repository), budget) as server:
        peak = answers(server, run.seconds, "--concurrency-range=2")
        before = server.resident_bytes()
        with probed(server) as probes:
            got = answers(server, 5 * run.seconds, f"--request-rate-range={OVERLOAD * peak:.0f}")
        if not server.metric("neso_limit_refusals_total", limit="request-memory-budget"):
            raise BenchError("the budget was never reached")
        growth = host.peak_resident_bytes(server.process.pid) - before
    label = f"{OVERLOAD}x capacity, no deadlines, a {BUDGET / 1e6:.0f} MB budget"
    sides = f"{got:.1f}/s", f"{peak:.1f}/s, at capacity", f"{got / peak:.2f}x as fast"
    met = "yes" if got >= TARGET * peak else "no"
    return [
        Result(f"{label}, goodput", *sides, f"at least {TARGET}x", met),
        # The collector lets the heap reach twice what is in use.
        *side_effects(label, probes, growth, 2.5 * BUDGET),
    ]


ROWS: dict[str, Row] = {
    "overload-http": partial(impatient, client=hanging_up, who="HTTP callers that hang up"),
    "overload-grpc": partial(impatient, client=with_deadlines, who="gRPC deadlines"),
    "overload-memory": patient,
}
