"""The shared memory in which large tensors travel.

It goes through libc because the mmap module keeps a descriptor open for each mapping,
and because many builds of Python lack os.memfd_create.
"""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import os
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from neso import _cuda_driver
from neso._cuda import DeviceArray
from neso._cuda_driver import CudaError, SharedMemory
from neso._datatypes import Array
from neso._frames import DEVICE_SEGMENT, FORGET, RELEASE, RETIRE, SEGMENT, U64, U64_PAIR, frame

if TYPE_CHECKING:
    from neso._link import Link

# Kept for reuse, since fresh pages cost more than the copy.
_MAX_IDLE_BYTES = 128 << 20
# The least that a card shares.
_MIN_DEVICE_BYTES = 2 << 20
_MFD_CLOEXEC_AND_SEALING, _F_ADD_SEALS, _F_SEAL_SHRINK = 3, 1033, 2
_MAP_FAILED = ctypes.c_void_p(-1).value

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


def _failure(size: int) -> OSError:
    code = ctypes.get_errno()
    return OSError(code, f"cannot share {size} bytes with the server: {os.strerror(code)}")


class _Segment:
    """A mapping, which lasts as long as the object."""

    address = 0
    device = None

    def __init__(self, number: int, descriptor: int, size: int) -> None:
        access = mmap.PROT_READ | mmap.PROT_WRITE
        address = _libc.mmap(None, size, access, mmap.MAP_SHARED, descriptor, 0)
        if address == _MAP_FAILED:
            raise _failure(size)
        self.number, self.address, self.size = number, address, size

    def __del__(self) -> None:
        if self.address:
            _libc.munmap(self.address, self.size)


class _Lease:
    """The base of every array that views one tensor. Its end gives the segment back."""

    __slots__ = ("__array_interface__", "_forks", "_inbox", "_segment")

    def __init__(self, inbox: Inbox, segment: _Segment | SharedMemory, size: int) -> None:
        self._inbox, self._segment, self._forks = inbox, segment, inbox.forks
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (segment.address, False),
        }

    def __del__(self) -> None:
        if self._segment.device is not None:
            with suppress(CudaError):  # a context that has failed runs nothing more
                _cuda_driver.synchronize(self._segment.device)  # kernels may still be reading it
        self._inbox.give_back(self._segment.number, inherited=self._forks != self._inbox.forks)


class Inbox:
    """The server's segments. Only the link's reader borrows them."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._segments: dict[int, _Segment | SharedMemory] = {}
        link.handlers[SEGMENT] = self._add
        link.handlers[DEVICE_SEGMENT] = self._add_on_device
        link.handlers[FORGET] = self._forget
        self.forks = 0
        # On both sides of a fork, as other threads begin and end leases between the hooks.
        os.register_at_fork(before=self._count_fork, after_in_parent=self._count_fork)

    def _count_fork(self) -> None:
        self.forks += 1

    def _add(self, body: bytearray) -> None:
        number, size = U64_PAIR.unpack(body)
        descriptor = self._link.descriptors.popleft()
        try:
            self._segments[number] = _Segment(number, descriptor, size)
        finally:
            os.close(descriptor)

    def _add_on_device(self, body: bytearray) -> None:
        number, size = U64_PAIR.unpack_from(body)
        descriptor = self._link.descriptors.popleft()
        try:
            device = _cuda_driver.device_with(bytes(body[U64_PAIR.size :]))
            self._segments[number] = SharedMemory.open(number, device, size, descriptor)
        finally:
            os.close(descriptor)

    def _forget(self, body: bytearray) -> None:
        del self._segments[U64.unpack(body)[0]]

    def borrow(self, number: int, size: int) -> tuple[Array, int | None]:
        """Returns a tensor's bytes, and their card. Those on a card must not be read."""
        segment = self._segments[number]
        return np.asarray(_Lease(self, segment, size)), segment.device

    def give_back(self, number: int, *, inherited: bool) -> None:
        """A child that inherited the tensor shares its pages, so no other may be put there."""
        if inherited:
            del self._segments[number]
        self._link.post(frame(RETIRE if inherited else RELEASE, U64.pack(number)))


class Outbox:
    """This process's segments."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._lock = threading.Lock()
        self._last_number = 0
        self._lent: dict[int, _Segment | SharedMemory] = {}
        self._idle: list[_Segment | SharedMemory] = []  # least recently used first
        self._idle_bytes = 0
        self._warned_of_detour = False
        link.handlers[RELEASE] = lambda body: self.release(U64.unpack(body)[0])

    def put(self, data: Array) -> int:
        """Copies a contiguous array to a segment that the server knows, and returns its id."""
        self._link.check_owner()  # a forked child shares these pages
        size = 1 << (data.nbytes - 1).bit_length()
        segment = self._reuse(size, None) or self._create(size)
        self._lent[segment.number] = segment
        ctypes.memmove(segment.address, data.ctypes.data, data.nbytes)
        return segment.number

    def put_from_device(self, data: DeviceArray, *, stays: bool) -> int:
        """Is put for an array on a card. Its segment is there too, if it stays and the card can."""
        self._link.check_owner()
        size = 1 << (data.nbytes - 1).bit_length()
        segment: _Segment | SharedMemory | None = None
        if stays:
            shared_size = max(size, _MIN_DEVICE_BYTES)
            segment = self._reuse(shared_size, data.device) or self._share(shared_size, data.device)
        segment = segment or self._reuse(size, None) or self._create(size)
        self._lent[segment.number] = segment
        try:
            span = segment.address, data.pointer, data.nbytes
            _cuda_driver.copy(data.device, *span, to_host=segment.device is None)
        except CudaError:
            self.release(segment.number)
            raise
        return segment.number

    def _share(self, size: int, device: int) -> SharedMemory | None:
        with self._lock:
            number = self._last_number = self._last_number + 1
        try:
            segment, descriptor = SharedMemory.create(number, device, size)
        except CudaError as error:
            if not self._warned_of_detour:
                self._warned_of_detour = True
                print(f"a tensor on a GPU went by way of the host: {error}", file=sys.stderr)
            return None
        try:
            body = U64_PAIR.pack(number, segment.size) + _cuda_driver.uuid_of(device)
            self._link.send_descriptor(frame(DEVICE_SEGMENT, body), descriptor)
        finally:
            os.close(descriptor)
        return segment

    def _reuse(self, size: int, device: int | None) -> _Segment | SharedMemory | None:
        with self._lock:
            for index in reversed(range(len(self._idle))):
                if self._idle[index].size == size and self._idle[index].device == device:
                    self._idle_bytes -= size
                    return self._idle.pop(index)
        return None

    def _create(self, size: int) -> _Segment:
        with self._lock:
            number = self._last_number = self._last_number + 1
        descriptor = _libc.memfd_create(b"neso-tensor", _MFD_CLOEXEC_AND_SEALING)
        if descriptor < 0:
            raise _failure(size)
        try:
            os.ftruncate(descriptor, size)
            fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK)
            segment = _Segment(number, descriptor, size)
            self._link.send_descriptor(frame(SEGMENT, U64_PAIR.pack(number, size)), descriptor)
        finally:
            os.close(descriptor)
        return segment

    def release(self, number: int) -> None:
        with self._lock:
            segment = self._lent.pop(number)
            self._idle.append(segment)
            self._idle_bytes += segment.size
            while self._idle_bytes > _MAX_IDLE_BYTES:
                oldest = self._idle.pop(0)
                self._idle_bytes -= oldest.size
                self._link.post(frame(FORGET, U64.pack(oldest.number)))
