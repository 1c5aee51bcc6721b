"""model.json as vLLM's engine arguments."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import vllm
from vllm.platforms import current_platform

from neso.frameworks import llm_setup
from neso.frameworks._base import BadModelError, Model
from neso.frameworks.llm_sampling import boolean, quote

# Triton's samples had these, which tuned what vLLM no longer has.
_RETIRED = ("disable_log_requests", "swap_space", "use_v2_block_manager", "worker_use_ray")
_SCALARS = {"bool": bool, "int": int, "float": float}


def read(model: Model) -> dict[str, Any]:
    arguments = llm_setup.read_arguments(model, llm_setup.parse_json)
    types = {field.name: field.type for field in dataclasses.fields(vllm.AsyncEngineArgs)}
    release = f"vLLM {vllm.__version__}"
    for key in _RETIRED:
        if key in arguments and key not in types:
            del arguments[key]
            model.warn(f"'{key}' in {model.file.name} has no effect: {release} no longer has it")
    llm_setup.refuse_unknown(model, release, arguments, types)
    if arguments.get("max_model_len") == "auto":
        arguments["max_model_len"] = -1
    # Where vLLM takes no None, null stands for the default.
    arguments = {
        key: value
        for key, value in arguments.items()
        if value is not None or types[key] not in _SCALARS.values()
    }
    for key, value in arguments.items():
        try:
            arguments[key] = _as_declared(value, types[key])
        except ValueError as expected:
            problem = f"'{key}' in {model.file.name} is {quote(value)}; write {expected}"
            raise BadModelError(problem) from None
    if not current_platform.device_type:
        raise BadModelError(
            f'{release} finds no GPU, and is not built for the CPU; use backend "llamacpp",'
            " or name a Python that has vLLM's CPU build with --python"
        )
    # These would fill the server's log.
    return {"disable_log_stats": True, "use_tqdm_on_load": False} | arguments


def _as_declared(value: Any, declared: Any) -> Any:
    """Triton's samples quote their booleans, and vLLM would take "false" as true."""
    name = getattr(declared, "__name__", str(declared))
    kind = _SCALARS.get(name.removesuffix(" | None"))
    if kind is None or value is None:
        return value
    if kind is bool:
        return boolean(value)
    try:
        if not isinstance(value, bool) and kind(float(value)) == float(value):
            return value if isinstance(value, int) else kind(float(value))
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError("a whole number" if kind is int else "a number")


def build(arguments: dict[str, Any]) -> Any:
    return vllm.AsyncEngineArgs(**arguments)


@contextmanager
def blaming(model: Model) -> Iterator[None]:
    """These are how vLLM and transformers refuse arguments and checkpoints."""
    try:
        yield
    except (ValueError, OSError, vllm.exceptions.VLLMClientError) as error:
        raise BadModelError(f"vLLM cannot load what {model.file.name} asks for: {error}") from None
    except RuntimeError as error:
        if "Engine core initialization failed" not in str(error):
            raise
        raise BadModelError(
            "vLLM's engine process did not start, and its output in the server's log says why. If"
            f" memory is short, change gpu_memory_utilization or max_model_len in {model.file.name}"
        ) from None
