"""How a configuration's tensors reach an exported program or an AOTInductor package."""

import json
import re

import pytest
import torch
from torch import nn
from tritonclient.utils import InferenceServerException

from e2e import pytorch_models as saved
from e2e import pytorch_rig
from e2e.pytorch_rig import close, declare, rows

rig = pytorch_rig.rig


PATHS = "ARGS[0]", "KWARGS[k]", "RESULT[a]", "RESULT[b][0]"
ORDINALS = "X__0", "K__1", "A__0", "B__1"


# An export's first load takes seconds, so test_no_pickle_is_run covers its ordinals.
@pytest.mark.parametrize(
    ("form", "names"),
    [("exported", PATHS), ("compiled", PATHS), ("compiled", ORDINALS)],
    ids=["exported-paths", "compiled-paths", "compiled-ordinals"],
)
def test_pt2_binds_by_path_or_ordinal(rig, form, names):
    content, run = saved.keyworded(form)
    x, k, a, b = names
    total = f'output {{ name: "{b}" data_type: TYPE_FP32 dims: 1 reshape {{ shape: [] }} }}'
    name = rig.add(content, declare(f"{k} {x}", a, total, dims="512"), "model.pt2")
    for count in (1, 5):
        inputs = torch.randn(2, count, 512)
        first, second = run(*inputs)
        close(rig.infer(name, {x: inputs[0], k: inputs[1]}), {a: first, b: second[:, None]})


def test_a_package_completes_its_config_and_maps_its_library(rig):
    content, run = saved.keyworded("compiled")
    # Buffers are watched for changes during the trial runs, and these are read-only.
    content = saved.edited(content, "wrapper.cpp", lambda t: t.replace(b"::Parameter", b"::Buffer"))
    name = rig.add(content, "instance_group { count: 2 }", "model.pt2")
    config = rig.config(name)
    assert config["max_batch_size"] == 4
    assert [(t["name"], t["dims"]) for t in config["input"] + config["output"]] == [
        *(("INPUT__0", ["512"]), ("k", ["512"])),
        *(("a", ["512"]), ("OUTPUT__1", ["1"])),
    ]
    x, k = torch.randn(2, 3, 512)
    close(rig.infer(name, {"INPUT__0": x, "k": k})["a"], run(x, k)[0])
    mappings = rig.mappings(512 * 512 * 4)
    assert len(mappings) == 2
    assert all(fields["Anonymous"] < 64 << 10 for fields in mappings.values())


def test_a_package_never_runs_on_sizes_that_its_kernels_would_overrun(rig):
    bounded = saved.edited(
        saved.keyworded("compiled")[0],
        "wrapper.cpp",
        lambda source: re.sub(rb"(if \(\w+_size\[0\]) < 2\)", rb"\1 > 9)", source),
    )
    config = declare("x k", "a", dims="-1,512", batch=0)
    name = rig.add(bounded, config, "model.pt2")
    x = torch.ones(10, 512)
    assert "must be 5, to match 'x'" in rig.rejection(name, {"x": x[:5], "k": x[:1]})
    assert "must be from 1 to 9" in rig.rejection(name, {"x": x, "k": x})
    assert rig.infer(name, {"x": x[:9], "k": x[:9]})["a"].shape == (9, 512)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (declare("ARGS[0] KWARGS[z]", "a"), "no input 'KWARGS[z]'; use one of ARGS[0], KWARGS[k]"),
        (declare("x:FP16 k", "a", dims="512"), "is declared TYPE_FP16, but is TYPE_FP32"),
    ],
    ids=["path", "type"],
)
def test_a_config_that_does_not_fit_the_signature_is_refused(rig, config, message):
    assert message in rig.refusal(saved.keyworded("exported")[0], config, "model.pt2")


def test_an_export_keeps_its_fixed_arguments_branches_and_state(rig):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros((), dtype=torch.bfloat16))

        def forward(self, scale, pair):
            self.calls.add_(1)
            x = torch.cond(pair[0].sum() > 0, torch.sin, torch.cos, (pair[0],))
            return x * scale + pair[1], self.calls.clone()

    pair = list(torch.randn(2, 3, dtype=torch.bfloat16))
    name = rig.add(saved.exported(Counting(), 3, [p.clone() for p in pair]), file="model.pt2")
    for calls, sign in enumerate((1, -1), 1):
        answer = rig.infer(name, {"INPUT__0": sign * pair[0], "INPUT__1": pair[1]})
        close(answer["OUTPUT__0"], Counting()(3, [sign * pair[0], pair[1]])[0])
        assert answer["OUTPUT__1"].item() == calls
    assert "WARN" not in rig.log(name)


def test_an_export_runs_without_its_card_or_its_result_class(rig):
    net, images = saved.ResNet().eval(), torch.randn(2, 3, 32, 32)
    content = saved.exported(net, images)
    for record in ("models/model.json", "_config.json"):
        content = saved.edited(
            content,
            record,
            lambda text: text.replace(b'"cpu", "index": null', b'"cuda", "index": 3'),
        )

    def with_foreign_result(text):
        program = json.loads(text)
        call = program["graph_module"]["module_call_graph"][0]["signature"]
        leaf = json.loads(call["out_spec"])[1]
        result = {"type": "absent.Output", "context": '["logits"]', "children_spec": [leaf]}
        call["out_spec"] = json.dumps([1, result])
        return json.dumps(program).encode()

    # The content decides the form, whatever the file's name.
    name = rig.add(saved.edited(content, "models/model.json", with_foreign_result), file="model.pt")
    close(rig.infer(name, {"image": images}), {"logits": net(images)})


def test_an_export_that_filters_rows_is_not_batched_and_answers_to_its_fields(rig):
    x = torch.tensor([1.0, -2.0, 3.0])
    content = saved.exported(saved.Positives(), x, dynamic_shapes=rows(max=8))
    name = rig.add(content, 'output { name: "doubled" }', "model.pt2")
    assert "max_batch_size" not in rig.config(name)
    close(rig.infer(name, {"x": x}), {"doubled": torch.tensor([2.0, 6.0])})


@pytest.mark.parametrize("layer", [nn.Dropout(0.1), nn.BatchNorm1d(3)], ids=["dropout", "norm"])
def test_an_export_made_in_training_mode_is_warned_of(rig, layer):
    name = rig.write(saved.exported(layer, torch.randn(2, 3)), 'input { name: "input" dims: 9 }')
    with pytest.raises(InferenceServerException):  # which spares it the slow part of a load
        rig.load(name)
    assert "saved in training mode" in rig.log(name)
