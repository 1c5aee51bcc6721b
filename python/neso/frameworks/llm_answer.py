"""An engine's progress as responses."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neso._response import InferenceResponse
from neso._tensor import Tensor
from neso.frameworks.llm_request import Ask

_LEAST_LOGPROB = -9999  # for minus infinity, which JSON lacks


@dataclass
class Choice:
    """The first three hold what has not been sent yet."""

    text: str = ""
    tokens: int = 0
    steps: list[dict[int, Any]] = field(default_factory=list)
    cumulative_logprob: float = 0.0
    finish_reason: str | None = None
    stop_reason: str | int | None = None


def step(
    chosen: int, candidates: Mapping[int, Any], decode: Callable[[int], str]
) -> dict[int, dict[str, Any]]:
    """Converts either engine's Logprobs of one position. Only the order tells which was chosen."""
    converted = {}
    for token in sorted(candidates, key=lambda token: token != chosen):
        found = candidates[token]
        text = getattr(found, "decoded_token", None)
        converted[token] = {
            "logprob": found.logprob if math.isfinite(found.logprob) else _LEAST_LOGPROB,
            "rank": found.rank,
            "decoded_token": decode(token) if text is None else text,
        }
    return converted


def strings(name: str, values: Sequence[object]) -> Tensor:
    return Tensor(name, np.array([str(v).encode(errors="replace") for v in values], dtype=object))


class Answer:
    """An engine adds to it, and each response takes what is new."""

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self.choices = [Choice(ask.prefix) for _ in range(ask.sampling.get("n", 1))]
        self.prompt_tokens = self.cached_tokens = 0
        self.extras: list[Tensor] = []

    @property
    def finished(self) -> bool:
        return all(choice.finish_reason for choice in self.choices)

    def take(self) -> InferenceResponse:
        choices = self.choices
        tensors = [strings("text_output", [c.text for c in choices]), *self.extras]
        tensors += [self._output(name) for name in self._ask.returns]
        for choice in choices:
            choice.text, choice.tokens, choice.steps = "", 0, []
        return InferenceResponse(tensors)

    def _output(self, name: str) -> Tensor:
        choices = self.choices
        match name:
            case "finish_reason" | "stop_reason":
                return strings(name, [getattr(c, name) for c in choices])
            case "logprobs":
                asked = "logprobs" in self._ask.sampling
                return strings(name, [json.dumps(c.steps if asked else None) for c in choices])
            case "cumulative_logprob":
                return Tensor(name, np.array([c.cumulative_logprob for c in choices], np.float32))
            case "num_output_tokens":
                return Tensor(name, np.array([c.tokens for c in choices], np.uint32))
            case _:
                count = self.prompt_tokens if name == "num_input_tokens" else self.cached_tokens
                return Tensor(name, np.array([count], np.uint32))
