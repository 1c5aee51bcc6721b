"""Finds a model's plan and its plugins, and says why a plan does not load. Needs no card."""

from __future__ import annotations

import mmap
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from neso.frameworks import BadModelError, Model

MAGIC = b"ftrt"
_OLD_MAGIC = b"ptrt"
_REBUILD = "build it again on this card with TensorRT {version}"
_OLDEST = (10, 1)  # the earliest whose bindings are known to have every call that is needed

# By the words of TensorRT's own message. The first to match is taken.
_FIXES = (
    (
        r"HostCodeAllowed",
        "It is version-compatible, so it holds a program of its own. If you trust it, start the"
        " server with --backend-config=tensorrt,version-compatible=true",
    ),
    (
        r"incompatible device|device is not compatible",
        f"It is for another kind of card; {_REBUILD}, and name a plan for each compute capability"
        " in cc_model_filenames if the cards differ",
    ),
    (
        r"this version of TensorRT|Version tag|serialization version",
        f"It is for another version of TensorRT or another platform; {_REBUILD}, or name a"
        " Python that has the version that built it with --python",
    ),
    (
        r"Plugin Registry|find plugin",
        "It needs a plugin; name the library in model_operations {{ op_library_filename }}"
        " or in --backend-config=tensorrt,plugins=PATH",
    ),
    (r"header\.size", "It is cut short, or has something after its end; copy it again"),
    (r"OutOfMemory|out of memory", "The card is full; unload a model, or use fewer instances"),
)


def check_version(version: str) -> None:
    if tuple(map(int, version.split(".")[:2])) < _OLDEST:
        raise BadModelError(
            f"this Python has TensorRT {version}, and the backend needs {_OLDEST[0]}.{_OLDEST[1]}"
            " or later; build the plan again with one, and name its Python with --python"
        )


def choose(model: Model, capability: str) -> Path:
    """Returns the plan for a card of a compute capability, such as "8.6"."""
    by_capability = model.config.get("cc_model_filenames", {})
    if capability in by_capability:
        path: Path = model.version_dir / by_capability[capability]
        if not path.exists():
            raise BadModelError(
                f"cc_model_filenames names {path} for compute capability {capability},"
                " but there is no such file"
            )
        return path
    if not model.file.exists():
        raise BadModelError(
            f"there is no plan for this card, of compute capability {capability}: add one to"
            f" cc_model_filenames, which has {', '.join(sorted(by_capability))}"
        )
    return model.file


@contextmanager
def mapped(path: Path) -> Iterator[memoryview]:
    """Yields the plan in a file, which nothing may refer to afterwards."""
    if not path.is_file() or path.stat().st_size == 0:
        raise BadModelError(_no_plan(path, "a folder" if path.is_dir() else "empty"))
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
        start = _start(path, mapping)
        mapping.madvise(mmap.MADV_WILLNEED)
        with memoryview(mapping) as whole, whole[start:] as plan:
            yield plan


def _start(path: Path, data: mmap.mmap) -> int:
    head = data[:64]
    if head.startswith(MAGIC):
        return 0
    # Ultralytics writes a length and that much JSON ahead of the plan.
    after = 4 + int.from_bytes(head[:4], "little")
    if head[4:5] == b"{" and data[after : after + len(MAGIC)] == MAGIC:
        return after
    if head.startswith(b"version https://git-lfs"):
        raise BadModelError(f"{path} is a Git LFS pointer; fetch the plan with 'git lfs pull'")
    if head.startswith(_OLD_MAGIC):
        raise BadModelError(f"{path} is a plan of TensorRT 8 or earlier; build it again")
    if head.startswith(b"PK"):
        raise BadModelError(_no_plan(path, "a zip archive, as PyTorch and Torch-TensorRT save"))
    if head.startswith(b"\x08"):  # the tag of ir_version
        raise BadModelError(
            _no_plan(path, "probably an ONNX model")
            + ', or serve it as model.onnx with the execution accelerator "tensorrt"'
        )
    raise BadModelError(_no_plan(path, f"a file that begins with {head[:8]!r}"))


def _no_plan(path: Path, what: str) -> str:
    return (
        f"{path} is not a TensorRT plan, but {what};"
        " build one with 'trtexec --onnx=model.onnx --saveEngine=model.plan'"
    )


def explain(path: Path, errors: Sequence[str], version: str, card: str) -> str:
    """Turns what TensorRT logged as it refused a plan into a cause and a fix."""
    said = " ".join(errors) or "nothing"
    fixes = (fix for words, fix in _FIXES if re.search(words, said))
    fix = next(fixes, f"It may be damaged; copy it again, or {_REBUILD}").format(version=version)
    return f"TensorRT {version} cannot load {path} on {card}. {fix}. TensorRT said: {said}"


def plugins(model: Model) -> list[str]:
    """Lists the server's plugin libraries, then the model's. The loader finds a bare name."""
    libraries = [path for path in model.settings.get("plugins", "").split(";") if path]
    for name in model.config.get("model_operations", {}).get("op_library_filename", ()):
        if ".." in Path(name).parts and not Path(name).is_absolute():
            raise BadModelError(
                f"op_library_filename {name!r} leads out of the model's folder;"
                " give an absolute path"
            )
        beside = (folder / name for folder in (model.version_dir, model.dir))
        libraries.append(str(next((path for path in beside if path.exists()), name)))
    return libraries
