"""A named array."""

from __future__ import annotations

from typing import Any

import numpy as np

from neso import _dlpack
from neso._cuda import DeviceArray
from neso._datatypes import (
    BF16,
    BYTES,
    NAMES,
    NUMERIC,
    Array,
    deserialize_bytes_tensor,
    pack_strings,
)
from neso._errors import TritonModelException, text


class Tensor:
    """An input or output. It shares a numeric array's memory until it is sent."""

    # _data is what travels: contiguous, little-endian, and for BYTES already encoded.
    __slots__ = ("_data", "_name", "_shape", "_strings", "_type")
    _strings: Array | None

    def __init__(self, name: str, array: Array) -> None:
        if type(name) is not str:
            name = text(name, "the name of a Tensor")
        if not name:
            raise TritonModelException("Tensor name cannot be an empty string.")
        if type(array) is not np.ndarray:
            if not isinstance(array, (np.ndarray, np.generic)):
                raise TypeError(
                    f"Tensor {name!r} needs a NumPy array, not {type(array).__name__};"
                    " use np.array() or Tensor.from_dlpack()"
                )
            array = np.asarray(array)
        self._name = name
        self._shape: tuple[int, ...] = array.shape
        datatype = NUMERIC.get(array.dtype)
        if datatype is None or not array.flags.c_contiguous:
            datatype, array = self._convert(array)
        self._type: int = datatype
        self._data: Array = array

    def _convert(self, array: Array) -> tuple[int, Array]:
        if array.dtype.kind in "OSUT":
            self._strings = array
            return BYTES, np.frombuffer(pack_strings(array), np.uint8)
        native = array.dtype.newbyteorder("=")
        if native not in NUMERIC:
            raise TritonModelException(
                f"NumPy dtype is not supported. Tensor {self._name!r} has {array.dtype};"
                " convert it with astype()."
            )
        return NUMERIC[native], array.astype(native, order="C")

    def name(self) -> str:
        return self._name

    def shape(self) -> list[int]:
        return list(self._shape)

    def triton_dtype(self) -> int:
        return self._type

    def is_cpu(self) -> bool:
        return True

    def as_numpy(self) -> Array:
        """Returns the elements, without a copy. Those of a received BYTES tensor are bytes."""
        if self._type < BYTES:
            return self._data
        if self._type == BF16:
            raise TritonModelException(
                "Tensor dtype is BF16 and cannot be converted to NumPy."
                " Use to_dlpack() and from_dlpack() instead."
            )
        if self._strings is None:
            self._strings = deserialize_bytes_tensor(self._data.data).reshape(self._shape)
        return self._strings

    def to_dlpack(self) -> Any:
        """Returns a capsule that shares the tensor's memory."""
        if self._type == BYTES:
            raise TritonModelException("DLPack does not have support for string tensors.")
        return _dlpack.to_capsule(self._data, self._type)

    @staticmethod
    def from_dlpack(name: str, source: Any) -> Tensor:
        """Makes a tensor of a capsule, or of an object that provides one."""
        if isinstance(source, np.ndarray):
            return Tensor(name, source)
        if isinstance(source, DeviceArray):
            return DeviceTensor(name, source)
        array, is_bf16, device = _dlpack.from_capsule(source)
        if device is not None:
            if array.dtype not in NUMERIC or not array.flags.c_contiguous:
                raise TritonModelException(
                    "DLPack tensor is not contiguous, or has no Triton type. On a GPU, make"
                    f" {name!r} so first, as with torch's contiguous() and to()."
                )
            datatype = BF16 if is_bf16 else NUMERIC[array.dtype]
            return DeviceTensor(name, DeviceArray(array, device, datatype))
        tensor = Tensor(name, array)
        if is_bf16:
            tensor._type = BF16
        return tensor

    def __dlpack__(self, stream: object = None, **options: object) -> Any:
        return (copy_of(self) if options.get("copy") else self).to_dlpack()

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CPU

    def __repr__(self) -> str:
        return f"<Tensor {self._name!r} {NAMES[self._type]} {self.shape()}>"


class DeviceTensor(Tensor):
    """A tensor on a GPU. Its _data is a DeviceArray."""

    __slots__ = ()
    _data: Any

    def __init__(self, name: str, array: DeviceArray) -> None:
        self._name = text(name, "the name of a Tensor")
        self._type, self._shape, self._data = array.datatype, array.shape, array

    def is_cpu(self) -> bool:
        return False

    def as_numpy(self) -> Array:
        raise TritonModelException(
            "Tensor is stored in GPU and cannot be converted to NumPy. Use to_dlpack() instead."
        )

    def to_dlpack(self) -> Any:
        return self._data.__dlpack__()

    def __dlpack__(self, stream: object = None, **options: object) -> Any:
        if options.get("copy"):
            raise BufferError("a tensor on a GPU can only be viewed; copy the view")
        return self.to_dlpack()

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CUDA, self._data.device


def received(name: str, datatype: int, shape: tuple[int, ...], data: Array) -> Tensor:
    """Makes a tensor of data that is already in its travelling form."""
    tensor = Tensor.__new__(Tensor)
    tensor._name = name
    tensor._type = datatype
    tensor._shape = shape
    tensor._data = data
    tensor._strings = None
    return tensor


def copy_of(tensor: Tensor) -> Tensor:
    """Returns the tensor as another process would receive it."""
    data = tensor._data.to_host() if isinstance(tensor, DeviceTensor) else tensor._data.copy()
    return received(tensor._name, tensor._type, tensor._shape, data)


def checked_tensors(tensors: Any, what: str) -> list[Tensor]:
    checked = list(tensors)
    for tensor in checked:
        if not isinstance(tensor, Tensor):
            raise TritonModelException(
                f"{what} must hold only Tensor objects, not {type(tensor).__name__}"
            )
    return checked
