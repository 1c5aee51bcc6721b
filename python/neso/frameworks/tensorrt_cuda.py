"""The card, stream, memory and graphs that an engine runs with, through NVIDIA's cuda-bindings.

The process ends with its model, so only what is replaced while it runs is ever freed.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

from neso.frameworks import Array, BadModelError, BrokenError

try:
    from cuda.bindings import driver
except ModuleNotFoundError:  # TensorRT's own package does not bring it
    raise BadModelError(
        f"the tensorrt backend needs NVIDIA's cuda-bindings, which {sys.executable} lacks;"
        " install it there with 'pip install cuda-bindings'"
    ) from None

# A large input is sent in pieces, so that the card takes one while the next is being staged.
_PIECE = 1 << 20


class CudaError(Exception):
    """A call to the driver failed."""


def _call(function: Callable[..., tuple[Any, ...]], *args: object) -> Any:
    status, *results = function(*args)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise CudaError(f"{function.__name__} gave {status.name}")
    return results[0] if results else None


class Card:
    """Makes a card current on this thread, where TensorRT then finds it."""

    def __init__(self, ordinal: int) -> None:
        _call(driver.cuInit, 0)
        device = _call(driver.cuDeviceGet, ordinal)
        _call(driver.cuCtxSetCurrent, _call(driver.cuDevicePrimaryCtxRetain, device))
        attributes = driver.CUdevice_attribute
        self.ordinal = ordinal
        self.capability = ".".join(
            str(_call(driver.cuDeviceGetAttribute, attribute, device))
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self._name = _call(driver.cuDeviceGetName, 256, device).partition(b"\0")[0].decode()

    def __str__(self) -> str:
        return f"GPU {self.ordinal} ({self._name}, compute capability {self.capability})"


class Buffer:
    """Memory that grows on demand, and then loses its contents. It must be idle when it does."""

    def __init__(self, *, pinned: bool = False) -> None:
        self._pinned = pinned
        self._size = 0
        self.address = 0

    def holds(self, size: int) -> bool:
        return self.address != 0 and size <= self._size

    def reserve(self, size: int) -> None:
        if self.holds(size):
            return
        size = max(size, 1)  # TensorRT wants an address for an empty tensor too
        roomy = max(size, 2 * self._size)
        if self.address:
            _call(driver.cuMemFreeHost if self._pinned else driver.cuMemFree, self.address)
            self.address = self._size = 0
        try:
            self._allocate(roomy)
        except CudaError:
            self._allocate(size)

    def _allocate(self, size: int) -> None:
        if self._pinned:
            self.address = int(_call(driver.cuMemHostAlloc, size, 0))
        else:
            self.address = int(_call(driver.cuMemAlloc, size))
        self._size = size


class Stream:
    def __init__(self) -> None:
        self.handle = int(
            _call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        )

    def upload(self, target: int, array: Array, staging: Buffer) -> None:
        """Queues a copy of a contiguous array. The staging is in use until the next wait."""
        staging.reserve(array.nbytes)
        source = array.ctypes.data
        for start in range(0, array.nbytes, _PIECE):
            size, staged = min(_PIECE, array.nbytes - start), staging.address + start
            ctypes.memmove(staged, source + start, size)
            _call(driver.cuMemcpyHtoDAsync, target + start, staged, size, self.handle)

    def copy(self, target: int, source: int, size: int) -> None:
        """Queues a copy within the card."""
        if size:
            _call(driver.cuMemcpyDtoDAsync, target, source, size, self.handle)

    def wait(self) -> None:
        try:
            _call(driver.cuStreamSynchronize, self.handle)
        except CudaError as error:
            raise BrokenError(f"a kernel or a copy failed on the card: {error}") from None

    def record(self, enqueue: Callable[[], bool]) -> Graph | None:
        """Returns what enqueue puts on the stream, unrun, or None if that cannot be recorded."""
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _call(driver.cuStreamBeginCapture, self.handle, mode)
        try:
            enqueued = enqueue()
        finally:
            status, recorded = driver.cuStreamEndCapture(self.handle)
        if status != driver.CUresult.CUDA_SUCCESS:
            return None
        try:
            return Graph(_call(driver.cuGraphInstantiate, recorded, 0), self) if enqueued else None
        except CudaError:
            return None
        finally:
            driver.cuGraphDestroy(recorded)


class Graph:
    """Recorded work, with the addresses that it had then."""

    def __init__(self, executable: object, stream: Stream) -> None:
        self._executable, self._stream = executable, stream

    def launch(self) -> None:
        _call(driver.cuGraphLaunch, self._executable, self._stream.handle)

    def close(self) -> None:
        driver.cuGraphExecDestroy(self._executable)
