"""The pytorch backend, on whole models and against torch's own predictions."""

import pytest
import torch
from torch import nn
from torch.export import Dim

from e2e import harness, models, python_probe, pytorch_rig
from e2e import pytorch_models as saved
from e2e.pytorch_rig import BATCH_OF_4, NO_CARDS, RESNET_FORMS, Rig, close, declare, sentences

rig = pytorch_rig.rig


@pytest.mark.parametrize("form", RESNET_FORMS)
def test_a_resnet_answers_as_torch_does(rig, form):
    net, images = saved.ResNet().eval(), torch.randn(4, 3, 32, 32)
    name = rig.add(*RESNET_FORMS[form](net, images))
    for count in (1, 4, 3):
        close(rig.infer(name, {"image": images[:count]})["OUTPUT__0"], net(images[:count]))
    assert "WARN" not in rig.log(name)


def test_a_bad_token_fails_only_its_own_request(rig):
    net = saved.Transformer().eval()
    config = declare("mask:BOOL tokens:INT64", "pooled logits:FP32:-1,50", BATCH_OF_4)
    name = rig.add(saved.scripted(net), config)
    requests = [sentences(1, 6) for _ in range(4)]
    requests[2]["tokens"][0, 3] = 50
    answers = rig.together(name, requests)
    error = answers.pop(2)
    assert "INVALID_ARGUMENT" in error.status()
    assert error.message().endswith("index out of range in self")
    assert "def forward" not in error.message()
    for request, answer in zip(requests[:2] + requests[3:], answers, strict=True):
        close(answer, net(**request))


def test_an_exported_transformer_completes_its_config_and_keeps_to_its_bounds(rig):
    net, sizes = saved.Transformer().eval(), {0: Dim("rows", max=16), 1: Dim("length", max=12)}
    content = saved.exported(net, *sentences(2, 5).values(), dynamic_shapes=[sizes, sizes])
    name = rig.add(content, file="model.pt2")
    config = rig.config(name)
    assert (config["platform"], config["max_batch_size"]) == ("torch_aoti", 16)
    assert "dynamic_batching" in config
    assert [(t["name"], t["data_type"], t["dims"]) for t in config["input"] + config["output"]] == [
        ("tokens", "TYPE_INT64", ["-1"]),
        ("mask", "TYPE_BOOL", ["-1"]),
        ("logits", "TYPE_FP32", ["-1", "50"]),
        ("pooled", "TYPE_FP32", ["32"]),
    ]
    for request in (sentences(1, 3), sentences(16, 12)):
        close(rig.infer(name, request), net(**request))
    assert "tokens.size()[1] <= 12" in rig.rejection(name, sentences(1, 13))
    uneven = {**sentences(1, 4), "mask": torch.ones(1, 1, dtype=torch.bool)}  # would broadcast
    assert "mask.size()[1]" in rig.rejection(name, uneven)
    assert "set max_batch_size: 16" in rig.refusal(content, "max_batch_size: 17", "model.pt2")


NEGATE = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        return [
            pb_utils.InferenceResponse([pb_utils.Tensor("y", -request.inputs()[0].as_numpy())])
            for request in requests
        ]
"""


def test_pytorch_joins_onnx_and_python_on_a_running_server(serve, tmp_path):
    onnx_file = models.write(tmp_path, "middle", models.tiny(), "max_batch_size: 8")
    python_probe.write(tmp_path, "last", NEGATE, declare("x", "y"))
    flags = ("--model-control-mode=poll", "--repository-poll-secs=1", "--snapshots=false")
    rig = Rig(serve(tmp_path, python_probe.OWN_PYTHON, *flags, env=NO_CARDS), tmp_path)
    steps = [("first", "input", "IN", "y", "a"), ("middle", "INPUT0", "a", "OUTPUT0", "b")]
    scheduling = " ".join(
        f'step {{ model_name: "{model}" model_version: -1'
        f' input_map {{ key: "{x}" value: "{source}" }}'
        f' output_map {{ key: "{y}" value: "{target}" }} }}'
        for model, x, source, y, target in [*steps, ("last", "x", "b", "y", "OUT")]
    )
    net, x = nn.Linear(4, 16).requires_grad_(False), torch.randn(3, 4)
    with rig.client:
        rig.write(saved.scripted(net), declare("input", "y:FP32:16"), name="first")
        ensemble = f'platform: "ensemble" ensemble_scheduling {{ {scheduling} }}'
        rig.write(b"", declare("IN", "OUT", ensemble), "empty", name="all")
        harness.wait_until(lambda: rig.client.is_model_ready("all"), "the new models", 120)
        (middle,) = models.reference(onnx_file).run(None, {"INPUT0": net(x).numpy()})
        close(rig.infer("all", {"IN": x})["OUT"], -torch.from_numpy(middle))


class Wrapper(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)


@pytest.mark.parametrize("layer", [nn.Dropout(0.1), nn.BatchNorm1d(3)], ids=["dropout", "norm"])
def test_a_trace_made_in_training_mode_is_warned_of(rig, layer):
    for is_training in (True, False):
        # The outer module is in training mode both times, as a wrapper often is.
        content = saved.traced(Wrapper(layer.train(is_training)), torch.randn(2, 3))
        name = rig.add(content, declare("x", "y"))
        assert ("saved in training mode" in rig.log(name)) == is_training
