"""The sharing of one socket among threads, with a peer that answers out of order."""

import json
import random
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

from neso._link import Link

THREADS, CALLS = 8, 100


def answer_shuffled(peer, rng):
    with peer.makefile("rb") as frames:
        for _ in range(CALLS):
            replies = []
            for _ in range(THREADS):
                size, _ = struct.unpack("<II", frames.read(8))
                call = json.loads(frames.read(size + -size % 8)[:size])
                body = json.dumps({"id": call["id"], "result": call["args"]}).encode()
                replies.append(struct.pack("<II", len(body), 7) + body + bytes(-len(body) % 8))
            rng.shuffle(replies)
            pending = b"".join(replies)
            while pending:
                cut = rng.choice([3, 50, 200_000])
                peer.sendall(pending[:cut])
                pending = pending[cut:]


def test_each_caller_gets_its_own_return():
    ours, peer = socket.socketpair()
    link = Link(ours)

    def call_many(thread):
        sent = [
            [thread, call, "x" * (150_000 if call == thread else call)] for call in range(CALLS)
        ]
        returned = []
        for args in sent:
            returned.append(link.call("echo", args))
            link.poll()
        return returned == sent

    with ours, peer, ThreadPoolExecutor(THREADS) as pool:
        threading.Thread(target=answer_shuffled, args=(peer, random.Random(0)), daemon=True).start()
        assert all(pool.map(call_many, range(THREADS)))
