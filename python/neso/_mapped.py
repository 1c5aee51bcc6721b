"""Pickles whose arrays and tensors lie in a file of their own, to be mapped.

Memory is saved by address. Whatever overlapped before, in NumPy, torch or both, overlaps in the
same way afterwards. Change `layout` in internal/backend/python/artifacts with this format.
"""

import ctypes
import mmap
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NoReturn

import numpy as np

_OBJECTS, _PLACES, _MEMORY = "objects.pickle", "places.pickle", "memory"
# Addresses keep their remainder, so kernels take the same paths and round alike.
_ALIGNMENT = 64
# Other subclasses have state of their own, and pickle themselves.
_ARRAY_TYPES: dict[type, type] = {
    np.ndarray: np.ndarray,
    np.memmap: np.ndarray,
    np.matrix: np.matrix,
    np.recarray: np.recarray,
}

# A span's offset in the file, and an array's strides.
_Place = tuple[int, tuple[int, ...]]


def dump(value: object, folder: Path) -> None:
    """Writes value into an empty folder."""
    with (folder / _OBJECTS).open("wb") as file:
        pickler = _Pickler(file)
        pickler.dump(value)
    with (folder / _MEMORY).open("wb") as file:
        places = _write_spans(pickler.spans, file)
    (folder / _PLACES).write_bytes(pickle.dumps(places))


def load(folder: Path) -> object:
    """Returns what dump wrote, in a private mapping that lasts as long as its arrays."""
    with (folder / _MEMORY).open("rb") as file:
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    places = pickle.loads((folder / _PLACES).read_bytes())
    with (folder / _OBJECTS).open("rb") as file:
        return _Unpickler(file, memory, places).load()


@dataclass
class _Span:
    """The addresses that an array or a torch storage reaches."""

    owner: Any  # keeps them valid
    low: int
    high: int
    first: int  # of the first element, which negative strides put above low
    strides: tuple[int, ...] = ()

    @classmethod
    def of_array(cls, array: Any) -> "_Span":
        first = array.__array_interface__["data"][0]
        reach = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
        low = first + sum(r for r in reach if r < 0)
        high = first + sum(r for r in reach if r > 0) + array.itemsize
        return cls(array, low, high, first, array.strides)

    def is_mostly_gaps(self) -> bool:
        return isinstance(self.owner, np.ndarray) and self.high - self.low > 2 * self.owner.nbytes


def _write_spans(spans: list[_Span], file: IO[bytes]) -> list[_Place]:
    places: list[_Place] = [(0, ())] * len(spans)
    file.write(bytes(_ALIGNMENT))  # an empty file cannot be mapped
    for group in _overlapping(spans):
        members = [spans[index] for index in group]
        if len(members) == 1 and members[0].is_mostly_gaps():
            members = [_Span.of_array(members[0].owner.copy())]
        low, high = members[0].low, max(span.high for span in members)
        file.write(bytes((low - file.tell()) % _ALIGNMENT))
        for index, span in zip(group, members, strict=True):
            places[index] = (file.tell() + span.first - low, span.strides)
        file.write((ctypes.c_char * (high - low)).from_address(low))
    return places


def _overlapping(spans: list[_Span]) -> list[list[int]]:
    """Groups the spans' indexes, each group by rising address."""
    groups: list[list[int]] = []
    high = 0
    for index in sorted(range(len(spans)), key=lambda i: spans[i].low):
        if spans[index].low >= high:
            groups.append([])
        groups[-1].append(index)
        high = max(high, spans[index].high)
    return groups


def _array(*_: object) -> NoReturn:
    """Stands in a pickle for _Mapping.array."""
    raise pickle.UnpicklingError("only neso.snapshot can load this")


def _storage(*_: object) -> NoReturn:
    """Stands in a pickle for _Mapping.storage."""
    _array()


class _Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, protocol=5)
        self.spans: list[_Span] = []
        self._storages: dict[tuple[int, int], int] = {}  # indexes of spans, by address and size

    def reducer_override(self, obj: Any) -> Any:
        kind = _ARRAY_TYPES.get(type(obj))
        if kind and obj.nbytes and not obj.dtype.hasobject:
            self.spans.append(_Span.of_array(obj))
            return _array, (len(self.spans) - 1, kind, obj.shape, obj.dtype, obj.flags.writeable)
        # Every kind of tensor pickles itself as storages, so torch does the rest.
        torch = sys.modules.get("torch")
        if torch and isinstance(obj, torch.TypedStorage):
            return self._reduce_storage(obj._untyped_storage, obj.dtype)
        if torch and isinstance(obj, torch.UntypedStorage):
            return self._reduce_storage(obj, torch.uint8)
        return NotImplemented

    def _reduce_storage(self, storage: Any, dtype: object) -> Any:
        if storage.device.type != "cpu" or not storage.nbytes():
            return NotImplemented
        low, size = storage.data_ptr(), storage.nbytes()
        index = self._storages.setdefault((low, size), len(self.spans))
        if index == len(self.spans):
            self.spans.append(_Span(storage, low, low + size, low))
        return _storage, (index, size, dtype)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], memory: mmap.mmap, places: list[_Place]) -> None:
        super().__init__(file)
        # Not methods of this object, whose memo would then keep the result alive in a cycle.
        mapping = _Mapping(memory, places)
        self._stand_ins = {"_array": mapping.array, "_storage": mapping.storage}

    def find_class(self, module: str, name: str, /) -> Any:
        return self._stand_ins[name] if module == __name__ else super().find_class(module, name)


class _Mapping:
    def __init__(self, memory: mmap.mmap, places: list[_Place]) -> None:
        self._memory, self._places = memory, places
        self._storages: dict[int, Any] = {}

    def array(
        self, index: int, kind: Any, shape: tuple[int, ...], dtype: Any, writeable: bool
    ) -> Any:
        offset, strides = self._places[index]
        array: Any = np.ndarray(shape, dtype, self._memory, offset, strides)
        array.flags.writeable = writeable
        return array if kind is np.ndarray else array.view(kind)

    def storage(self, index: int, size: int, dtype: object) -> Any:
        torch = sys.modules["torch"]  # unpickling dtype has imported it
        if index not in self._storages:
            offset, _ = self._places[index]
            flat = torch.frombuffer(self._memory, dtype=torch.uint8, count=size, offset=offset)
            self._storages[index] = flat.untyped_storage()
        return torch.TypedStorage(wrap_storage=self._storages[index], dtype=dtype, _internal=True)
