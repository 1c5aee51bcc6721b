"""The messages of docs/workers.md: requests and responses as they travel."""

from __future__ import annotations

import json
import struct
from collections.abc import Container
from functools import lru_cache
from typing import Any

import numpy as np

from neso._cuda import DeviceArray
from neso._datatypes import BYTES, NAMES, NUMBERS, STORAGE
from neso._frames import PADDING, U64_PAIR, to_json
from neso._link import Link
from neso._segments import Inbox, Outbox
from neso._tensor import DeviceTensor, Tensor, received

_MESSAGE = struct.Struct("<QIIII")
_MAX_INLINE_SIZE = 32 << 10
# Bounds the caches for a model whose shapes never repeat.
_MAX_LAYOUTS = 1024

_Described = tuple[str, int, tuple[int, ...]]  # a tensor's name, type and shape


@lru_cache(_MAX_LAYOUTS)
def _parse_layout(text: bytes) -> tuple[list[_Described], tuple[str, ...]]:
    layout = json.loads(text or b"{}")
    tensors = [
        (t["name"], NUMBERS[t["type"]], tuple(t["shape"])) for t in layout.get("tensors", ())
    ]
    return tensors, tuple(layout.get("outputs", ()))


@lru_cache(_MAX_LAYOUTS)
def _print_layout(outputs: tuple[str, ...], *tensors: _Described) -> bytes:
    described = [{"name": name, "type": NAMES[kind], "shape": dims} for name, kind, dims in tensors]
    return to_json({"tensors": described, "outputs": outputs})


class Codec:
    def __init__(self, link: Link) -> None:
        self._inbox = Inbox(link)
        self._outbox = Outbox(link)

    def decode(
        self, body: bytearray, at: int
    ) -> tuple[int, bool, list[Tensor], tuple[str, ...], Any, int]:
        """Returns a message's id, final flag, tensors, outputs, extras or None, and its end.

        The tensors view body, which must not be used again.
        """
        number, final, layout_size, extras_size, count = _MESSAGE.unpack_from(body, at)
        record = at + 24
        at = record + 16 * count
        described, outputs = _parse_layout(bytes(body[at : at + layout_size]))
        at += layout_size
        extras = json.loads(body[at : at + extras_size]) if extras_size else None
        at = (at + extras_size + 7) & -8

        tensors: list[Tensor] = []
        for name, kind, shape in described:
            size, segment = U64_PAIR.unpack_from(body, record)
            record += 16
            dims = (size,) if kind == BYTES else shape
            if segment:
                borrowed, device = self._inbox.borrow(segment, size)
                data = np.ndarray(dims, STORAGE[kind], borrowed)
                if device is not None:
                    tensors.append(DeviceTensor(name, DeviceArray(data, device, kind)))
                    continue
            else:
                data = np.ndarray(dims, STORAGE[kind], body, at)
                at += (size + 7) & -8
            tensors.append(received(name, kind, shape, data))
        return number, final == 1, tensors, outputs, extras, at

    def encode(
        self,
        number: int,
        final: bool,
        tensors: list[Tensor],
        outputs: tuple[str, ...],
        extras: bytes,
        on_device: Container[str] = (),
    ) -> bytes:
        """Copies the tensors, into the message or into segments."""
        described = []
        records = []
        inline = []
        try:
            for tensor in tensors:
                described.append((tensor._name, tensor._type, tensor._shape))
                data = tensor._data
                size = data.nbytes
                if size <= _MAX_INLINE_SIZE:
                    segment = 0
                    inline += [data.tobytes(), PADDING[size & 7]]
                elif isinstance(tensor, DeviceTensor):
                    stays = tensor._name in on_device
                    segment = self._outbox.put_from_device(tensor._data, stays=stays)
                else:
                    segment = self._outbox.put(data)
                records.append(U64_PAIR.pack(size, segment))
        except OSError:
            for _, segment in map(U64_PAIR.unpack, records):
                if segment:
                    self._outbox.release(segment)
            raise
        layout = _print_layout(outputs, *described)
        header = _MESSAGE.pack(number, final, len(layout), len(extras), len(tensors))
        padding = PADDING[(len(layout) + len(extras)) & 7]
        return b"".join([header, *records, layout, extras, padding, *inline])
