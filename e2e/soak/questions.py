"""Asks each kind of model something new, and checks the answer without Neso."""

import functools
import itertools
import string
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from e2e.soak import llama, zoo
from e2e.soak.caller import Caller, RefusedError
from e2e.soak.repository import Repository

_sequence_ids = itertools.count(1)


class WrongAnswerError(Exception):
    pass


def _match(got: NDArray[Any], allowed: Sequence[NDArray[Any]], tolerance: float = 1e-3) -> int:
    """Returns which of the allowed answers was given."""
    for i, want in enumerate(allowed):
        if got.shape == want.shape and np.allclose(got, want, rtol=0, atol=tolerance):
            return i
    raise WrongAnswerError(f"got {got.tolist()}, want one of {[a.tolist() for a in allowed]}")


def _rows(caller: Caller, most: int = 8) -> zoo.Rows:
    count = int(caller.random.integers(1, most + 1))
    return caller.random.standard_normal((count, zoo.WIDTH), np.float32)


def _product(caller: Caller, model: zoo.Model, repository: Repository) -> None:
    x = _rows(caller)
    steps = [repository.watch(name) for name in model.members or [model.name]]
    got = caller.infer(model.name, "INPUT0", x)
    allowed = [x]
    for variants in steps:
        allowed = [y @ zoo.weights(variant) for y in allowed for variant in variants()]
    # OpenVINO computes in bfloat16 where the processor can.
    _match(got, allowed, 0.1 if model.name == "openvino" else 1e-3)


def _echo(caller: Caller, model: zoo.Model, _: Repository) -> None:
    x = _rows(caller)
    _match(caller.infer(model.name, "INPUT0", x), [x], 1e-6)


def _mark(caller: Caller, model: zoo.Model, repository: Repository) -> None:
    variants = repository.watch(model.name)
    got = caller.infer(
        model.name, "INPUT0", caller.random.integers(zoo.BALLAST_MIB << 18, size=(1, 1))
    )
    _match(got, [np.array([[variant]]) for variant in variants()])


def _sequence(caller: Caller, model: zoo.Model, repository: Repository) -> None:
    """A sequence must keep its sum, and the version that it started on."""
    caller.patience = None  # a request that is abandoned may or may not have been added
    send = functools.partial(caller.infer, model.name, "INPUT0", sequence_id=next(_sequence_ids))
    length = int(caller.random.integers(1, 7))
    variants = repository.watch(model.name)
    total = np.zeros((1, zoo.WIDTH), np.float32)
    for step in range(length):
        x = _rows(caller, 1)
        total += x
        try:
            got = send(x, sequence_start=step == 0, sequence_end=step == length - 1)
        except RefusedError:
            with suppress(RefusedError):  # frees its slot, if the sequence is still there
                send(x, sequence_end=True)
            raise
        if step == 0:
            allowed = [zoo.weights(variant) for variant in variants()]
        allowed = [allowed[_match(got, [total @ w for w in allowed])]]


@functools.cache
def _booster(folder: Path) -> Any:
    import xgboost

    return xgboost.Booster({"nthread": 1}, model_file=folder / "xgboost.json")


def _forest(caller: Caller, model: zoo.Model, repository: Repository) -> None:
    from e2e import forest_models

    x = forest_models.rows(int(caller.random.integers(1 << 30)), 3, missing=False)
    variants = repository.watch(model.name)
    got = caller.infer(model.name, "input__0", x)
    boosters = [_booster(repository.files(model.name, variant)) for variant in variants()]
    _match(got.ravel(), [booster.inplace_predict(x) for booster in boosters])


def _text(caller: Caller, model: zoo.Model, repository: Repository) -> None:
    # Prompts share beginnings, which the server finds in its KV cache.
    prompt = string.ascii_letters[: caller.random.integers(40)]
    prompt += "".join(caller.random.choice(list(string.ascii_lowercase), 6))
    tokens = int(caller.random.integers(1, 24))
    variants = repository.watch(model.name)
    said = caller.generate(model.name, prompt, tokens)
    files = [repository.files(model.name, variant) / "model.gguf" for variant in variants()]
    if len(said) != tokens or not any(llama.is_greedy(file, prompt, said) for file in files):
        raise WrongAnswerError(f"{said!r} is not the {tokens} likeliest tokens after {prompt!r}")


KINDS: dict[str, Callable[[Caller, zoo.Model, Repository], None]] = {
    "product": _product,
    "echo": _echo,
    "mark": _mark,
    "sequence": _sequence,
    "forest": _forest,
    "text": _text,
}
