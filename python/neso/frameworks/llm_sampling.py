"""Sampling parameters under vLLM's names, as internal/llm/parse.go reads them.

Neither engine checks types, and a wrong one can end the process that all requests share.
"""

from __future__ import annotations

import contextlib
import difflib
import json
import math
from collections.abc import Callable, Collection
from typing import Any

from neso.frameworks._base import BadRequestError

Reader = Callable[[Any], Any]  # its ValueError says what it expected
_INT32 = (1 << 31) - 1


def quote(value: object) -> str:
    """Returns the start of a caller's value, with nothing in it that a terminal would obey."""
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return repr(text[:80]) + ("..." if len(text) > 80 else "")


def _unquoted(value: Any) -> Any:
    """A request's own parameters can hold no list, so any value may come as JSON in a string."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _whole(least: int, most: int) -> Reader:
    def read(value: Any) -> int:
        value = _unquoted(value)
        if type(value) not in (int, float) or not least <= value <= most or value != int(value):
            raise ValueError(f"a whole number from {least} to {most}")
        return int(value)

    return read


def _number(least: float, most: float) -> Reader:
    def read(value: Any) -> float:
        value = _unquoted(value)
        if type(value) not in (int, float) or not least <= value <= most:
            raise ValueError(f"a number from {least:g} to {most:g}")
        return float(value)

    return read


def boolean(value: Any) -> bool:
    if (text := str(value).lower()) not in ("true", "1", "false", "0"):
        raise ValueError("true or false")
    return text in ("true", "1")


def _text(value: Any) -> str:
    # JSON can spell half of a surrogate pair, which no tokenizer takes.
    if not isinstance(value, str) or not value or value.encode(errors="replace").decode() != value:
        raise ValueError("text that is not empty")
    return value


def _list(read: Reader) -> Reader:
    def read_all(value: Any) -> list[Any]:
        if not isinstance(value := _unquoted(value), list):
            raise ValueError("a list")
        return [read(element) for element in value]

    return read_all


token_ids = _list(_whole(0, _INT32))


def _biases(value: Any) -> dict[int, float]:
    if not isinstance(value := _unquoted(value), dict):
        raise ValueError("an object from token ids to numbers")
    return {_whole(0, _INT32)(token): _number(-100, 100)(bias) for token, bias in value.items()}


def _schema(value: Any) -> dict[str, Any]:
    if not isinstance(value := _unquoted(value), dict):
        raise ValueError("a JSON Schema under json")
    return value


_STRUCTURES: dict[str, Reader] = {
    "json": _schema,
    "json_object": boolean,
    "choice": _list(_text),
    "regex": _text,
    "grammar": _text,
    "structural_tag": _text,
}


def _structure(value: Any) -> dict[str, Any]:
    if isinstance(value := _unquoted(value), dict):
        kinds = [kind for kind, given in value.items() if given is not None and given is not False]
        if len(kinds) == 1 and kinds[0] in _STRUCTURES:
            given = _STRUCTURES[kinds[0]](value[kinds[0]])
            # Spelt in a string, these have come this far.
            if given not in ([], False):
                return {kinds[0]: given}
    raise ValueError(f"an object with one of {', '.join(_STRUCTURES)}")


_READERS: dict[str, Reader] = {
    "n": _whole(1, 128),
    "best_of": _whole(1, 128),
    "max_tokens": _whole(1, _INT32),
    "min_tokens": _whole(0, _INT32),
    "temperature": _number(0, 1e6),
    "top_p": _number(0, 1),
    "top_k": _whole(-1, _INT32),
    "min_p": _number(0, 1),
    "seed": _whole(-(1 << 63), (1 << 63) - 1),
    "presence_penalty": _number(-2, 2),
    "frequency_penalty": _number(-2, 2),
    "repetition_penalty": _number(1e-6, 1e6),
    "logit_bias": _biases,
    "allowed_token_ids": token_ids,
    "bad_words": _list(_text),
    # A string is one stop, whatever it looks like.
    "stop": lambda value: _list(_text)([value] if isinstance(value, str) else value),
    "stop_token_ids": token_ids,
    "ignore_eos": boolean,
    "include_stop_str_in_output": boolean,
    "skip_special_tokens": boolean,
    "spaces_between_special_tokens": boolean,
    "logprobs": _whole(0, _INT32),
    "structured_outputs": _structure,
    "thinking_token_budget": _whole(0, _INT32),
    "lora_name": _text,
}
KEYS = frozenset(_READERS)

# Where an engine lacks one of these, this value asks for nothing, and is let through.
_IDLE: dict[str, Any] = {
    "best_of": 1,
    "use_beam_search": False,
    "length_penalty": 1,
    "early_stopping": False,
    "detokenize": True,
    "prompt_logprobs": None,
    "truncate_prompt_tokens": None,
    "logits_processors": None,
    "extra_args": None,
    "logit_bias": {},
    "allowed_token_ids": None,
    "thinking_token_budget": None,
}


def read_object(name: str, text: str) -> dict[str, Any]:
    if not isinstance(values := _unquoted(text.strip() or "{}"), dict):
        raise BadRequestError(f"{name} must be a JSON object, but is {quote(text)}")
    return values


def read_sampling(values: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Returns the parameters that are set. Only max_tokens can be None: as many as fit."""
    sampling: dict[str, Any] = {}
    for written, value in values.items():
        key = "structured_outputs" if written == "guided_decoding" else written
        if key not in known:
            _refuse(key, value, known)
        elif value is not None and key in sampling:
            raise BadRequestError(
                "guided_decoding is an older name of structured_outputs; send one"
            )
        elif value is not None:
            try:
                sampling[key] = _READERS[key](value)
            except ValueError as expected:
                problem = f"sampling parameter '{written}' is {quote(value)}; expected {expected}"
                raise BadRequestError(problem) from None
        elif key == "max_tokens":
            sampling[key] = None
    if sampling.get("seed") == -1:  # vLLM's way to say none
        del sampling["seed"]
    if sampling.get("min_tokens", 0) > (sampling.get("max_tokens") or math.inf):
        raise BadRequestError("sampling parameter 'min_tokens' is above 'max_tokens'; lower it")
    return sampling


def _refuse(key: str, value: Any, known: Collection[str]) -> None:
    if key in _IDLE:
        if _unquoted(value.lower() if isinstance(value, str) else value) not in (_IDLE[key], None):
            raise BadRequestError(f"sampling parameter '{key}' is not supported; leave it out")
    elif key in ("stream", "exclude_input_in_output"):
        raise BadRequestError(f"'{key}' is no sampling parameter; send it as an input")
    else:
        meant = difflib.get_close_matches(key[:80], known, n=1)
        hint = f"did you mean '{meant[0]}'?" if meant else f"use {', '.join(sorted(known))}"
        raise BadRequestError(f"unknown sampling parameter {quote(key)}; {hint}")
