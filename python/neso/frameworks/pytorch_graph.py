"""An exported graph as a plain Python function, kept so that a later start skips the compiler.

Reading a graph takes torch's whole export machinery, which needs seconds to import. What comes
of it is straight-line code that calls operators, and needs only torch.
"""

from __future__ import annotations

import builtins
import copy
import inspect
import json
import marshal
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import torch

from neso.frameworks import Model
from neso.frameworks.pytorch_archive import open_kept

# The key names the layout of the file, and changes with it.
_KEY, _FILE = "pytorch-graph-1", "graph.marshal"
_LEAF: dict[str, Any] = {"type": None, "context": None, "children_spec": []}
_GUARDS = "_guards_fn"


@dataclass(frozen=True)
class Graph:
    forward: Callable[..., Any]  # from flat inputs to flat outputs
    arguments: list[Any]  # those that were fixed at export, with None for the others


def load_graph(
    model: Model,
    device: torch.device | None,
    read_program: Callable[[], dict[str, Any]],
    weights: Mapping[str, Any],
    constants: Mapping[str, Any],
) -> Graph:
    def build(folder: Path) -> None:
        module, examples = _deserialize(read_program(), weights, constants)
        fixed = [e if isinstance(e, int | float | str) else None for e in examples]
        (folder / _FILE).write_bytes(marshal.dumps((_generate(module), fixed)))

    def read(folder: Path) -> Any:
        return marshal.loads((folder / _FILE).read_bytes())

    code, fixed = open_kept(model, f"{_KEY}-{device}", build, read)
    return Graph(_link(code, {**weights, **constants}), fixed)


def _deserialize(
    program: dict[str, Any], weights: Mapping[str, Any], constants: Mapping[str, Any]
) -> tuple[Any, list[Any]]:
    """Returns the module, and an example of each input."""
    from torch._export.serde import schema, serialize

    major, ours = program["schema_version"]["major"], schema.SCHEMA_VERSION[0]
    if major != ours:
        saver = program.get("torch_version", "of another version")
        raise ValueError(f"torch {saver} saved it in schema {major}, and this one reads {ours}")
    _flatten_results(program["graph_module"])
    serde: Any = serialize
    exported = serde.ExportedProgramDeserializer().deserialize(
        serde._dict_to_dataclass(schema.ExportedProgram, program),
        dict(weights),
        dict(constants),
        b"",
    )
    # torch writes the checks of the inputs' sizes into the graph only if it has examples.
    nodes = exported.graph.find_nodes(op="placeholder")
    examples = [
        node.meta.get("val")
        for node, spec in zip(nodes, exported.graph_signature.input_specs, strict=True)
        if spec.kind.name == "USER_INPUT"
    ]
    exported._example_inputs = exported.call_spec.in_spec.unflatten(examples)
    return exported.module(), examples


def _flatten_results(module: dict[str, Any]) -> None:
    """Has the program return a plain tuple, so the class of its result need not be installed."""
    root, *submodules = module["module_call_graph"]
    leaves = [_LEAF for spec in module["signature"]["output_specs"] if "user_output" in spec]
    flat = {"type": "builtins.tuple", "context": "null", "children_spec": leaves}
    root["signature"]["out_spec"] = json.dumps([1, flat])
    for entry in submodules:
        entry["signature"] = None


def _generate(module: Any) -> dict[str, Any]:
    """Returns a module's code and what it refers to, in types that marshal takes. It is used up."""
    from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
    from torch.package.importer import sys_importer

    fx: Any = torch.fx
    weights, branches, imports = {}, {}, set()
    for number, node in enumerate(module.graph.nodes):
        target = node.target
        if node.op == "get_attr":
            node.target = f"attribute_{number}"
            value = attrgetter(target)(module)
            if isinstance(value, torch.fx.GraphModule):
                branches[node.target] = _generate(copy.deepcopy(value))
            else:
                weights[node.target] = target
        elif isinstance(target, torch._ops.HigherOrderOperator):
            imports.add(type(target).__module__)
        elif isinstance(target, torch._ops.OpOverload) and target.namespace != "aten":
            imports.add("torch._export.serde.serialize")  # which may be what registered it
    module.graph.set_codegen(fx.graph.CodeGen())  # no packing and unpacking of arguments
    python = module.graph.python_code("self")
    header = fx.graph_module._format_import_block(python.globals, sys_importer)
    source = "\n".join([*(f"import {name}" for name in sorted(imports)), header, python.src])
    guards = _guards_of(module)
    return {
        "code": compile(source, "<exported graph>", "exec"),
        "weights": weights,
        "branches": branches,
        "guards": guards,
        "symbolic": bool(guards and ({*guards.co_names} - {"torch", "math"}) & SYMPY_INTERP.keys()),
    }


def _guards_of(module: Any) -> CodeType | None:
    """Returns the checks of the inputs' sizes, without the wrapper that is there for dynamo."""
    if not hasattr(module, _GUARDS):
        return None
    function = getattr(module, _GUARDS).forward
    code: CodeType = inspect.getclosurevars(function).nonlocals.get("func", function).__code__
    return code


def _link(generated: Mapping[str, Any], weights: Mapping[str, Any]) -> Callable[..., Any]:
    attributes = {name: weights[target] for name, target in generated["weights"].items()}
    attributes |= {name: _link(branch, weights) for name, branch in generated["branches"].items()}
    if generated["guards"]:
        names = {"torch": torch, "math": math, "inf": math.inf, "__builtins__": builtins}
        if generated["symbolic"]:
            from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

            names |= SYMPY_INTERP
        attributes[_GUARDS] = FunctionType(generated["guards"], names)
    scope: dict[str, Any] = {}
    exec(generated["code"], scope)
    return partial(scope["forward"], SimpleNamespace(**attributes))
