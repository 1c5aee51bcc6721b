"""Arrays on a GPU, as frameworks take and give them."""

from __future__ import annotations

from typing import Any

import numpy as np

from neso import _cuda_driver, _dlpack
from neso._datatypes import STORAGE, Array


class DeviceArray:
    """Contiguous elements on a card, which any library can view through DLPack.

    NumPy keeps the shape and the owner, in an array that points at the card. Reading
    that array would crash the process, so it never leaves this class.
    """

    __slots__ = ("_unreadable", "datatype", "device")

    def __init__(self, unreadable: Array, device: int, datatype: int) -> None:
        self._unreadable, self.device, self.datatype = unreadable, device, datatype

    @property
    def pointer(self) -> int:
        return int(self._unreadable.ctypes.data)

    @property
    def nbytes(self) -> int:
        return self._unreadable.nbytes

    @property
    def shape(self) -> tuple[int, ...]:
        return self._unreadable.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """For BF16 it is uint16."""
        return self._unreadable.dtype

    def to_host(self) -> Array:
        array = np.empty(self.shape, self.dtype)
        _cuda_driver.copy(self.device, array.ctypes.data, self.pointer, self.nbytes, to_host=True)
        return array

    def tobytes(self) -> bytes:
        return self.to_host().tobytes()

    def __dlpack__(self, stream: object = None, **_: object) -> Any:
        """An input is complete when it arrives, so no stream has to wait for it."""
        return _dlpack.to_capsule(self._unreadable, self.datatype, self.device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CUDA, self.device

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype} {list(self.shape)} on GPU {self.device}>"


class _Memory:
    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__, self._owner = interface, owner


def view(
    pointer: int, device: int, datatype: int, shape: tuple[int, ...], owner: object
) -> DeviceArray:
    """Wraps memory on a card, which owner keeps alive. datatype is Triton's number."""
    interface = {
        "version": 3,
        "typestr": STORAGE[datatype].str,
        "shape": tuple(shape),
        "data": (pointer or 1, False),  # NumPy refuses the null of an empty tensor
    }
    return DeviceArray(np.asarray(_Memory(interface, owner)), device, datatype)
