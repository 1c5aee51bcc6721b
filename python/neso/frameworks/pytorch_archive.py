"""The zip archives that torch writes: telling them apart, and mapping their records.

Only a copy in the snapshot store is mapped, so the user's file may change at any time.
"""

from __future__ import annotations

import enum
import mmap
import shutil
import struct
import zipfile
import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

import torch

from neso.frameworks import BadModelError, Model

T = TypeVar("T")

# The key names the layout of a kept folder, and changes with it.
_KEY = "pytorch-1"
_COPY, _UNPACKED = "archive.zip", "package"
COMPILED = "data/aotinductor/"
# torch starts each record on such a boundary, and its kernels count on it.
_ALIGNMENT = 64
# The part of a zip's local header that has a fixed size, down to the lengths of the rest.
_LOCAL_HEADER = struct.Struct("<26xHH")
# zipfile raises RuntimeError for a record that claims encryption or an unknown compression.
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, RuntimeError, UnicodeDecodeError)
_SAVE_A_PROGRAM = "save the model as model.pt2, with torch.export.save(torch.export.export(...))"


class Format(enum.Enum):
    SCRIPT = "TorchScript"
    EXPORTED = "a torch.export program"
    COMPILED = "an AOTInductor package"
    PICKLE = "a state_dict or a pickled module"


def _records(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Lists the files, without the folder that torch puts them all in."""
    return {
        i.filename.partition("/")[2] or i.filename: i for i in archive.infolist() if not i.is_dir()
    }


def identify(file: Path) -> Format:
    """Tells what a file is from its table of contents. Nothing is unpickled."""
    if file.is_dir():
        raise BadModelError(f"{file.name} is a folder; put the file that torch wrote in its place")
    with file.open("rb") as stream:
        head = stream.read(64)
    if head.startswith(b"version https://git-lfs"):
        raise BadModelError(f"{file.name} is a Git LFS pointer, not the model; run git lfs pull")
    if head.startswith(b"\x80\x02\x8a"):  # torch.save before 1.6
        return Format.PICKLE
    if not b"PK".startswith(head[:2]):
        raise BadModelError(f"{file.name} is not a file that torch wrote; {_SAVE_A_PROGRAM}")
    try:
        with zipfile.ZipFile(file) as archive:
            names = _records(archive)
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise _damaged(file, f"it ends after {file.stat().st_size} bytes") from None
    return _format_of(file, names)


def _format_of(file: Path, names: Collection[str]) -> Format:
    if any(name.startswith(COMPILED) for name in names):
        return Format.COMPILED
    if "archive_format" in names and any(name.startswith("models/") for name in names):
        return Format.EXPORTED
    if "data.pkl" in names:
        return Format.SCRIPT if "constants.pkl" in names else Format.PICKLE
    if "serialized_exported_program.json" in names:
        raise BadModelError(
            f"{file.name} was exported by torch 2.7 or earlier; load it with torch.export.load"
            f" and save it again under torch {torch.__version__}"
        )
    raise BadModelError(f"{file.name} is a zip archive with no model in it; {_SAVE_A_PROGRAM}")


def not_a_program(file: Path) -> BadModelError:
    return BadModelError(
        f"{file.name} is {Format.PICKLE.value}, as torch.save writes them, and lacks the model's"
        f" code; {_SAVE_A_PROGRAM}, or put its class in model.py beside the state_dict and set"
        ' runtime: "model.py"'
    )


def _damaged(file: Path, sign: str) -> BadModelError:
    return BadModelError(f"{file.name} is truncated or damaged ({sign}); copy it again")


def open_kept(
    model: Model, key: str, build: Callable[[Path], None], read: Callable[[Path], T]
) -> T:
    """Reads a kept folder. One that has been damaged is built again."""
    folder = model.kept(key, build)
    try:
        return read(folder)
    except (OSError, EOFError, ValueError, TypeError, zipfile.BadZipFile) as error:
        model.reject(folder, error)
    return read(model.kept(key, build))


def open_copy(model: Model, file: Path, read: Callable[[Path], T]) -> T:
    """Reads a copy of file that nothing will change."""

    def copy(folder: Path) -> None:
        shutil.copyfile(file, folder / _COPY)
        with (folder / _COPY).open("rb") as stream:
            is_zip = stream.read(2) == b"PK"
        if is_zip:
            # This also catches a file that was overwritten while it was copied.
            try:
                Archive(folder / _COPY).verify()
            except _DAMAGE as error:
                raise _damaged(file, str(error)) from None

    return open_kept(model, _KEY, copy, lambda folder: read(folder / _COPY))


def kept_package(model: Model) -> Path:
    """Returns the folder that a package is unpacked in, since a library has to be a file."""

    def unpack(folder: Path) -> None:
        try:
            with zipfile.ZipFile(model.file) as archive:
                for name, record in _records(archive).items():
                    record.filename = name  # extract keeps it within the folder
                    archive.extract(record, folder / _UNPACKED)
        except _DAMAGE as error:
            raise _damaged(model.file, str(error)) from None

    return model.kept(_KEY, unpack) / _UNPACKED


def choose_model(file: Path, names: Collection[str]) -> str:
    """Picks among the models of a PT2 archive."""
    if "model" in names:
        return "model"
    if len(names) == 1:
        return next(iter(names))
    raise BadModelError(
        f"{file.name} holds the models {sorted(names)}; package one alone, or name one 'model'"
    )


class Archive:
    """An archive mapped copy-on-write, so what a model changes in place stays its own."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._zip = zipfile.ZipFile(path)
        self.records = _records(self._zip)
        with path.open("rb") as file:
            self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        # Faults would read a cold file in small pieces, in the order of the layers.
        self._memory.madvise(mmap.MADV_WILLNEED)

    def read(self, name: str) -> bytes:
        return self._zip.read(self.records[name])

    def tensor(self, name: str) -> torch.Tensor:
        """Returns a record's bytes, with a storage of their own that keeps the mapping alive."""
        record = self.records[name]
        if not record.file_size:
            return torch.empty(0, dtype=torch.uint8)
        start = self._start(record)
        if record.compress_type != zipfile.ZIP_STORED or start % _ALIGNMENT:
            # Another tool has packed the archive again.
            return torch.frombuffer(bytearray(self.read(name)), dtype=torch.uint8).clone()
        return torch.frombuffer(
            self._memory, dtype=torch.uint8, count=record.file_size, offset=start
        )

    def verify(self) -> None:
        for name, record in self.records.items():
            if record.compress_type != zipfile.ZIP_STORED:
                self.read(name)
            elif record.CRC:  # torch can be told to leave it out
                start = self._start(record)
                content = memoryview(self._memory)[start : start + record.file_size]
                if zlib.crc32(content) != record.CRC:
                    raise zipfile.BadZipFile(f"the checksum of {name!r} is wrong")

    def _start(self, record: zipfile.ZipInfo) -> int:
        lengths: tuple[int, int] = _LOCAL_HEADER.unpack_from(self._memory, record.header_offset)
        return record.header_offset + _LOCAL_HEADER.size + sum(lengths)
