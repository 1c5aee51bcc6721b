"""A program that torch.export.save wrote.

torch.export.load reads the weights into the heap, and unpickles the sample inputs with no
limits. This hands torch's deserializer the graph and mapped weights, and skips the samples.
"""

from __future__ import annotations

import io
import json
import math
import re
from collections.abc import Mapping
from typing import Any

import torch

from neso.frameworks import BadModelError, Description, Instance, Model
from neso.frameworks.pytorch_archive import Archive, choose_model, open_copy
from neso.frameworks.pytorch_binding import input_names, leaf_paths, output_names
from neso.frameworks.pytorch_graph import load_graph
from neso.frameworks.pytorch_program import Call, Program, cannot_load, upload, warn_of_training
from neso.frameworks.pytorch_signature import Dynamic, Port, Signature

Json = Mapping[str, Any]

_SYMBOL = re.compile(r"Symbol\('(\w+)'[^()]*\)")
_NUMBERS = {"as_sym_int": torch.int64, "as_sym_float": torch.float64, "as_sym_bool": torch.bool}
# The schema's usual ScalarTypes.
_DTYPES = {
    **dict(enumerate([torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64], 1)),
    6: torch.float16,
    7: torch.float32,
    8: torch.float64,
    12: torch.bool,
    13: torch.bfloat16,
}


class Exported(Program):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._archive = open_copy(model, model.file, Archive)
        graphs = [re.fullmatch(r"models/(.+)\.json", name) for name in self._archive.records]
        self._name = choose_model(model.file, [found[1] for found in graphs if found])
        try:
            self._graph = self._archive.read(f"models/{self._name}.json")
            program = json.loads(self._graph)
            self._read_signature(program)
            if any(map(_is_training, program["graph_module"]["graph"]["nodes"])):
                warn_of_training(model)
        except (KeyError, IndexError, ValueError, TypeError) as error:
            raise cannot_load(model, error) from None

    def _read_signature(self, program: Json) -> None:
        module = program["graph_module"]
        call = module["module_call_graph"][0]["signature"]
        leaves = [
            spec.get("user_input") or spec["constant_input"]
            for spec in module["signature"]["input_specs"]
            if spec.keys() & {"user_input", "constant_input"}
        ]
        # An argument that is not a tensor was fixed at export, and takes no input.
        self._free = {i: leaf["arg"] for i, leaf in enumerate(leaves) if _is_variable(leaf)}
        paths = leaf_paths(call["in_spec"])
        names = input_names([paths[i] for i in self._free], call.get("forward_arg_names") or ())
        arguments = list(self._free.values())
        inputs = [self._port(program, *pair) for pair in zip(names, arguments, strict=True)]
        metas = module["graph"]["tensor_values"]
        devices = (_device(metas[a["as_tensor"]["name"]]) for a in arguments if "as_tensor" in a)
        self._saved_device = next(devices, torch.device("cpu"))
        results = [
            s["user_output"] for s in module["signature"]["output_specs"] if "user_output" in s
        ]
        tuples = module.get("treespec_namedtuple_fields", {})
        fields = {kind: entry["field_names"] for kind, entry in tuples.items()}
        # A named tuple's results answer to their fields too, though auto-complete numbers them.
        by_number = output_names(leaf_paths(call["out_spec"]))
        by_field = output_names(leaf_paths(call["out_spec"], fields))
        outputs = [
            self._port(program, list(dict.fromkeys(own + more)), result["arg"])
            for own, more, result in zip(by_number, by_field, results, strict=True)
        ]
        self._signature = Signature(inputs, outputs)

    def _port(self, program: Json, names: list[str], argument: Json) -> Port:
        ((kind, value),) = argument.items()
        if kind != "as_tensor":
            return Port(names, _NUMBERS.get(kind), [])
        meta = program["graph_module"]["graph"]["tensor_values"][value["name"]]
        shape = [_dimension(size, program["range_constraints"]) for size in meta["sizes"]]
        return Port(names, _dtype(meta["dtype"]), shape)

    def describe(self) -> Description:
        return self._signature.describe(self.model)

    def load(self, instance: Instance, device: torch.device | None) -> tuple[Call, torch.device]:
        relocate = Relocation(self._graph, device)
        try:
            graph = load_graph(
                self.model,
                device,
                lambda: json.loads(self._graph, object_hook=relocate),
                self._weights("weights", relocate),
                self._weights("constants", relocate),
            )
        except (BadModelError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise cannot_load(self.model, error) from None
        ports = self._signature.bind(self.model, instance.config, "input")
        indexes = {name: list(self._free)[port] for name, port in ports.items()}
        numbers = {name for name, index in indexes.items() if "as_tensor" not in self._free[index]}
        results = self._signature.bind(self.model, instance.config, "output")

        def call(inputs: dict[str, Any]) -> dict[str, Any]:
            values = graph.arguments.copy()
            for name, value in inputs.items():
                values[indexes[name]] = value.item() if name in numbers else value
            returned = graph.forward(*values)
            return {name: returned[index] for name, index in results.items()}

        return call, device or self._saved_device

    def _weights(self, kind: str, relocate: Relocation) -> dict[str, Any]:
        folder = f"data/{kind}/"
        if (whole := f"{folder}{self._name}.pt") in self._archive.records:  # as torch 2.8 has it
            return dict(self._unpickle(whole, relocate.target))
        table = self._archive.read(f"{folder}{self._name}_{kind}_config.json")
        storages: dict[str, torch.UntypedStorage] = {}  # tied weights share one
        weights = {}
        for name, entry in json.loads(table, object_hook=relocate)["config"].items():
            record, meta = folder + entry["path_name"], entry["tensor_meta"]
            if entry["use_pickle"]:
                weights[name] = self._unpickle(record, relocate.target)
                continue
            place = _device(meta)
            if record not in storages:
                storages[record] = upload(self._archive.tensor(record), place).untyped_storage()
            sizes, strides = ([n["as_int"] for n in meta[key]] for key in ("sizes", "strides"))
            if math.prod(sizes) and not storages[record].nbytes():
                raise BadModelError(
                    f"{self.model.file.name} has no values for {name!r}; export the model with"
                    " its real weights, not fake or meta tensors"
                )
            dtype = _dtype(meta["dtype"])
            tensor = torch.empty(0, dtype=dtype, device=place)
            tensor.set_(storages[record], meta["storage_offset"]["as_int"], sizes, strides)
            is_parameter = entry["is_param"]
            weights[name] = torch.nn.Parameter(tensor, False) if is_parameter else tensor
        return weights

    def _unpickle(self, record: str, device: torch.device | None) -> Any:
        pickled = self._archive.read(record)
        if "/custom_obj_" in record:  # a C++ class, which TorchScript's own reader rebuilds
            return torch._C._pickle_load_obj(pickled)
        try:
            return torch.load(io.BytesIO(pickled), map_location=device, weights_only=True)
        except Exception:
            raise BadModelError(
                f"{self.model.file.name} holds a pickled Python object ({record}), which could run"
                " any code; export it with plain tensors, compile it with AOTInductor, or load it"
                " in a Python model"
            ) from None


class Relocation:
    """An object_hook that moves the devices in a program's JSON to target, if there is one.

    What a program for a card keeps on the CPU stays there.
    """

    def __init__(self, graph: bytes, target: torch.device | None) -> None:
        self.target = target
        self._home = "cuda" if re.search(rb'"type": ?"cuda"', graph) else "cpu"

    def __call__(self, value: dict[str, Any]) -> dict[str, Any]:
        if self.target and value.keys() == {"type", "index"} and value["type"] == self._home:
            return {"type": self.target.type, "index": self.target.index}
        return value


def _is_variable(leaf: Json) -> bool:
    return bool(leaf.get("arg", {}).keys() & {"as_tensor", *_NUMBERS})


def _is_training(node: Json) -> bool:
    if not re.search(r"dropout|batch_norm(?!\w*\.no_stats)", node["target"]):
        return False
    given = {argument["name"]: argument["arg"] for argument in node["inputs"]}
    is_on = given.get("train", given.get("training")) == {"as_bool": True}
    return is_on and given.get("p") != {"as_float": 0}


def _dtype(number: int) -> torch.dtype:
    if number in _DTYPES:
        return _DTYPES[number]
    from torch._export.serde.serialize import deserialize_scalar_type  # takes seconds

    return deserialize_scalar_type(number)  # type: ignore[arg-type]


def _device(meta: Json) -> torch.device:
    return torch.device(meta["device"]["type"], meta["device"]["index"])


def _dimension(size: Json, ranges: Json) -> int | Dynamic:
    if "as_int" in size:
        return int(size["as_int"])
    symbol = _SYMBOL.sub(r"\1", size["as_expr"]["expr_str"])
    bounds = ranges.get(symbol, {})
    return Dynamic(symbol, bounds.get("min_val") or 0, bounds.get("max_val") or math.inf)
