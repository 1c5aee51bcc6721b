"""DLPack capsules. NumPy makes and frees them; types that it lacks pass as integers."""

import ctypes
from typing import Any

import numpy as np

from neso._datatypes import BF16, BOOL, Array
from neso._errors import TritonModelException

CPU = (1, 0)
CUDA = 2
_HOST_DEVICES = (1, 3)  # plain and page-locked memory
_UNSIGNED = 1
_CODES = {BF16: 4, BOOL: 6}


class _Header(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _header(capsule: object) -> _Header:
    try:
        return _Header.from_address(_capsule_pointer(capsule, b"dltensor"))
    except ValueError:
        raise TritonModelException(
            "Provided tensor is not supported. Tensor must be an unused DLPack capsule"
            " or have `__dlpack__` and `__dlpack_device__` attributes"
        ) from None


def to_capsule(array: Array, datatype: int, device: int | None = None) -> Any:
    """With a device, the array points at that card's memory."""
    if device is not None:
        capsule = to_capsule(array, datatype)
        header = _header(capsule)
        header.device_type, header.device_id = CUDA, device
        return capsule
    if not array.flags.writeable:
        array = array.copy()  # a capsule cannot say that it is read-only
    if datatype not in _CODES:
        return array.__dlpack__()
    capsule = array.view(f"u{array.itemsize}").__dlpack__()
    _header(capsule).code = _CODES[datatype]
    return capsule


class _Offer:
    """A capsule in the form that NumPy takes."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return CPU


class _Writable:
    """Undoes NumPy's caution in marking what comes from a capsule as read-only."""

    def __init__(self, array: Array) -> None:
        self._owner = array
        interface = array.__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], False)}


def from_capsule(source: Any) -> tuple[Array, bool, int | None]:
    """Returns a view of a capsule or of its provider, whether it holds BF16's bits, and its card.

    A view of a card's memory must not be read.
    """
    capsule = source.__dlpack__() if hasattr(source, "__dlpack__") else source
    header = _header(capsule)
    place = header.device_type, header.device_id
    device = header.device_id if header.device_type == CUDA else None
    if device is not None:
        header.device_type, header.device_id = CPU  # which is all that NumPy takes
    elif header.device_type not in _HOST_DEVICES:
        raise TritonModelException(
            "DLPack tensor is on a device, and only CPU and CUDA tensors are supported."
            " Copy it first, as with torch's cpu()."
        )
    kind = (header.code, header.bits)
    is_bf16, is_bool = kind == (_CODES[BF16], 16), kind == (_CODES[BOOL], 8)
    if is_bf16 or is_bool:
        header.code = _UNSIGNED
    offer: Any = _Offer(capsule)
    array = np.asarray(_Writable(np.from_dlpack(offer)))
    header.device_type, header.device_id = place
    return array.view(np.bool_) if is_bool else array, is_bf16, device
