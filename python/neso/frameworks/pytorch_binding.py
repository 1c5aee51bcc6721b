"""Triton's rules for which argument or result a configured tensor stands for."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from neso.frameworks import BadModelError

_PATH = re.compile(r"(ARGS|KWARGS)\[.*|RESULT(\[.*)?")


def ordinal(name: str) -> int | None:
    """Returns the N of NAME__N."""
    digits = name.partition("__")[2]
    return int(digits) if digits.isascii() and digits.isdigit() else None


def bind(
    side: str,
    declared: Sequence[str],
    added: Sequence[str],
    places: Sequence[Sequence[str]],
    warn: Callable[[str], None],
) -> dict[str, int]:
    """Gives each tensor its index in places, which lists the names that each answers to.

    The declared tensors settle the convention: their names if all are the model's, else their
    ordinals if all have one, else their order. The added ones are those that the server makes.
    """
    known = {name: index for index, names in enumerate(places) for name in names}
    choices = ", ".join(names[0] for names in places) or "none"
    by_name = all(name in known for name in declared)
    by_ordinal = all(ordinal(name) is not None or _PATH.fullmatch(name) for name in declared)
    bound: dict[str, int] = {}
    for position, name in enumerate([*declared, *added]):
        number = ordinal(name)
        if name in known and (by_name or _PATH.fullmatch(name)):
            index = known[name]
        elif _PATH.fullmatch(name) and any(map(_PATH.fullmatch, known)):
            paths = ", ".join(filter(_PATH.fullmatch, known))
            raise BadModelError(f"the model has no {side} {name!r}; use one of {paths}")
        elif number is not None and (by_ordinal or name in added):
            index = number
        else:
            index = position
        if index >= len(places):
            raise BadModelError(
                f"{side} {name!r} stands for the model's {side} {index}, counting from 0, but it"
                f" has {len(places)} ({choices}); remove or rename it"
            )
        if rival := next((other for other, taken in bound.items() if taken == index), None):
            raise BadModelError(
                f"{side}s {rival!r} and {name!r} both stand for {places[index][0]}; rename one"
            )
        if known.get(name, number) not in (None, index):
            warn(
                f"{side} {name!r} is bound to {places[index][0]}, by its place in the"
                f" configuration; to bind by name, name every {side} after one of {choices},"
                " or end each in __N"
            )
        bound[name] = index
    return bound


def bind_in_order(
    side: str, names: Iterable[str], own_names: Sequence[str], warn: Callable[[str], None]
) -> dict[str, int]:
    """Binds as Triton's Python runtime does, for which names mean nothing."""
    bound = {name: index for index, name in enumerate(names)}
    warn_of_misleading(side, bound, own_names, warn)
    return bound


def warn_of_misleading(
    side: str, bound: Mapping[str, int], own_names: Sequence[str], warn: Callable[[str], None]
) -> None:
    """Warns of each tensor whose name points to one place, and that is bound to another."""
    for name, index in bound.items():
        named = own_names.index(name) if name in own_names else ordinal(name)
        if named not in (None, index):
            warn(
                f"{side} {name!r} is bound to the model's {side} {index}, counting from 0, by its"
                f" place in the configuration, though its name suggests {named}; list the {side}s"
                " in the model's order"
            )


def split(
    config: Mapping[str, Any], side: str, names: Collection[str]
) -> tuple[list[str], list[str]]:
    """Parts names into those that the configuration declares and those that the server adds."""
    declared = [tensor["name"] for tensor in config.get(side, ())]
    return declared, [name for name in names if name not in declared]


def added_names(config: Mapping[str, Any], side: str) -> list[str]:
    """Lists a sequence's controls and states, and the batch inputs."""
    sequences = config.get("sequence_batching", {})
    states = [state[f"{side}_name"] for state in sequences.get("state", ())]
    if side == "output":
        return states
    controls = [control["name"] for control in sequences.get("control_input", ())]
    targets = [name for made in config.get("batch_input", ()) for name in made["target_name"]]
    return [*controls, *states, *targets]


Path = tuple[int | str, ...]


def leaf_paths(spec: str, fields: Mapping[str, Sequence[str]] | None = None) -> list[Path]:
    """Lists the way to each leaf of a serialized pytree, whose classes need not be importable.

    A named tuple's leaves go by their numbers, unless fields has the names for its class.
    """
    return list(_walk(json.loads(spec)[1], (), fields or {}))


def _walk(
    node: Mapping[str, Any], path: Path, fields: Mapping[str, Sequence[str]]
) -> Iterator[Path]:
    if node["type"] is None:
        yield path
    children = node["children_spec"]
    keys = fields.get(str(node["context"])) or _keys(node["context"], len(children))
    for key, child in zip(keys, children, strict=True):
        yield from _walk(child, (*path, key), fields)


def _keys(context: object, count: int) -> Sequence[int | str]:
    """A dict's context lists its keys, and a dataclass's begins with a list of its fields."""
    try:
        keys = json.loads(context) if isinstance(context, str) else context
    except ValueError:  # a named tuple's is the name of its class
        keys = None
    if isinstance(keys, list) and keys and isinstance(keys[0], list):
        keys = keys[0]
    return keys if isinstance(keys, list) and len(keys) == count else range(count)


def input_names(paths: Sequence[Path], arguments: Sequence[str] = ()) -> list[list[str]]:
    """Returns what each leaf of (args, kwargs) answers to, the name for auto-complete first."""
    plain = []
    for group, key, *within in paths:
        if group == 0 and isinstance(key, int) and key < len(arguments):
            key = arguments[key]  # noqa: PLW2901
        plain.append(within[-1] if within else key)
    spelled = [("KWARGS" if group else "ARGS") + _subscripts(rest) for group, *rest in paths]
    return _names("INPUT", plain, spelled)


def output_names(paths: Sequence[Path]) -> list[list[str]]:
    plain = [path[-1] if path else 0 for path in paths]
    return _names("OUTPUT", plain, ["RESULT" + _subscripts(path) for path in paths])


def _subscripts(path: Sequence[int | str]) -> str:
    return "".join(f"[{key}]" for key in path)


def _names(side: str, plain: Sequence[int | str], spelled: Sequence[str]) -> list[list[str]]:
    names = [[f"{side}__{index}", path] for index, path in enumerate(spelled)]
    for own, key in zip(names, plain, strict=True):
        if isinstance(key, str) and plain.count(key) == 1 and ordinal(key) is None:
            own.insert(0, key)
    return names
