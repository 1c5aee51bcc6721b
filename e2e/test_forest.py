"""The fil backend as a user meets it: configurations, swaps, snapshots and bad files."""

import json
import os
import pickle
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import treelite
import tritonclient.grpc as grpcclient
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from tritonclient.utils import InferenceServerException

from e2e import forest_models as forests
from e2e import harness, traffic
from e2e.forest_models import FEATURES, ask, config, place

X = forests.rows(2, 40)
BINARY = forests.train_xgboost("binary", objective="binary:logistic")
JSON = bytes(BINARY.save_raw("json"))
P = BINARY.inplace_predict(X)
LIGHT = forests.train_lightgbm("real")
TEXT = LIGHT.model_to_string().encode()
CHECKPOINT = treelite.frontend.from_xgboost(BINARY).serialize_bytes()
ONE, TWO = {"output__0": [1]}, {"output__0": [2]}
TUNED = {"algo": "ALGO_AUTO", "storage_type": "AUTO", "threads_per_tree": 1, "treshold": 0.1}


def old_binary():
    """One stump as XGBoost 1.7 wrote it: 2 if feature 3 is below 0.5 or missing, and else -1."""

    def text(word):
        return struct.pack("<Q", len(word)) + word

    learner = struct.pack("<fIiiiIII", 0.25, FEATURES, 0, 0, 0, 1, 7, 1).ljust(136, b"\0")
    booster = struct.pack("<ii", 1, 1).ljust(160, b"\0")
    tree = struct.pack("<6i", 1, 3, 0, 0, FEATURES, 0).ljust(148, b"\0")
    for node in (-1, 1, 2, 3 | 1 << 31, 0.5), (-(2**31), -1, -1, 0, 2), (0, -1, -1, 0, -1):
        tree += struct.pack("<iiiIf", *node)
    tree += struct.pack("<fffi", 0, 1, 0, 0) * 3
    return (
        b"binf" + learner + text(b"reg:squarederror") + text(b"gbtree") + booster + tree + bytes(4)
    )


def with_encoder():
    """Records a data frame's categories as XGBoost does, without pandas."""
    booster = forests.train_xgboost("real", categorical=True)
    model = json.loads(booster.save_raw("json"))
    sizes = tuple(forests.CATEGORIES.get(i, 0) for i in range(FEATURES))
    model["learner"]["gradient_booster"]["model"]["cats"] = {
        "enc": [
            {"type": 15, "values": list(range(10, 10 + n))} if n else {"offsets": [], "values": []}
            for n in sizes
        ],
        "feature_segments": [0, *np.cumsum(sizes).tolist()],
        "sorted_idx": [i for n in sizes for i in range(n)],
    }
    return xgboost.Booster(model_file=bytearray(json.dumps(model).encode()))


def edited(edit):
    model = json.loads(JSON)
    edit(model["learner"], model["learner"]["gradient_booster"]["model"]["trees"][0])
    return json.dumps(model).encode()


def without_covers():
    return edited(lambda _, tree: tree.update(sum_hessian=[]))


FRAME = with_encoder()
NEWER = edited(lambda learner, _: learner.update(novelty={}))
RESHAPED = 'output { name: "output__0" data_type: TYPE_FP32 dims: 1 reshape { shape: [] } }'
BATCHED = "dynamic_batching { preferred_batch_size: 40 max_queue_delay_microseconds: 20000000 }"
SERVED = {
    "bare_json": ("xgboost.json", JSON, None),
    "bare_ubj": ("xgboost.ubj", BINARY.save_raw("ubj"), None),
    "bare_model": ("xgboost.model", BINARY.save_raw("ubj"), None),
    "bare_checkpoint": ("checkpoint.tl", CHECKPOINT, None),
    "bare_light": ("model.txt", b"\xef\xbb\xbf" + TEXT.replace(b"\n", b" \r\n"), None),
    "old": ("xgboost.model", old_binary(), config(ONE, model_type="xgboost")),
    "named": ("mine", JSON, config(ONE, 'default_model_filename: "mine"')),
    "one_side": ("xgboost.json", JSON, config(ONE, is_classifier=True, predict_proba=True)),
    "two_sides": ("xgboost.json", JSON, config(TWO, output_class=True, predict_proba=True)),
    "strict": ("xgboost.json", JSON, config(ONE, output_class=True, threshold=0.8)),
    "tuned": (
        "xgboost.json",
        JSON,
        config(ONE, "instance_group { kind: KIND_AUTO }", threshold=0.8, **TUNED),
    ),
    "unbatched": ("xgboost.json", JSON, 'backend: "fil" max_batch_size: 0'),
    "rows_first": ("xgboost.json", JSON, config({"output__0": [-1]})),
    "rows_and_sides": ("xgboost.json", JSON, config({"output__0": [-1, 2]}, predict_proba=True)),
    "reshaped": ("xgboost.json", JSON, config({}, RESHAPED)),
    "batched": ("xgboost.json", JSON, config(ONE, BATCHED + " instance_group { count: 1 }")),
    "isolated": ("xgboost.json", JSON, config(ONE, **{"neso.isolate": True})),
    "newer": ("xgboost.json", NEWER, config(ONE, xgboost_allow_unknown_field=True)),
    "frame_json": ("xgboost.json", FRAME.save_raw("json"), config(ONE)),
    "frame_ubj": ("xgboost.ubj", FRAME.save_raw("ubj"), config(ONE)),
}

LINEAR = xgboost.train({"booster": "gblinear", "nthread": 1}, xgboost.DMatrix(X, P), 1)
REFUSED = {
    "absent": ("other", JSON, config(ONE, model_type="xgboost_json"), "xgboost.json"),
    "empty": ("xgboost.json", b"", None, "xgboost.json.*empty"),
    "noise": ("xgboost.model", b"\xff" * 999, None, "xgboost.model: it is not a model"),
    "pickled": ("checkpoint.tl", pickle.dumps({}), None, "a pickle.*import_model"),
    "dumped": ("model.txt", json.dumps(LIGHT.dump_model()).encode(), None, "dump.*save_model"),
    "other_json": ("xgboost.json", b'{"a": 1}', None, "xgboost.json: cannot read it"),
    "no_learner": ("xgboost.json", b"{}", None, "xgboost.json: .*again"),
    "cut_json": ("xgboost.json", JSON[:5000], None, "xgboost.json: cannot read it.*again"),
    "cut_ubj": ("xgboost.ubj", BINARY.save_raw("ubj")[:5000], None, "xgboost.ubj: .*again"),
    "cut_checkpoint": ("checkpoint.tl", CHECKPOINT[:5000], None, "checkpoint.tl: .*again"),
    "long_checkpoint": (
        "checkpoint.tl",
        CHECKPOINT[:14] + struct.pack("<Q", 2**28) + CHECKPOINT[22:],
        None,
        "checkpoint.tl: .*again",
    ),
    "cut_light": ("model.txt", TEXT[: TEXT.index(b"Tree=3")], None, "'end of trees'"),
    "circle": (
        "model.txt",
        re.sub(rb"left_child=\S+", b"left_child=0", TEXT),
        None,
        "do not form a tree",
    ),
    "crash": (
        "model.txt",
        re.sub(rb"decision_type=\d+", b"decision_type=1", TEXT),
        None,
        "model.txt: the process that read it crashed",
    ),
    "linear": ("xgboost.json", LINEAR.save_raw("json"), None, "constant leaves"),
    "linear_leaves": (
        "model.txt",
        forests.train_lightgbm("real", linear_tree=True).model_to_string().encode(),
        None,
        "constant leaves",
    ),
    "unknown_field": ("xgboost.json", NEWER, None, "novelty.*xgboost_allow_unknown_field"),
    "wrong_type": ("model.txt", JSON, config(ONE, model_type="lightgbm"), "XGBoost's JSON, but"),
    "wrong_flag": ("xgboost.json", JSON, config(ONE, predict_proba="yes"), "true or false"),
    "wrong_threshold": ("xgboost.json", JSON, config(ONE, threshold="half"), "use a number"),
    "wrong_dims": ("xgboost.json", JSON, config(TWO), r"dims: \[ 1 \]"),
    "gpu": ("xgboost.json", JSON, config(ONE, "instance_group { kind: KIND_GPU }"), "KIND_CPU"),
    "uncovered": (
        "xgboost.json",
        without_covers(),
        config({**ONE, "treeshap_output": [FEATURES + 1]}),
        "no SHAP values.*remove the output",
    ),
}


def write(repository, models):
    for name, (file, content, text, *_) in models.items():
        place(repository, name, file, text).write_bytes(content)
    return repository


@pytest.fixture(scope="module")
def server(serve_module, tmp_path_factory):
    repository = write(tmp_path_factory.mktemp("forests"), SERVED | REFUSED)
    return serve_module(repository, "--exit-on-error=false")


@pytest.mark.parametrize("name", ["bare_json", "bare_ubj", "bare_model", "bare_checkpoint"])
def test_a_file_alone_is_served(server, client, name):
    assert_allclose(ask(server, name, X[:4]), P[:4], atol=1e-6, strict=True)
    completed = client.get_model_config(name).config
    tensors = [(t.name, list(t.dims)) for t in (*completed.input, *completed.output)]
    assert (completed.backend, tensors) == ("fil", [("input__0", [FEATURES]), ("output__0", [1])])


@pytest.mark.parametrize(
    ("name", "want"),
    [
        *((name, P) for name in ("named", "one_side", "tuned", "unbatched", "isolated", "newer")),
        ("two_sides", np.stack([1 - P, P], axis=1)),
        ("rows_first", P),
        ("rows_and_sides", np.stack([1 - P, P], axis=1)),
        ("strict", np.greater(P, 0.8)),
        ("reshaped", P[:, None]),
        ("old", np.where(X[:, 3] >= 0.5, -0.75, 2.25)),
        ("frame_json", FRAME.inplace_predict(X)),
        ("frame_ubj", FRAME.inplace_predict(X)),
    ],
)
def test_configurations(server, name, want):
    assert_allclose(ask(server, name, X), want.astype(np.float32), atol=2e-6, strict=True)


def test_lightgbm_as_an_editor_on_windows_saves_it(server):
    assert_allclose(ask(server, "bare_light", X[:4]), LIGHT.predict(X[:4]), rtol=1e-6)


def test_what_has_no_effect_is_said(server):
    def lines(model):
        return "\n".join(line for line in server.log().splitlines() if f"model={model} " in line)

    assert 'parameters="algo storage_type threads_per_tree"' in lines("tuned")
    assert "did you mean threshold" in lines("tuned")
    assert "parameter=threshold" in lines("tuned")
    assert "position among the categories" in lines("frame_json")
    assert "position among the categories" in lines("frame_ubj")
    assert "WARN" not in lines("strict") + lines("bare_json") + lines("bare_ubj")


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_model_is_refused_with_the_fix(client, name):
    (state,) = (state for key, state in traffic.index(client).items() if key.startswith(f"{name}/"))
    assert re.search(f"^UNAVAILABLE .*{REFUSED[name][3]}", state, re.DOTALL), state


def test_rows_of_the_wrong_width_are_refused(server):
    with pytest.raises(InferenceServerException, match="input__0"):
        ask(server, "unbatched", np.zeros((2, FEATURES + 1), np.float32))
    assert ask(server, "unbatched", X[:0]).shape == (0,)


def test_requests_are_merged(server, client):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda x: ask(server, "batched", x), np.split(X, 8)))
    assert_array_equal(np.concatenate(answers), ask(server, "named", X))
    assert client.get_inference_statistics("batched").model_stats[0].execution_count == 1


def test_a_swap_to_another_framework_drops_no_request(serve, tmp_path):
    place(tmp_path, "m", "xgboost.json", 'backend: "fil"').write_bytes(JSON)
    server = serve(tmp_path, "--model-control-mode=explicit", "--load-model=m")
    old, new = P[0], LIGHT.predict(X[:1])[0]
    place(tmp_path, "m", "model.txt", None, version=2).write_bytes(TEXT)
    with grpcclient.InferenceServerClient(server.grpc) as client, ThreadPoolExecutor(1) as pool:
        swap, answers = pool.submit(client.load_model, "m"), []
        while not swap.done() and len(answers) < traffic.MAX_REQUESTS:
            answers.append(ask(server, "m", X[:1]))
        swap.result()
    assert np.isclose(answers, [old, new]).any(axis=1).all()
    assert_allclose(ask(server, "m", X[:1]), new, rtol=1e-6)


@pytest.fixture
def repository(tmp_path):
    return write(tmp_path / "models", {"m": ("xgboost.json", JSON, config(ONE))})


def maps(server):
    return Path(f"/proc/{server.process.pid}/maps").read_text()


def test_a_snapshot_needs_no_runtime(neso, serve, repository, tmp_path):
    store, bare = f"--snapshot-dir={tmp_path}/store", f"--runtime-dir={tmp_path}/none"
    done = neso("serve", f"--model-repository={repository}", *harness.FREE_PORTS, bare, "--offline")
    assert done.returncode != 0
    assert "neso runtime install treelite" in done.stderr

    fresh = f"--runtime-dir={tmp_path}/fresh"
    done = neso("snapshot", "build", f"--model-repository={repository}", store, fresh)
    assert done.returncode == 0, done.stdout + done.stderr
    server = serve(repository, store, bare, "--offline")
    assert_allclose(ask(server, "m", X), P, atol=1e-6)
    assert "forest.flat" in maps(server)


def test_without_snapshots_a_child_still_imports(serve, tmp_path):
    models = {"m": SERVED["named"], "isolated": SERVED["isolated"], "crash": REFUSED["crash"]}
    server = serve(write(tmp_path, models), "--snapshots=false", "--exit-on-error=false")
    for name in ("m", "isolated"):
        assert_allclose(ask(server, name, X), P, atol=1e-6)
    assert "the process that read it crashed" in server.log()
    assert "libtreelite" not in maps(server)


def test_a_damaged_snapshot_is_rebuilt(serve, repository, tmp_path):
    store = tmp_path / "store"

    def recovered():
        try:
            return np.allclose(ask(server, "m", X), P, atol=1e-6)
        except InferenceServerException:
            return False

    def snapshot():
        file = max(store.rglob("forest.flat"), key=lambda path: path.stat().st_mtime_ns)
        file.chmod(0o600)
        return file

    server = serve(repository, f"--snapshot-dir={store}")
    os.truncate(snapshot(), 0)
    harness.wait_until(recovered, "the model to be converted again", timeout=30)
    assert server.stop() == 0

    file = snapshot()
    with file.open("r+b") as damaged:
        damaged.seek(file.stat().st_size // 4)
        damaged.write(b"\xff" * 64)
    server = serve(repository, f"--snapshot-dir={store}")
    assert recovered()


def test_a_config_for_a_card_runs_on_the_cpu_if_there_is_one(serve, simulated_gpus, tmp_path):
    text, cards = config(ONE, "instance_group { kind: KIND_GPU count: 1 }"), simulated_gpus()
    place(tmp_path, "m", "xgboost.json", text).write_bytes(JSON)
    server = serve(tmp_path, "--threads=2", env=cards.env)
    assert_allclose(ask(server, "m", X), P, atol=1e-6, strict=True)
    with grpcclient.InferenceServerClient(server.grpc) as client:
        (group,) = client.get_model_config("m", as_json=True)["config"]["instance_group"]
    assert (group["kind"], group["count"]) == ("KIND_CPU", 2)
    assert re.search("WARN.*KIND_GPU and runs on the CPU", server.log())
    assert "context" not in [event.what for event in cards.events()]
