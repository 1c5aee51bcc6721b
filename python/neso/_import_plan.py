"""Reads a model, without running it, for the imports that a parked process may do in its place.

These are its imports of installed packages, in order, up to the first statement that could change
what they do. The server runs this file as a script, so it uses only the standard library.
"""

import ast
import importlib.util
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

# Their imports set up runtimes that a fork breaks, in ways that do not always show.
UNSAFE_LIBRARIES = frozenset({"jax", "jpype", "mpi4py", "mxnet", "paddle", "ray", "tensorflow"})

# Every worker has these before it reads a model.
_PRELOADED = {"neso", "numpy", "triton_python_backend_utils"}
# Calls, by their full names or how those begin, that no later import can notice.
_HARMLESS_CALLS = {
    *("bool", "dict", "float", "frozenset", "int", "len", "list", "print", "range", "set", "str"),
    *("classmethod", "property", "staticmethod", "tuple", "os.environ.get", "os.getenv"),
    *("logging.getLogger", "warnings.filterwarnings", "warnings.simplefilter"),
}
_HARMLESS_FAMILIES = (
    *("abc.", "collections.", "dataclasses.", "enum.", "functools.", "json.", "os.path."),
    *("pathlib.", "re.", "time.", "triton_python_backend_utils.", "typing."),
)
_NEVER_TRUE = {"TYPE_CHECKING", "typing.TYPE_CHECKING", "__name__ == '__main__'"}


class Import(TypedDict):
    module: str
    names: list[str]  # of `from module import names`, which may load more
    optional: bool  # the model catches its failure


class Plan(TypedDict):
    imports: list[Import]
    modules: list[str]  # the model's own
    hazard: str  # why the model must start plainly, if it must
    sources: list[str]  # the files and folders that the plan depends on


def plan(model_file: Path) -> Plan:
    reader = _Reader([model_file.parent, model_file.parent.parent])
    modules: dict[str, Path] = {}
    try:
        modules = _modules_in(reader.folders)
        hazard = _shadowing(modules, model_file) or reader.read_model(model_file)
    except (SyntaxError, ValueError, OSError, RecursionError) as error:
        hazard = f"reading its code raised {type(error).__name__}"
    sources = [str(path) for path in dict.fromkeys([model_file, *reader.folders, *reader.files])]
    return Plan(imports=reader.imports, modules=list(modules), hazard=hazard, sources=sources)


def _modules_in(folders: list[Path]) -> dict[str, Path]:
    paths = (path for folder in folders for path in sorted(folder.iterdir()))
    return {
        name: path
        for path in paths
        if (name := path.name.partition(".")[0]).isidentifier()
        and (path.suffix in (".py", ".so") or (path / "__init__.py").is_file())
    }


def _shadowing(modules: dict[str, Path], model_file: Path) -> str:
    for name, path in modules.items():
        if path != model_file and _is_installed(name):
            return f"its {path.name} has the name of an installed module"
    return ""


def _is_installed(name: str) -> bool:
    if name in sys.modules:
        return not name.startswith("__")
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None


class _Reader:
    def __init__(self, folders: list[Path]) -> None:
        self.folders = folders
        self.files: list[Path] = []
        self.imports: list[Import] = []
        self._obstacle = ""  # where the first statement is that imports may not be moved above
        self._left_out = False  # an import comes after it

    def read_model(self, file: Path) -> str:
        """Fills imports, and returns the hazard."""
        self._import_own(file.parent, "__init__", [])
        module = self._read(file)
        for model in _named(module.tree.body, "TritonPythonModel"):
            for method in (*_named(model.body, "__init__"), *_named(model.body, "initialize")):
                self._follow(method.body, module)
        libraries = {wanted["module"].partition(".")[0] for wanted in self.imports}
        if unsafe := sorted(libraries & UNSAFE_LIBRARIES):
            return f"{unsafe[0]} does not survive a fork"
        if self._left_out and libraries <= _PRELOADED:
            return f"{self._obstacle} runs before its imports, and could change what they do"
        return ""

    def _read(self, file: Path) -> "_Module":
        self.files.append(file)
        module = _Module(file)
        self._follow(module.tree.body, module)
        return module

    def _follow(self, body: list[ast.stmt], module: "_Module", optional: bool = False) -> None:
        for node in body:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._import(alias.name, [], self.folders, optional)
            elif isinstance(node, ast.ImportFrom):
                names = [alias.name for alias in node.names]
                folders = [module.file.parents[node.level - 1]] if node.level else self.folders
                self._import(node.module or "", names, folders, optional)
            elif isinstance(node, ast.Try):
                self._follow(node.body, module, optional=True)
                for handler in node.handlers:
                    self._check(handler, module)
                for statement in (*node.orelse, *node.finalbody):
                    self._check(statement, module)
            elif isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE:
                self._follow(node.orelse, module, optional)
            else:
                self._check(node, module)

    def _check(self, statement: ast.stmt | ast.ExceptHandler, module: "_Module") -> None:
        if not self._obstacle and not all(map(module.is_harmless, _executed(statement))):
            self._obstacle = f"line {statement.lineno} of {module.file.name}"

    def _import(self, name: str, names: list[str], folders: list[Path], optional: bool) -> None:
        top = name.partition(".")[0]
        for folder in folders:
            if folders is not self.folders or _is_own(folder / top):
                self._import_own(folder, name, names)
                return
        if top in sys.stdlib_module_names or name in _PRELOADED:
            return
        wanted = Import(module=name, names=names, optional=optional)
        if self._obstacle:
            self._left_out = True
        elif wanted not in self.imports:
            self.imports.append(wanted)

    def _import_own(self, folder: Path, name: str, names: list[str]) -> None:
        parts = name.split(".") if name else []
        paths = [folder.joinpath(*parts[: i + 1]) for i in range(len(parts))]
        for path in (*paths, *(folder.joinpath(*parts, member) for member in names)):
            for file in (path / "__init__.py", path.with_name(path.name + ".py")):
                if file.is_file() and file not in self.files:
                    self._read(file)


def _is_own(path: Path) -> bool:
    return path.with_suffix(".py").is_file() or (path.is_dir() and not _is_installed(path.name))


def _named(body: list[ast.stmt], name: str) -> list[ast.ClassDef | ast.FunctionDef]:
    return [n for n in body if isinstance(n, ast.ClassDef | ast.FunctionDef) and n.name == name]


def _executed(node: ast.AST) -> Iterator[ast.AST]:
    """Walks what runs with a statement, in which a decorator is a call and a def has no body."""
    yield node
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        children = [node.args]
    for decorator in getattr(node, "decorator_list", []):
        children.append(ast.Call(decorator, [], []))
    for child in children:
        yield from _executed(child)


class _Module:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.tree = ast.parse(file.read_bytes())
        self._full_names: dict[str, str] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                self._full_names.update({a.asname or a.name: prefix + a.name for a in node.names})

    def is_harmless(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Import):  # under a condition, so it may come first or not at all
            return all(a.name.partition(".")[0] in sys.stdlib_module_names for a in node.names)
        if isinstance(node, ast.ImportFrom):
            return not node.level and node.module in sys.stdlib_module_names
        if isinstance(node, ast.Call):
            name = self._full_name(node.func)
            return name in _HARMLESS_CALLS or name.startswith(_HARMLESS_FAMILIES)
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            return self._full_name(node).startswith("self.")
        return not isinstance(node, ast.AugAssign | ast.Raise | ast.Return)

    def _full_name(self, node: ast.expr) -> str:
        if isinstance(node, ast.Attribute):
            return f"{self._full_name(node.value)}.{node.attr}"
        if isinstance(node, ast.Call):
            return self._full_name(node.func)
        if isinstance(node, ast.Subscript):
            return self._full_name(node.value)
        return self._full_names.get(node.id, node.id) if isinstance(node, ast.Name) else ""


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    with open(3, "w") as server:
        json.dump(plan(Path(sys.argv[1])), server)
