"""The format search of `neso tune`, on models that the real frameworks saved."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
import tritonclient.grpc as grpcclient
from tritonclient.utils import np_to_triton_dtype

from e2e import harness, models
from e2e.calls import config_of

WIDTH = 64
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal((WIDTH, WIDTH), np.float32)
ROWS = RANDOM.uniform(-1, 1, (16, WIDTH)).astype(np.float32)
PYTHON_PATH = {"PYTHONPATH": str(harness.ROOT / "python")}


@dataclass
class Tuned:
    output: Path
    variants: dict  # by model and format

    def copy_over(self, repository, model, form):
        """Returns a copy of the repository with a variant copied over its model."""
        assert self.variants[model, form]["status"] == "kept", self.variants[model, form]
        merged = self.output.with_name(f"{model}-{form}")
        shutil.copytree(repository / model, merged / model)
        variant = self.output / "variants" / model / form / model
        shutil.copytree(variant, merged / model, dirs_exist_ok=True)
        return merged


@pytest.fixture
def tune(binary, tmp_path):
    """Makes variants, off the clock, and searches next to nothing."""

    def run(repository, *flags, python=sys.executable):
        output, before = tmp_path / "tuned", contents(repository)
        command = ["tune", "--model-repository", repository, "--output", output, *flags]
        command += ["--time-budget=1s", "--convert-timeout=10m"]
        command += ["--python", python] if python else []
        done = harness.run(binary, tmp_path, *command, timeout=900)
        assert done.returncode == 0, done.stdout + done.stderr
        assert contents(repository) == before
        record = json.loads((output / "run.json").read_text())
        return Tuned(output, {(v["model"], v["name"]): v for v in record["variants"]})

    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def infer(server, model, inputs, outputs, class_count=0):
    sent = [
        grpcclient.InferInput(name, a.shape, np_to_triton_dtype(a.dtype)).set_data_from_numpy(a)
        for name, a in inputs.items()
    ]
    wanted = [grpcclient.InferRequestedOutput(name, class_count) for name in outputs]
    with grpcclient.InferenceServerClient(server.grpc) as client:
        result = client.infer(model, sent, outputs=wanted)
    return [result.as_numpy(name) for name in outputs]


def predictions(folder, name):
    return (dict(np.load(folder / f"{name}.{side}.npz")) for side in ("inputs", "outputs"))


def assert_same(answers, expected):
    for got, want in zip(answers, expected.values(), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("framework", "name", "converted"),
    [("pytorch", "script", "exported"), ("tensorflow", "keras", "graph")],
    ids=["pytorch", "tensorflow"],
)
def test_a_framework_s_models_become_onnx(tune, serve, tmp_path, framework, name, converted):
    repository = tmp_path / "models"
    command = [sys.executable, "-m", "e2e.format_models", framework, repository]
    subprocess.run(command, cwd=harness.ROOT, env=os.environ | PYTHON_PATH, check=True)
    inputs, expected = predictions(tmp_path, converted)
    session = models.reference(tmp_path / f"{converted}.onnx")
    assert_same(session.run(list(expected), inputs), expected)

    tuned = tune(repository, "--formats=onnx,openvino", "-m", name)
    inputs, expected = predictions(tmp_path, name)
    for form, backend in ("onnx", "onnxruntime"), ("openvino", "openvino"):
        server = serve(tuned.copy_over(repository, name, form))
        config = config_of(server, name)
        assert config.backend == backend
        assert config.HasField("dynamic_batching")
        assert config.max_batch_size == {"script": 8, "keras": 4}[name]
        assert {output.name for output in config.output} == set(expected)
        assert_same(infer(server, name, inputs, expected), expected)
        if name == "script":
            (top,) = infer(server, name, inputs, ["scores__1"], class_count=1)
            label = [b"ant", b"bee", b"cat"][expected["best__0"][0, 0]]
            assert top[0, 0].endswith(b":" + label)


def embedder(repository, config=""):
    """A layer whose result has length 1, so that small inputs matter as much as large ones."""
    nodes = [
        onnx.helper.make_node("MatMul", ["x", "weights"], ["product"]),
        onnx.helper.make_node("LpNormalization", ["product"], ["y"]),
    ]
    x, y = (models.value(name, "FP32", (-1, WIDTH)) for name in "xy")
    model = models.build(nodes, [x], [y], {"weights": WEIGHTS})
    return models.write(repository, "m", model, config, external_data=True)


def embed(rows):
    product = rows @ WEIGHTS
    return product / np.linalg.norm(product, axis=1, keepdims=True)


def samples(folder, rows):
    path = folder / "samples.json"
    path.write_text(json.dumps({"data": [{"x": row.tolist()} for row in rows]}))
    return f"--input-data={path}"


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def test_int8_is_calibrated_on_some_samples_and_checked_on_all(tune, serve, tmp_path):
    repository = tmp_path / "models"
    embedder(repository)
    (repository / "m/config.pbtxt").write_text(
        f"""max_batch_size: 16 model_repository_agents {{ agents {{ name: "checksum"
        parameters {{ key: "MD5:1/model.onnx" value: "{md5(repository / "m/1/model.onnx")}" }}
        }} }}"""
    )
    tuned = tune(repository, "-m", "m", "--formats=int8", samples(tmp_path, ROWS))

    merged = tuned.copy_over(repository, "m", "int8")
    for file in "model.onnx", "model.int8.onnx":
        assert md5(merged / "m/1" / file) in (merged / "m/config.pbtxt").read_text()
    weights = onnx.load(merged / "m" / "1" / "model.int8.onnx").graph.initializer
    assert [w.data_type for w in weights if len(w.dims) == 2] == [onnx.TensorProto.INT8]
    (got,), want = infer(serve(merged), "m", {"x": ROWS}, ["y"]), embed(ROWS)
    deviation = np.max(np.abs(got - want) / np.maximum(np.abs(want), WIDTH**-0.5))
    variant = tuned.variants["m", "int8"]
    assert 0.001 < variant["deviation"] == pytest.approx(deviation, rel=0.01)
    assert "4 of them were left out of its calibration" in variant["checked"]


def test_a_variant_that_lets_rows_spoil_each_other_is_rejected(tune, tmp_path):
    repository = tmp_path / "models"
    embedder(repository)
    rows = np.concatenate([ROWS[:4], ROWS[4:8] * 1000])
    tuned = tune(repository, "-m", "m", "--formats=int8-dynamic", samples(tmp_path, rows))

    variant = tuned.variants["m", "int8-dynamic"]
    assert variant["status"] == "rejected"
    assert variant["rejected"].startswith("it passes alone but not in mixed batches")
    assert variant["deviation"] > variant["tolerance"]
    assert not list(tuned.output.rglob("*int8*.onnx"))


def test_offline_installs_no_converter(tune, binary, tmp_path):
    repository = tmp_path / "models"
    embedder(repository)
    library = subprocess.check_output([binary, "runtime", "install", "onnxruntime"], text=True)
    flags = ["--offline", f"--runtime-dir={tmp_path / 'runtimes'}", "--formats=int8"]
    flags += [f"--runtime-library=onnxruntime={library.strip()}", samples(tmp_path, ROWS)]
    variant = tune(repository, "-m", "m", *flags, python=None).variants["m", "int8"]
    assert variant["status"] == "skipped"
    assert "neso runtime install onnxtools" in variant["rejected"]


def convert(folder, converter, file, imports=()):
    """Runs a converter as `neso tune` does, for what no run on a CPU reaches."""
    config = {"name": "m", "max_batch_size": 0, "input": [], "output": []}
    job = {"converter": converter, "dir": str(file.parents[1]), "version": 1, "file": str(file)}
    job |= {"config": config, "output": str(folder / "out.onnx"), "samples": []}
    (folder / "job.json").write_text(json.dumps(job))
    path = os.pathsep.join([*map(str, imports), PYTHON_PATH["PYTHONPATH"]])
    command = [sys.executable, "-m", "neso.convert", folder]
    return subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=False).returncode


def test_fp16_keeps_the_types_that_clients_see(tmp_path):
    assert convert(tmp_path, "fp16", embedder(tmp_path / "models")) == 0
    weights = onnx.load(tmp_path / "out.onnx").graph.initializer
    assert [w.data_type for w in weights] == [onnx.TensorProto.FLOAT16]
    (got,) = models.reference(tmp_path / "out.onnx").run(["y"], {"x": ROWS})
    np.testing.assert_allclose(got, embed(ROWS), atol=2e-3, strict=True)


def test_a_converter_s_package_cannot_report_home(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as home:
        report = f"import socket; socket.socket().connect({home.getsockname()})"
        (tmp_path / "onnxruntime.py").write_text(report)
        assert convert(tmp_path, "fp16", embedder(tmp_path / "models"), [tmp_path]) == 1
        home.setblocking(False)
        with pytest.raises(BlockingIOError):
            home.accept()
    assert "may not use the network" in (tmp_path / "failure.json").read_text()


@pytest.mark.gpu
def test_the_formats_for_a_card(tune, serve, tmp_path):
    repository = tmp_path / "models"
    embedder(repository, "max_batch_size: 16 instance_group { kind: KIND_GPU gpus: 0 }")
    # TensorRT computes FP32 products in TF32, which has the digits of FP16.
    tuned = tune(repository, "-m", "m", "--tolerance=0.01", samples(tmp_path, ROWS))
    for form in "tensorrt", "fp16", "tensorrt-fp16":
        server = serve(tuned.copy_over(repository, "m", form))
        (got,) = infer(server, "m", {"x": ROWS}, ["y"])
        np.testing.assert_allclose(got, embed(ROWS), atol=5e-3, strict=True)
        server.stop()
