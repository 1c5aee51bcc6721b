"""Triton's runtime "model.py": a torch.nn.Module with its state_dict."""

import re

import torch
from torch import nn

from e2e import pytorch_models as saved
from e2e import pytorch_rig
from e2e.pytorch_rig import ONE, close, declare, parameters, python_runtime

rig = pytorch_rig.rig


def test_the_python_runtime_compiles_a_module_with_its_state_dict(rig):
    linear = nn.Linear(4, 2).double()
    weights = saved.pickled({f"linear.{key}": value for key, value in linear.state_dict().items()})
    config = python_runtime(TORCH_COMPILE_OPTIONAL_PARAMETERS='{"backend": "eager"}')
    name = rig.add(saved.MODULE, config, "model.py", name=rig.write(weights))
    first, second = torch.randn(2, 3, 4)
    close(rig.infer(name, {"y": first, "x": second})["OUT"], linear.float()(first - second))
    assert "input 'y' is bound to the model's input 0" in rig.log(name)
    misfit = rig.write(saved.pickled(linear.state_dict()))
    assert "model.pt does not fit Net" in rig.refusal(saved.MODULE, config, "model.py", name=misfit)


def test_parameters_are_honoured_or_warned_of(rig):
    config = python_runtime(
        TORCH_COMPILE_OPTIONAL_PARAMETERS='{"disable": true}',
        INTRA_OP_THREAD_COUNT="3",
        INTER_OP_THREAD_COUNT="5",
        INFERENCE_MODE="false",
        DISABLE_CUDNN="true",
        ENABLE_WEIGHT_SHARING="true",
        ENABLE_JIT_PROFILING="false",
        ENABLE_NVFUSER="true",
    )
    name = rig.add(saved.MODULE, config, "model.py")
    x = torch.ones(1, 4)
    assert rig.infer(name, {"x": x, "y": x})["SETTINGS"].tolist() == [[3, 0, 5, 0]]
    warned = re.findall(r"WARN.*?(ENABLE_\w+)", rig.log(name))
    assert sorted(warned) == ["ENABLE_JIT_PROFILING", "ENABLE_NVFUSER"]


def test_a_crash_costs_only_its_batch(rig):
    source = saved.MODULE.replace(
        b"        settings = ", b"        x.min() >= 0 or os.abort()\n        settings = "
    )
    config = python_runtime(TORCH_COMPILE_OPTIONAL_PARAMETERS='{"disable": true}')
    weights = saved.pickled({"linear.weight": torch.zeros(2, 4), "linear.bias": torch.ones(2)})
    name = rig.add(b"import os" + source, config, "model.py", name=rig.write(weights))
    x = torch.ones(1, 4)
    assert "signal: aborted" in str(rig.outcome(name, {"x": x, "y": -x}))
    close(rig.infer(name, {"x": x, "y": x})["OUT"], torch.ones(1, 2))


def test_an_optional_input_falls_back_on_its_default(rig):
    source = b"""import torch\nclass Net(torch.nn.Module):
        def forward(self, x, scale=3.0):
            return x * scale"""
    more = 'backend: "pytorch" runtime: "model.py"'
    more += parameters(TORCH_COMPILE_OPTIONAL_PARAMETERS='{"disable": true}')
    scale = 'input { name: "scale" data_type: TYPE_FP32 dims: -1 optional: true }'
    name = rig.add(source, declare("x", "y", more) + scale, "model.py")
    close(rig.infer(name, {"x": ONE})["y"], 3 * ONE)
    close(rig.infer(name, {"x": ONE, "scale": 2 * ONE})["y"], 2 * ONE)
    assert "WARN" not in rig.log(name)
