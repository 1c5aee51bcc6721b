"""Element types, by Triton's numbers, and the encoding of BYTES."""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

BOOL, BYTES, BF16 = 1, 13, 14

# The wire name, and the NumPy type that holds the elements or their bits.
_TYPES: dict[int, tuple[str, type]] = {
    BOOL: ("BOOL", np.bool_),
    2: ("UINT8", np.uint8),
    3: ("UINT16", np.uint16),
    4: ("UINT32", np.uint32),
    5: ("UINT64", np.uint64),
    6: ("INT8", np.int8),
    7: ("INT16", np.int16),
    8: ("INT32", np.int32),
    9: ("INT64", np.int64),
    10: ("FP16", np.float16),
    11: ("FP32", np.float32),
    12: ("FP64", np.float64),
    BYTES: ("BYTES", np.uint8),
    BF16: ("BF16", np.uint16),
}
NAMES = {number: name for number, (name, _) in _TYPES.items()}
NUMBERS = {name: number for number, name in NAMES.items()}
STORAGE: dict[int, np.dtype[Any]] = {number: np.dtype(held) for number, (_, held) in _TYPES.items()}
NUMERIC = {STORAGE[number]: number for number in range(BOOL, BYTES)}

TRITON_STRING_TO_NUMPY: dict[str, type] = {
    **{f"TYPE_{NAMES[number]}": _TYPES[number][1] for number in NUMERIC.values()},
    "TYPE_BOOL": bool,
    "TYPE_STRING": np.object_,
}


def triton_string_to_numpy(triton_type_string: str) -> type:
    """Returns the NumPy type for a configuration's data_type, such as "TYPE_FP32"."""
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> type | None:
    """Returns the NumPy type for a Tensor.triton_dtype(), if there is one."""
    if data_type == BYTES:
        return np.object_
    return _TYPES[data_type][1] if BOOL <= data_type < BYTES else None


def numpy_to_triton_type(data_type: Any) -> int | None:
    """Returns the Tensor.triton_dtype() for a NumPy type, if there is one."""
    dtype = np.dtype(data_type)
    return BYTES if dtype.kind in "OS" else NUMERIC.get(dtype)


_LENGTH = struct.Struct("<I")


def pack_strings(array: Array) -> bytes:
    parts = []
    for element in array.ravel().tolist():
        encoded = element if isinstance(element, bytes) else str(element).encode()
        parts += [_LENGTH.pack(len(encoded)), encoded]
    return b"".join(parts)


def serialize_byte_tensor(input_tensor: Array) -> bytes | tuple[()] | None:
    """Encodes strings. As on Triton, an empty array gives () and a numeric one None."""
    if input_tensor.size == 0:
        return ()
    return pack_strings(input_tensor) if input_tensor.dtype.kind in "OS" else None


def deserialize_bytes_tensor(encoded_tensor: Any) -> Array:
    """Decodes a buffer of strings to a flat array of bytes objects."""
    encoded = bytes(encoded_tensor)
    elements = []
    end = 0
    while end < len(encoded):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(encoded, end)[0]
        elements.append(encoded[start:end])
    if end > len(encoded):
        raise ValueError("the last string is longer than the buffer that holds it")
    return np.array(elements, dtype=np.object_)
