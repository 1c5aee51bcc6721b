"""The calls to NVIDIA's driver that move tensors. It is opened by the first of them."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from functools import cache

_STREAM_PER_THREAD = c_void_p(2)
_ALLOCATION_PINNED = _HANDLE_DESCRIPTOR = _LOCATION_DEVICE = 1
_ACCESS_READ_WRITE = 3
_ZERO = c_uint64(0)


class CudaError(OSError):
    pass


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libcuda.so.1")
    _check(library, "cuInit", library.cuInit(0))
    return library


def _check(library: ctypes.CDLL, function: str, code: int) -> None:
    if code:
        text = ctypes.c_char_p()
        library.cuGetErrorString(code, byref(text))
        raise CudaError(f"{function}: {(text.value or b'').decode()} (CUDA error {code})")


def _call(function: str, *args: object) -> None:
    library = _library()
    _check(library, function, getattr(library, function)(*args))


def _handle(device: int) -> c_int:
    handle = c_int()
    _call("cuDeviceGet", byref(handle), device)
    return handle


@cache
def _context(device: int) -> c_void_p:
    """The primary one, which the frameworks use too."""
    context = c_void_p()
    _call("cuDevicePrimaryCtxRetain", byref(context), _handle(device))
    return context


@contextmanager
def _current(device: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _context(device))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


@cache
def uuid_of(device: int) -> bytes:
    uuid = ctypes.create_string_buffer(16)
    _call("cuDeviceGetUuid_v2", uuid, _handle(device))
    return uuid.raw


def device_with(uuid: bytes) -> int:
    count = c_int()
    _call("cuDeviceGetCount", byref(count))
    for device in range(count.value):
        if uuid_of(device) == uuid:
            return device
    raise CudaError("a tensor is on a GPU that this process's CUDA_VISIBLE_DEVICES hides")


def synchronize(device: int) -> None:
    """Waits for all of this process's work on a card, whichever streams it is on."""
    with _current(device):
        _call("cuCtxSynchronize")


def copy(device: int, destination: int, source: int, size: int, *, to_host: bool) -> None:
    """Copies from a card, after the work that may still be writing there."""
    with _current(device):
        _call("cuCtxSynchronize")
        if size:
            function = "cuMemcpyDtoHAsync_v2" if to_host else "cuMemcpyDtoDAsync_v2"
            addresses = c_uint64(destination), c_uint64(source)
            _call(function, *addresses, c_size_t(size), _STREAM_PER_THREAD)
            _call("cuStreamSynchronize", _STREAM_PER_THREAD)


class SharedMemory:
    """Memory on a card that the server maps too. The mapping lasts as long as the object."""

    address = 0

    def __init__(self, number: int, device: int, size: int, handle: c_uint64) -> None:
        """Takes the handle over."""
        self.number, self.device, self.size = number, device, size
        address = c_uint64()
        try:
            _call("cuMemAddressReserve", byref(address), c_size_t(size), _ZERO, _ZERO, _ZERO)
            self.address = address.value
            _call("cuMemMap", address, c_size_t(size), _ZERO, handle, _ZERO)
            access = (c_int * 3)(_LOCATION_DEVICE, device, _ACCESS_READ_WRITE)
            _call("cuMemSetAccess", address, c_size_t(size), access, c_size_t(1))
        finally:
            _call("cuMemRelease", handle)

    @classmethod
    def create(cls, number: int, device: int, size: int) -> tuple[SharedMemory, int]:
        """Returns at least size bytes, and a descriptor of them for the caller to close."""
        prop = (c_int * 8)(_ALLOCATION_PINNED, _HANDLE_DESCRIPTOR, _LOCATION_DEVICE, device)
        unit, handle, descriptor = c_size_t(), c_uint64(), c_int()
        with _current(device):
            _call("cuMemGetAllocationGranularity", byref(unit), prop, 0)
            size = -(-size // unit.value) * unit.value
            _call("cuMemCreate", byref(handle), c_size_t(size), prop, _ZERO)
            try:
                export = "cuMemExportToShareableHandle"
                _call(export, byref(descriptor), handle, _HANDLE_DESCRIPTOR, _ZERO)
            except CudaError:
                _call("cuMemRelease", handle)
                raise
            try:
                return cls(number, device, size, handle), descriptor.value
            except CudaError:
                os.close(descriptor.value)
                raise

    @classmethod
    def open(cls, number: int, device: int, size: int, descriptor: int) -> SharedMemory:
        handle = c_uint64()
        with _current(device):
            shared = c_void_p(descriptor)
            _call("cuMemImportFromShareableHandle", byref(handle), shared, _HANDLE_DESCRIPTOR)
            return cls(number, device, size, handle)

    def __del__(self) -> None:
        if self.address:
            span = c_uint64(self.address), c_size_t(self.size)
            for function in ("cuMemUnmap", "cuMemAddressFree"):
                with suppress(CudaError), _current(self.device):  # as in a forked child
                    _call(function, *span)
