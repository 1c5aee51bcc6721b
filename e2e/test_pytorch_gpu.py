"""The pytorch backend on a real card."""

import pytest
import torch

from e2e import pytorch_models as saved
from e2e import pytorch_rig
from e2e.pytorch_rig import RESNET_FORMS, close, declare, sentences

rig = pytorch_rig.rig
pytestmark = pytest.mark.gpu
ON_A_CARD = "\ninstance_group { kind: KIND_GPU }"


@pytest.mark.parametrize("form", RESNET_FORMS)
def test_a_resnet_runs_on_a_card(rig, form):
    net, images = saved.ResNet().eval(), torch.randn(4, 3, 32, 32)
    content, config, *file = RESNET_FORMS[form](net.cuda(), images.cuda())
    name = rig.add(content, (config or "") + ON_A_CARD, *file)
    got = rig.infer(name, {"image": images})["OUTPUT__0"]
    torch.testing.assert_close(got, net.cpu()(images), atol=1e-2, rtol=1e-2)  # TF32


def test_tensors_stay_on_the_card_between_steps(rig):
    step = rig.add(saved.add_sub(), declare("a b", "S D", ON_A_CARD, kind="BF16"))
    scheduling = " ".join(
        f'step {{ model_name: "{step}" model_version: -1'
        f' input_map [{{ key: "a" value: "{a}" }}, {{ key: "b" value: "{b}" }}]'
        f' output_map [{{ key: "S" value: "{s}" }}, {{ key: "D" value: "{d}" }}] }}'
        for a, b, s, d in ("ABsd", "sdSD")
    )
    ensemble = f'platform: "ensemble" ensemble_scheduling {{ {scheduling} }}'
    name = rig.add(b"", declare("A B", "S D", ensemble, kind="BF16"), "empty")
    a, b = torch.randn(2, 3, 1000).bfloat16()
    want = dict(zip("SD", saved.AddSub()(a + b, a - b), strict=True))
    close(rig.infer(name, {"A": a, "B": b}), want)


def test_an_export_for_the_cpu_moves_to_a_card_and_survives_a_kernel_fault(rig):
    net, request = saved.Transformer().eval(), sentences(2, 5)
    name = rig.add(saved.exported(net, *request.values()), ON_A_CARD, "model.pt2")
    close(rig.infer(name, request), net(**request))
    rig.rejection(name, {**request, "tokens": request["tokens"] + 50}, "INTERNAL")
    close(rig.infer(name, request), net(**request))


def test_a_package_runs_on_a_card(rig, tmp_path):
    saved.compile_package(path := tmp_path / "model.pt2", "cuda")
    name = rig.add(path.read_bytes(), declare("x k", "a", ON_A_CARD, dims="512"), path.name)
    x, k = torch.randn(2, 3, 512)
    want = torch._inductor.aoti_load_package(str(path))(x.cuda(), k=k.cuda())["a"]
    close(rig.infer(name, {"x": x, "k": k})["a"], want.cpu())
