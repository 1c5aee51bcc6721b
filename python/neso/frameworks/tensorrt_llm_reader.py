"""One sequence of TensorRT-LLM as a choice."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any

from neso.frameworks.llm_answer import Choice, step
from neso.frameworks.llm_request import Ask

_UNLISTED = SimpleNamespace(logprob=-math.inf, rank=None)


class Reader:
    """Takes what is new from an output, which holds all of its sequence so far.

    The stop strings are looked for here. Where the engine knows one by its tokens, it leaves
    all but the last of them in a stream's text.
    """

    def __init__(self, choice: Choice, ask: Ask, tokenizer: Any) -> None:
        self._choice, self._tokenizer = choice, tokenizer
        self._stops: list[str] = ask.sampling.get("stop", [])
        self._keeps_stop: bool = ask.sampling.get("include_stop_str_in_output", False)
        self._min_tokens: int = ask.sampling.get("min_tokens", 0)
        self._likeliest = ask.logprobs or 0
        self._taken = self._searched = 0  # characters
        self._steps = self.tokens = 0

    def read(self, output: Any) -> int:
        """Returns the number of new tokens."""
        if output.finish_reason not in (None, "stop", "length"):
            raise RuntimeError(f"the engine ended the request with '{output.finish_reason}'")
        new = max(len(output.token_ids) - self.tokens, 0)
        self.tokens += new
        self._choice.tokens += new
        self._read_logprobs(output)
        self._read_text(output)
        return new

    def _read_logprobs(self, output: Any) -> None:
        listed = (output.logprobs or [])[self._steps :]
        for token, likeliest in zip(output.token_ids[self._steps :], listed, strict=False):
            # The engine's default sampler may list only the likeliest, and sum those.
            wanted = {t: c for t, c in likeliest.items() if 0 < (c.rank or 0) <= self._likeliest}
            wanted[token] = likeliest.get(token, _UNLISTED)
            converted = step(token, wanted, lambda t: self._tokenizer.decode([t]))
            self._choice.steps.append(converted)
            self._choice.cumulative_logprob += converted[token]["logprob"]
            self._steps += 1

    def _read_text(self, output: Any) -> None:
        choice = self._choice
        choice.finish_reason, choice.stop_reason = output.finish_reason, output.stop_reason
        # Part of a character is decoded as U+FFFD until the rest comes.
        text = output.text if output.finish_reason else output.text.rstrip("\ufffd")
        if found := self._first_stop(text):
            after, start = found
            choice.finish_reason, choice.stop_reason = "stop", text[start:after]
            end = after if self._keeps_stop else start
        else:
            end = len(text) if output.finish_reason else self._settled(text)
        choice.text += text[self._taken : end]
        self._taken, self._searched = max(self._taken, end), len(text)

    def _first_stop(self, text: str) -> tuple[int, int] | None:
        """Returns the end and the start of the stop that was complete first."""
        if self.tokens <= self._min_tokens:
            return None
        starts = ((s, text.find(s, max(self._searched - len(s) + 1, 0))) for s in self._stops)
        return min(((at + len(stop), at) for stop, at in starts if at >= 0), default=None)

    def _settled(self, text: str) -> int:
        """Leaves out what may become a stop."""
        first = max(self._taken, len(text) - max(map(len, self._stops), default=0))
        for start in range(first, len(text)):
            if any(stop.startswith(text[start:]) for stop in self._stops):
                return start
        return len(text)
