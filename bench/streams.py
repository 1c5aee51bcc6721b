"""Reads streamed answers on one thread, and parses nothing until the last has ended."""

import bisect
import itertools
import json
import selectors
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from bench.client import TIMEOUT, post
from bench.compare import BenchError

# Seconds since the requests were sent, and what had come by then.
Received = list[tuple[float, bytes]]
Events = list[tuple[float, Any]]


@dataclass(frozen=True)
class Answer:
    """A completion in which every token is a word, with the seconds until each one came."""

    words: list[str]
    times: list[float]
    prompt_tokens: int
    cached_tokens: int = 0

    @classmethod
    def of(cls, pieces: Sequence[tuple[float, str]], prompt: int, cached: int = 0) -> "Answer":
        timed = [(word, seconds) for seconds, text in pieces for word in text.split()]
        return cls([word for word, _ in timed], [seconds for _, seconds in timed], prompt, cached)


def exchange(address: str, path: str, messages: Sequence[object]) -> list[Events]:
    """Posts the messages at once, and returns each response's lines of JSON or its SSE events."""
    host, port = address.rsplit(":", 1)
    headers = b"\r\nContent-Type: application/json\r\nConnection: close\r\n"
    requests = [post(path, message).replace(b"\r\n", headers, 1) for message in messages]
    with ExitStack() as stack, selectors.DefaultSelector() as waiting:
        received: dict[socket.socket, Received] = {}
        for _ in requests:
            connection = stack.enter_context(socket.create_connection((host, int(port)), TIMEOUT))
            received[connection] = []
            waiting.register(connection, selectors.EVENT_READ, connection)
        start = time.perf_counter()
        for connection, request in zip(received, requests, strict=True):
            connection.sendall(request)
        while waiting.get_map():
            if not (ready := waiting.select(TIMEOUT)):
                raise BenchError(f"{address} sent nothing for {TIMEOUT:g} s")
            for key, _ in ready:
                if data := key.data.recv(1 << 16):
                    received[key.data].append((time.perf_counter() - start, data))
                else:
                    waiting.unregister(key.data)
    return [events(reads) for reads in received.values()]


def events(received: Received) -> Events:
    found, unfinished = [], b""
    for seconds, chunk in _chunks(received):
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        for line in lines:
            if (text := line.removeprefix(b"data: ")).startswith(b"{"):
                event = json.loads(text)
                if "error" in event:
                    raise BenchError(f"the stream failed: {event['error']}")
                found.append((seconds, event))
    return found


def _chunks(received: Received) -> Iterator[tuple[float, bytes]]:
    """Yields the chunks of an HTTP body, each with the time of the read that completed it."""
    raw = b"".join(data for _, data in received)
    ends = list(itertools.accumulate(len(data) for _, data in received))
    head, _, _ = raw.partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 200") or b"chunked" not in head:
        raise BenchError(f"expected a stream, and got {raw[:2000].decode(errors='replace')!r}")
    if not raw.endswith(b"\r\n0\r\n\r\n"):
        raise BenchError(f"the stream broke off after {raw[-500:].decode(errors='replace')!r}")
    at = len(head) + 4
    while size := int(raw[at : (line_end := raw.index(b"\r\n", at))], 16):
        end = line_end + 2 + size
        yield received[bisect.bisect_left(ends, end)][0], raw[end - size : end]
        at = end + 2


def rate(answers: Sequence[Answer]) -> float:
    """Returns all streams' tokens per second, over the time in which all were generating."""
    start, end = max(a.times[0] for a in answers), min(a.times[-1] for a in answers)
    total = 0.0
    for answer in answers:
        times = [seconds for seconds in answer.times if start <= seconds <= end]
        if 2 * len(times) < len(answer.times) or times[0] == times[-1]:
            raise BenchError("the answers did not stream side by side for half their length")
        total += (len(times) - 1) / (times[-1] - times[0])
    return total
