"""When a worker polls for its next frame, and when it just sleeps."""

import pytest

from neso._polling import Poller


class Socket:
    """Has a frame after so many looks, and always for one who sleeps."""

    def __init__(self, looks):
        self.looks = looks
        self.polled = self.slept = False

    def poll(self, timeout=None):
        if timeout is None:
            self.slept = True
            return [1]
        self.polled = True
        self.looks -= 1
        return [1] if self.looks < 0 else []


@pytest.mark.parametrize(
    ("allowed", "batch", "polls"), [("1", 1, True), ("1", 32, False), ("", 1, False)]
)
def test_only_small_batches_are_polled_for(monkeypatch, allowed, batch, polls):
    monkeypatch.setenv("NESO_WORKER_POLLS", allowed)
    socket = Socket(looks=0)
    poller = Poller(socket)
    poller.note_batch(batch)
    poller.wait()
    assert (socket.polled, socket.slept) == (polls, not polls)


def test_slow_traffic_is_polled_for_ever_less(monkeypatch):
    monkeypatch.setenv("NESO_WORKER_POLLS", "1")
    socket = Socket(looks=float("inf"))
    poller = Poller(socket)
    poller.note_batch(1)
    polled = []
    for turn in range(100):
        socket.polled = socket.slept = False
        poller.wait()
        assert socket.slept
        polled += [turn] * socket.polled
    assert polled == [0, 1, 3, 7, 15, 31, 63]
