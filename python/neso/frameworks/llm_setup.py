"""What both engines need at load: their file of arguments, adapters, cards and traits."""

from __future__ import annotations

import difflib
import json
import math
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from neso.frameworks._base import BadModelError, BadRequestError, Instance, Language, Model
from neso.frameworks.llm_sampling import quote

_ADAPTERS_FILE = "multi_lora.json"


def unique(pairs: Sequence[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {quote(key)} is there twice")
        mapping[key] = value
    return mapping


def parse_json(data: bytes) -> Any:
    return json.loads(data, object_pairs_hook=unique)


def read_mapping(file: Path, parse: Callable[[bytes], Any]) -> dict[str, Any]:
    try:
        mapping = parse(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise BadModelError(f"cannot read {file.name}: {error}") from None
    if not isinstance(mapping, dict) or not all(isinstance(key, str) for key in mapping):
        raise BadModelError(f"{file.name} must map names to values, but is {quote(mapping)}")
    return mapping


def read_arguments(model: Model, parse: Callable[[bytes], Any]) -> dict[str, Any]:
    """Returns the engine's arguments, with a model and a tokenizer that it can find."""
    written = read_mapping(model.file, parse)
    try:  # as on the engine's command line too
        arguments = unique([(key.replace("-", "_"), value) for key, value in written.items()])
    except ValueError as error:
        raise BadModelError(f"cannot read {model.file.name}: {error}") from None
    if arguments.get("model") is None:
        if not (model.version_dir / "config.json").exists():
            raise BadModelError(
                f"{model.file.name} names no model; set 'model' to a checkpoint's folder or its"
                " name on the Hugging Face hub, or put the checkpoint beside the file"
            )
        arguments["model"] = "."
    for key in ("model", "tokenizer"):
        if arguments.get(key) is not None:
            arguments[key] = _locate(model, f"'{key}' in {model.file.name}", arguments[key])
    return arguments


def _locate(model: Model, what: str, name: Any) -> str:
    """What is no path from the version's folder is left for the engine, as a name on the hub."""
    if not isinstance(name, str) or not name or "\0" in name:
        raise BadModelError(f"{what} is {quote(name)}; write a path or a name on the hub")
    path = os.path.normpath(model.version_dir / os.path.expanduser(name))  # noqa: PTH111
    for found in (path, name):  # Triton reads a path from the server's working directory
        if os.path.exists(found):  # noqa: PTH110 - Path's raises for a name that is too long
            return str(Path(found).absolute())
    if name.startswith((".", "/", "~")):
        raise BadModelError(f"{what} is {quote(name)}, but {path} does not exist; correct the path")
    return name


def refuse_unknown(
    model: Model, engine: str, keys: Collection[str], known: Collection[str]
) -> None:
    for key in keys:
        if key not in known:
            meant = difflib.get_close_matches(key, known, n=1, cutoff=0.8)
            fix = f"did you mean '{meant[0]}'?" if meant else "remove it"
            problem = f"{quote(key)} in {model.file.name} is no argument of {engine}"
            raise BadModelError(f"{problem}; {fix}")


class Adapters:
    """The LoRA adapters that multi_lora.json names."""

    def __init__(self, model: Model, *, enabled: bool) -> None:
        file = model.version_dir / _ADAPTERS_FILE
        if file.exists() and not enabled:
            model.warn(f"{_ADAPTERS_FILE} has no effect, as {model.file.name} does not enable LoRA")
        paths = read_mapping(file, parse_json) if enabled and file.exists() else {}
        self.paths = {
            name: _locate(model, f"adapter {quote(name)} in {_ADAPTERS_FILE}", path)
            for name, path in paths.items()
        }

    def find(self, name: str) -> tuple[str, int, str]:
        """Returns the first arguments of either engine's LoRARequest."""
        if name not in self.paths:
            known = ", ".join(self.paths) or f"none: enable LoRA, and list them in {_ADAPTERS_FILE}"
            raise BadRequestError(f"there is no LoRA adapter {quote(name)}; the model has {known}")
        return name, list(self.paths).index(name) + 1, self.paths[name]


def take_cards(
    model: Model, instance: Instance, arguments: dict[str, Any], sizes: Sequence[str]
) -> None:
    """Shows the engine only its cards. sizes are the arguments whose product is their number."""
    for key in sizes:
        if type(size := arguments.get(key, 1)) is not int or size < 1:
            raise BadModelError(f"'{key}' in {model.file.name} is {quote(size)}; write 1 or more")
    cards = list(instance.group.get("gpus", ())) if instance.kind == "GPU" else []
    if not cards:
        return
    # Completion lists every card for a group that names none, which asks for no parallelism.
    listed = any(group.get("gpus") == cards for group in model.config.get("instance_group", ()))
    picks = bool(arguments.get("device_ids"))  # vLLM's way to choose among the cards that it sees
    if listed and not picks and not any(key in arguments for key in sizes):
        arguments["tensor_parallel_size"] = len(cards)
    needed = math.prod(arguments.get(key, 1) for key in sizes)
    if needed > len(cards):
        raise BadModelError(
            f"{model.file.name} spreads the model over {needed} GPUs, but its instance group has"
            f" only {cards}; list more in gpus, or lower tensor_parallel_size"
        )
    if listed and needed < len(cards):
        model.warn(f"{model.file.name} uses {needed} of the gpus {cards}, so the rest stay idle")
    # The server numbers the cards that it sees itself.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    shown = cards if picks else cards[:needed]
    names = [visible.split(",")[card].strip() if visible else str(card) for card in shown]
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(names)


def language_of(tokenizer: Any, context_length: int, *, embeds_only: bool = False) -> Language:
    templates = getattr(tokenizer, "chat_template", None) or {}
    if isinstance(templates, str):
        templates = {"default": templates}
    return Language(
        chat_template=templates.get("default", ""),
        tool_template=templates.get("tool_use", ""),
        bos=str(getattr(tokenizer, "bos_token", None) or ""),
        eos=str(getattr(tokenizer, "eos_token", None) or ""),
        context_length=context_length,
        embeds_only=embeds_only,
    )
