"""llm_models.tiny_gguf's forward pass in NumPy, to check llama.cpp's answers."""

import functools
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from e2e.llm_models import BOS

Matrix = NDArray[Any]

# llama.cpp keeps keys and values in 16 bits, so a near tie may go either way.
TOLERANCE = 0.25


def is_greedy(file: Path, prompt: str, answer: str) -> bool:
    """Says whether each of the answer's tokens is the likeliest after those before it."""
    said = list(answer.encode())
    logits = _logits(_read(file), [BOS, *prompt.encode(), *said[:-1]])[-len(said) :]
    return bool(np.all(logits.max(axis=1) - logits[np.arange(len(said)), said] < TOLERANCE))


@functools.cache
def _read(file: Path) -> dict[str, Matrix]:
    tensors = gguf.GGUFReader(file).tensors
    return {tensor.name.removesuffix(".weight"): np.array(tensor.data) for tensor in tensors}


def _logits(w: dict[str, Matrix], tokens: list[int]) -> Matrix:
    """There are two layers, whose two heads share their keys and values. Norms have unit scale."""
    x = w["token_embd"][tokens]
    for block in "blk.0", "blk.1":
        q, k, v = (_norm(x) @ w[f"{block}.attn_{part}"].T for part in "qkv")
        heads = [_attend(_rotate(head), _rotate(k), v) for head in np.split(q, 2, axis=1)]
        x = x + np.hstack(heads) @ w[f"{block}.attn_output"].T
        gate, up = (_norm(x) @ w[f"{block}.ffn_{part}"].T for part in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w[f"{block}.ffn_down"].T
    return np.asarray(_norm(x) @ w["output"].T)


def _norm(x: Matrix) -> Matrix:
    return np.asarray(x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + 1e-5))


def _rotate(x: Matrix) -> Matrix:
    count, width = x.shape
    angles = np.outer(np.arange(count), 10000.0 ** (-np.arange(0, width, 2) / width))
    turned = (x[:, 0::2] + 1j * x[:, 1::2]) * np.exp(1j * angles)
    return np.stack([turned.real, turned.imag], axis=2).reshape(count, width)


def _attend(q: Matrix, k: Matrix, v: Matrix) -> Matrix:
    scores = np.where(np.tri(len(q), dtype=bool), q @ k.T / np.sqrt(q.shape[1]), -np.inf)
    shares = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(shares / shares.sum(axis=1, keepdims=True) @ v)
