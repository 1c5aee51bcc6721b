"""What the tensorrt backend decides without a card: files, profiles and configurations."""

import importlib
import itertools
import json
import random
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from neso.frameworks import BadModelError, BadRequestError, Model, tensorrt_config, tensorrt_plan
from neso.frameworks.tensorrt_signature import Port, Profile, Range, Signature, best_profile


@dataclass(frozen=True)
class Watched(Model):
    warnings: list = field(default_factory=list)

    def warn(self, message):
        self.warnings.append(message)


def model_of(folder=Path("m"), settings=None, auto_complete=True, **config):
    config = {"name": "m", "max_batch_size": 0, "input": [], "output": [], **config}
    version = folder / "1"
    file = version / "model.plan"
    return Watched("m", 1, file, folder, version, config, settings or {}, auto_complete)


def engine(*rows, shape=(-1, 3), output=(-1, 5)):
    """Takes the least, best and most rows of each profile."""
    ranges = [Range(*((n, *shape[1:]) for n in three)) for three in rows]
    profiles = [Profile(i, {"x": bounds}) for i, bounds in enumerate(ranges)]
    return Signature([Port("x", "FP32", shape)], [Port("y", "FP32", output)], profiles)


def groups(*profiles):
    return {"instance_group": [{"profile": list(names)} for names in profiles]}


def dims(*sizes):
    return {"input": [{"name": "x", "dims": list(sizes)}]}


def test_the_nearest_profile_that_fits_is_chosen():
    rng = random.Random(0)
    for _ in range(200):
        bounds = [[sorted(rng.choices(range(1, 7), k=3)) for _ in "hw"] for _ in range(4)]
        profiles = [Profile(i, {"x": Range(*zip(*b, strict=True))}) for i, b in enumerate(bounds)]
        for h, w in itertools.product(range(1, 7), repeat=2):
            fitting = [
                (abs(h - hs[1]) + abs(w - ws[1]), i)
                for i, (hs, ws) in enumerate(bounds)
                if hs[0] <= h <= hs[2] and ws[0] <= w <= ws[2]
            ]
            if fitting:
                assert best_profile(profiles, {"x": (h, w)}).index == min(fitting)[1]
            else:
                with pytest.raises(BadRequestError, match=rf"profile 3 .* not \[{h}, {w}\]"):
                    best_profile(profiles, {"x": (h, w)})


TWO = engine((1, 4, 8), (1, 16, 32))
STATIC = engine((1, 1, 1), shape=(1, 3), output=(1, 5))


@pytest.mark.parametrize(
    ("signature", "config", "size", "dynamic", "shape"),
    [
        (TWO, {}, 8, True, (-1, 3)),
        (TWO, groups("01"), 32, True, (-1, 3)),
        (TWO, groups("1", "0"), 8, True, (-1, 3)),
        (TWO, {"max_batch_size": 2}, 2, False, (-1, 3)),
        (TWO, {"sequence_batching": {}}, 8, False, (-1, 3)),
        (TWO, dims(3), 8, True, (-1, 3)),
        (TWO, dims(-1, 3), 0, False, (-1, 3)),
        (engine((1, 4, 8), output=(5,)), {}, 0, False, (-1, 3)),
        (STATIC, {}, 0, False, (1, 3)),
        (STATIC, dims(3), 1, False, (-1, 3)),
        (STATIC, {"max_batch_size": 1}, 1, False, (-1, 3)),
    ],
)
def test_the_batch_size_comes_from_the_profiles(signature, config, size, dynamic, shape):
    model = model_of(**config)
    described = tensorrt_config.describe(model, signature)
    amended = described.amended.as_dict()
    assert (amended["max_batch_size"], "dynamic_batching" in amended) == (size, dynamic)
    assert (described.inputs[0].shape, model.warnings) == (shape, [])


def test_a_ragged_input_does_not_bound_the_rows():
    ranges = {"x": Range((10,), (50,), (900,)), "n": Range((1, 1), (2, 1), (4, 1))}
    inputs = [Port("x", "FP32", (-1,)), Port("n", "INT32", (-1, 1))]
    model = model_of(input=[{"name": "x", "dims": [-1], "allow_ragged_batch": True}])
    described = tensorrt_config.describe(model, Signature(inputs, [], [Profile(0, ranges)]))
    assert (described.amended.as_dict()["max_batch_size"], model.warnings) == (4, [])


@pytest.mark.parametrize(("rows", "gap"), [([(2, 4, 8)] * 2, 1), ([(1, 1, 2), (4, 8, 8)], 3)])
def test_a_batch_size_that_no_profile_takes_is_warned_of(rows, gap):
    model = model_of(**groups("01"))
    tensorrt_config.describe(model, engine(*rows))
    assert [f"takes a batch of {gap}," in warning for warning in model.warnings] == [True]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"max_batch_size": 9}, "at most 8; lower it, list other profiles"),
        (groups("2"), "'2', which the plan lacks; choose from 0, 1"),
        ({"input": [{"name": "x", "dims": [3], "is_shape_tensor": True}]}, "_tensor: false"),
    ],
)
def test_a_config_that_the_plan_contradicts(config, words):
    with pytest.raises(BadModelError, match=words):
        tensorrt_config.describe(model_of(**config), TWO)


def graphs_of(**cuda):
    model = model_of(optimization={"cuda": cuda})
    return tensorrt_config.graphs(model, model.config, TWO), model.warnings


def test_graph_specs_choose_what_is_recorded():
    assert graphs_of() == (None, [])
    assert graphs_of(graphs=True)[0].wants(7, {"x": (7, 3)})
    spec = {"batch_size": 2, "input": {"x": {"dim": [3]}}}
    graphs, warnings = graphs_of(graphs=True, graph_spec=[spec])
    runs = [(2, (2, 3)), (4, (4, 3)), (2, (2, 4))]
    assert [graphs.wants(rows, {"x": shape}) for rows, shape in runs] == [True, False, False]
    assert warnings == []
    with pytest.raises(BadModelError, match="'z', which the plan lacks"):
        graphs_of(graphs=True, graph_spec=[{"input": {"z": {}}}])


def test_idle_cuda_settings_are_warned_of():
    _, warnings = graphs_of(busy_wait_events=True, output_copy_stream=True, graph_spec=[{}])
    named = [warning.split()[0].removeprefix("optimization.cuda.") for warning in warnings]
    assert named == ["busy_wait_events", "output_copy_stream", "graph_spec"]
    _, (warning,) = graphs_of(graphs=True, graph_spec=[{"graph_lower_bound": {}}])
    assert warning.startswith("graph_lower_bound has no effect")


def test_the_plan_is_chosen_by_compute_capability(tmp_path):
    model = model_of(tmp_path, cc_model_filenames={"8.6": "a.plan", "9.0": "gone.plan"})
    model.version_dir.mkdir()
    (model.version_dir / "a.plan").touch()
    assert tensorrt_plan.choose(model, "8.6").name == "a.plan"
    with pytest.raises(BadModelError, match=r"gone\.plan for compute capability 9\.0"):
        tensorrt_plan.choose(model, "9.0")
    with pytest.raises(BadModelError, match=r"capability 7\.5: add one .* has 8\.6, 9\.0"):
        tensorrt_plan.choose(model, "7.5")
    model.file.touch()
    assert tensorrt_plan.choose(model, "7.5") == model.file


METADATA = json.dumps({"task": "detect"}).encode()


@pytest.mark.parametrize("ahead", [b"", len(METADATA).to_bytes(4, "little") + METADATA])
def test_a_plan_is_found_behind_the_header_of_ultralytics(tmp_path, ahead):
    (tmp_path / "plan").write_bytes(ahead + b"ftrt and more")
    with tensorrt_plan.mapped(tmp_path / "plan") as plan:
        assert plan == b"ftrt and more"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "but empty"),
        (b"f", "begins with b'f'"),
        (b"\xff\xff\xff\xff{}", "not a TensorRT plan"),
        (b"PK\x03\x04", "zip archive"),
        (b"ptrt\0\0", "TensorRT 8 or earlier"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_a_file_that_is_no_plan(tmp_path, content, words):
    (tmp_path / "plan").write_bytes(content)
    with pytest.raises(BadModelError, match=words), tensorrt_plan.mapped(tmp_path / "plan"):
        pass


@pytest.mark.parametrize(
    ("said", "fix"),
    [  # from the strings of TensorRT 11.4
        ("The engine plan file is not compatible with this version of TensorRT", "--python"),
        ("Version tag does not match. Note: Current Version", "--python"),
        ("The engine plan file is generated on an incompatible device", "cc_model_filenames"),
        ("The current device is not compatible with this hardware-compat", "cc_model_filenames"),
        ("since IRuntime::getEngineHostCodeAllowed() is false.", "version-compatible=true"),
        ("plugin creator not found in Plugin Registry", "{ op_library_filename }"),
        ("Serialization assertion plan.header.size == blobSize failed.", "cut short"),
        ("{anything else}", "may be damaged; copy it again, or build it again"),
    ],
)
def test_a_refusal_gets_its_fix(said, fix):
    message = tensorrt_plan.explain(Path("model.plan"), [said], "11.4", "GPU 0")
    assert fix in message
    assert message.endswith(said)


def test_a_tensorrt_that_is_too_old():
    for version in ("10.1.0", "10.13.3.9", "11.0.0.post1"):
        tensorrt_plan.check_version(version)
    for version in ("8.6.1", "10.0.1"):
        with pytest.raises(BadModelError, match=rf"has TensorRT {version}, .* 10\.1 or later"):
            tensorrt_plan.check_version(version)


def test_a_python_without_cuda_bindings(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    monkeypatch.delitem(sys.modules, "neso.frameworks.tensorrt_cuda", raising=False)
    with pytest.raises(BadModelError, match="pip install cuda-bindings"):
        importlib.import_module("neso.frameworks.tensorrt_cuda")


def test_plugins_are_looked_for_beside_the_model(tmp_path):
    (tmp_path / "ours.so").touch()
    operations = {"op_library_filename": ["ours.so", "libsystem.so"]}
    model = model_of(tmp_path, {"plugins": "/a.so;/b.so;"}, model_operations=operations)
    want = ["/a.so", "/b.so", str(tmp_path / "ours.so"), "libsystem.so"]
    assert tensorrt_plan.plugins(model) == want
    with pytest.raises(BadModelError, match="leads out"):
        tensorrt_plan.plugins(model_of(model_operations={"op_library_filename": ["../x.so"]}))
