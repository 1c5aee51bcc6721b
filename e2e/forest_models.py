"""Seeded forests, trained and saved by XGBoost, LightGBM and scikit-learn."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import tritonclient.grpc as grpcclient
import xgboost
from numpy.typing import NDArray

from e2e import harness

Rows = NDArray[np.float32]

FEATURES = 7
# The last two features hold categories, of these many kinds.
CATEGORIES = {5: 6, 6: 70}


def rows(seed: int, count: int, *, missing: bool = True) -> Rows:
    """Has a smooth feature, one that is often zero, and one of a few values, among others."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((count, FEATURES), dtype=np.float32)
    x[rng.random(count) < 0.3, 1] = 0
    x[:, 2] = np.round(x[:, 2] * 4) / 10
    for feature, kinds in CATEGORIES.items():
        x[:, feature] = rng.integers(kinds, size=count)
    if missing:
        x[:, 1:][rng.random((count, FEATURES - 1)) < 0.1] = np.nan
    return x


def target(x: Rows, kind: str) -> NDArray[Any]:
    """Depends on every feature, and on which are missing or zero."""
    v = np.nan_to_num(x, nan=1.5).astype(np.float64)
    y = v[:, 0] * v[:, 3] + 3 * (x[:, 1] == 0) + v[:, 1] + 3 * v[:, 2] + np.sin(v[:, 4])
    y += v[:, 5] % 2 + 1.5 * (v[:, 6] % 3 == 1) - 2.5
    kinds: dict[str, NDArray[Any]] = {
        "real": y,
        "positive": np.exp(y / 4),
        "binary": (y > 0.5).astype(int),
        "classes": np.digitize(y, [-1, 0, 2]),
        "reals": np.stack([y, v[:, 0] - y, v[:, 4] + 10], axis=1),
        "binaries": np.stack([y > 0, v[:, 0] > 0.5], axis=1).astype(int),
    }
    return kinds[kind]


def train_xgboost(
    kind: str, *, categorical: bool = False, rounds: int = 11, seed: int = 0, **parameters: object
) -> xgboost.Booster:
    x = rows(seed, 600)
    types = ["c" if categorical and i in CATEGORIES else "q" for i in range(FEATURES)]
    data = xgboost.DMatrix(x, target(x, kind), feature_types=types, enable_categorical=True)
    return xgboost.train({"max_depth": 5, "nthread": 1, "seed": seed, **parameters}, data, rounds)


def train_lightgbm(
    kind: str, *, categorical: bool = False, missing: bool = True, **parameters: object
) -> lightgbm.Booster:
    x = rows(0, 600, missing=missing)
    parameters = {
        "min_data_in_leaf": 3,
        "min_data_per_group": 3,
        "num_threads": 1,
        "verbose": -1,
        **parameters,
    }
    features = list(CATEGORIES) if categorical else []
    data = lightgbm.Dataset(x, target(x, kind), categorical_feature=features, params=parameters)
    return lightgbm.train(parameters, data, 11)


def config(outputs: Mapping[str, Sequence[int]], extra: str = "", **parameters: object) -> str:
    """Writes a configuration as FIL's users do."""
    lines = [
        'backend: "fil"',
        "max_batch_size: 4096",
        f'input {{ name: "input__0" data_type: TYPE_FP32 dims: [ {FEATURES} ] }}',
        *(
            f'output {{ name: "{name}" data_type: TYPE_FP32 dims: {list(dims)} }}'
            for name, dims in outputs.items()
        ),
        *(
            f'parameters {{ key: "{key}" value {{ string_value: "{str(value).lower()}" }} }}'
            for key, value in parameters.items()
        ),
    ]
    return "\n".join([*lines, extra])


def place(repository: Path, name: str, file: str, text: str | None, version: int = 1) -> Path:
    """Writes a model's configuration, if it has one, and returns where to save its file."""
    folder = repository / name / str(version)
    folder.mkdir(parents=True)
    if text is not None:
        (folder.parent / "config.pbtxt").write_text(text)
    return folder / file


def ask(server: harness.Server, model: str, x: Rows, output: str = "output__0") -> Rows:
    tensor = grpcclient.InferInput("input__0", x.shape, "FP32").set_data_from_numpy(x)
    with grpcclient.InferenceServerClient(server.grpc) as client:
        wanted = [grpcclient.InferRequestedOutput(output)]
        answer: Rows = client.infer(model, [tensor], outputs=wanted).as_numpy(output)
    return answer
