"""Reads a config.pbtxt for a test, where there is no server to do it.

It knows of the schema only which fields are lists or maps, and checks nothing.
"""

import ast
import re
from collections import deque
from typing import Any

from neso._config import Config

_TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[\w.+-]+|\S""")
_CLOSERS = {"{": "}", "<": ">"}
_WORDS = {"true": True, "True": True, "false": False, "False": False}
_MAPS = {"parameters", "metric_tags", "inputs", "priority_queue_policy"}
_LISTS = {
    *("input", "output", "dims", "shape", "instance_group", "gpus", "versions", "model_warmup"),
    *("preferred_batch_size", "control_input", "control", "state", "initial_state"),
    *("int32_false_true", "fp32_false_true", "bool_false_true", "batch_input", "batch_output"),
}


def parse(text: str) -> Config:
    """Returns the fields that the text sets, in the shape of the server's JSON."""
    tokens = deque(token for token in _TOKEN.findall(text) if token[0] not in "#:,;")
    tokens.append("}")
    try:
        config = _message(tokens, "}")
    except IndexError:
        raise ValueError("config.pbtxt has a bracket that is not closed") from None
    except SyntaxError as error:
        raise ValueError(f"config.pbtxt has {error.text!r} where a value should be") from None
    except (KeyError, TypeError):
        raise ValueError("config.pbtxt has an entry of a map that lacks its key") from None
    if tokens:
        raise ValueError("config.pbtxt closes a bracket that is not open")
    return config


def _message(tokens: deque[str], closer: str) -> Config:
    message: Config = {}
    while (field := tokens.popleft()) != closer:
        value = _value(tokens)
        values = value if isinstance(value, list) else [value]
        if field in _MAPS:
            message.setdefault(field, {}).update({v["key"]: v.get("value", {}) for v in values})
        elif field in _LISTS:
            message.setdefault(field, []).extend(values)
        else:
            message[field] = value
    return message


def _value(tokens: deque[str]) -> Any:
    token = tokens.popleft()
    if token in _CLOSERS:
        return _message(tokens, _CLOSERS[token])
    if token == "[":
        values = []
        while tokens[0] != "]":
            values.append(_value(tokens))
        tokens.popleft()
        return values
    if token[0] in "\"'":
        while tokens[0][0] in "\"'":
            token += " " + tokens.popleft()
    elif token[0].isalpha():
        return _WORDS.get(token, token)
    return ast.literal_eval(token)
