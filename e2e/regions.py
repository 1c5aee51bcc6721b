"""A client's side of shared memory."""

import base64
import secrets
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tritonclient.utils import np_to_triton_dtype, serialize_byte_tensor, shared_memory


def wire_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    data = serialize_byte_tensor(array).item() if array.dtype == object else array.tobytes()
    return np.frombuffer(data, np.uint8)


def placed(module: Any, name: str, array: NDArray[Any], region: str, offset: int = 0) -> Any:
    """Returns the gRPC or HTTP module's input for an array that is in a region."""
    given = module.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return given.set_shared_memory(region, wire_bytes(array).size, offset)


def wanted(module: Any, name: str, region: str, size: int, offset: int = 0, **options: Any) -> Any:
    output = module.InferRequestedOutput(name, **options)
    output.set_shared_memory(region, size, offset)
    return output


@dataclass(frozen=True)
class SystemRegion:
    key: str
    handle: Any

    @property
    def path(self) -> Path:
        return Path("/dev/shm" + self.key)

    def write(self, array: NDArray[Any], offset: int = 0) -> None:
        shared_memory.set_shared_memory_region(self.handle, [wire_bytes(array)], offset)

    def read(self, dtype: Any, shape: Any, offset: int = 0) -> Any:
        return shared_memory.get_contents_as_numpy(self.handle, dtype, shape, offset).copy()


@contextmanager
def system_region(size: int) -> Iterator[SystemRegion]:
    key = f"/neso_test_{secrets.token_hex(8)}"
    handle = shared_memory.create_shared_memory_region("", key, size, create_only=True)
    try:
        yield SystemRegion(key, handle)
    finally:
        shared_memory.destroy_shared_memory_region(handle)


# It prints its handle. For each line it writes the line's bytes, if any, and prints all it has.
_CUDA_OWNER = """
import base64, ctypes, sys
from ctypes import byref, c_size_t, c_uint64, c_void_p

driver, card, size = ctypes.CDLL("libcuda.so.1"), int(sys.argv[1]), int(sys.argv[2])
device, context, address, own_stream = ctypes.c_int(), c_void_p(), c_uint64(), c_void_p(2)
handle, host = ctypes.create_string_buffer(64), ctypes.create_string_buffer(size)
assert not (
    driver.cuInit(0)
    or driver.cuDeviceGet(byref(device), card)
    or driver.cuDevicePrimaryCtxRetain(byref(context), device)
    or driver.cuCtxPushCurrent_v2(context)
    or driver.cuMemAlloc_v2(byref(address), c_size_t(size))
    or driver.cuIpcGetMemHandle(handle, address)
)
print(base64.b64encode(handle.raw).decode(), flush=True)
for data in map(base64.b64decode, sys.stdin):
    assert not (
        data and driver.cuMemcpyHtoDAsync_v2(address, data, c_size_t(len(data)), own_stream)
        or driver.cuMemcpyDtoHAsync_v2(host, address, c_size_t(size), own_stream)
        or driver.cuStreamSynchronize(own_stream)
    )
    print(base64.b64encode(host.raw).decode(), flush=True)
"""


@dataclass(frozen=True)
class CudaRegion:
    """An allocation in a process of its own, as a process loads one driver for good."""

    owner: subprocess.Popen[bytes]
    raw_handle: bytes  # in base64

    def write(self, array: NDArray[Any]) -> None:
        self._exchange(wire_bytes(array).tobytes())

    def read(self, size: int, offset: int = 0) -> bytes:
        return self._exchange(b"")[offset : offset + size]

    def _exchange(self, data: bytes) -> bytes:
        assert self.owner.stdin
        assert self.owner.stdout
        self.owner.stdin.write(base64.b64encode(data) + b"\n")
        self.owner.stdin.flush()
        return base64.b64decode(self.owner.stdout.readline())


@contextmanager
def cuda_region(size: int, card: int, env: Mapping[str, str] | None) -> Iterator[CudaRegion]:
    command = [sys.executable, "-c", _CUDA_OWNER, str(card), str(size)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as owner:
        assert owner.stdout
        yield CudaRegion(owner, owner.stdout.readline().strip())
