"""PyTorch's files: which are refused, and how the others are copied and mapped."""

import os
from pathlib import Path

import pytest
import torch
from torch import nn

from e2e import harness, models, pytorch_rig
from e2e import pytorch_models as saved
from e2e.pytorch_rig import ONE, close, declare, python_runtime

rig = pytorch_rig.rig


class Trap:
    """Makes a folder if it is ever unpickled."""

    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def flipped(content):
    at = len(content) // 2
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


WRONG_FILES = {
    "state_dict": (lambda: saved.pickled(nn.Linear(1, 1).state_dict()), "torch.export.save"),
    "module": (lambda: saved.pickled(nn.Linear(1, 1)), "a state_dict or a pickled module"),
    "old": (lambda: saved.pickled({}, _use_new_zipfile_serialization=False), "as torch.save"),
    "lfs": (lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    "truncated": (lambda: saved.scripted(saved.AddSub())[:-99], "truncated or damaged"),
    "flipped": (lambda: flipped(saved.scripted(nn.Linear(99, 99))), "checksum of 'data/0'"),
    "onnx": (lambda: models.tiny().SerializeToString(), "not a file that torch wrote"),
}


@pytest.mark.parametrize("case", WRONG_FILES)
def test_a_wrong_file_is_refused_with_the_fix(rig, case):
    make, fix = WRONG_FILES[case]
    message = rig.refusal(make(), declare("x", "y"))
    assert "model.pt" in message
    assert fix in message


@pytest.mark.parametrize(
    ("form", "record", "old", "new", "message"),
    [
        ("compiled", "metadata.json", b'"cpu"', b'"cuda"', "declare each in config.pbtxt"),
        ("compiled", "metadata.json", b'"cpu"', b'"mps"', "compiled for the device mps"),
        ("compiled", "metadata.json", b'"linux"', b'"darwin"', "compiled for darwin on"),
        ("compiled", ".so", b"aoti_torch_empty_strided", b"aoti_torch_later_strided", "--python"),
        ("exported", "model.json", b'"major": ', b'"major": 9', "saved it in schema 9"),
    ],
    ids=["cuda", "device", "system", "newer torch", "schema"],
)
def test_a_pt2_for_elsewhere_is_refused(rig, form, record, old, new, message):
    content = saved.edited(saved.keyworded(form)[0], record, lambda text: text.replace(old, new))
    assert message in rig.refusal(content, file="model.pt2")
    if new == b'"cuda"':
        config = declare("x k", "a", "instance_group { kind: KIND_CPU }", dims="512")
        assert "compiled for cuda, and this instance" in rig.refusal(content, config, "model.pt2")


def test_no_pickle_is_run(rig, tmp_path):
    trap, (content, run) = saved.pickled(Trap(tmp_path / "sprung")), saved.keyworded("exported")
    sampled = saved.edited(content, "sample_inputs/model.pt", lambda _: trap)
    name = rig.add(sampled, declare("K__1 X__0", "A__0", dims="512"), "model.pt2")
    x, k = torch.randn(2, 3, 512)
    close(rig.infer(name, {"X__0": x, "K__1": k})["A__0"], run(x, k)[0])
    content = saved.edited(content, "weight_0", lambda _: trap)
    content = saved.edited(
        content, "weights_config.json", lambda t: t.replace(b'pickle": false', b'pickle": true', 1)
    )
    assert "a pickled Python object" in rig.refusal(content, file="model.pt2")
    assert "a pickled module" in rig.refusal(trap, declare("x", "y"))
    message = rig.refusal(saved.MODULE, python_runtime(), "model.py", name=rig.write(trap))
    assert "model.pt holds pickled objects" in message
    assert not (tmp_path / "sprung").exists()


HEAVY_FORMS = {
    "scripted": lambda mark: saved.scripted(saved.Heavy(mark)),
    "exported": lambda mark: saved.exported(saved.Heavy(mark), ONE),
}
HEAVY_CONFIG = declare("x", "y", dims="1,1", batch=0)


@pytest.mark.parametrize("form", HEAVY_FORMS)
def test_weights_are_mapped_and_shared_and_outlive_their_file(rig, form):
    size = saved.Heavy.BYTES
    name = rig.add(HEAVY_FORMS[form](1.0), HEAVY_CONFIG + "\ninstance_group { count: 2 }")

    def shared_by_both():
        rig.together(name, [{"x": ONE}] * 4)
        mappings = rig.mappings(size).values()
        resident = [f for f in mappings if f["Rss"] >= size and f["Pss"] < 0.6 * size]
        return len(resident) == 2 and resident

    assert [f["Anonymous"] for f in harness.wait_until(shared_by_both, "both to run")] == [0, 0]
    harness.wait_until(
        lambda: rig.server.metric("neso_model_memory_bytes", model=name, kind="mapped") >= size,
        "the weights to be counted as mapped",
    )
    file = rig.repository / name / "1" / "model.pt"
    for content in (b"", HEAVY_FORMS[form](2.0)):
        file.write_bytes(content)  # in place
        close(rig.infer(name, {"x": ONE})["y"], ONE)
    rig.load(name)
    close(rig.infer(name, {"x": ONE})["y"], 2 * ONE)


def test_a_reload_forks_from_the_parked_torch_and_reuses_the_copy(rig):
    name = rig.add(HEAVY_FORMS["scripted"](1.0), HEAVY_CONFIG)

    def origin():
        (pid,) = rig.mappings(saved.Heavy.BYTES)
        maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
        # Addresses are random in each new interpreter, and inherited by a fork.
        torch_address = next(line for line in maps if "libtorch_cpu" in line).split()[0]
        return torch_address, next(line for line in maps if "/snapshots/" in line).split()[4:]

    first = origin()
    rig.client.unload_model(name)
    harness.wait_until(lambda: not rig.mappings(saved.Heavy.BYTES), "the worker to end")
    rig.load(name)
    assert origin() == first
