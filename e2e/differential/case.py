"""A case is something to ask of both servers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from e2e.differential.client import Client, Inputs

Ask = Callable[[Client], Any]


@dataclass(frozen=True)
class Refused:
    """A case that both servers must refuse, with words that both messages must have."""

    ask: Ask
    saying: str = ""


Cases = dict[str, Ask | Refused]


def each(make: Callable[[str], Ask | Refused], name: str, variants: Any) -> Cases:
    """Returns the case NAME/VARIANT for each of the variants, a sequence or words in a string."""
    words = variants.split() if isinstance(variants, str) else variants
    return {f"{name}/{variant}": make(variant) for variant in words}


def operands(rows: int = 1) -> Inputs:
    """Returns inputs for addsub, and for the ensembles made of it."""
    a = np.array([[0.25, 3, -1, 2]], np.float32) * np.arange(1, rows + 1, dtype=np.float32)[:, None]
    return {"A": a, "B": np.ones_like(a)}


def with_nan() -> Inputs:
    """Returns inputs that addsub refuses."""
    return {**operands(), "A": np.full((1, 4), np.nan, np.float32)}
