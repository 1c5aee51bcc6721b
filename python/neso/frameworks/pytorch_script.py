"""TorchScript. torch 2.16 has dropped torch.jit.load, so this calls what lay beneath it."""

from __future__ import annotations

import contextlib
import importlib
import io
import pickle
import pickletools
import re
import struct
import zipfile
from typing import Any

import torch

from neso.frameworks import BadModelError, Description, Instance, Model
from neso.frameworks.pytorch_archive import Archive, open_copy
from neso.frameworks.pytorch_binding import bind, bind_in_order, ordinal, split, warn_of_misleading
from neso.frameworks.pytorch_program import (
    Call,
    Program,
    cannot_load,
    needs_declaring,
    pick_results,
    warn_of_training,
)

_native: Any = torch._C
_TAKES = {
    "Tensor": False,
    "Optional[Tensor]": False,
    "List[str]": True,
    "Optional[List[str]]": True,
}
# A trace has its mode written into these calls.
_TRACED_IN_TRAINING = re.compile(
    rb"dropout_?\(.*, 0\.\d+, True\)|batch_norm\(.*, True, [\d.e-]+, [\d.e-]+, \w+\)"
)


class Script(Program):
    def __init__(self, model: Model, *, in_order: bool = False) -> None:
        """With in_order, names mean nothing, as under Triton's Python runtime."""
        super().__init__(model)
        self._in_order = in_order
        self._archive = open_copy(model, model.file, Archive)
        self._code = b"".join(
            self._archive.read(name) for name in self._archive.records if name.endswith(".py")
        )
        if b"ops.torchvision." in self._code:  # Triton has these operators built in
            with contextlib.suppress(ImportError):
                importlib.import_module("torchvision")

    def describe(self) -> Description:
        config = self.model.config
        if not (config.get("input") and config.get("output")):
            arguments = _arguments(self._module(torch.device("cpu")))
            needs_declaring(
                self.model,
                "TorchScript does not record the types and shapes of its tensors",
                [argument.name for argument in arguments if not argument.has_default_value()],
            )
        return Description()

    def load(self, instance: Instance, device: torch.device | None) -> tuple[Call, torch.device]:
        module = self._module(device)
        if self._in_order:
            torch.jit._recursive.wrap_cpp_module(module).eval()  # type: ignore[no-untyped-call]
        is_training = module.hasattr("training") and module.training
        if (is_training and b"self.training" in self._code) or _TRACED_IN_TRAINING.search(
            self._code
        ):
            warn_of_training(self.model)
        forward, arguments = module.forward, _arguments(module)
        results = self._bind_outputs(instance, forward.schema.returns[0].type)
        # With KIND_MODEL the model moves its inputs itself.
        device = device or torch.device("cpu")
        if len(arguments) == 1 and arguments[0].type.kind() == "DictType":
            _check_dict(instance, arguments[0])
            return lambda inputs: pick_results(forward(inputs), results), device

        indexes = self._bind_inputs(instance, arguments)
        defaults = [argument.default_value for argument in arguments]

        def call(inputs: dict[str, Any]) -> dict[str, Any]:
            values = defaults.copy()
            for name, value in inputs.items():
                values[indexes[name]] = value
            return pick_results(forward(*values), results)

        return call, device

    def _module(self, device: torch.device | None) -> Any:
        try:
            module = _load_mapped(self._archive, device)
        except (RuntimeError, IndexError, KeyError, ValueError) as error:
            raise cannot_load(self.model, error) from None
        if not module._has_method("forward"):
            raise BadModelError(
                f"{self.model.file.name} has no forward(); give the module one, and save it again"
            )
        return module

    def _bind_inputs(self, instance: Instance, arguments: list[Any]) -> dict[str, int]:
        declared, added = split(instance.config, "input", instance.inputs)
        names = [argument.name for argument in arguments]
        if self._in_order and len(instance.inputs) <= len(arguments):
            indexes = bind_in_order("input", instance.inputs, names, self.model.warn)
        else:
            indexes = bind("input", declared, added, [[name] for name in names], self.model.warn)
        given = {index: name for name, index in indexes.items()}
        optional = {t["name"] for t in instance.config.get("input", ()) if t.get("optional")}
        for index, argument in enumerate(arguments):
            name, kind = given.get(index), argument.type.annotation_str
            what = f"forward()'s argument {argument.name}: {kind}"
            is_needed = not argument.has_default_value() and not kind.startswith("Optional")
            if kind not in _TAKES and (name is not None or is_needed):
                raise BadModelError(
                    f"no input can fill {what}; have it take tensors, lists of strings or one"
                    " Dict[str, Tensor], and give anything else a default"
                )
            if name is None and is_needed:
                raise BadModelError(f"no input is declared for {what}; add one to config.pbtxt")
            if name in optional and is_needed:
                raise BadModelError(
                    f"input {name!r} is optional, but {what} has no default; remove optional"
                )
            if name is not None and _TAKES[kind] != (instance.inputs[name] == "BYTES"):
                raise _misfit(name, what, _TAKES[kind])
        return indexes

    def _bind_outputs(self, instance: Instance, returns: Any) -> dict[str, int]:
        declared, added = split(instance.config, "output", instance.outputs)
        fields = self._fields(returns)
        if self._in_order:
            return bind_in_order("output", instance.outputs, fields, self.model.warn)
        if returns.kind() == "DictType":
            return dict.fromkeys(instance.outputs, 0)  # picked by key
        count = _count(returns)
        if count is None:
            count = max(len(instance.outputs), *((ordinal(n) or 0) + 1 for n in instance.outputs))
        # A list's length shows only when it is returned, so this bound is just against a slip.
        names = [[f"OUTPUT__{index}"] for index in range(min(count, 1 << 16))]
        indexes = bind("output", declared, added, names, self.model.warn)
        # Triton pays no heed to a named tuple's fields, so a repository may depend on the order.
        named = {name: index for name, index in indexes.items() if name in fields}
        warn_of_misleading("output", named, fields, self.model.warn)
        return indexes

    def _fields(self, returns: Any) -> list[str]:
        """Returns the fields of a flat named tuple, which only the source records."""
        if returns.kind() != "TupleType" or _count(returns) != len(returns.elements()):
            return []
        name = re.escape(returns.annotation_str.rpartition(".")[2])
        found = re.search(rf"class {name}\(NamedTuple\):\n((?:  .*\n)+)".encode(), self._code)
        return re.findall(r"(?m)^  (\w+) ?:", found[1].decode()) if found else []


def _check_dict(instance: Instance, argument: Any) -> None:
    kind = argument.type.annotation_str
    takes_strings = _TAKES.get(kind.removeprefix("Dict[str, ").removesuffix("]"))
    for name, own in instance.inputs.items():
        if takes_strings is not None and takes_strings != (own == "BYTES"):
            raise _misfit(name, f"forward()'s argument {argument.name}: {kind}", takes_strings)


def _misfit(name: str, what: str, takes_strings: bool) -> BadModelError:
    wanted = "TYPE_STRING" if takes_strings else "a numeric data_type"
    return BadModelError(f"input {name!r} does not fit {what}; give it {wanted}")


def _arguments(module: Any) -> list[Any]:
    return list(module.forward.schema.arguments[1:])


def _count(returns: Any) -> int | None:
    """Returns how many results a type flattens to, if the type tells."""
    if returns.kind() == "TupleType":
        counts = [_count(element) for element in returns.elements()]
        return None if None in counts else sum(filter(None, counts))
    is_one = returns.annotation_str in (*_TAKES, "int", "float", "bool", "str")
    return 1 if is_one else None


def _load_mapped(archive: Archive, device: torch.device | None) -> Any:
    """Loads a module whose tensors stay in the mapping.

    torch's plain loader reads every weight into the heap. That of torch.package takes storages
    which are loaded already, so it is given those, and the rest of the archive in its layout.
    """
    storages = _native.DeserializationStorageContext()
    rest = io.BytesIO()
    with zipfile.ZipFile(rest, "w") as package:
        for name in archive.records:
            folder, _, key = name.partition("/")
            if folder == "data":
                storages.add_storage(key, archive.tensor(name))
            elif folder == "constants":
                storages.add_storage(name, archive.tensor(name))
            elif folder == "code":
                package.writestr(f"model/.data/ts_code/{name}", archive.read(name))
            elif name == "data.pkl":
                package.writestr(f"model/.data/ts_code/0/{name}", archive.read(name))
            elif name == "constants.pkl":
                renamed = _prefix_storage_keys(archive.read(name), "constants/")
                package.writestr(f"model/.data/ts_code/0/{name}", renamed)
            elif name in ("version", ".data/version", "byteorder"):
                package.writestr(f"model/{name}", archive.read(name))
    rest.seek(0)
    reader = _native.PyTorchFileReader(rest)
    unit = _native.CompilationUnit()
    return _native._import_ir_module_from_package(unit, reader, storages, device, "0")


def _prefix_storage_keys(pickled: bytes, prefix: str) -> bytes:
    """Weights and constants both number their storages from 0, and have to share one table."""
    operations = list(pickletools.genops(pickled))
    ends = [start for _, _, start in operations[1:]] + [len(pickled)]
    pieces: list[bytes | str] = []  # a string is written out each time, never taken from the memo
    pushes: list[int] = []  # the indexes of pieces that are not memo writes
    memo: dict[object, bytes | str] = {}
    for (operation, argument, start), end in zip(operations, ends, strict=True):
        piece: bytes | str = pickled[start:end]
        if operation.name.endswith("PUT"):
            memo[argument] = pieces[-1]
            pieces.append(piece)
            continue
        if operation.name == "BINUNICODE":
            piece = str(argument)
        elif operation.name.endswith("GET") and isinstance(memo[argument], str):
            piece = memo[argument]
        elif operation.name == "BINPERSID":  # after the key, the device, the size and TUPLE
            pieces[pushes[-4]] = prefix + str(pieces[pushes[-4]])
        pushes.append(len(pieces))
        pieces.append(piece)
    return b"".join(_pickled(piece) if isinstance(piece, str) else piece for piece in pieces)


def _pickled(text: str) -> bytes:
    encoded = text.encode(errors="surrogatepass")
    return pickle.BINUNICODE + struct.pack("<I", len(encoded)) + encoded
