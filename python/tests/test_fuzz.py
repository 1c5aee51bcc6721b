"""Seeded random inputs for what the Python package parses."""

import json
import random
import socket
import struct
from contextlib import suppress

import numpy as np
import pytest

from neso import _pbtxt
from neso._codec import Codec
from neso._datatypes import NAMES, STORAGE, deserialize_bytes_tensor
from neso._link import Link
from neso.frameworks import llm_sampling
from neso.frameworks._base import BadRequestError

ROUNDS = 1000


def mutate(rng, data, words=()):
    """Makes a few small edits to a str or to bytes."""
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        piece = rng.choice([data[:0], data[other : other + 4], *words])
        data = data[:at] + piece + data[at + rng.choice([0, 1, len(piece)]) :]
    return data


def padded(data):
    return data + bytes(-len(data) % 8)


def random_message(rng):
    """Writes a message as docs/workers.md describes one."""
    described, contents = [], []
    for i in range(rng.randrange(4)):
        kind, shape = rng.choice(list(NAMES)), [rng.randrange(4) for _ in range(rng.randrange(4))]
        count = int(np.prod(shape))
        if NAMES[kind] == "BYTES":
            strings = [rng.randbytes(rng.randrange(6)) for _ in range(count)]
            contents.append(b"".join(struct.pack("<I", len(s)) + s for s in strings))
        else:
            contents.append(rng.randbytes(count * STORAGE[kind].itemsize))
        described.append({"name": f'é"\n{i}', "type": NAMES[kind], "shape": shape})
    layout = json.dumps({"tensors": described, "outputs": ["y"]}).encode()
    extras = rng.choice([b"", b'{"id": "%d"}' % rng.randrange(10**6)])
    head = struct.pack("<QIIII", 7, 1, len(layout), len(extras), len(described))
    head += b"".join(struct.pack("<QQ", len(data), 0) for data in contents)
    return padded(head + layout + extras) + b"".join(map(padded, contents)), described, contents


@pytest.fixture
def ends():
    ours, peer = socket.socketpair()
    with ours, peer:
        yield Link(ours), peer


def test_messages_are_read_whole_and_written_back(ends):
    rng, codec = random.Random(0), Codec(ends[0])
    for _ in range(ROUNDS):
        message, described, contents = random_message(rng)
        for _ in range(2):
            number, final, tensors, outputs, _, end = codec.decode(bytearray(8) + message, 8)
            assert (number, final, outputs, end) == (7, True, ("y",), 8 + len(message))
            assert [(t.name(), list(t.shape())) for t in tensors] == [
                (t["name"], t["shape"]) for t in described
            ]
            assert [t._data.tobytes() for t in tensors] == contents
            message = codec.encode(number, final, tensors, outputs, b"")


def test_a_damaged_message_gives_no_view_beyond_it(ends):
    rng, codec = random.Random(0), Codec(ends[0])
    for _ in range(ROUNDS):
        body = bytearray(mutate(rng, random_message(rng)[0], [b"\xff", b"-", b"9"]))
        tensors = []
        with suppress(Exception):  # on which the link ends the worker
            tensors = codec.decode(body, 0)[2]
        start = np.frombuffer(body, np.uint8).ctypes.data
        for data in (t._data for t in tensors if t._data.size):
            assert start <= data.ctypes.data <= start + len(body) - data.nbytes


def test_frames_do_not_depend_on_how_they_are_cut(ends):
    (link, peer), rng, got = ends, random.Random(0), []
    link.handlers = {kind: lambda body, kind=kind: got.append((kind, body)) for kind in (1, 2)}
    sent = [(rng.randint(1, 2), rng.randbytes(rng.randrange(40))) for _ in range(ROUNDS)]
    stream = b"".join(padded(struct.pack("<II", len(body), kind) + body) for kind, body in sent)
    while stream:
        size = rng.randint(1, 60)
        peer.sendall(stream[:size])
        stream = stream[size:]
        link.poll()
    assert got == sent


def test_strings_are_read_exactly_or_refused():
    rng = random.Random(0)
    for _ in range(ROUNDS):
        data = mutate(rng, b"\2\0\0\0ab\0\0\0\0\1\0\0\0\0", [b"\0", b"\3", b"\xff"])
        with suppress(ValueError, struct.error):
            strings = deserialize_bytes_tensor(data)
            assert b"".join(struct.pack("<I", len(s)) + s for s in strings) == data


@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")
def test_a_config_is_read_or_refused():
    rng, read = random.Random(0), 0
    config = """name: "a" 'b' # c
        input [ { name: "x" data_type: TYPE_FP32 dims: [ -1, 0x10 ] optional: true } ]
        parameters < key: "k" value { string_value: "\\n" } > weight: 1.5e3"""
    for _ in range(ROUNDS):
        with suppress(ValueError):
            read += isinstance(_pbtxt.parse(mutate(rng, config, "{}[]<>\"'\\:-0 ")), dict)
    assert 0 < read < ROUNDS


def test_sampling_parameters_are_refused_or_read_the_same_again():
    rng, read = random.Random(0), 0
    values = [None, True, 0, -1, 2.0, 1e400, 10**400, "1", "NaN", "[1]", "\ud800", "\x1b", [], {}]
    values += [[1, "2"], ["a"], {"7": -100}, {"json": "{}"}, {"choice": "[]"}, {"json_object": 0}]
    keys = sorted(llm_sampling.KEYS | {"guided_decoding", "use_beam_search", "stream"})
    for _ in range(ROUNDS):
        text = json.dumps({rng.choice(keys): rng.choice(values) for _ in range(rng.randint(1, 2))})
        text = rng.choice([text, mutate(rng, text, '{}[]"\\:-0e')])
        try:
            given = llm_sampling.read_object("parameters", text)
            sampling = llm_sampling.read_sampling(given, llm_sampling.KEYS)
        except BadRequestError as refusal:
            assert str(refusal).isprintable()  # noqa: PT017
            continue
        read += 1
        again = json.loads(json.dumps(sampling, allow_nan=False))
        assert llm_sampling.read_sampling(again, llm_sampling.KEYS) == sampling
    assert 0 < read < ROUNDS
