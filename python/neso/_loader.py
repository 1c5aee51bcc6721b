"""Imports a model.py."""

import os
import sys
from collections.abc import Callable
from importlib import machinery, util
from pathlib import Path
from typing import Any

from neso._errors import TritonModelException
from neso._sources import is_installed


class _UncachedLoader(machinery.SourceFileLoader):
    """Writes no __pycache__. sys.dont_write_bytecode would slow every library's import too."""

    def set_data(self, path: str, data: Any, *, _mode: int = 0) -> None:
        pass


def _uncached_finder(folders: list[str], repository: str) -> Callable[[str], machinery.FileFinder]:
    make_finder = machinery.FileFinder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_UncachedLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )

    def hook(path: str) -> Any:
        shared = not is_installed(path) and _is_within(path, [repository])
        if not shared and not _is_within(path, folders):
            raise ImportError("not a repository's folder")
        return make_finder(path)

    return hook


def _is_within(path: str, folders: list[str]) -> bool:
    resolved = Path(os.path.realpath(path))
    return any(resolved.is_relative_to(os.path.realpath(folder)) for folder in folders)


class ModelCode:
    """A model's file, with its folders on sys.path."""

    def __init__(self, model_file: str, model_dir: str, version_dir: str) -> None:
        self._file = Path(model_file)
        self._folders = list(dict.fromkeys([version_dir, model_dir, str(self._file.parent)]))
        self._hook = _uncached_finder(self._folders, str(Path(model_dir).parent))
        sys.path_hooks.insert(0, self._hook)
        for folder in self._folders:
            sys.path_importer_cache.pop(folder, None)
        sys.path += self._folders
        # As on Triton the module is "1.model", so that relative imports work.
        self._package = self._file.parent.name if self._file.parent == Path(version_dir) else ""

    def load_class(self) -> Any:
        name = self._file.stem
        if self._package:
            self._import_package()
            name = f"{self._package}.{name}"
        module = _run_module(name, self._file)
        if not hasattr(module, "TritonPythonModel"):
            raise TritonModelException(f"{self._file} must define the class TritonPythonModel.")
        return module.TritonPythonModel

    def _import_package(self) -> None:
        # In a test, another model may have had the same version number.
        for name in [name for name in sys.modules if name.startswith(f"{self._package}.")]:
            del sys.modules[name]
        initializer = self._file.with_name("__init__.py")
        if initializer.is_file():
            _run_module(self._package, initializer)
        else:
            spec = machinery.ModuleSpec(self._package, None, is_package=True)
            spec.submodule_search_locations = [str(self._file.parent)]
            sys.modules[self._package] = util.module_from_spec(spec)

    def forget(self) -> None:
        """Makes way for another model, whose modules may have the same names."""
        sys.path_hooks.remove(self._hook)
        for folder in self._folders:
            sys.path.remove(folder)
        prefixes = tuple(folder + os.sep for folder in self._folders)
        for name, module in list(sys.modules.items()):
            loader = getattr(module, "__dict__", {}).get("__loader__")
            if isinstance(loader, _UncachedLoader) and loader.path.startswith(prefixes):
                del sys.modules[name]


def _run_module(name: str, file: Path) -> Any:
    loader = _UncachedLoader(name, str(file))
    spec = util.spec_from_file_location(name, file, loader=loader)
    assert spec is not None  # it was given a loader
    module = sys.modules[name] = util.module_from_spec(spec)
    loader.exec_module(module)
    return module
