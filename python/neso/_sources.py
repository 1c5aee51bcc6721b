"""The code that a process has loaded from outside its environment."""

import contextlib
import hashlib
import os
import sys
import tempfile
from importlib import machinery, util
from pathlib import Path

_STANDARD = tuple(
    f"{prefix}/{sys.platlibdir}/python3" for prefix in (sys.base_prefix, sys.base_exec_prefix)
)
_OWN = ("neso", "triton_python_backend_utils", "c_python_backend_utils")


def is_installed(path: str) -> bool:
    """Says whether a file or folder belongs to the standard library, or to a package installer."""
    path += os.sep
    return "/site-packages/" in path or "/dist-packages/" in path or path.startswith(_STANDARD)


def loaded() -> dict[str, str]:
    """Returns each such module's file, by its name."""
    # Libraries generate modules in temporary folders, as torch does at import.
    generated = f"{tempfile.tempdir}/{tempfile.gettempprefix()}"
    return {
        name: file
        for name, module in sys.modules.copy().items()
        if (file := _file_of(module)).endswith((".py", ".pyc", ".so"))
        and not is_installed(file)
        and not (file.startswith(generated) and Path(file).parents[1] == Path(generated).parent)
        and name.partition(".")[0] not in _OWN
        and Path(file).is_file()
    }


def _file_of(module: object) -> str:
    try:
        # Not getattr, which would wake lazy modules.
        return str(object.__getattribute__(module, "__dict__").get("__file__"))
    except AttributeError:
        return ""


def digest(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


def digests_now(name: str, last_file: str) -> set[str]:
    """Returns the digests of the files that a module, loaded or not, may now come from."""
    found = set()
    for file in [_file_of(sys.modules[name])] if name in sys.modules else [last_file, _find(name)]:
        with contextlib.suppress(OSError):
            found.add(digest(file))
    return found


def _find(name: str) -> str:
    """Unlike find_spec, runs no package on the way to a module."""
    top, *rest = name.split(".")
    try:
        spec = util.find_spec(top)
        for part in rest:
            folders = list(spec.submodule_search_locations or ()) if spec else []
            spec = machinery.PathFinder.find_spec(part, folders)
    except (ImportError, ValueError):
        return ""
    return (spec and spec.origin) or ""
