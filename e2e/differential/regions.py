"""Cases about system shared memory."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tritonclient.grpc as grpcclient
import tritonclient.http as httpclient

from e2e import harness
from e2e.differential.case import Ask, Cases, Refused, each, operands
from e2e.differential.client import Client, Refusal, encoded, text
from e2e.regions import SystemRegion, placed, system_region, wanted

SIZE = 256
VIAS = "grpc http"
MODULES = {"grpc": grpcclient, "http": httpclient}

WithRegion = Callable[[Client, str, SystemRegion], Any]


@contextmanager
def registered(client: Client, via: str) -> Iterator[SystemRegion]:
    with system_region(SIZE) as region:
        refusal = client.call(via, "register_system_shared_memory", "r", region.key, SIZE)
        assert refusal is None, refusal
        try:
            yield region
        finally:
            harness.wait_until(lambda: unregister_all(client, via), "the regions to go")


def unregister_all(client: Client, via: str) -> bool:
    """Triton may keep a region for a moment after it has answered a request that used it."""
    client.call(via, "unregister_system_shared_memory")
    return not client.http.get_system_shared_memory_status()


def both(name: str, use: WithRegion, saying: str | None = None) -> Cases:
    """Returns a case for each protocol, in which the region "r" is registered."""

    def case(via: str) -> Ask | Refused:
        def ask(client: Client) -> Any:
            with registered(client, via) as region:
                return use(client, via, region)

        return ask if saying is None else Refused(ask, saying)

    return each(case, f"shm-{name}", VIAS)


def response(client: Client, via: str, model: str, inputs: list[Any], outputs: list[Any]) -> Any:
    result = client.call(via, "infer", model, inputs, outputs=outputs)
    if isinstance(result, Refusal):
        return result
    message = result.get_response(as_json=True) if via == "grpc" else result.get_response()
    raw = message.pop("raw_output_contents", None)
    for i, output in enumerate(message["outputs"]):
        output["raw"] = raw and raw[i]
    return {**message, "outputs": {output["name"]: output for output in message["outputs"]}}


def mixed(model: str, first: str, second: str) -> WithRegion:
    """A is in the region and B in the message, and likewise the two outputs."""

    def use(client: Client, via: str, region: SystemRegion) -> Any:
        module, (a, b) = MODULES[via], operands(2).values()
        region.write(a, 8)
        inputs = [placed(module, "A", a, "r", 8), *encoded({"B": b}, via.replace("http", "binary"))]
        outputs = [wanted(module, first, "r", 100, 64), module.InferRequestedOutput(second)]
        return [response(client, via, model, inputs, outputs), region.read("u1", [SIZE]).tolist()]

    return use


def strings(client: Client, via: str, region: SystemRegion) -> Any:
    module, words = MODULES[via], text("one", "", b"\xff\x00")
    region.write(words)
    inputs, output = (
        [placed(module, "IN_BYTES", words, "r")],
        wanted(module, "OUT_BYTES", "r", 99, 64),
    )
    return [
        response(client, via, "echo", inputs, [output]),
        region.read(np.object_, [3], 64).tolist(),
    ]


def streamed(client: Client) -> Any:
    with registered(client, "grpc") as region:
        region.write(words := text("alone"))
        results: list[Any] = []
        client.grpc.start_stream(lambda result, error: results.append(result or error))
        client.grpc.async_stream_infer(
            "speaker",
            [placed(grpcclient, "text_input", words, "r")],
            outputs=[wanted(grpcclient, "text_output", "r", 64, 64)],
        )
        client.grpc.stop_stream()
        return [
            *(r.get_response(as_json=True) for r in results),
            region.read(np.object_, [1], 64)[0],
        ]


def misplaced(region: str = "r", size: int = 16, offset: int = 0, room: int = 16) -> WithRegion:
    def use(client: Client, via: str, _: SystemRegion) -> Any:
        given = MODULES[via].InferInput("IN_FP32", [4], "FP32")
        given.set_shared_memory(region, size, offset)
        return response(client, via, "echo", [given], [wanted(MODULES[via], "OUT_FP32", "r", room)])

    return use


def classified(client: Client, via: str, _: SystemRegion) -> Any:
    module = MODULES[via]
    output = wanted(module, "OUT_FP32", "r", 64)
    if via == "grpc":  # tritonclient itself refuses the pair
        output._get_tensor().parameters["classification"].int64_param = 1
    else:
        output._get_tensor()["parameters"]["classification"] = 1
    given = placed(module, "IN_FP32", np.zeros(4, np.float32), "r")
    return response(client, via, "echo", [given], [output])


def status(name: str) -> WithRegion:
    def use(client: Client, via: str, region: SystemRegion) -> Any:
        answer = client.call(via, "get_system_shared_memory_status", name)
        if isinstance(answer, Refusal):
            return answer
        return json.loads(json.dumps(answer).replace(region.key, "KEY"))

    return use


def register(name: str, size: int, suffix: str = "") -> WithRegion:
    return lambda client, via, region: client.call(
        via, "register_system_shared_memory", name, region.key + suffix, size
    )


def unregistered(client: Client, via: str, _: SystemRegion) -> Any:
    return [
        [
            client.call(via, method, name),
            len(client.call("http", "get_system_shared_memory_status")),
        ]
        for method, name in (
            ("unregister_system_shared_memory", "unknown"),
            ("unregister_cuda_shared_memory", "r"),
            ("unregister_cuda_shared_memory", ""),
            ("unregister_system_shared_memory", "r"),
        )
    ]


CASES: Cases = {
    **both("mixed", mixed("addsub", "SUM", "DIFFERENCE")),
    **both("strings", strings),
    "shm-stream": streamed,
    **both("status", status("r")),
    **both("status-of-all", status("")),
    **both("unregister", unregistered),
    **both("status-of-unknown", status("s"), "Unable to find system shared memory region: 's'"),
    **both("name-taken", register("r", 8), "already in manager"),
    **both("past-the-object", register("s", SIZE + 1), "shared memory region"),
    **both("empty", register("s", 0), "shared memory region"),
    **both("no-such-key", register("s", 8, "_missing"), "_missing"),
    **both("unknown-region", misplaced(region="s"), "Unable to find shared memory region: 's'"),
    **both("past-the-region", misplaced(offset=SIZE - 15), "Invalid offset + byte size"),
    **both("input-too-small", misplaced(size=12), "IN_FP32"),
    **both("input-too-large", misplaced(size=20), "IN_FP32"),
    **both("output-too-small", misplaced(room=15), "should be at least 16 bytes"),
    **both("classified", classified, "classification"),
}
