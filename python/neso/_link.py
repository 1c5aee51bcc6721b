"""The socket to the server.

It has no thread of its own, as a hand-off would cost more than a small request does.
Whoever waits for something reads, and handles every frame that comes meanwhile.
"""

from __future__ import annotations

import array
import itertools
import json
import os
import select
import socket
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from neso._errors import TritonModelException
from neso._frames import CALL, HEADER, RETURN, frame, to_json
from neso._polling import Poller

_READ_SIZE = 96 << 10  # below the size for which malloc maps fresh pages
_CONTROL_SIZE = 256
# Plain integers: arithmetic on the socket module's enums is slow.
_CLOSE_ON_EXEC = int(socket.MSG_CMSG_CLOEXEC)
_NO_SIGNAL = int(socket.MSG_NOSIGNAL)


class Link:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._forked = False
        # They run on the reading thread, own the body that they get, and must not wait.
        self.handlers: dict[int, Callable[[bytearray], None]] = {RETURN: self._on_return}

        self._reading = threading.Lock()  # guards the next four
        # A thread asleep in recv would also be woken, for nothing, each time the server reads.
        self._readable = select.poll()
        self._readable.register(connection, select.POLLIN)
        self.poller = Poller(self._readable)
        self._unread = bytearray()
        self.descriptors: deque[int] = deque()
        # The threads that wait while another reads: each one's gate, and what it waits for.
        self._followers: dict[threading.Lock, Callable[[], object]] = {}

        self._writing = threading.Lock()
        self._posted: deque[bytes] = deque()

        self._call_numbers = itertools.count(1)
        self._returns: dict[int, dict[str, Any]] = {}

    def disown(self) -> None:
        """Cuts off a forked child, whose frames would mix with its parent's."""
        self._forked = True
        self._socket.close()

    def check_owner(self) -> None:
        if self._forked:
            raise TritonModelException(
                "A forked process cannot reach the server; do this in the model's own process."
            )

    def send(self, frames: bytes) -> None:
        if self._forked:
            self.check_owner()
        with self._writing:
            if self._posted:
                self._write_posted()
            self._write(frames)
        if self._posted:
            self._flush()

    def send_descriptor(self, announcement: bytes, descriptor: int) -> None:
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor]))
        with self._writing:
            sent = self._socket.sendmsg([announcement], [rights], _NO_SIGNAL)
            if sent < len(announcement):
                self._write(announcement[sent:])
        self._flush()

    def post(self, frames: bytes) -> None:
        """Is send for finalizers, which may run in the middle of this thread's own send."""
        if not self._forked:
            self._posted.append(frames)
            self._flush()

    def _flush(self) -> None:
        # Whoever holds the lock looks again after letting it go.
        while self._posted and self._writing.acquire(False):
            try:
                self._write_posted()
            finally:
                self._writing.release()

    def _write_posted(self) -> None:
        while self._posted:
            self._write(self._posted.popleft())

    def _write(self, frames: bytes) -> None:
        try:
            self._socket.sendall(frames, _NO_SIGNAL)
        except ConnectionError:
            leave(0)

    def wait(self, ready: Callable[[], object]) -> None:
        """Returns once ready() is true, which only the handling of a frame may bring about."""
        if self._forked:
            self.check_owner()
        try:
            while not ready():
                if not self._reading.acquire(False):
                    self._follow(ready)
                    continue
                try:
                    while not ready():
                        self.poller.wait()
                        self._read()
                finally:
                    self._reading.release()
        finally:
            if self._followers:
                self._hand_over()

    def poll(self) -> None:
        """Handles the frames that have arrived, unless another thread is seeing to that."""
        if self._forked or not self._reading.acquire(False):
            return
        try:
            while self._readable.poll(0):
                self._read()
        finally:
            self._reading.release()
            self._hand_over()

    def _follow(self, ready: Callable[[], object]) -> None:
        gate = threading.Lock()
        gate.acquire()
        # Listed before looking, so that a reader who leaves after the look finds it.
        self._followers[gate] = ready
        try:
            if self._reading.locked() and not ready():
                gate.acquire()
        finally:
            self._followers.pop(gate, None)

    def _hand_over(self) -> None:
        if not self._reading.locked():
            with suppress(KeyError):
                self._followers.popitem()[0].release()

    def _read(self) -> None:
        try:
            data, control, _, _ = self._socket.recvmsg(_READ_SIZE, _CONTROL_SIZE, _CLOSE_ON_EXEC)
        except ConnectionError:
            leave(0)
        if not data:
            leave(0)
        for _, _, rights in control:
            self.descriptors.extend(array.array("i", rights))

        unread = self._unread
        unread += data
        while len(unread) >= 8:
            size, kind = HEADER.unpack_from(unread)
            end = (size + 15) & -8
            if len(unread) < end:
                break
            body = unread[8 : 8 + size]
            del unread[:end]
            try:
                self.handlers[kind](body)
            except Exception:
                # A frame is lost, and whoever waits for it would wait for ever.
                traceback.print_exc()
                leave(1)

        if self._followers:
            for gate, ready in self._followers.copy().items():
                if ready() and self._followers.pop(gate, None):
                    gate.release()

    def call(self, method: str, args: object) -> Any:
        number = next(self._call_numbers)
        self.send(frame(CALL, to_json({"id": number, "method": method, "args": args})))
        self.wait(lambda: number in self._returns)
        returned = self._returns.pop(number)
        if error := returned.get("error"):
            raise TritonModelException(error["message"])
        return returned.get("result")

    def notify(self, method: str, args: object) -> None:
        self.post(frame(CALL, to_json({"id": 0, "method": method, "args": args})))

    def _on_return(self, body: bytearray) -> None:
        returned = json.loads(body)
        self._returns[returned["id"]] = returned


def leave(status: int) -> NoReturn:
    """Ends the process from any thread, without waiting for those that the model started."""
    flush_output()
    os._exit(status)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):  # the model may have closed or replaced it
            stream.flush()


current: Link | None = None


def connected() -> bool:
    """Says whether this process is a server's worker."""
    return current is not None


def call(method: str, args: object = None) -> Any:
    """Calls the server, from any thread. A failure raises TritonModelException."""
    if current is None:
        raise TritonModelException(f"{method} needs the server, which this process cannot reach.")
    return current.call(method, args)
