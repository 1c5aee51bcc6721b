"""Reads TensorFlow's two formats for their tensors, and starts a session on either."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.core.protobuf import saved_model_pb2

from neso.frameworks import BadModelError, Model, TensorSpec

_TYPES = {
    **{
        f"{kind}{bits}": f"{kind.upper()}{bits}"
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    "bool": "BOOL",
    "bfloat16": "BF16",
    "string": "BYTES",
}
_DEFAULT_SIGNATURE = "serving_default"
_NODE_TRAIL = re.compile(r"\s*\[\[.*?\]\]|\{\{function_node .*?\}\}\s*")


class Port(NamedTuple):
    """An input or output."""

    spec: TensorSpec
    tensor: str  # its name in the graph
    default: Any = None  # what is fed in place of an absent input, if the graph has none of its own


def brief(error: Exception) -> str:
    """Returns TensorFlow's message on one line, without the nodes that led to it."""
    return " ".join(_NODE_TRAIL.sub("", getattr(error, "message", str(error))).split())


def _port(name: str, tensor: str, dtype: Any, shape: Any, *, optional: bool = False) -> Port:
    dims = None if shape.rank is None else [-1 if dim is None else dim for dim in shape.as_list()]
    # The server refuses a type that it does not know, by name.
    kind = _TYPES.get(dtype.base_dtype.name, dtype.name)
    return Port(TensorSpec(name, kind, dims, optional), tensor if ":" in tensor else f"{tensor}:0")


def _servable(model: Model, outputs: Iterable[Port]) -> dict[str, Port]:
    """Leaves out the outputs that the protocol cannot carry, unless the configuration has them."""
    kept, named = {}, _named_outputs(model)
    for port in outputs:
        if port.spec.type in _TYPES.values() or port.spec.name in named:
            kept[port.spec.name] = port
        elif not named:
            model.warn(f"output {port.spec.name!r} is left out, as it is {port.spec.type}")
    return kept


def _named_inputs(model: Model) -> list[str]:
    config, sequences = model.config, model.config.get("sequence_batching", {})
    return [
        *(
            t.get("name", "")
            for t in (*config.get("input", ()), *sequences.get("control_input", ()))
        ),
        *(state.get("input_name", "") for state in sequences.get("state", ())),
        *(name for made in config.get("batch_input", ()) for name in made.get("target_name", ())),
    ]


def _named_outputs(model: Model) -> list[str]:
    states = model.config.get("sequence_batching", {}).get("state", ())
    return [
        *(output.get("name", "") for output in model.config.get("output", ())),
        *(state.get("output_name", "") for state in states),
    ]


def _parse(path: Path, into: Any, what: str) -> Any:
    try:
        if path.suffix == ".pbtxt":
            text_format.Parse(path.read_text(), into)
        else:
            into.ParseFromString(path.read_bytes())
    except (message.DecodeError, text_format.ParseError, UnicodeError):
        raise BadModelError(
            f"'{path}' is not a {what}, or not a whole one; export or copy it again"
        ) from None
    except OSError as error:
        raise BadModelError(f"cannot read '{path}': {error.strerror}") from None
    return into


@contextmanager
def _loading(path: Path) -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, ValueError, KeyError, RuntimeError) as error:
        if op := re.search(r"Op type not registered '(\w+)'|No op named (\w+)", str(error)):
            raise BadModelError(
                f"'{path}' uses the op {op[1] or op[2]}, which TensorFlow {tf.__version__} lacks;"
                ' name its library with model_operations { op_library_filename: "NAME.so" }'
            ) from error
        raise BadModelError(
            f"TensorFlow {tf.__version__} cannot load '{path}': {brief(error)};"
            " copy it again, or run it on the TensorFlow that saved it with a requirements.txt"
        ) from error


class SavedModel:
    """One signature of one graph. Its tensors go by the signature's keys."""

    def __init__(self, model: Model) -> None:
        self._folder = model.file
        self.tags = [
            tag.strip() for tag in (model.parameters.get("TF_GRAPH_TAG") or "serve").split(",")
        ]
        graph = self._find_graph()
        self.is_from_version_1 = not graph.HasField("object_graph_def")
        self.signature_name = self._choose_signature(model, graph.signature_def)
        signature = graph.signature_def[self.signature_name]
        defaulted = {n.name for n in graph.graph_def.node if n.op == "PlaceholderWithDefault"}
        stated = getattr(signature, "defaults", ())  # a tf.function's, from TensorFlow 2.14 on

        def port(key: str, info: Any, optional: bool) -> Port:
            if not info.name:
                return Port(TensorSpec(key, "sparse or ragged", None), "")
            dtype, shape = tf.as_dtype(info.dtype), tf.TensorShape(info.tensor_shape)
            return _port(key, info.name, dtype, shape, optional=optional)

        # Auto-complete leaves out an optional input, but a signature lists it to be sent.
        has_defaults = bool(_named_inputs(model))
        self.inputs: dict[str, Port] = {}
        for key, info in sorted(signature.inputs.items()):
            default = tf.make_ndarray(signature.defaults[key]) if key in stated else None
            is_optional = key in stated or info.name.partition(":")[0] in defaulted
            self.inputs[key] = port(key, info, has_defaults and is_optional)._replace(
                default=default
            )
        self.outputs = _servable(
            model, (port(key, info, False) for key, info in sorted(signature.outputs.items()))
        )

    def _find_graph(self) -> Any:
        files = (self._folder / name for name in ("saved_model.pb", "saved_model.pbtxt"))
        if (file := next(filter(Path.is_file, files), None)) is None:
            nested = next(self._folder.glob("*/saved_model.pb"), None)
            fix = (
                f"move the contents of '{nested.parent}' up into it"
                if nested
                else "write one with tf.saved_model.save() or, from Keras, model.export()"
            )
            raise BadModelError(f"'{self._folder}' is not a folder with a saved_model.pb; {fix}")
        graphs = _parse(file, saved_model_pb2.SavedModel(), "SavedModel").meta_graphs
        if not graphs:
            raise BadModelError(f"'{file}' holds no graph; export or copy it again")
        for graph in graphs:
            if set(graph.meta_info_def.tags) == set(self.tags):
                return graph
        known = [",".join(sorted(graph.meta_info_def.tags)) for graph in graphs]
        raise BadModelError(
            f"'{self._folder}' has no graph tagged {','.join(self.tags)!r};"
            f" set the parameter TF_GRAPH_TAG to {_either(known)}"
        )

    def _choose_signature(self, model: Model, signatures: Iterable[str]) -> str:
        ordinary = sorted(name for name in signatures if not name.startswith("__saved_model_"))
        if not ordinary:
            raise BadModelError(
                f"'{self._folder}' has no signature; pass signatures= to tf.saved_model.save()"
            )
        name = model.parameters.get("TF_SIGNATURE_DEF") or _DEFAULT_SIGNATURE
        if name in ordinary:
            return name
        if name != _DEFAULT_SIGNATURE:
            raise BadModelError(
                f"'{self._folder}' has no signature {name!r};"
                f" set the parameter TF_SIGNATURE_DEF to {_either(ordinary)}"
            )
        if len(ordinary) > 1:
            model.warn(
                f"there is no signature {name!r}, so {ordinary[0]!r} is served;"
                f" set the parameter TF_SIGNATURE_DEF to {_either(ordinary)}"
            )
        return ordinary[0]

    def start(self, config: Any) -> Any:
        with _loading(self._folder), tf.Graph().as_default():
            session = tf.compat.v1.Session(config=config)
            tf.compat.v1.saved_model.load(session, self.tags, str(self._folder))
        return session


def _either(names: Iterable[str]) -> str:
    return " or ".join(map(repr, names))


class GraphDef:
    """A graph, with no signature. Its tensors go by their names, with or without ":0"."""

    def __init__(self, model: Model) -> None:
        self._file = model.file
        definition = _parse(model.file, tf.compat.v1.GraphDef(), "GraphDef")
        if not definition.node:
            raise BadModelError(f"'{model.file}' holds no graph; export or copy it again")
        with _loading(model.file), tf.Graph().as_default() as self._graph:
            tf.import_graph_def(definition, name="")
        for key in ("TF_GRAPH_TAG", "TF_SIGNATURE_DEF"):
            if key in model.parameters:
                model.warn(f"{key} has no effect on a GraphDef")

        fed = self._look_up(_named_inputs(model))
        fetched = self._look_up(named := _named_outputs(model))
        if not named or len(fetched) < len(set(named)):  # the server then suggests one of these
            fetched |= {op.name: op.outputs[0] for op in self._ends()}
        self.outputs = _servable(
            model, (_port(name, t.name, t.dtype, t.shape) for name, t in fetched.items())
        )
        needed = _placeholders([fetched[name] for name in self.outputs], fed.values())
        self.inputs = {
            name: _port(name, t.name, t.dtype, t.shape, optional=t.op.type != "Placeholder")
            for name, t in (fed | needed).items()
        }

    def _look_up(self, names: Iterable[str]) -> dict[str, Any]:
        found = {}
        for name in names:
            with suppress(KeyError, ValueError):
                found[name] = self._graph.get_tensor_by_name(name if ":" in name else f"{name}:0")
        return found

    def _ends(self) -> list[Any]:
        """Returns the operations that compute something that no other uses."""
        operations = self._graph.get_operations()
        awaited = {control.name for op in operations for control in op.control_inputs}
        return [
            op
            for op in operations
            if op.inputs and op.outputs and op.name not in awaited
            if not any(output.consumers() for output in op.outputs)
        ]

    def start(self, config: Any) -> Any:
        with _loading(self._file):
            return tf.compat.v1.Session(graph=self._graph, config=config)


def _placeholders(fetched: Iterable[Any], fed: Iterable[Any]) -> dict[str, Any]:
    """Returns those that would have to be fed as well, by name."""
    given = {tensor.name for tensor in fed}
    waiting = [tensor.op for tensor in fetched if tensor.name not in given]
    reached = {}
    while waiting:
        if (op := waiting.pop()).name not in reached:
            reached[op.name] = op
            waiting += [t.op for t in op.inputs if t.name not in given] + op.control_inputs
    return {
        name: op.outputs[0]
        for name, op in sorted(reached.items())
        if op.type == "Placeholder" and op.outputs[0].name not in given
    }
