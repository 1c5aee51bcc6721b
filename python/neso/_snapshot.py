"""neso.snapshot. The server's side is internal/backend/python/artifacts."""

import contextlib
import inspect
import json
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

from neso import _link, _mapped, _scratch, _sources

T = TypeVar("T")

# The thread and key of each build under way, which must not wait for itself.
_building: set[tuple[int, str]] = set()
# The modules that were loaded when a result was built: each one's file and digest, by name.
_SOURCES = "sources.json"
# When the worker began. A file that has changed since may not be what its module runs.
started_ns = time.time_ns()


def snapshot(key: str, build: Callable[[], T]) -> T:
    """Returns the result of build(), which runs only if the server has not stored it.

    The result's NumPy arrays and torch tensors are mapped from the store, copy-on-write. It is
    built again when key, or the model's files, config, environment or other code change. With no
    server, or if the result cannot be stored, this is just build().
    """
    if not isinstance(key, str) or not callable(build):
        raise TypeError(
            "neso.snapshot takes a str and a function of no arguments, as in "
            f"neso.snapshot('weights', load), not {type(key).__name__} and {type(build).__name__}"
        )
    if not _link.connected() or (threading.get_ident(), key) in _building:
        return build()
    # What a build imports is known only afterwards, so it cannot name the first entry. An entry
    # whose code has changed leads on to another, which is named by those changes too.
    changes: dict[str, list[str]] = {}
    rejections = 0
    while rejections < 2:  # an entry that does not load is replaced, once
        args = {"key": key, "code": _defining_file(build), "changes": changes}
        if not (place := _link.call("snapshot_open", args)):
            break
        if place["build"]:
            return _build(key, build, place["dir"])
        try:
            known, changes = changes, _changes(Path(place["dir"])) | changes
            if changes == known:
                return cast(T, _mapped.load(Path(place["dir"])))
        except Exception as error:
            rejections += 1
            _link.call("snapshot_reject", {"dir": place["dir"], **_failure(error)})
    return build()


def _changes(folder: Path) -> dict[str, list[str]]:
    """Returns the digests of the modules that are not as an entry's build had them."""
    return {
        name: sorted(now)
        for name, (file, digest) in json.loads((folder / _SOURCES).read_bytes()).items()
        if (now := _sources.digests_now(name, file)) - {digest}
    }


def _record_sources(folder: Path, before: dict[str, str], began_ns: int) -> None:
    sources = {}
    for name, file in _sources.loaded().items():
        sources[name] = str(Path(file).absolute()), _sources.digest(file)
        if Path(file).stat().st_ctime_ns > (started_ns if name in before else began_ns):
            raise OSError(f"{file} has changed since it may have been imported")
    (folder / _SOURCES).write_text(json.dumps(sources))


def _build(key: str, build: Callable[[], T], folder: str) -> T:
    """Ends the transaction that the server has begun in folder, whatever happens."""
    mark = (threading.get_ident(), key)
    _building.add(mark)
    outcome: dict[str, object] = {"abandoned": True}
    try:
        before, began_ns = _sources.loaded(), time.time_ns()
        built = build()
        try:
            _record_sources(Path(folder), before, began_ns)
            _mapped.dump(built, Path(folder))
            # Before the commit, so that what cannot be loaded is never stored. The mapping
            # follows the file when it is renamed.
            mapped = cast(T, _mapped.load(Path(folder)))
            outcome = {}
        except Exception as error:
            outcome = _failure(error)
    finally:
        _building.discard(mark)
        committed = _link.call("snapshot_commit", {"dir": folder, **outcome})
    return mapped if committed else built


def folder(key: str, build: Callable[[Path], None]) -> Path:
    """Returns a folder that build has filled: the store's, or else a temporary one."""
    args = {"key": key, "code": _defining_file(build), "changes": {}}
    if _link.connected() and (place := _link.call("snapshot_open", args)):
        if not place["build"]:
            return Path(place["dir"])
        outcome: dict[str, object] = {"abandoned": True}
        try:
            build(Path(place["dir"]))
            outcome = {}
        except OSError as error:  # the store may be full
            outcome = _failure(error)
        finally:
            kept = _link.call("snapshot_commit", {"dir": place["dir"], **outcome})
        if kept:
            return Path(kept)
    temporary = _scratch.folder()
    build(temporary)
    return temporary


def reject_folder(kept: Path, error: Exception) -> None:
    if _link.connected():
        _link.call("snapshot_reject", {"dir": str(kept), **_failure(error)})


def _failure(error: Exception) -> dict[str, object]:
    return {
        "error": f"{type(error).__name__}: {error}",
        "errno": (error.errno or 0) if isinstance(error, OSError) else 0,
        "passing": isinstance(error, OSError | MemoryError),
    }


def _defining_file(build: Callable[..., object]) -> str:
    """A Python-based backend's code lies outside the model's folder, and counts too."""
    with contextlib.suppress(TypeError):
        path = Path(inspect.getfile(getattr(build, "func", build)))  # func is a partial's
        if path.is_file():
            return str(path.absolute())
    return ""
