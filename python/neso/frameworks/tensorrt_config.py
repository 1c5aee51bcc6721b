"""Reads a model's configuration against its engine, and completes it. Needs no card."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from neso.frameworks import BadModelError, Description, Model, TensorSpec
from neso.frameworks.tensorrt_signature import Port, Profile, Shape, Signature

Config = Mapping[str, Any]
_SIDES = ("input", "output")


def describe(model: Model, signature: Signature) -> Description:
    amended = model.amendable()
    config = amended.as_dict()
    if model.auto_complete:
        if config["max_batch_size"] == 0 and _batches(config, signature):
            config["max_batch_size"] = _most_rows(config, signature)
            if config["max_batch_size"] > 1 and "sequence_batching" not in config:
                amended.set_dynamic_batching()
        _mark_shape_tensors(config, signature)
    _check_shape_tensors(config, signature)
    _check_rows(model, config, signature)
    rows = config["max_batch_size"]
    return Description(
        inputs=[_spec(port, rows) for port in signature.inputs],
        outputs=[_spec(port, rows) for port in signature.outputs],
        gpu=True,
        device_tensors=True,
        amended=amended,
    )


def _spec(port: Port, rows: int) -> TensorSpec:
    shape = port.shape
    if rows > 0 and port.is_shape:
        if len(shape) != 1 or shape[0] < 2:
            raise BadModelError(
                f"the shape tensor {port.name!r} has shape {list(shape)}, with no room for the"
                " batch size as its first value; set max_batch_size to 0, and give whole shapes"
            )
        shape = (shape[0] - 1,)
    elif rows == 1 and shape[:1] == (1,):
        shape = (-1, *shape[1:])  # a static plan for one row is a batch of one
    return TensorSpec(port.name, port.type, shape)


def unbatched_inputs(config: Config) -> set[str]:
    """Names the inputs whose first size is not the number of rows."""
    ragged = {t["name"] for t in config.get("input", ()) if t.get("allow_ragged_batch")}
    return ragged.union(*(made["target_name"] for made in config.get("batch_input", ())))


def _batches(config: Config, signature: Signature) -> bool:
    """Guesses as Triton does: from dims that are one short, or else from the engine."""
    if unbatched_inputs(config):
        return True
    ports = {port.name: port for port in signature.ports}
    for declared in (t for side in _SIDES for t in config.get(side, ())):
        dims = declared["reshape"].get("shape", []) if "reshape" in declared else declared["dims"]
        if declared["dims"] and (port := ports.get(declared["name"])):
            if port.is_shape:
                return len(dims) == 1 and port.shape == (int(dims[0]) + 1,)
            return len(port.shape) == len(dims) + 1
    return all(
        len(port.shape) == 1 and port.shape[0] > 1 if port.is_shape else port.shape[:1] == (-1,)
        for port in signature.ports
    )


def _rows_by_group(config: Config, signature: Signature) -> list[list[range]]:
    """For each instance group, the numbers of rows that each of its profiles takes."""
    unbatched = unbatched_inputs(config)

    def rows(profile: Profile) -> range:
        if (batched := profile.without(unbatched)).ranges:
            return batched.rows
        return range(1, min((r.most[0] for r in profile.ranges.values() if r.most), default=0) + 1)

    groups: Sequence[Config] = config.get("instance_group") or [{}]
    return [[rows(p) for p in signature.named(group.get("profile", ()))] for group in groups]


def _most_rows(config: Config, signature: Signature) -> int:
    """Any instance may be given any batch, so the group that takes the fewest decides."""
    groups = _rows_by_group(config, signature)
    return min(max(rows[-1] if rows else 0 for rows in group) for group in groups)


def _check_rows(model: Model, config: Config, signature: Signature) -> None:
    wanted, most = config["max_batch_size"], _most_rows(config, signature)
    if wanted > most:
        others = ", list other profiles in instance_group" if len(signature.profiles) > 1 else ""
        raise BadModelError(
            f"max_batch_size is {wanted}, but the plan takes batches of at most {most};"
            f" lower it{others}, or build the plan with a larger --maxShapes"
        )
    for group in _rows_by_group(config, signature):
        # The first size that is missing is 1, or follows the end of a range.
        edges = sorted({1, *(rows.stop for rows in group)})
        gap = next((n for n in edges if 0 < n <= wanted and not any(n in r for r in group)), None)
        if gap is not None:
            model.warn(
                f"no optimization profile of an instance takes a batch of {gap}, which will fail;"
                " list more profiles in instance_group, or build the plan with a lower --minShapes"
            )


def _mark_shape_tensors(config: dict[str, Any], signature: Signature) -> None:
    """Leaves types and dims to the server, which then has to be told of every tensor."""
    sequences = config.get("sequence_batching", {})
    made = unbatched_inputs(config) | {c["name"] for c in sequences.get("control_input", ())}
    for state in sequences.get("state", ()):
        made |= {state["input_name"], state["output_name"]}
    for side, ports in zip(_SIDES, (signature.inputs, signature.outputs), strict=True):
        shapes = {port.name for port in ports if port.is_shape}
        if shapes and not config.get(side):
            config[side] = [{"name": port.name} for port in ports if port.name not in made]
        for declared in config.get(side, ()):
            if declared["name"] in shapes:
                declared["is_shape_tensor"] = True


def _check_shape_tensors(config: Config, signature: Signature) -> None:
    ports = {port.name: port for port in signature.ports}
    for side in _SIDES:
        for declared in config.get(side, ()):
            port = ports.get(declared["name"])
            if port and port.is_shape != declared.get("is_shape_tensor", False):
                raise BadModelError(
                    f"{side} {port.name!r} is {'a' if port.is_shape else 'no'} shape tensor in"
                    f" the plan; write is_shape_tensor: {str(port.is_shape).lower()}"
                )


def first_card(config: Config) -> int:
    """The card of the first instance, which is the process that describes the model."""
    groups = config.get("instance_group") or [{}]
    return int(next(iter(groups[0].get("gpus", ())), 0))


@dataclass(frozen=True)
class Graphs:
    """Which runs are recorded as CUDA graphs."""

    # Each is a batch size, or 0 if the model takes no batches, and shapes without that dimension.
    # With none, any run is recorded.
    specs: Sequence[tuple[int, Mapping[str, Shape]]] = ()

    def wants(self, rows: int, shapes: Mapping[str, Shape]) -> bool:
        def fits(name: str, dims: Shape) -> bool:
            return shapes[name] == dims or (rows > 0 and shapes[name] == (rows, *dims))

        return not self.specs or any(
            size == rows and all(fits(name, dims) for name, dims in inputs.items())
            for size, inputs in self.specs
        )


def graphs(model: Model, config: Config, signature: Signature) -> Graphs | None:
    """Reads optimization.cuda, and warns of what in it has no effect."""
    cuda = config.get("optimization", {}).get("cuda", {})
    written = cuda.get("graph_spec", ())
    idle = {
        "busy_wait_events": "the driver chooses how to wait",
        "output_copy_stream": "an instance has one stream; add instances to overlap copies",
    }
    if not cuda.get("graphs"):
        idle["graph_spec"] = "graphs is not set"
    elif any(port.is_shape for port in signature.ports):
        idle["graphs"] = "the plan has shape tensors"
    for field, reason in idle.items():
        if cuda.get(field):
            model.warn(f"optimization.cuda.{field} has no effect: {reason}")
    if not cuda.get("graphs") or "graphs" in idle:
        return None
    if any("graph_lower_bound" in spec for spec in written):
        model.warn("graph_lower_bound has no effect: a graph runs only the shapes that it is for")
    return Graphs([_graph_spec(spec, signature) for spec in written])


def _graph_spec(spec: Config, signature: Signature) -> tuple[int, dict[str, Shape]]:
    names = [port.name for port in signature.inputs]
    shapes = {n: tuple(map(int, s.get("dim", ()))) for n, s in spec.get("input", {}).items()}
    for name in shapes:
        if name not in names:
            raise BadModelError(
                f"graph_spec has the input {name!r}, which the plan lacks; choose from {names}"
            )
    return spec.get("batch_size", 0), shapes
